package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// A reduction combines the middle dimension of [outer, length, inner].
//
// It cuts that dimension into blocks, combines each in order, and then treats
// the blocks' results the same way. The cuts depend on the shape alone, so
// neither fusion nor the number of threads changes the order of a sum.
type reduction[T simd.Real] struct {
	outer, length, inner int
	combine              func(dst, a, b, c []T)
	fold                 func([]T) T
	identity             T
	// begin readies a worker, and values then gives up to a tile of the input.
	begin  func(*worker)
	values func(w *worker, first, n int) []T
	// direct, if not nil, takes the place of values. With an inner of 1 it sets dst to the
	// results of some rows, and otherwise it combines some rows of columns with dst.
	direct func(w *worker, dst []T, first, rows, cols int)
	// inLanes is set for a sum of f32, whose order is simd.Sum's.
	inLanes bool
	// scratch, if not nil, may hold the blocks' results.
	scratch *[]T
	work    int
}

// A row is folded a span at a time.
const span = 8 * tile

func (c registerClass[T]) newReduction(s *stage) reduction[T] {
	lo, hi, combiner := s.Reduced[0], s.Reduced[1], s.Prim.Combiner()
	r := reduction[T]{
		outer: ir.Count(s.Loops[:lo]), length: ir.Count(s.Loops[lo:hi]), inner: ir.Count(s.Loops[hi:]),
		combine: routine[T](combiner), fold: foldFunc[T](combiner), identity: decode[T](ir.Identity(s.Prim, s.DType), s.DType),
		inLanes: c.index == f32s.index && combiner == ir.Add, work: s.work,
	}
	if s.fused.sink != toRegister {
		r.direct, _ = any(s.reduceDirectly).(func(*worker, []T, int, int, int))
	}
	return r
}

func (s *stage) reduceDirectly(w *worker, dst []float32, first, rows, cols int) {
	w.launch.pause()
	s.fused.rectangle(w, bytesOf(dst), 0, first, rows, cols)
}

// maxBlocks bounds the partial results for each element of the output, and maxScratch those whose memory is kept.
const maxBlocks, maxScratch = 4096, 1 << 22

func (c registerClass[T]) reduce(pool workerPool, l *launch, s *stage) {
	r, dst := c.newReduction(s), ir.As[T](l.accumulator)
	r.begin = func(w *worker) { s.begin(w, l) }
	r.scratch = &c.bank(&pool[0]).block
	r.values = func(w *worker, first, n int) []T { return c.evaluate(w, s, first, n) }
	if r.length == 0 {
		fill(dst, r.identity)
		return
	}
	r.run(pool, dst)
}

// reduceRows runs a stage of a row kernel over the loop positions from lo up to hi.
func (c registerClass[T]) reduceRows(w *worker, s *stage, lo, hi int) {
	length := ir.Count(s.Loops[s.Reduced[0]:])
	first, rows := lo/length-w.out.first, (hi-lo)/length
	if s.fused.sink == alongRows && length <= span {
		s.reduceDirectly(w, ir.As[float32](w.out.data)[first:][:rows], lo, rows, length)
		return
	}
	r := c.newReduction(s)
	r.outer, r.begin = rows, func(*worker) {}
	r.values = func(_ *worker, first, n int) []T { return c.evaluate(w, s, lo+first, n) }
	if direct := r.direct; direct != nil {
		r.direct = func(_ *worker, dst []T, first, rows, cols int) { direct(w, dst, lo+first, rows, cols) }
	}
	r.run(inlinePool, ir.As[T](w.out.data)[first:][:rows])
}

// inlinePool is a pool for work that stays on its goroutine, and uses no worker.
var inlinePool = make(workerPool, 1)

func foldFunc[T simd.Real](combiner ir.Prim) func([]T) T {
	if sum, ok := any(simd.Sum).(func([]T) T); ok && combiner == ir.Add {
		return sum
	}
	if extreme, ok := any(simd.Extreme).(func(ir.Prim, []T) T); ok && combiner != ir.Mul {
		return func(values []T) T { return extreme(combiner, values) }
	}
	return func(values []T) T {
		result := values[0]
		for _, x := range values[1:] {
			result = combine(combiner, result, x)
		}
		return result
	}
}

// combine applies a Combiner to a result so far and one more element.
func combine[T simd.Real](combiner ir.Prim, result, x T) T {
	switch {
	case combiner == ir.Add:
		return result + x
	case combiner == ir.Mul:
		return result * x
	case combiner == ir.Max && x > result, combiner == ir.Min && x < result, combiner == ir.Copy, x != x:
		return x
	}
	return result
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func (r reduction[T]) run(pool workerPool, dst []T) {
	block := 128
	if r.inner == 1 {
		block = span
	}
	block *= ceilDiv(r.length, block*maxBlocks)
	blocks := ceilDiv(r.length, block)
	partial := dst
	if blocks > 1 {
		if n := r.outer * blocks * r.inner; r.scratch != nil && n <= maxScratch {
			*r.scratch = slices.Grow((*r.scratch)[:0], n)
			partial, r.scratch = (*r.scratch)[:n], nil
		} else {
			partial = make([]T, n)
		}
	}

	// A unit is one block of a strip of columns.
	width := tile
	if r.direct != nil {
		width = span / 2
	}
	strips := ceilDiv(r.inner, width)
	units := r.outer * blocks * strips
	perTask := pool.share(units, max(chunk/(min(block, r.length)*min(r.inner, width)), 1), maxShare)
	pool.each(ceilDiv(units, perTask), r.work, func(w *worker, task int) {
		r.begin(w)
		lo, hi := task*perTask, min((task+1)*perTask, units)
		if r.inner == 1 && r.length <= span && r.direct != nil {
			r.direct(w, partial[lo:hi], lo*r.length, hi-lo, r.length)
			return
		}
		if r.inner == 1 && r.length <= tile {
			r.shortRows(w, partial, lo, hi)
			return
		}
		for unit := lo; unit < hi; unit++ {
			row, column := unit/strips, unit%strips*width
			from := row % blocks * block
			first := (row/blocks*r.length+from)*r.inner + column
			out := partial[row*r.inner+column:][:min(width, r.inner-column)]
			if count := min(block, r.length-from); r.inner == 1 {
				r.longRow(w, out, first, count)
			} else {
				r.columns(w, out, first, count)
			}
		}
	})

	if blocks > 1 {
		r.length, r.work, r.direct = blocks, len(partial), nil
		r.begin = func(*worker) {}
		r.values = func(_ *worker, first, n int) []T { return partial[first : first+n] }
		r.run(pool, dst)
	}
}

// shortRows reduces rows lo up to hi, as many to a tile as fit.
func (r *reduction[T]) shortRows(w *worker, dst []T, lo, hi int) {
	for lo < hi {
		rows := min(tile/r.length, hi-lo)
		for values := r.values(w, lo*r.length, rows*r.length); len(values) > 0; values = values[r.length:] {
			dst[lo] = r.fold(values[:r.length])
			lo++
		}
	}
}

// longRow sets dst's one element.
func (r *reduction[T]) longRow(w *worker, dst []T, first, count int) {
	for done := 0; done < count; done += span {
		before := dst[0]
		if n := min(span, count-done); r.direct != nil {
			r.direct(w, dst, first+done, 1, n)
		} else {
			dst[0] = r.oneSpan(w, first+done, n)
		}
		if done > 0 {
			dst[0] = r.fold([]T{before, dst[0]})
		}
	}
}

func (r *reduction[T]) oneSpan(w *worker, first, count int) T {
	if r.inLanes {
		var lanes simd.Lanes
		for ; count > tile; first, count = first+tile, count-tile {
			lanes.Add(any(r.values(w, first, tile)).([]float32))
		}
		return T(lanes.Total(any(r.values(w, first, count)).([]float32)))
	}
	result := r.fold(r.values(w, first, min(tile, count)))
	for done := tile; done < count; done += tile {
		result = r.fold([]T{result, r.fold(r.values(w, first+done, min(tile, count-done)))})
	}
	return result
}

// columns combines count rows, each as wide as dst, into dst.
func (r *reduction[T]) columns(w *worker, dst []T, first, count int) {
	fill(dst, r.identity)
	if r.direct != nil {
		for row, most := 0, max(8*chunk/len(dst), 1); row < count; row += most {
			r.direct(w, dst, first+row*r.inner, min(most, count-row), len(dst))
		}
		return
	}
	for row := 0; row < count; {
		rows := min(max(tile/r.inner, 1), count-row)
		for values := r.values(w, first+row*r.inner, rows*len(dst)); len(values) > 0; values = values[len(dst):] {
			r.combine(dst, dst, values, nil)
			row++
		}
	}
}

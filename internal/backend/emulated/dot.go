package emulated

// A matmul is cut into blocks of its result, which workers compute with package simd's kernels. An
// epilogue runs on each band of a block as soon as that is finished, while it is still in the cache.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// A product is the sizes of a Dot stage. Its rows are rowLoop's, and then those of any loops outside that.
type product struct {
	batch            []int
	m, n, k, rowLoop int
}

// A batch that shares its right operand is more rows, if they are evenly spaced, so that is packed once.
func newProduct(s *ir.Stage) product {
	rank := len(s.Loops) - 3
	p := product{batch: s.Loops[:rank], m: s.Loops[rank], n: s.Loops[rank+1], k: s.Loops[rank+2], rowLoop: rank}
	left, right := s.Loads[0].Strides, s.Loads[1].Strides
	for d := rank - 1; d >= 0 && (p.batch[d] == 1 || right[d] == 0 && (p.m == 1 || left[d] == p.m*left[p.rowLoop])); d-- {
		if p.m == 1 {
			p.rowLoop = d
		}
		p.batch, p.m = p.batch[:d], p.m*p.batch[d]
	}
	return p
}

// dot runs a Dot stage, whose DType is its operands', and its epilogue if it has
// one. Each task owns a block of the result for the whole of k, so tasks never
// wait for each other.
func (pool workerPool) dot(l *launch, s *stage, epilogue []*stage) {
	rank, kept := len(s.Loops)-3, l.kept()
	batch, m, n, k := s.product.batch, s.product.m, s.product.n, s.product.k
	work, right := s.work*max(len(s.Precision.Passes()), 1), s.Loads[1].Strides
	height, width := blockShape(ir.Count(batch), m, n, min(len(pool), max(s.work/grain, 1)))
	if kept.weights != nil || simd.IsThin(&simd.Matrix{DType: s.DType, RowStride: right[rank+2], ColStride: right[rank+1]}, m, n, k, s.Precision) {
		// Its time goes on reading, and long rows read faster.
		work = max(work, ir.Count(batch)*n*k)
		shares := len(pool) * ceilDiv(n, len(pool)*maxThinWidth)
		width = simd.RoundUp(max(ceilDiv(n, shares), min(n, 256)), simd.WeightsUnit)
		height = m
	}
	down, across := ceilDiv(m, height), ceilDiv(n, width)
	pause := l.pause
	var mask *access
	if len(epilogue) > 0 {
		mask = epilogue[0].masksAccumulator(n)
	}

	pool.each(ir.Count(batch)*down*across, work, func(w *worker, task int) {
		item, row, col := task/across/down, task/across%down*height, task%across*width
		rows, cols, first := min(height, m-row), min(width, n-col), (item*m+row)*n+col
		operand := func(a *ir.Access, down, across int) simd.Matrix {
			at := startOf(a, l)
			for d, rest := len(batch)-1, item; d >= 0; d, rest = d-1, rest/batch[d] {
				at += rest % batch[d] * a.Strides[d]
			}
			return simd.Matrix{Data: l.buffers[a.Buffer], DType: s.DType, First: at, RowStride: a.Strides[down], ColStride: a.Strides[across]}
		}
		a, b := &w.operands[0], &w.operands[1]
		*a = operand(&s.Loads[0], s.product.rowLoop, rank+2).From(row, 0)
		*b = operand(&s.Loads[1], rank+2, rank+1).From(0, col)
		w.matmul.Pause, w.matmul.Wanted = pause, nil
		defer clear(w.operands[:])

		done := func(int, int) {}
		if s.watched {
			done = func(lo, hi int) { w.checkBlock(l, s, first+lo*n, hi-lo, cols, n) }
		}
		for _, e := range epilogue {
			e.begin(w, l)
			done = func(lo, hi int) { e.storeBlock(w, first+lo*n, hi-lo, cols, n) }
		}
		if mask != nil {
			w.matmul.Wanted = func(row int) int { return mask.leadingTrue(l, first+row*n) }
		}
		switch d := ir.Wide(s.DType); {
		case kept.weights != nil:
			part := kept.words()[col/2*k:][:simd.RoundUp(cols, simd.WeightsUnit)/2*k]
			if !kept.filled {
				w.matmul.PackWeights(part, b, cols, k)
			}
			w.matmul.ByWeights(ir.As[float32](l.accumulator)[first:], n, a, part, rows, cols, k)
			done(0, rows)
		case d == ir.Float32:
			w.matmul.MatMul(ir.As[float32](l.accumulator)[first:], n, a, b, rows, cols, k, s.Precision, done)
		case d == ir.Float64:
			plainProduct(l, ir.As[float64](l.accumulator)[first:], n, *a, *b, rows, cols, k, done)
		default:
			plainProduct(l, ir.As[int64](l.accumulator)[first:], n, *a, *b, rows, cols, k, done)
		}
	})
	if kept.weights != nil {
		kept.filled = true
	}
}

// storeBlock runs an epilogue over some columns of rows that are a stride apart.
func (s *stage) storeBlock(w *worker, first, rows, cols, stride int) {
	if cols == stride {
		rows, cols = 1, rows*cols
	}
	for i := range rows {
		s.typed.store(w, s, first+i*stride, first+i*stride+cols)
	}
}

// masksAccumulator returns the mask of an epilogue that only reads the product where that
// is true, if that is up to some place in each row of n. Otherwise it returns nil.
func (s *stage) masksAccumulator(n int) *access {
	if !slices.ContainsFunc(s.loads, func(a *access) bool { return a.table != nil }) {
		return nil
	}
	var mask *access
	reads := make([]bool, len(s.Code)) // where the mask is false
	for i, in := range s.Code {
		operands := s.operands(in)
		if in.Prim == ir.Select && s.Code[in.Args[0]].Prim == ir.Param && reads[in.Args[1]] {
			if a := s.loads[s.Code[in.Args[0]].Args[0]]; a.endsFalse(n) && (mask == nil || mask == a) {
				mask, operands = a, operands[2:]
			}
		}
		reads[i] = slices.ContainsFunc(operands, func(arg int) bool { return reads[arg] })
		if in.Prim == ir.Param && s.loads[in.Args[0]].Buffer == ir.Accumulator {
			reads[i] = true
			if !s.loads[in.Args[0]].contiguous {
				return nil
			}
		}
	}
	if reads[len(reads)-1] {
		return nil
	}
	return mask
}

// maxThinWidth keeps a thin product's sums in the first-level cache.
const maxThinWidth = 1536

// blockShape cuts the result into blocks that share out evenly. Every cut makes
// an operand be packed once more, so it makes few.
func blockShape(batch, m, n, threads int) (height, width int) {
	down, across := 1, ceilDiv(n, simd.BlockCols)
	for tasks := batch * across; tasks%threads != 0 && tasks < 4*threads; tasks = batch * down * across {
		if m/down >= n/across {
			down++
		} else {
			across++
		}
	}
	return simd.RoundUp(ceilDiv(m, down), simd.RowUnit), simd.RoundUp(ceilDiv(n, across), simd.ColUnit())
}

// plainProduct serves the dtypes that a TPU has no matrix unit for either.
func plainProduct[T simd.Real](l *launch, c []T, stride int, a, b simd.Matrix, m, n, k int, done func(lo, hi int)) {
	left, right := make([]T, m), make([]T, n)
	for i := range m {
		if i%tile == 0 {
			l.pause()
		}
		clear(c[i*stride:][:n])
	}
	for depth := range k {
		ir.Decode(left, a.DType, a.Data, a.From(0, depth).First, a.RowStride)
		ir.Decode(right, b.DType, b.Data, b.From(depth, 0).First, b.ColStride)
		for i := 0; i < m; i += tile {
			l.pause()
			addOuter(c[i*stride:], stride, left[i:min(i+tile, m)], right)
		}
	}
	done(0, m)
}

// addOuter adds the outer product of left and right to c.
func addOuter[T simd.Real](c []T, stride int, left, right []T) {
	for i, x := range left {
		row := c[i*stride:][:len(right)]
		for j, y := range right {
			row[j] += x * y
		}
	}
}

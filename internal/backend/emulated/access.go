package emulated

// An access maps a stage's loop positions to places in a buffer. Loads and stores split a tile into
// runs along the innermost loop, and move each run with one copy, conversion or fill. A contiguous
// load of a register's own type copies nothing: the register points into the buffer.

import (
	"math"
	"slices"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// An access is an ir.Access with its loops merged into as few as possible.
type access struct {
	ir.Access
	sizes, strides []int // never empty
	contiguous     bool
	// table, if not nil, is f32 that it reads in the place of a buffer.
	table []byte
	// diagonal is where in the table two indices are equal.
	diagonal int
	// constantIndex is set if its Index is the same all along each run, as an embedding's is.
	constantIndex bool
}

func newAccess(a ir.Access, loops []int) *access {
	merged := &access{Access: a, contiguous: a.Contiguous(loops), sizes: []int{1}, strides: []int{0}}
	for d, n := range loops {
		switch last := len(merged.sizes) - 1; {
		case n == 1:
		case merged.sizes[last] == 1 || merged.strides[last] == n*a.Strides[d]:
			merged.sizes[last] *= n
			merged.strides[last] = a.Strides[d]
		default:
			merged.sizes = append(merged.sizes, n)
			merged.strides = append(merged.strides, a.Strides[d])
		}
	}
	return merged
}

// stride is the distance between the elements of a run.
func (a *access) stride() int { return a.strides[len(a.strides)-1] }

// uniform reports whether every element is the same one, and is there before the
// kernel starts.
func (a *access) uniform() bool {
	return len(a.sizes) == 1 && a.stride() == 0 && a.Index == nil && (a.Buffer >= 0 || a.Buffer == ir.Positions)
}

// findConstantIndex sets constantIndex, if the Index is computed from loads that move only between runs.
func (a *access) findConstantIndex(s *stage) {
	if a == nil || a.Index == nil {
		return
	}
	run, moves := a.sizes[len(a.sizes)-1], make([]bool, a.Index.From+1)
	if run < 8 {
		return
	}
	for i, in := range s.Code[:len(moves)] {
		if in.Prim == ir.Param {
			load := s.loads[in.Args[0]]
			moves[i] = load.Index != nil || load.stride() != 0 || load.sizes[len(load.sizes)-1]%run != 0
		} else if in.Prim != ir.Const && in.Prim != ir.Scalar {
			moves[i] = slices.ContainsFunc(in.Args, func(arg int) bool { return moves[arg] })
		}
	}
	a.constantIndex = !moves[a.Index.From]
}

// offset is how far from the first element the one at a loop position is.
func (a *access) offset(position int) (at int) {
	for d := len(a.sizes) - 1; position > 0; d-- {
		at, position = at+position%a.sizes[d]*a.strides[d], position/a.sizes[d]
	}
	return at
}

func bytesOf(floats []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(floats))), 4*len(floats))
}

func clamp(s ir.Shift, n int64) int { return int(min(max(n, 0), int64(s.Max))) * s.Stride }

// startOf is the position of the first element in a launch.
func startOf(a *ir.Access, l *launch) int {
	at := a.Base
	for _, s := range a.Shifts {
		at += clamp(s, int64(l.scalars[s.From]))
	}
	return at
}

// runs splits the worker's tile into runs along the innermost loop, and gives
// each one's range in the tile and its first position in the buffer.
func (a *access) runs(w *worker, f func(lo, hi, at int)) {
	at, last := startOf(&a.Access, w.launch), len(a.sizes)-1
	if last == 1 { // the commonest, as a row's mean or a bias is
		row, col := w.first/a.sizes[1], w.first%a.sizes[1]
		for lo := 0; lo < w.n; row, col = row+1, 0 {
			hi := min(w.n, lo+a.sizes[1]-col)
			f(lo, hi, at+row*a.strides[0]+col*a.strides[1])
			lo = hi
		}
		return
	}
	var index [ir.MaxRank + 1]int
	for d, rest := last, w.first; rest > 0; d-- {
		index[d] = rest % a.sizes[d]
		rest /= a.sizes[d]
		at += index[d] * a.strides[d]
	}
	for lo := 0; ; {
		hi := min(w.n, lo+a.sizes[last]-index[last])
		f(lo, hi, at)
		if hi == w.n {
			return
		}
		at -= index[last] * a.strides[last]
		lo, index[last] = hi, 0
		for d := last - 1; d >= 0; d-- {
			at += a.strides[d]
			index[d]++
			if index[d] < a.sizes[d] {
				break
			}
			at -= index[d] * a.strides[d]
			index[d] = 0
		}
	}
}

func (w *worker) source(a *access) window {
	switch buffer := a.Buffer; {
	case a.table != nil:
		return window{data: a.table}
	case buffer == ir.Accumulator:
		return window{data: w.launch.accumulator}
	case buffer < ir.Positions:
		return w.locals[ir.Local(buffer)]
	}
	return window{data: w.launch.buffers[a.Buffer]}
}

// load returns the step that reads a tile into register dst. Where the tile
// already lies in memory as the register would hold it, nothing is copied.
func (c registerClass[T]) load(a *access, d ir.DType, dst, index int) step {
	if a.table != nil {
		d = ir.Float32
	}
	stride, native := a.stride(), d == ir.Wide(d)
	switch {
	case a.Buffer == ir.Positions:
		return func(w *worker) {
			out := c.bank(w).output(dst, w.n)
			a.runs(w, func(lo, hi, at int) { countUp(out[lo:hi], at, stride) })
		}
	case a.Index != nil:
		return func(w *worker) {
			indices, src := w.i64.values[index], w.source(a).data
			out, direct := c.bank(w).output(dst, w.n), ir.As[T](src)
			a.runs(w, func(lo, hi, at int) {
				if a.constantIndex {
					decodeRun(out[lo:hi], d, src, at+clamp(*a.Index, indices[lo]), stride)
					return
				}
				if native {
					gather(out[lo:hi], direct[at:], indices[lo:hi], stride, a.Index.Stride, int64(a.Index.Max))
					return
				}
				for i := lo; i < hi; i, at = i+1, at+stride {
					ir.Decode(out[i:i+1], d, src, at+clamp(*a.Index, indices[i]), 0)
				}
			})
		}
	}
	if native && a.contiguous {
		return func(w *worker) {
			from := w.source(a)
			c.bank(w).values[dst] = ir.As[T](from.data)[w.first-from.first:][:w.n]
		}
	}
	return func(w *worker) {
		bank, from := c.bank(w), w.source(a)
		src, out, direct := from.data, bank.output(dst, w.n), ir.As[T](from.data)
		a.runs(w, func(lo, hi, at int) {
			at -= from.first
			switch {
			case native && stride == 1 && hi-lo == w.n:
				bank.values[dst] = direct[at : at+w.n]
			case stride == 0:
				if native {
					out[lo] = direct[at]
				} else {
					ir.Decode(out[lo:lo+1], d, src, at, 0)
				}
				fill(out[lo:hi], out[lo])
			default:
				decodeRun(out[lo:hi], d, src, at, stride)
			}
		})
	}
}

//go:noinline
func countUp[T simd.Real](dst []T, from, step int) {
	if step == 0 {
		fill(dst, T(from))
		return
	}
	for i := range dst {
		dst[i], from = T(from), from+step
	}
}

// gather, like countUp, is apart from its caller, so that its loop has registers enough.
//
//go:noinline
func gather[T simd.Real](dst, src []T, indices []int64, stride, indexStride int, most int64) {
	at, dst := 0, dst[:len(indices)]
	if stride == 0 && indexStride == 1 { // along the last dimension, where one test serves for the clamp and the bounds
		src = src[:most+1]
		for i, index := range indices {
			if uint64(index) < uint64(len(src)) {
				dst[i] = src[index]
			} else {
				dst[i] = src[min(max(index, 0), most)]
			}
		}
		return
	}
	for i, index := range indices {
		if uint64(index) > uint64(most) {
			index = min(max(index, 0), most)
		}
		dst[i] = src[at+int(index)*indexStride]
		at += stride
	}
}

func decodeRun[T simd.Real](dst []T, d ir.DType, src []byte, first, stride int) {
	if d == ir.Wide(d) && stride == 1 {
		copy(dst, ir.As[T](src)[first:][:len(dst)])
	} else if floats, ok := any(&dst).(*[]float32); ok {
		simd.Decode(*floats, d, src, first, stride)
	} else {
		ir.Decode(dst, d, src, first, stride)
	}
}

func encodeRun[T simd.Real](dst []byte, d ir.DType, first, stride int, src []T) {
	if d == ir.Wide(d) && stride == 1 {
		copy(ir.As[T](dst)[first:][:len(src)], src)
	} else if floats, ok := any(&src).(*[]float32); ok {
		simd.Encode(dst, d, first, stride, *floats)
	} else {
		ir.Encode(dst, d, first, stride, src)
	}
}

func fill[T simd.Real](dst []T, x T) {
	if floats, ok := any(&dst).(*[]float32); ok && len(dst) >= 16 {
		simd.Fill(*floats, float32(x))
		return
	}
	done := min(len(dst), 16)
	for i := range done {
		dst[i] = x
	}
	for ; done < len(dst); done *= 2 {
		copy(dst[done:], dst[:done])
	}
}

// store runs a Copy stage over the loop positions from lo up to hi. A watched stage has each tile
// that holds a NaN or an infinity traced, before that overwrites anything from which it was computed.
func (c registerClass[T]) store(w *worker, s *stage, lo, hi int) {
	if s.fused.sink == toResult {
		s.storeFused(w, lo, hi)
		return
	}
	bank := c.bank(w)
	keepsInputs := s.watched && w.launch.overwrites
	direct := s.DType == ir.Wide(s.DType) && s.dest.contiguous && !keepsInputs
	for first := lo; first < hi; first += tile {
		n := min(tile, hi-first)
		var values []T
		if direct { // the last instruction writes straight to the result
			dst, space := ir.As[T](w.out.data)[first-w.out.first:][:n], bank.space[s.result]
			bank.space[s.result] = dst
			values = c.evaluate(w, s, first, n)
			bank.space[s.result] = space
			if &values[0] != &dst[0] {
				copy(dst, values)
			}
		} else {
			values = c.evaluate(w, s, first, n)
		}
		if s.watched && !w.tolerance.Allows(roughSum(values)) {
			w.trace(w.launch).tile(s, first, n)
		}
		if !direct {
			s.dest.runs(w, func(lo, hi, at int) { encodeRun(w.out.data, s.DType, at-w.out.first, s.dest.stride(), values[lo:hi]) })
		}
	}
}

// storeFused is store for a stage that is all machine code, whose guard does the looking.
func (s *stage) storeFused(w *worker, lo, hi int) {
	at := startOf(&s.Dest, w.launch) - w.out.first
	for lo < hi {
		w.launch.pause()
		end := min(lo+chunk, hi)
		lo = s.fused.run(w, w.out.data, at, lo, end-lo)
		if lo == end {
			continue
		}
		n := min(tile, hi-lo)
		w.trace(w.launch).tile(s, lo, n)
		after := w.tolerance
		w.tolerance = simd.Anything
		lo = s.fused.run(w, w.out.data, at, lo, n)
		w.tolerance = after
	}
}

// scatter applies its updates in order, so the last one to name an element sets it.
func (c registerClass[T]) scatter(w *worker, s *stage, count int) {
	dst := ir.As[T](w.launch.result)
	combiner := s.Prim.Combiner()
	native := s.DType == ir.Wide(s.DType)
	add := routine[T](ir.Add)
	suspect := combiner == ir.Mul
	for first := 0; first < count; first += tile {
		values := c.evaluate(w, s, first, min(tile, count-first))
		indices := w.i64.values[s.destIndex]
		suspect = suspect || s.watched && !(math.Abs(roughSum(values)) < harmlessUpdate)
		s.dest.runs(w, func(lo, hi, at int) {
			if s.dest.constantIndex && combiner == ir.Copy {
				encodeRun(w.launch.result, s.DType, at+clamp(*s.Dest.Index, indices[lo]), s.dest.stride(), values[lo:hi])
				return
			}
			if s.dest.constantIndex && native && combiner == ir.Add && s.dest.stride() == 1 {
				row := dst[at+clamp(*s.Dest.Index, indices[lo]):][:hi-lo]
				add(row, row, values[lo:hi], nil)
				return
			}
			for i := lo; i < hi; i++ {
				if to := at + (i-lo)*s.dest.stride() + clamp(*s.Dest.Index, indices[i]); native {
					dst[to] = combine(combiner, dst[to], values[i])
				} else {
					ir.Encode(w.launch.result, s.DType, to, 1, values[i:i+1])
				}
			}
		})
	}
	if suspect && s.watched {
		w.trace(w.launch).scatter(s, count)
	}
}

// Adding less than harmlessUpdate to a finite f32 never makes it overflow.
const harmlessUpdate = 1e30

package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// minFused is the fewest elements in a kernel for which making machine code is worth its time.
const minFused = 4096

// A fusion is the instructions at the end of a stage that run as one loop of machine code. It reads
// f32 where that lies in memory. The other instructions are steps, which leave its inputs in registers.
type fusion struct {
	loop *simd.Loop
	has  []bool
	// sink is where its values go. Only a fusion with no steps before it goes past a tile.
	sink sink
	// sizes are the stage's loops, merged as far as every stream allows. There are two at least.
	sizes []int
	// streams has the result first.
	streams []stream
}

type sink int

const (
	toRegister sink = iota
	toResult
	alongRows   // each row is folded
	downColumns // each row is combined with the results so far
)

// A stream is floats that a fusion reads or writes. They are in memory, or else in an instruction's register.
type stream struct {
	memory                *access
	instruction, register int
	strides               []int
}

// primitiveOf returns what an instruction does to floats before they are rounded, and whether a loop can do that.
func (s *stage) primitiveOf(in ir.Instr) (ir.Prim, bool) {
	p, inBank := in.Prim, func(i int) bool { return classOf(s.Code[i].DType).number() == f32s.index }
	if p == ir.Convert && in.DType == ir.Bool {
		p = ir.Ne
	} else if p == ir.Convert {
		p = ir.Copy
	}
	return p, simd.Fuses(p) && (in.DType == ir.Float32 || in.DType == ir.BFloat16 || in.DType == ir.Bool) &&
		!slices.ContainsFunc(in.Args, func(i int) bool { return !inBank(i) })
}

// isUniform reports whether an instruction gives the same for every element, before the kernel starts.
func (s *stage) isUniform(in ir.Instr) bool {
	return in.Prim == ir.Const || in.Prim == ir.Scalar || in.Prim == ir.Param && s.loads[in.Args[0]].uniform()
}

// lying returns the access of an instruction that a loop can read from memory, or nil.
func (s *stage) lying(in ir.Instr) *access {
	if in.Prim != ir.Param {
		return nil
	}
	if a := s.loads[in.Args[0]]; (in.DType == ir.Float32 || a.table != nil) && a.Index == nil && a.stride() <= 1 {
		return a
	}
	return nil
}

// fuse returns the zero fusion if there is nothing to gain, or no way.
func (s *stage) fuse() fusion {
	f, stepped := fusion{has: make([]bool, len(s.Code))}, make([]bool, len(s.Code))
	if s.Prim.IsScatter() {
		stepped[s.Dest.Index.From] = true
	}
	for i, in := range slices.Backward(s.Code) {
		_, fuses := s.primitiveOf(in)
		fuses = fuses || s.lying(in) != nil || in.Prim == ir.Const && in.DType == ir.Float32
		if f.has[i] = fuses && !stepped[i]; !f.has[i] {
			for _, arg := range s.operands(in) {
				stepped[arg] = true
			}
		}
	}
	last := len(s.Code) - 1
	if !f.has[last] {
		return fusion{}
	}
	var e simd.Expression
	value, direct := f.express(s, &e), true
	for _, in := range f.streams[1:] {
		direct = direct && (in.memory != nil || s.isUniform(s.Code[in.instruction]))
	}
	if direct && s.Prim == ir.Copy && s.DType == ir.Float32 && s.dest.stride() == 1 {
		f.sink, f.streams[0].strides = toResult, s.Dest.Strides
	}
	f.merge(s)
	lo, hi, combiner, rank := s.Reduced[0], s.Reduced[1], s.Prim.Combiner(), len(f.sizes)
	if direct && s.Prim.IsReduce() {
		switch length, inner := ir.Count(s.Loops[lo:hi]), ir.Count(s.Loops[hi:]); {
		case length == 1:
		case inner == 1 && f.sizes[rank-1] == length && combiner != ir.Mul:
			f.sink = alongRows
		case inner > 1 && f.sizes[rank-1] == inner && f.sizes[rank-2] == length:
			f.sink, value = downColumns, e.Apply(combiner, e.Input(len(f.streams)-1, simd.Each), value)
		}
	}
	switch {
	case f.sink == toRegister && s.Code[last].Prim == ir.Param: // whose step may not have to copy it
	case f.sink == alongRows:
		f.loop = e.Fold(combiner, value)
	default:
		f.loop = e.Store(value)
	}
	if f.loop == nil {
		return fusion{}
	}
	return f
}

// express lists the streams, and returns the last instruction's term.
func (f *fusion) express(s *stage, e *simd.Expression) simd.Term {
	inOrder, terms := ir.Strides(s.Loops), slices.Repeat([]simd.Term{-1}, len(s.Code))
	f.streams = []stream{{strides: inOrder}}
	term := func(i int) simd.Term {
		if terms[i] >= 0 {
			return terms[i]
		}
		from, pace := stream{instruction: i, strides: inOrder}, simd.Each
		if f.has[i] {
			from.memory = s.lying(s.Code[i])
			if from.strides = from.memory.Strides; from.memory.stride() == 0 {
				pace = simd.PerRow
			}
		}
		if s.isUniform(s.Code[i]) {
			from.strides, pace = make([]int, len(s.Loops)), simd.Uniform
		}
		terms[i], f.streams = e.Input(len(f.streams)-1, pace), append(f.streams, from)
		return terms[i]
	}
	for i, in := range s.Code {
		switch {
		case !f.has[i] || in.Prim == ir.Param:
		case in.Prim == ir.Const:
			terms[i] = e.Number(decode[float32](in.Lit, in.DType))
		default:
			var operands []simd.Term
			for _, arg := range in.Args {
				operands = append(operands, term(arg))
			}
			p, _ := s.primitiveOf(in)
			if len(operands) < p.Arity() {
				operands = append(operands, e.Number(0))
			}
			if terms[i] = e.Apply(p, operands...); in.DType == ir.BFloat16 {
				terms[i] = e.RoundBF16(terms[i])
			}
		}
	}
	return term(len(s.Code) - 1)
}

// merge joins the loops that every stream takes evenly, but none that is reduced with one that is not.
func (f *fusion) merge(s *stage) {
	part := func(loop int) [2]bool { return [2]bool{loop < s.Reduced[0], loop < s.Reduced[1]} }
	var kept []int // the innermost loop of each size
	for d, n := range s.Loops {
		switch last := len(kept) - 1; {
		case n == 1:
		case last >= 0 && part(d) == part(kept[last]) && !slices.ContainsFunc(f.streams, func(st stream) bool { return st.strides[kept[last]] != n*st.strides[d] }):
			kept[last], f.sizes[last] = d, f.sizes[last]*n
		default:
			kept, f.sizes = append(kept, d), append(f.sizes, n)
		}
	}
	missing := max(2-len(kept), 0)
	f.sizes = append(slices.Repeat([]int{1}, missing), f.sizes...)
	for i := range f.streams {
		f.streams[i].strides = append(make([]int, missing), ir.Pick(f.streams[i].strides, kept)...)
	}
}

func (f *fusion) covers(instruction int) bool { return f.has != nil && f.has[instruction] }

// run computes n loop positions from first, where the first position of all would go to dst[at].
func (f *fusion) run(w *worker, dst []float32, at, first, n int) {
	for width := f.sizes[len(f.sizes)-1]; n > 0; {
		rows, cols := 1, min(width-first%width, n)
		if cols == width {
			rows = n / width
		}
		f.rectangle(w, dst, at, first, rows, cols)
		first, n = first+rows*cols, n-rows*cols
	}
}

// rectangle computes the same columns of some rows, from one loop position on. A reduction's results go to dst.
func (f *fusion) rectangle(w *worker, dst []float32, at, first, rows, cols int) {
	if w.frame == nil {
		w.frame = simd.NewFrame()
	}
	last, frame := len(f.sizes)-1, w.frame
	for rows > 0 {
		var index [ir.MaxRank + 2]int
		for d, rest := last, first; rest > 0; d-- {
			index[d], rest = rest%f.sizes[d], rest/f.sizes[d]
		}
		some := min(rows, f.sizes[last-1]-index[last-1])
		frame.Rows, frame.Cols = some, cols
		ahead := w.ahead
		for i := range f.streams {
			st := &f.streams[i]
			data, from, step, reach := dst, at, st.strides[last-1], (cols-1)*st.strides[last]
			switch {
			case i == 0:
			case st.memory != nil:
				source := w.source(st.memory)
				data, from = ir.As[float32](source.data), origin(&st.memory.Access, w.launch)-source.first
			case step == 0 && st.strides[last] == 0:
				data, from = w.f32.values[st.register], 0
			default:
				data, from = w.f32.values[st.register], -w.first
			}
			for d, stride := range st.strides {
				from += index[d] * stride
			}
			if i == 0 && f.sink == alongRows {
				from, step, reach, dst = 0, 1, 0, dst[some:]
			} else if i == 0 && f.sink == downColumns {
				from, step = 0, 0
				frame.Point(len(f.streams), data[:cols], 0)
			}
			// Indexing checks the bounds that the machine code does not.
			_, _, _ = data[from+reach], data[from+(some-1)*step], data[from+(some-1)*step+reach]
			if frame.Point(i, data[from:], step); ahead == nil && i > 0 && reach > 0 {
				ahead = data[min(from+lookAhead, len(data)-1):]
			}
		}
		f.loop.Run(frame, ahead)
		first, rows = first+some*f.sizes[last], rows-some
	}
}

// lookAhead is how many elements before it reads its first input a loop asks for them, unless it has something better to ask for.
const lookAhead = 512

package emulated

// This file chooses which instructions of a stage run as machine code. It takes the longest suffix
// that package simd can express, lists the streams of memory that the code reads and writes, and
// merges the loops that all of them step through evenly. stream.go runs the result.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// minFused is the fewest elements in a kernel for which making machine code is worth its time.
const minFused = 4096

// A fusion is the instructions at the end of a stage that run as one loop of machine code. It reads
// f32, bf16 and Bool where they lie in memory. The other instructions are steps, which leave its inputs in registers.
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

// primitiveOf returns what an instruction does to floats before they are rounded, and whether a loop can do that.
func (s *stage) primitiveOf(in ir.Instr) (ir.Prim, bool) {
	p := in.Prim
	inBank := func(i int) bool { return classOf(s.Code[i].DType).number() == f32s.index }
	if p == ir.Convert && in.DType == ir.Bool {
		p = ir.Ne
	} else if p == ir.Convert {
		p = ir.Copy
	}
	return p, simd.Fuses(p) && simd.Takes(in.DType) && !slices.ContainsFunc(in.Args, func(i int) bool { return !inBank(i) })
}

// directLoad returns the access of an instruction that a loop can read from memory, or nil.
func (s *stage) directLoad(in ir.Instr) *access {
	if in.Prim != ir.Param {
		return nil
	}
	if a := s.loads[in.Args[0]]; simd.Takes(in.DType) && a.Index == nil && a.stride() <= 1 {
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
		fuses = fuses || s.directLoad(in) != nil || (in.Prim == ir.Const || in.Prim == ir.Scalar) && simd.Takes(in.DType)
		f.has[i] = fuses && !stepped[i]
		if !f.has[i] {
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
	value, stored := f.express(s, &e), ir.Float32
	direct := !slices.ContainsFunc(f.streams[1:], func(st stream) bool { return st.inRegister() })
	if direct && s.Prim == ir.Copy && (s.dest.stride() == 1 || ir.Count(s.Loops) == 1) {
		f.sink = toResult
		f.streams[0].strides = s.Dest.Strides
		f.streams[0].size = s.DType.Size()
		stored = s.DType
	}
	f.merge(s)
	lo := s.Reduced[0]
	hi := s.Reduced[1]
	combiner := s.Prim.Combiner()
	rank := len(f.sizes)
	if direct && s.Prim.IsReduce() {
		switch length, inner := ir.Count(s.Loops[lo:hi]), ir.Count(s.Loops[hi:]); {
		case length == 1:
		case inner == 1 && f.sizes[rank-1] == length && combiner != ir.Mul:
			f.sink = alongRows
		case inner > 1 && f.sizes[rank-1] == inner && f.sizes[rank-2] == length:
			value = e.Apply(combiner, e.Input(len(f.streams)-1, simd.Each, ir.Float32), value)
			f.sink = downColumns
		}
	}
	switch {
	case len(f.streams) >= simd.MaxStreams:
	case f.sink == toRegister && s.Code[last].Prim == ir.Param: // whose step may not have to copy it
	case f.sink == alongRows:
		f.loop = e.Fold(combiner, value)
	case f.sink == toResult && s.watched:
		f.loop = e.StoreGuarded(value, stored)
	default:
		f.loop = e.Store(value, stored)
	}
	if f.loop == nil {
		return fusion{}
	}
	return f
}

// express lists the streams, and returns the last instruction's term.
func (f *fusion) express(s *stage, e *simd.Expression) simd.Term {
	inOrder, terms := ir.Strides(s.Loops), slices.Repeat([]simd.Term{-1}, len(s.Code))
	f.streams = []stream{{size: 4, strides: inOrder}}
	term := func(i int) simd.Term {
		if terms[i] >= 0 {
			return terms[i]
		}
		in := &s.Code[i]
		from := stream{instruction: i, strides: inOrder}
		pace := simd.Each
		d := ir.Float32
		if f.has[i] && in.Prim == ir.Scalar {
			from.scalar = in
			from.strides = make([]int, len(s.Loops))
			pace = simd.Uniform
		} else if f.has[i] {
			a := s.directLoad(*in)
			from.memory, from.strides = a, a.Strides
			if a.table == nil {
				d = in.DType
			}
			if a.stride() == 0 && len(a.sizes) == 1 {
				pace = simd.Uniform
			} else if a.stride() == 0 {
				pace = simd.PerRow
			}
		}
		from.size = d.Size()
		terms[i] = e.Input(len(f.streams)-1, pace, d)
		f.streams = append(f.streams, from)
		return terms[i]
	}
	for i, in := range s.Code {
		switch {
		case !f.has[i] || in.Prim == ir.Param:
			continue
		case in.Prim == ir.Scalar:
			term(i)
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
			terms[i] = e.Apply(p, operands...)
		}
		if in.DType == ir.BFloat16 {
			terms[i] = e.RoundBF16(terms[i])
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
			kept = append(kept, d)
			f.sizes = append(f.sizes, n)
		}
	}
	missing := max(2-len(kept), 0)
	f.sizes = append(slices.Repeat([]int{1}, missing), f.sizes...)
	for i := range f.streams {
		f.streams[i].strides = append(make([]int, missing), ir.Pick(f.streams[i].strides, kept)...)
	}
}

func (f *fusion) covers(instruction int) bool { return f.has != nil && f.has[instruction] }

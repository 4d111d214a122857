package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// maxTable bounds the answers of a mask.
const maxTable = 1 << 17

// tabulateMasks replaces each comparison of two indices of the loops, as in a causal mask, with
// a load. The answer depends only on their difference, so it is read from a table by that.
func (s *stage) tabulateMasks() {
	for i, in := range s.Code {
		if !in.Prim.IsCompare() || slices.ContainsFunc(in.Args, func(i int) bool {
			return s.Code[i].Prim != ir.Param || s.loads[s.Code[i].Args[0]].Buffer != ir.Positions
		}) {
			continue
		}
		x, y := s.loads[s.Code[in.Args[0]].Args[0]], s.loads[s.Code[in.Args[1]].Args[0]]
		// The answers are for a difference below 0, of 0, and above it.
		answers := [...][3]float32{{0, 1, 0}, {1, 0, 1}, {1, 0, 0}, {1, 1, 0}}[in.Prim-ir.Eq]
		if x.stride() < y.stride() {
			x, y, answers[0], answers[2] = y, x, answers[2], answers[0]
		}
		below, above := y.farthest(s.Loops), x.farthest(s.Loops)
		if below+above >= min(maxTable, ir.Count(s.Loops)) {
			continue
		}
		apart := ir.Access{Buffer: ir.NoBuffer, Base: below + x.Base - y.Base, Strides: slices.Clone(x.Strides), Shifts: slices.Clone(x.Shifts)}
		for d, stride := range y.Strides {
			apart.Strides[d] -= stride
		}
		for _, shift := range y.Shifts {
			shift.Stride = -shift.Stride
			apart.Shifts = append(apart.Shifts, shift)
		}
		a := newAccess(apart, s.Loops)
		table := make([]float32, below+1+above)
		a.table, a.diagonal = bytesOf(table), below
		fill(table[:below], answers[0])
		fill(table[below+1:], answers[2])
		table[below] = answers[1]
		s.Code = slices.Clone(s.Code)
		s.Code[i] = ir.Instr{Prim: ir.Param, DType: ir.Bool, Args: []int{len(s.loads)}}
		s.loads = append(s.loads, a)
	}
}

// endsFalse reports whether an access is a mask that goes along rows of n, and is false past its diagonal.
func (a *access) endsFalse(n int) bool {
	table := ir.As[float32](a.table)
	return len(table) > a.diagonal+1 && table[a.diagonal+1] == 0 && a.stride() == 1 && a.sizes[len(a.sizes)-1] == n
}

// leadingTrue bounds how many elements of such a row may be true, from a loop position on.
func (a *access) leadingTrue(l *launch, position int) int {
	return a.diagonal + 1 - startOf(&a.Access, l) - a.offset(position)
}

// farthest is the last position that an access may reach.
func (a *access) farthest(loops []int) int {
	at := a.Base
	for d, n := range loops {
		at += max(n-1, 0) * a.Strides[d]
	}
	for _, shift := range a.Shifts {
		at += shift.Max * shift.Stride
	}
	return at
}

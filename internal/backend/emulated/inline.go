package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

const (
	// maxRepeated is the most arithmetic, over all its readers, that is cheaper than storing a value and loading it.
	maxRepeated = 12
	// minHoisted is the shortest row that does not notice some steps before it.
	minHoisted = 256
)

// inlineLocals returns a row kernel's stages with the cheap ones moved into their readers, which
// leaves them with no Code. That only pays in machine code, which computes a row's own numbers once.
func inlineLocals(k *ir.Kernel) []ir.Stage {
	stages := slices.Clone(k.Stages)
	for i := range k.Locals {
		if !worthInlining(stages, i, k.Rows, k.Stages[i].Code) {
			continue
		}
		for j := i + 1; j < len(stages); j++ {
			stages[j] = inline(stages[j], &stages[i], ir.Local(i))
		}
		stages[i] = ir.Stage{Prim: ir.Copy, DType: stages[i].DType, Loops: []int{0}}
	}
	return stages
}

// worthInlining counts only the stage's own code, since what has moved into it is cheap or is computed once a row.
func worthInlining(stages []ir.Stage, i, rows int, own []ir.Instr) bool {
	maker := &stages[i]
	perRow, inOrder, steps := ir.Count(maker.Loops) == rows, true, 0
	for _, a := range maker.Loads {
		inOrder = inOrder && a.Contiguous(maker.Loops)
	}
	for _, in := range own {
		switch in.Prim {
		case ir.Param, ir.Scalar, ir.Const, ir.Copy:
		case ir.Add, ir.Sub, ir.Mul, ir.Neg:
			steps++
		default:
			steps += maxRepeated + 1
		}
	}
	repeated := 0
	for _, reader := range stages[i:] {
		for _, a := range reader.Loads {
			switch {
			case a.Index != nil:
				return false
			case a.Buffer != ir.Local(i):
			case a.Contiguous(reader.Loops) && ir.Count(reader.Loops) == ir.Count(maker.Loops) && (inOrder || slices.Equal(reader.Loops, maker.Loops)):
				repeated += steps
			case !perRow || !inOrder || reader.Loops[len(reader.Loops)-1] < minHoisted:
				return false
			}
		}
	}
	return maker.Prim == ir.Copy && len(maker.Code) < 64 && (perRow || repeated <= maxRepeated)
}

// inline returns a stage that computes for itself what it read from a local.
func inline(reader ir.Stage, maker *ir.Stage, local int) ir.Stage {
	s := reader
	s.Code, s.Loads = nil, nil
	add := func(in ir.Instr, moved []int, load func(int) ir.Access) int {
		if in.Prim == ir.Param {
			s.Loads = append(s.Loads, load(in.Args[0]))
			in.Args = []int{len(s.Loads) - 1}
		} else if in.Prim.IsElementwise() {
			in.Args = ir.Pick(moved, in.Args)
		}
		s.Code = append(s.Code, in)
		return len(s.Code) - 1
	}
	var moved []int
	for _, in := range reader.Code {
		if in.Prim != ir.Param || reader.Loads[in.Args[0]].Buffer != local {
			moved = append(moved, add(in, moved, func(i int) ir.Access { return reader.Loads[i] }))
			continue
		}
		var inner []int
		for _, made := range maker.Code {
			inner = append(inner, add(made, inner, func(i int) ir.Access {
				a := maker.Loads[i]
				if a.Contiguous(maker.Loops) {
					a.Base, a.Strides = reader.Loads[in.Args[0]].Base, reader.Loads[in.Args[0]].Strides
				}
				return a
			}))
		}
		moved = append(moved, len(s.Code)-1)
	}
	return s
}

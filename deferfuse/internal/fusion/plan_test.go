package fusion

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestADonatedBufferIsOverwrittenOnlyWhereThatIsSafe(t *testing.T) {
	type builder = *irtest.Builder
	for name, c := range map[string]struct {
		result func(b builder, x int) int
		reused bool
	}{
		"elementwise": {reused: true, result: func(b builder, x int) int { return b.Map(ir.Neg, x) }},
		"softmax":     {reused: true, result: (*irtest.Builder).Softmax},
		"an updated row": {reused: true, result: func(b builder, x int) int {
			return b.Add(ir.UpdateSlice, f32(4, 4), []int{0, 1}, x, b.Scalar(irtest.S64()), b.Const(f32(1, 4), 1))
		}},
		"a row copied from elsewhere in it": {result: func(b builder, x int) int {
			return b.Add(ir.UpdateSlice, f32(4, 4), []int{0, 1}, x, b.Scalar(irtest.S64()), b.Slice(x, 0, 1, 1))
		}},
		"transposed": {result: func(b builder, x int) int { return b.Map(ir.Add, x, b.Transpose(x, 1, 0)) }},
		"matmul":     {result: func(b builder, x int) int { return b.Map(ir.Neg, b.Dot(x, x)) }},
		"narrowed": {result: func(b builder, x int) int {
			return b.Add(ir.Convert, ir.Type{DType: ir.BFloat16, Dims: []int{4, 4}}, nil, x)
		}},
		"unread": {result: func(b builder, _ int) int { return b.Const(f32(2), 1) }},
	} {
		var b irtest.Builder
		x := Compile(b.Return(t, c.result(&b, b.Donate(f32(4, 4)))))
		k := x.Kernels[0]
		if reused, freed := k.Reuses == 0, slices.Contains(k.Frees, 0); reused != c.reused || freed == c.reused {
			t.Errorf("%s: want reused %v in\n%s", name, c.reused, irtest.FormatExecutable(x))
		}
	}
}

func TestATemporaryEndsAtItsLastReader(t *testing.T) {
	var b irtest.Builder
	kept := b.Param(f32(4, 4))
	square := b.Dot(kept, kept)
	cube := b.Dot(square, kept)
	x := Compile(b.Return(t, b.Dot(cube, square)))
	var frees [][]int
	for _, k := range x.Kernels {
		frees = append(frees, k.Frees)
	}
	if fmt.Sprint(frees) != "[[] [] [1 2]]" {
		t.Errorf("the kernels free %v", frees)
	}
}

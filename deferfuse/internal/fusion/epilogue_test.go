package fusion

import (
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestAProductMovesIntoItsOnlyElementwiseReader(t *testing.T) {
	type builder = *irtest.Builder
	for name, c := range map[string]struct {
		outputs func(b builder, product int) []int
		want    []string
	}{
		"one reader":      {want: []string{"matmul"}, outputs: func(b builder, p int) []int { return []int{b.Map(ir.Tanh, p)} }},
		"two readers":     {want: []string{"matmul", "map", "map"}, outputs: func(b builder, p int) []int { return []int{b.Map(ir.Tanh, p), b.Map(ir.Neg, p)} }},
		"also an output":  {want: []string{"matmul", "map"}, outputs: func(b builder, p int) []int { return []int{p, b.Map(ir.Tanh, p)} }},
		"read transposed": {want: []string{"matmul", "map"}, outputs: func(b builder, p int) []int { return []int{b.Map(ir.Tanh, b.Transpose(p, 1, 0))} }},
		"reduced":         {want: []string{"matmul", "reduce"}, outputs: func(b builder, p int) []int { return []int{b.Reduce(ir.ReduceSum, p, 0)} }},
	} {
		t.Run(name, func(t *testing.T) {
			var b irtest.Builder
			x := b.Param(f32(4, 4))
			wantKinds(t, through(t, "product epilogues", b.Return(t, c.outputs(&b, b.Dot(x, x))...)), c.want...)
		})
	}
}

func TestAReductionTakesAnEpilogue(t *testing.T) {
	var b irtest.Builder
	mean := b.Map(ir.Div, b.Reduce(ir.ReduceSum, b.Param(f32(4, 8)), 1), b.Const(f32(4), 8))
	u := through(t, "reduction epilogues", b.Return(t, mean))
	wantKinds(t, u, "reduce")
	if stages := u.kernels[0].Stages; len(stages) != 2 || stages[1].Loads[0].Buffer != ir.Accumulator {
		t.Errorf("the stages are %+v", stages)
	}
}

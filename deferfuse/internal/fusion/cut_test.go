package fusion

import (
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestWhyAValueGetsABuffer(t *testing.T) {
	// Each case gets a square matrix, and returns the node in question and the graph's output.
	type builder = *irtest.Builder
	for name, c := range map[string]struct {
		build func(b builder, x int) (node, output int)
		want  string
	}{
		"a chain fuses": {build: func(b builder, x int) (int, int) {
			y := b.Map(ir.Exp, x)
			return y, b.Map(ir.Mul, y, b.Map(ir.Neg, y))
		}},
		"a reduction's operand fuses": {build: func(b builder, x int) (int, int) {
			y := b.Map(ir.Exp, x)
			return y, b.Reduce(ir.ReduceSum, y, 0)
		}},
		"a matmul's transposed operand is a view": {build: func(b builder, x int) (int, int) {
			y := b.Transpose(x, 1, 0)
			return y, b.Dot(y, x)
		}},
		"what reads no memory is repeated": {build: func(b builder, _ int) (int, int) {
			y := b.Map(ir.Neg, b.Add(ir.Iota, irtest.S64(4, 4), []int{0}))
			return y, b.Map(ir.Add, y, b.Transpose(y, 1, 0))
		}},
		"read through two views": {want: cutShared, build: func(b builder, x int) (int, int) {
			y := b.Map(ir.Exp, x)
			return y, b.Map(ir.Add, y, b.Transpose(y, 1, 0))
		}},
		"broadcast": {want: cutBroadcast, build: func(b builder, x int) (int, int) {
			y := b.Map(ir.Exp, x)
			return y, b.Broadcast(y, []int{3, 4, 4}, 1, 2)
		}},
		"a matmul's operand": {want: cutOperand, build: func(b builder, x int) (int, int) {
			y := b.Map(ir.Neg, x)
			return y, b.Dot(y, x)
		}},
		"a matmul's result": {want: cutProduct, build: func(b builder, x int) (int, int) {
			y := b.Dot(x, x)
			return y, b.Map(ir.Neg, y)
		}},
		"reshaped out of order": {want: cutReshaped, build: func(b builder, x int) (int, int) {
			y := b.Transpose(x, 1, 0)
			return y, b.Map(ir.Neg, b.Reshape(y, 16))
		}},
		"joined": {want: cutAssembled, build: func(b builder, x int) (int, int) {
			y := b.Concat(0, x, x)
			return y, b.Map(ir.Neg, y)
		}},
	} {
		var b irtest.Builder
		node, output := c.build(&b, b.Param(f32(4, 4)))
		u := newUnit(b.Return(t, output))
		u.cut()
		if u.cuts[node] != c.want || u.cuts[output] != cutOutput {
			t.Errorf("%s: the node is cut for %q and the output for %q, want %q", name, u.cuts[node], u.cuts[output], c.want)
		}
	}
}

func TestALongSumOfProductsDoesNotHoldThemAll(t *testing.T) {
	var b irtest.Builder
	x := b.Param(f32(4, 4))
	total := x
	for range 20 {
		total = b.Map(ir.Add, total, b.Dot(x, b.Param(f32(4, 4))))
	}
	u := through(t, "emit", b.Return(t, total))
	for _, k := range u.kernels {
		results := 0
		eachLoad(&k, func(_ int, a *ir.Access) {
			if u.Nodes[a.Buffer].Prim != ir.Param {
				results++
			}
		})
		if results > maxWaiting {
			t.Errorf("a kernel waits for %d results", results)
		}
	}
}

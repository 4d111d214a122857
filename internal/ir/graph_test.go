package ir_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

var f32 = irtest.F32

func TestEveryPrimitiveHasItsOwnName(t *testing.T) {
	seen := map[string]bool{"": true}
	for p := ir.Param; !strings.HasPrefix(p.String(), "Prim("); p++ {
		if seen[p.String()] {
			t.Errorf("primitive %d is called %q", p, p.String())
		}
		seen[p.String()] = true
	}
}

func TestTheLimitsOfAType(t *testing.T) {
	if err := f32(1<<23, 0, 1<<23).Check(); err != nil {
		t.Error(err)
	}
	for _, bad := range []ir.Type{{}, f32(2, -1), f32(1<<23, 1<<23+1), f32(0, 1<<40, 1<<40), f32(make([]int, ir.MaxRank+1)...)} {
		if bad.Check() == nil {
			t.Errorf("%v passes", bad)
		}
	}
}

func TestTypingRules(t *testing.T) {
	bf16 := func(dims ...int) ir.Type { return ir.Type{DType: ir.BFloat16, Dims: dims} }
	s64 := irtest.S64
	for _, c := range []struct {
		prim     ir.Prim
		attr     []int
		operands []ir.Type
		// good is the zero Type if no result would do.
		good, bad ir.Type
	}{
		{prim: ir.Add, operands: []ir.Type{f32(2), f32(2)}, good: f32(2), bad: bf16(2)},
		{prim: ir.Add, operands: []ir.Type{f32(2), f32(1)}, bad: f32(2)},
		{prim: ir.Lt, operands: []ir.Type{f32(2), f32(2)}, good: ir.Type{DType: ir.Bool, Dims: []int{2}}, bad: f32(2)},
		{prim: ir.Exp, operands: []ir.Type{s64(2)}, bad: s64(2)},
		{prim: ir.Select, operands: []ir.Type{f32(2), f32(2), f32(2)}, bad: f32(2)},
		{prim: ir.Convert, operands: []ir.Type{f32(2)}, good: s64(2), bad: ir.Type{DType: ir.Complex64, Dims: []int{2}}},
		{prim: ir.Broadcast, attr: []int{1}, operands: []ir.Type{f32(3)}, good: f32(2, 3), bad: f32(3, 2)},
		{prim: ir.Reshape, operands: []ir.Type{f32(2, 3)}, good: f32(6), bad: f32(5)},
		{prim: ir.Transpose, attr: []int{1, 0}, operands: []ir.Type{f32(2, 3)}, good: f32(3, 2), bad: f32(2, 3)},
		{prim: ir.Slice, attr: []int{0, 2}, operands: []ir.Type{f32(5), s64()}, good: f32(3), bad: f32(4)},
		{prim: ir.Gather, attr: []int{0}, operands: []ir.Type{f32(9, 2), s64(4, 2)}, good: f32(4, 2), bad: f32(9, 2)},
		{prim: ir.Concat, attr: []int{1}, operands: []ir.Type{f32(2, 3), f32(2, 1)}, good: f32(2, 4), bad: f32(4, 4)},
		{prim: ir.ReduceSum, attr: []int{0}, operands: []ir.Type{f32(2, 3)}, good: f32(3), bad: f32(2)},
		{prim: ir.ReduceSum, attr: []int{0}, operands: []ir.Type{bf16(2, 3)}, bad: bf16(3)},
		{prim: ir.ArgSort, attr: []int{0}, operands: []ir.Type{f32(2, 3)}, good: s64(2, 2), bad: s64(2, 4)},
		{prim: ir.Dot, attr: []int{0}, operands: []ir.Type{bf16(2, 3), bf16(3, 4)}, good: f32(2, 4), bad: bf16(2, 4)},
		{prim: ir.Dot, attr: []int{0}, operands: []ir.Type{f32(2, 3), f32(4, 4)}, bad: f32(2, 4)},
	} {
		verify := func(result ir.Type) error {
			var b irtest.Builder
			var args []int
			for _, operand := range c.operands {
				args = append(args, b.Param(operand))
			}
			b.Add(c.prim, result, c.attr, args...)
			return b.Verify()
		}
		if err := verify(c.good); c.good.DType.Valid() && err != nil {
			t.Error(err)
		}
		if verify(c.bad) == nil {
			t.Errorf("%v takes %v to %v", c.prim, c.operands, c.bad)
		}
	}
}

func TestAGraphMustBeInOrderAndComputeItsOutputs(t *testing.T) {
	var cyclic, identity irtest.Builder
	cyclic.Add(ir.Neg, f32(), nil, 0)
	identity.Outputs = []int{identity.Param(f32())}
	if first, second := cyclic.Verify(), identity.Verify(); first == nil || second == nil {
		t.Errorf("got %v and %v", first, second)
	}
}

func TestAttributesDecodeToWhatWasEncoded(t *testing.T) {
	const module = "module @café {}"
	if result, count, text := ir.ForeignOf(ir.ForeignAttr(1, 3, module)); result != 1 || count != 3 || text != module {
		t.Errorf("got result %d of %d, of %q", result, count, text)
	}

	window := &ir.Window{Stride: []int{1, 2}, Dilation: []int{3, 4}, Padding: []int{-5, 6}, Spread: []int{7, 8}, Reversed: true}
	if got := ir.WindowOf(window.Attr(), nil, nil); !reflect.DeepEqual(got, window) {
		t.Errorf("got %+v", got)
	}

	var b irtest.Builder
	body := b.Return(t, b.Map(ir.Add, b.Param(f32(2)), b.Const(f32(2), -1.5)))
	array := ir.Blocked{Type: f32(3), Block: []int{2}}
	grid := &ir.Grid{In: []ir.Blocked{array}, Out: []ir.Blocked{array}, Batched: 1, Rank: 1, Steps: []int{1, 0, 0, 1, 1, 1}}
	gotGrid, gotBody := ir.GridOf(grid.Attr(body))
	if !reflect.DeepEqual(gotGrid, grid) || irtest.FormatGraph(gotBody) != irtest.FormatGraph(body) {
		t.Errorf("got %+v, with the body\n%s", gotGrid, irtest.FormatGraph(gotBody))
	}
}

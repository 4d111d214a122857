package fusion

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestACostlyRepeatIsShared(t *testing.T) {
	var b irtest.Builder
	x := b.Param(f32(4))
	first, second := b.Map(ir.Exp, b.Map(ir.Neg, x)), b.Map(ir.Exp, b.Map(ir.Neg, x))
	sum := b.Map(ir.Add, first, second)
	u := newUnit(b.Return(t, sum, second))
	u.shareCommon()
	if !slices.Equal(u.Nodes[sum].Args, []int{first, first}) {
		t.Errorf("the sum does not read one exponential:\n%s", irtest.FormatGraph(u.Graph))
	}
	if n := u.Nodes[second]; n.Prim != ir.Copy || n.Args[0] != first {
		t.Errorf("the second output is not a copy of the first:\n%s", irtest.FormatGraph(u.Graph))
	}
}

func TestWhatIsNotShared(t *testing.T) {
	for name, build := range map[string]func(b *irtest.Builder, x int) int{
		"cheap nodes": func(b *irtest.Builder, x int) int { return b.Map(ir.Neg, x) },
		"scalars":     func(b *irtest.Builder, x int) int { return b.Map(ir.Pow, x, b.Scalar(f32(4))) },
		"nodes that a checkpoint keeps apart": func(b *irtest.Builder, x int) int {
			barrier := b.Map(ir.Copy, x)
			b.Nodes[barrier].Lit = ir.Number(barrier)
			return b.Map(ir.Exp, barrier)
		},
	} {
		var b irtest.Builder
		x := b.Param(f32(4))
		g := b.Return(t, b.Map(ir.Add, build(&b, x), build(&b, x)))
		u := newUnit(g)
		u.shareCommon()
		if got := irtest.FormatGraph(u.Graph); got != irtest.FormatGraph(g) {
			t.Errorf("%s were shared:\n%s", name, got)
		}
	}
}

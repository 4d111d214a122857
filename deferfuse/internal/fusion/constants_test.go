package fusion

import (
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestConstantsFoldInTheirOwnDType(t *testing.T) {
	for _, c := range []struct {
		dtype      ir.DType
		prim       ir.Prim
		x, y, want float64
	}{
		{dtype: ir.Float32, prim: ir.Add, x: 1 << 24, y: 1, want: 1 << 24},
		{dtype: ir.Float64, prim: ir.Add, x: 1 << 24, y: 1, want: 1<<24 + 1},
		{dtype: ir.Int64, prim: ir.Div, x: -7, y: 2, want: -3},
		{dtype: ir.Int64, prim: ir.Div, x: 7, y: 0, want: -1},
	} {
		var b irtest.Builder
		typ := ir.Type{DType: c.dtype, Dims: []int{2}}
		result := b.Broadcast(b.Map(c.prim, b.Const(typ, c.x), b.Const(typ, c.y)), []int{3, 2}, 1)
		u := newUnit(b.Return(t, result))
		u.foldConstants()
		if n := u.Nodes[result]; n.Prim != ir.Const || n.Lit.Float(c.dtype) != c.want {
			t.Errorf("want %v from\n%s", c.want, irtest.FormatGraph(u.Graph))
		}
	}
}

func TestWhatBackendsMayComputeDifferentlyIsNotFolded(t *testing.T) {
	var b irtest.Builder
	one, narrow := b.Const(f32(2), 1), b.Const(ir.Type{DType: ir.BFloat16}, 1)
	g := b.Return(t, b.Map(ir.Exp, one), b.Map(ir.Add, narrow, narrow), b.Map(ir.Add, one, b.Scalar(f32(2))))
	u := newUnit(g)
	u.foldConstants()
	if got := irtest.FormatGraph(u.Graph); got != irtest.FormatGraph(g) {
		t.Errorf("the graph became\n%s", got)
	}
}

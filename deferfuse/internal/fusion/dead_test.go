package fusion

import (
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestDeadNodesReadNothingAndArgumentsStay(t *testing.T) {
	var b irtest.Builder
	x, unread := b.Param(f32(4)), b.Param(f32(4))
	b.Map(ir.Mul, b.Map(ir.Add, x, unread), b.Scalar(f32(4)))
	u := newUnit(b.Return(t, b.Map(ir.Neg, x)))
	u.dropDead()
	const want = `%0 = f32[4] parameter
%1 = f32[4] parameter
%2 = f32[4] constant 0
%3 = f32[4] scalar
%4 = f32[4] constant 0
%5 = f32[4] negate %0
return %5
`
	if got := irtest.FormatGraph(u.Graph); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

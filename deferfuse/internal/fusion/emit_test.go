package fusion

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestLayoutPrimitivesBecomeStrides(t *testing.T) {
	type builder = *irtest.Builder
	for name, c := range map[string]struct {
		view    func(b builder, x int) int
		strides []int
		shifts  []ir.Shift
	}{
		"transpose":      {view: func(b builder, x int) int { return b.Transpose(x, 1, 0) }, strides: []int{1, 5}},
		"broadcast":      {view: func(b builder, x int) int { return b.Broadcast(x, []int{6, 2, 5}, 0, 2) }, strides: []int{5, 0, 1}},
		"unit dimension": {view: func(b builder, x int) int { return b.Reshape(x, 6, 1, 5) }, strides: []int{5, 0, 1}},
		"regrouping":     {view: func(b builder, x int) int { return b.Reshape(x, 3, 10) }, strides: []int{10, 1}},
		// Two rows that are three apart can start at row 2 at the latest.
		"strided slice": {view: func(b builder, x int) int { return b.Slice(x, 0, 2, 3) }, strides: []int{15, 1}, shifts: []ir.Shift{{From: 0, Stride: 5, Max: 2}}},
	} {
		var b irtest.Builder
		x := b.Param(f32(6, 5))
		u := through(t, "emit", b.Return(t, b.Map(ir.Neg, c.view(&b, x))))
		wantKinds(t, u, "map")
		s := u.kernels[0].Stages[0]
		if a := s.Loads[0]; len(s.Code) != 2 || a.Buffer != x || !slices.Equal(a.Strides, c.strides) || !slices.Equal(a.Shifts, c.shifts) {
			t.Errorf("%s: the stage is %+v", name, s)
		}
	}
}

func TestAValueIsComputedOnceInAStage(t *testing.T) {
	var b irtest.Builder
	x := b.Param(f32(4))
	for range 30 {
		x = b.Map(ir.Mul, x, x)
	}
	u := through(t, "emit", b.Return(t, x))
	if got := len(u.kernels[0].Stages[0].Code); got != 31 {
		t.Errorf("a load and 30 squares take %d instructions", got)
	}
}

func TestReducedLoopsAreNeighbours(t *testing.T) {
	var b irtest.Builder
	u := through(t, "emit", b.Return(t, b.Reduce(ir.ReduceSum, b.Param(f32(2, 3, 4)), 0, 2)))
	s := u.kernels[0].Stages[0]
	if !slices.Equal(s.Loops, []int{3, 2, 4}) || s.Reduced != [2]int{1, 3} || !slices.Equal(s.Loads[0].Strides, []int{4, 12, 1}) {
		t.Errorf("the stage is %+v", s)
	}
}

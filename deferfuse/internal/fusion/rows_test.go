package fusion

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestASoftmaxIsOneRowKernel(t *testing.T) {
	var b irtest.Builder
	u := through(t, "rows", b.Return(t, b.Softmax(b.Param(f32(3, maxRowLength)))))
	wantKinds(t, u, "rows")
	if k := u.kernels[0]; k.Rows != 3 || fmt.Sprint(k.Locals) != "[f32[3] f32[3,65536] f32[3]]" {
		t.Errorf("it has %d rows, and the locals %v", k.Rows, k.Locals)
	}
}

func TestRowsThatDoNotFitTheChipAreNotMerged(t *testing.T) {
	var b irtest.Builder
	u := through(t, "rows", b.Return(t, b.Softmax(b.Param(f32(3, maxRowLength+1)))))
	wantKinds(t, u, "reduce", "map", "reduce", "map")
}

func TestAReductionJoinsOnlyAReaderOfItsOwnRows(t *testing.T) {
	for name, c := range map[string]struct {
		reduced, spreadAlong int
		alsoOutput           bool
		want                 []string
	}{
		"along rows":       {reduced: 1, spreadAlong: 0, want: []string{"rows"}},
		"down columns":     {reduced: 0, spreadAlong: 1, want: []string{"reduce", "map"}},
		"across rows":      {reduced: 1, spreadAlong: 1, want: []string{"reduce", "map"}},
		"needed elsewhere": {reduced: 1, spreadAlong: 0, alsoOutput: true, want: []string{"reduce", "map"}},
	} {
		t.Run(name, func(t *testing.T) {
			var b irtest.Builder
			x := b.Param(f32(512, 512)) // too large to be taken as one row
			total := b.Reduce(ir.ReduceSum, x, c.reduced)
			outputs := []int{b.Map(ir.Div, x, b.Broadcast(total, []int{512, 512}, c.spreadAlong))}
			if c.alsoOutput {
				outputs = append(outputs, total)
			}
			wantKinds(t, through(t, "rows", b.Return(t, outputs...)), c.want...)
		})
	}
}

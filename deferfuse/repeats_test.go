package deferfuse

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

func TestALoopIsCutOnceForEachPeriod(t *testing.T) {
	for period, want := range map[int][]int{
		10:  {20, 30, 40},
		100: {200, 300, 400},
		// A short loop fuses well, so it is cut at the first multiple of its period from 64 on.
		3: {132, 198, 264},
	} {
		d := newRig(t, 1).tpu
		var cuts []int
		for op := 1; op <= want[len(want)-1]; op++ {
			d.NoteOp(ir.SplitMix(1, uint64(op%period)))
			epoch := d.epoch
			if err := d.CutIfRepeated(true); err != nil {
				t.Fatal(err)
			}
			if d.epoch != epoch {
				cuts = append(cuts, op)
			}
		}
		if !slices.Equal(cuts, want) {
			t.Errorf("a period of %d is cut after %v, want %v", period, cuts, want)
		}
	}
}

package emulated_test

import (
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// Its span would cover all the time that it was parked.
func TestAKernelThatWasPausedIsNotTimed(t *testing.T) {
	start(t, "strict")
	x := random(1024, 1024)
	tpu.Synchronize()
	var y *tensor.Tensor
	countTiles(3)
	interruptedCell(t, func() { y = variable(x.Tanh) })
	y.Float64s()
	if s := dispatch.LogAfterCompiles(10, 10); s.Launches != 2 || len(s.KernelRuns) != 1 || s.KernelRuns[0].Launch != 1 {
		t.Errorf("%d launches have the times %+v", s.Launches, s.KernelRuns)
	}
}

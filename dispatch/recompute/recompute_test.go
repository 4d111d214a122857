package recompute_test

import (
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/dispatch/recompute"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

func checkpoint(f func(x *tensor.Tensor) *tensor.Tensor, x *tensor.Tensor) *tensor.Tensor {
	ofHandles := func(h *dispatch.Handle) *dispatch.Handle { return (*dispatch.Handle)(f((*tensor.Tensor)(h))) }
	return (*tensor.Tensor)(recompute.Checkpoint(ofHandles, (*dispatch.Handle)(x)))
}

// The first run computes (3x)², whose derivative at 2 is 36.
func TestTheSecondRunGetsTheFirstRunsOperands(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		x, factor, runs := tensor.Full(2.0).RequireGrad(), tensor.Full(3.0), 0
		y := checkpoint(func(x *tensor.Tensor) *tensor.Tensor {
			runs++
			return x.Mul(factor).Square()
		}, x)
		factor = tensor.Full(100.0)
		y.Backward()
		dispatchtest.Want(t, []any{x.Grad().Item(), runs}, "[36 2]")
	})
}

func TestASecondRunThatComputesSomethingElseIsAnError(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		first := (*tensor.Tensor).Neg
		y := checkpoint(func(x *tensor.Tensor) *tensor.Tensor { return first(x).Square() }, tensor.Full(2.0).RequireGrad())
		first = func(x *tensor.Tensor) *tensor.Tensor { return x.Add(1) }
		dispatchtest.WantError(t, y.Backward, "would now compute differently")
	})
}

//go:build xla

package model_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LLVM's passes take most of a compile, and have no part in what a module means.
func init() { _ = os.Setenv("XLA_FLAGS", "--xla_backend_optimization_level=0") }

func TestXLAFollowsPlainTraining(t *testing.T) {
	plain := recipe{}.losses(t, "llama")
	for _, c := range []struct {
		recipe
		tolerance float64
	}{
		{recipe: recipe{policy: mixedPolicy, chunks: 2, flash: true, spread: true}, tolerance: 1e-4},
		{recipe: recipe{policy: offloadingAll, compiled: true, autocast: tensor.Float8E4M3FN}, tolerance: 0.02},
	} {
		t.Run(fmt.Sprintf("%+v", c.recipe), func(t *testing.T) {
			wantLosses(t, c.losses(t, "llama", "backend", "xla"), plain, c.tolerance)
		})
	}
}

// XLA sees both runs of a compiled step's checkpoints, and must not take them for one.
func TestXLARecomputesWhatIsCheckpointed(t *testing.T) {
	flops := func(run func(nn.Step, *tensor.Tensor) *tensor.Tensor) (total float64) {
		newRuntime(t, "backend", "xla", "mode", "fuse", "precision", "medium")
		weight := tensor.Ones(64, 64).RequireGrad()
		layer := func(x *tensor.Tensor) *tensor.Tensor { return x.MatMul(weight).Tanh() }
		step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
			loss := run(layer, in[0]).Sum()
			loss.Backward()
			return []*tensor.Tensor{loss}
		})
		step.Call(tensor.Ones(64, 64).RequireGrad())
		for _, tally := range dispatch.LogAfterCompiles(0, 0).Tallies {
			total += tally.Executable.Analysis.FLOPs
		}
		return total
	}
	plain := flops(func(f nn.Step, x *tensor.Tensor) *tensor.Tensor { return f(x) })
	if again := flops(tensor.Checkpoint); again < 1.25*plain {
		t.Errorf("XLA counts %v FLOPs with a checkpoint, and %v without, where it has four products for three", again, plain)
	}
}

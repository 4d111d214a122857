//go:build xla

package model_test

import (
	"fmt"
	"os"
	"testing"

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

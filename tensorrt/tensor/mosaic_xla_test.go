//go:build xla

package tensor_test

import (
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/backend/xla/xlatest"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// The CPU plugin inside the imitation really refuses a tpu_custom_call.
func TestAKernelThatATPUCannotCompileFallsBackWithANote(t *testing.T) {
	attention := func(onMesh bool) []*tensor.Tensor {
		x, segments := tensor.Arange(3*2*20*8.0).Sin().Reshape(3, 2, 20, 8), tensor.Arange(60).Reshape(3, 20).Gt(30).Cast(tensor.Int32)
		if onMesh {
			x = dist.NewMesh(dist.Axis{Name: "data", Size: 4}).Distribute(x, dist.Shard(0))
		}
		x = x.Clone().RequireGrad()
		y := nn.FlashAttentionWith(x, x, x, nn.FlashOptions{Causal: true, Window: 7, Segments: segments})
		y.Square().Sum().Backward()
		return []*tensor.Tensor{y, x.Grad()}
	}
	notes := stderrOf(t, func() {
		for i, lacks := range []string{"", "", "shardy"} {
			t.Run(lacks, func(t *testing.T) {
				xlatest.Imitate(t, xlatest.Pose{Kind: "TPU v6 lite", Devices: 4, Lacks: lacks})
				onBoth(t, 1e-5, func() []*tensor.Tensor { return attention(i > 0) }, "mode", "fuse", "precision", "highest", "devices", "4")
			})
		}
	})
	for _, name := range []string{"flash_attention", "flash_attention_dq", "flash_attention_dkv"} {
		if strings.Count(notes, `"`+name+`" runs as a plain loop, which is right but slow, and not through Mosaic: it does not compile: XLA says`) != 1 {
			t.Errorf("want one note of %s in %q", name, notes)
		}
	}
}

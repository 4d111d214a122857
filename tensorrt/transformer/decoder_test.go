package transformer_test

import (
	"testing"

	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// test/test_families.py compares both ways with transformers, within one block. This has two blocks each way.
func TestFlashAttentionFollowsCapsSinksAndMasksAcrossBlocks(t *testing.T) {
	dispatchtest.Bind(t)
	const length = 260
	random := func(shape ...int) *tensor.Tensor { return tensor.Randn(shape...).Cast(tensor.Float64).RequireGrad() }
	in := []*tensor.Tensor{random(1, 4, length, 4), random(1, 2, length, 4), random(1, 2, length, 3), random(4)}
	mask, weights := tensor.Arange(length).Remainder(7).Gt(1).Unsqueeze(0), random(1, 4, length, 3).Detach()
	for _, options := range []transformer.AttendOptions{{SoftCap: 1.5, Scale: 0.9}, {Sinks: in[3], Window: 3}, {Sinks: in[3], SoftCap: 2}} {
		results := func(flash bool) []*tensor.Tensor {
			heard := (&transformer.Sequence{Mask: mask, Flash: flash}).Attend(in[0], in[1], in[2], options)
			return append(tensor.Gradients(heard.Mul(weights).Sum().Add(in[3].Sum()), in...), heard)
		}
		want := results(false)
		for i, got := range results(true) {
			if !got.AllClose(want[i], 1e-9, 1e-9) {
				t.Errorf("with %+v, result %d is off by %g", options, i, got.Sub(want[i]).Abs().Max().Item())
			}
		}
	}
}

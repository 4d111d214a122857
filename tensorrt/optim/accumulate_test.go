package optim_test

import (
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestWeightedAccumulationGivesTheWholeBatchsGradient(t *testing.T) {
	start(t, "fuse")
	set(t, "precision", "highest")
	layer := nn.NewLinear(4, 3)
	// In three passes, the second has no label.
	batch := tensors{tensor.Randn(7, 4), tensor.From([]int{0, -100, 2, 1, -100, -100, 1})}
	loss := func(part tensors) *tensor.Tensor { return nn.CrossEntropy(layer.Forward(part[0]), part[1]) }
	count := func(part tensors) *tensor.Tensor { return part[1].Ne(-100).Sum() }
	whole := loss(batch)
	want := tensor.Gradients(whole, layer.Weight)[0]
	for passes := 1; passes <= 7; passes++ {
		nn.ZeroGrad(layer)
		got := optim.AccumulateWeighted(passes, batch, count, loss)
		if !got.AllClose(whole, 1e-6, 0) || !layer.Weight.Grad().AllClose(want, 1e-5, 1e-6) {
			t.Errorf("in %d passes the loss is %v for %v, and the gradient %v for %v", passes, got, whole, layer.Weight.Grad(), want)
		}
	}
}

func TestAWrongBatchIsNotAccumulated(t *testing.T) {
	start(t, "strict")
	x, sum := tensor.Ones(4).RequireGrad(), func(part tensors) *tensor.Tensor { return part[0].Sum() }
	for want, f := range map[string]func(){
		"from 1 to 4 passes, not 5": func() { optim.Accumulate(5, tensors{x}, sum) },
		"not 0":                     func() { optim.Accumulate(0, tensors{x}, sum) },
		"as many rows":              func() { optim.Accumulate(2, tensors{x, tensor.Ones(3)}, sum) },
		"is nil":                    func() { optim.Accumulate(2, tensors{x, nil}, sum) },
		"at least one tensor":       func() { optim.Accumulate(2, nil, sum) },
	} {
		if err := tensor.Try(f); err == nil || !strings.Contains(err.Error(), want) || x.Grad() != nil {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

package nn_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type network struct {
	First, Again *nn.Linear
	Norm         nn.BatchNorm `nn:"norm"`
	Drop         nn.Dropout
	Cache        []*tensor.Tensor `nn:"-"`
	self         *network
}

func newNetwork() *network {
	n := &network{First: nn.NewLinear(2, 3), Norm: *nn.NewBatchNorm(3), Drop: nn.Dropout{P: 0.5}, Cache: []*tensor.Tensor{tensor.Ones(1)}}
	n.Again, n.self = n.First, n
	return n
}

func (n *network) Forward(x *tensor.Tensor) *tensor.Tensor {
	return n.Drop.Forward(n.Norm.Forward(n.First.Forward(x)))
}

func TestStateDictsCopyAModel(t *testing.T) {
	from, to, x := newNetwork(), newNetwork(), tensor.Randn(8, 2)
	state := nn.StateDict(from)
	from.Forward(x) // which the state sees, since it shares the model's storage
	const names = "[Again.bias Again.weight First.bias First.weight norm.bias norm.num_batches_tracked norm.running_mean norm.running_var norm.weight]"
	if got := fmt.Sprint(slices.Sorted(maps.Keys(state))); got != names || state["norm.num_batches_tracked"].Item() != 1 {
		t.Errorf("the state has %s", got)
	}
	if err := nn.LoadStateDict(to, state); err != nil {
		t.Fatal(err)
	}
	nn.Eval([]any{from, to})
	if !to.Forward(x).AllClose(from.Forward(x), 0, 0) {
		t.Error("the copy gives other results")
	}
	nn.Train(to)
	if to.Forward(x).Eq(0).Any().Item() == 0 {
		t.Error("Train did not turn dropout on again")
	}
}

func TestAStateThatDoesNotFitChangesNothing(t *testing.T) {
	model, state := newNetwork(), nn.StateDict(newNetwork())
	before := fmt.Sprint(nn.StateDict(model))
	delete(state, "norm.bias")
	state["extra"], state["First.bias"] = tensor.Ones(1), tensor.Ones(1)
	err := nn.LoadStateDict(model, state)
	if want := `the state does not fit: missing "norm.bias"; unexpected "extra"; "First.bias" is [1] and not [3]`; fmt.Sprint(err) != want {
		t.Errorf("got %v", err)
	}
	state["extra"] = nil
	if err := nn.LoadStateDict(model, state); !strings.HasPrefix(fmt.Sprint(err), `"extra" in the state`) || fmt.Sprint(nn.StateDict(model)) != before {
		t.Errorf("got %v, and the model %v", err, nn.StateDict(model))
	}
}

func TestModulesLeaveNothingBehind(t *testing.T) {
	if _, err := dispatch.Start(dispatch.Options{}); err != nil {
		t.Fatal(err)
	}
	block := nn.NewTransformerBlock(8, 2, 16)
	block.Dropout.P, block.Attention.Dropout = 0.1, 0.1
	model, x := nn.Sequential{nn.NewConv1d(4, 4, 1), nn.NewBatchNorm(4), block, nn.NewRMSNorm(8), nn.Flatten{}}, tensor.Randn(2, 4, 8)
	for i := range 2 {
		before := profiler.HBMAfterGC().LiveBytes
		y := model.Forward(x)
		held := profiler.HBMAfterGC().LiveBytes - before
		y.Free()
		if left := profiler.HBMAfterGC().LiveBytes - before; held == 0 || left != 0 {
			t.Errorf("pass %d holds %d bytes, and leaves %d", i, held, left)
		}
		nn.Eval(model)
	}
}

func TestMisuseNamesItsCause(t *testing.T) {
	for want, f := range map[string]func(){
		"NewConv2d: 3 and 8 channels do not make 2 groups": func() { nn.NewConv2d(3, 8, 3, nn.ConvOptions{Groups: 2}) },
		"does not fit the 2 channels of f32[1,2,5,5]":      func() { nn.NewConv2d(3, 8, 3).Forward(tensor.Ones(2, 5, 5)) },
		"leaves no result from f32[1,3,2]":                 func() { nn.NewConv1d(3, 8, 3).Forward(tensor.Ones(1, 3, 2)) },
		"a size of 10 does not make 4 heads":               func() { nn.NewTransformerBlock(10, 4, 8) },
		"does not end with the shape to normalise, [4]":    func() { nn.NewLayerNorm(4).Forward(tensor.Ones(4, 3)) },
		"training needs more than one number for each":     func() { nn.NewBatchNorm(3).Forward(tensor.Ones(1, 3)) },
		"Embedding: indices must hold Int64 or Int32":      func() { nn.NewEmbedding(4, 2).Forward(tensor.Ones(3)) },
		"the probability must be from 0 to 1":              func() { nn.NewDropout(1.5).Forward(tensor.Ones(3)) },
		"MaxPool2d: kernel_size must be 1 or 2 numbers":    func() { nn.MaxPool2d{}.Forward(tensor.Ones(1, 4, 4)) },
		"Linear in 1.0: the input's last size must be":     func() { nn.Sequential{nn.ReLU{}, nn.Sequential{nn.NewLinear(2, 2)}}.Forward(tensor.Ones(3)) },
		"Conv: the tensor is nil":                          func() { new(nn.Conv).Forward(tensor.Ones(3)) },
		"Checkpointed: the module is nil":                  func() { nn.Checkpointed{}.Forward(tensor.Ones(3)) },
	} {
		if err := tensor.Try(f); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFreezeGoesByPath(t *testing.T) {
	net := nn.Sequential{nn.NewLinear(2, 3), nn.NewBatchNorm(3), nn.NewLinear(3, 4)}
	frozen := nn.Freeze(net, func(path string) bool { return !strings.HasPrefix(path, "2.") })
	if left := nn.Parameters(net); frozen != 4 || len(left) != 2 || left[0].Size(0) != 4 {
		t.Errorf("it froze %d, and left %d", frozen, len(left))
	}
}

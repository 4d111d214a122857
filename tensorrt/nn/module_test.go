package nn_test

import (
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/fixedmode"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func wantFailure(t *testing.T, text string, f func()) {
	t.Helper()
	if err := tensor.Try(f); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

type dropsOut struct {
	Shared *nn.Dropout
	own    nn.Dropout
}

func (d dropsOut) Forward(x *tensor.Tensor) *tensor.Tensor { return d.own.Forward(x) }

func TestALayerHeldByValueCannotBeSwitched(t *testing.T) {
	net := dropsOut{Shared: nn.NewDropout(0.5), own: nn.Dropout{P: 0.5}}
	for path, model := range map[string]any{
		`"own"`:      net,
		`"1.own"`:    nn.Sequential{nn.ReLU{}, net},
		`"0.own"`:    [1]dropsOut{net},
		`"norm"`:     map[string]nn.BatchNorm{"norm": *nn.NewBatchNorm(1)},
		"the model,": *nn.NewDropout(0.5),
	} {
		wantFailure(t, path, func() { nn.Eval(model) })
		wantFailure(t, "held by value", func() { nn.Train(model) })
	}
	if net.Shared.Rate() != 0.5 {
		t.Error("an Eval that failed has switched a layer")
	}
	list := []dropsOut{net}
	nn.Eval(&net)
	nn.Eval(list)
	if net.own.Rate() != 0 || list[0].own.Rate() != 0 {
		t.Error("a layer behind a pointer or in a slice was not switched")
	}
}

func TestAFixedPartRefusesOnlyTheOtherMode(t *testing.T) {
	model := &struct {
		Dropout *nn.Dropout
		parts   []*fixedmode.Part `nn:""`
	}{Dropout: nn.NewDropout(0.5), parts: []*fixedmode.Part{{Training: true, Reason: "it was exported so"}}}
	nn.Train(model)
	wantFailure(t, "it was exported so", func() { nn.Eval(model) })
	if model.Dropout.Rate() != 0.5 {
		t.Error("an Eval that failed has switched a layer")
	}
}

type function func(*tensor.Tensor) *tensor.Tensor

func (f function) Forward(x *tensor.Tensor) *tensor.Tensor { return f(x) }

func residual(inner nn.Module) function {
	return func(x *tensor.Tensor) *tensor.Tensor { return x.Add(inner.Forward(x)) }
}

func TestALayerThatOnlyAFunctionHoldsIsAnError(t *testing.T) {
	type private struct{ byName map[string]function }
	layer := nn.NewLinear(2, 2)
	for path, model := range map[string]any{
		`"1"`:          nn.Sequential{nn.NewLinear(2, 2), residual(layer)},
		`"0"`:          nn.Sequential{function(layer.Forward)},
		`"byName.a"`:   private{byName: map[string]function{"a": residual(layer)}},
		"the model is": tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{layer.Forward(in[0])} }),
	} {
		wantFailure(t, path, func() { nn.Parameters(model) })
		wantFailure(t, path, func() { nn.ZeroGrad(model) })
		wantFailure(t, path, func() { nn.Eval(model) })
		wantFailure(t, path, func() { nn.StateDict(model) })
		if err := nn.LoadStateDict(model, nil); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("LoadStateDict gives %v, want an error with %s", err, path)
		}
	}
}

func TestFunctionsThatHideNoLayerAreAllowed(t *testing.T) {
	layer, steps := nn.NewLinear(2, 2), 0
	model := struct {
		nn.Sequential
		Unset   function
		Tagged  function `nn:"-"`
		OnStep  func(loss *tensor.Tensor) error
		Compile *tensor.Compiled
	}{
		Sequential: nn.Sequential{layer, function((*tensor.Tensor).ReLU), function(func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(2) })},
		Tagged:     residual(layer),
		OnStep:     func(*tensor.Tensor) error { steps++; return nil },
		Compile:    tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{layer.Forward(in[0])} }),
	}
	nn.Eval(model)
	if got := len(nn.Parameters(model)); got != 2 {
		t.Errorf("got %d parameters, want 2", got)
	}
}

func TestBCERefusesWhatIsNoProbability(t *testing.T) {
	wantFailure(t, "BCE: the input holds", func() { nn.BCE(tensor.Full(2.0, 3), tensor.Ones(3)).Item() })
	wantFailure(t, "BCE: the target holds", func() { nn.BCE(tensor.Ones(3), tensor.Full(-1.0, 3)).Item() })
}

func TestALossRefusesOperandsOfDifferentShapes(t *testing.T) {
	huber := func(a, b *tensor.Tensor) *tensor.Tensor { return nn.Huber(a, b, 1) }
	for _, loss := range []func(a, b *tensor.Tensor) *tensor.Tensor{nn.MSE, nn.L1, huber, nn.BCE, nn.BCEWithLogits} {
		wantFailure(t, "f32[4,1] and the target f32[4] differ in shape", func() { loss(tensor.Ones(4, 1), tensor.Ones(4)) })
		wantFailure(t, "differ in shape", func() { loss(tensor.Ones(4), tensor.Ones()) })
	}
	wantFailure(t, "class numbers [N]", func() { nn.CrossEntropy(tensor.Ones(4, 3), tensor.RandInt(0, 3, 4, 1)) })
	wantFailure(t, "class numbers [N]", func() { nn.CrossEntropy(tensor.Ones(4, 3), tensor.Ones(1, 3)) })
}

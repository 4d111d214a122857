package nn_test

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func ExampleRegisterForwardHook() {
	net := nn.Sequential{&nn.Linear{Weight: tensor.Eye(2)}, nn.ReLU{}, nn.NewLinear(2, 1)}
	remove := nn.RegisterForwardHook(net, "1", func(input, output *tensor.Tensor) *tensor.Tensor {
		fmt.Println(input.Float64s(), output.Float64s())
		return nil
	})
	defer remove()
	net.Forward(tensor.From([]float32{-1, 2}))
	// Output: [-1 2] [0 2]
}

// scale is a layer of the user's that goes through Run.
type scale struct {
	nn.Mode
	Factor float64
}

func (s *scale) Forward(x *tensor.Tensor) *tensor.Tensor {
	return nn.Run(s, x, func(x *tensor.Tensor) *tensor.Tensor {
		if s.Training() {
			return x.Mul(s.Factor)
		}
		return x
	})
}

func ExampleMode() {
	net := nn.Sequential{&scale{Factor: 10}}
	fmt.Println(net.Forward(tensor.Ones()).Item())
	nn.Eval(net)
	fmt.Println(net.Forward(tensor.Ones()).Item())
	// Output:
	// 10
	// 1
}

func TestEachModuleIsHookedOnceAndItsTensorsStay(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		net := nn.Sequential{nn.NewTransformerBlock(4, 2, 8), nn.Checkpointed{Module: nn.Sequential{nn.Tanh{}, &scale{Factor: 2}}}, new(spy)}
		x := tensor.Randn(3, 4)
		plain := net.Forward(x)
		var order []string
		outputs := map[string]*tensor.Tensor{}
		for path := range nn.NamedModules(net) {
			defer nn.RegisterForwardHook(net, path, func(_, output *tensor.Tensor) *tensor.Tensor {
				order, outputs[path] = append(order, path), output.Detach()
				return nil
			})()
		}
		tensor.Scope(func() { net.Forward(x) })
		want(t, "0.norm1 0.self_attn.out_proj 0.self_attn 0.dropout 0.norm2 0.linear1 0.dropout 0.linear2 0.dropout 0 1.0 1.1 1 2 ", strings.Join(order, " "))
		want(t, "[3 8] true true", outputs["0.linear1"].Shape(), outputs[""].AllClose(plain, 0, 0), outputs["1.0"].AllClose(plain.Div(2), 0, 0))
	})
}

// The expected values are those of the same hooks in PyTorch.
func TestHooksReplaceInputsAndOutputs(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		layer := &nn.Linear{Weight: tensor.Full(3.0, 1, 1).RequireGrad()}
		nn.RegisterForwardPreHook(layer, "", func(x *tensor.Tensor) *tensor.Tensor { return x.Add(1) })
		remove := nn.RegisterForwardHook(layer, "", func(x, y *tensor.Tensor) *tensor.Tensor { return y.Mul(x) })
		nn.RegisterForwardHook(layer, "", func(_, y *tensor.Tensor) *tensor.Tensor { return y.Neg() })
		y := nn.Sequential{layer, nn.Sequential{}}.Forward(tensor.Ones(1))
		y.Backward()
		remove()
		remove()
		want(t, "-12 -4 -6", y.Item(), layer.Weight.Grad().Item(), layer.Forward(tensor.Ones(1)).Item())
	})
}

func TestACompiledFunctionFollowsHooksAndModes(t *testing.T) {
	start(t, "mode", "fuse")
	layer := &scale{Factor: 10}
	net := nn.Sequential{layer, nn.ReLU{}}
	f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{net.Forward(in[0])} })
	check := func(expected float64) {
		t.Helper()
		for range 3 {
			want(t, fmt.Sprint(expected), f.Call(tensor.Ones())[0].Item())
		}
	}
	check(10)
	remove := nn.RegisterForwardHook(net, "1", func(_, y *tensor.Tensor) *tensor.Tensor { return y.Add(5) })
	check(15)
	layer.Factor = 20
	check(25)
	nn.Eval(net)
	check(6)
	remove()
	check(1)
}

func TestAHookKeepsNeitherItsModelNorAReplacedOutput(t *testing.T) {
	start(t)
	layer, x, constant := nn.NewLinear(64, 64), tensor.Ones(64, 64), tensor.Ones(1)
	nn.RegisterForwardHook(layer, "", func(_, _ *tensor.Tensor) *tensor.Tensor { return constant })
	before := profiler.HBMAfterGC().LiveBytes
	nn.Sequential{layer, nn.ReLU{}}.Forward(x).Free()
	want(t, "0 1", profiler.HBMAfterGC().LiveBytes-before, constant.Item())
	runtime.KeepAlive([]any{layer, x})

	pointer := weak.Make(layer)
	runtime.GC()
	want(t, "true", pointer.Value() == nil)
}

func TestAHookNeedsAModuleThatCanBeToldApart(t *testing.T) {
	start(t)
	model := &struct {
		nn.Sequential
		Pool       nn.MaxPool2d
		Activation nn.Module
		Saved      nn.Checkpointed
	}{Sequential: nn.Sequential{nn.ReLU{}}, Activation: nn.ReLU{}, Saved: nn.Checkpointed{Module: nn.NewLinear(1, 1)}}
	calls := 0
	hook := func(_, _ *tensor.Tensor) *tensor.Tensor { calls++; return nil }
	wantFailure(t, `no module at the path "1"`, func() { nn.RegisterForwardHook(model, "1", hook) })
	wantFailure(t, `"Pool", a nn.MaxPool2d, cannot be told from its copies`, func() { nn.RegisterForwardHook(model, "Pool", hook) })
	wantFailure(t, `"Activation", a nn.ReLU, cannot be told`, func() { nn.RegisterForwardHook(model, "Activation", hook) })
	wantFailure(t, `no module at the path "own"`, func() { nn.RegisterForwardHook(dropsOut{}, "own", hook) })
	wantFailure(t, "the function is nil", func() { nn.RegisterForwardHook(model, "0", nil) })
	nn.RegisterForwardHook(model, "0", hook)
	nn.RegisterForwardHook(model, "Saved", hook)
	model.Saved.Forward(model.Forward(tensor.Ones(1)))
	want(t, "2", calls)
}

func TestAnErrorDeepInAModelNamesTheUsersLine(t *testing.T) {
	start(t)
	var net nn.Module = nn.NewTransformerBlock(4, 2, 8)
	for range 8 {
		net = nn.Sequential{net}
	}
	_, file, line, _ := runtime.Caller(0)
	wantFailure(t, fmt.Sprintf("%s:%d: LayerNorm in", filepath.Base(file), line+1), func() { net.Forward(tensor.Ones(3, 5)) })
}

package nn_test

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// start gives the test a new runtime, with settings in pairs of name and value.
func start(t *testing.T, settings ...string) {
	t.Helper()
	choices := map[string]string{}
	for i := 0; i < len(settings); i += 2 {
		choices[settings[i]] = settings[i+1]
	}
	if _, err := dispatch.Start(dispatch.Options{Settings: choices}); err != nil {
		t.Fatal(err)
	}
	dispatch.Current().BeginCell(t.Name())
	t.Cleanup(func() { dispatch.Current().Close() })
}

func inEachMode(t *testing.T, f func(t *testing.T), settings ...string) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		t.Run(mode, func(t *testing.T) {
			start(t, append([]string{"mode", mode}, settings...)...)
			f(t)
		})
	}
}

func want(t *testing.T, text string, got ...any) {
	t.Helper()
	if printed := fmt.Sprintln(got...); printed != text+"\n" {
		t.Errorf("got %swant %s", printed, text)
	}
}

func ExampleCast() {
	net := nn.Sequential{nn.NewLinear(4, 2), nn.NewBatchNorm(2)}
	nn.Cast(net, tensor.BFloat16)
	state := nn.StateDict(net)
	fmt.Println(state["0.weight"].DType(), state["1.running_var"].DType(), state["1.num_batches_tracked"].DType())
	// Output: bf16 bf16 s64
}

func TestAConvertedModelKeepsItsParametersAndGradients(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		layer := &nn.Linear{Weight: tensor.From([][]float32{{1.001, 2}}).RequireGrad()}
		weight, before := layer.Weight.Keep(), nn.StateDict(layer)
		layer.Forward(tensor.Ones(2)).Backward()
		pending := layer.Forward(tensor.Ones(2))
		nn.Cast(layer, tensor.BFloat16)
		nn.To(layer, "tpu:1")
		want(t, "bf16 tpu:1 [1 2] f32 tpu:0", weight.DType(), weight.Device(), weight.Float64s(), before["weight"].DType(), before["weight"].Device())

		pending.Backward()
		layer.Forward(tensor.Ones(2).Cast(tensor.BFloat16).To("tpu:1")).Backward()
		want(t, "bf16 tpu:1 [3 3]", weight.Grad().DType(), weight.Grad().Device(), weight.Grad().Float64s())
	}, "devices", "2")
}

func TestConvertingKeepsTies(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		weight, table := tensor.From([][]float32{{1, 2}, {3, 4}}).RequireGrad(), tensor.Arange(4.0)
		model := &struct{ Transposed, Weight, Detached, Half, Computed *tensor.Tensor }{
			Transposed: weight.T(), Weight: weight, Detached: weight.Detach().Index(1), Half: table.Narrow(0, 0, 2), Computed: weight.Exp(),
		}
		nn.Cast(model, tensor.Float64)
		tensor.NoGrad(func() { weight.AddInPlace(10) })
		model.Transposed.Index(0).Sum().Backward()
		want(t, "[11 13 12 14] [13 14] [1 0 1 0]", model.Transposed.Float64s(), model.Detached.Float64s(), weight.Grad().Float64s())
		want(t, "f64 f64 f64 f32 f32", model.Transposed.DType(), model.Detached.DType(), model.Half.DType(), table.DType(), model.Computed.DType())
	})
}

func TestACompiledFunctionFollowsACast(t *testing.T) {
	start(t, "mode", "fuse")
	layer := nn.NewLinear(2, 2)
	f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		return []*tensor.Tensor{layer.Forward(in[0].Cast(layer.Weight.DType()))}
	})
	x := tensor.Ones(2)
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Float32} {
		nn.Cast(layer, dtype)
		for range 3 {
			if y := f.Call(x)[0]; y.DType() != dtype || !y.AllClose(layer.Forward(x.Cast(dtype)), 0, 0) {
				t.Errorf("after a cast to %v it gives %v", dtype, y)
			}
		}
	}
}

func TestConvertingNeedsNoRoomForTwoModels(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		var net nn.Sequential
		for range 12 {
			net = append(net, &nn.Linear{Weight: tensor.Ones(256, 256).RequireGrad()})
		}
		nn.Cast(net, tensor.BFloat16)
		wantFailure(t, "out of HBM", func() { nn.Cast(net, tensor.Float64) })
		nn.Cast(net, tensor.Float16)
		for _, p := range nn.Parameters(net) {
			want(t, "f16 1", p.DType(), p.Min().Item())
		}
	}, "capacity", "3500KiB")
}

func TestConvertingRefusesWhatItCannotDo(t *testing.T) {
	start(t)
	layer := nn.NewLinear(2, 2)
	wantFailure(t, "only to a floating-point dtype, not to s32", func() { nn.Cast(layer, tensor.Int32) })
	wantFailure(t, `there is no device "gpu"`, func() { nn.To(layer, "gpu") })
	wantFailure(t, "captured variables", func() { nn.Cast(nn.Sequential{layer, residual(layer)}, tensor.Float16) })
	want(t, "f32", layer.Weight.DType())
}

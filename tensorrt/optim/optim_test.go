package optim_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

func Example() {
	x := tensor.Zeros(2).RequireGrad()
	opt := optim.NewAdam([]*tensor.Tensor{x}, 0.5)
	opt.Schedule = optim.Warmup(10, optim.Cosine(290, 0))
	for range 300 {
		opt.ZeroGrad()
		x.Sub(tensor.From([]float32{3, -1})).Square().Sum().Backward()
		opt.Step()
	}
	fmt.Printf("%.3f\n", x.Float64s())
	// Output: [3.000 -1.000]
}

var optimisers = map[string]func(parameters ...*tensor.Tensor) optim.Optimizer{
	"SGD": func(parameters ...*tensor.Tensor) optim.Optimizer {
		o := optim.NewSGD(parameters, 0.1)
		o.Momentum, o.Schedule = 0.9, optim.Linear(20, 0)
		return o
	},
	"AdamW": func(parameters ...*tensor.Tensor) optim.Optimizer {
		o := optim.NewAdamW(parameters, 0.1)
		o.Schedule = optim.Cosine(20, 0)
		return o
	},
}

func train(o optim.Optimizer, x *tensor.Tensor, steps int) {
	for range steps {
		tensor.Scope(func() {
			o.ZeroGrad()
			loss := x.Sin().Abs().Sum()
			loss.Backward()
			optim.ClipNorm([]*tensor.Tensor{x}, 1)
			o.Step()
			loss.Item()
		})
	}
}

func TestARunGoesOnExactlyFromItsState(t *testing.T) {
	for name, fresh := range optimisers {
		for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Complex64} {
			x, unused := tensor.Randn(5).Cast(dtype).RequireGrad(), tensor.Ones(2).RequireGrad()
			first := fresh(unused, x, x)
			train(first, x, 3)
			y := x.Detach().Clone().RequireGrad()
			second := fresh(unused, y)
			if err := second.LoadStateDict(first.StateDict()); err != nil {
				t.Fatal(err)
			}
			train(first, x, 3)
			train(second, y, 3)
			if !y.AllClose(x, 0, 0) || unused.Sum().Item() != 2 {
				t.Errorf("%s: %v, and not %v; the unused parameter is %v", name, y, x, unused)
			}
			if err := fresh(unused, unused.Detach().RequireGrad()).LoadStateDict(first.StateDict()); !strings.Contains(fmt.Sprint(err), "is [5] and not [2]") {
				t.Errorf("%s loads another model's state with %v", name, err)
			}
		}
	}
}

func TestStepsCompileNothingAndHoldNothingMore(t *testing.T) {
	defer func() { _ = tpu.Set("mode", "strict") }()
	for name, fresh := range optimisers {
		for _, mode := range []string{"strict", "fuse"} {
			if err := tpu.Set("mode", mode); err != nil {
				t.Fatal(err)
			}
			x := tensor.Randn(300).RequireGrad()
			o := fresh(x)
			train(o, x, 3)
			compiles, live := profiler.CacheAfterCompiles().Compiles, profiler.HBMAfterGC().LiveBytes
			train(o, x, 20)
			if profiler.CacheAfterCompiles().Compiles != compiles || profiler.HBMAfterGC().LiveBytes != live {
				t.Errorf("%s in %s: %d more compiles, %d more bytes", name, mode, profiler.CacheAfterCompiles().Compiles-compiles, profiler.HBMAfterGC().LiveBytes-live)
			}
			train(o, x, 1)
		}
	}
}

func TestMisuseNamesItsCause(t *testing.T) {
	x := []*tensor.Tensor{tensor.Ones(2).RequireGrad()}
	for want, f := range map[string]func(){
		"NewSGD: there are no parameters":                    func() { optim.NewSGD(nil, 1) },
		"NewAdam: parameter 0, f32[2], collects no gradient": func() { optim.NewAdam([]*tensor.Tensor{x[0].Exp()}, 1) },
		"the learning rate must be at least 0":               func() { optim.NewSGD(x, -1).Step() },
		"Beta2 must be at least 0 and below 1, not 1":        func() { o := optim.NewAdam(x, 1); o.Beta2 = 1; o.Step() },
		"the optimiser is a zero value":                      func() { new(optim.Adam).Step() },
		"ClipNorm: the limit must not be negative":           func() { optim.ClipNorm(x, -1) },
	} {
		if err := tensor.Try(f); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

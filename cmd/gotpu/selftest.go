package main

import (
	"math"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A check is one computation on both backends.
type check struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	// Difference is the greatest, as a share of the emulator's greatest element.
	Difference float64 `json:"difference"`
	Limit      float64 `json:"limit"`
	Problem    string  `json:"problem,omitempty"`
}

// wave is input that owes nothing to either backend.
func wave(phase float64, shape ...int) *tensor.Tensor {
	values := make([]float32, ir.Count(shape))
	for i := range values {
		values[i] = float32(math.Sin(phase + 0.7*float64(i) + 1e-3*float64(i*i%977)))
	}
	return tensor.From(values).Reshape(shape...)
}

func product() *tensor.Tensor { return wave(1, 130, 200).MatMul(wave(2, 200, 70)) }

// At medium, a matrix unit that did not round to bf16 would differ by 1e-3 or more.
var selfTests = []struct {
	name, mode, precision string
	limit                 float64
	run                   func() *tensor.Tensor
}{
	{name: "transfers of each dtype", mode: "strict", precision: "medium", limit: 0, run: func() *tensor.Tensor {
		var parts []*tensor.Tensor
		for d := tensor.Bool; d <= tensor.Float8E5M2; d++ {
			parts = append(parts, tensor.FromAs(d, [][]float64{{0, 1, 2}, {3, 4, 96}}).T().Cast(tensor.Float32))
		}
		return tensor.Stack(0, parts...)
	}},
	{name: "random numbers", mode: "strict", precision: "medium", limit: 0, run: func() *tensor.Tensor { return tensor.RandInt(0, 1000, 300) }},
	{name: "elementwise ops and reductions", mode: "debug", precision: "medium", limit: 1e-5, run: func() *tensor.Tensor { return wave(0, 33, 129).Tanh().Softmax(-1).CumSum(0).Sum(1) }},
	{name: "sort, gather and scatter", mode: "fuse", precision: "medium", limit: 1e-6, run: func() *tensor.Tensor {
		values, order := wave(0, 5, 300).Sort(1, true)
		return values.ScatterAdd(1, order, values.Gather(1, order))
	}},
	{name: "matmul at medium", mode: "strict", precision: "medium", limit: 2e-5, run: product},
	{name: "matmul at high", mode: "strict", precision: "high", limit: 1e-4, run: product},
	{name: "matmul at highest", mode: "strict", precision: "highest", limit: 2e-5, run: product},
	{name: "matmul in bf16", mode: "fuse", precision: "medium", limit: 8e-3, run: func() *tensor.Tensor {
		return wave(1, 64, 96).Cast(tensor.BFloat16).MatMul(wave(2, 96, 32).Cast(tensor.BFloat16))
	}},
	{name: "convolution and its gradient", mode: "fuse", precision: "highest", limit: 2e-5, run: func() *tensor.Tensor {
		w := wave(1, 6, 2, 3, 3).RequireGrad()
		tensor.Call("conv2d", wave(0, 2, 4, 11, 9), w, nil, 2, 1, 1, 2)[0].Square().Sum().Backward()
		return w.Grad()
	}},
	{name: "bounded lengths", mode: "fuse", precision: "highest", limit: 1e-5, run: func() *tensor.Tensor {
		pooled := func(n int) *tensor.Tensor { return wave(0, 3, n).Bound(1, 256).Softmax(1).Square().Sum(1) }
		return tensor.Cat(0, pooled(7), pooled(90))
	}},
	{name: "a custom kernel", mode: "fuse", precision: "highest", limit: 2e-5, run: func() *tensor.Tensor {
		return nn.FlashAttention(wave(0, 2, 300, 16), wave(1, 2, 300, 16), wave(2, 2, 300, 16), true)
	}},
	{name: "a compiled training step", mode: "strict", precision: "highest", limit: 1e-4, run: func() *tensor.Tensor {
		net := nn.Sequential{nn.NewLinear(16, 32), nn.GELU{}, nn.NewLayerNorm(32), nn.NewLinear(32, 4)}
		opt := optim.NewAdamW(nn.Parameters(net), 1e-2)
		step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
			opt.ZeroGrad()
			loss := nn.MSE(net.Forward(in[0]), in[1])
			loss.Backward()
			opt.Step()
			return []*tensor.Tensor{loss}
		})
		var losses []*tensor.Tensor
		for range 5 {
			losses = append(losses, step.Call(wave(0, 24, 16), wave(1, 24, 4))[0].Detach())
		}
		return tensor.Stack(0, losses...)
	}},
}

func selfTest() (checks []check) {
	for _, test := range selfTests {
		c := check{Name: test.name, Limit: test.limit}
		var results [2][]float64
		for i, backend := range []string{"emulated", "xla"} {
			_, err := dispatch.Start(dispatch.Options{Settings: map[string]string{"backend": backend, "mode": test.mode, "precision": test.precision}})
			if err == nil {
				err = tensor.Try(func() { results[i] = test.run().Float64s() })
			}
			if err != nil {
				c.Problem = err.Error()
			}
		}
		var greatest float64
		for i := range min(len(results[0]), len(results[1])) {
			greatest = max(greatest, math.Abs(results[0][i]))
			c.Difference = max(c.Difference, math.Abs(results[0][i]-results[1][i]))
		}
		c.Difference /= max(greatest, math.SmallestNonzeroFloat32)
		if math.IsNaN(c.Difference) || math.IsInf(c.Difference, 0) {
			c.Difference, c.Problem = 0, "a result is not finite"
		}
		c.Passed = c.Problem == "" && c.Difference <= c.Limit
		checks = append(checks, c)
	}
	return checks
}

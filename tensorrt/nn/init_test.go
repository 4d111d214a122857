package nn_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func ExampleInitialize() {
	layer := nn.NewLinear(3, 2)
	nn.Initialize(layer.Weight, nn.KaimingNormal(nn.Gain("relu"), nn.FanIn))
	nn.Initialize(layer.Bias, nn.Constant(0.5))
	fmt.Println(layer.Bias.Float64s(), layer.Bias.RequiresGrad())
	// Output: [0.5 0.5] true
}

// The figures are those of nine million of PyTorch's draws, for the same shape. A normal distribution has no bounds.
func TestInitialisersHavePyTorchsDistributions(t *testing.T) {
	start(t)
	for name, c := range map[string]struct {
		initializer          nn.Initializer
		mean, std, low, high float64
	}{
		"uniform_":           {initializer: nn.Uniform(-1, 3), mean: 1, std: 1.155, low: -1, high: 3},
		"normal_":            {initializer: nn.Normal(2, 3), mean: 1.998, std: 3},
		"trunc_normal_":      {initializer: nn.TruncatedNormal(1, 2, 0, 5), mean: 1.892, std: 1.227, low: 0, high: 5},
		"wide trunc_normal_": {initializer: nn.TruncatedNormal(0, 0.02, -2, 2), std: 0.02},
		"xavier_uniform_":    {initializer: nn.XavierUniform(nn.Gain("tanh")), std: 0.04968, low: -0.08607, high: 0.08607},
		"xavier_normal_":     {initializer: nn.XavierNormal(nn.Gain("selu")), std: 0.02236},
		"kaiming_uniform_":   {initializer: nn.KaimingUniform(nn.Gain("relu"), nn.FanIn), std: 0.06666, low: -0.1155, high: 0.1155},
		"kaiming_normal_":    {initializer: nn.KaimingNormal(nn.Gain("leaky_relu"), nn.FanOut), std: 0.03334},
		"Conv2d":             {initializer: nn.FanInUniform(450), std: 0.0272, low: -0.0471, high: 0.0471},
	} {
		p := nn.NewParameter(c.initializer, 200, 50, 3, 3)
		near := func(got *tensor.Tensor, want float64) bool { return math.Abs(got.Item()-want) < 0.015*c.std }
		spread := p.Sub(p.Mean()).Square().Mean().Sqrt()
		bounds := near(p.Min(), c.low) && near(p.Max(), c.high)
		if c.low == c.high {
			bounds = p.Max().Item() > c.mean+3.5*c.std && p.Max().Item() < c.mean+6*c.std
		}
		if !p.RequiresGrad() || !near(p.Mean(), c.mean) || !near(spread, c.std) || !bounds {
			t.Errorf("%s: mean %v, std %v, from %v to %v", name, p.Mean().Item(), spread.Item(), p.Min().Item(), p.Max().Item())
		}
	}
}

func TestInitializeKeepsTheDTypeAndTheDevice(t *testing.T) {
	start(t)
	p := tensor.Zeros(2).Cast(tensor.BFloat16).To("cpu").RequireGrad()
	nn.Initialize(p, nn.Constant(3))
	want(t, "bf16 cpu [3 3]", p.DType(), p.Device(), p.Float64s())
	wantFailure(t, "XavierNormal: a weight needs at least two dimensions", func() { nn.Initialize(p, nn.XavierNormal(1)) })
	wantFailure(t, `"swish" is not one of`, func() { nn.Gain("swish") })
	wantFailure(t, "must not be above", func() { nn.Uniform(1, 0) })
	wantFailure(t, "NewLinear: the sizes must not be negative", func() { nn.NewLinear(-1, 2) })
}

package tensor_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type distribution struct {
	x              *tensor.Tensor
	mean, variance float64
}

func distributions(n int) map[string]distribution {
	call := func(name string, args ...any) *tensor.Tensor { return tensor.Call(name, args...)[0] }
	weights := tensor.From([]float32{1, 0, 3})
	return map[string]distribution{
		"Rand":              {tensor.Rand(n/4, 4), 0.5, 1.0 / 12},
		"Randn":             {tensor.Randn(n), 0, 1},
		"complex randn":     {call("randn", n, tensor.Kw{"dtype": tensor.Complex64}).Imag(), 0, 0.5},
		"RandInt":           {tensor.RandInt(-2, 4, n), 0.5, 35.0 / 12},
		"RandPerm":          {tensor.RandPerm(n).Div(n), 0.5, 1.0 / 12},
		"uniform_":          {call("uniform_", tensor.Zeros(n), -1, 5), 2, 3},
		"normal_":           {call("normal_", tensor.Zeros(n), 3, 2), 3, 4},
		"normal":            {call("normal.Tensor_Tensor", tensor.Ones(n), tensor.Full(3.0)), 1, 9},
		"exponential_":      {call("exponential_", tensor.Zeros(n), 2), 0.5, 0.25},
		"bernoulli":         {call("bernoulli", tensor.Full(0.2, n)), 0.2, 0.16},
		"bernoulli_":        {call("bernoulli_.float", tensor.Full(0, n), 0.7), 0.7, 0.21},
		"dropout":           {call("dropout", tensor.Ones(n), 0.2, true), 1, 0.25},
		"feature_dropout":   {call("feature_dropout", tensor.Ones(n/2, 2, 3), 0.2, true).Mean(2), 1, 0.25},
		"Multinomial":       {weights.Multinomial(n, true), 1.5, 0.75},
		"Multinomial, once": {weights.Expand(n, 3).Multinomial(2, false).Select(1, 1), 0.5, 0.75},
	}
}

func TestRandomNumbers(t *testing.T) {
	start(t)
	const n = 100_000
	for name, c := range distributions(n) {
		centred := c.x.Reshape(-1).Sub(c.mean).Div(math.Sqrt(c.variance))
		neighbours := centred.Narrow(0, 0, n-1).Mul(centred.Narrow(0, 1, n-1))
		for what, off := range map[string]*tensor.Tensor{"mean": centred, "variance": centred.Pow(2).Sub(1), "correlation": neighbours} {
			if z := off.Mean().Item() / off.Std().Item() * math.Sqrt(n); !(math.Abs(z) < 4) {
				t.Errorf("%s: the %s is off by %.1f standard errors", name, what, z)
			}
		}
	}
	if sorted, _ := tensor.RandPerm(n).Sort(0, false); !sorted.AllClose(tensor.Arange(n), 0, 0) {
		t.Error("RandPerm is not a permutation")
	}
	draw := func(seed int) []float64 { tensor.Seed(seed); return tensor.Rand(3).Float64s() }
	if !slices.Equal(draw(1), draw(1)) || slices.Equal(draw(1), draw(2)) || slices.Equal(draw(1), tensor.Rand(3).Float64s()) {
		t.Error("draws do not follow the seed")
	}
}

func TestASeedGivesOneSequenceInEveryMode(t *testing.T) {
	seen := map[string]bool{}
	inEachMode(t, func(*testing.T) {
		tensor.Seed(5)
		values := map[string][]float64{}
		for name, d := range distributions(64) {
			values[name] = d.x.Float64s()
		}
		seen[fmt.Sprint(values)] = true
	})
	if len(seen) != 1 {
		t.Errorf("there are %d sequences", len(seen))
	}
}

func TestDropoutsGradientHasItsMask(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x := tensor.Ones(64).RequireGrad()
		y := tensor.Call("dropout", x, 0.5, true)[0]
		y.Sum().Backward()
		if !x.Grad().AllClose(y, 0, 0) {
			t.Errorf("%v has the gradient %v", y, x.Grad())
		}
	})
}

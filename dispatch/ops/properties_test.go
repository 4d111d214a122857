package ops_test

// This file tests the ops whose elements cannot be recorded from PyTorch. Random ops have a generator
// of their own, so they are held to their distributions. PyTorch leaves new memory as it finds it,
// where these ops give zeros.

import (
	"math"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
)

// A property calls the overload of some name, and checks what it gives.
type property func(t *testing.T, op string)

func (p property) run(t *testing.T, op string) {
	defer reportPanic(t, op)
	dispatch.Seed(0)
	dispatch.Scope(func() { p(t, op) })
}

// draws is the size of each sample.
const draws = 4000

// filled stands for a Float32 argument that has one number in every element. It is a vector of a
// sample's size, unless it has dims.
type filled struct {
	with float64
	dims []int
}

func (f filled) tensor() *dispatch.Handle {
	if f.dims == nil {
		return call("full", draws, f.with)
	}
	return call("full", f.dims, f.with)
}

// apply calls an op on arguments among which each filled becomes a tensor.
func apply(op string, args []any) *dispatch.Handle {
	args = slices.Clone(args)
	for i, arg := range args {
		if f, ok := arg.(filled); ok {
			args[i] = f.tensor()
		}
	}
	return call(op, args...)
}

var (
	zeros = filled{with: 0}
	ones  = filled{with: 1}
	// channels has one element in each channel, so that they are dropped independently.
	channels = filled{with: 1, dims: []int{2, draws / 2, 1}}
)

var properties = map[string]property{
	"rand":                 uniform(0, 1).of(draws),
	"rand_like":            uniform(0, 1).of(zeros),
	"uniform":              uniform(-1, 5).of(zeros, -1, 5),
	"uniform_":             uniform(-1, 5).of(zeros, -1, 5),
	"randn":                normal(0, 1).of(draws),
	"randn_like":           normal(0, 1).of(zeros),
	"normal_":              normal(3, 2).of(zeros, 3, 2),
	"normal.Tensor_float":  normal(3, 2).of(filled{with: 3}, 2),
	"normal.Tensor_Tensor": normal(3, 2).of(filled{with: 3}, filled{with: 2}),
	"normal.float_float":   normal(3, 2).of(3, 2, draws),
	"exponential":          exponential(2).of(zeros, 2),
	"exponential_":         exponential(2).of(zeros, 2),
	"bernoulli":            bernoulli(0.2, 1).of(filled{with: 0.2}),
	"bernoulli.p":          bernoulli(0.2, 1).of(zeros, 0.2),
	"bernoulli_.float":     bernoulli(0.2, 1).of(zeros, 0.2),
	"bernoulli_.Tensor":    bernoulli(0.2, 1).of(zeros, filled{with: 0.2}),
	"dropout":              bernoulli(0.8, 1.25).of(ones, 0.2, true),
	"dropout_":             bernoulli(0.8, 1.25).of(ones, 0.2, true),
	"native_dropout":       bernoulli(0.8, 1.25).of(ones, 0.2, true),
	"feature_dropout":      bernoulli(0.8, 1.25).of(channels, 0.2, true),
	"feature_dropout_":     bernoulli(0.8, 1.25).of(channels, 0.2, true),
	"randint":              integers(0, 6).of(6, draws),
	"randint.low":          integers(-2, 4).of(-2, 4, draws),
	"randint_like":         integers(0, 6).of(zeros, 6),
	"multinomial":          followsWeights,
	"randperm":             permutes,

	"empty.memory_format": gives([]float64{0, 0, 0}, 3),
	"empty_like":          gives([]float64{0, 0}, filled{with: 1, dims: []int{2}}),
	"new_empty":           gives([]float64{0, 0, 0}, ones, 3),
	"empty_strided":       gives([]float64{0, 0, 0}, 3, 2),
	"new_empty_strided":   gives([]float64{0, 0, 0}, ones, 3, 2),
	"resize_":             gives([]float64{1, 1, 0}, filled{with: 1, dims: []int{2}}, 3),
}

// gives is the property of having certain elements for some arguments.
func gives(want []float64, args ...any) property {
	return func(t *testing.T, op string) {
		if got := elements[float64](apply(op, args)); !slices.Equal(got, want) {
			t.Errorf("%s gives %v, not %v", op, got, want)
		}
	}
}

type distribution struct {
	mean, variance float64
	// canGive reports whether a number is in the support.
	canGive func(x float64) bool
}

func uniform(lo, hi float64) distribution {
	return distribution{
		mean:     (lo + hi) / 2,
		variance: (hi - lo) * (hi - lo) / 12,
		canGive:  func(x float64) bool { return lo <= x && x < hi },
	}
}

func integers(lo, hi float64) distribution {
	return distribution{
		mean:     (lo + hi - 1) / 2,
		variance: ((hi-lo)*(hi-lo) - 1) / 12,
		canGive:  func(x float64) bool { return lo <= x && x < hi && x == math.Floor(x) },
	}
}

func normal(mean, std float64) distribution {
	return distribution{mean: mean, variance: std * std, canGive: func(x float64) bool { return !math.IsInf(x, 0) }}
}

func exponential(rate float64) distribution {
	return distribution{mean: 1 / rate, variance: 1 / (rate * rate), canGive: func(x float64) bool { return x >= 0 }}
}

// bernoulli gives value with probability p, and otherwise zero.
func bernoulli(p, value float64) distribution {
	return distribution{
		mean:     p * value,
		variance: p * (1 - p) * value * value,
		canGive:  func(x float64) bool { return x == 0 || x == value },
	}
}

// of is the property of drawing from d for some arguments.
func (d distribution) of(args ...any) property {
	return func(t *testing.T, op string) { d.check(t, op, elements[float64](apply(op, args))) }
}

// check tests a sample's support, its mean, its variance, and that neighbours are not correlated.
func (d distribution) check(t *testing.T, op string, sample []float64) {
	if len(sample) != draws {
		t.Errorf("%s gives %d elements, not %d", op, len(sample), draws)
		return
	}
	// Each of these has the expected value zero.
	deviations := map[string][]float64{}
	previous := 0.0
	for _, x := range sample {
		if !d.canGive(x) {
			t.Errorf("%s gives %v", op, x)
			return
		}
		z := (x - d.mean) / math.Sqrt(d.variance)
		deviations["mean"] = append(deviations["mean"], z)
		deviations["variance"] = append(deviations["variance"], z*z-1)
		deviations["correlation"] = append(deviations["correlation"], z*previous)
		previous = z
	}
	for statistic, values := range deviations {
		if off := standardErrors(values); !(math.Abs(off) < 4) {
			t.Errorf("%s: the %s is off by %.1f standard errors", op, statistic, off)
		}
	}
}

// standardErrors says how far the mean of some values is from zero.
func standardErrors(values []float64) float64 {
	var sum, squares float64
	for _, x := range values {
		sum += x
		squares += x * x
	}
	return sum / math.Sqrt(squares)
}

func followsWeights(t *testing.T, op string) {
	weights := newTensor(parseType("f32[3]"), []string{"1", "0", "3"})
	classes := bernoulli(0.75, 2)
	classes.check(t, op+" with replacement", elements[float64](call(op, weights, draws, true)))
	rows := call("expand", weights, []int{draws, 3})
	classes.check(t, op+" without replacement", elements[float64](call(op, rows, 1, false)))
}

func permutes(t *testing.T, op string) {
	order := elements[float64](call(op, draws))
	integers(0, draws).check(t, op, order)
	slices.Sort(order)
	if distinct := len(slices.Compact(order)); distinct != draws {
		t.Errorf("%s gives %d distinct numbers, not %d", op, distinct, draws)
	}
}

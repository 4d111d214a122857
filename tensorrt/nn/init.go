package nn

import (
	"math"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// An Initializer returns a parameter's first values, in a shape. Those of this package have the
// distributions of PyTorch's nn.init, and give Float32.
type Initializer func(shape []int) *tensor.Tensor

// NewParameter returns a tensor that collects a gradient.
func NewParameter(initializer Initializer, shape ...int) *tensor.Tensor {
	if initializer == nil {
		tensor.Fail("NewParameter", "the initialiser is nil")
	}
	draw := func(*tensor.Tensor) *tensor.Tensor { return initializer(shape) }
	return tensor.Pipe(nil, draw, (*tensor.Tensor).RequireGrad)
}

// Initialize gives a parameter new values, in place. It keeps its dtype and its device.
func Initialize(parameter *tensor.Tensor, initializer Initializer) {
	if initializer == nil {
		tensor.Fail("Initialize", "the initialiser is nil")
	}
	tensor.Scope(func() {
		var values *tensor.Tensor
		tensor.OnDevice(parameter.Device(), func() { values = initializer(parameter.Shape()) })
		tensor.NoGrad(func() { parameter.CopyInPlace(values) })
	})
}

// Constant gives each element one value.
func Constant(value float64) Initializer {
	return func(shape []int) *tensor.Tensor { return tensor.Full(value, shape...) }
}

// Uniform draws evenly from low up to high.
func Uniform(low, high float64) Initializer {
	if !(low <= high) {
		tensor.Fail("Uniform", "low, %v, must not be above high, %v", low, high)
	}
	return func(shape []int) *tensor.Tensor {
		return tensor.Pipe(nil,
			func(*tensor.Tensor) *tensor.Tensor { return tensor.Rand(shape...) },
			func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(high - low) },
			func(x *tensor.Tensor) *tensor.Tensor { return x.Add(low) },
		)
	}
}

// Normal draws from a normal distribution.
func Normal(mean, std float64) Initializer {
	if !(std >= 0) {
		tensor.Fail("Normal", "std must not be negative, and is %v", std)
	}
	return func(shape []int) *tensor.Tensor {
		if mean == 0 && std == 1 {
			return tensor.Randn(shape...)
		}
		return tensor.CallAs("Normal", "normal.float_float", mean, std, shape)[0]
	}
}

// TruncatedNormal draws from the part of a normal distribution that lies from low to high.
// As in PyTorch, those are values, and not multiples of std.
func TruncatedNormal(mean, std, low, high float64) Initializer {
	if !(std > 0 && low < high) {
		tensor.Fail("TruncatedNormal", "std must be positive and low below high, not %v, %v and %v", std, low, high)
	}
	// A uniform number goes through the inverse of the distribution function. At ±1 that would be infinite.
	const edge = 1 - 0x1p-24
	scale := std * math.Sqrt2
	uniform := Uniform(math.Erf((low-mean)/scale), math.Erf((high-mean)/scale))
	return func(shape []int) *tensor.Tensor {
		return tensor.Pipe(nil,
			func(*tensor.Tensor) *tensor.Tensor { return uniform(shape).Clamp(-edge, edge) },
			func(x *tensor.Tensor) *tensor.Tensor { return tensor.Call("erfinv", x)[0] },
			func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(scale) },
			func(x *tensor.Tensor) *tensor.Tensor { return x.Add(mean) },
			func(x *tensor.Tensor) *tensor.Tensor { return x.Clamp(low, high) },
		)
	}
}

// A Fan is one of the two counts by which an initialiser scales a weight of the shape [out, in, kernel...].
type Fan int

const (
	// FanIn counts the inputs of each output. Scaling by it keeps the variance of the activations.
	FanIn Fan = iota
	// FanOut counts the outputs of each input. Scaling by it keeps the variance of the gradients.
	FanOut
)

func (f Fan) of(label string, shape []int) float64 {
	if len(shape) < 2 {
		tensor.Fail(label, "a weight needs at least two dimensions to have a fan, not the shape %v", shape)
	}
	count := shape[1]
	if f == FanOut {
		count = shape[0]
	}
	return float64(max(count*product(shape[2:]), 1))
}

func product(sizes []int) int {
	count := 1
	for _, size := range sizes {
		count *= size
	}
	return count
}

// XavierUniform draws evenly, with a standard deviation of gain × √(2 / (fan in + fan out)).
func XavierUniform(gain float64) Initializer {
	return func(shape []int) *tensor.Tensor { return uniformWith(xavierStd("XavierUniform", gain, shape))(shape) }
}

// XavierNormal is [XavierUniform] for a normal distribution.
func XavierNormal(gain float64) Initializer {
	return func(shape []int) *tensor.Tensor { return Normal(0, xavierStd("XavierNormal", gain, shape))(shape) }
}

func xavierStd(label string, gain float64, shape []int) float64 {
	return gain * math.Sqrt(2/(FanIn.of(label, shape)+FanOut.of(label, shape)))
}

// KaimingUniform draws evenly, with a standard deviation of gain / √fan.
func KaimingUniform(gain float64, fan Fan) Initializer {
	return func(shape []int) *tensor.Tensor {
		return uniformWith(gain / math.Sqrt(fan.of("KaimingUniform", shape)))(shape)
	}
}

// KaimingNormal is [KaimingUniform] for a normal distribution.
func KaimingNormal(gain float64, fan Fan) Initializer {
	return func(shape []int) *tensor.Tensor {
		return Normal(0, gain/math.Sqrt(fan.of("KaimingNormal", shape)))(shape)
	}
}

func uniformWith(std float64) Initializer { return Uniform(-math.Sqrt(3)*std, math.Sqrt(3)*std) }

// Gain returns the gain that PyTorch recommends for the weights before an activation:
// "linear", "sigmoid", "tanh", "relu", "leaky_relu" (with a slope of 0.01) or "selu".
func Gain(activation string) float64 {
	switch activation {
	case "linear", "sigmoid":
		return 1
	case "tanh":
		return 5.0 / 3
	case "relu":
		return math.Sqrt2
	case "leaky_relu":
		return math.Sqrt(2 / (1 + 0.01*0.01))
	case "selu":
		return 0.75
	}
	tensor.Fail("Gain", `%q is not one of "linear", "sigmoid", "tanh", "relu", "leaky_relu" and "selu"`, activation)
	return 0
}

// FanInUniform draws evenly from ±1/√inputs. It is how PyTorch starts the weight and the bias of a linear or a convolutional layer.
func FanInUniform(inputs int) Initializer {
	bound := 1 / math.Sqrt(float64(max(inputs, 1)))
	return Uniform(-bound, bound)
}

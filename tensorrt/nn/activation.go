package nn

import "github.com/gotpu/gotpu/tensorrt/tensor"

// ReLU is [tensor.Tensor.ReLU] as a module.
type ReLU struct{}

// Forward makes negative elements 0.
func (ReLU) Forward(x *tensor.Tensor) *tensor.Tensor { return x.ReLU() }

// Tanh is [tensor.Tensor.Tanh] as a module.
type Tanh struct{}

// Forward returns each element's hyperbolic tangent.
func (Tanh) Forward(x *tensor.Tensor) *tensor.Tensor { return x.Tanh() }

// Sigmoid is [tensor.Tensor.Sigmoid] as a module.
type Sigmoid struct{}

// Forward returns 1 / (1 + exp(−x)).
func (Sigmoid) Forward(x *tensor.Tensor) *tensor.Tensor { return x.Sigmoid() }

// GELU is [tensor.Tensor.GELU] as a module.
type GELU struct{}

// Forward returns x times the standard normal distribution function of x.
func (GELU) Forward(x *tensor.Tensor) *tensor.Tensor { return x.GELU() }

// TanhGELU is the approximation of [GELU] that GPT-2 and Gemma use.
type TanhGELU struct{}

// Forward is PyTorch's gelu with approximate="tanh".
func (TanhGELU) Forward(x *tensor.Tensor) *tensor.Tensor {
	return tensor.CallAs("TanhGELU", "gelu", x, tensor.Kw{"approximate": "tanh"})[0]
}

// SiLU is [tensor.Tensor.SiLU] as a module.
type SiLU struct{}

// Forward returns x × sigmoid(x).
func (SiLU) Forward(x *tensor.Tensor) *tensor.Tensor { return x.SiLU() }

// SoftCap bounds x smoothly, as limit × tanh(x / limit). With a limit of 0 it returns x itself.
func SoftCap(x *tensor.Tensor, limit float64) *tensor.Tensor {
	if limit == 0 {
		return x
	}
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor { return x.Div(limit).Tanh().Mul(limit) })
}

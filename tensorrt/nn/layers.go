package nn

import (
	"math"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Linear computes x × Weightᵀ + Bias.
type Linear struct {
	// Weight is [out, in].
	Weight *tensor.Tensor `nn:"weight"`
	// Bias is [out], or nil.
	Bias *tensor.Tensor `nn:"bias"`
}

// NewLinear returns a layer from in features to out. As in PyTorch, its
// parameters are drawn evenly from ±1/√in.
func NewLinear(in, out int) *Linear {
	return &Linear{uniform("NewLinear", fanBound(in), out, in), uniform("NewLinear", fanBound(in), out)}
}

func fanBound(inputs int) float64 { return 1 / math.Sqrt(float64(max(inputs, 1))) }

// uniform returns a parameter that is drawn evenly from ±bound.
func uniform(label string, bound float64, shape ...int) *tensor.Tensor {
	return parameter(then(label, "sub.Tensor", then(label, "mul.Tensor", call(label, "rand", shape), 2*bound), bound))
}

func filled(label string, value float64, shape ...int) *tensor.Tensor {
	return call(label, "full", shape, value)
}

func parameter(t *tensor.Tensor) *tensor.Tensor {
	defer t.Free()
	return t.RequireGrad()
}

// Forward takes [..., in] to [..., out].
func (l *Linear) Forward(x *tensor.Tensor) *tensor.Tensor {
	defer dispatch.EnterModule(l)()
	return call("Linear", "linear", x, l.Weight, l.Bias)
}

// Embedding looks up a vector for each integer.
type Embedding struct {
	// Weight is [count, size].
	Weight *tensor.Tensor `nn:"weight"`
}

// NewEmbedding returns count vectors of a size, drawn from the standard normal distribution.
func NewEmbedding(count, size int) *Embedding {
	return &Embedding{parameter(call("NewEmbedding", "randn", []int{count, size}))}
}

// Forward takes integers [...] to [..., size].
func (e *Embedding) Forward(indices *tensor.Tensor) *tensor.Tensor {
	defer dispatch.EnterModule(e)()
	return call("Embedding", "embedding", e.Weight, indices)
}

// Dropout zeroes elements at random in training, and scales the rest to keep the mean.
type Dropout struct {
	// P is the probability that an element is zeroed.
	P float64
	mode
}

// NewDropout returns a Dropout that zeroes with the probability p.
func NewDropout(p float64) *Dropout { return &Dropout{P: p} }

// Forward returns x itself after [Eval].
func (d *Dropout) Forward(x *tensor.Tensor) *tensor.Tensor {
	defer dispatch.EnterModule(d)()
	return call("Dropout", "dropout", x, d.P, d.training())
}

// Rate returns P in training, and 0 after [Eval], for an op that drops out by itself.
func (d *Dropout) Rate() float64 {
	dispatch.GuardFields(d)
	if d.training() {
		return d.P
	}
	return 0
}

// Flatten is a module that keeps the batch dimension, and makes one of the rest.
type Flatten struct{}

// Forward takes [batch, ...] to [batch, features].
func (Flatten) Forward(x *tensor.Tensor) *tensor.Tensor { return x.Flatten(1, -1) }

package nn

import (
	"slices"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Linear computes x × Weightᵀ + Bias.
type Linear struct {
	// Weight is [out, in], unless Transposed is set.
	Weight *tensor.Tensor `nn:"weight"`
	// Bias is [out], or nil.
	Bias *tensor.Tensor `nn:"bias"`
	// Transposed says that Weight is [in, out], as GPT-2's are.
	Transposed bool
	// LoRA is nil, or an adapter whose result is added. [AttachLoRA] sets it.
	LoRA *LoRA `nn:""`
}

// NewLinear returns a layer from in features to out. As in PyTorch, its
// parameters are drawn evenly from ±1/√in.
func NewLinear(in, out int) *Linear {
	checkSizes("NewLinear", in, out)
	return &Linear{Weight: NewParameter(FanInUniform(in), out, in), Bias: NewParameter(FanInUniform(in), out)}
}

func checkSizes(label string, sizes ...int) {
	if slices.ContainsFunc(sizes, func(size int) bool { return size < 0 }) {
		tensor.Fail(label, "the sizes must not be negative, and are %v", sizes)
	}
}

// Forward takes [..., in] to [..., out].
func (l *Linear) Forward(x *tensor.Tensor) *tensor.Tensor {
	return Run(l, x, func(x *tensor.Tensor) *tensor.Tensor {
		if l.LoRA == nil {
			return l.project(x)
		}
		return tensor.Pipe(x, l.project, func(y *tensor.Tensor) *tensor.Tensor { return l.LoRA.Adapt(x, y) })
	})
}

func (l *Linear) project(x *tensor.Tensor) *tensor.Tensor {
	if !l.Transposed {
		return tensor.CallAs("Linear", "linear", x, l.Weight, l.Bias)[0]
	}
	// The weight is multiplied as it lies, so that its gradient needs no transposing.
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
		rows, shape := x.Reshape(-1, x.Size(-1)), x.Shape()
		shape[len(shape)-1] = l.Weight.Size(-1)
		if l.Bias == nil {
			return tensor.CallAs("Linear", "mm", rows, l.Weight)[0].Reshape(shape...)
		}
		return tensor.CallAs("Linear", "addmm", l.Bias, rows, l.Weight)[0].Reshape(shape...)
	})
}

// Dropout zeroes elements at random in training, and scales the rest to keep the mean.
type Dropout struct {
	// P is the probability that an element is zeroed.
	P float64
	Mode
}

// NewDropout returns a Dropout that zeroes with the probability p.
func NewDropout(p float64) *Dropout { return &Dropout{P: p} }

// Forward returns x itself after [Eval].
func (d *Dropout) Forward(x *tensor.Tensor) *tensor.Tensor {
	return Run(d, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.CallAs("Dropout", "dropout", x, d.P, d.Training())[0]
	})
}

// Rate returns P in training, and 0 after [Eval], for an op that drops out by itself.
func (d *Dropout) Rate() float64 {
	GuardFields(d)
	if d.Training() {
		return d.P
	}
	return 0
}

// Flatten is a module that keeps the batch dimension, and makes one of the rest.
type Flatten struct{}

// Forward takes [batch, ...] to [batch, features].
func (Flatten) Forward(x *tensor.Tensor) *tensor.Tensor { return x.Flatten(1, -1) }

// Checkpointed runs a module under [tensor.Checkpoint]. It adds nothing to the module's names.
type Checkpointed struct {
	Module `nn:""`
}

// Forward runs the module, and saves only x for the gradient.
func (c Checkpointed) Forward(x *tensor.Tensor) *tensor.Tensor {
	if c.Module == nil {
		tensor.Fail("Checkpointed", "the module is nil")
	}
	return tensor.Checkpoint(c.Module.Forward, x)
}

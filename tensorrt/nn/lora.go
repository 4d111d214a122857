package nn

import (
	"math"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LoRA is a low-rank adapter of a linear layer. With it, the layer acts as if its weight were Weight + Scale × B × A.
// [AttachLoRA] makes them.
type LoRA struct {
	// A is [rank, in], or for [Experts], a stack of those.
	A *tensor.Tensor `nn:"lora_A.weight"`
	// B is [out, rank], or a stack of those.
	B *tensor.Tensor `nn:"lora_B.weight"`
	// Alpha and RankStabilized decide the scale.
	Alpha          float64
	RankStabilized bool
	// Dropout acts on the adapter's input, and not on the layer's.
	Dropout Dropout `nn:"lora_dropout"`

	// attachment is nil unless AttachLoRA made the adapter.
	attachment *attachment
}

// An attachment is what one call of AttachLoRA did to the rest of a model. It keeps its tensors
// in functions, so that nothing which looks through the model finds them.
type attachment struct {
	// trainsFully reports whether a tensor is one of the copies that LoRAOptions.TrainFully asked for.
	trainsFully func(*tensor.Tensor) bool
	// restore puts the originals back in place of those copies.
	restore func()
	// unfreeze has the parameters that were frozen collect gradients again.
	unfreeze func()
}

// Rank returns the number of A's rows.
func (l *LoRA) Rank() int { return l.A.Size(-2) }

// Scale returns Alpha / rank, or Alpha / √rank if RankStabilized is set.
func (l *LoRA) Scale() float64 {
	if l.RankStabilized {
		return l.Alpha / math.Sqrt(float64(l.Rank()))
	}
	return l.Alpha / float64(l.Rank())
}

// Adapt returns y plus the adapter's result for x, where y is the layer's own result for x.
// As in PEFT, it computes in the adapter's dtype, and rounds the sum to y's.
func (l *LoRA) Adapt(x, y *tensor.Tensor) *tensor.Tensor {
	return l.adapt(x, y, l.B, multiplyByTransposed)
}

func multiplyByTransposed(x, matrix *tensor.Tensor) *tensor.Tensor {
	return tensor.CallAs("LoRA", "linear", x, matrix, nil)[0]
}

// adaptRouted is Adapt for rows that are routed to experts. A nil adapter returns y.
func (l *LoRA) adaptRouted(routing *tensor.Routing, rows, y *tensor.Tensor) *tensor.Tensor {
	if l == nil {
		return y
	}
	return l.adapt(rows, y, l.B, func(rows, matrices *tensor.Tensor) *tensor.Tensor {
		return routing.Linear(rows, matrices.Transpose(1, 2), nil)
	})
}

// adapt takes b in place of B, so that a layer can compute only some of its outputs.
func (l *LoRA) adapt(x, y, b *tensor.Tensor, multiply func(x, matrix *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	drop := func(x *tensor.Tensor) *tensor.Tensor {
		if rate := l.Dropout.Rate(); rate != 0 {
			return tensor.CallAs("LoRA", "dropout", x, rate, true)[0]
		}
		return x
	}
	return tensor.Pipe(x,
		func(x *tensor.Tensor) *tensor.Tensor { return x.Cast(l.A.DType()) },
		drop,
		func(x *tensor.Tensor) *tensor.Tensor { return multiply(x, l.A) },
		func(x *tensor.Tensor) *tensor.Tensor { return multiply(x, b) },
		func(update *tensor.Tensor) *tensor.Tensor { return update.Mul(l.Scale()) },
		func(update *tensor.Tensor) *tensor.Tensor { return update.Add(y) },
		func(sum *tensor.Tensor) *tensor.Tensor { return sum.Cast(y.DType()) },
	)
}

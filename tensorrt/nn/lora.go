package nn

import (
	"math"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LoRA is a low-rank adapter of a linear layer. With it, the layer acts as if its weight were Weight + Scale × B × A.
// [AttachLoRA] makes them.
type LoRA struct {
	// A is [rank, in].
	A *tensor.Tensor `nn:"lora_A.weight"`
	// B is [out, rank].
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
func (l *LoRA) Rank() int { return l.A.Size(0) }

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
	const label = "LoRA"
	op := func(name string, args ...any) func(*tensor.Tensor) *tensor.Tensor {
		return func(x *tensor.Tensor) *tensor.Tensor {
			return tensor.CallAs(label, name, append([]any{x}, args...)...)[0]
		}
	}
	steps := []func(*tensor.Tensor) *tensor.Tensor{op("to.dtype", l.A.DType())}
	if rate := l.Dropout.Rate(); rate != 0 {
		steps = append(steps, op("dropout", rate, true))
	}
	steps = append(steps, op("linear", l.A, nil), op("linear", l.B, nil), op("mul.Tensor", l.Scale()), op("add.Tensor", y), op("to.dtype", y.DType()))
	return tensor.Pipe(x, steps...)
}

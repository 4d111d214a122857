package nn

import (
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Attention is softmax(query × keyᵀ / √size) × value, for [..., heads, length, size].
// Groups of the query's heads may share a key's and a value's. The mask is nil, or Bool
// and true where a query may look, or floats that are added to the scores. With causal
// set, no query looks past its own position.
func Attention(query, key, value, mask *tensor.Tensor, causal bool) *tensor.Tensor {
	return tensor.CallAs("Attention", "scaled_dot_product_attention", query, key, value, mask, 0, causal, tensor.Kw{"enable_gqa": true})[0]
}

// MultiheadAttention is PyTorch's, with batch_first set.
type MultiheadAttention struct {
	// InWeight is [3 × size, size]: the query's projection, the key's and the value's.
	InWeight *tensor.Tensor `nn:"in_proj_weight"`
	// InBias is [3 × size], or nil.
	InBias *tensor.Tensor `nn:"in_proj_bias"`
	// LoRA is nil, or an adapter of InWeight.
	LoRA  *LoRA   `nn:""`
	Out   *Linear `nn:"out_proj"`
	Heads int
	// Causal keeps each position from looking at later ones.
	Causal bool
	// Dropout is the probability that an attention weight is zeroed in training.
	Dropout float64
	// Flash has it use [FlashAttention], except with a mask or while it drops weights out.
	Flash bool
	Mode
}

// NewMultiheadAttention returns attention over vectors of a size that the heads divide.
func NewMultiheadAttention(size, heads int) *MultiheadAttention {
	checkSizes("NewMultiheadAttention", size)
	if heads < 1 || size%heads != 0 {
		tensor.Fail("NewMultiheadAttention", "a size of %d does not make %d heads", size, heads)
	}
	return &MultiheadAttention{
		InWeight: NewParameter(XavierUniform(1), 3*size, size),
		InBias:   NewParameter(Constant(0), 3*size),
		Out:      &Linear{Weight: NewParameter(FanInUniform(size), size, size), Bias: NewParameter(Constant(0), size)},
		Heads:    heads,
	}
}

// Forward has [..., length, size] attend to itself.
func (a *MultiheadAttention) Forward(x *tensor.Tensor) *tensor.Tensor { return a.Attend(x, x, nil) }

// Attend takes queries from x, and keys and values from memory. The mask is as for
// [Attention], and broadcasts to [..., heads, x's length, memory's length].
func (a *MultiheadAttention) Attend(x, memory, mask *tensor.Tensor) *tensor.Tensor {
	toItself := memory == x
	attendHeads := func(x *tensor.Tensor) *tensor.Tensor {
		if toItself {
			memory = x // which a hook may have replaced
		}
		dropout := 0.0
		if a.Training() {
			dropout = a.Dropout
		}
		query, key, value := a.project(x, 0), a.project(memory, 1), a.project(memory, 2)
		if a.Flash && mask == nil && dropout == 0 {
			return FlashAttention(query, key, value, a.Causal)
		}
		return tensor.CallAs(attentionLabel, "scaled_dot_product_attention", query, key, value, mask, dropout, a.Causal)[0]
	}
	joinHeads := func(x *tensor.Tensor) *tensor.Tensor { return x.Transpose(-3, -2).Flatten(-2, -1) }
	return Run(a, x, func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, attendHeads, joinHeads, a.Out.Forward) })
}

const attentionLabel = "MultiheadAttention"

// project applies a third of the input weights, and takes [..., length, size] to [..., heads, length, size/heads].
func (a *MultiheadAttention) project(x *tensor.Tensor, third int) *tensor.Tensor {
	size := a.InWeight.Size(-1)
	weight, bias := a.InWeight.Narrow(0, third*size, size), a.InBias
	if bias != nil {
		bias = bias.Narrow(0, third*size, size)
	}
	projected := tensor.CallAs(attentionLabel, "linear", x, weight, bias)[0]
	if a.LoRA != nil {
		projected = a.LoRA.adapt(x, projected, a.LoRA.B.Narrow(0, third*size, size), multiplyByTransposed)
	}
	heads := tensor.CallAs(attentionLabel, "unflatten.int", projected, -1, []int{a.Heads, -1})[0]
	return tensor.CallAs(attentionLabel, "transpose.int", heads, -3, -2)[0]
}

// TransformerBlock is attention and then a two-layer perceptron, each of which takes a
// normalised input and is added to it. It is PyTorch's TransformerEncoderLayer with
// batch_first, norm_first and GELU.
type TransformerBlock struct {
	Attention *MultiheadAttention `nn:"self_attn"`
	Linear1   *Linear             `nn:"linear1"`
	Linear2   *Linear             `nn:"linear2"`
	Norm1     *LayerNorm          `nn:"norm1"`
	Norm2     *LayerNorm          `nn:"norm2"`
	// Dropout follows the attention, the activation and the perceptron. Its P starts at 0.
	Dropout Dropout `nn:"dropout"`
}

// NewTransformerBlock returns a block for vectors of a size, whose perceptron has hidden
// features. For a language model, set its Attention.Causal.
func NewTransformerBlock(size, heads, hidden int) *TransformerBlock {
	return &TransformerBlock{
		Attention: NewMultiheadAttention(size, heads),
		Linear1:   NewLinear(size, hidden),
		Linear2:   NewLinear(hidden, size),
		Norm1:     NewLayerNorm(size),
		Norm2:     NewLayerNorm(size),
	}
}

// Forward keeps the shape [..., length, size].
func (b *TransformerBlock) Forward(x *tensor.Tensor) *tensor.Tensor { return b.ForwardMasked(x, nil) }

// ForwardMasked is Forward with a mask, as for [MultiheadAttention.Attend].
func (b *TransformerBlock) ForwardMasked(x, mask *tensor.Tensor) *tensor.Tensor {
	attend := func(x *tensor.Tensor) *tensor.Tensor { return b.Attention.Attend(x, x, mask) }
	drop := b.Dropout.Forward
	return Run(b, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(x,
			addingInput(b.Norm1.Forward, attend, drop),
			addingInput(b.Norm2.Forward, b.Linear1.Forward, (*tensor.Tensor).GELU, drop, b.Linear2.Forward, drop),
		)
	})
}

// addingInput returns a residual connection around some steps.
func addingInput(steps ...func(*tensor.Tensor) *tensor.Tensor) func(*tensor.Tensor) *tensor.Tensor {
	return func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.CallAs("TransformerBlock", "add.Tensor", tensor.Pipe(x, steps...), x)[0]
	}
}

package transformer

import (
	"slices"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Decoder is a language model without its output layer, under the names of transformers' LlamaModel.
type Decoder struct {
	Tokens nn.Module `nn:"embed_tokens"`
	Blocks Blocks    `nn:"layers"`
	Norm   nn.Module `nn:"norm"`
}

// Forward takes tokens [batch, length] to [batch, length, size].
func (d *Decoder) Forward(ids *tensor.Tensor) *tensor.Tensor {
	return d.ForwardWith(ids, new(Sequence))
}

// ForwardWith implements [SequenceModule].
func (d *Decoder) ForwardWith(ids *tensor.Tensor, s *Sequence) *tensor.Tensor {
	return nn.Run(d, ids, func(ids *tensor.Tensor) *tensor.Tensor {
		return s.Pipe(ids, slices.Concat([]nn.Step{nn.Part("embed_tokens", d.Tokens)}, s.Blocks("layers", d.Blocks), []nn.Step{nn.Part("norm", d.Norm)})...)
	})
}

// TokenEmbedding is an [nn.Embedding] with a padding token and a scale.
type TokenEmbedding struct {
	// Weight is [count, size].
	Weight *tensor.Tensor `nn:"weight"`
	// Padding is nil, or the token whose row collects no gradient.
	Padding *int
	// Scale, unless it is 0, multiplies the vectors. As in transformers, it is first rounded to their dtype.
	Scale float64
}

// Forward takes integers [...] to [..., size].
func (e *TokenEmbedding) Forward(ids *tensor.Tensor) *tensor.Tensor {
	lookUp := func(ids *tensor.Tensor) *tensor.Tensor {
		padding := -1
		if e.Padding != nil {
			padding = *e.Padding
		}
		vectors := tensor.CallAs("TokenEmbedding", "embedding", e.Weight, ids, padding)[0]
		if e.Scale == 0 {
			return vectors
		}
		return vectors.Mul(tensor.Call("new_full", vectors, []int{}, e.Scale)[0])
	}
	return nn.Run(e, ids, func(ids *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(ids, lookUp) })
}

// DecoderBlock is attention and then a perceptron, each of which takes a normalised input and is added to it.
type DecoderBlock struct {
	Attention SequenceModule `nn:"self_attn"`
	// MLP is given the [Sequence] if it is a [SequenceModule].
	MLP           nn.Module `nn:"mlp"`
	AttentionNorm nn.Module `nn:"input_layernorm"`
	MLPNorm       nn.Module `nn:"post_attention_layernorm"`
	// Dropout follows the attention and the perceptron.
	Dropout nn.Dropout `nn:"dropout"`
}

// Forward keeps the shape [batch, length, size].
func (b *DecoderBlock) Forward(x *tensor.Tensor) *tensor.Tensor {
	return b.ForwardWith(x, new(Sequence))
}

// ForwardWith implements [SequenceModule].
func (b *DecoderBlock) ForwardWith(x *tensor.Tensor, s *Sequence) *tensor.Tensor {
	return nn.Run(b, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(x,
			residual(nn.Part("input_layernorm", b.AttentionNorm), s.Part("self_attn", b.Attention), nn.Named("out"), s.Dropout(&b.Dropout)),
			residual(nn.Part("post_attention_layernorm", b.MLPNorm), s.Part("mlp", b.MLP), nn.Named("mlp-out"), s.Dropout(&b.Dropout)),
		)
	})
}

// SandwichBlock is a [DecoderBlock] that also normalises what it adds, as Gemma 2 and 3 do.
type SandwichBlock struct {
	Attention        SequenceModule `nn:"self_attn"`
	MLP              nn.Module      `nn:"mlp"`
	AttentionNorm    nn.Module      `nn:"input_layernorm"`
	AttentionOutNorm nn.Module      `nn:"post_attention_layernorm"`
	MLPNorm          nn.Module      `nn:"pre_feedforward_layernorm"`
	MLPOutNorm       nn.Module      `nn:"post_feedforward_layernorm"`
}

// Forward keeps the shape [batch, length, size].
func (b *SandwichBlock) Forward(x *tensor.Tensor) *tensor.Tensor {
	return b.ForwardWith(x, new(Sequence))
}

// ForwardWith implements [SequenceModule].
func (b *SandwichBlock) ForwardWith(x *tensor.Tensor, s *Sequence) *tensor.Tensor {
	return nn.Run(b, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(x,
			residual(nn.Part("input_layernorm", b.AttentionNorm), s.Part("self_attn", b.Attention), nn.Named("out"), nn.Part("post_attention_layernorm", b.AttentionOutNorm)),
			residual(nn.Part("pre_feedforward_layernorm", b.MLPNorm), s.Part("mlp", b.MLP), nn.Named("mlp-out"), nn.Part("post_feedforward_layernorm", b.MLPOutNorm)),
		)
	})
}

// residual returns a step that adds its input to what some steps make of it.
func residual(steps ...nn.Step) nn.Step {
	return func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, steps...).Add(x) }
}

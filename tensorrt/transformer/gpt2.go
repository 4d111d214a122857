package transformer

import (
	"slices"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// GPT2Decoder is a [Decoder] with learned positions, under the names of transformers' GPT2Model.
type GPT2Decoder struct {
	Tokens    nn.Module  `nn:"wte"`
	Positions nn.Module  `nn:"wpe"`
	Dropout   nn.Dropout `nn:"drop"`
	Blocks    Blocks     `nn:"h"`
	Norm      nn.Module  `nn:"ln_f"`
}

// Forward takes tokens [batch, length] to [batch, length, size].
func (d *GPT2Decoder) Forward(ids *tensor.Tensor) *tensor.Tensor {
	return d.ForwardWith(ids, new(Sequence))
}

// ForwardWith implements [SequenceModule].
func (d *GPT2Decoder) ForwardWith(ids *tensor.Tensor, s *Sequence) *tensor.Tensor {
	embed := func(ids *tensor.Tensor) *tensor.Tensor {
		return nn.Part("wte", d.Tokens)(ids).Add(nn.Part("wpe", d.Positions)(s.Positions(ids.Size(-1))))
	}
	return nn.Run(d, ids, func(ids *tensor.Tensor) *tensor.Tensor {
		return s.Pipe(ids, slices.Concat([]nn.Step{embed, s.Dropout(&d.Dropout)}, s.Blocks("h", d.Blocks), []nn.Step{nn.Part("ln_f", d.Norm)})...)
	})
}

// GPT2Block is a [DecoderBlock] under GPT-2's names.
type GPT2Block struct {
	AttentionNorm nn.Module      `nn:"ln_1"`
	Attention     SequenceModule `nn:"attn"`
	MLPNorm       nn.Module      `nn:"ln_2"`
	MLP           nn.Module      `nn:"mlp"`
	// Dropout follows the attention and the perceptron.
	Dropout nn.Dropout `nn:"dropout"`
}

// Forward keeps the shape [batch, length, size].
func (b *GPT2Block) Forward(x *tensor.Tensor) *tensor.Tensor { return b.ForwardWith(x, new(Sequence)) }

// ForwardWith implements [SequenceModule].
func (b *GPT2Block) ForwardWith(x *tensor.Tensor, s *Sequence) *tensor.Tensor {
	return nn.Run(b, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(x,
			residual(nn.Part("ln_1", b.AttentionNorm), s.Part("attn", b.Attention), nn.Named("out"), s.Dropout(&b.Dropout)),
			residual(nn.Part("ln_2", b.MLPNorm), s.Part("mlp", b.MLP), nn.Named("mlp-out"), s.Dropout(&b.Dropout)),
		)
	})
}

// GPT2Attention is causal self-attention, with one projection for the query, the key and the value.
type GPT2Attention struct {
	QKV     nn.Module  `nn:"c_attn"`
	Out     nn.Module  `nn:"c_proj"`
	Dropout nn.Dropout `nn:"attn_dropout"`

	Heads, HeadSize int
	// Window and Scale are as in [AttendOptions].
	Window int
	Scale  float64
}

// CacheSizes implements [Cached].
func (a *GPT2Attention) CacheSizes() (heads, keySize, valueSize int) {
	return a.Heads, a.HeadSize, a.HeadSize
}

// Forward keeps the shape [batch, length, size].
func (a *GPT2Attention) Forward(x *tensor.Tensor) *tensor.Tensor {
	return a.ForwardWith(x, new(Sequence))
}

// ForwardWith implements [SequenceModule].
func (a *GPT2Attention) ForwardWith(x *tensor.Tensor, s *Sequence) *tensor.Tensor {
	return nn.Run(a, x, func(x *tensor.Tensor) *tensor.Tensor {
		t, size := tokensOf("GPT2Attention", x), a.Heads*a.HeadSize
		attend := func(all *tensor.Tensor) *tensor.Tensor {
			third := func(i int) *tensor.Tensor {
				return tensor.Pipe(all, features(i*size, size), t.split(a.Heads), headsFirst)
			}
			return s.SelfAttend(third(0), third(1), third(2), AttendOptions{Window: a.Window, Scale: a.Scale, Dropout: s.Rate(&a.Dropout)})
		}
		return tensor.Pipe(x, nn.Part("c_attn", a.QKV), attend, t.join, t.restore, nn.Part("c_proj", a.Out))
	})
}

// GPT2MLP computes Down(Activation(Up(x))).
type GPT2MLP struct {
	Up         nn.Module `nn:"c_fc"`
	Down       nn.Module `nn:"c_proj"`
	Activation nn.Module `nn:"act"`
}

// Forward keeps the shape [..., size].
func (m *GPT2MLP) Forward(x *tensor.Tensor) *tensor.Tensor {
	return nn.Run(m, x, func(x *tensor.Tensor) *tensor.Tensor {
		if m.Activation == nil {
			tensor.Fail("GPT2MLP", "the Activation is nil")
		}
		return tensor.Pipe(x, nn.Part("c_fc", m.Up), nn.Named("mlp-in"), m.Activation.Forward, nn.Part("c_proj", m.Down))
	})
}

package model

import (
	"fmt"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// llama is transformers' LlamaModel. Mistral adds a window to it, Qwen2 biases, and
// Qwen3 norms of the query and the key.
type llama struct {
	Tokens *paddedEmbedding `nn:"embed_tokens"`
	Blocks []*llamaBlock    `nn:"layers"`
	Norm   *nn.RMSNorm      `nn:"norm"`
	Rotary *rotary          `nn:"-"`
}

type llamaBlock struct {
	Query     nn.Module   `nn:"self_attn.q_proj"`
	Key       nn.Module   `nn:"self_attn.k_proj"`
	Value     nn.Module   `nn:"self_attn.v_proj"`
	Out       nn.Module   `nn:"self_attn.o_proj"`
	QueryNorm *nn.RMSNorm `nn:"self_attn.q_norm"`
	KeyNorm   *nn.RMSNorm `nn:"self_attn.k_norm"`
	Dropout   nn.Dropout  `nn:"self_attn.dropout"`
	Gate      nn.Module   `nn:"mlp.gate_proj"`
	Up        nn.Module   `nn:"mlp.up_proj"`
	Down      nn.Module   `nn:"mlp.down_proj"`
	Norm1     *nn.RMSNorm `nn:"input_layernorm"`
	Norm2     *nn.RMSNorm `nn:"post_attention_layernorm"`
}

// paddedEmbedding is an embedding in which the padding token's row collects no gradient.
type paddedEmbedding struct {
	Weight *tensor.Tensor `nn:"weight"`
	// padding is that row, or -1.
	padding int
}

func newPaddedEmbedding(c *Config, w *weightSource) *paddedEmbedding {
	e := &paddedEmbedding{Weight: w.drawn("model.embed_tokens.weight", c.spread, c.Vocabulary, c.Hidden), padding: -1}
	if c.padToken == nil || *c.padToken < -c.Vocabulary || *c.padToken >= c.Vocabulary {
		return e
	}
	e.padding = (*c.padToken + c.Vocabulary) % c.Vocabulary
	if w.file == nil {
		tensor.NoGrad(func() { chain(e.Weight.Narrow(0, e.padding, 1)).op("zero_").end().Free() })
	}
	return e
}

func (e *paddedEmbedding) Forward(ids *tensor.Tensor) *tensor.Tensor {
	return nn.Run(e, ids, func(ids *tensor.Tensor) *tensor.Tensor { return tensor.Call("embedding", e.Weight, ids, e.padding)[0] })
}

func newLlama(c *Config, w *weightSource) *llama {
	norm := func(name string, size int) *nn.RMSNorm {
		return &nn.RMSNorm{Weight: w.filled(name+".weight", 1, size), Eps: c.eps}
	}
	l := &llama{
		Tokens: newPaddedEmbedding(c, w),
		Norm:   norm("model.norm", c.Hidden), Rotary: newRotary(c),
	}
	w.made = append(w.made, l.Rotary.angles)
	queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
	for i := range c.Layers {
		at := fmt.Sprintf("model.layers.%d.", i)
		layer := func(name string, in, out int, bias bool) nn.Module { return w.linear(at+name, c.spread, in, out, bias) }
		b := &llamaBlock{
			Query: layer("self_attn.q_proj", c.Hidden, queries, c.qkvBias), Key: layer("self_attn.k_proj", c.Hidden, keys, c.qkvBias),
			Value: layer("self_attn.v_proj", c.Hidden, keys, c.qkvBias), Out: layer("self_attn.o_proj", queries, c.Hidden, c.outBias),
			Gate: layer("mlp.gate_proj", c.Hidden, c.Intermediate, c.mlpBias), Up: layer("mlp.up_proj", c.Hidden, c.Intermediate, c.mlpBias),
			Down:  layer("mlp.down_proj", c.Intermediate, c.Hidden, c.mlpBias),
			Norm1: norm(at+"input_layernorm", c.Hidden), Norm2: norm(at+"post_attention_layernorm", c.Hidden), Dropout: nn.Dropout{P: c.dropAttention},
		}
		if c.Type == "qwen3" {
			b.QueryNorm, b.KeyNorm = norm(at+"self_attn.q_norm", c.HeadSize), norm(at+"self_attn.k_norm", c.HeadSize)
		}
		l.Blocks = append(l.Blocks, b)
	}
	return l
}

func (l *llama) hidden(ids *tensor.Tensor, p *pass) *tensor.Tensor {
	defer dispatch.EnterPart("model", "Decoder", nil).Leave()
	x := runPart("embed_tokens", l.Tokens, ids)
	rotate := func() rotation {
		positions := p.positions()
		defer positions.Free()
		return l.Rotary.at(positions, l.Tokens.Weight.DType())
	}
	var shared rotation
	if !p.checkpointed {
		shared = rotate()
		defer shared.free()
	}
	for i, b := range l.Blocks {
		x = p.block(fmt.Sprint("layers.", i), x, func(x *tensor.Tensor) *tensor.Tensor {
			r := shared
			if p.checkpointed { // the block runs again, after this function has returned
				r = rotate()
				defer r.free()
			}
			x = b.attend(p.rows(runPart("input_layernorm", b.Norm1, x)).end(), r, p, i).op("reshape", x.Shape()).op("add.Tensor", x).end()
			defer x.Free()
			return b.perceptron(p.rows(runPart("post_attention_layernorm", b.Norm2, x)).end(), p).op("reshape", x.Shape()).op("add.Tensor", x).end()
		})
	}
	return p.wanted(x).through("norm", l.Norm).end()
}

// attend uses up x.
func (b *llamaBlock) attend(x *tensor.Tensor, r rotation, p *pass, layer int) chained {
	defer dispatch.EnterPart("self_attn", "Attention", nil).Leave()
	project := func(name string, m nn.Module, norm *nn.RMSNorm) *tensor.Tensor {
		heads := p.heads(runPart(name+"_proj", m, x))
		if norm != nil {
			heads = heads.through(name+"_norm", norm)
		}
		return heads.op("transpose.int", 1, 2).end()
	}
	query, key, value := project("q", b.Query, b.QueryNorm), project("k", b.Key, b.KeyNorm), project("v", b.Value, nil)
	x.Free()
	return p.rows(p.attend(layer, r.turn(query), r.turn(key), value, p.rate(&b.Dropout))).through("o_proj", b.Out)
}

// perceptron uses up x.
func (b *llamaBlock) perceptron(x *tensor.Tensor, p *pass) chained {
	defer dispatch.EnterPart("mlp", "MLP", nil).Leave()
	gate := runPart("gate_proj", b.Gate, x).then(activations[p.config.activation])
	return gate.with("mul.Tensor", chain(x).through("up_proj", b.Up)).through("down_proj", b.Down)
}

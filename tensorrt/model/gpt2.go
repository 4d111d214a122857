package model

import (
	"fmt"
	"math"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// gpt2 is transformers' GPT2Model.
type gpt2 struct {
	Tokens    *nn.Embedding `nn:"wte"`
	Positions *nn.Embedding `nn:"wpe"`
	Dropout   nn.Dropout    `nn:"drop"`
	Blocks    []*gpt2Block  `nn:"h"`
	Norm      *nn.LayerNorm `nn:"ln_f"`
}

type gpt2Block struct {
	Norm1            *nn.LayerNorm `nn:"ln_1"`
	QKV              *conv1D       `nn:"attn.c_attn"`
	AttentionDropout nn.Dropout    `nn:"attn.attn_dropout"`
	Out              *conv1D       `nn:"attn.c_proj"`
	Norm2            *nn.LayerNorm `nn:"ln_2"`
	Up               *conv1D       `nn:"mlp.c_fc"`
	Down             *conv1D       `nn:"mlp.c_proj"`
	Dropout          nn.Dropout    `nn:"mlp.dropout"`
}

// conv1D is a linear layer whose weight is [in, out].
type conv1D struct {
	Weight *tensor.Tensor `nn:"weight"`
	Bias   *tensor.Tensor `nn:"bias"`
}

func (l *conv1D) Forward(x *tensor.Tensor) *tensor.Tensor { return nn.Run(l, x, l.forward) }

func (l *conv1D) forward(x *tensor.Tensor) *tensor.Tensor {
	shape := x.Shape()
	rows := x.Reshape(-1, shape[len(shape)-1])
	defer rows.Free()
	shape[len(shape)-1] = l.Weight.Size(1)
	return chain(tensor.Call("addmm", l.Bias, rows, l.Weight)[0]).op("reshape", shape).end()
}

func newGPT2(c *Config, w *weightSource) *gpt2 {
	norm := func(name string) *nn.LayerNorm {
		return &nn.LayerNorm{Weight: w.filled(name+".weight", 1, c.Hidden), Bias: w.filled(name+".bias", 0, c.Hidden), Eps: c.eps}
	}
	layer := func(name string, spread float64, in, out int) *conv1D {
		return &conv1D{w.drawn(name+".weight", spread, in, out), w.filled(name+".bias", 0, out)}
	}
	g := &gpt2{
		Tokens:    &nn.Embedding{Weight: w.drawn("transformer.wte.weight", c.spread, c.Vocabulary, c.Hidden)},
		Positions: &nn.Embedding{Weight: w.drawn("transformer.wpe.weight", c.spread, c.Context, c.Hidden)},
		Dropout:   nn.Dropout{P: c.dropEmbedding}, Norm: norm("transformer.ln_f"),
	}
	// What is added to the residual stream starts smaller, the more of it there is.
	small := c.spread / math.Sqrt(2*float64(c.Layers))
	for i := range c.Layers {
		at := fmt.Sprintf("transformer.h.%d.", i)
		g.Blocks = append(g.Blocks, &gpt2Block{
			Norm1: norm(at + "ln_1"), QKV: layer(at+"attn.c_attn", c.spread, c.Hidden, 3*c.Hidden), Out: layer(at+"attn.c_proj", small, c.Hidden, c.Hidden),
			Norm2: norm(at + "ln_2"), Up: layer(at+"mlp.c_fc", c.spread, c.Hidden, c.Intermediate), Down: layer(at+"mlp.c_proj", small, c.Intermediate, c.Hidden),
			AttentionDropout: nn.Dropout{P: c.dropAttention}, Dropout: nn.Dropout{P: c.dropResidual},
		})
	}
	return g
}

func (g *gpt2) hidden(ids *tensor.Tensor, p *pass) *tensor.Tensor {
	defer dispatch.EnterPart("transformer", "Decoder", nil).Leave()
	x := runPart("wte", g.Tokens, ids).with("add.Tensor", chain(p.positions()).through("wpe", g.Positions)).dropout(p.rate(&g.Dropout))
	for i, b := range g.Blocks {
		x = p.block(fmt.Sprint("h.", i), x, func(x *tensor.Tensor) *tensor.Tensor { return b.forward(x, p, i) })
	}
	return p.wanted(x).through("ln_f", g.Norm).end()
}

func (b *gpt2Block) forward(x *tensor.Tensor, p *pass, layer int) *tensor.Tensor {
	x = b.attend(runPart("ln_1", b.Norm1, x), p, layer).op("add.Tensor", x).end()
	defer x.Free()
	return b.perceptron(runPart("ln_2", b.Norm2, x), p).op("add.Tensor", x).end()
}

func (b *gpt2Block) attend(x chained, p *pass, layer int) chained {
	defer dispatch.EnterPart("attn", "Attention", nil).Leave()
	c, all := p.config, x.through("c_attn", b.QKV).end()
	part := func(i int) *tensor.Tensor {
		return p.heads(chain(all.Narrow(-1, i*c.Hidden, c.Hidden))).op("transpose.int", 1, 2).end()
	}
	query, key, value := part(0), part(1), part(2)
	all.Free()
	if c.unscaled {
		query = chain(query).op("mul.Tensor", math.Sqrt(float64(c.HeadSize))).end()
	}
	if c.scaleByLayer {
		query = chain(query).op("div.Tensor", layer+1).end()
	}
	return p.attend(layer, query, key, value, p.rate(&b.AttentionDropout)).through("c_proj", b.Out).dropout(p.rate(&b.Dropout))
}

func (b *gpt2Block) perceptron(x chained, p *pass) chained {
	defer dispatch.EnterPart("mlp", "MLP", nil).Leave()
	return x.through("c_fc", b.Up).then(activations[p.config.activation]).through("c_proj", b.Down).dropout(p.rate(&b.Dropout))
}

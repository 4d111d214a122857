package model

import (
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A pass is one run of a language model over [batch, length] tokens. It has what the
// architectures share: positions, masks, attention and checkpointing.
type pass struct {
	config              *Config
	batch, length       int
	checkpointed, flash bool

	// With a cache, slots are where in it the tokens go, as [length], and visible is
	// [batch, 1, length × the heads in a group, the cache's length].
	cache          *KVCache
	slots, visible *tensor.Tensor
}

func tanhGELU(x *tensor.Tensor) *tensor.Tensor {
	return tensor.Call("gelu", x, tensor.Kw{"approximate": "tanh"})[0]
}

// activations has transformers' names.
var activations = map[string]func(*tensor.Tensor) *tensor.Tensor{
	"silu": (*tensor.Tensor).SiLU, "swish": (*tensor.Tensor).SiLU, "relu": (*tensor.Tensor).ReLU, "gelu": (*tensor.Tensor).GELU,
	"gelu_new": tanhGELU, "gelu_fast": tanhGELU, "gelu_pytorch_tanh": tanhGELU,
}

// positions returns [batch or 1, length].
func (p *pass) positions() *tensor.Tensor {
	if p.cache == nil {
		return chain(tensor.Arange(p.length)).op("unsqueeze", 0).end()
	}
	return chain(p.slots.Sub(p.cache.padding)).op("clamp_min", 0).end()
}

// rate is 0 with a cache, since that is for inference.
func (p *pass) rate(d *nn.Dropout) float64 {
	if p.cache != nil {
		return 0
	}
	return d.Rate()
}

// wanted drops the positions whose logits nobody reads.
func (p *pass) wanted(x chained) chained {
	if p.cache == nil {
		return x
	}
	return x.op("select.int", 1, -1)
}

// rows merges the batch and the length. A linear layer is then one product, which
// reads its weight once, and not once for each of the batch.
func (p *pass) rows(x chained) chained { return x.op("reshape", []int{p.batch * p.length, -1}) }

// heads takes each token's features to [batch, length, heads, size].
func (p *pass) heads(x chained) chained {
	return x.op("reshape", []int{p.batch, p.length, -1, p.config.HeadSize})
}

func (p *pass) block(name string, x chained, forward func(*tensor.Tensor) *tensor.Tensor) chained {
	return inPart(name, "Block", x.t, func() chained { return p.checkpoint(x, forward) })
}

// checkpoint runs forward, under tensor.Checkpoint if the pass is checkpointed.
func (p *pass) checkpoint(x chained, forward func(*tensor.Tensor) *tensor.Tensor) chained {
	if !p.checkpointed {
		return x.then(forward)
	}
	again := false
	return x.then(func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.Checkpoint(func(x *tensor.Tensor) *tensor.Tensor {
			y := forward(x)
			if again { // only what the second run saves is used, and outside cells nobody else frees these
				freeEach(x, y)
			}
			again = true
			return y
		}, x)
	})
}

// sees says which of some keys each of some queries may look at, by their places. They broadcast.
func (p *pass) sees(queries, keys *tensor.Tensor) chained {
	mask := chain(keys.Le(queries))
	if p.config.Window > 0 {
		mask = mask.with("logical_and", chain(queries.Sub(p.config.Window)).op("lt.Tensor", keys))
	}
	return mask
}

// attend uses up [batch, heads, length, size] of each, and returns [batch, length, features].
func (p *pass) attend(layer int, query, key, value *tensor.Tensor, dropout float64) chained {
	var heard *tensor.Tensor
	if p.cache != nil {
		p.cache.write(layer, key, value)
	}
	switch {
	case p.flash:
		heard = nn.FlashAttentionWith(query, key, value, nn.FlashOptions{Causal: true, Window: p.config.Window})
	case p.cache != nil:
		heard = p.attendToCache(layer, query)
	default:
		var mask *tensor.Tensor
		if p.windowed() {
			keys := tensor.Arange(p.length)
			queries := keys.Unsqueeze(1)
			mask = p.sees(queries, keys).end()
			freeEach(keys, queries)
		}
		heard = tensor.Call("scaled_dot_product_attention", query, key, value, mask, dropout, mask == nil, tensor.Kw{"enable_gqa": true})[0]
		mask.Free()
	}
	freeEach(query, key, value)
	return chain(heard).op("transpose.int", 1, 2).op("reshape", []int{p.batch, p.length, -1})
}

// windowed reports whether the window hides any of the pass's tokens from another.
func (p *pass) windowed() bool { return p.config.Window > 0 && p.config.Window < p.length }

// attendToCache makes the heads of a group into more queries of one head, so that
// the cache is read once, and never copied for each head.
func (p *pass) attendToCache(layer int, query *tensor.Tensor) *tensor.Tensor {
	c, kept := p.config, p.cache.layers[layer]
	queries := query.Reshape(p.batch, c.KVHeads, -1, c.HeadSize)
	defer queries.Free()
	return chain(nn.Attention(queries, kept.keys, kept.values, p.visible, false)).op("reshape", query.Shape()).end()
}

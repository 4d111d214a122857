package fit

// An exported language model has no KV cache in its graph, and a server would give it one. This file runs the graph with
// its attention replaced by attention through a cache. The graph counts positions from 0 in each call, so the results would
// be wrong, but the shapes and the work are a server's.

import (
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// An exportedCache has the keys and the values of each layer in turn, as [groups, sequences, heads, length, size].
type exportedCache struct {
	Layers                    []*tensor.Tensor
	groups, sequences, length int
}

// store writes the keys and the values that a layer has for some of each group's sequences, from a position on.
// It returns all that those sequences then have.
func (c *exportedCache) store(a model.AttentionCall, position int) (held [2]*tensor.Tensor) {
	for i, x := range []*tensor.Tensor{a.Key, a.Value} {
		x = tensor.Call("unflatten.int", x, 0, []int{c.groups, -1})[0]
		if len(c.Layers) == 2*a.Layer+i { // as a copy of x, it lies on a mesh as x does
			first := x.Narrow(1, 0, 1).Narrow(3, 0, 1)
			c.Layers = append(c.Layers, first.Expand(-1, c.sequences, -1, c.length, -1).Clone().Keep())
			label(cacheRoot, c)
		}
		rows := c.Layers[2*a.Layer+i].Narrow(1, 0, x.Size(1))
		rows.Narrow(3, position, x.Size(3)).CopyInPlace(x)
		held[i] = rows.Narrow(3, 0, position+x.Size(3)).Flatten(0, 1)
	}
	return held
}

// serve reads each group's prompts one at a time, and then makes a token for each.
func (e *exported) serve(t *trial, shape []int) {
	cache := &exportedCache{groups: t.groups(), sequences: shape[0], length: e.kvLength}
	t.runner = cache
	program := t.model.(*model.Program)
	read := func(in []*tensor.Tensor) []*tensor.Tensor {
		return program.CallWithAttention(func(a model.AttentionCall) *tensor.Tensor {
			cache.store(a, 0)
			return e.attend(t, a)
		}, in...)
	}
	// The first prompt makes the cache, which a server does before any comes.
	for _, times := range []int{0, shape[0]} {
		t.predict("prefill", float64(times), []int{1, shape[1]}, read)
	}
	t.firstToken[latestRun()] = 1
	t.predict("decode", 1, []int{shape[0], 1}, func(in []*tensor.Tensor) []*tensor.Tensor {
		return program.CallWithAttention(func(a model.AttentionCall) *tensor.Tensor {
			held := cache.store(a, halfFilled(shape[1], e.kvLength))
			return nn.Attention(a.Query, held[0], held[1], nil, false)
		}, in...)
	})
}

// attend is a causal language model's attention over its own tokens.
func (e *exported) attend(t *trial, a model.AttentionCall) *tensor.Tensor {
	if t.Attention == "plain" {
		return nn.Attention(a.Query, a.Key, a.Value, nil, true)
	}
	return nn.FlashAttentionWith(a.Query, a.Key, a.Value, nn.FlashOptions{Causal: true, Scale: a.Scale})
}

package model

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// KVCache holds the keys and values of the tokens that a model has read. Its shape never
// changes, and how full it is is a tensor, so that every step runs the same executables.
type KVCache struct {
	model               *LanguageModel `nn:"-"`
	batch, length, used int
	layers              []cachedLayer `nn:"layers"`
	// next is the first free slot. padding is [batch, 1], and counts the slots before each row's first token.
	// They are Int32, as is all that is computed from them.
	next, padding *tensor.Tensor
	padded        bool
}

// cachedLayer holds [batch, key-value heads, length, size].
type cachedLayer struct{ keys, values *tensor.Tensor }

// NewCache returns an empty cache for a batch of sequences of up to length tokens.
func (m *LanguageModel) NewCache(batch, length int) *KVCache {
	const op = "NewCache"
	trace.BreakGraph("it makes a cache")
	m.need(op)
	if batch < 1 || length < 1 {
		dispatch.Fail(op, "the batch and the length must be at least 1, not %d and %d", batch, length)
	}
	c, like := &m.config, tensor.Kw{"dtype": m.dtype()}
	k := &KVCache{model: m, batch: batch, length: length}
	m.onDevice(func() {
		whole := tensor.Kw{"dtype": tensor.Int32}
		k.next, k.padding = tensor.Call("zeros", []int{}, whole)[0], tensor.Call("zeros", []int{batch, 1}, whole)[0]
		shape := []int{batch, c.KVHeads, length, c.HeadSize}
		for range c.Layers {
			k.layers = append(k.layers, cachedLayer{keys: tensor.Call("zeros", shape, like)[0], values: tensor.Call("zeros", shape, like)[0]})
		}
	})
	return k
}

// Len returns how many tokens of each sequence the cache holds.
func (k *KVCache) Len() int {
	trace.BreakGraph("it asks how full a cache is")
	return k.used
}

// Free gives up the cache's memory at once, where the garbage collector would later.
func (k *KVCache) Free() {
	freeEach(k.next, k.padding)
	for _, l := range k.layers {
		freeEach(l.keys, l.values)
	}
}

// pad says that each row starts with so many tokens that nothing is to look at.
func (k *KVCache) pad(counts []int) {
	k.padding.Free()
	k.model.onDevice(func() { k.padding = chain(tensor.From(counts)).op("unsqueeze", 1).cast(tensor.Int32).end() })
	k.padded = true
}

// write puts a pass's keys and values in the free slots, of which Next has made sure that there are enough.
func (k *KVCache) write(layer int, key, value *tensor.Tensor) {
	put := func(into, t *tensor.Tensor) {
		(*dispatch.Handle)(into).WriteSlice("Next", 2, (*dispatch.Handle)(k.next), (*dispatch.Handle)(t))
	}
	put(k.layers[layer].keys, key)
	put(k.layers[layer].values, value)
}

// Next reads [batch, length] more tokens into a cache, and returns the logits of the token
// that follows them, as [batch, vocabulary]. It records no gradient, and drops nothing out.
func (m *LanguageModel) Next(ids *tensor.Tensor, cache *KVCache) (logits *tensor.Tensor) {
	const op = "Next"
	p := m.newPass(op, ids)
	switch {
	case cache == nil || cache.model != m:
		dispatch.Fail(op, "the cache must be from this model's NewCache")
	case p.batch != cache.batch:
		dispatch.Fail(op, "the cache is for a batch of %d, not %d", cache.batch, p.batch)
	}
	// A compiled function is traced again at the point where it must fail, or do otherwise.
	room := func() bool { return cache.used+p.length <= cache.length }
	inContext := func() bool { return cache.padded || cache.used+p.length <= m.config.Context }
	flash := func() bool {
		return m.FlashAttention && cache.used == 0 && !cache.padded && p.length > 1
	}
	trace.Guard(func() [3]bool { return [3]bool{room(), inContext(), flash()} })
	if !room() {
		dispatch.Fail(op, "the cache holds %d of %d tokens, and has no room for %d more", cache.used, cache.length, p.length)
	}
	if !inContext() {
		dispatch.Fail(op, "the model has %d positions, not %d", m.config.Context, cache.used+p.length)
	}
	p.cache, p.checkpointed, p.flash = cache, false, flash()
	read := func() {
		p.slots = chain(tensor.Arange(p.length)).cast(tensor.Int32).op("add.Tensor", cache.next).end()
		if !p.flash {
			p.visible = cache.visible(p)
		}
		defer freeEach(p.slots, p.visible)
		logits = m.logits(ids, p)
		cache.next.AddInPlace(p.length).Free()
	}
	m.onDevice(func() { tensor.NoGrad(read) })
	trace.Vary(func() []float64 { cache.used += p.length; return nil })
	return logits
}

// visible lets padding see itself, so that no row of scores is all masked.
func (k *KVCache) visible(p *pass) *tensor.Tensor {
	queries := chain(p.slots.Repeat(p.config.Heads/p.config.KVHeads)).op("unsqueeze", 1).end()
	keys := tensor.Arange(k.length)
	defer freeEach(queries, keys)
	begun := chain(k.padding.Reshape(-1, 1, 1, 1)).op("minimum", queries).op("le.Tensor", keys)
	return p.sees(queries, keys).with("logical_and", begun).end()
}

package model

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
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
	// leastPadding is that of the longest row.
	leastPadding int
	// tokens is nil, unless the model's rotary frequencies change with the length. It is then [batch, length], so that they can be read again.
	tokens *tensor.Tensor
}

// cachedLayer holds [batch, key-value heads, length, size]. Latent attention has no values.
type cachedLayer struct{ keys, values *tensor.Tensor }

// NewCache returns an empty cache for a batch of sequences of up to length tokens.
func (m *LanguageModel) NewCache(batch, length int) *KVCache {
	const op = "NewCache"
	trace.BreakGraph("it makes a cache")
	m.need(op)
	if batch < 1 || length < 1 {
		dispatch.Fail(op, "the batch and the length must be at least 1, not %d and %d", batch, length)
	}
	zeros := func(dtype tensor.DType, shape ...int) *tensor.Tensor {
		return tensor.Call("zeros", append([]int{}, shape...), tensor.Kw{"dtype": dtype})[0]
	}
	k, dtype := &KVCache{model: m, batch: batch, length: length}, m.dtype()
	m.onDevice(func() {
		k.next, k.padding = zeros(tensor.Int32), zeros(tensor.Int32, batch, 1)
		if after := m.config.parsed.LongAfter(); after > 0 && after < length {
			k.tokens = zeros(tensor.Int32, batch, length)
		}
		for _, layer := range m.cachedLayers() {
			heads, keySize, valueSize := layer.CacheSizes()
			made := cachedLayer{keys: zeros(dtype, batch, heads, length, keySize)}
			if valueSize > 0 {
				made.values = zeros(dtype, batch, heads, length, valueSize)
			}
			k.layers = append(k.layers, made)
		}
	})
	return k
}

// cachedLayers lists them block by block, so that a block which is used twice has slots for each use.
func (m *LanguageModel) cachedLayers() (layers []transformer.Cached) {
	for _, block := range m.blocks() {
		var outer []string
		walk.Implementers(block, func(path string, layer transformer.Cached) {
			// A layer that embeds another has its methods, and is not a second one.
			isInner := slices.ContainsFunc(outer, func(o string) bool { return o == "" || strings.HasPrefix(path+".", o+".") })
			if !isInner {
				outer, layers = append(outer, path), append(layers, layer)
			}
		})
	}
	return layers
}

// Len returns how many tokens of each sequence the cache holds.
func (k *KVCache) Len() int {
	trace.BreakGraph("it asks how full a cache is")
	return k.used
}

// Free gives up the cache's memory at once, where the garbage collector would later.
func (k *KVCache) Free() {
	freeEach(k.next, k.padding, k.tokens)
	for _, l := range k.layers {
		freeEach(l.keys, l.values)
	}
}

// pad says that each row starts with so many tokens that nothing is to look at.
func (k *KVCache) pad(counts []int) {
	k.padding.Free()
	k.model.onDevice(func() { k.padding = chain(tensor.From(counts)).op("unsqueeze", 1).cast(tensor.Int32).end() })
	k.padded, k.leastPadding = true, slices.Min(counts)
}

// Next reads [batch, length] more tokens into a cache, and returns the logits of the token
// that follows them, as [batch, vocabulary]. It records no gradient, and drops nothing out.
func (m *LanguageModel) Next(ids *tensor.Tensor, cache *KVCache) (logits *tensor.Tensor) {
	const op = "Next"
	batch, length := m.measure(op, ids)
	switch {
	case cache == nil || cache.model != m:
		dispatch.Fail(op, "the cache must be from this model's NewCache")
	case batch != cache.batch:
		dispatch.Fail(op, "the cache is for a batch of %d, not %d", cache.batch, batch)
	}
	// A compiled function is traced again at the point where it must fail, or do otherwise.
	trace.Guard(func() readPlan { return cache.plan(length) })
	plan := cache.plan(length)
	if !plan.hasRoom {
		dispatch.Fail(op, "the cache holds %d of %d tokens, and has no room for %d more", cache.used, cache.length, length)
	}
	if !plan.inContext {
		dispatch.Fail(op, "the model has %d positions, not %d", m.config.Context, cache.used+length)
	}
	defer evaluate(adaptersWithDropout(m))()
	read := func() {
		cache.readAgain(plan)
		logits = cache.read(ids, cache.next, plan)
		if cache.tokens != nil {
			tensor.Scope(func() { writeSlots(cache.tokens, 1, cache.next, ids.Cast(tensor.Int32)) })
		}
		cache.next.AddInPlace(length).Free()
	}
	m.onDevice(func() { tensor.NoGrad(read) })
	trace.Vary(func() []float64 { cache.used += length; return nil })
	return logits
}

// A readPlan is all that reading some tokens takes from how full the cache is.
type readPlan struct {
	hasRoom, inContext, flash bool
	// long is set once the longest row is past the length at which the rotary frequencies change.
	long bool
	// stale counts the slots that were filled before that, if these are the tokens that pass it.
	stale int
}

func (k *KVCache) plan(length int) readPlan {
	m, filled := k.model, k.used+length
	p := readPlan{
		hasRoom:   filled <= k.length,
		inContext: k.padded || filled <= m.config.Context,
		flash:     m.FlashAttention && k.used == 0 && !k.padded && length > 1,
	}
	if after := m.config.parsed.LongAfter(); k.tokens != nil && filled-k.leastPadding > after {
		p.long = true
		if k.used-k.leastPadding <= after {
			p.stale = k.used
		}
	}
	return p
}

// readAgain fills the stale slots afresh, as transformers does for Phi-3. It takes a few at a time, which bounds attention's memory.
func (k *KVCache) readAgain(plan readPlan) {
	const chunk = 256
	for start := 0; start < plan.stale; start += chunk {
		ids := k.tokens.Narrow(1, start, min(chunk, plan.stale-start))
		first := chain(tensor.Full(start)).cast(tensor.Int32).end()
		freeEach(k.read(ids, first, plan), ids, first)
	}
}

// read runs the model on tokens that go in the slots from first on.
func (k *KVCache) read(ids, first *tensor.Tensor, plan readPlan) *tensor.Tensor {
	r := &cacheReader{cache: k, first: first, long: plan.long}
	r.slots = chain(tensor.Arange(ids.Size(1))).cast(tensor.Int32).op("add.Tensor", first).end()
	defer r.slots.Free()
	trace.Temporary(r)
	return k.model.logits(ids, &transformer.Sequence{Cache: r, Flash: plan.flash})
}

// A cacheReader is the [transformer.Cache] for one run of the model.
type cacheReader struct {
	cache *KVCache
	// slots are where in the cache the new tokens go, as [length], and first is the first of them.
	slots, first *tensor.Tensor
	long         bool
	// layer counts those that have extended the cache.
	layer int
}

func (r *cacheReader) Positions() *tensor.Tensor {
	return chain(r.slots.Sub(r.cache.padding)).op("clamp_min", 0).end()
}

func (r *cacheReader) IsLong(after int) bool {
	if own := r.cache.model.config.parsed.LongAfter(); after != own {
		dispatch.Fail("Next", "a Rotary's LongAfter is %d, and a cache can follow only that of the model's configuration, %d", after, own)
	}
	return r.long
}

func (r *cacheReader) Extend(key, value *tensor.Tensor) (keys, values *tensor.Tensor) {
	if r.layer == len(r.cache.layers) {
		dispatch.Fail("Next", "the cache has slots for %d layers, and the model has more; each must be an transformer.Cached when NewCache is called", r.layer)
	}
	kept := r.cache.layers[r.layer]
	r.layer++
	writeSlots(kept.keys, 2, r.first, key)
	if value != nil {
		writeSlots(kept.values, 2, r.first, value)
	}
	return kept.keys, kept.values
}

// writeSlots relies on Next to have made sure that there are enough.
func writeSlots(into *tensor.Tensor, dim int, first, t *tensor.Tensor) {
	shape, given := into.Shape(), t.Shape()
	if len(given) == len(shape) {
		shape[dim] = given[dim]
	}
	if !slices.Equal(shape, given) || into.DType() != t.DType() {
		dispatch.Fail("Next", "the cache has %s, and a layer gives it %s; make a new one after changing the model", into.Type(), t.Type())
	}
	(*dispatch.Handle)(into).WriteSlice("Next", dim, (*dispatch.Handle)(first), (*dispatch.Handle)(t))
}

// Visible lets padding see itself, so that no row of scores is all masked.
func (r *cacheReader) Visible(window, repeats int) *tensor.Tensor {
	return tensor.Pipe(r.slots, func(slots *tensor.Tensor) *tensor.Tensor {
		queries, keys := slots.Repeat(repeats).Unsqueeze(1), tensor.Arange(r.cache.length)
		earliest := r.cache.padding.Reshape(-1, 1, 1, 1).Minimum(queries)
		if window > 0 {
			earliest = earliest.Maximum(queries.Sub(window - 1))
		}
		return keys.Le(queries).And(earliest.Le(keys))
	})
}

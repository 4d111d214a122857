package model

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/internal/paged"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// KVCache holds the keys and values of the tokens that a model has read, in pages. Its shape never
// changes, and how full it is is a tensor, so that every step runs the same executables.
type KVCache struct {
	model               *LanguageModel `nn:"-"`
	dtype               tensor.DType
	batch, length, used int
	// pages has each sequence as a group, whose pages are in order.
	pages *paged.Cache `nn:""`
	// next is the first free position, as Int32 [1].
	next *tensor.Tensor
	// tokens is nil, unless the model's rotary frequencies change with the length. It is then [batch, length], so that they can be read again.
	tokens *tensor.Tensor
}

// NewCache returns an empty cache for a batch of sequences of up to length tokens.
func (m *LanguageModel) NewCache(batch, length int) *KVCache {
	const op = "NewCache"
	trace.BreakGraph("it makes a cache")
	m.need(op)
	if batch < 1 || length < 1 {
		dispatch.Fail(op, "the batch and the length must be at least 1, not %d and %d", batch, length)
	}
	k, after := &KVCache{model: m, dtype: m.dtype(), batch: batch, length: length}, m.config.parsed.LongAfter()
	m.onDevice(func() {
		k.next = int32s(0, 1)
		if after > 0 && after < length {
			k.tokens = int32s(0, batch, length)
		}
		k.pages = paged.NewCache(op, m.cachedLayers(), paged.Layout{Groups: batch, Pages: k.pageCount(), PageSize: paged.DefaultPageSize, DType: k.dtype, LongAfter: after})
	})
	return k
}

func int32s(value int, shape ...int) *tensor.Tensor {
	return tensor.Call("full", shape, value, tensor.Kw{"dtype": tensor.Int32})[0]
}

func (k *KVCache) pageCount() int { return paged.PagesFor(k.length, paged.DefaultPageSize) }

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
	freeEach(k.next, k.tokens)
	k.pages.Free()
}

// Skip counts so many more tokens of each sequence as read, and leaves their keys and values zeros.
// It is for measuring a step at some length, without the time that reading would take.
func (k *KVCache) Skip(tokens int) {
	trace.BreakGraph("it skips tokens in a cache")
	if tokens < 0 || tokens > k.length-k.used {
		dispatch.Fail("Skip", "the cache holds %d of %d tokens, and cannot skip %d", k.used, k.length, tokens)
	}
	k.next.AddInPlace(tokens).Free()
	k.used += tokens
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
	case m.dtype() != cache.dtype:
		dispatch.Fail(op, "the cache is %v, and the model %v; make a new one after changing the model", cache.dtype, m.dtype())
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
		logits = cache.read(ids, cache.next, func() int { return cache.used }, plan)
		if cache.tokens != nil {
			tensor.Scope(func() {
				(*dispatch.Handle)(cache.tokens).WriteSlice(op, 1, (*dispatch.Handle)(cache.next.Reshape()), (*dispatch.Handle)(ids.Cast(tensor.Int32)))
			})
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
	// long is set once the sequences are past the length at which the rotary frequencies change.
	long bool
	// stale counts the slots that were filled before that, if these are the tokens that pass it.
	stale int
}

func (k *KVCache) plan(length int) readPlan {
	m, filled := k.model, k.used+length
	p := readPlan{
		hasRoom:   filled <= k.length,
		inContext: filled <= m.config.Context,
		flash:     m.FlashAttention && k.used == 0 && length > 1,
	}
	if after := m.config.parsed.LongAfter(); k.tokens != nil && filled > after {
		p.long = true
		if k.used <= after {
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
		first := int32s(start, 1)
		freeEach(k.read(ids, first, func() int { return start }, plan), ids, first)
	}
}

// read runs the model on tokens whose positions begin at first. The host knows that as firstNow.
func (k *KVCache) read(ids, first *tensor.Tensor, firstNow func() int, plan readPlan) *tensor.Tensor {
	length, long := ids.Size(1), 0
	if plan.long {
		long = 1
	}
	return tensor.Pipe(ids, func(ids *tensor.Tensor) *tensor.Tensor {
		pass := k.pages.Begin("Next", paged.Rows{
			Length: length,
			Pages:  tensor.Arange(k.pageCount()).Cast(tensor.Int32).Unsqueeze(0),
			First:  first, Count: int32s(length, 1), Long: int32s(long, 1),
			Spans: func() []paged.Span { return []paged.Span{{First: firstNow(), Count: length, Long: plan.long}} },
		})
		defer pass.End()
		last := func(x *tensor.Tensor) *tensor.Tensor { return x.Select(1, -1) }
		return k.model.lastLogits(ids, &transformer.Sequence{Cache: pass, Flash: plan.flash}, last)
	})
}

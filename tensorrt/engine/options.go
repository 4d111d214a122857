package engine

import (
	"cmp"
	"fmt"
	"math"

	"github.com/gotpu/gotpu/tensorrt/internal/paged"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// Model is what an engine needs of a decoder. A language model of package model makes its own.
type Model struct {
	// Layers lists the attention layers, in the order in which they run.
	Layers []transformer.Cached
	// Logits runs the decoder on [batch, length] tokens. It calls last on the vectors [batch, length, size] from which
	// logits would be made, and returns the logits of those that it gives, as [batch, vocabulary].
	Logits func(ids *tensor.Tensor, s *transformer.Sequence, last func(*tensor.Tensor) *tensor.Tensor) *tensor.Tensor
	// Evaluate, if not nil, is called before the first step. What it returns is called after the last.
	Evaluate func() (restore func())

	DType  tensor.DType
	Device string
	// Context is how many positions it has. LongAfter is that of its rotary frequencies, or 0.
	Vocabulary, Context, LongAfter int
}

// Options set an engine's sizes. Each that is 0 has a default.
type Options struct {
	// MaxSequences is how many requests run at once. The default is 32.
	MaxSequences int
	// MaxQueue is how many more may wait. The default is 256.
	MaxQueue int
	// MaxLength bounds a request's prompt and reply together. The default is the model's context, or CacheTokens if that is less.
	MaxLength int
	// CacheTokens is how many tokens the pages hold in all. The default is 16,384, or a greater MaxLength, but no more than can be used.
	CacheTokens int
	// PageSize is the tokens in a page, and a multiple of 8. The default is 64, or more if a TPU would have no room to list a step's pages.
	PageSize int
	// ChunkSize is the most tokens of prompts that are read between two decode steps. The default is 256.
	ChunkSize int
	// CacheDType is what the pages hold: Int8, or any floating-point dtype. The default is the model's.
	CacheDType tensor.DType
	// NoPrefixSharing has every request read all of its prompt, so that its speed says nothing of other requests' prompts.
	NoPrefixSharing bool
	// OnStep, if not nil, is called after each step, on the engine's goroutine. It must not wait for the engine.
	OnStep func(Step)
}

const (
	defaultSequences, defaultQueue, defaultCacheTokens, defaultChunk = 32, 256, 16384, 256

	// maxSize bounds every option but CacheTokens, whose slots are counted in 32 bits.
	maxSize, maxCacheTokens = 1 << 24, math.MaxInt32 / 2
	// maxListed is how many pages a step can list in half of a TPU's SMEM, and maxDefaultPageSize how far the default grows for that.
	maxListed, maxDefaultPageSize = 1 << 17 / paged.TableColumns, 512
)

// filled returns the options with their defaults, or what is wrong with them.
func (o Options) filled(m *Model) (Options, error) {
	if m.Logits == nil || m.Vocabulary < 1 || m.Context < 1 {
		return o, fmt.Errorf("the model needs Logits, a Vocabulary and a Context")
	}
	for _, size := range []struct {
		name        string
		value, most int
	}{
		{name: "MaxSequences", value: o.MaxSequences, most: maxSize},
		{name: "MaxQueue", value: o.MaxQueue, most: maxSize},
		{name: "MaxLength", value: o.MaxLength, most: min(m.Context, maxCacheTokens)},
		{name: "CacheTokens", value: o.CacheTokens, most: maxCacheTokens},
		{name: "PageSize", value: o.PageSize, most: maxSize},
		{name: "ChunkSize", value: o.ChunkSize, most: maxSize},
	} {
		if size.value < 0 || size.value > size.most {
			return o, fmt.Errorf("%s must be from 1 to %d, or 0 for its default, not %d", size.name, size.most, size.value)
		}
	}
	o.MaxSequences = cmp.Or(o.MaxSequences, defaultSequences)
	o.MaxQueue = cmp.Or(o.MaxQueue, defaultQueue)
	o.ChunkSize = cmp.Or(o.ChunkSize, defaultChunk)
	o.CacheDType = cmp.Or(o.CacheDType, m.DType)
	o.MaxLength = cmp.Or(o.MaxLength, min(m.Context, cmp.Or(o.CacheTokens, defaultCacheTokens)))
	if o.PageSize == 0 {
		o.PageSize = paged.DefaultPageSize
		for o.PageSize < maxDefaultPageSize && max(o.MaxSequences, o.prefillRows())*o.pagesFor(o.MaxLength) > maxListed {
			o.PageSize *= 2
		}
	}
	usable := o.MaxSequences * o.pagesFor(o.MaxLength) * o.PageSize
	o.CacheTokens = o.pagesFor(cmp.Or(o.CacheTokens, min(max(defaultCacheTokens, o.MaxLength), usable))) * o.PageSize
	switch {
	case o.PageSize%8 != 0:
		return o, fmt.Errorf("PageSize must be a multiple of 8, not %d", o.PageSize)
	case o.CacheTokens < o.MaxLength:
		return o, fmt.Errorf("CacheTokens is %d, which has no room for one request of the MaxLength %d", o.CacheTokens, o.MaxLength)
	case !paged.CanHold(o.CacheDType):
		return o, fmt.Errorf("CacheDType must be Int8 or a floating-point dtype, not %v", o.CacheDType)
	}
	return o, nil
}

func (o *Options) pagesFor(tokens int) int { return paged.PagesFor(tokens, o.PageSize) }

// A step of prefill reads rows of one length, and a prompt takes as many of them as it needs. So the prompts
// of a step may have any lengths, and only the number of rows changes its shape.
const leastRowLength, usualPrefillRows = 16, 8

func (o *Options) rowLength() int {
	return min(max(o.ChunkSize/usualPrefillRows, leastRowLength), o.ChunkSize)
}

func (o *Options) prefillRows() int { return o.ChunkSize / o.rowLength() }

// buckets lists the numbers of rows that a step may have: powers of two, and then the most.
func buckets(most int) (sizes []int) {
	for n := 1; n < most; n *= 2 {
		sizes = append(sizes, n)
	}
	return append(sizes, most)
}

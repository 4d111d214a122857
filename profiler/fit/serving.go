package fit

// This file runs inference with a KV cache, on the serving engine.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/tensorrt/engine"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// usualLength is that of a sequence, and usualReply what a cache has room for beyond it, unless they are given.
const usualLength, usualReply = 2048, 256

// cacheLength returns the tokens of each sequence that the cache has room for, or 0 if there is none.
func (q *Question) cacheLength(longest, context int) (int, error) {
	if q.Train || q.KVLength == NoCache {
		return 0, nil
	}
	length := cmp.Or(q.KVLength, min(longest+usualReply, max(context, longest)))
	if length < longest {
		return 0, fmt.Errorf("--kv-length %d has no room for a sequence of %d; raise it, or lower --seq", length, longest)
	}
	return length, nil
}

// halfFilled is the tokens that a cache holds as decoding is timed. If a prompt fills it, the step reads that one's last token.
func halfFilled(prompt, kvLength int) int { return min((prompt+kvLength)/2, kvLength-1) }

// describeServing needs the stages prefill and decode.
func (t *trial) describeServing(r *profiler.Fit) {
	token := r.Stages[len(r.Stages)-1].ModelledSeconds
	var prompt cost.Run
	for _, run := range slices.Sorted(maps.Keys(t.firstToken)) {
		prompt.Add(profiler.WorkOf(run, t.chip()), t.firstToken[run])
	}
	r.Serving = &profiler.FitServing{
		Sequences: r.Assumptions.GlobalBatch, FirstTokenSeconds: prompt.Price().ModelledSeconds,
		TokenSeconds: token, TokenRange: cost.RangeOf(cost.Serving, token),
	}
	r.TokensPerSecond = float64(r.Serving.Sequences) / token
}

// usualChunk is the tokens of prompts that a step reads, unless that is given. It fills a TPU's matrix unit.
const usualChunk = 2048

// mostSequences bounds the search for a largest batch on the engine.
const mostSequences = 1 << 16

// splitsBatch reports whether devices that share weights have sequences of their own, which the engine does not do.
func (q *Question) splitsBatch() bool { return q.groups() > q.mesh().size(dataAxis) }

// replicas counts the engines that run side by side, of which a trial runs one.
func (t *trial) replicas() int {
	if m, isBuilt := t.subject.(*languageModel); isBuilt && m.kvLength > 0 && !t.countsCompiles && !t.splitsBatch() {
		return t.mesh().size(dataAxis)
	}
	return 1
}

// cacheDType follows Autocast, since the keys and the values are its products. It is 0 for the model's own.
func (q *Question) cacheDType() tensor.DType {
	if q.Autocast == tensor.Int8 || q.Autocast == tensor.Float8E4M3FN {
		return cmp.Or(q.KVDType, tensor.BFloat16)
	}
	return cmp.Or(q.KVDType, q.Autocast)
}

// newRunner gives each sequence whole pages for all its tokens.
func (m *languageModel) newRunner(t *trial, sequences int) *engine.Runner {
	open := func(cacheTokens int) *engine.Runner {
		r, err := t.model.(*model.LanguageModel).NewRunner(engine.Options{
			MaxSequences: sequences, MaxLength: m.kvLength, CacheTokens: cacheTokens,
			ChunkSize: cmp.Or(t.PrefillChunk, usualChunk), CacheDType: t.cacheDType(),
		})
		if err != nil {
			tensor.Fail("the engine", "%v", err)
		}
		return r
	}
	forOne := open(m.kvLength)
	forOne.Close()
	return open(sequences * forOne.Options().CacheTokens)
}

// serve runs the steps of the serving engine.
func (m *languageModel) serve(t *trial, shape []int) {
	sequences, length := shape[0], shape[1]
	var r *engine.Runner
	t.stage("load", func() {
		r = m.newRunner(t, sequences)
		label(cacheRoot, r.Cache())
	})
	t.runner = r
	step := func(name string, times float64, f func()) {
		t.beginCell(name)
		t.autocast(f)
		t.endCell(times)
	}
	chunk := r.Options().ChunkSize / r.RowLength() * r.RowLength()
	if together := min(chunk/r.RowLength()/ceilDiv(length, r.RowLength()), sequences); together > 1 {
		step("prefill", 0, func() { r.Prefill(1, 0, length) })
		t.firstToken[latestRun()] = 1
		step("prefill", float64(sequences/together), func() { r.Prefill(together, 0, length) })
		if rest := sequences % together; rest > 0 {
			step("prefill", 1, func() { r.Prefill(rest, 0, length) })
		}
	} else {
		for _, c := range chunksOf(length, chunk) {
			step("prefill", c.times*float64(sequences), func() { r.Prefill(1, c.filled, c.tokens) })
			t.firstToken[latestRun()] = c.times
		}
	}
	step("decode", 1, func() { r.Decode(sequences, halfFilled(length, m.kvLength)) })
}

// A chunk is a step that reads a part of a prompt, and stands for some number of such steps.
type chunk struct {
	filled, tokens int
	times          float64
}

// mostChunks of one prompt are run. The work of a chunk is near a line in the tokens before it.
const mostChunks = 4

// chunksOf lists the steps that read a prompt. Of a long one's whole chunks it has only some, evenly spaced.
func chunksOf(length, size int) (chunks []chunk) {
	whole := length / size
	run := min(whole, mostChunks)
	for i := range run {
		times := float64(whole) / float64(run)
		middle := (float64(i)+0.5)*times - 0.5
		chunks = append(chunks, chunk{filled: int(middle * float64(size)), tokens: size, times: times})
	}
	if rest := length % size; rest > 0 {
		chunks = append(chunks, chunk{filled: whole * size, tokens: rest, times: 1})
	}
	return chunks
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// serveSplit is serve for a batch that is split over a mesh. Each step reads the same part of every prompt, with the model's own cache.
func (m *languageModel) serveSplit(t *trial, shape []int) {
	sequences, length := shape[0], shape[1]
	lm := t.model.(*model.LanguageModel)
	var cache *model.KVCache
	makeCache := func() {
		cache = lm.NewCache(t.whole(shape)[0], m.kvLength)
		label(cacheRoot, cache)
		t.runner = cache
	}
	t.stage("load", makeCache)
	read := func(name string, c chunk) {
		t.predict(name, c.times, []int{sequences, c.tokens}, func(in []*tensor.Tensor) []*tensor.Tensor {
			cache.Skip(max(c.filled-cache.Len(), 0))
			return []*tensor.Tensor{lm.Next(in[0], cache)}
		})
	}
	for _, c := range chunksOf(length, max(cmp.Or(t.PrefillChunk, usualChunk)/sequences, 1)) {
		read("prefill", c)
		t.firstToken[latestRun()] = c.times / float64(sequences)
	}
	if cache.Len() == m.kvLength { // so the prompt's last token is read again
		cache.Free()
		t.beginCell("decode")
		makeCache()
		t.endCell(0)
	}
	read("decode", chunk{filled: halfFilled(length, m.kvLength), tokens: 1, times: 1})
}

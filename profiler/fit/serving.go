package fit

// This file has what is common to inference with a KV cache.

import (
	"cmp"
	"fmt"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/cost"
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
	r.Serving = &profiler.FitServing{
		Sequences: r.Assumptions.GlobalBatch, FirstTokenSeconds: profiler.WorkOf(t.firstToken, t.chip()).Price().ModelledSeconds,
		TokenSeconds: token, TokenRange: cost.RangeOf(cost.Serving, token),
	}
	r.TokensPerSecond = float64(r.Serving.Sequences) / token
}

// Package sample picks a sequence's next token from its logits, on the host. The choice depends only on the
// logits, the settings, the tokens so far and a seed, so it is the same in any batch.
package sample

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// Settings are as in package engine's Request. They apply in transformers' order.
type Settings struct {
	Bias                                                 map[int]float64
	RepetitionPenalty, PresencePenalty, FrequencyPenalty float64
	Temperature                                          float64
	TopK                                                 int
	TopP, MinP                                           float64
	Seed                                                 uint64
}

// TakesGreatest reports whether the token is simply the one with the greatest logit.
func (s *Settings) TakesGreatest() bool {
	return s.Temperature == 0 && len(s.Bias) == 0 && !s.penalisesRepeats() && s.PresencePenalty == 0 && s.FrequencyPenalty == 0
}

func (s *Settings) penalisesRepeats() bool {
	return s.RepetitionPenalty != 0 && s.RepetitionPenalty != 1
}

// ErrNotFinite says that the logits give no distribution.
var ErrNotFinite = errors.New("the model's logits have a NaN, or their greatest is infinite; run it in debug mode to find where that begins")

// A Sampler is scratch memory for one goroutine.
type Sampler struct {
	scores, weights []float32
	candidates      []int
}

// Next returns the token that follows some, of which the first promptLength are the prompt.
func (w *Sampler) Next(logits []float32, s *Settings, tokens []int, promptLength int) (int, error) {
	w.scores = append(w.scores[:0], logits...)
	s.adjust(w.scores, tokens, promptLength)
	greatest := simd.Extreme(ir.Max, w.scores)
	if greatest-greatest != 0 {
		return 0, ErrNotFinite
	}
	if s.Temperature == 0 {
		return slices.Index(w.scores, greatest), nil
	}
	w.weigh(w.scores, greatest, s.Temperature)
	w.keepLikeliest(s)
	uniform := float64(ir.SplitMix(ir.SplitMix(s.Seed, 0), uint64(len(tokens)-promptLength+1))>>11) / (1 << 53)
	return w.draw(uniform), nil
}

// adjust leaves out the tokens that have no score, as after a model's head has been replaced.
func (s *Settings) adjust(scores []float32, tokens []int, promptLength int) {
	count := func(tokens []int) map[int]int {
		counts := map[int]int{}
		for _, id := range tokens {
			if id < len(scores) {
				counts[id]++
			}
		}
		return counts
	}
	for id, bias := range s.Bias {
		if id < len(scores) {
			scores[id] += float32(bias)
		}
	}
	if s.penalisesRepeats() {
		for id := range count(tokens) {
			if scores[id] < 0 {
				scores[id] *= float32(s.RepetitionPenalty)
			} else {
				scores[id] /= float32(s.RepetitionPenalty)
			}
		}
	}
	if s.PresencePenalty != 0 || s.FrequencyPenalty != 0 {
		for id, times := range count(tokens[promptLength:]) {
			scores[id] -= float32(s.PresencePenalty + s.FrequencyPenalty*float64(times))
		}
	}
}

// weigh gives each token a weight in proportion to its probability. The greatest is 1.
func (w *Sampler) weigh(scores []float32, greatest float32, temperature float64) {
	// With the greatest at 0, no temperature is so low that a score overflows.
	factor := float32(min(max(1/temperature, 1e-30), 1e30))
	w.weights = slices.Grow(w.weights[:0], len(scores))[:len(scores)]
	for id, score := range scores {
		w.weights[id] = (score - greatest) * factor
	}
	simd.Lookup(ir.Exp)(w.weights, w.weights, nil, nil)
}

// keepLikeliest lists the candidates that TopK, TopP and MinP leave.
func (w *Sampler) keepLikeliest(s *Settings) {
	nucleus := s.TopP > 0 && s.TopP < 1
	var total float64
	switch {
	case s.TopK > 0 && s.TopK < len(w.scores):
		w.candidates = w.Top(w.scores, s.TopK)
		total = w.total()
	case nucleus:
		// The tokens below this weight add up to less than 1 − P of the total, so they need no sorting.
		total = float64(simd.Sum(w.weights))
		w.listFrom(min((1-s.TopP)*total/float64(len(w.weights)), 1))
		slices.SortFunc(w.candidates, likeliestFirst(w.scores))
	default:
		w.listFrom(s.MinP)
		return
	}
	before := 0.0
	for i, id := range w.candidates {
		weight := float64(w.weights[id])
		if i > 0 && (nucleus && before >= s.TopP*total || weight < s.MinP) {
			w.candidates = w.candidates[:i]
			return
		}
		before += weight
	}
}

// listFrom makes a candidate of each token that has at least some weight.
func (w *Sampler) listFrom(least float64) {
	w.candidates = w.candidates[:0]
	for id, weight := range w.weights {
		if float64(weight) >= least {
			w.candidates = append(w.candidates, id)
		}
	}
}

func (w *Sampler) total() (total float64) {
	for _, id := range w.candidates {
		total += float64(w.weights[id])
	}
	return total
}

// draw takes a number from 0 up to 1. It never gives a token that has no weight.
func (w *Sampler) draw(uniform float64) (chosen int) {
	target, sum := uniform*w.total(), 0.0
	for _, id := range w.candidates {
		if w.weights[id] > 0 {
			chosen, sum = id, sum+float64(w.weights[id])
		}
		if sum > target {
			break
		}
	}
	return chosen
}

// likeliestFirst puts the lesser of two tokens first if their scores are equal.
func likeliestFirst(scores []float32) func(a, b int) int {
	return func(a, b int) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), a-b) }
}

// Top returns the k tokens with the greatest scores, in order. The next call of any method overwrites them.
func (w *Sampler) Top(scores []float32, k int) []int {
	order, best, least := likeliestFirst(scores), w.candidates[:0], float32(math.NaN())
	cut := func() {
		slices.SortFunc(best, order)
		best = best[:min(k, len(best))]
	}
	for id := 0; id < len(scores) && k > 0; id++ {
		if scores[id] <= least {
			continue
		}
		best = append(best, id)
		if len(best) == 2*k {
			cut()
			least = scores[best[k-1]]
		}
	}
	cut()
	w.candidates = best
	return best
}

// LogTotal returns what to take from a logit to get its token's log probability.
func (w *Sampler) LogTotal(logits []float32) float64 {
	greatest := simd.Extreme(ir.Max, logits)
	w.weigh(logits, greatest, 1)
	return float64(greatest) + math.Log(float64(simd.Sum(w.weights)))
}

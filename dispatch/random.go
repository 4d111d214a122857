package dispatch

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/ir"
)

// RandomState is all that the next random numbers depend on.
type RandomState = core.RandomState

// Seed restarts the random numbers. A runtime starts as if seeded with 0.
func Seed(seed uint64) { SetRandom(RandomState{Seed: seed}) }

// Random returns the state of the random numbers.
func Random() (s RandomState) {
	With("", func(l *Locked) { s = *l.RandomStream() })
	return s
}

// SetRandom has the random numbers go on from a state.
func SetRandom(s RandomState) {
	With("", func(l *Locked) {
		l.BreakGraph("it sets the seed")
		*l.RandomStream() = s
	})
}

// SplitRandom draws once, and returns the starts of count independent streams of random numbers.
func SplitRandom(op string, count int) []RandomState {
	streams := make([]RandomState, count)
	With(op, func(l *Locked) {
		l.BreakGraph("it starts streams of random numbers")
		key := l.Draw()
		for i := range streams {
			streams[i].Seed = ir.SplitMix(key, uint64(i+1))
		}
	})
	return streams
}

// WithRandom runs f with a stream of random numbers that is this goroutine's own. Seed in f restarts only that.
func WithRandom(op string, start RandomState, f func()) {
	Within(op, func(_ *Locked, t *Thread) { t.OwnRandom = &start }, f)
}

package dispatch

import "github.com/gotpu/gotpu/internal/ir"

// RandomState is all that the next random numbers depend on.
type RandomState struct{ Seed, Draws uint64 }

// randomState returns the parts of the state that this goroutine draws from: its own, or else the session's.
func (rt *runtime) randomState() (seed, draws *uint64) {
	if own := rt.ownRandom; own != nil {
		return &own.Seed, &own.Draws
	}
	return &rt.seed, &rt.draws
}

// nextKey returns a new key for random numbers.
func (rt *runtime) nextKey() uint64 {
	seed, draws := rt.randomState()
	*draws++
	return ir.SplitMix(ir.SplitMix(*seed, 1), *draws)
}

// Random returns the state of the random numbers.
func Random() (s RandomState) {
	with("", func(rt *runtime) {
		seed, draws := rt.randomState()
		s = RandomState{Seed: *seed, Draws: *draws}
	})
	return s
}

// SetRandom has the random numbers go on from a state.
func SetRandom(s RandomState) {
	with("", func(rt *runtime) {
		rt.tracer.giveUp(rt.at, "it sets the seed")
		seed, draws := rt.randomState()
		*seed, *draws = s.Seed, s.Draws
	})
}

// SplitRandom draws once, and returns the starts of count independent streams of random numbers.
func SplitRandom(op string, count int) []RandomState {
	streams := make([]RandomState, count)
	with(op, func(rt *runtime) {
		rt.tracer.giveUp(rt.at, "it starts streams of random numbers")
		key := rt.draw(rt.region)
		for i := range streams {
			streams[i].Seed = ir.SplitMix(key, uint64(i+1))
		}
	})
	return streams
}

// WithRandom runs f with a stream of random numbers that is this goroutine's own. Seed in f restarts only that.
func WithRandom(op string, start RandomState, f func()) {
	within(op, func(s *scopes) { s.ownRandom = &start }, f)
}

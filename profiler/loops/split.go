package loops

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A split is a stretch of launches, cut into the rounds of an anchor.
type split struct {
	anchor int
	// bounds has the start of each round, and then the end of the last.
	bounds []int
}

func (s split) rounds() int { return len(s.bounds) - 1 }

// splitAt cuts at the launches that have an anchor, of which there must be at least two. The rounds begin
// earlier if the first two are led up to in the same way. The last ends where the launches no longer look like the others'.
func (f *folder) splitAt(anchor, start, end int) split {
	s := split{anchor: anchor}
	for launch := start; launch < end; launch++ {
		if f.programs[f.order[launch]].Calls[anchor] > 0 {
			s.bounds = append(s.bounds, launch)
		}
	}
	f.work += end - start
	last, lead := s.bounds[len(s.bounds)-1], 0
	for s.bounds[0]-lead > start && s.bounds[1]-lead-1 > s.bounds[0] && f.sharePlace(s.bounds[0]-lead-1, s.bounds[1]-lead-1) {
		lead++
	}
	for i := len(s.bounds) - 1; i > 0; i-- {
		s.bounds[i] = max(s.bounds[i]-lead, s.bounds[i-1]+1)
	}
	s.bounds[0] -= lead

	seen := f.placesOf(s.bounds[0], last+1)
	last++
	for last < end && f.hasPlace(last, func(place int) bool { return seen[place] }) {
		last++
	}
	s.bounds = append(s.bounds, last)
	return s
}

func (f *folder) hasPlace(launch int, wanted func(place int) bool) bool {
	for place := range f.programs[f.order[launch]].Calls {
		if wanted(place) {
			return true
		}
	}
	return false
}

func (f *folder) sharePlace(a, b int) bool {
	return f.hasPlace(a, func(place int) bool { return f.programs[f.order[b]].Calls[place] > 0 })
}

func (f *folder) placesOf(start, end int) map[int]bool {
	places := map[int]bool{}
	for program := range f.countPrograms(start, end) {
		f.work += len(f.programs[program].Calls)
		for place := range f.programs[program].Calls {
			places[place] = true
		}
	}
	return places
}

// kindsOf returns the first round of each kind, with bounds among the launches that are given.
func (f *folder) kindsOf(s split) (kinds []Round) {
	index := map[uint64]int{}
	for round := range s.rounds() {
		start, end := s.bounds[round], s.bounds[round+1]
		var hash uint64
		for _, program := range f.order[start:end] {
			hash = ir.SplitMix(hash, uint64(program)+1)
		}
		if _, known := index[hash]; !known {
			index[hash] = len(kinds)
			kinds = append(kinds, Round{Start: start, End: end, Number: round + 1})
		}
		kinds[index[hash]].Count++
	}
	return kinds
}

func (f *folder) opsOf(start, end int) (ops int) {
	for _, program := range f.order[start:end] {
		ops += f.ops[program]
	}
	return ops
}

// isLoop reports whether two thirds of the launches are at places that nine rounds in ten have. Rounds that mostly have
// places of their own are no loop, but the layers of a model with something between them.
func (f *folder) isLoop(s split) bool {
	start, end := s.bounds[0], s.bounds[s.rounds()]
	if f.opsOf(start, end) < minOps {
		return false
	}
	kinds, roundsWith := f.kindsOf(s), map[int]int{}
	for _, kind := range kinds {
		for place := range f.placesOf(kind.Start, kind.End) {
			roundsWith[place] += kind.Count
		}
	}
	isCommon := func(place int) bool { return 10*roundsWith[place] >= 9*s.rounds() }
	isOwn := func(place int) bool { return roundsWith[place] == 1 }
	common, singular := 0, 0
	for _, kind := range kinds {
		hasOwn := false
		for launch := kind.Start; launch < kind.End; launch++ {
			if f.hasPlace(launch, isCommon) {
				common += kind.Count
			}
			hasOwn = hasOwn || kind.Count == 1 && f.hasPlace(launch, isOwn)
		}
		if hasOwn {
			singular++
		}
	}
	// The first round may share its launch with what comes before the loop, and the last with what comes after.
	return 3*common >= 2*(end-start) && (singular <= s.rounds()/2 || singular == 2 && s.rounds() == 3)
}

// equalRuns returns the runs of rounds that launch the same programs. Other work may follow a run's last round before the anchor comes again.
func (f *folder) equalRuns(s split) (runs []split) {
	for round := 0; round < s.rounds(); {
		first := f.order[s.bounds[round]:s.bounds[round+1]]
		run := split{anchor: s.anchor, bounds: []int{s.bounds[round], s.bounds[round+1]}}
		for round++; round < s.rounds() && s.bounds[round] == run.bounds[run.rounds()]; round++ {
			next := f.order[s.bounds[round]:s.bounds[round+1]]
			if !slices.Equal(first, next[:min(len(next), len(first))]) {
				break
			}
			run.bounds = append(run.bounds, s.bounds[round]+len(first))
		}
		if run.rounds() > 1 && f.opsOf(run.bounds[0], run.bounds[run.rounds()]) >= minOps {
			runs = append(runs, run)
		}
	}
	return runs
}

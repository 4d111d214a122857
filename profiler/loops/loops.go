// Package loops finds the loops in a cell's launches, and chooses the launches that stand for all.
//
// A place is one op at one line, in one module and from one chain of callers. In a loop of n rounds most places
// are met in n launches. The earliest such place is the loop's anchor, and the launches are split where it comes
// round. That is a loop if most of its launches are at places that nearly every round has.
//
// So rounds need not be equal. The first may set up an optimiser, the last may have a smaller batch, and
// some may also evaluate the model. Rounds that launch the same programs are of one kind, and the first of
// each kind is kept. Loops within it are then found in the same way.
package loops

import (
	"cmp"
	"maps"
	"slices"
)

// Program is what matters of something that is launched.
type Program struct {
	// Calls counts its ops at each place.
	Calls map[int]int
	// Launches counts them in the whole cell, which may be more than Fold is given.
	Launches int
}

// Loop is a stretch of launches that repeats.
type Loop struct {
	Rounds int `json:"rounds"`
	// Kinds has the first round of each kind, in order. Of many kinds, those that bring nothing new are left out.
	Kinds []Round `json:"kinds"`
	// Typical is the index of the commonest kind.
	Typical int `json:"typical"`
}

// Round is the first of a loop's rounds that launch the same programs.
type Round struct {
	// Start and End index the launches that are kept. End is the first that it does not have.
	Start int `json:"start"`
	End   int `json:"end"`
	// Number counts from 1, and Count says how many rounds are of its kind.
	Number int `json:"number"`
	Count  int `json:"count"`
	// Loops are those within it.
	Loops []Loop `json:"loops,omitempty"`
}

// Start returns the first of the loop's launches.
func (l Loop) Start() int { return l.Kinds[0].Start }

// End returns the first launch after it.
func (l Loop) End() int { return l.Kinds[len(l.Kinds)-1].End }

const (
	// minOps is the fewest that are worth folding.
	minOps = 8
	// maxCounts and maxAnchors bound the numbers of rounds that are tried for a stretch, and the anchors for each.
	maxCounts, maxAnchors = 6, 8
	// maxWork bounds the launches and places that are looked at. After that no more loops are found.
	maxWork = 1 << 23
	// fewKinds of a loop's rounds are kept even if they only launch the same programs in another order.
	fewKinds = 16
	// Once maxVariedOps are kept, a kind of round is kept only for a new place, and no longer for new
	// shapes. Once maxKeptOps are, any launch is kept only for a new program.
	maxVariedOps, maxKeptOps = 20_000, 100_000
)

// A folder goes through the launches from first to last.
type folder struct {
	order    []int32
	programs []Program
	// ops counts each program's, and given its launches in order.
	ops, given []int
	work       int

	kept        []int
	keptOps     int
	keptProgram []bool
	keptPlace   map[int]bool
}

// Fold takes the program of each launch. It returns the launches to keep, and the loops among those.
func Fold(order []int32, programs []Program) (kept []int, loops []Loop) {
	f := &folder{
		order: order, programs: programs, ops: make([]int, len(programs)), given: make([]int, len(programs)),
		keptProgram: make([]bool, len(programs)), keptPlace: map[int]bool{},
	}
	for i, p := range programs {
		for _, calls := range p.Calls {
			f.ops[i] += calls
		}
	}
	for _, program := range order {
		f.given[program]++
	}
	loops = f.fold(0, len(order))
	return f.kept, loops
}

func (f *folder) fold(start, end int) (loops []Loop) {
	for found := f.find(start, end); len(found) > 0; found = f.find(start, end) {
		for _, s := range found {
			loops = append(loops, f.fold(start, s.bounds[0])...)
			if l := f.keepLoop(s); len(l.Kinds) > 0 {
				loops = append(loops, l)
			}
			start = s.bounds[len(s.bounds)-1]
		}
	}
	for launch := start; launch < end; launch++ {
		f.keep(launch)
	}
	return loops
}

func (f *folder) keep(launch int) {
	program := f.order[launch]
	if f.keptProgram[program] && f.keptOps >= maxKeptOps {
		return
	}
	if !f.keptProgram[program] {
		for place := range f.programs[program].Calls {
			f.keptPlace[place] = true
		}
	}
	f.kept = append(f.kept, launch)
	f.keptOps += f.ops[program]
	f.keptProgram[program] = true
}

func (f *folder) keepLoop(s split) Loop {
	kinds := f.kindsOf(s)
	// Of kinds that are as common, the first round's is the least likely to be typical.
	typical := slices.MaxFunc(kinds, func(a, b Round) int {
		return cmp.Or(cmp.Compare(a.Count, b.Count), cmp.Compare(min(a.Number, 2), min(b.Number, 2)))
	})
	l := Loop{Rounds: f.roundsOf(s, typical)}
	for _, kind := range kinds {
		isTypical, hasRoom := kind.Number == typical.Number, len(l.Kinds) < fewKinds && f.keptOps < maxKeptOps
		if !isTypical && !hasRoom && !f.bringsNews(kind) {
			continue
		}
		start := len(f.kept)
		kind.Loops = f.fold(kind.Start, kind.End)
		kind.Start, kind.End = start, len(f.kept)
		if kind.Start == kind.End {
			continue
		}
		if isTypical {
			l.Typical = len(l.Kinds)
			kind.Count += max(l.Rounds-s.rounds(), 0)
		}
		l.Kinds = append(l.Kinds, kind)
	}
	return l
}

func (f *folder) bringsNews(kind Round) bool {
	for _, program := range f.order[kind.Start:kind.End] {
		if f.keptProgram[program] {
			continue
		}
		for place := range f.programs[program].Calls {
			if f.keptOps < maxVariedOps || !f.keptPlace[place] {
				return true
			}
		}
	}
	return false
}

// roundsOf counts a loop's rounds by its anchor's calls, since one launch may hold several rounds,
// and since the launches of a long loop's later rounds are not given.
func (f *folder) roundsOf(s split, typical Round) int {
	calls, each := 0, 0
	for program, launches := range f.countPrograms(s.bounds[0], s.bounds[s.rounds()]) {
		if launches == f.given[program] {
			launches = f.programs[program].Launches
		}
		calls += launches * f.programs[program].Calls[s.anchor]
	}
	for _, program := range f.order[typical.Start:typical.End] {
		each += f.programs[program].Calls[s.anchor]
	}
	if calls%each != 0 {
		return s.rounds()
	}
	return max(calls/each, s.rounds())
}

func (f *folder) countPrograms(start, end int) map[int32]int {
	counts := map[int32]int{}
	for _, program := range f.order[start:end] {
		counts[program]++
	}
	f.work += end - start
	return counts
}

// An anchor is a place, with the number of launches of a stretch that have it, and the first of those.
type anchor struct{ place, launches, first int }

// anchorsOf returns the places that come more than once, in a list for each number of launches. The
// number that most places have comes first, and each list is in order of time.
func (f *folder) anchorsOf(start, end int) [][]anchor {
	counts, byPlace := f.countPrograms(start, end), map[int]anchor{}
	for launch := start; len(counts) > 0; launch++ {
		program := f.order[launch]
		launches, fresh := counts[program]
		if !fresh {
			continue
		}
		delete(counts, program)
		f.work += len(f.programs[program].Calls)
		for place := range f.programs[program].Calls {
			a, known := byPlace[place]
			if !known {
				a = anchor{place: place, first: launch}
			}
			a.launches += launches
			byPlace[place] = a
		}
	}
	byCount := map[int][]anchor{}
	for _, a := range byPlace {
		if a.launches > 1 {
			byCount[a.launches] = append(byCount[a.launches], a)
		}
	}
	lists := slices.SortedFunc(maps.Values(byCount), func(a, b []anchor) int {
		return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a[0].launches, b[0].launches))
	})
	lists = lists[:min(len(lists), maxCounts)]
	for _, list := range lists {
		slices.SortFunc(list, func(a, b anchor) int { return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(a.place, b.place)) })
	}
	return lists
}

// find returns some of the loops of a stretch, in order. If no anchor's rounds are alike enough as a
// whole, it settles for the runs of equal rounds of the likeliest anchor that has any.
func (f *folder) find(start, end int) (runs []split) {
	if end-start < 2 || f.work > maxWork {
		return nil
	}
	for _, anchors := range f.anchorsOf(start, end) {
		tried, next := 0, start
		for _, a := range anchors {
			if a.first < next || tried == maxAnchors {
				continue
			}
			s := f.splitAt(a.place, start, end)
			if f.isLoop(s) {
				return []split{s}
			}
			if runs == nil {
				runs = f.equalRuns(s)
			}
			tried, next = tried+1, s.bounds[1]
		}
	}
	return runs
}

package advice

// A long cell is nearly always a loop. This file finds that loop, and cuts the program after the first few of
// its steps. The rest of the cell is taken to be more of the later ones among those: as many as make up the
// calls that the cell went on to make, which are counted even after its record is full.

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/units"
)

const (
	// excerptOps is about how many ops a replay has, unless the cell has no loop or its steps are long.
	excerptOps = 2000
	// leastSteps is how many of a loop's steps are replayed, if the record has them. The first two may
	// make an optimiser's state, and trace a function.
	leastSteps = 3
)

// An excerpt is the part of a cell that is replayed.
type excerpt struct {
	replay.Program
	ops    int
	stride stride
	// steps is about how many its loop took in the cell, or 0.
	steps float64
	// covers says what it has of the cell. lowerBound is set if that is less than one step.
	covers     string
	lowerBound bool
	// finishesLoop is set if the figures are extended over steps that a refused loop never reached.
	finishesLoop bool
}

// A stride is some whole steps of a loop. It is zero if there is no loop.
type stride struct {
	// from and to are indices of the program's steps, and steps counts the loop's.
	from, to, steps int
	// repeats is how many more strides the cell made.
	repeats float64
}

// opsBefore counts the ops before each step, and lastly before the end.
func opsBefore(steps []replay.Step) []int {
	counts := make([]int, len(steps)+1)
	for i, step := range steps {
		counts[i+1] = counts[i]
		if step.Kind == record.Op || step.Kind == record.Write {
			counts[i+1]++
		}
	}
	return counts
}

// excerptsOf lists what could be replayed of a cell, best first.
func (s *study) excerptsOf(whole replay.Program) []excerpt {
	ops := opsBefore(whole.Steps)
	e := excerpt{Program: whole, ops: ops[len(whole.Steps)], covers: "The replay has the whole cell."}
	starts := loopStarts(whole.Steps, ops)
	if s.recording.Unfinished && s.awaitsBackward(whole.Steps) { // so any loop is over a model's layers
		starts = nil
	}
	finished := len(starts) - 1
	replayed := min(leastSteps, finished)
	for replayed < finished && ops[starts[replayed+1]] <= excerptOps {
		replayed++
	}
	isShort := !whole.Cut && (e.ops <= excerptOps*3/2 || replayed+1 >= finished)
	switch {
	case replayed >= 2 && !isShort:
		return s.withLoopFinished([]excerpt{s.firstSteps(whole, starts[:replayed+1], ops)}, starts, replayed)
	case whole.Cut:
		e.covers = fmt.Sprintf("The replay has only the cell's first %s, in which it finds no loop.", units.Count(e.ops, "op"))
	case s.recording.Unfinished:
		if finished >= 2 {
			e.stride, e.steps = strideOf(starts), float64(finished)
		}
		return s.withLoopFinished(s.completed(e, starts), starts, finished+1)
	}
	return []excerpt{e}
}

// withLoopFinished puts before some excerpts of a refused loop one that is extended to all its steps, if the
// source says how many those are. The first excerpt has replayed so many.
func (s *study) withLoopFinished(excerpts []excerpt, starts []int, replayed int) []excerpt {
	e := excerpts[0]
	if !s.recording.Unfinished || e.stride.steps == 0 {
		return excerpts
	}
	at := e.Steps[starts[0]].At
	all := s.sources.Times(s.recording.Cell, at)
	if all < len(starts) {
		return excerpts
	}
	e.finishesLoop, e.steps = true, float64(all)
	e.stride.repeats = float64(all-replayed) / float64(e.stride.steps)
	e.covers = fmt.Sprintf("The replay has the first %s of the loop at %v, and its figures are extended to all %s that the cell would have made.",
		units.Count(replayed, "step"), at, units.Count(all, ""))
	return append([]excerpt{e}, excerpts...)
}

// strideOf returns the later half of some steps, or as many tens of them as that has, since a loop may do something every tenth.
func strideOf(starts []int) stride {
	last := len(starts) - 1
	steps := last / 2
	if steps > 10 {
		steps -= steps % 10
	}
	return stride{from: starts[last-steps], to: starts[last], steps: steps}
}

func (s *study) firstSteps(whole replay.Program, starts, ops []int) excerpt {
	replayed := len(starts) - 1
	e := excerpt{Program: whole, stride: strideOf(starts), ops: ops[starts[replayed]]}
	from, to := whole.Steps[e.stride.from].Calls, whole.Steps[e.stride.to].Calls
	e.stride.repeats = float64(s.recording.Calls-to) / float64(max(to-from, 1))
	e.steps = float64(replayed) + e.stride.repeats*float64(e.stride.steps)
	e.Steps = slices.Clip(whole.Steps[:e.stride.to])
	e.covers = fmt.Sprintf("The replay has the first %s of the loop at %v, and its figures are extended to all of about %s.",
		units.Count(replayed, "step"), whole.Steps[starts[0]].At, units.Count(int(e.steps+0.5), ""))
	return e
}

// loopStarts returns the index at which each step of the cell's main loop begins, or nil.
//
// Each site that recurs suggests a loop. The main one has steps of equal length that cover most of the ops.
// Of nested loops it is the outer, if three of its steps are not too long to replay. It has one
// step for each backward pass at most, so that a replay does not end inside a forward pass.
func loopStarts(steps []replay.Step, ops []int) (best []int) {
	var visits groups[*record.Site, int]
	passes, depth := 0, 0
	for i, step := range steps {
		if takesGradient(step) {
			passes++
		}
		if step.Kind.Ends() {
			depth--
		} else if depth == 0 && (step.Kind.IsCall() || step.Kind == record.EnterModule) {
			visits.add(step.Site, i)
		}
		if step.Kind.Begins() {
			depth++
		}
	}
	type loop struct {
		starts          []int
		length, covered int
	}
	var loops []loop
	most := 0
	for _, starts := range visits.all {
		if len(starts) < 2 || passes > 0 && len(starts) > passes+1 {
			continue
		}
		l := loop{starts: starts}
		l.length, l.covered = usualLength(starts, ops)
		loops, most = append(loops, l), max(most, l.covered)
	}
	bestLength := 0
	for _, l := range loops {
		isOuter := l.length > bestLength*3/2 && leastSteps*l.length <= 4*excerptOps && len(l.starts) > leastSteps
		if l.covered*10 >= most*8 && l.length > 0 && (best == nil || isOuter || leastSteps*bestLength > 4*excerptOps && l.length < bestLength*2/3) {
			best, bestLength = l.starts, l.length
		}
	}
	return best
}

// usualLength returns the median of the ops between some starts, and how many are in steps of about that length.
func usualLength(starts, ops []int) (median, covered int) {
	var lengths []int
	for i := range len(starts) - 1 {
		lengths = append(lengths, ops[starts[i+1]]-ops[starts[i]])
	}
	median = slices.Sorted(slices.Values(lengths))[(len(lengths)-1)/2]
	for _, length := range lengths {
		if length <= median*3/2 {
			covered += length
		}
	}
	return median, covered + min(ops[len(ops)-1]-ops[starts[len(starts)-1]], median)
}

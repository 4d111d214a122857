package hbm

// The history is bounded by merging neighbouring steps into their highest. A refund can
// only start at an open account's last use, so no merge crosses one, and refunds stay exact.
// Nor does one cross the grid that reports show, which depends on the count of steps alone.

import (
	"math/bits"
	"slices"
	"sort"
	"time"

	"github.com/gotpu/gotpu/internal/source"
)

// Cause is what the ledger keeps of a step for its caller.
type Cause struct {
	Time time.Duration
	At   *source.Pos
	// Program numbers the launch's program from 1, and Node is its kernel that takes most.
	Program, Node int32
}

// Point stands for the steps after the previous point's Last, up to its own.
type Point struct {
	// Step is the first of them at which High bytes were in use.
	Step, Last int64
	// Low is the least that was in use as one of them began.
	High, Low int64
	Cause
}

// MaxPeriods is how many periods a ledger remembers.
const MaxPeriods = 1000

// pointsAt gives how many points a period has, once so many others have begun.
func pointsAt(age int) int64 {
	switch {
	case age < 4:
		return 512
	case age < 16:
		return 128
	case age < 64:
		return 16
	}
	return 2
}

// Restart begins a period, such as a cell, with a step of what is in use.
func (l *Ledger) Restart(cause Cause) {
	l.starts = append(l.starts, l.now+1)
	if len(l.starts) > MaxPeriods {
		l.starts = l.starts[1:]
		l.history = l.history[l.search(l.starts[0]):]
	}
	l.Step(0, cause)
}

// squareOf gives the first step of the square of the grid that a step is in, for a period of
// that age. A square's width only ever doubles, so a later grid splits no point.
func squareOf(step, start, end int64, age int) int64 {
	width := int64(1) << bits.Len64(uint64((end-start)/pointsAt(age)))
	return step - (step-start)&(width-1)
}

func (l *Ledger) noteRecord(high int64) {
	if r, square := &l.record, squareOf(l.now, l.starts[len(l.starts)-1], l.now, 0); square != r.square || high > r.high {
		r.step, r.square, r.high = l.now, square, high
	}
}

// MayShow reports whether any step from that one on can come to be a point's Step.
func (l *Ledger) MayShow(from int64) bool { return from <= l.record.step }

// search returns the index of the point that covers a step.
func (l *Ledger) search(step int64) int {
	return sort.Search(len(l.history), func(i int) bool { return l.history[i].Last >= step })
}

// Peak is the most that was in use in the latest period.
func (l *Ledger) Peak() int64 {
	peak, _ := l.Period(0)
	return peak
}

// Period returns the most that was in use in the period that so many others have followed, and what
// the next one began with. For the latest, that is what is in use now.
func (l *Ledger) Period(age int) (peak, end int64) {
	i := len(l.starts) - 1 - age
	if i < 0 {
		return 0, 0
	}
	next, end := len(l.history), l.live
	if age > 0 {
		next = l.search(l.starts[i+1])
		end = l.history[next].Low
	}
	for _, p := range l.history[l.search(l.starts[i]):next] {
		peak = max(peak, p.High)
	}
	return peak, end
}

// Points returns the history on its grid. No point covers steps of two periods.
func (l *Ledger) Points() []Point { return l.merge(nil, nil) }

// roomFor is how long the history may get before it is worth compacting.
func (l *Ledger) roomFor() int { return 2*l.compacted + len(l.accounts) + 1024 }

func (l *Ledger) compact() {
	uses := make([]int64, len(l.accounts))
	for i, a := range l.accounts {
		uses[i] = a.lastUse
	}
	slices.Sort(uses)
	l.history = l.merge(l.history[:0], uses)
	l.compacted = len(l.history)
	if cap(l.history) > 2*l.roomFor() {
		l.history = slices.Clone(l.history)
	}
}

// merge appends the history to merged, joining the points in each square of the grid
// that have none of the ascending steps apart between them.
func (l *Ledger) merge(merged []Point, apart []int64) []Point {
	rest := l.history
	for i, start := range l.starts {
		end := l.now
		if i+1 < len(l.starts) {
			end = l.starts[i+1] - 1
		}
		square := int64(-1)
		for ; len(rest) > 0 && rest[0].Last <= end; rest = rest[1:] {
			p := rest[0]
			if own := squareOf(p.Last, start, end, len(l.starts)-1-i); own != square {
				merged = append(merged, p)
				square = own
				continue
			}
			last := &merged[len(merged)-1]
			for len(apart) > 0 && apart[0] < last.Last {
				apart = apart[1:]
			}
			if len(apart) > 0 && apart[0] == last.Last {
				merged = append(merged, p)
				continue
			}
			low := min(last.Low, p.Low)
			if p.High > last.High {
				*last = p
			}
			last.Last, last.Low = p.Last, low
		}
	}
	return merged
}

// Landmarks returns, ascending, the steps that can still come to be a point's Step, and
// those of them that can come to be a period's peak. A refund takes no more from a step
// than from a later one, so a peak is higher than all before it in its period.
func (l *Ledger) Landmarks() (points, peaks []int64) {
	l.compact()
	starts, high := l.starts, int64(-1)
	for _, p := range l.history {
		for len(starts) > 0 && starts[0] <= p.Step {
			starts, high = starts[1:], -1
		}
		points = append(points, p.Step)
		if p.High > high {
			peaks = append(peaks, p.Step)
			high = p.High
		}
	}
	return points, peaks
}

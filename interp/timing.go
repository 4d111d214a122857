package interp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/profiler"
)

// A cellMagic is a call of one that takes the rest of its cell.
type cellMagic struct {
	cell.Part
	arguments []string
	rest      []cell.Part
	// report shows or prints one.
	report func(any)
}

// stopwatch returns a function that gives the seconds since, less those spent in compiling
// Go and in showing values, which are the session's work and not the code's.
func (s *Session) stopwatch() func() float64 {
	start, before := time.Now(), s.overhead.Load()
	return func() float64 { return max(time.Since(start)-time.Duration(s.overhead.Load()-before), 0).Seconds() }
}

// untimed keeps the time since start off every stopwatch.
func (s *Session) untimed(start time.Time) { s.overhead.Add(int64(time.Since(start))) }

func (s *Session) timeOnce(ctx context.Context, m cellMagic) *Error {
	meter, seconds := profiler.StartMeter(), s.stopwatch()
	if err := s.runInTurn(ctx, m.rest); err != nil {
		return err
	}
	elapsed := seconds()
	r := profiler.Timing{Status: profiler.ReadStatus(), Effort: meter.Read()}
	if r.Seconds = elapsed; r.Launches > 0 {
		r.Mode = profiler.ReadProfile(0, 0).Mode
	}
	m.report(r)
	return nil
}

func (s *Session) profile(ctx context.Context, m cellMagic) *Error {
	meter := profiler.StartMeter()
	err := s.runInTurn(ctx, m.rest)
	// What ran up to an interrupt is just what somebody who lost patience wants to see.
	if err == nil || err.Kind == "Interrupted" {
		m.report(meter.Profile())
	}
	return err
}

// repeatable runs the magics above the code in the rest of a cell, compiles that code for f
// to run as often as it likes, and then runs the magics below it.
func (s *Session) repeatable(ctx context.Context, m cellMagic, f func(c *compiled) *Error) *Error {
	isCode := func(p cell.Part) bool { return p.Magic == "" }
	i := slices.IndexFunc(m.rest, isCode)
	switch {
	case i < 0:
		return magicError(m.Part, errors.New("the code goes on the lines below it"))
	case slices.ContainsFunc(m.rest[i+1:], isCode):
		return magicError(m.rest[i+1], fmt.Errorf("the code below %s runs as one piece, so a magic goes above or below it", m.Magic))
	}
	if j := slices.IndexFunc(m.rest, isCellMagic); j >= 0 {
		return magicError(m.rest[j], fmt.Errorf("it cannot go below %s, only above", m.Magic))
	}
	if err := s.runInTurn(ctx, m.rest[:i]); err != nil {
		return err
	}
	c, err := s.compile(ctx, m.rest[i])
	if err == nil {
		err = f(c)
	}
	if err != nil {
		return err
	}
	return s.runInTurn(ctx, m.rest[i+1:])
}

// quietly runs f, and drops what it prints and shows.
func (s *Session) quietly(f func()) {
	s.streams.send(func(Output) {})
	s.quiet.Store(true)
	defer s.streams.redirect(s.streams.redirect(nil))
	defer s.streams.send(func(Output) {})
	defer s.quiet.Store(false)
	f()
}

// Left to itself, %%timeit makes enough runs to fill a second.
const (
	fewestRuns, mostRuns = 3, 1000
	timeitSeconds        = 1
	maxRuns              = 1_000_000
)

func (s *Session) timeMany(ctx context.Context, m cellMagic) *Error {
	fewest, most := fewestRuns, mostRuns
	if len(m.arguments) > 0 {
		n, err := strconv.Atoi(m.arguments[len(m.arguments)-1])
		if len(m.arguments) != 2 || m.arguments[0] != "-n" || err != nil || n < 1 || n > maxRuns {
			return magicError(m.Part, errors.New("the form is %%timeit [-n RUNS] [--json], with from 1 to 1,000,000 runs and the code on the lines below"))
		}
		fewest, most = n, n
	}
	return s.repeatable(ctx, m, func(c *compiled) (err *Error) {
		var r profiler.Repeats
		first := s.stopwatch()
		if err = s.runOnce(ctx, c); err != nil {
			return err
		}
		r.FirstSeconds = first()
		meter, start := profiler.StartMeter(), time.Now()
		var times []float64
		s.quietly(func() {
			dispatch.BeginCell(c.part.Unit) // one for them all, or they would push every other cell out of the reports
			for err == nil && len(times) < most && (len(times) < fewest || time.Since(start).Seconds() < timeitSeconds) {
				seconds := s.stopwatch()
				_, err = s.perform(ctx, c, s.labelMentioned)
				times = append(times, seconds())
			}
		})
		if s.labelAll(); err != nil {
			return err
		}
		slices.Sort(times)
		n := len(times)
		r.Status, r.Effort, r.Runs = profiler.ReadStatus(), meter.Read(), n
		r.MinSeconds, r.Seconds, r.MaxSeconds = times[0], (times[(n-1)/2]+times[n/2])/2, times[n-1]
		r.Launches, r.Kernels, r.ModelledSeconds = (r.Launches+n/2)/n, (r.Kernels+n/2)/n, r.ModelledSeconds/float64(n)
		m.report(r)
		return nil
	})
}

package trace

// In compiled Go nothing reports what the user's own code reads. So from time to time a call runs the
// function in place of a replay, and its trace is compared with the one that would have been replayed.
// The first such call is the second, which catches state that changes at every call before any result is wrong.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
)

// A checkSchedule picks the calls that check a trace: the 2nd, 4th, 8th and so on, and then one in maxCheckInterval.
type checkSchedule struct {
	// calls counts those since the last check, and interval is how many the next check waits for.
	calls, interval int
	// replayed is set once a result has come from the trace.
	replayed bool
	// differed is set if the trace has replaced one that failed its first check.
	differed bool
	// once is set if the first check is to be the only one.
	once bool
}

const maxCheckInterval = 1024

// CheckOnce spares the trace that is being made all checks but its first. It is for a function that is called
// while nothing else changes the Go state that it reads.
func CheckOnce() { whileTracing(func(tr *tracer) { tr.checks.once = true }) }

// due counts a call, and reports whether it is to check the trace.
func (s *checkSchedule) due() bool {
	s.calls++
	if s.calls < s.interval || s.once && s.interval > 0 {
		return false
	}
	s.calls, s.interval = 0, min(max(2*s.interval, 2), maxCheckInterval)
	return true
}

// check drops a trace, and reports whether the one that this call has made is to take its place.
func (c *cache) check(old, fresh *trace, r *run) bool {
	l := c.l
	defer c.drop(old)
	switch {
	case old.discarded: // another goroutine has checked it meanwhile
		return false
	case fresh.state.Broken() == nil && old.sameAs(fresh, r):
		fresh.checks = old.checks
		fresh.checks.differed = false
		return true
	case !old.checks.replayed && !old.checks.differed:
		// The first call may have set something up.
		fresh.checks.differed = true
		return true
	case old.checks.replayed:
		l.WarnOnce("stale "+l.At.String(), "%v: this compiled function depends on Go data that has changed, and recent calls "+
			"may have used the old values; from now on it is called each time, as if it were not compiled. Pass that data as a tensor, or call Compile again after changing it", l.At)
	default:
		l.WarnOnce("stale "+l.At.String(), "%v: graph break: this compiled function does something else at every call, "+
			"so it is called each time, as if it were not compiled", l.At)
	}
	c.stale = true
	for _, t := range c.traces {
		c.drop(t)
	}
	return false
}

// sameAs reports whether two traces of one signature do the same. The run is other's.
func (t *trace) sameAs(other *trace, r *run) bool {
	sameInput := func(a, b finder) bool {
		x, y := a(r), b(r)
		if slices.Contains(t.constants, x) && slices.Contains(other.constants, y) {
			return x.Equal(y.Type)
		}
		return x == y
	}
	sameWrite := func(a, b write) bool { return a.step == b.step && sameInput(a.find, b.find) }
	sameOutput := func(a, b output) bool {
		return sameResult(a.result, b.result) && (a.find == nil) == (b.find == nil) && (a.find == nil || sameInput(a.find, b.find))
	}
	// The externals come first, since the finders look among them.
	return slices.EqualFunc(t.externals, other.externals, sameExternal) &&
		t.draws == other.draws && t.data == other.data && len(t.varying) == len(other.varying) &&
		t.steps.sameAs(other.steps, sameInput) &&
		slices.EqualFunc(t.writes, other.writes, sameWrite) &&
		slices.EqualFunc(t.outputs, other.outputs, sameOutput) &&
		t.gradientTrace.sameAs(&other.gradientTrace)
}

func (g *gradientTrace) sameAs(other *gradientTrace) bool {
	return slices.Equal(g.tracked, other.tracked) &&
		slices.EqualFunc(g.residuals, other.residuals, func(a, b result) bool { return a.step == b.step }) &&
		slices.EqualFunc(g.gradients, other.gradients, sameResult) &&
		g.backward.sameAs(other.backward, func(finder, finder) bool { return true })
}

func (t tape) sameAs(other tape, sameInput func(a, b finder) bool) bool {
	return slices.EqualFunc(t, other, func(a, b step) bool {
		if a.input != nil || b.input != nil {
			return a.input != nil && b.input != nil && sameInput(a.input, b.input)
		}
		sameNumber := a.number != nil && b.number != nil || a.number == nil && b.number == nil && a.Literal == b.Literal
		samePrimitive := a.Prim == b.Prim && a.Device == b.Device && a.Equal(b.Type) && slices.Equal(a.Attr, b.Attr)
		return sameNumber && samePrimitive && (a.check == nil) == (b.check == nil) && slices.Equal(a.args, b.args)
	})
}

func sameExternal(a, b external) bool {
	return a.t == b.t && a.readsGrad == b.readsGrad && a.setsGrad == b.setsGrad && sameResult(a.grad, b.grad)
}

func sameResult(a, b *result) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.step == b.step && slices.EqualFunc(a.views, b.views, func(v, w core.View) bool {
		return v.Equal(w.Type) && v.First == w.First && slices.Equal(v.Strides, w.Strides)
	})
}

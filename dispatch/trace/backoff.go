package trace

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/guard"
)

// A backoff keeps a function whose traces are never replayed from paying for one at every call.
// A replay resets it.
type backoff struct {
	// outdated counts the calls that found their trace out of date, and unsettled those whose trace could not be kept.
	outdated, unsettled int
	// rest is how many more calls go untraced, out of pause.
	rest, pause int
}

const (
	maxOutdated  = 8
	maxUnsettled = 3
	maxPause     = 64
)

// mayTrace reports whether a call that has no trace is to make one.
func (b *backoff) mayTrace() bool {
	if b.rest == 0 {
		return true
	}
	b.rest--
	return false
}

// settles reports whether the next trace is likely to be replayed.
func (b *backoff) settles() bool { return b.outdated+b.unsettled < maxUnsettled }

func (b *backoff) widen() {
	b.pause = min(max(2*b.pause, 1), maxPause)
	b.rest = b.pause
}

func (b *backoff) noteTraced(l *dispatch.Locked) {
	b.unsettled = 0
	if b.outdated >= maxOutdated {
		l.WarnOnce("traced "+l.At.String(), "%v: this compiled function is traced again at every call, since Go data that it reads keeps changing, "+
			"so it is mostly called as if it were not compiled; pass that data as a tensor, or change a tensor in place", l.At)
		b.widen()
	}
}

func (b *backoff) noteUnsettled(l *dispatch.Locked, cause *guard.Cause) {
	b.unsettled++
	if b.unsettled >= maxUnsettled {
		warnOfBreak(l, cause)
		b.widen()
	}
}

func warnOfBreak(l *dispatch.Locked, cause *guard.Cause) {
	l.WarnOnce("break "+cause.At.String(), "%v: graph break: %s, so the compiled function is called each time, as if it were not compiled", cause.At, cause.Because)
}

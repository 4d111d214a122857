package trace

// This file keeps a function's traces, and drops those that no longer hold. An old trace must not
// keep a replaced model's weights alive.

import (
	"slices"
	"weak"

	"github.com/gotpu/gotpu/dispatch"
)

const (
	maxTraces = 64
	// maxVariants bounds the traces of one signature, which differ in the Go values that they read.
	maxVariants = 4
)

// A cache is the traces of one function in one runtime, whose lock guards it.
type cache struct {
	l *dispatch.Locked
	// traces is never changed in place, and has the most recently made first.
	traces []*trace
	// stale is set once a trace has been found to differ from the function. It is never traced again.
	stale bool
	backoff
	// monitored is set once the function has been traced under a monitor, and runsModules if it then called a module.
	monitored, runsModules bool
}

// monitorDetail tells the runtime's monitor of a call, and returns what that will measure.
func (c *cache) monitorDetail(l *dispatch.Locked) int {
	switch m := l.Monitor(); {
	case m == nil:
		return 0
	case c.monitored && !c.runsModules:
		return m.BeginCompiled(nil)
	default:
		return m.BeginCompiled(weak.Make(c))
	}
}

// caches lists those of a runtime, without keeping them alive.
type caches []weak.Pointer[cache]

func newCache(l *dispatch.Locked) *cache {
	c, all := &cache{l: l}, dispatch.Local[caches](l)
	if len(*all) == cap(*all) {
		all.live()
		*all = slices.Grow(*all, len(*all))
	}
	*all = append(*all, weak.Make(c))
	// A collection may come in the middle of a flush, so this only unlinks the traces, and leaves
	// their constants to that collection.
	l.OnCollect = func() {
		for _, c := range all.live() {
			c.traces = slices.DeleteFunc(slices.Clone(c.traces), (*trace).keepsReplaced)
		}
	}
	return c
}

// live also takes those that have been collected off the list.
func (all *caches) live() (live []*cache) {
	*all = slices.DeleteFunc(*all, func(pointer weak.Pointer[cache]) bool {
		c := pointer.Value()
		if c != nil {
			live = append(live, c)
		}
		return c == nil
	})
	return live
}

func (c *cache) add(t *trace) {
	c.traces = append([]*trace{t}, c.traces...)
	if len(c.traces) > maxTraces {
		c.drop(c.traces[maxTraces])
	}
}

func (c *cache) drop(t *trace) {
	if i := slices.Index(c.traces, t); i >= 0 {
		c.traces = slices.Delete(slices.Clone(c.traces), i, i+1)
		t.discard(c.l)
	}
}

// find returns the trace that holds for these arguments, or nil. It drops those that are of no more use.
// The caller must not hold the lock, since guards may run the user's code.
func (c *cache) find(op string, traces []*trace, args []*dispatch.Handle, detail int) (*trace, *run) {
	variants, outdated := 0, false
	for _, t := range traces {
		var r *run
		var alive, hasConstants bool
		dispatch.With(op, func(l *dispatch.Locked) {
			r, alive = t.bind(l, args, detail)
			hasConstants = len(t.constants) > 0
		})
		switch {
		case !alive:
		case r == nil:
			continue
		case !t.state.ValuesHold():
			// A flag may well change back, as between training and evaluation, so a cheap trace is kept.
			variants++
			outdated = true
			if variants < maxVariants && !hasConstants && t.state.ReferencesHold() {
				continue
			}
		case t.conditionsHold() && allHold(t.choices):
			return t, r
		}
		outdated = true
		dispatch.With(op, func(*dispatch.Locked) { c.drop(t) })
	}
	if outdated {
		dispatch.With(op, func(*dispatch.Locked) { c.outdated++ })
	}
	return nil, nil
}

// dropOutdated drops the traces, of every signature, that may be all that keeps some old weights alive.
func (c *cache) dropOutdated() {
	var traces []*trace
	dispatch.With("", func(*dispatch.Locked) { traces = c.traces })
	for _, t := range traces {
		holds := t.conditionsHold()
		dispatch.With("", func(*dispatch.Locked) {
			if !holds || t.keepsReplaced() {
				c.drop(t)
			}
		})
	}
}

// DropOutdated lets go of what compiled functions keep of replaced models. No other goroutine
// may be writing the user's data.
func DropOutdated() {
	var live []*cache
	dispatch.With("", func(l *dispatch.Locked) { live = dispatch.Local[caches](l).live() })
	for _, c := range live {
		c.dropOutdated()
	}
}

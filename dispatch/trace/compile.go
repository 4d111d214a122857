// Package trace is Compile: it records what a function does, and replays that in place of later calls.
//
// A compiled function runs for real while a tracer records its primitives on a tape. A later call records
// the tape again, and skips the ops. A replay is right only if the function would do the same again, and
// would do nothing else. So each trace has guards on the Go state that the function used, and a function
// that has an effect outside tensors is called each time. That is a graph break.
//
// Under a host, such as the interpreter, every access to Go state is reported. In compiled Go only gotpu's
// own types report theirs, and traces are checked by running the function again at widening intervals.
package trace

import (
	"slices"
	"sync/atomic"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
)

type function = func([]*dispatch.Handle) []*dispatch.Handle

// Compiled is a function and its traces.
type Compiled struct {
	f function
	// cache belongs to the runtime that has last called the function.
	cache atomic.Pointer[cache]
}

// Compile returns f in a form that traces it once for each signature.
func Compile(f func([]*dispatch.Handle) []*dispatch.Handle) *Compiled { return &Compiled{f: f} }

// Call runs the function, or what it did when it was traced.
func (c *Compiled) Call(args []*dispatch.Handle) []*dispatch.Handle { return c.call("Call", args, nil) }

// An action is what one call of a compiled function does.
type action int

const (
	callPlainly action = iota
	recordTrace
	replayTrace
)

// traceable reports whether the caller is somewhere that a function can be traced or replayed.
func traceable(l *dispatch.Locked) bool {
	return !l.DebugMode && l.Tracer == nil && l.Region == nil && l.Blocks == nil
}

// call also fills in an export, if it is given one and has a trace.
func (c *Compiled) call(op string, args []*dispatch.Handle, x *Export) (results []*dispatch.Handle) {
	var known *cache
	var traces []*trace
	plain, detail := false, 0
	dispatch.With(op, func(l *dispatch.Locked) {
		known = c.cacheFor(l)
		if known.stale && x != nil {
			fault.Fail("the function depends on Go state that has changed, so there is no one graph to export")
		}
		plain = known.stale || !traceable(l)
		traces = known.traces
		if !plain && x == nil { // since what is exported measures nothing
			detail = known.monitorDetail(l)
		}
	})
	if plain {
		return c.f(slices.Clone(args))
	}
	t, r := known.find(op, traces, args, detail)
	var chosen action
	dispatch.With(op, func(l *dispatch.Locked) { chosen = known.choose(l, t, x != nil) })
	switch chosen {
	case recordTrace:
		dispatch.AsCompiledCall(op, false, func() { results = known.record(op, c.f, args, detail, t) })
	case replayTrace:
		defer known.l.Runtime().Lock(t.endReplay)
		dispatch.AsCompiledCall(op, true, func() { results = known.replay(op, t, r, args, x) })
	default:
		results = c.f(slices.Clone(args))
	}
	return results
}

func (c *Compiled) cacheFor(l *dispatch.Locked) *cache {
	if known := c.cache.Load(); known != nil && known.l == l {
		return known
	}
	fresh := newCache(l)
	c.cache.Store(fresh)
	return fresh
}

// choose is given the trace that holds for a call, or nil.
func (c *cache) choose(l *dispatch.Locked, t *trace, exporting bool) action {
	switch {
	case t == nil && (exporting || c.mayTrace()):
		return recordTrace
	case t == nil:
		return callPlainly
	case t.state.Broken() != nil && exporting:
		fault.Fail("the function has a graph break at %v, since %s", t.state.Broken().At, t.state.Broken().Because)
	case t.state.Broken() != nil || t.discarded && !exporting: // as it is when another goroutine has just checked it
		return callPlainly
	case !exporting && l.Host() == nil && t.checks.due():
		return recordTrace
	case t.discarded:
		fault.Fail("another goroutine has changed what the function uses")
	}
	t.replaying++
	return replayTrace
}

func (c *cache) replay(op string, t *trace, r *run, args []*dispatch.Handle, x *Export) (results []*dispatch.Handle) {
	for _, f := range t.varying {
		r.numbers = append(r.numbers, f()...)
	}
	dispatch.With(op, func(l *dispatch.Locked) {
		if again, _ := t.match(l, args, t.setting.detail); again == nil {
			fault.Fail("another goroutine has changed what the function uses")
		}
		l.CallRoutine(t.routine, args)
		c.backoff = backoff{}
		t.checks.replayed = true
		results = t.play(l, r, x)
	})
	return results
}

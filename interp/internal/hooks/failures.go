package hooks

// This file keeps track of the failures that no panic carries to the end of a cell: errors that
// package fmt has swallowed, an error that a cell ends with, and what ends other goroutines.

import (
	"time"

	"github.com/gotpu/gotpu/dispatch"
)

// A swallowedError is a tensor's error that compiled code has met, and could not pass on.
type swallowedError struct {
	err *dispatch.Error
	// depth is that of the call which entered the compiled code. In a deeper one, such as another
	// String method, the error would only be swallowed again.
	depth int
}

// Swallowed has err raised on the calling goroutine, once compiled code returns to the user's.
func (rt *Runtime) Swallowed(err *dispatch.Error) {
	if t := rt.find(); t != nil {
		t.swallow(err)
	}
}

func (t *Thread) swallow(err *dispatch.Error) {
	if t.swallowed == nil {
		t.setSwallowed(&swallowedError{err: err, depth: t.depth})
	}
}

func (t *Thread) setSwallowed(s *swallowedError) {
	t.rt.mu.Lock()
	defer t.rt.mu.Unlock()
	t.swallowed = s
	t.publish()
}

func (t *Thread) raiseSwallowed() {
	if s := t.swallowed; s != nil && t.depth <= s.depth {
		t.setSwallowed(nil)
		panic(s.err)
	}
}

// Format calls f, which turns values into text. If a tensor fails meanwhile, in its own String
// method or in one of the user's, Format panics with that error, which package fmt would not.
func (rt *Runtime) Format(f func()) {
	t := rt.find()
	if t == nil {
		f()
		return
	}
	outer := t.formatting
	defer func() { t.formatting = outer }()
	t.formatting = t.top
	f()
	t.raiseSwallowed()
}

// EndWithError makes the calling goroutine's cell fail, once it has run its deferred calls.
func (rt *Runtime) EndWithError(err error) {
	message := rt.sprint(err)
	rt.within(func(t *Thread) {
		t.result = &Panic{Value: err, Kind: Errored, Message: message, Trace: t.stack()}
	})
}

// failed deals with what ended a goroutine other than the cell's own.
func (r *Run) failed(p *Panic) {
	if p != nil && p.stopped {
		p = p.Then
	}
	if p == nil {
		return
	}
	r.rt.mu.Lock()
	endsRun := r.rt.active == r && r.reason == nil && (r.program || p.Kind == Exited)
	r.failure = p
	if !endsRun && r.rt.failure == nil {
		r.rt.failure = p
	}
	r.rt.mu.Unlock()
	if endsRun {
		r.Stop(p)
	} else {
		r.rt.Session.Report(p)
	}
}

// unwindingTime is how long TakeFailure waits for a panic to be recovered or reported.
const unwindingTime = time.Second

// TakeFailure returns the first failure that the session was given to Report since the last call,
// or nil. A goroutine's deferred call may have let the cell go on before its panic was reported,
// so TakeFailure first waits for any such panic.
func (rt *Runtime) TakeFailure() *Panic {
	deadline := time.Now().Add(unwindingTime)
	rt.mu.Lock()
	defer rt.mu.Unlock()
	for len(rt.unwinding) > 0 && time.Now().Before(deadline) {
		rt.mu.Unlock()
		time.Sleep(time.Millisecond)
		rt.mu.Lock()
	}
	clear(rt.unwinding) // so that a panic is waited for only once
	failure := rt.failure
	rt.failure = nil
	return failure
}

// setUnwinding tells TakeFailure whether the thread has a panic that is worth waiting for.
func (t *Thread) setUnwinding(unwinding bool) {
	if t.unwinding == unwinding {
		return
	}
	t.unwinding = unwinding
	t.rt.mu.Lock()
	defer t.rt.mu.Unlock()
	switch {
	case !unwinding:
		delete(t.rt.unwinding, t)
	case t.rt.unwinding == nil:
		t.rt.unwinding = map[*Thread]bool{t: true}
	default:
		t.rt.unwinding[t] = true
	}
}

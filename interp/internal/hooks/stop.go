package hooks

// Stopping a run has two stages. Stop ends its goroutines' ordinary code: each one leaves by
// runtime.Goexit, which nothing can recover, at its next poll, wait or tensor op. Deferred calls
// are exempt, and so are the goroutines that they start, so cleaning up works as it always does.
// Abort, which is the second stage, ends those too.
//
// Lowered code cannot afford a call to ask whether it should stop. It reads two flags of its
// thread, which publish derives from the state of the run and of the thread.

import (
	"runtime"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// gracePeriod is how long a goroutine that has been told to stop may choose its moment.
const gracePeriod = 100 * time.Millisecond

// Stop ends the run's goroutines, for a reason that the cell's own then ends with. After an
// interrupt their deferred calls may take any time. Otherwise those get only a moment.
func (r *Run) Stop(reason *Panic) {
	r.rt.mu.Lock()
	defer r.rt.mu.Unlock()
	if reason.Kind != Interrupted {
		r.after(2*gracePeriod, r.abort)
	}
	if r.reason != nil {
		return
	}
	r.reason = reason
	close(r.Stopped)
	r.publish()
	r.after(gracePeriod, func() {
		r.overdue = true
		r.publish()
	})
}

// after calls f later, with the runtime's lock.
func (r *Run) after(delay time.Duration, f func()) {
	time.AfterFunc(delay, func() {
		r.rt.mu.Lock()
		defer r.rt.mu.Unlock()
		f()
	})
}

// abort ends the deferred calls of a run that has been stopped. It needs the runtime's lock.
func (r *Run) abort() {
	if !closed(r.aborted) {
		close(r.aborted)
		r.publish()
	}
}

// AbortStopped ends the deferred calls of every run that has been stopped.
func (rt *Runtime) AbortStopped() {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	for _, t := range rt.threads {
		if t.run.reason != nil {
			t.run.abort()
		}
	}
}

// Reason is what the run was stopped for, once Stopped is closed.
func (r *Run) Reason() *Panic { return r.reason }

// StopAll ends every goroutine that is in interpreted code.
func (rt *Runtime) StopAll(reason *Panic) {
	runs := map[*Run]bool{}
	rt.mu.Lock()
	for _, t := range rt.threads {
		runs[t.run] = true
	}
	rt.mu.Unlock()
	for r := range runs {
		r.Stop(reason)
	}
}

// Remaining reports whether any goroutine of a stopped run has yet to end, and whether any of
// them is in a deferred call, or on its way to the next, and has not been aborted.
func (r *Run) Remaining() (alive, cleaningUp bool) {
	r.rt.mu.Lock()
	defer r.rt.mu.Unlock()
	for _, t := range r.rt.threads {
		if t.run == r {
			alive = true
			cleaningUp = cleaningUp || !closed(r.aborted) && (t.halted.Load() || t.cleanup.Load() > 0)
		}
	}
	return alive || r.alive.Load() > 0, cleaningUp
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// stopSignal returns the channel that is closed when what the thread is doing now has to end.
func (t *Thread) stopSignal() <-chan struct{} {
	if t.cleanup.Load() > 0 {
		return t.run.aborted
	}
	return t.run.Stopped
}

func (t *Thread) mustStop() bool { return closed(t.stopSignal()) }

// publish needs the runtime's lock.
func (r *Run) publish() {
	for _, t := range r.rt.threads {
		if t.run == r {
			t.publish()
		}
	}
}

// publish brings the thread's flags and its task up to date. It needs the runtime's lock.
func (t *Thread) publish() {
	stop := t.mustStop()
	t.setFlags(stop, stop && t.run.overdue || t.swallowed != nil)
	t.task.SetStopped(stop)
}

// Each flag is one byte, and the interpreter reads it anew each time.
//
//go:norace
func (t *Thread) setFlags(stop, abort bool) { t.Stop, t.Abort = stop, abort }

//go:norace
func (t *Thread) aborted() bool { return t.Abort }

// beginCleanup exempts the thread from Stop, until the matching endCleanup.
func (t *Thread) beginCleanup() {
	if t.cleanup.Add(1) == 1 {
		t.ordinaryLineage = t.run.cleanupLineage.Join()
		t.abandonIfInterrupted()
		t.publishIfStopped()
	}
}

// abandonIfInterrupted undoes the half of a training step in which an interrupt found the thread.
func (t *Thread) abandonIfInterrupted() {
	if !t.abandoned && closed(t.run.Stopped) && t.run.reason.Kind == Interrupted {
		t.abandoned = true
		dispatch.Abandon(&t.task)
	}
}

func (t *Thread) endCleanup() {
	if t.cleanup.Add(-1) == 0 {
		t.ordinaryLineage.Join()
		t.publishIfStopped()
	}
}

func (t *Thread) publishIfStopped() {
	if closed(t.run.Stopped) {
		t.rt.mu.Lock()
		defer t.rt.mu.Unlock()
		t.publish()
	}
}

// poll is what lowered code calls when it finds a flag set.
func (s Site) poll() reify.Callable {
	at := s.Mark(s.Instr.Pos)
	if s.Instr.Pos.Line == 0 {
		at = 0
	}
	return func(values) values {
		t := s.find()
		if at != 0 {
			t.At = at
		}
		t.check()
		t.raiseSwallowed()
		return nil
	}
}

// check halts the thread if it has to stop.
func (t *Thread) check() {
	if t.mustStop() {
		t.halt()
	}
}

// halt ends a thread whose run has been stopped.
func (t *Thread) halt() {
	if t.halted.Swap(true) {
		runtime.Goexit() // from a deferred call; where the thread was stopped is known already
	}
	p := *t.run.reason
	p.stopped = true
	t.end(p)
}

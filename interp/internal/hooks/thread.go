package hooks

import (
	"cmp"
	"fmt"
	"reflect"
	"runtime"
	"sync/atomic"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/source"
)

// Thread is one goroutine's stack of interpreted calls.
type Thread struct {
	// At is the Mark of the line that is running.
	At int
	// Lowered code polls if it finds Stop set at the top of a loop, or Abort set on return from
	// compiled code. Only publish writes them.
	Stop, Abort bool

	rt    *Runtime
	run   *Run
	self  reflect.Value
	top   *frame
	depth int
	// deep is set once it has recursed far enough for its stack to be worth releasing.
	deep bool
	// propagating is the panic on its way from one frame to the next.
	propagating *panicInProgress
	// unraised is one that a frame has ended with. It stays here if the goroutine is exiting,
	// since the frame's caller then never gets to raise it.
	unraised *panicInProgress
	// unwinding is set from when a panic runs a deferred call, until it is recovered or reported.
	unwinding bool
	// ended is why the goroutine is exiting, and result is the error that its cell ended with.
	ended, result *Panic
	watch         *watch
	// stacks remembers the stack of each line under each chain of callers.
	stacks map[calledLine]*source.Stack

	// halted is set once the thread has begun to exit because its run was stopped.
	halted atomic.Bool
	// cleanup counts the deferred calls that are running, and is one more if one started the goroutine.
	cleanup atomic.Int32
	// ordinaryLineage is what the goroutine had before the outermost of them.
	ordinaryLineage goid.Lineage
	// task is the thread's tensor work, and abandoned is set once its Abandon has been called.
	task      dispatch.Task
	abandoned bool

	// formatting is the frame that is in Format, if any.
	formatting *frame
	swallowed  *swallowedError
}

// Panic is what ended a goroutine of the user's.
type Panic struct {
	Value   any
	Kind    string
	Message string
	// Status is os.Exit's.
	Status int
	// Trace is the line that raised it, then its callers.
	Trace []source.Pos
	// Then is how a deferred call failed while the goroutine was exiting, or nil.
	Then *Panic

	// stopped is set if the goroutine's run was stopped, and it did nothing wrong itself.
	stopped bool
}

// The Kinds of Panic.
const (
	Panicked    = "panic"
	Fatal       = "fatal error"
	Interrupted = "interrupted"
	Exited      = "exit"
	Errored     = "error"
)

// newThread returns the thread of a goroutine that starts at a line. If a deferred call starts
// it, it is as exempt from Stop as that call.
func (r *Run) newThread(at int, inCleanup bool) *Thread {
	t := &Thread{At: at, rt: r.rt, run: r}
	t.self = reflect.ValueOf(t)
	if inCleanup {
		t.cleanup.Store(1)
	}
	return t
}

// live runs f as the whole life of the calling goroutine, which is counted as running, and
// tells done how it ended: nil, if well.
func (t *Thread) live(f func(*Thread), done func(*Panic)) {
	defer t.register(done)()
	defer t.describePanic()
	t.protect(new(frame), func([]reflect.Value) []reflect.Value {
		f(t)
		t.raiseSwallowed()
		return nil
	}, nil)
}

// register makes t the calling goroutine's thread, until the function that it returns is called.
func (t *Thread) register(done func(*Panic)) (unregister func()) {
	rt, id, lineage := t.rt, goid.Get(), t.run.lineage
	if t.cleanup.Load() > 0 {
		lineage = t.run.cleanupLineage
	}
	previous := lineage.Join()
	leaveTask := t.task.Join()
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.threads == nil {
		rt.threads = map[goid.ID]*Thread{}
	}
	rt.threads[id] = t
	t.publish()
	return func() {
		t.abandonIfInterrupted()
		leaveTask()
		previous.Join()
		rt.mu.Lock()
		delete(rt.threads, id)
		t.task.SetStopped(false)
		rt.mu.Unlock()
		if t.deep {
			rt.deepThreadEnded.Store(true)
		}
		rt.running.Add(-1)
		done(cmp.Or(t.ended, t.result))
		t.setUnwinding(false)
	}
}

// describePanic notes the panic that the goroutine's outermost call has ended with, if any.
func (t *Thread) describePanic() {
	unraised := t.unraised
	if unraised == nil {
		return
	}
	t.unraised = nil
	p := &Panic{Value: unraised.value, Kind: Panicked, Message: fmt.Sprintf("a %T", unraised.value), Trace: unraised.trace}
	t.noteEnd(p)
	// Its text may come from the user's Error or String method.
	t.protect(new(frame), func([]reflect.Value) []reflect.Value {
		p.Message = fmt.Sprint(t.rt.Printable("", p.Value)...)
		return nil
	}, nil)
}

// adopt runs interpreted code that compiled code has called on a goroutine of its own. A
// panic there would end the process, so it ends only that goroutine.
func (rt *Runtime) adopt(f func(*Thread)) {
	rt.mu.Lock()
	r := rt.active
	rt.mu.Unlock()
	// A goroutine that descends from an earlier cell is no part of the one that is running.
	lineage := goid.CurrentLineage()
	if r == nil || lineage != (goid.Lineage{}) && lineage != r.lineage && lineage != r.cleanupLineage {
		r = rt.newRun()
	}
	rt.wake()
	var ended *Panic
	r.newThread(0, lineage == r.cleanupLineage).live(f, func(p *Panic) {
		ended = p
		r.failed(p)
	})
	if ended != nil {
		runtime.Goexit()
	}
}

// within calls f with the calling goroutine's thread.
func (rt *Runtime) within(f func(*Thread)) {
	if t := rt.find(); t != nil {
		f(t)
	} else {
		rt.adopt(f)
	}
}

// Host gives the calling goroutine a thread for as long as f runs.
func (rt *Runtime) Host(f func()) { rt.within(func(*Thread) { f() }) }

// end stops the goroutine in a way that nothing can recover.
func (t *Thread) end(p Panic) {
	if p.Trace == nil {
		p.Trace = t.stack()
	}
	t.noteEnd(&p)
	runtime.Goexit()
}

// noteEnd records why the goroutine is exiting. The first reason stands, unless a deferred call
// exits the process. Of a goroutine that was stopped, the first failure after that is kept too.
func (t *Thread) noteEnd(p *Panic) {
	switch {
	case t.ended == nil || p.Kind == Exited && !p.stopped:
		t.ended = p
	case t.ended.stopped && !p.stopped && t.ended.Then == nil:
		t.ended.Then = p
	}
}

// stack returns the running line, and then its callers.
func (t *Thread) stack() []source.Pos {
	var lines []source.Pos
	for at, f := t.At, t.top; f != nil; at, f = f.at, f.caller {
		if pos := t.rt.position(at); pos.Line != 0 || lines == nil && f.caller == nil {
			lines = append(lines, pos)
		}
		// A goroutine's first frame has the line of the go statement.
		if pos := t.rt.position(f.at); f.caller == nil && pos.Line != 0 {
			lines = append(lines, pos)
		}
	}
	return lines
}

// wait is a select that an interrupt ends.
func (t *Thread) wait(cases ...reflect.SelectCase) (chosen int, value reflect.Value, ok bool) {
	func() {
		t.rt.running.Add(-1)
		defer t.rt.wake()
		chosen, value, ok = reflect.Select(append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(t.stopSignal())}))
	}()
	if chosen == len(cases) {
		t.halt()
	}
	return chosen, value, ok
}

// waitFor is wait for a compiled function that blocks. If the thread has gone by the time that
// it returns, undo is called.
func (t *Thread) waitFor(block, undo func()) {
	done, stop := make(chan struct{}), t.stopSignal()
	go func() {
		block()
		select {
		case done <- struct{}{}:
		case <-stop:
			undo()
		}
	}()
	t.wait(reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(done)})
}

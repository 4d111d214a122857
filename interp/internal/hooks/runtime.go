// Package hooks is what lowered code runs on: goroutines that can be stopped, calls with a
// stack of the user's lines, defer and recover, and the operations that yaegi is not given.
package hooks

import (
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// Session is what running code tells its session.
type Session interface {
	// Report is given what ended a goroutine other than a cell's own.
	Report(*Panic)
	// Show is given the values that a cell ends with.
	Show(values []any)
	// Defined is told that a variable has its first value, and Assigned that it has another.
	Defined(*code.Global)
	Assigned(*code.Global)
}

// Runtime is the state of one session's running code.
type Runtime struct {
	Session Session
	Types   *reify.Table
	// HeapLimit is how many bytes of Go's heap may be in use.
	HeapLimit int64
	// MayBeWoken is set once code uses a compiled function that can act after it has returned.
	MayBeWoken atomic.Bool

	mu      sync.Mutex
	threads map[goid.ID]*Thread
	units   []string
	marks   map[string]int
	// active is the run of the cell that is executing, or nil.
	active   *Run
	watching bool

	// gate is held to count a goroutine as running, and so can keep all that are not from it.
	gate              sync.Mutex
	running, sleeping atomic.Int64
	// wakes counts the times that running has gone up.
	wakes    atomic.Int64
	mapLocks [64]sync.Mutex
}

// A Run is one execution of a cell, and the goroutines that it started.
type Run struct {
	// Ended gets how the cell's own goroutine ended: nil, if well.
	Ended chan *Panic
	// Stopped is closed when the goroutines have been told to stop.
	Stopped chan struct{}

	rt  *Runtime
	own atomic.Pointer[Thread]
	// alive counts the goroutines that its go statements have started, and that have yet to end.
	alive atomic.Int64
	// program is set if the run ends as a process would, with any of its goroutines.
	program bool
	// reason is why it was stopped, and failure is the last panic of one of its goroutines.
	reason, failure *Panic
}

const lineBits = 24

// Mark returns the number that lowered code has for a line.
func (rt *Runtime) Mark(pos source.Pos) int {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.marks == nil {
		rt.marks = map[string]int{}
	}
	if rt.marks[pos.Unit] == 0 {
		rt.units = append(rt.units, pos.Unit)
		rt.marks[pos.Unit] = len(rt.units)
	}
	return rt.marks[pos.Unit]<<lineBits + pos.Line
}

func (rt *Runtime) position(mark int) source.Pos {
	if mark == 0 {
		return source.Pos{}
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return source.Pos{Unit: rt.units[mark>>lineBits-1], Line: mark & (1<<lineBits - 1)}
}

// find returns the calling goroutine's thread, or nil.
func (rt *Runtime) find() *Thread {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return rt.threads[goid.Get()]
}

// Here returns the line that the calling goroutine is running.
func (rt *Runtime) Here() source.Pos {
	if t := rt.find(); t != nil {
		return rt.position(t.At)
	}
	return source.Pos{}
}

func (rt *Runtime) wake() {
	rt.gate.Lock()
	rt.running.Add(1)
	rt.wakes.Add(1)
	rt.gate.Unlock()
	rt.watch()
}

// Alone calls f if no other goroutine is running interpreted code, and keeps it so meanwhile.
func (rt *Runtime) Alone(f func()) {
	own := int64(0)
	if rt.find() != nil {
		own = 1
	}
	rt.gate.Lock()
	defer rt.gate.Unlock()
	if rt.running.Load() <= own {
		f()
	}
}

func (rt *Runtime) newRun() *Run {
	return &Run{Ended: make(chan *Panic, 1), Stopped: make(chan struct{}), rt: rt}
}

// Start runs a cell's steps on a new goroutine, from the line at. After each that ends well
// it calls done with its index.
func (rt *Runtime) Start(steps []reify.Callable, at source.Pos, program bool, done func(step int)) *Run {
	r := rt.newRun()
	rt.mu.Lock()
	rt.active, r.program = r, program
	rt.mu.Unlock()
	rt.wake()
	finished := false
	go rt.live(r, rt.Mark(at), func(t *Thread) {
		r.own.Store(t)
		for i := 0; i < len(steps); {
			t.check()
			next := int(steps[i]([]reflect.Value{t.self})[0].Int())
			done(i)
			i = next
		}
		finished = true
	}, func(p *Panic) {
		// A program whose main calls runtime.Goexit lasts as long as its other goroutines.
		for p == nil && program && !finished && r.alive.Load() > 0 {
			time.Sleep(tick)
		}
		r.Ended <- p
	})
	return r
}

// Here returns the line that the cell's own goroutine is at, or was a moment ago.
//
//go:norace
func (r *Run) Here() source.Pos {
	if t := r.own.Load(); t != nil {
		return r.rt.position(t.At)
	}
	return source.Pos{}
}

// Finish notes that the session has gone on. A program's goroutines end with it.
func (r *Run) Finish() {
	if r.program {
		r.Stop(&Panic{Kind: Exited})
	}
	r.rt.mu.Lock()
	defer r.rt.mu.Unlock()
	r.rt.active = nil
}

// patience is how long a goroutine that has been told to stop may choose its moment.
const patience = 100 * time.Millisecond

// Stop ends the run's goroutines, for a reason that the cell's own then ends with.
func (r *Run) Stop(reason *Panic) {
	r.rt.mu.Lock()
	defer r.rt.mu.Unlock()
	if r.reason != nil {
		return
	}
	r.reason = reason
	close(r.Stopped)
	for _, t := range r.rt.threads {
		if t.run == r {
			t.ask()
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

// failed deals with what ended a goroutine other than the cell's own.
func (r *Run) failed(p *Panic) {
	if p == nil || p.stopped {
		return
	}
	r.rt.mu.Lock()
	ends := r.rt.active == r && (r.program || p.Kind == Exited)
	r.failure = p
	r.rt.mu.Unlock()
	if ends {
		r.Stop(p)
	} else {
		r.rt.Session.Report(p)
	}
}

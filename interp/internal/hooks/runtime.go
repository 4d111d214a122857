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
	// failure and unwinding are for TakeFailure.
	failure   *Panic
	unwinding map[*Thread]bool

	// gate is held to count a goroutine as running, and so can keep all that are not from it.
	gate              sync.Mutex
	running, sleeping atomic.Int64
	// wakes counts the times that running has gone up.
	wakes    atomic.Int64
	mapLocks [64]sync.Mutex

	// deepThreadEnded tells releaseStacks that it has work, and releasing is held while it does that.
	deepThreadEnded atomic.Bool
	releasing       sync.Mutex
}

// A Run is one execution of a cell, and the goroutines that it started.
type Run struct {
	// Ended gets how the cell's own goroutine ended: nil, if well.
	Ended chan *Panic
	// Stopped is closed when the goroutines have been told to stop.
	Stopped chan struct{}

	rt  *Runtime
	own atomic.Pointer[Thread]
	// alive counts its own goroutine and those that its go statements have started, until they have ended.
	alive atomic.Int64
	// program is set if the run ends as a process would, with any of its goroutines.
	program bool
	// reason is why it was stopped, and failure is the last panic of one of its goroutines.
	reason, failure *Panic
	// overdue is set once the goroutines have had time to stop at the top of a loop.
	overdue bool
	// aborted is closed when their deferred calls have to stop too.
	aborted chan struct{}
	// The goroutines that compiled code starts for the run inherit lineage, or inside a deferred
	// call cleanupLineage.
	lineage, cleanupLineage goid.Lineage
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
	return &Run{
		Ended: make(chan *Panic, 1), Stopped: make(chan struct{}), aborted: make(chan struct{}),
		rt: rt, lineage: goid.NewLineage(), cleanupLineage: goid.NewLineage(),
	}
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
	r.alive.Add(1)
	go r.newThread(rt.Mark(at), false).live(func(t *Thread) {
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
		for p == nil && program && !finished && r.alive.Load() > 1 {
			time.Sleep(tick)
		}
		r.Ended <- p
		r.alive.Add(-1)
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
	r.rt.releaseStacks()
	r.rt.mu.Lock()
	defer r.rt.mu.Unlock()
	r.rt.active = nil
}

package hooks

// While tensor.Compile traces a function, a watch tells the trace's guards of all the Go state that the
// function uses. Each interpreted function has a second body for that, in which every instruction that
// touches memory, a map, a channel or other code goes through a hook. It is compiled when it is first
// needed, so code that is never traced pays nothing.

import (
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// A watch belongs to the one thread that is being traced.
type watch struct {
	*guard.Set
	thread   *Thread
	compiled *CompiledCode
	// guarded holds the functions whose bodies have a guard.
	guarded map[*Function]bool
}

// watches counts those that exist, which spares other code the search for its thread.
var watches atomic.Int32

// recording returns the calling goroutine's watch if it wants to be told of accesses now, and otherwise nil.
func (rt *Runtime) recording() *watch {
	if watches.Load() == 0 {
		return nil
	}
	if t := rt.find(); t != nil && t.watch != nil && t.watch.Recording() {
		return t.watch
	}
	return nil
}

// here returns the line that the thread is running.
func (w *watch) here() source.Pos { return w.thread.rt.position(w.thread.At) }

// Watch calls f, and tells state of all that this goroutine uses meanwhile.
func (rt *Runtime) Watch(state *guard.Set, compiled *CompiledCode, f func()) {
	watches.Add(1)
	defer watches.Add(-1)
	rt.within(func(t *Thread) {
		defer func(outer *watch) { t.watch = outer }(t.watch)
		t.watch = &watch{Set: state, thread: t, compiled: compiled, guarded: map[*Function]bool{}}
		f()
	})
}

// called guards on a function's body, which a later cell may replace.
func (w *watch) called(f *Function) {
	if w.Recording() && !w.guarded[f] {
		w.guarded[f] = true
		body := f.body.Load()
		w.Require(w.here(), 0, func() bool { return f.body.Load() == body })
	}
}

// Watchable returns a body that runs plain, or on a thread that is being traced what compile gives.
func Watchable(plain reify.Callable, compile func() (reify.Callable, error)) reify.Callable {
	watched := sync.OnceValues(compile)
	return func(args values) values {
		w := (*Thread)(args[0].UnsafePointer()).watch
		if w == nil || !w.Recording() {
			return plain(args)
		}
		body, err := watched()
		if err != nil {
			w.Break(w.here(), "the interpreter cannot follow a function that it calls ("+err.Error()+")")
			return plain(args)
		}
		return body(args)
	}
}

// Reading tells any watch that the interpreter is reading the user's memory on the code's behalf.
func (rt *Runtime) Reading(address unsafe.Pointer, t reflect.Type) {
	if w := rt.recording(); w != nil {
		w.Read(w.here(), address, t, 1)
	}
}

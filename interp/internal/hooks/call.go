package hooks

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// Function is an interpreted function. Its body can be replaced, and can be compiled when it
// is first called.
type Function struct {
	Runtime *Runtime
	// Results are twin types, and Tensors says which of them are tensors.
	Results []reflect.Type
	Tensors []bool
	// Wrapper is code.Func's.
	Wrapper bool
	// Module is the name of the receiver's type, if this is the Forward method of a pointer to it.
	Module string
	// Compile is called for a body if there is none.
	Compile func() reify.Callable

	body atomic.Pointer[reify.Callable]
}

// SetBody sets what yaegi made of the function, which takes a thread and captured variables
// before its arguments. With nil, the next call compiles it again.
func (f *Function) SetBody(body reify.Callable) { f.body.Store(&body) }

// A frame is one call.
type frame struct {
	caller *frame
	// at is the caller's line.
	at int
	// callers has that line and those that led to it, once an op has asked.
	callers  *source.Stack
	wrapper  bool
	deferred []func()
	// calling is set while one of those has yet to return.
	calling bool
	// results points to the named results of a function that defers calls.
	results []reflect.Value
	// panicking is set while deferred calls run because of a panic that none has recovered.
	panicking *panicInProgress
	// module is set if the call is one of a module, whose output is to be measured.
	module *dispatch.Entered
}

// A panicInProgress has been raised, and not yet recovered or reported. Its trace says where it was raised.
type panicInProgress struct {
	value any
	trace []source.Pos
}

// Call calls the function.
func (f *Function) Call(args []reflect.Value) []reflect.Value {
	if f.Module != "" && dispatch.AnyForwardHooks() {
		return f.callAsModule(args[0], args[1])
	}
	return f.call(nil, args)
}

// callAsModule calls a Forward method with its module's hooks around it.
func (f *Function) callAsModule(receiver, x reflect.Value) []reflect.Value {
	asValue := func(h *dispatch.Handle) reflect.Value { return forge.As(reflect.ValueOf(h), x.Type()) }
	key := dispatch.ModuleKey{Address: receiver.Pointer(), Type: f.Module}
	y := dispatch.ModuleCall{Key: key, SeenBy: dispatch.ByInterpreter, OwnsOutput: true}.Run(handle(x), func(x *dispatch.Handle) *dispatch.Handle {
		return handle(f.call(nil, values{receiver, asValue(x)})[0])
	})
	return one(asValue(y))
}

func (f *Function) call(captured, args []reflect.Value) (results []reflect.Value) {
	t := f.Runtime.find()
	if t == nil {
		return f.callFromOutside(captured, args)
	}
	if t.aborted() {
		t.check()
	}
	body := f.body.Load()
	if body == nil || *body == nil {
		body = new(f.Compile())
	}
	if t.watch != nil {
		t.watch.called(f)
	}
	fr := &frame{wrapper: f.Wrapper}
	results = t.protect(fr, *body, append(append(append(make([]reflect.Value, 0, 1+len(captured)+len(args)), t.self), captured...), args...))
	// Raising a panic anew, once the stack is unwound, keeps its cost linear in the depth.
	if fr.panicking != nil {
		t.propagating, t.unraised = fr.panicking, nil
		if err, ok := t.propagating.value.(*dispatch.Error); ok && fr.caller == t.formatting {
			t.swallow(err) // as package fmt is about to
		}
		panic(t.propagating.value)
	}
	if results == nil || fr.results != nil {
		results = f.afterDeferred(fr)
	}
	if fr.module != nil {
		fr.module.Returns(handle(results[slices.Index(f.Tensors, true)]))
	}
	return results
}

func (f *Function) callFromOutside(captured, args []reflect.Value) (results []reflect.Value) {
	f.Runtime.adopt(func(*Thread) { results = f.call(captured, args) })
	return results
}

// afterDeferred returns the named results, or zeroes if there are none and a panic was recovered.
func (f *Function) afterDeferred(fr *frame) (results []reflect.Value) {
	for i, t := range f.Results {
		results = append(results, reflect.New(t).Elem())
		if fr.results == nil {
			continue
		}
		results[i].Set(fr.results[i].Elem())
		if f.Tensors[i] {
			handle(results[i]).Retain()
		}
	}
	return results
}

// protect runs a body in a frame, and then what it deferred.
func (t *Thread) protect(fr *frame, body reify.Callable, args []reflect.Value) []reflect.Value {
	fr.caller, fr.at, t.top = t.top, t.At, fr
	t.depth++
	defer t.finish(fr)
	if t.depth%depthCheck == 0 {
		t.checkDepth()
	}
	return body(args)
}

// finish must be deferred. It runs when the frame's body returns or panics, when one of its
// deferred calls panics, and when the goroutine exits.
func (t *Thread) finish(fr *frame) {
	r := recover()
	if r != nil && !t.isPropagating(r) && t.mustStop() {
		// A new panic in a thread that has been stopped comes of that, as ErrInterrupted does.
		// It becomes an exit, which the user's code cannot recover.
		defer t.finish(fr)
		t.halt()
	}
	if r != nil {
		fr.panicking = t.caught(r)
	} else if t.unraised != nil || fr.calling { // a deferred call's Goexit ends any panic
		fr.panicking = t.unraised
	} else if t.unwinding && fr.panicking == nil && t.ended == nil && t.cleanup.Load() == 0 {
		t.setUnwinding(false) // compiled code has recovered whatever panic there was
	}
	t.unraised = nil
	if fr.calling {
		fr.calling = false
		t.endCleanup()
	}
	// As in Go, os.Exit runs nothing.
	if len(fr.deferred) == 0 || t.ended != nil && t.ended.Kind == Exited {
		t.top, t.At, t.unraised = fr.caller, fr.at, fr.panicking
		t.depth--
		return
	}
	defer t.finish(fr)
	for last := len(fr.deferred) - 1; last >= 0; last = len(fr.deferred) - 1 {
		call := fr.deferred[last]
		fr.deferred, fr.calling = fr.deferred[:last], true
		if fr.panicking != nil {
			t.setUnwinding(true)
		}
		t.beginCleanup()
		call()
		t.raiseSwallowed()
		t.endCleanup()
		fr.calling = false
	}
}

// caught returns the panic that a recovered value belongs to: the one that came up from an inner frame,
// or a new one. Compiled code in between may have recovered that, and panicked anew.
func (t *Thread) caught(r any) *panicInProgress {
	propagating, same := t.propagating, t.isPropagating(r)
	t.propagating = nil
	if same {
		return propagating
	}
	if raisedForYaegi(r) {
		r = nilDereference
	}
	return &panicInProgress{value: r, trace: t.stack()}
}

// isPropagating reports whether a recovered value is the panic that an inner frame has ended with.
func (t *Thread) isPropagating(r any) bool {
	return t.propagating != nil && forge.Words(r) == forge.Words(t.propagating.value)
}

// raised returns what f panics with.
func raised(f func()) (r any) {
	defer func() { r = recover() }()
	f()
	return nil
}

// raisedForYaegi reports whether a panic is package reflect's way of saying that yaegi went
// through a nil pointer or function, and does not come from the user's own use of it.
func raisedForYaegi(r any) bool {
	text, _ := r.(string)
	if _, invalid := r.(*reflect.ValueError); !invalid && !strings.HasPrefix(text, "reflect") {
		return false
	}
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	var inReflect []string
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if strings.HasPrefix(frame.Function, "reflect.") {
			inReflect = append(inReflect, frame.Function)
		} else if len(inReflect) > 0 {
			return strings.Contains(frame.Function, "/yaegi/") && !slices.Contains(inReflect[1:], "reflect.Value.call")
		}
	}
	return false
}

// recover works, as Go's does, only in the function that was deferred. If it is deferred
// itself, it acts for the function that deferred it, unless that is panicking.
func (t *Thread) recover(deferred bool) any {
	caller := t.top.caller
	if deferred && caller.panicking != nil {
		return nil
	} else if deferred {
		caller = caller.caller
	}
	for caller != nil && caller.wrapper {
		caller = caller.caller
	}
	if caller == nil || caller.panicking == nil {
		return nil
	}
	r := caller.panicking.value
	caller.panicking = nil
	t.setUnwinding(false)
	return r
}

// start runs a call on a goroutine of its own.
func (t *Thread) start(call func()) {
	t.rt.wake()
	t.run.alive.Add(1)
	child := t.run.newThread(t.At, t.cleanup.Load() > 0)
	go child.live(func(*Thread) { call() }, func(p *Panic) {
		t.run.failed(p)
		t.run.alive.Add(-1)
	})
}

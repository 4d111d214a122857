package trace

// This file is how compiled code tells a trace of the Go state that it uses. Each function does
// nothing, and takes no lock, while no trace is being recorded.

import (
	"reflect"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/guard"
)

// whileTracing calls f under the lock, if this goroutine is in a trace that is recording its state.
func whileTracing(f func(tr *tracer)) {
	if !dispatch.MayBeTracing() {
		return
	}
	dispatch.With("", func(l *dispatch.Locked) {
		if tr := ownTracer(l); tr != nil && tr.state.Recording() {
			f(tr)
		}
	})
}

// unguarded calls f, and keeps the trace from guarding on what that reads. It reports whether there is a trace.
func unguarded(f func()) (tracing bool) {
	var state *guard.Set
	whileTracing(func(tr *tracer) { state = &tr.state })
	if state == nil {
		f()
		return false
	}
	state.CheckWrites()
	state.Pause(f)
	return true
}

// EnterModule is how one of gotpu's layers begins its Forward. It is GuardFields and then dispatch.EnterModule.
func EnterModule(m any, x *dispatch.Handle) dispatch.Entered {
	GuardFields(m)
	return dispatch.EnterModule(m, x)
}

// GuardFields has a function that is being compiled traced again once anything differs in what a pointer
// or a slice refers to, or in those of its parts whose types are from the same package.
func GuardFields(holder any) {
	whileTracing(func(tr *tracer) { tr.state.ReadFields(tr.l.At, holder) })
}

// GuardResults is GuardFields for the slice that the function has returned, which has these handles.
// If the call made one of them, it also filled the slice, and a guard would only keep them alive.
func GuardResults(slice any, handles []*dispatch.Handle) {
	whileTracing(func(tr *tracer) {
		if !slices.ContainsFunc(handles, func(h *dispatch.Handle) bool { return h != nil && h.TraceMark() == tr.id }) {
			tr.state.ReadFields(tr.l.At, slice)
		}
	})
}

// Guard has a function that is being compiled traced again once f gives another answer.
// Each later call asks f before any of the function's effects.
func Guard[T comparable](f func() T) {
	if !dispatch.MayBeTracing() {
		return
	}
	now := f()
	whileTracing(func(tr *tracer) { tr.guards = append(tr.guards, func() bool { return f() == now }) })
}

// Condition returns the answer of now, and has a function that is being compiled traced again once later gives
// another. Each call asks later before any of the function's effects. The Go data that they read is not guarded.
func Condition(now, later func() bool) (answer bool) {
	if unguarded(func() { answer = now() }) {
		dispatch.With("", func(l *dispatch.Locked) {
			tr := ownTracer(l)
			tr.choices = append(tr.choices, func() bool { return later() == answer })
		})
	}
	return answer
}

// Temporary says that what a slice or a pointer refers to is new, and is only for the user's function that is about to be given it.
func Temporary(holder any) {
	whileTracing(func(tr *tracer) {
		v, count := reflect.ValueOf(holder), 1
		if v.Kind() == reflect.Slice {
			count = v.Cap()
		}
		tr.state.Allocated(tr.l.At, v.UnsafePointer(), count*int(v.Type().Elem().Size()))
	})
}

// BreakGraph has a function that is being compiled called each time. The reason reads as "it makes an optimiser".
func BreakGraph(because string) { whileTracing(func(tr *tracer) { tr.breakHere(because) }) }

// Vary returns operands for the numbers that f gives. A compiled function calls f
// again each time that it runs, so they are not frozen, and nor are f's effects.
func Vary(f func() []float64) (operands []any) {
	var numbers []float64
	unguarded(func() { numbers = f() })
	dispatch.With("", func(l *dispatch.Locked) {
		tr := ownTracer(l)
		for _, x := range numbers {
			n := core.Float(x)
			if l.Tracing() {
				tr.numbers++
				n.Varies = tr.numbers
			}
			operands = append(operands, n)
		}
		if l.Tracing() {
			tr.varying = append(tr.varying, f)
		}
	})
	return operands
}

// VaryOne is Vary for one number.
func VaryOne(f func() float64) any {
	if !dispatch.MayBeTracing() {
		return f()
	}
	return Vary(func() []float64 { return []float64{f()} })[0]
}

// ID tells the trace that this goroutine is making from every other. It is 0 outside a trace.
func ID() (id int) {
	if dispatch.MayBeTracing() {
		dispatch.With("", func(l *dispatch.Locked) { id = max(l.TraceMark(), 0) })
	}
	return id
}

// Untraced runs f, of which a compiled function keeps no record. To that, what f makes is captured.
func Untraced(f func()) {
	// Counting it as a trace gives what it makes a mark of its own.
	defer whileTracing(func(tr *tracer) { tr.l.Traces++ })
	dispatch.Within("", func(l *dispatch.Locked, t *dispatch.Thread) {
		if tr := ownTracer(l); tr != nil {
			l.Traces++
			tr.untraced[-l.Traces] = true
		}
		t.Tracer = nil
	}, f)
}

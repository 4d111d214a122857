package dispatch

// This file is how compiled code tells a trace of the Go state that it uses, and how traces that no
// longer hold are found and dropped.

import (
	"reflect"
	"slices"
	"weak"

	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/source"
)

// whileTracing calls f under the lock, if this goroutine is in a trace that is recording its state.
func whileTracing(f func(tr *tracer, at source.Pos)) {
	if tracing.Load() == 0 {
		return
	}
	with("", func(rt *runtime) {
		if tr := rt.tracer; tr != nil && tr.state.Recording() {
			f(tr, rt.at)
		}
	})
}

// tracedState returns the guards of the trace that is recording this goroutine's state, or nil.
func tracedState() (state *guard.Set) {
	whileTracing(func(tr *tracer, _ source.Pos) { state = &tr.state })
	return state
}

// watchState calls f. If the user's code runs in cells, all the Go state that it uses is noted.
func watchState(state *guard.Set, f func()) {
	if interpreter := cells.Load(); interpreter != nil {
		(*interpreter).Watch(state, f)
	} else {
		f()
	}
}

// GuardFields has a function that is being compiled traced again once anything differs in what a pointer
// or a slice refers to, or in those of its parts whose types are from the same package.
func GuardFields(holder any) {
	whileTracing(func(tr *tracer, at source.Pos) { tr.state.ReadFields(at, holder) })
}

// GuardResults is GuardFields for the slice that the function has returned, which has these handles.
// If the call made one of them, it also filled the slice, and a guard would only keep them alive.
func GuardResults(slice any, handles []*Handle) {
	whileTracing(func(tr *tracer, at source.Pos) {
		if !slices.ContainsFunc(handles, func(h *Handle) bool { return h != nil && h.traced == tr.id }) {
			tr.state.ReadFields(at, slice)
		}
	})
}

// Guard has a function that is being compiled traced again once f gives another answer.
// Each later call asks f before any of the function's effects.
func Guard[T comparable](f func() T) {
	if tracing.Load() == 0 {
		return
	}
	now := f()
	whileTracing(func(tr *tracer, _ source.Pos) {
		tr.guards = append(tr.guards, func() bool { return f() == now })
	})
}

// Temporary says that what a slice or a pointer refers to is new, and is only for the user's function that is about to be given it.
func Temporary(holder any) {
	whileTracing(func(tr *tracer, at source.Pos) {
		v, count := reflect.ValueOf(holder), 1
		if v.Kind() == reflect.Slice {
			count = v.Cap()
		}
		tr.state.Allocated(at, v.UnsafePointer(), count*int(v.Type().Elem().Size()))
	})
}

// BreakGraph has a function that is being compiled called each time. The reason reads as "it makes an optimiser".
func BreakGraph(because string) {
	whileTracing(func(tr *tracer, at source.Pos) { tr.giveUp(at, because) })
}

// Vary returns operands for the numbers that f gives. A compiled function calls f
// again each time that it runs, so they are not frozen, and nor are f's effects.
func Vary(f func() []float64) (operands []any) {
	var numbers []float64
	if state := tracedState(); state == nil {
		numbers = f()
	} else {
		state.CheckWrites()
		state.Pause(func() { numbers = f() })
	}
	with("", func(rt *runtime) {
		for _, x := range numbers {
			n := float(x)
			if tr := rt.tracer; tr.whole() {
				tr.numbers++
				n.varies = tr.numbers
			}
			operands = append(operands, n)
		}
		if tr := rt.tracer; tr.whole() {
			tr.varying = append(tr.varying, f)
		}
	})
	return operands
}

// conditionsHold checks the guards that are functions. The caller must not hold the lock.
func (t *trace) conditionsHold() bool {
	return t.state.ConditionsHold() && !slices.ContainsFunc(t.guards, func(holds func() bool) bool { return !holds() })
}

// keepsReplaced reports whether a trace refers to something that the user has freed or replaced.
func (t *trace) keepsReplaced() bool {
	return slices.ContainsFunc(t.externals, external.replaced) || !t.state.ReferencesHold()
}

// compiledFunctions lists those that have had a trace.
var compiledFunctions []weak.Pointer[Compiled]

func (c *Compiled) list() {
	if !c.listed {
		c.listed = true
		liveFunctions()
		compiledFunctions = append(compiledFunctions, weak.Make(c))
	}
}

// liveFunctions also takes those that have been collected off the list.
func liveFunctions() (live []*Compiled) {
	compiledFunctions = slices.DeleteFunc(compiledFunctions, func(pointer weak.Pointer[Compiled]) bool {
		c := pointer.Value()
		if c != nil {
			live = append(live, c)
		}
		return c == nil
	})
	return live
}

// dropOutdated drops the traces, of every signature, that may be all that keeps some old weights alive.
func (c *Compiled) dropOutdated() {
	var traces []*trace
	with("", func(*runtime) { traces = c.traces })
	for _, t := range traces {
		holds := t.conditionsHold()
		with("", func(*runtime) {
			if !holds || t.keepsReplaced() {
				c.drop(t)
			}
		})
	}
}

// DropOutdatedTraces lets go of what compiled functions keep of replaced models. No other goroutine
// may be writing the user's data.
func DropOutdatedTraces() {
	lock.Lock()
	live := liveFunctions()
	lock.Unlock()
	for _, c := range live {
		c.dropOutdated()
	}
}

// Collecting implements deferfuse.Host. It may come in the middle of a flush, so it only unlinks the
// traces that keep replaced weights, and leaves their constants to the collection.
func (*runtime) Collecting() {
	for _, c := range liveFunctions() {
		c.traces = slices.DeleteFunc(slices.Clone(c.traces), (*trace).keepsReplaced)
	}
}

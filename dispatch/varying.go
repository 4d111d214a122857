package dispatch

// A number from Vary is found anew at each replay, but only where an op hands it to a primitive as it is.
// An op that computes with it on the host, or branches on it, would freeze it. So only the ops that are
// listed here take such a number in a trace, and any other is a graph break.

import (
	"slices"
	"strings"
)

var takeVaryingNumbers = strings.Fields(`add sub rsub mul div lerp addcmul addcdiv clamp clamp_min clamp_max maximum minimum
	where masked_fill fill full full_like eq ne lt le gt ge`)

// checkVarying breaks the graph if the call would freeze one of its numbers.
func (c *call) checkVarying() {
	varies := func(arg any) bool {
		n, isNumber := arg.(number)
		return isNumber && n.varies > 0
	}
	if !slices.ContainsFunc(c.args, varies) {
		return
	}
	base, _, _ := strings.Cut(c.op.name, ".")
	if !slices.Contains(takeVaryingNumbers, strings.TrimSuffix(base, "_")) {
		c.rt.tracer.giveUp(c.rt.at, "it gives aten."+base+" a number that varies, which that op takes only as a tensor")
	}
}

// TraceID tells the trace that this goroutine is making from every other. It is 0 outside a trace.
func TraceID() (id int) {
	if tracing.Load() == 0 {
		return 0
	}
	with("", func(rt *runtime) {
		if rt.tracer != nil {
			id = rt.tracer.id
		}
	})
	return id
}

// VaryOne is Vary for one number.
func VaryOne(f func() float64) any {
	if tracing.Load() == 0 {
		return f()
	}
	return Vary(func() []float64 { return []float64{f()} })[0]
}

// Condition returns the answer of now, and has a function that is being compiled traced again once later gives
// another. Each call asks later before any of the function's effects. The Go data that they read is not guarded.
func Condition(now, later func() bool) (answer bool) {
	state := tracedState()
	if state == nil {
		return now()
	}
	state.CheckWrites()
	state.Pause(func() { answer = now() })
	with("", func(rt *runtime) {
		rt.tracer.choices = append(rt.tracer.choices, func() bool { return later() == answer })
	})
	return answer
}

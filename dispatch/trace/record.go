package trace

// This file makes a trace: it calls the function under a tracer, and then works out what the call has done.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/ir"
)

// record calls f, and keeps a trace of it. With checked set, that trace is compared with the new one.
func (c *cache) record(op string, f function, args []*dispatch.Handle, detail int, checked *trace) (results []*dispatch.Handle) {
	if checked == nil {
		c.dropOutdated()
	}
	var tr *tracer
	var given []*dispatch.Handle
	dispatch.With(op, func(l *dispatch.Locked) {
		routine := l.BeginRoutine(args)
		tensors := l.Tensors(args)
		launchEarlierWork(l, tensors)
		tr = newTracer(l, tensors, detail)
		tr.routine = routine
		tr.fixesNumbers = c.settles()
		if checked != nil {
			tr.fixesNumbers = checked.fixesNumbers
		}
		l.Tracer = tr // so that the function's handles count as its own
		given = l.NewHandles(tensors)
		l.AddTracer(tr)
	})
	defer dispatch.With(op, func(l *dispatch.Locked) {
		l.EndRoutine(tr.routine, nil, nil)
		l.RemoveTracer(tr)
		tr.releaseGradients()
		if !slices.Contains(c.traces, tr.trace) {
			tr.discard(l)
		}
	})
	// The watch lasts until the gradient is traced, since that may call the user's code too.
	watchState(c.l.Host(), &tr.state, func() {
		dispatch.Within(op, func(_ *dispatch.Locked, t *dispatch.Thread) { t.Tracer = tr }, func() { results = f(given) })
		dispatch.With(op, func(l *dispatch.Locked) {
			l.EndRoutine(tr.routine, results, tr.captured)
			outputs, r := tr.finish(results)
			c.keep(tr, r, checked)
			results = deliver(l, outputs)
		})
	})
	return results
}

// watchState calls f. Under a host, all the Go state that the user's code uses meanwhile is noted.
func watchState(host dispatch.Host, state *guard.Set, f func()) {
	if host != nil {
		host.Watch(state, f)
	} else {
		f()
	}
}

// keep adds a finished trace to the function's, unless it has turned out to be of no use.
func (c *cache) keep(tr *tracer, r *run, checked *trace) {
	tr.noteChanges()
	tr.state.Seal()
	c.monitored = c.monitored || tr.Detail() > 0
	c.runsModules = c.runsModules || tr.runsModules
	if tr.unsettled != nil {
		c.noteUnsettled(c.l, tr.unsettled)
		return
	}
	if checked != nil && !c.check(checked, tr.trace, r) {
		return
	}
	c.noteTraced(c.l)
	c.add(tr.trace)
	if cause := tr.state.Broken(); cause != nil {
		warnOfBreak(c.l, cause)
	}
}

func newTracer(l *dispatch.Locked, args []*core.Tensor, detail int) *tracer {
	l.Traces++
	tr := &tracer{
		trace: &trace{setting: settingOf(l, detail)}, l: l, id: l.Traces, lastOldNode: l.Nodes, calledFrom: l.Stack,
		stepOf:     map[*deferfuse.Value]int{},
		finders:    map[*core.Storage]finder{},
		isGrad:     map[*core.Storage]bool{},
		captured:   map[*dispatch.Handle]bool{},
		externalOf: map[*core.Tensor]int{},
		starts:     map[*int]func(*run) ir.Number{},
		keys:       map[uint64]int{},
		elsewhere:  newElsewhere(l),
	}
	for i, t := range args {
		tr.addExternal(t, nil)
		tr.arguments = append(tr.arguments, argument{stored: t.Store.Type, device: t.Device(), views: t.Views})
		for j, v := range t.Views {
			if v.Window == nil {
				continue
			}
			// The argument gets a start of its own, since other views may share this one.
			t.Views = slices.Clone(t.Views)
			t.Views[j] = v.Restarted()
			tr.starts[&t.Views[j].Window.Start] = func(r *run) ir.Number { return ir.Number(r.externals[i].Views[j].Window.Start) }
		}
	}
	return tr
}

// noteChanges finds out whether the call has had an effect that a replay would leave out.
func (tr *tracer) noteChanges() {
	if at, changed := tr.state.Changed(); changed {
		tr.Unsettle(at, "it changes Go data that outlives the call")
	}
	tr.noteWritesElsewhere()
}

// finish completes the trace, and returns the call's outputs, and its share in the trace.
func (tr *tracer) finish(results []*dispatch.Handle) ([]*core.Tensor, *run) {
	l := tr.l
	l.Tracer = tr
	outputs := make([]*core.Tensor, len(results))
	for i, h := range results {
		outputs[i] = l.Optional(h)
	}
	if m := l.Monitor(); m != nil {
		m.EndUpdate()
	}
	l.Tracer = nil
	l.RemoveTracer(tr)
	tr.noteChanges()

	r := tr.ownRun()
	if tr.Recording() {
		tr.aliases = aliasesAmong(r.externals)
		tr.noteEffects(outputs)
	}
	tr.releaseGradients()
	if tr.Recording() {
		tr.traceGradient(r, outputs)
	}
	if !tr.Recording() { // so only the signature is kept
		tr.externals, r.externals = tr.externals[:len(tr.arguments)], r.externals[:len(tr.arguments)]
		tr.aliases = aliasesAmong(r.externals)
		tr.tape, tr.varying = nil, nil
	}
	for i := range tr.externals {
		tr.externals[i].node = nil
		if i < len(tr.arguments) {
			tr.externals[i].t = nil
		}
	}
	tr.steps = tr.tape
	return outputs, r
}

// ownRun describes the call that was traced. It breaks the graph if that has not left its externals in place.
func (tr *tracer) ownRun() *run {
	r := &run{keys: make([]uint64, tr.draws)}
	for key, i := range tr.keys {
		r.keys[i] = key
	}
	for _, e := range tr.externals {
		r.externals = append(r.externals, e.t)
		if e.t.Store == nil {
			tr.breakHere("it frees or reassigns a tensor that it has captured")
		} else if autograd.NodeOf(e.t) != e.node {
			tr.breakHere("it changes where an older tensor's gradient goes")
		}
	}
	return r
}

// noteEffects lists the writes, gradients and outputs that a replay must bring about.
func (tr *tracer) noteEffects(outputs []*core.Tensor) {
	var needed []result
	keep := func(t *core.Tensor) *result {
		if t.Store.TraceMark != tr.id {
			tr.breakHere("it returns a view of a tensor that it did not make")
		}
		made := tr.resultOf(t)
		needed = append(needed, made)
		return &made
	}
	for _, s := range tr.older {
		if at, known := tr.stepOf[s.Value]; known && tr.tape[at].input == nil {
			tr.writes = append(tr.writes, write{find: tr.finders[s], step: at})
			needed = append(needed, result{step: at})
		}
	}
	found := map[*core.Tensor]finder{}
	for i := range tr.externals {
		e := &tr.externals[i]
		found[e.t] = findExternal(i)
		g := autograd.Grad(e.t)
		if g != nil && (e.setsGrad || e.readsGrad) {
			found[g] = findGradient(i)
		}
		if g != nil && e.setsGrad {
			e.grad = keep(g)
		}
		if rows := autograd.GradRows(e.t); rows != nil && e.setsGrad {
			e.gradRows = keep(rows)
		}
	}
	tr.outputs = make([]output, len(outputs))
	for i, t := range outputs {
		tr.outputs[i].find = found[t]
		if t != nil && found[t] == nil {
			tr.outputs[i].result = keep(t)
		}
	}
	tr.tape.need(needed...)
}

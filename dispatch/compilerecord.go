package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// record calls the function, and keeps a trace of it. With checked set, that trace is compared with the new one.
func (c *Compiled) record(op string, args []*Handle, checked *trace) (results []*Handle) {
	if checked == nil {
		c.dropOutdated()
	}
	var tr *tracer
	given := make([]*Handle, len(args))
	with(op, func(rt *runtime) {
		tensors := make([]*tensor, len(args))
		for i, h := range args {
			tensors[i] = h.tensor()
		}
		rt.launchAll(tensors)
		tr = rt.newTracer(tensors)
		for i, t := range tensors {
			given[i] = rt.handle(t)
			given[i].traced = tr.id
		}
		tr.begin()
	})
	defer with(op, func(*runtime) {
		tr.end()
		tr.releaseGradients()
		if !slices.Contains(c.traces, tr.trace) {
			tr.discard()
		}
	})
	// The watch lasts until the gradient is traced, since that may call the user's code too.
	watchState(&tr.state, func() {
		within(op, func(s *scopes) { s.tracer = tr }, func() { results = c.f(given) })
		with(op, func(rt *runtime) {
			outputs, r := tr.finish(rt, results)
			c.keep(rt, tr, r, checked)
			results = rt.deliver(outputs)
		})
	})
	return results
}

// keep adds a finished trace to the function's, unless it has turned out to be of no use.
func (c *Compiled) keep(rt *runtime, tr *tracer, r *run, checked *trace) {
	tr.noteChanges()
	tr.state.Seal()
	if tr.unsettled != nil {
		c.noteUnsettled(rt, tr.unsettled)
		return
	}
	if checked != nil && !c.check(rt, checked, tr.trace, r) {
		return
	}
	c.noteTraced(rt)
	c.list()
	c.traces = append([]*trace{tr.trace}, c.traces...)
	if len(c.traces) > maxTraces {
		c.drop(c.traces[maxTraces])
	}
	if cause := tr.state.Broken(); cause != nil {
		rt.warnOfBreak(cause)
	}
}

func (rt *runtime) warnOfBreak(cause *guard.Cause) {
	rt.warnOnce("break "+cause.At.String(), "%v: graph break: %s, so the compiled function is called each time, as if it were not compiled", cause.At, cause.Because)
}

// noteChanges finds out whether the call has had an effect that a replay would leave out.
func (tr *tracer) noteChanges() {
	if at, changed := tr.state.Changed(); changed {
		tr.unsettle(at, "it changes Go data that outlives the call")
	}
	tr.noteWritesElsewhere()
}

// unsettle is giveUp for what the next call may well not do, as when the first one fills a cache.
func (tr *tracer) unsettle(at source.Pos, because string) {
	if tr.unsettled == nil {
		tr.unsettled = &guard.Cause{At: at, Because: because}
	}
	tr.giveUp(at, because)
}

func (rt *runtime) newTracer(args []*tensor) *tracer {
	rt.traces++
	tr := &tracer{
		trace: &trace{setting: rt.setting()}, id: rt.traces, floor: rt.nodes, steps: map[*deferfuse.Value]int{},
		finders: map[*storage]finder{}, isGrad: map[*storage]bool{}, byHandle: map[*Handle]bool{}, byTensor: map[*tensor]int{},
		starts: map[*int]func(*run) ir.Number{}, keys: map[uint64]int{},
	}
	for i, t := range args {
		tr.addExternal(t, nil)
		tr.arguments = append(tr.arguments, argument{t.store.Type, t.device(), t.views})
		for j, v := range t.views {
			if v.start == nil {
				continue
			}
			// The argument gets a start of its own, since other views may share this one.
			t.views = slices.Clone(t.views)
			t.views[j] = v.restarted()
			t.views[j].made = v.made
			tr.starts[t.views[j].start] = func(r *run) ir.Number { return ir.Number(*r.externals[i].views[j].start) }
		}
	}
	return tr
}

// finish completes the trace, and returns the call's outputs, and its share in the trace.
func (tr *tracer) finish(rt *runtime, results []*Handle) ([]*tensor, *run) {
	rt.tracer = tr
	outputs, r := make([]*tensor, len(results)), &run{keys: make([]uint64, tr.draws)}
	for i, h := range results {
		if h != nil {
			outputs[i] = h.tensor()
		}
	}
	rt.tracer = nil
	tr.end()
	tr.noteChanges()
	for _, e := range tr.externals {
		if r.externals = append(r.externals, e.t); e.t.store == nil {
			tr.giveUp(rt.at, "it frees or reassigns a tensor that it has captured")
		} else if e.t.gradNode() != e.node {
			tr.giveUp(rt.at, "it changes where an older tensor's gradient goes")
		}
	}
	for key, i := range tr.keys {
		r.keys[i] = key
	}
	if tr.whole() {
		tr.sharing = sharing(r.externals)
		tr.noteEffects(rt, outputs)
	}
	tr.releaseGradients()
	if tr.whole() {
		tr.traceGradient(rt, r, outputs)
	}
	if !tr.whole() { // of which only the signature is kept
		tr.externals, r.externals = tr.externals[:len(tr.arguments)], r.externals[:len(tr.arguments)]
		tr.sharing, tr.tape, tr.varying = sharing(r.externals), nil, nil
	}
	for i := range tr.externals {
		if tr.externals[i].node = nil; i < len(tr.arguments) {
			tr.externals[i].t = nil
		}
	}
	tr.trace.steps = tr.tape
	return outputs, r
}

func (tr *tracer) releaseGradients() {
	for _, g := range tr.oldGradients {
		g.release()
	}
	tr.oldGradients = nil
}

func (tr *tracer) noteEffects(rt *runtime, outputs []*tensor) {
	var needed []result
	keep := func(t *tensor) *result {
		if t.store.traced != tr.id {
			tr.giveUp(rt.at, "it returns a view of a tensor that it did not make")
		}
		needed = append(needed, tr.result(t))
		return new(needed[len(needed)-1])
	}
	for _, s := range tr.older {
		if at, known := tr.steps[s.value]; known && tr.tape[at].input == nil {
			tr.writes = append(tr.writes, effect{tr.finders[s], result{step: at}})
			needed = append(needed, result{step: at})
		}
	}
	found := map[*tensor]finder{}
	for i := range tr.externals {
		e := &tr.externals[i]
		found[e.t] = func(r *run) *tensor { return r.externals[i] }
		if e.t.grad != nil && (e.setsGrad || e.readsGrad) {
			found[e.t.grad] = func(r *run) *tensor { return r.externals[i].grad }
		}
		if e.t.grad != nil && e.setsGrad {
			e.grad = keep(e.t.grad)
		}
	}
	tr.outputs = make([]output, len(outputs))
	for i, t := range outputs {
		if tr.outputs[i].find = found[t]; t != nil && found[t] == nil {
			tr.outputs[i].result = keep(t)
		}
	}
	tr.tape.need(needed...)
}

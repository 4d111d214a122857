package dispatch

// A compiled function runs for real while a tracer records its primitives, and later calls replay
// those. A replay is right only if the function would do the same again, and would do nothing else.
// So each trace has guards on the Go state that the function used, and a function that has an effect
// outside tensors is called each time. In cells the interpreter reports every access. In compiled Go
// only gotpu's own types do, and traces are checked by running the function again.

import (
	"reflect"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/ir"
)

// Compiled is a function and its traces.
type Compiled struct {
	f func([]*Handle) []*Handle
	// traces is never changed in place, and has the most recently made first.
	traces []*trace
	// listed is set once the function is in compiledFunctions.
	listed bool
	// stale is set once a trace has been found to differ from the function. It is never traced again.
	stale bool
	backoff
}

const (
	maxTraces = 64
	// maxVariants bounds the traces of one signature, which differ in the Go values that they read.
	maxVariants = 4
)

// A trace is what a function did for one signature, and when that still holds.
type trace struct {
	setting setting
	// externals holds the arguments, and then the tensors that were captured.
	externals []external
	arguments []argument
	sharing   [][2]int
	// state is the Go state that the function used, and knows of any graph break.
	state guard.Set
	// guards are the conditions that were given to Guard.
	guards []func() bool
	// choices are those of Condition. They run the user's code, so only a call of the function asks them.
	choices []func() bool
	checks  checkSchedule
	// runsHooks is set if the function takes a gradient, so that it matters which hooks its externals have.
	runsHooks bool

	steps     tape
	draws     int
	varying   []func() []float64
	constants []*tensor
	// data is a digest of the constants' bytes, in compiled Go.
	data    uint64
	writes  []effect
	outputs []output
	gradientTrace
}

// A setting is what, besides tensors, decides which primitives an op records.
type setting struct {
	rt        *runtime
	noGrad    bool
	autocast  ir.DType
	precision ir.Precision
	home      *deferfuse.Device
	// hooks is the digest of the modules' forward hooks.
	hooks uint64
}

type external struct {
	handle *Handle // nil for an argument
	t      *tensor // the same, once the trace is made
	node   *node   // only while it is being made
	// These say what the function found.
	device                            *deferfuse.Device
	sharding                          *ir.Sharding
	tracked, leaf, readsGrad, hadGrad bool
	store                             *storage // nil for an argument
	hooks                             []int64
	// With setsGrad it leaves grad, or none.
	setsGrad bool
	grad     *result
}

// replaced reports whether a captured tensor has been freed, reassigned or converted.
func (e external) replaced() bool {
	return e.handle != nil && (e.handle.t != e.t || e.t.store != e.store)
}

// An argument's views are part of the signature, but for where its slices start.
type argument struct {
	stored ir.Type
	device *deferfuse.Device
	views  []view
}

type effect struct {
	find finder
	result
}

// An output is nil, or something that was there before, or a result.
type output struct {
	find   finder
	result *result
}

// Compile returns f in a form that traces it once for each signature.
func Compile(f func([]*Handle) []*Handle) *Compiled { return &Compiled{f: f} }

// Call runs the function, or what it did when it was traced.
func (c *Compiled) Call(args []*Handle) []*Handle { return c.call(args, nil) }

// call also fills in an export, if it is given one and has a trace.
func (c *Compiled) call(args []*Handle, x *Export) (results []*Handle) {
	op := "Call"
	if x != nil {
		op = "Export"
	}
	var traces []*trace
	plain := false
	with(op, func(rt *runtime) {
		if c.stale && x != nil {
			fail("the function depends on Go state that has changed, so there is no one graph to export")
		}
		plain = c.stale || rt.mode == debug || rt.tracer != nil || rt.region != nil || rt.blocks != nil
		traces = c.traces
	})
	if plain {
		return c.f(slices.Clone(args))
	}
	t, r := c.find(op, traces, args)
	record := false
	with(op, func(*runtime) {
		switch {
		case t == nil:
			record = x != nil || c.mayTrace()
			plain = !record
		case t.state.Broken() != nil && x != nil:
			fail("the function has a graph break at %v, since %s", t.state.Broken().At, t.state.Broken().Because)
		case t.state.Broken() != nil:
			plain = true
		default:
			record = x == nil && cells.Load() == nil && t.checks.due()
		}
	})
	switch {
	case plain:
		return c.f(slices.Clone(args))
	case record:
		asCompiledCall(op, false, func() { results = c.record(op, args, t) })
	default:
		asCompiledCall(op, true, func() { results = c.replay(op, t, r, args, x) })
	}
	return results
}

// find returns the trace that holds for these arguments, or nil. It drops those that are of no more use.
func (c *Compiled) find(op string, traces []*trace, args []*Handle) (*trace, *run) {
	variants, outdated := 0, false
	for _, t := range traces {
		var r *run
		var alive, hasConstants bool
		with(op, func(rt *runtime) {
			r, alive = t.bind(rt, args)
			hasConstants = len(t.constants) > 0
		})
		switch {
		case !alive:
		case r == nil:
			continue
		case !t.state.ValuesHold():
			// A flag may well change back, as between training and evaluation, so a cheap trace is kept.
			variants++
			outdated = true
			if variants < maxVariants && !hasConstants && t.state.ReferencesHold() {
				continue
			}
		case t.conditionsHold() && !slices.ContainsFunc(t.choices, func(holds func() bool) bool { return !holds() }):
			return t, r
		}
		outdated = true
		with(op, func(*runtime) { c.drop(t) })
	}
	if outdated {
		with(op, func(*runtime) { c.outdated++ })
	}
	return nil, nil
}

func (c *Compiled) replay(op string, t *trace, r *run, args []*Handle, x *Export) (results []*Handle) {
	for _, f := range t.varying {
		r.numbers = append(r.numbers, f()...)
	}
	with(op, func(rt *runtime) {
		if again, _ := t.bind(rt, args); again == nil {
			fail("another goroutine has changed what the function uses")
		}
		c.backoff = backoff{}
		t.checks.replayed = true
		results = t.play(rt, r, x)
	})
	return results
}

func (c *Compiled) drop(t *trace) {
	if i := slices.Index(c.traces, t); i >= 0 {
		c.traces = slices.Delete(slices.Clone(c.traces), i, i+1)
		t.discard()
	}
}

func (t *trace) discard() {
	for _, constant := range t.constants {
		if constant.rt == current {
			constant.release()
		}
	}
	t.constants, t.setting.rt = nil, nil
}

func (rt *runtime) setting() setting {
	return setting{
		rt: rt, noGrad: rt.noGrad, autocast: rt.autocast, precision: (&call{rt: rt}).precision(),
		home: rt.usualDevice(), hooks: rt.forwardHooks.digest,
	}
}

// bind returns nil unless the trace is for these arguments. It is outdated once
// something that it captured is gone.
func (t *trace) bind(rt *runtime, args []*Handle) (r *run, holds bool) {
	if t.setting != rt.setting() || len(args) != len(t.arguments) {
		return nil, t.setting.rt == rt
	}
	r = &run{externals: make([]*tensor, len(t.externals))}
	for i, e := range t.externals {
		x := e.t
		if i < len(args) {
			if x = args[i].tensor(); !t.arguments[i].takes(x) {
				return nil, true
			}
		} else if e.replaced() {
			return nil, false
		}
		if e.tracked != (x.gradNode() != nil) || e.leaf != x.isLeaf() || e.readsGrad && e.hadGrad != (x.grad != nil) {
			return nil, true
		}
		if e.device != x.device() || !e.sharding.Equal(x.store.value.Sharding) {
			return nil, true
		}
		if t.runsHooks && !slices.Equal(e.hooks, x.node.hookIDs()) {
			return nil, true
		}
		r.externals[i] = x
	}
	if !slices.Equal(sharing(r.externals), t.sharing) {
		return nil, true
	}
	return r, true
}

func (a argument) takes(t *tensor) bool {
	return a.stored.Equal(t.store.Type) && a.device == t.device() && slices.EqualFunc(a.views, t.views, func(v, w view) bool {
		same := v.made.op == w.made.op && v.Equal(w.Type) && slices.Equal(v.Strides, w.Strides)
		if same && v.start != nil {
			return v.along == w.along
		}
		return same && reflect.DeepEqual(v.made.args, w.made.args)
	})
}

// sharing gives each tensor's first twin, and the first that has its storage.
func sharing(tensors []*tensor) [][2]int {
	twins, stores, firsts := map[*tensor]int{}, map[*storage]int{}, make([][2]int, len(tensors))
	for i, t := range slices.Backward(tensors) {
		twins[t], stores[t.store] = i, i
	}
	for i, t := range tensors {
		firsts[i] = [2]int{twins[t], stores[t.store]}
	}
	return firsts
}

// launchAll flushes every device, so that a compiled call's graph is its own.
func (rt *runtime) launchAll(tensors []*tensor) {
	stopIfInterrupted()
	must(rt.eachDevice(func(d *deferfuse.Device) error { return rt.launch(d, reasonCompiled, tensors) }))
}

func (t *trace) play(rt *runtime, r *run, x *Export) []*Handle {
	rt.launchAll(r.externals)
	for range t.draws {
		r.keys = append(r.keys, rt.draw(nil))
	}
	if x != nil {
		t.export(rt, r, x)
	}
	rt.unit = unit{site: &event.Site{Op: compiledOp, At: rt.at, Module: rt.module.path}}
	defer rt.abandonUnit()
	mark, p := len(rt.scratch), t.steps.replay(rt, r)
	outputs, residuals := make([]*tensor, len(t.outputs)), make([]*tensor, len(t.residuals))
	for _, w := range t.writes {
		target := w.find(r)
		p.stores[w.step] = target.store
		rt.overwrite(target, value{v: p.values[w.step]})
	}
	for i, e := range t.externals {
		if e.grad != nil {
			r.externals[i].setGrad(p.tensor(*e.grad))
		} else if e.setsGrad {
			r.externals[i].setGrad(nil)
		}
	}
	for i, o := range t.outputs {
		if o.find != nil {
			outputs[i] = o.find(r)
		} else if o.result != nil {
			outputs[i] = p.tensor(*o.result)
		}
	}
	for i, kept := range t.residuals {
		residuals[i] = p.tensor(kept)
	}
	t.attachGradient(rt, r, outputs, residuals)
	rt.releaseScratch(mark, outputs...)
	rt.finishUnit(nil, nil)
	return rt.deliver(outputs)
}

const compiledOp = "compiled"

func (rt *runtime) deliver(outputs []*tensor) []*Handle {
	rt.launchAll(outputs)
	handles := make([]*Handle, len(outputs))
	for i, t := range outputs {
		handles[i] = rt.handle(t)
	}
	return handles
}

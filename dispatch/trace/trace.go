package trace

// This file is a finished trace: when it holds for a call, and how it is replayed.

import (
	"reflect"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/ir"
)

const (
	// compiledOp names a compiled call in reports, and reasonCompiled its launches.
	compiledOp     = "compiled"
	reasonCompiled = "compiled call"
)

// A trace is what a function did for one signature, and when that still holds.
type trace struct {
	setting setting
	// externals holds the arguments, and then the tensors that were captured.
	externals []external
	arguments []argument
	aliases   []alias
	// state is the Go state that the function used, and knows of any graph break.
	state guard.Set
	// guards are the conditions that were given to Guard.
	guards []func() bool
	// choices are those of Condition. They run the user's code, so only a call of the function asks them.
	choices []func() bool
	checks  checkSchedule
	// runsHooks is set if the function takes a gradient, so that it matters which hooks its externals have.
	runsHooks bool
	// fixesNumbers is set if its integers are part of its program, so that other ones would compile again.
	fixesNumbers bool
	discarded    bool
	// replaying counts the calls that have chosen to replay it. They still may if it is discarded meanwhile.
	replaying int
	// routine stands for the function in the records of cells.
	routine *dispatch.Routine
	// These are for the runtime's monitor. runsModules is known only if there was one.
	runsModules bool
	onReplay    []func()

	steps tape
	// draws counts its random keys, and varying has the functions that were given to Vary.
	draws     int
	varying   []func() []float64
	constants []*core.Tensor
	// data is a digest of the constants' bytes, in compiled Go.
	data    uint64
	writes  []write
	outputs []output
	gradientTrace
}

// A setting is what, besides tensors, decides which primitives an op records.
type setting struct {
	noGrad    bool
	autocast  ir.DType
	float     ir.DType
	precision ir.Precision
	home      *deferfuse.Device
	hooks     uint64
	// detail says what the runtime's monitor measures. A call asks that once, since another goroutine may change the answer.
	detail int
}

func settingOf(l *dispatch.Locked, detail int) setting {
	return setting{
		noGrad: l.NoGrad, autocast: l.Autocast, float: l.Defaults.Float, precision: l.TPUPrecision(),
		home: l.UsualDevice(), hooks: l.ForwardHookDigest(), detail: detail,
	}
}

// An external is a tensor from outside the function.
type external struct {
	// handle and store are nil for an argument, and so is t once the trace is made.
	handle *dispatch.Handle
	store  *core.Storage
	t      *core.Tensor
	// node is set only while the trace is being made.
	node *autograd.Node

	// These say what the function found.
	device             *deferfuse.Device
	sharding           *ir.Sharding
	hooks              []int64
	tracked, leaf      bool
	readsGrad, hadGrad bool

	// If setsGrad is true, the function leaves it with grad, or with none. A sparse gradient also has gradRows.
	setsGrad       bool
	grad, gradRows *result
}

// replaced reports whether a captured tensor has been freed, reassigned or converted.
func (e *external) replaced() bool {
	return e.handle != nil && (e.handle.Peek() != e.t || e.t.Store != e.store)
}

// isAsFound reports whether x is, to the function, as this tensor was.
func (e *external) isAsFound(x *core.Tensor, runsHooks bool) bool {
	node := autograd.NodeOf(x)
	return e.tracked == (node != nil) && e.leaf == autograd.IsLeaf(x) &&
		(!e.readsGrad || e.hadGrad == (autograd.Grad(x) != nil) && autograd.GradRows(x) == nil) &&
		e.device == x.Device() && e.sharding.Equal(x.Store.Value.Sharding) &&
		(!runsHooks || slices.Equal(e.hooks, node.HookIDs()))
}

// An argument's views are part of the signature, but for where its slices start.
type argument struct {
	stored ir.Type
	device *deferfuse.Device
	views  []core.View
}

func (a argument) takes(t *core.Tensor) bool {
	return a.stored.Equal(t.Store.Type) && a.device == t.Device() && slices.EqualFunc(a.views, t.Views, sameStep)
}

func sameStep(v, w core.View) bool {
	switch {
	case v.Op != w.Op || !v.Equal(w.Type) || !slices.Equal(v.Strides, w.Strides):
		return false
	case v.Window != nil:
		return v.Window.Dim == w.Window.Dim && v.Window.Step == w.Window.Step
	}
	return reflect.DeepEqual(v.Args, w.Args)
}

// An alias gives the first external that is the same tensor as one, and the first that has its storage.
type alias struct{ tensor, storage int }

func aliasesAmong(tensors []*core.Tensor) []alias {
	byTensor, byStorage := map[*core.Tensor]int{}, map[*core.Storage]int{}
	for i, t := range slices.Backward(tensors) {
		byTensor[t], byStorage[t.Store] = i, i
	}
	aliases := make([]alias, len(tensors))
	for i, t := range tensors {
		aliases[i] = alias{tensor: byTensor[t], storage: byStorage[t.Store]}
	}
	return aliases
}

// A write gives an older storage the value of a step.
type write struct {
	find finder
	step int
}

// An output is something that was there before, or a result. If it is neither, it is nil.
type output struct {
	find   finder
	result *result
}

// bind returns nil unless the trace is for these arguments. It is no longer alive once
// something that it captured is gone.
func (t *trace) bind(l *dispatch.Locked, args []*dispatch.Handle, detail int) (r *run, alive bool) {
	if t.discarded {
		return nil, false
	}
	return t.match(l, args, detail)
}

// match is bind for a trace that may have been discarded.
func (t *trace) match(l *dispatch.Locked, args []*dispatch.Handle, detail int) (r *run, alive bool) {
	if t.setting != settingOf(l, detail) || len(args) != len(t.arguments) {
		return nil, true
	}
	r = &run{externals: make([]*core.Tensor, len(t.externals))}
	for i := range t.externals {
		e := &t.externals[i]
		x := e.t
		if i < len(args) {
			x = l.Tensor(args[i])
			if !t.arguments[i].takes(x) {
				return nil, true
			}
		} else if e.replaced() {
			return nil, false
		}
		if !e.isAsFound(x, t.runsHooks) {
			return nil, true
		}
		r.externals[i] = x
	}
	if !slices.Equal(aliasesAmong(r.externals), t.aliases) {
		return nil, true
	}
	return r, true
}

// conditionsHold checks the guards that are functions. The caller must not hold the lock.
func (t *trace) conditionsHold() bool {
	return t.state.ConditionsHold() && allHold(t.guards)
}

func allHold(conditions []func() bool) bool {
	return !slices.ContainsFunc(conditions, func(holds func() bool) bool { return !holds() })
}

// keepsReplaced reports whether a trace refers to something that the user has freed or replaced.
func (t *trace) keepsReplaced() bool {
	for i := range t.externals {
		if t.externals[i].replaced() {
			return true
		}
	}
	return !t.state.ReferencesHold()
}

func (t *trace) discard(l *dispatch.Locked) {
	t.discarded = true
	if t.replaying > 0 {
		return
	}
	if !l.Closed() {
		for _, constant := range t.constants {
			constant.Release()
		}
	}
	t.constants = nil
}

// endReplay lets go of the constants if the trace was discarded while it was being replayed.
func (t *trace) endReplay(l *dispatch.Locked) {
	t.replaying--
	if t.discarded {
		t.discard(l)
	}
}

// launchEarlierWork flushes every device, so that a compiled call's graph is its own. It leaves
// no recipe in a cell, since that would keep alive the old value of whatever the call overwrites.
func launchEarlierWork(l *dispatch.Locked, tensors []*core.Tensor) {
	l.StopIfInterrupted()
	l.LaunchLive(reasonCompiled, tensors)
}

func deliver(l *dispatch.Locked, outputs []*core.Tensor) []*dispatch.Handle {
	l.StopIfInterrupted()
	l.Launch(reasonCompiled, outputs)
	handles := l.NewHandles(outputs)
	l.Pace()
	return handles
}

// play does what the function did, as one unit.
func (t *trace) play(l *dispatch.Locked, r *run, x *Export) []*dispatch.Handle {
	launchEarlierWork(l, r.externals)
	for range t.draws {
		r.keys = append(r.keys, l.NextKey())
	}
	if x != nil {
		t.export(l, r, x)
	}
	for _, f := range t.onReplay {
		f()
	}
	l.Unit = core.Unit{Site: l.NewSite(compiledOp)}
	defer l.AbandonUnit()
	mark := len(l.Scratch)
	p := t.steps.replay(&l.Context, r)
	for _, w := range t.writes {
		target := w.find(r)
		p.stores[w.step] = target.Store
		l.Overwrite(target, p.values[w.step])
	}
	for i := range t.externals {
		if e := &t.externals[i]; e.setsGrad {
			l.SetSparseGrad(r.externals[i], autograd.Rows{Indices: p.optional(e.gradRows), Values: p.optional(e.grad)})
		}
	}
	outputs := make([]*core.Tensor, len(t.outputs))
	for i, o := range t.outputs {
		if o.find != nil {
			outputs[i] = o.find(r)
		} else {
			outputs[i] = p.optional(o.result)
		}
	}
	residuals := make([]*core.Tensor, len(t.residuals))
	for i, kept := range t.residuals {
		residuals[i] = p.tensor(kept)
	}
	t.attachGradient(l, r, outputs, residuals)
	l.ReleaseScratch(mark, outputs...)
	l.FinishUnit()
	return deliver(l, outputs)
}

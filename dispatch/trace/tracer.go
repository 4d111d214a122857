package trace

// This file is what the runtime tells a trace while its function runs. A tracer implements dispatch.Tracer.

import (
	"cmp"
	"hash/maphash"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// maxSteps bounds a trace, and so the graph that is compiled from it.
const maxSteps = 1 << 20

// A tracer makes a trace.
type tracer struct {
	*trace
	// calledFrom has the lines that called the function.
	calledFrom *source.Stack
	l          *dispatch.Locked
	id         int
	// lastOldNode is the Order of the newest gradient node from before the trace.
	lastOldNode int

	tape   tape
	stepOf map[*deferfuse.Value]int
	// finders is for each storage that is older than the trace, and older lists them.
	finders  map[*core.Storage]finder
	older    []*core.Storage
	isGrad   map[*core.Storage]bool
	captured map[*dispatch.Handle]bool
	// externalOf gives a tensor's first place among the externals.
	externalOf map[*core.Tensor]int
	// starts finds where each slice of an argument begins, and keys numbers the random keys.
	starts map[*int]func(*run) ir.Number
	keys   map[uint64]int
	// numbers counts those that Vary has given out.
	numbers int
	// oldGradients keeps those that the function found until it ends, so that its writes to them
	// are traced whether or not the user holds them this time.
	oldGradients []*core.Tensor
	// unsettled is set if this call cannot be replayed, though a later one may be.
	unsettled *guard.Cause
	elsewhere

	// forward is set in the tracer of a gradient that is traced ahead of time. held has the residuals, in the forward one.
	forward *tracer
	held    []*core.Tensor
	// cotangents is not nil while that runs a custom Backward, and has the steps of the gradients that it was given.
	cotangents []int
}

// ownTracer returns the caller's, or nil.
func ownTracer(l *dispatch.Locked) *tracer {
	tr, _ := l.Tracer.(*tracer)
	return tr
}

func (tr *tracer) ID() int                             { return tr.id }
func (tr *tracer) Recording() bool                     { return tr.state.Broken() == nil }
func (tr *tracer) Break(at source.Pos, because string) { tr.state.Break(at, because) }
func (tr *tracer) Predates(n *autograd.Node) bool      { return n.Order <= tr.lastOldNode }
func (tr *tracer) AheadOfTime() bool                   { return tr.forward != nil }

func (tr *tracer) breakHere(because string) { tr.Break(tr.l.At, because) }

func (tr *tracer) Unsettle(at source.Pos, because string) {
	if tr.unsettled == nil {
		tr.unsettled = &guard.Cause{At: at, Because: because}
	}
	tr.Break(at, because)
}

func (tr *tracer) BeginsPass() {
	if !tr.AheadOfTime() {
		tr.runsHooks = true
	}
}

func (tr *tracer) add(v *deferfuse.Value, s step) {
	tr.stepOf[v] = len(tr.tape)
	s.calledFrom = tr.calledFrom
	tr.tape = append(tr.tape, s)
}

func (tr *tracer) last() *step { return &tr.tape[len(tr.tape)-1] }

func (tr *tracer) Primitive(v *deferfuse.Value, p core.Primitive, operands []*deferfuse.Value) {
	if len(tr.tape) == maxSteps {
		tr.Break(p.Site.At, "it has more than 2^20 primitives")
	}
	args := make([]int, len(operands))
	for i, operand := range operands {
		args[i] = tr.stepOf[operand]
	}
	tr.add(v, step{Primitive: p, args: args, cotangents: tr.cotangents})
}

func (tr *tracer) VariesWithNumber(index int, d ir.DType) {
	tr.last().number = func(r *run) ir.Number { return ir.FloatNumber(d, r.numbers[index]) }
}

func (tr *tracer) FixesNumbers() bool { return cmp.Or(tr.forward, tr).fixesNumbers }

func (tr *tracer) StartVaries(start *int) bool { return tr.starts[start] != nil }

func (tr *tracer) VariesWithStart(start *int) { tr.last().number = tr.starts[start] }

func (tr *tracer) VariesWithKey(key uint64, word int) {
	i, again := tr.keys[key]
	if !again {
		i = tr.draws
		tr.keys[key] = i
		tr.draws++
	}
	tr.last().number = func(r *run) ir.Number { return ir.Number(core.KeyWord(r.keys[i], word)) }
}

func (tr *tracer) IsVerdict(explain func(verdict int64) error) {
	tr.last().check, tr.last().needed = explain, true
}

func (tr *tracer) Detail() int       { return tr.setting.detail }
func (tr *tracer) EntersModule()     { tr.runsModules = true }
func (tr *tracer) OnReplay(f func()) { tr.onReplay = append(tr.onReplay, f) }

func (tr *tracer) IsMeasurement(take func(*deferfuse.Value)) {
	tr.last().measurement, tr.last().needed = take, true
}

// Input makes a storage's value one of the tape's, if it is not yet.
func (tr *tracer) Input(s *core.Storage) {
	if _, known := tr.stepOf[s.Value]; known {
		return
	}
	find := tr.finders[s]
	if find == nil && tr.forward != nil {
		find = tr.addResidual(s)
	}
	if find == nil {
		tr.breakHere("it reads a tensor that another goroutine has made, or that an earlier op has saved")
	}
	site := cmp.Or(s.Site, &event.Site{Op: compiledOp, At: tr.l.At})
	tr.add(s.Value, step{input: find, Primitive: core.Primitive{Type: s.Value.Type, Site: site, Device: s.Value.Device}})
}

// addResidual has the forward tape keep a storage for the gradient's next step.
func (tr *tracer) addResidual(s *core.Storage) finder {
	forward, i := tr.forward, len(tr.residuals)
	forward.Input(s)
	forward.held = append(forward.held, tr.l.Whole(s).Retain())
	tr.residuals = append(tr.residuals, result{Type: s.Type, step: forward.stepOf[s.Value]})
	tr.residualAt = append(tr.residualAt, len(tr.tape))
	return func(r *run) *core.Tensor { return r.residuals[i] }
}

// resultOf describes a tensor as a result of the tape.
func (tr *tracer) resultOf(t *core.Tensor) result {
	tr.Input(t.Store)
	return result{Type: t.Store.Type, step: tr.stepOf[t.Store.Value], views: t.Views}
}

func (tr *tracer) Constant(t *core.Tensor) {
	if tr.finders[t.Store] == nil {
		tr.finders[t.Store] = func(*run) *core.Tensor { return t }
	}
}

var digestSeed = maphash.MakeSeed()

// Sending keeps a digest in compiled Go, where a later check compares it.
func (tr *tracer) Sending(data []byte) {
	if tr.Recording() && tr.l.Host() == nil {
		tr.data = maphash.Comparable(digestSeed, [2]uint64{tr.data, maphash.Bytes(digestSeed, data)})
	}
}

// Sent keeps the data, and gives the function a copy.
func (tr *tracer) Sent(t *core.Tensor) *core.Tensor {
	tr.constants = append(tr.constants, t.Retain())
	// A gradient's data is a residual, since the trace may be dropped before that gradient is taken.
	cmp.Or(tr.forward, tr).Constant(t)
	return t.Clone()
}

// Uses captures a handle from before the trace.
func (tr *tracer) Uses(h *dispatch.Handle) {
	if !tr.Recording() || h.TraceMark() == tr.id || tr.captured[h] {
		return
	}
	tr.Effect("uses a tensor that it has not saved")
	if tr.madeElsewhere(h.TraceMark()) {
		tr.breakHere("it uses a tensor that another goroutine has made during the call")
	}
	tr.captured[h] = true
	tr.addExternal(h.Peek(), h)
}

// addExternal is given the handle of a tensor that is captured, and nil for an argument.
func (tr *tracer) addExternal(t *core.Tensor, captured *dispatch.Handle) {
	node := autograd.NodeOf(t)
	e := external{
		handle: captured, t: t, node: node, tracked: node != nil, leaf: autograd.IsLeaf(t),
		device: t.Device(), sharding: t.Store.Value.Sharding, hooks: node.HookIDs(),
	}
	if captured != nil {
		e.store = t.Store
	}
	i := len(tr.externals)
	tr.externals = append(tr.externals, e)
	if _, known := tr.externalOf[t]; !known {
		tr.externalOf[t] = i
	}
	if t.Store.TraceMark == tr.id {
		tr.breakHere("it uses a handle that was made elsewhere, to one of its own tensors")
	}
	tr.addOlder(t.Store, false, findExternal(i))
}

func findExternal(i int) finder { return func(r *run) *core.Tensor { return r.externals[i] } }

func findGradient(i int) finder {
	return func(r *run) *core.Tensor { return autograd.Grad(r.externals[i]) }
}

func (tr *tracer) addOlder(s *core.Storage, isGrad bool, find finder) {
	switch {
	case tr.finders[s] == nil:
		tr.finders[s], tr.isGrad[s] = find, isGrad
		tr.older = append(tr.older, s)
	case tr.isGrad[s] || isGrad:
		tr.breakHere("it reaches a gradient in two ways")
	}
}

func (tr *tracer) UsesGradient(leaf *core.Tensor, replaced bool) {
	if leaf.Store == nil || leaf.Store.TraceMark == tr.id {
		return
	}
	i, known := tr.externalOf[leaf]
	if !known {
		tr.breakHere("it changes the gradient of a tensor that it was neither given nor has captured")
		return
	}
	switch e, g := &tr.externals[i], autograd.Grad(leaf); {
	case replaced:
		e.setsGrad = true
	case e.setsGrad || e.readsGrad:
	case g == nil:
		e.readsGrad = true
	case autograd.GradRows(leaf) != nil:
		tr.breakHere("it uses a sparse gradient from before it was called")
	default:
		e.readsGrad, e.hadGrad = true, true
		tr.oldGradients = append(tr.oldGradients, g.Detach().Retain())
		tr.addOlder(g.Store, true, findGradient(i))
	}
}

func (tr *tracer) releaseGradients() {
	for _, g := range tr.oldGradients {
		g.Release()
	}
	tr.oldGradients = nil
}

// CustomGradient matters when the gradient is traced ahead of time, with zeros for the cotangents.
// The user's Backward must then have no effect, and each of its steps notes what it was given.
func (tr *tracer) CustomGradient(cotangents []*core.Tensor, backward func() []*core.Tensor) []*core.Tensor {
	if !tr.AheadOfTime() {
		return backward()
	}
	outer := tr.cotangents
	defer func() {
		tr.cotangents = outer
		tr.forward.noteChanges() // if it has changed Go data, it must be called for each real gradient
	}()
	tr.cotangents = []int{}
	for _, g := range cotangents {
		if g != nil {
			tr.cotangents = append(tr.cotangents, tr.resultOf(g).step)
		}
	}
	gradients := backward()
	for i, g := range gradients {
		if g != nil {
			gradients[i] = g.Clone() // so that it is one of the Backward's own steps
		}
	}
	return gradients
}

// Effect ends a custom Backward that is being traced ahead of time. The result is a graph break.
func (tr *tracer) Effect(what string) {
	if tr.cotangents != nil {
		tr.breakHere("the Backward of a custom function in it " + what)
		fault.Fail("it %s", what)
	}
}

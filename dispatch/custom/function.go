package custom

// This file is custom gradients, as in PyTorch's autograd.Function.
//
// The user's Forward runs without recording gradients. Each of its differentiable results then gets a node
// that only hands its cotangent to the pass. Those nodes lead to one node for the whole call, which holds the
// saved tensors, and calls the user's Backward once all the cotangents have come.
//
// Backward is made of ordinary ops, so recording them gives gradients of gradients. For that, a saved
// input or result is restored with its history. Any other saved tensor is a constant.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// A FunctionCall is one call of a function with a custom gradient. Package tensor says what each part means.
type FunctionCall struct {
	Name string
	// Forward and Backward run without the lock.
	Forward, Backward func(given []*dispatch.Handle) []*dispatch.Handle

	inputs, outputs []functionOperand
	// autocast and home are the caller's, for Backward to run with.
	autocast ir.DType
	home     *deferfuse.Device
	// saved has the tensors that Forward is saving, or those that Backward may read. Each has a reference.
	saved []*core.Tensor
	// origins says what each saved tensor is.
	origins []savedOrigin
	// constants has the results that Forward has marked as not differentiable.
	constants []*core.Tensor
	stage     functionStage
}

type functionStage int

const (
	idle functionStage = iota
	inForward
	inBackward
)

// A functionOperand describes an input or a result. It is zero for one that is nil.
type functionOperand struct {
	ir.Type
	device *deferfuse.Device
	// tracked is set if a gradient flows through it.
	tracked bool
	// version is that of an input's storage when Forward began.
	version int
}

// A savedOrigin gives the index of the input or the result that a saved tensor is. The other index is -1, or both are.
type savedOrigin struct {
	input, output int
	isNil         bool
}

// Run calls Forward, and returns its results with their gradients attached. An input may be nil.
func (f *FunctionCall) Run(inputs []*dispatch.Handle) (results []*dispatch.Handle) {
	var given []*dispatch.Handle
	var held []*core.Tensor
	defer dispatch.With(f.Name, func(l *dispatch.Locked) {
		f.leaveStage()
		for _, t := range held {
			t.Release()
		}
	})
	dispatch.With(f.Name, func(l *dispatch.Locked) {
		l.CannotReplay("it calls " + f.Name + ", whose custom gradient a replay may not run")
		f.autocast, f.home, f.stage = l.Autocast, l.Home, inForward
		for _, h := range inputs {
			t := l.Optional(h)
			held = append(held, t.Retain())
			f.inputs = append(f.inputs, describeInput(t))
		}
		given = l.NewHandles(held)
	})
	var returned []*dispatch.Handle
	dispatch.NoGrad(func() { returned = f.Forward(slices.Clone(given)) })
	dispatch.With(f.Name, func(l *dispatch.Locked) {
		results = l.NewHandles(f.finish(l, held, returned))
	})
	for _, h := range given {
		h.Lent()
	}
	return results
}

func describeInput(t *core.Tensor) functionOperand {
	if t == nil {
		return functionOperand{}
	}
	return functionOperand{Type: t.Type, device: t.Device(), tracked: !t.Context().NoGrad && autograd.NodeOf(t) != nil, version: t.Store.Version}
}

// leaveStage lets go of what the user's code could reach through the call.
func (f *FunctionCall) leaveStage() {
	for _, t := range slices.Concat(f.saved, f.constants) {
		t.Release()
	}
	f.saved, f.constants, f.stage = nil, nil, idle
}

// finish checks what Forward has done, and returns the call's results.
func (f *FunctionCall) finish(l *dispatch.Locked, inputs []*core.Tensor, returned []*dispatch.Handle) []*core.Tensor {
	made := make([]*core.Tensor, len(returned))
	for i, h := range returned {
		made[i] = l.Optional(h)
	}
	if !slices.ContainsFunc(made, func(t *core.Tensor) bool { return t != nil }) {
		fault.Fail("its Forward returned no tensor")
	}
	for i, t := range inputs {
		if f.inputs[i].tracked && t.Store.Version != f.inputs[i].version {
			fault.Fail("its Forward changed input %d in place, and a gradient flows to that; change a Clone", i)
		}
	}
	for _, t := range f.constants {
		if !slices.Contains(made, t) {
			fault.Fail("%v was marked as not differentiable, and is not one of Forward's results", t.Type)
		}
	}
	needsGrad := slices.ContainsFunc(f.inputs, func(in functionOperand) bool { return in.tracked })
	results := make([]*core.Tensor, len(made))
	f.outputs = make([]functionOperand, len(made))
	for i, t := range made {
		if t == nil {
			continue
		}
		results[i] = t.Detach()
		// A write to a result that shared its elements would change the other tensor, and not that one's history.
		if slices.ContainsFunc(inputs, t.SharesWith) || slices.ContainsFunc(made[:i], t.SharesWith) {
			results[i] = results[i].Clone()
		}
		tracked := needsGrad && dtype.Differentiable(t.DType) && !slices.Contains(f.constants, t)
		f.outputs[i] = functionOperand{Type: t.Type, device: t.Device(), tracked: tracked}
	}
	if needsGrad {
		for _, t := range f.saved {
			f.origins = append(f.origins, savedOrigin{input: slices.Index(inputs, t), output: slices.Index(made, t), isNil: t == nil})
		}
		f.attach(l, inputs, results)
	}
	return results
}

// attach gives the results their history.
func (f *FunctionCall) attach(l *dispatch.Locked, inputs, results []*core.Tensor) {
	l.Unit.Site = l.NewSite(f.Name)
	defer func() { l.Unit.Site = nil }()
	var edges []autograd.Edge
	for i, t := range inputs {
		if !f.inputs[i].tracked {
			continue
		}
		gradient := func(_ *core.Tensor, p *autograd.Pass, whole *autograd.Node) *core.Tensor {
			return f.inputGradients(l, p, whole)[i]
		}
		edges = append(edges, autograd.Edge{To: autograd.NodeOf(t), Type: t.Type, Item: i, Fn: gradient, Sharding: t.Sharding()})
	}
	whole := autograd.NewNode(&l.Context, edges...).Retain()
	defer whole.Release()
	present := slices.DeleteFunc(slices.Clone(f.saved), func(t *core.Tensor) bool { return t == nil })
	whole.Saves = make([]autograd.Save, len(present))
	for i, t := range present {
		l.NoteRead(t)
		whole.Saves[i].Keep(t)
	}
	for i, t := range results {
		if f.outputs[i].tracked {
			autograd.SetNode(t, f.resultNode(l, whole, i))
		}
	}
}

// resultNode returns a node that adds its gradient to the cotangent of result i. A result has one, and
// gets another each time that it is restored with its history, since the call's node cannot refer to the first.
func (f *FunctionCall) resultNode(l *dispatch.Locked, whole *autograd.Node, i int) *autograd.Node {
	return autograd.NewNode(&l.Context, autograd.Edge{To: whole, Type: autograd.Token, Fn: func(g *core.Tensor, p *autograd.Pass, _ *autograd.Node) *core.Tensor {
		cotangents := p.Joint(whole, len(f.outputs)).Cotangents
		earlier := cotangents[i]
		if earlier != nil {
			g = earlier.Add(g)
		}
		cotangents[i] = g.Retain()
		earlier.Release()
		return l.Zeros(autograd.Token)
	}})
}

// inputGradients calls Backward, the first time that a pass asks.
func (f *FunctionCall) inputGradients(l *dispatch.Locked, p *autograd.Pass, whole *autograd.Node) []*core.Tensor {
	j := p.Joint(whole, len(f.outputs))
	if j.Gradients == nil {
		j.Gradients = f.runBackward(l, whole, j.Cotangents)
		for _, g := range j.Gradients {
			g.Retain()
		}
	}
	return j.Gradients
}

func (f *FunctionCall) runBackward(l *dispatch.Locked, whole *autograd.Node, arrived []*core.Tensor) []*core.Tensor {
	if f.Backward == nil {
		fault.Fail("%s has no Backward, so no gradient flows through it; give it one, or call it inside NoGrad", f.Name)
	}
	if f.stage != idle {
		fault.Fail("the Backward of %s is already running for this call", f.Name)
	}
	defer f.leaveStage()
	f.restoreSaved(l, whole)
	f.stage = inBackward
	cotangents := slices.Clone(arrived)
	for i, out := range f.outputs {
		if out.tracked && cotangents[i] == nil {
			cotangents[i] = l.Call("zeros", out.Dims, core.Keywords{"dtype": out.DType, "device": out.device.Name()})
		}
	}
	call := func() []*core.Tensor { return f.callBackward(l, cotangents) }
	if tr := l.OwnTracer(); tr != nil {
		return tr.CustomGradient(arrived, call)
	}
	return call()
}

// callBackward calls the user's code, and checks what it returns.
func (f *FunctionCall) callBackward(l *dispatch.Locked, cotangents []*core.Tensor) []*core.Tensor {
	inside := l.Thread()
	inside.Autocast, inside.Home = f.autocast, f.home
	gradients := l.CallWithGradients("the Backward of "+f.Name, inside, cotangents, f.Backward)
	if len(gradients) != len(f.inputs) {
		fault.Fail("the Backward of %s must return a gradient or nil for each of its %d inputs, and returned %d", f.Name, len(f.inputs), len(gradients))
	}
	for i, g := range gradients {
		if g == nil || !f.inputs[i].tracked {
			gradients[i] = nil
			continue
		}
		f.checkGradient(i, g)
	}
	return gradients
}

// checkGradient accepts, as PyTorch does, a shape that the input broadcasts to. The pass sums over that.
func (f *FunctionCall) checkGradient(i int, g *core.Tensor) {
	switch in := f.inputs[i]; {
	case !shape.ExpandsTo(in.Dims, g.Dims) || !dtype.Differentiable(g.DType):
		fault.Fail("the Backward of %s returned %v as the gradient of input %d, which is %v", f.Name, g.Type, i, in.Type)
	case g.Device() != in.device:
		fault.Fail("the Backward of %s returned a gradient on %s for input %d, which is on %s", f.Name, g.Device().Name(), i, in.device.Name())
	}
}

// restoreSaved makes the saved tensors ready for Backward. While that is recorded, they have their histories.
func (f *FunctionCall) restoreSaved(l *dispatch.Locked, whole *autograd.Node) {
	next := 0
	for _, origin := range f.origins {
		if origin.isNil {
			f.saved = append(f.saved, nil)
			continue
		}
		t := whole.Saves[next].Restore(whole.Site).Detach()
		next++
		edgeOfInput := slices.IndexFunc(whole.Edges, func(e autograd.Edge) bool { return e.Item == origin.input })
		switch {
		case l.NoGrad:
		case edgeOfInput >= 0:
			autograd.SetNode(t, whole.Edges[edgeOfInput].To)
		case origin.output >= 0 && f.outputs[origin.output].tracked:
			autograd.SetNode(t, f.resultNode(l, whole, origin.output))
		}
		f.saved = append(f.saved, t.Retain())
	}
}

// Save adds to the tensors that Backward can read. Any may be nil.
func (f *FunctionCall) Save(handles []*dispatch.Handle) {
	dispatch.With("Save", func(l *dispatch.Locked) {
		f.mustBeIn(inForward, "Forward")
		for _, h := range handles {
			f.saved = append(f.saved, l.Optional(h).Retain())
		}
	})
}

// Saved returns new handles to what Forward has saved.
func (f *FunctionCall) Saved() (handles []*dispatch.Handle) {
	dispatch.With("Saved", func(l *dispatch.Locked) {
		f.mustBeIn(inBackward, "Backward")
		for _, t := range f.saved {
			handles = append(handles, l.NewHandle(t))
		}
	})
	return handles
}

// MarkNonDifferentiable says that no gradient flows through some of Forward's results.
func (f *FunctionCall) MarkNonDifferentiable(handles []*dispatch.Handle) {
	dispatch.With("MarkNonDifferentiable", func(l *dispatch.Locked) {
		f.mustBeIn(inForward, "Forward")
		for _, h := range handles {
			f.constants = append(f.constants, l.Tensor(h).Retain())
		}
	})
}

// NeedsGrad reports whether a gradient flows to an input.
func (f *FunctionCall) NeedsGrad(input int) bool {
	if input < 0 || input >= len(f.inputs) {
		dispatch.Fail("NeedsGrad", "%s has %d inputs, so there is no input %d", f.Name, len(f.inputs), input)
	}
	return f.inputs[input].tracked
}

func (f *FunctionCall) mustBeIn(stage functionStage, name string) {
	if f.stage != stage {
		fault.Fail("it can be called only inside the function's %s", name)
	}
}

package dispatch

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
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A FunctionCall is one call of a function with a custom gradient. Package tensor says what each part means.
type FunctionCall struct {
	Name string
	// Forward and Backward run without the lock.
	Forward, Backward func(given []*Handle) []*Handle

	inputs, outputs []functionOperand
	// autocast and home are the caller's, for Backward to run with.
	autocast ir.DType
	home     *deferfuse.Device
	// saved has the tensors that Forward is saving, or those that Backward may read. Each has a reference.
	saved []*tensor
	// origins says what each saved tensor is.
	origins []savedOrigin
	// constants has the results that Forward has marked as not differentiable.
	constants []*tensor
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

// cotangentToken is the type of what passes from a result's node to the call's, in place of the cotangent.
var cotangentToken = ir.Type{DType: ir.Float32}

// Run calls Forward, and returns its results with their gradients attached. An input may be nil.
func (f *FunctionCall) Run(inputs []*Handle) (results []*Handle) {
	var given []*Handle
	var held []*tensor
	defer with(f.Name, func(*runtime) {
		f.leaveStage()
		for _, t := range held {
			t.release()
		}
	})
	with(f.Name, func(rt *runtime) {
		f.autocast, f.home, f.stage = rt.autocast, rt.home, inForward
		for _, h := range inputs {
			t := h.tensorOrNil()
			held = append(held, t.retain())
			f.inputs = append(f.inputs, describeInput(t))
		}
		for _, t := range held {
			given = append(given, rt.handle(t))
		}
	})
	var returned []*Handle
	NoGrad(func() { returned = f.Forward(slices.Clone(given)) })
	with(f.Name, func(rt *runtime) {
		for _, t := range f.finish(rt, held, returned) {
			results = append(results, rt.handle(t))
		}
	})
	endLoans(given)
	return results
}

func (h *Handle) tensorOrNil() *tensor {
	if h == nil {
		return nil
	}
	return h.tensor()
}

func endLoans(handles []*Handle) {
	for _, h := range handles {
		h.Lent()
	}
}

func describeInput(t *tensor) functionOperand {
	if t == nil {
		return functionOperand{}
	}
	return functionOperand{Type: t.Type, device: t.device(), tracked: !t.rt.noGrad && t.gradNode() != nil, version: t.store.version}
}

// leaveStage lets go of what the user's code could reach through the call.
func (f *FunctionCall) leaveStage() {
	for _, t := range slices.Concat(f.saved, f.constants) {
		t.release()
	}
	f.saved, f.constants, f.stage = nil, nil, idle
}

// finish checks what Forward has done, and returns the call's results.
func (f *FunctionCall) finish(rt *runtime, inputs []*tensor, returned []*Handle) []*tensor {
	made := make([]*tensor, len(returned))
	for i, h := range returned {
		made[i] = h.tensorOrNil()
	}
	if !slices.ContainsFunc(made, func(t *tensor) bool { return t != nil }) {
		fail("its Forward returned no tensor")
	}
	for i, t := range inputs {
		if f.inputs[i].tracked && t.store.version != f.inputs[i].version {
			fail("its Forward changed input %d in place, and a gradient flows to that; change a Clone", i)
		}
	}
	for _, t := range f.constants {
		if !slices.Contains(made, t) {
			fail("%v was marked as not differentiable, and is not one of Forward's results", t.Type)
		}
	}
	needsGrad := slices.ContainsFunc(f.inputs, func(in functionOperand) bool { return in.tracked })
	results := make([]*tensor, len(made))
	f.outputs = make([]functionOperand, len(made))
	for i, t := range made {
		if t == nil {
			continue
		}
		results[i] = t.detached()
		// A write to a result that shared its elements would change the other tensor, and not that one's history.
		if slices.ContainsFunc(inputs, t.sharesWith) || slices.ContainsFunc(made[:i], t.sharesWith) {
			results[i] = results[i].do("clone")
		}
		tracked := needsGrad && differentiable(t.DType) && !slices.Contains(f.constants, t)
		f.outputs[i] = functionOperand{Type: t.Type, device: t.device(), tracked: tracked}
	}
	if needsGrad {
		for _, t := range f.saved {
			f.origins = append(f.origins, savedOrigin{input: slices.Index(inputs, t), output: slices.Index(made, t), isNil: t == nil})
		}
		f.attach(rt, inputs, results)
	}
	return results
}

// attach gives the results their history.
func (f *FunctionCall) attach(rt *runtime, inputs, results []*tensor) {
	rt.unit.site = &event.Site{Op: f.Name, At: rt.at, Module: rt.module.path}
	defer func() { rt.unit.site = nil }()
	var edges []edge
	for i, t := range inputs {
		if !f.inputs[i].tracked {
			continue
		}
		gradient := func(_ *tensor, s *saved) *tensor { return f.inputGradients(s)[i] }
		edges = append(edges, edge{to: t.gradNode(), Type: t.Type, item: i, fn: gradient, sharding: t.sharding()})
	}
	whole := rt.newNode(edges...).retain()
	defer whole.release()
	present := slices.DeleteFunc(slices.Clone(f.saved), func(t *tensor) bool { return t == nil })
	whole.saves = make([]save, len(present))
	for i, t := range present {
		rt.noteOperand(t)
		whole.saves[i].keep(t)
	}
	for i, t := range results {
		if f.outputs[i].tracked {
			t.setNode(f.resultNode(rt, whole, i))
		}
	}
}

// resultNode returns a node that adds its gradient to the cotangent of result i. A result has one, and
// gets another each time that it is restored with its history, since the call's node cannot refer to the first.
func (f *FunctionCall) resultNode(rt *runtime, whole *node, i int) *node {
	return rt.newNode(edge{to: whole, Type: cotangentToken, fn: func(g *tensor, s *saved) *tensor {
		cotangents := s.pass.junction(whole, len(f.outputs), 0).seeds
		earlier := cotangents[i]
		if earlier != nil {
			g = earlier.add(g)
		}
		cotangents[i] = g.retain()
		earlier.release()
		return rt.do("zeros", []int{})
	}})
}

// inputGradients calls Backward, the first time that a pass asks.
func (f *FunctionCall) inputGradients(s *saved) []*tensor {
	j := s.pass.junction(s.n, len(f.outputs), 0)
	if j.slopes == nil {
		j.slopes = f.runBackward(s.pass.rt, s.n, j.seeds)
		for _, g := range j.slopes {
			g.retain()
		}
	}
	return j.slopes
}

func (f *FunctionCall) runBackward(rt *runtime, whole *node, arrived []*tensor) []*tensor {
	if f.Backward == nil {
		fail("%s has no Backward, so no gradient flows through it; give it one, or call it inside NoGrad", f.Name)
	}
	if f.stage != idle {
		fail("the Backward of %s is already running for this call", f.Name)
	}
	defer f.leaveStage()
	f.restoreSaved(rt, whole)
	f.stage = inBackward
	cotangents := slices.Clone(arrived)
	for i, out := range f.outputs {
		if out.tracked && cotangents[i] == nil {
			cotangents[i] = rt.do("zeros", out.Dims, Keywords{"dtype": out.DType, "device": out.device.Name()})
		}
	}
	inside := rt.scopes
	inside.autocast, inside.home = f.autocast, f.home
	defer rt.tracer.enterCustomGradient(arrived)()
	gradients := rt.callWithGradients("the Backward of "+f.Name, inside, cotangents, f.Backward)
	if len(gradients) != len(f.inputs) {
		fail("the Backward of %s must return a gradient or nil for each of its %d inputs, and returned %d", f.Name, len(f.inputs), len(gradients))
	}
	for i, g := range gradients {
		if g == nil || !f.inputs[i].tracked {
			gradients[i] = nil
			continue
		}
		f.checkGradient(i, g)
		gradients[i] = rt.tracer.customResult(g)
	}
	return gradients
}

// checkGradient accepts, as PyTorch does, a shape that the input broadcasts to. The pass sums over that.
func (f *FunctionCall) checkGradient(i int, g *tensor) {
	switch in := f.inputs[i]; {
	case !expandsTo(in.Dims, g.Dims) || !differentiable(g.DType):
		fail("the Backward of %s returned %v as the gradient of input %d, which is %v", f.Name, g.Type, i, in.Type)
	case g.device() != in.device:
		fail("the Backward of %s returned a gradient on %s for input %d, which is on %s", f.Name, g.device().Name(), i, in.device.Name())
	}
}

// restoreSaved makes the saved tensors ready for Backward. While that is recorded, they have their histories.
func (f *FunctionCall) restoreSaved(rt *runtime, whole *node) {
	next := 0
	for _, origin := range f.origins {
		if origin.isNil {
			f.saved = append(f.saved, nil)
			continue
		}
		t := whole.saves[next].restore(whole.site).detached()
		next++
		edgeOfInput := slices.IndexFunc(whole.edges, func(e edge) bool { return e.item == origin.input })
		switch {
		case rt.noGrad:
		case edgeOfInput >= 0:
			t.setNode(whole.edges[edgeOfInput].to)
		case origin.output >= 0 && f.outputs[origin.output].tracked:
			t.setNode(f.resultNode(rt, whole, origin.output))
		}
		f.saved = append(f.saved, t.retain())
	}
}

// callWithGradients calls the user's code in the middle of a pass. What it returns lives as long as the scratch.
func (rt *runtime) callWithGradients(what string, inside scopes, gradients []*tensor, f func([]*Handle) []*Handle) []*tensor {
	given, versions := make([]*Handle, len(gradients)), make([]int, len(gradients))
	for i, g := range gradients {
		if g != nil {
			given[i], versions[i] = rt.handle(g), g.store.version
		}
	}
	defer rt.unlocked(func() { endLoans(given) })
	var returned []*Handle
	rt.unlocked(func() {
		within("", func(s *scopes) { *s = inside }, func() { returned = f(slices.Clone(given)) })
	})
	for i, g := range gradients {
		if g != nil && g.store.version != versions[i] {
			fail("%s changed a gradient that it was given in place, and other tensors may share that; return a new one", what)
		}
	}
	results := make([]*tensor, len(returned))
	for i, h := range returned {
		if h == nil {
			continue
		}
		results[i] = h.tensor()
		rt.scratch = append(rt.scratch, results[i].retain())
		if rt.noGrad {
			results[i] = results[i].detached()
		}
	}
	return results
}

// Save adds to the tensors that Backward can read. Any may be nil.
func (f *FunctionCall) Save(handles []*Handle) {
	with("Save", func(*runtime) {
		f.mustBeIn(inForward, "Forward")
		for _, h := range handles {
			f.saved = append(f.saved, h.tensorOrNil().retain())
		}
	})
}

// Saved returns new handles to what Forward has saved.
func (f *FunctionCall) Saved() (handles []*Handle) {
	with("Saved", func(rt *runtime) {
		f.mustBeIn(inBackward, "Backward")
		for _, t := range f.saved {
			handles = append(handles, rt.handle(t))
		}
	})
	return handles
}

// MarkNonDifferentiable says that no gradient flows through some of Forward's results.
func (f *FunctionCall) MarkNonDifferentiable(handles []*Handle) {
	with("MarkNonDifferentiable", func(*runtime) {
		f.mustBeIn(inForward, "Forward")
		for _, h := range handles {
			f.constants = append(f.constants, h.tensor().retain())
		}
	})
}

// NeedsGrad reports whether a gradient flows to an input.
func (f *FunctionCall) NeedsGrad(input int) bool {
	if input < 0 || input >= len(f.inputs) {
		Fail("NeedsGrad", "%s has %d inputs, so there is no input %d", f.Name, len(f.inputs), input)
	}
	return f.inputs[input].tracked
}

func (f *FunctionCall) mustBeIn(stage functionStage, name string) {
	if f.stage != stage {
		fail("it can be called only inside the function's %s", name)
	}
}

package trace

// If Backward is outside a compiled function, a replay has no gradient graph of its own ops to offer. So
// when the function is traced, its gradient is traced too, ahead of time, on a second tape. That runs a
// backward pass with zeros for the cotangents, and launches none of it. What the second tape reads of
// the first are the residuals. Each call's outputs then get one multi-output node, which replays that tape.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A gradientTrace takes the gradients of a compiled function's outputs to its externals.
type gradientTrace struct {
	backward tape
	// residuals are what it reads of the forward tape, and residualAt gives the step of backward that each is.
	residuals  []result
	residualAt []int
	// tracked lists the outputs that have a gradient.
	tracked []int
	// reaches lists, for each tracked output, the externals that its gradient goes to.
	reaches [][]int
	// cotangentAt gives the step of backward that is each tracked output's gradient.
	cotangentAt map[int]int
	// gradients gives that of each external, or nil.
	gradients []*result
	// branches groups the tracked outputs whose gradients pass through the same ops.
	branches []autograd.Branch
}

// A boundary is where the function's part of the gradient graph ends.
type boundary struct {
	tr *tracer
	// externalOf gives the external that each target is the node of.
	externalOf map[*autograd.Node]int
}

func (b boundary) isTarget(n *autograd.Node) bool {
	_, is := b.externalOf[n]
	return is
}

func (b boundary) stops(n *autograd.Node) bool {
	if !b.isTarget(n) && b.tr.Predates(n) {
		b.tr.breakHere("its gradient goes to a tensor that it was neither given nor has captured")
	}
	return b.isTarget(n) || b.tr.Predates(n)
}

// explore returns the externals that an output's gradient reaches, and the function's nodes on the way.
func (b boundary) explore(from *autograd.Node) (reached []int, passed []*autograd.Node, usable bool) {
	p := autograd.NewPass(&b.tr.l.Context, from, b.stops, b.isTarget)
	defer p.Close()
	for _, n := range p.Nodes {
		if b.isTarget(n) {
			reached = append(reached, b.externalOf[n])
		} else {
			passed = append(passed, n)
		}
	}
	return reached, passed, len(p.Nodes) > 0 && !p.Spent()
}

// traceGradient also puts outputs that lead to the traced gradient in place of those
// that lead to the function's own ops.
func (tr *tracer) traceGradient(r *run, outputs []*core.Tensor) {
	b := boundary{tr: tr, externalOf: map[*autograd.Node]int{}}
	for i, e := range slices.Backward(tr.externals) {
		if e.tracked {
			b.externalOf[e.node] = i
		}
	}
	back := *tr
	back.forward, back.tape = tr, nil
	back.stepOf, back.finders = map[*deferfuse.Value]int{}, map[*core.Storage]finder{}
	defer func() {
		for _, t := range tr.held {
			t.Release()
		}
	}()

	var edges []autograd.Edge
	var cotangents []*core.Tensor
	var passedBy [][]*autograd.Node
	for i, t := range outputs {
		if tr.outputs[i].result == nil || autograd.NodeOf(t) == nil {
			continue
		}
		reached, passed, usable := b.explore(autograd.NodeOf(t))
		if !usable {
			continue
		}
		zeros, at := t.Zeros(t.Dims), len(edges)
		back.finders[zeros.Store] = func(r *run) *core.Tensor { return r.cotangents[at] }
		edges = append(edges, autograd.EdgeBy(t, func(*core.Tensor) *core.Tensor { return zeros }))
		cotangents = append(cotangents, zeros)
		passedBy = append(passedBy, passed)
		tr.tracked = append(tr.tracked, i)
		tr.reaches = append(tr.reaches, reached)
	}
	values := make([]*deferfuse.Value, len(cotangents))
	for at, zeros := range cotangents {
		values[at] = zeros.Store.Value
	}
	if len(edges) > 0 && tr.Recording() {
		back.follow(autograd.NewNode(&tr.l.Context, edges...), cotangents[0], b)
	}
	if !tr.Recording() {
		return
	}

	tr.cotangentAt = map[int]int{}
	for at, v := range values {
		if i, read := back.stepOf[v]; read {
			tr.cotangentAt[at] = i
		}
	}
	tr.findBranches(passedBy)
	tr.tape.need(tr.residuals...)
	for i, t := range outputs {
		if tr.outputs[i].result != nil {
			outputs[i] = t.Detach()
		}
	}
	tr.attachGradient(tr.l, r, outputs, tr.held)
}

// follow records a pass, and launches none of it. The root's edges pay no heed to its own gradient, so any token will do.
func (tr *tracer) follow(root *autograd.Node, token *core.Tensor, b boundary) {
	l := tr.l
	defer root.Retain().Release()
	p := autograd.NewPass(&l.Context, root, b.stops, b.isTarget)
	defer p.Close()
	thread, at := l.Thread(), l.At
	defer func() {
		tr.breakIfFailed(recover())
		l.SetThread(thread)
		l.At = at
	}()

	l.Tracer, l.NoGrad = tr, true
	p.Monitored = tr.Detail() > 0
	l.RunPass(p, token, true)
	tr.gradients = make([]*result, len(tr.externals))
	var needed []result
	for _, n := range p.Nodes {
		if g := p.Gradient(n); g != nil && b.isTarget(n) {
			made := tr.resultOf(g)
			needed = append(needed, made)
			tr.gradients[b.externalOf[n]] = &made
		}
	}
	tr.tape.need(needed...)
	tr.backward = tr.tape
	for _, n := range p.Nodes {
		if !b.stops(n) && tr.Recording() {
			n.FreeSaves()
		}
	}
}

// breakIfFailed turns the panic of a gradient that cannot be taken into a graph break. Any other panic goes on.
func (tr *tracer) breakIfFailed(recovered any) {
	var err error
	switch r := recovered.(type) {
	case nil:
		return
	case fault.Failure:
		err = r.Err
	case *fault.Error: // from the user's code
		if r == fault.ErrInterrupted {
			panic(r)
		}
		err = r
	default:
		panic(r)
	}
	tr.breakHere("its gradient cannot be taken (" + err.Error() + ")")
}

// attachGradient has the tracked outputs' gradients run the backward tape.
func (t *trace) attachGradient(l *dispatch.Locked, forward *run, outputs, residuals []*core.Tensor) {
	if len(t.tracked) == 0 {
		return
	}
	defer func(site *event.Site) { l.Unit.Site = site }(l.Unit.Site)
	l.Unit.Site = l.NewSite(compiledOp)

	// Where its arguments' slices start is all that the gradient needs to know of them.
	known := run{keys: forward.keys, numbers: forward.numbers}
	for _, x := range forward.externals[:len(t.arguments)] {
		known.externals = append(known.externals, &core.Tensor{Views: x.Views})
	}
	op := autograd.MultiOutput{
		What: "a compiled function", Inputs: make([]*core.Tensor, len(t.gradients)), Residuals: residuals, Branches: t.branches,
		Backward: func(cotangents, residuals []*core.Tensor) []*core.Tensor {
			r := known
			r.cotangents, r.residuals = cotangents, residuals
			return t.playGradient(l, &r)
		},
	}
	for i, gradient := range t.gradients {
		if gradient != nil {
			op.Inputs[i] = forward.externals[i]
		}
	}
	for _, i := range t.tracked {
		op.Outputs = append(op.Outputs, outputs[i])
	}
	op.Attach(&l.Context)
}

func (g *gradientTrace) playGradient(l *dispatch.Locked, r *run) []*core.Tensor {
	l.BreakGraph("it takes a gradient through an earlier call of a compiled function")
	l.Unit.Recorded = true
	given := make([]bool, len(r.cotangents))
	for at, cotangent := range r.cotangents {
		given[at] = cotangent != nil
	}
	backward, wanted := g.gradientFor(given)
	p := backward.replay(&l.Context, r)
	gradients := make([]*core.Tensor, len(wanted))
	for i, gradient := range wanted {
		gradients[i] = p.optional(gradient)
	}
	return gradients
}

// gradientFor returns the tape and the externals' gradients for when only some outputs are given a gradient.
//
// Zeros cannot stand in for the rest, since zero times an infinite derivative is NaN. But the tape is
// linear in the outputs' gradients, so a step that depends only on missing ones is itself zero.
// A custom Backward need not be linear, so all its steps count as depending on all that it was given.
func (g *gradientTrace) gradientFor(given []bool) (tape, []*result) {
	if !slices.Contains(given, false) {
		return g.backward, g.gradients
	}
	onMissing, onGiven := make([]bool, len(g.backward)), make([]bool, len(g.backward))
	for at, i := range g.cotangentAt {
		onMissing[i], onGiven[i] = !given[at], given[at]
	}
	pruned := slices.Clone(g.backward)
	for i := range pruned {
		s := &pruned[i]
		for _, arg := range slices.Concat(s.args, s.cotangents) {
			onMissing[i] = onMissing[i] || onMissing[arg]
			onGiven[i] = onGiven[i] || onGiven[arg]
		}
		if onMissing[i] && !onGiven[i] {
			*s = step{Primitive: core.Primitive{Type: s.Type, Prim: ir.Const, Site: s.Site, Device: s.Device}}
		}
		s.needed = s.check != nil || s.measurement != nil
	}
	gradients := make([]*result, len(g.gradients))
	var needed []result
	for at, reached := range g.reaches {
		for _, i := range reached {
			if given[at] && g.gradients[i] != nil {
				gradients[i] = g.gradients[i]
				needed = append(needed, *g.gradients[i])
			}
		}
	}
	pruned.need(needed...)
	return pruned, gradients
}

// findBranches is given, for each tracked output, the function's nodes that its gradient passes through.
func (g *gradientTrace) findBranches(passedBy [][]*autograd.Node) {
	labels := labelSharers(passedBy)
	for _, label := range slices.Compact(slices.Sorted(slices.Values(labels))) {
		var b autograd.Branch
		given := make([]bool, len(labels))
		for at := range labels {
			if labels[at] == label {
				given[at] = true
				b.Outputs = append(b.Outputs, at)
			}
		}
		backward, _ := g.gradientFor(given)
		for i, step := range g.residualAt {
			if backward[step].needed {
				b.Residuals = append(b.Residuals, i)
			}
		}
		g.branches = append(g.branches, b)
	}
}

// labelSharers gives lists the same label if they share a node, directly or through other lists.
func labelSharers(lists [][]*autograd.Node) []int {
	labels, firstUser := shape.Range(0, len(lists)), map[*autograd.Node]int{}
	relabel := func(from, to int) {
		for i := range labels {
			if labels[i] == from {
				labels[i] = to
			}
		}
	}
	for at, nodes := range lists {
		for _, n := range nodes {
			if other, shared := firstUser[n]; !shared {
				firstUser[n] = at
			} else if labels[at] != labels[other] {
				relabel(labels[at], labels[other])
			}
		}
	}
	return labels
}

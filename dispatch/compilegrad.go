package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// A gradientTrace takes the gradients of a compiled function's outputs to its
// externals, for a Backward that is outside it.
type gradientTrace struct {
	backward tape
	// residuals are what it reads of the forward tape.
	residuals []result
	// tracked lists the outputs that have a gradient, and slopes gives that of each external, or nil.
	tracked []int
	slopes  []*result
	// reaches lists, for each tracked output, the externals that its gradient goes to.
	reaches [][]int
	// seedAt gives the step of backward that is each tracked output's gradient.
	seedAt map[int]int
	// residualAt gives the step of backward that is each residual.
	residualAt []int
	// branches groups the tracked outputs whose gradients pass through the same ops.
	branches []branch
}

// traceGradient also puts outputs that lead to the traced gradient in place of those
// that lead to the function's own ops.
func (tr *tracer) traceGradient(rt *runtime, r *run, outputs []*tensor) {
	targets := map[*node]int{}
	for i, e := range slices.Backward(tr.externals) {
		if e.tracked {
			targets[e.node] = i
		}
	}
	isTarget := func(n *node) bool { _, is := targets[n]; return is }
	stop := func(n *node) bool {
		if !isTarget(n) && n.order <= tr.floor {
			tr.giveUp(rt.at, "its gradient goes to a tensor that it was neither given nor has captured")
		}
		return isTarget(n) || n.order <= tr.floor
	}
	back := *tr
	back.forward, back.tape, back.steps, back.finders = tr, nil, map[*deferfuse.Value]int{}, map[*storage]finder{}
	var edges []edge
	var seeds []*deferfuse.Value
	var inner [][]*node
	for i, t := range outputs {
		if tr.outputs[i].result == nil || t.gradNode() == nil {
			continue
		}
		alone := rt.newPass(t.node, stop, isTarget)
		usable := len(alone.nodes) > 0 && !alone.spent()
		var reached []int
		var passed []*node
		for _, n := range alone.nodes {
			if isTarget(n) {
				reached = append(reached, targets[n])
			} else {
				passed = append(passed, n)
			}
		}
		if alone.close(); usable {
			seed, at := t.zeros(t.Dims), len(edges)
			back.finders[seed.store] = func(r *run) *tensor { return r.seeds[at] }
			edges = append(edges, edge{to: t.node, Type: t.Type, fn: func(*tensor, *saved) *tensor { return seed }})
			tr.tracked, tr.reaches = append(tr.tracked, i), append(tr.reaches, reached)
			seeds, inner = append(seeds, seed.store.value), append(inner, passed)
		}
	}
	defer func() {
		for _, t := range tr.held {
			t.release()
		}
	}()
	if len(edges) > 0 && tr.whole() {
		back.follow(rt, rt.newNode(edges...), stop, targets)
	}
	if !tr.whole() {
		return
	}
	tr.seedAt = map[int]int{}
	for at, seed := range seeds {
		if i, read := back.steps[seed]; read {
			tr.seedAt[at] = i
		}
	}
	tr.findBranches(inner)
	tr.tape.need(tr.residuals...)
	for i, t := range outputs {
		if tr.outputs[i].result != nil {
			outputs[i] = t.detached()
		}
	}
	tr.attachGradient(rt, r, outputs, tr.held)
}

// follow records a pass, and launches none of it.
func (tr *tracer) follow(rt *runtime, root *node, stop func(*node) bool, targets map[*node]int) {
	defer root.retain().release()
	p := rt.newPass(root, stop, func(n *node) bool { _, is := targets[n]; return is })
	defer p.close()
	defer func(outer scopes, at source.Pos) {
		switch r := recover().(type) {
		case nil:
		case failure:
			tr.giveUp(rt.at, "its gradient cannot be taken ("+r.Error()+")")
		case *Error: // from the user's code
			if r == interrupted {
				panic(r)
			}
			tr.giveUp(rt.at, "its gradient cannot be taken ("+r.Error()+")")
		default:
			panic(r)
		}
		rt.scopes, rt.at = outer, at
	}(rt.scopes, rt.at)
	rt.tracer, rt.noGrad = tr, true
	p.run(root.edges[0].fn(nil, nil), true)
	tr.slopes = make([]*result, len(tr.externals))
	var needed []result
	for _, n := range p.nodes {
		if g := p.pending[n]; g != nil && p.isTarget(n) {
			needed = append(needed, tr.result(g))
			tr.slopes[targets[n]] = new(needed[len(needed)-1])
		}
	}
	tr.tape.need(needed...)
	tr.backward = tr.tape
	for _, n := range p.nodes {
		if !stop(n) && tr.whole() {
			n.freeSaves()
		}
	}
}

// attachGradient has the tracked outputs' gradients run the backward tape.
func (t *trace) attachGradient(rt *runtime, forward *run, outputs, residuals []*tensor) {
	if len(t.tracked) == 0 {
		return
	}
	defer func(site *event.Site) { rt.unit.site = site }(rt.unit.site)
	rt.unit.site = &event.Site{Op: compiledOp, At: rt.at, Module: rt.module.path}
	// Where its arguments' slices start is all that the gradient needs to know of them.
	known := run{keys: forward.keys, numbers: forward.numbers}
	for _, x := range forward.externals[:len(t.arguments)] {
		known.externals = append(known.externals, &tensor{views: x.views})
	}
	inputs, tracked := make([]*tensor, len(t.slopes)), make([]*tensor, len(t.tracked))
	for i, slope := range t.slopes {
		if slope != nil {
			inputs[i] = forward.externals[i]
		}
	}
	for at, i := range t.tracked {
		tracked[at] = outputs[i]
	}
	rt.attachSparsely("a compiled function", inputs, tracked, residuals, t.branches, func(seeds, residuals []*tensor) []*tensor {
		rt.tracer.giveUp(rt.at, "it takes a gradient through an earlier call of a compiled function")
		r := known
		r.seeds, r.residuals, rt.unit.recorded = seeds, residuals, true
		given := make([]bool, len(seeds))
		for at, seed := range seeds {
			given[at] = seed != nil
		}
		backward, wanted := t.gradientFor(given)
		p, slopes := backward.replay(rt, &r), make([]*tensor, len(wanted))
		for i, slope := range wanted {
			if slope != nil {
				slopes[i] = p.tensor(*slope)
			}
		}
		return slopes
	})
}

// gradientFor returns the tape and the externals' gradients for when only some outputs are given a gradient.
//
// Zeros cannot stand in for the rest, since zero times an infinite derivative is NaN. But the tape is
// linear in the outputs' gradients, so a step that depends only on missing ones is itself zero.
// A custom Backward need not be linear, so all its steps count as depending on all that it was given.
func (g *gradientTrace) gradientFor(given []bool) (tape, []*result) {
	if !slices.Contains(given, false) {
		return g.backward, g.slopes
	}
	onMissing, onGiven := make([]bool, len(g.backward)), make([]bool, len(g.backward))
	for at, i := range g.seedAt {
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
			*s = step{site: s.site, device: s.device, prim: ir.Const, Type: s.Type}
		}
		s.needed = s.check != nil
	}
	slopes := make([]*result, len(g.slopes))
	var needed []result
	for at, reached := range g.reaches {
		for _, i := range reached {
			if given[at] && g.slopes[i] != nil {
				slopes[i] = g.slopes[i]
				needed = append(needed, *g.slopes[i])
			}
		}
	}
	pruned.need(needed...)
	return pruned, slopes
}

// findBranches is given, for each tracked output, the function's nodes that its gradient passes through.
func (g *gradientTrace) findBranches(passed [][]*node) {
	// Each output has the label of one that it shares a node with.
	labels, firstUser := span(0, len(passed)), map[*node]int{}
	for at, nodes := range passed {
		for _, n := range nodes {
			other, shared := firstUser[n]
			if !shared {
				firstUser[n] = at
			} else if from, to := labels[at], labels[other]; from != to {
				for i := range labels {
					if labels[i] == from {
						labels[i] = to
					}
				}
			}
		}
	}
	for _, label := range slices.Compact(slices.Sorted(slices.Values(labels))) {
		var b branch
		given := make([]bool, len(labels))
		for at := range labels {
			if labels[at] == label {
				given[at] = true
				b.outputs = append(b.outputs, at)
			}
		}
		backward, _ := g.gradientFor(given)
		for i, step := range g.residualAt {
			if backward[step].needed {
				b.residuals = append(b.residuals, i)
			}
		}
		g.branches = append(g.branches, b)
	}
}

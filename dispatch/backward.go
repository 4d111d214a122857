package dispatch

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// Backward adds the tensor's gradient to every leaf that it depends on, and frees
// the values that were saved for that. Without a seed it must have one element.
func (h *Handle) Backward(op string, seed *Handle) {
	with(op, func(rt *runtime) {
		rt.noGrad = true
		p := rt.newPass(h.tensor().history(), rt.beforeTrace, func(n *node) bool { return n.leaf != nil })
		defer p.close()
		p.run(h.tensor().seed(seed), false)
		// Leaves come last, so that a Backward which fails changes no gradient.
		s := rt.beginSection()
		defer s.abandon()
		for _, n := range p.nodes {
			if g := p.pending[n]; n.leaf != nil && g != nil {
				n.leaf.accumulate(g)
				p.setPending(n, nil)
				rt.releaseScratch(0)
			}
		}
		s.finish("")
	})
}

// Gradients returns those of a tensor of one element. It keeps the graph, and
// outside NoGrad records its own.
func Gradients(output *Handle, inputs []*Handle) (grads []*Handle) {
	with("Gradients", func(rt *runtime) {
		tensors := make([]*tensor, len(inputs))
		for i, h := range inputs {
			if tensors[i] = h.tensor(); tensors[i].gradNode() == nil {
				fail("no gradient flows to input %d, %v; call RequireGrad before using it", i, tensors[i].Type)
			}
		}
		for _, g := range rt.gradients(output.tensor(), output.tensor().seed(nil), tensors, rt.beforeTrace) {
			if g.refs > 1 || g.store.refs > 1 || len(g.views) > 0 {
				g = g.do("clone")
			}
			if !rt.noGrad && g.gradNode() == nil { // a constant, whose own gradients are zeros
				g.setNode(rt.newNode())
			}
			grads = append(grads, rt.handle(g))
		}
	})
	return grads
}

func (t *tensor) seed(given *Handle) *tensor {
	switch {
	case given != nil && !slices.Equal(given.tensor().Dims, t.Dims):
		fail("the gradient %v does not have the shape of %v", given.tensor().Type, t.Type)
	case given != nil:
		return given.tensor().movedTo(t.device()).cast(t.DType)
	case ir.Count(t.Dims) != 1:
		fail("it needs a tensor of one element, not %v; reduce it with Sum or Mean", t.Type)
	case t.DType.IsComplex():
		fail("it needs a real tensor, not %v", t.Type)
	}
	return t.do("ones_like")
}

// history returns the node of a tensor that must have one.
func (t *tensor) history() *node {
	if t.gradNode() == nil {
		fail("%v does not depend on a tensor that called RequireGrad, or was computed inside NoGrad", t.Type)
	}
	return t.node
}

// beforeTrace stops no pass, but a trace cannot follow one into the ops that came before it.
func (rt *runtime) beforeTrace(n *node) bool {
	if tr := rt.tracer; tr != nil && n.order <= tr.floor && len(n.edges) > 0 {
		tr.giveUp(rt.at, "its gradient goes on through ops that ran before it")
	}
	return false
}

// gradients goes no further than the nodes at which it is told to stop. An input that output does not depend on gets zeros.
func (rt *runtime) gradients(output, seed *tensor, inputs []*tensor, stop func(*node) bool) []*tensor {
	targets := make([]*node, len(inputs))
	for i, t := range inputs {
		targets[i] = t.node
	}
	p := rt.newPass(output.history(), stop, func(n *node) bool { return slices.Contains(targets, n) })
	defer p.close()
	p.run(seed, true)
	grads := make([]*tensor, len(inputs))
	for i, t := range inputs {
		if grads[i] = p.pending[targets[i]]; grads[i] == nil {
			grads[i] = t.zeros(t.Dims)
		} else {
			rt.scratch = append(rt.scratch, grads[i].retain())
		}
	}
	return grads
}

// pullBack returns the gradient of f's argument, when its result's is g. It serves
// the backward op of anything that is linear, or cheap to run again.
func (x *tensor) pullBack(g *tensor, f func(x *tensor) *tensor) *tensor {
	rt := x.rt
	floor, outer := rt.nodes, rt.scopes
	defer func() { rt.scopes = outer }()
	if outer.noGrad || x.gradNode() == nil {
		x = x.detached()
		x.setNode(rt.newNode())
	} else {
		x = x.do("alias")
	}
	rt.noGrad, rt.region = false, nil
	y := f(x)
	if !slices.Equal(y.Dims, g.Dims) || !differentiable(y.DType) {
		fail("the gradient %v does not fit the result, %v", g.Type, y.Type)
	}
	rt.noGrad = outer.noGrad || g.gradNode() == nil && len(x.node.edges) == 0
	return rt.gradients(y, g.cast(y.DType), []*tensor{x}, func(n *node) bool { return n.order <= floor })[0]
}

// A pass takes a gradient from one node to some targets.
type pass struct {
	rt *runtime
	// nodes lists those on the way, each before those that it leads to.
	nodes []*node
	// pending has an entry for each of them: its gradient so far.
	pending  map[*node]*tensor
	isTarget func(*node) bool
	root     *node
	// ends holds those that the gradient does not pass through.
	ends      map[*node]bool
	junctions map[*node]*junction
	members   map[*node]member
}

func (rt *runtime) newPass(root *node, stop, isTarget func(*node) bool) *pass {
	p := &pass{rt: rt, pending: map[*node]*tensor{}, isTarget: isTarget, root: root, ends: map[*node]bool{}}
	below, seen := []*node{root}, map[*node]bool{root: true}
	for i := 0; i < len(below); i++ {
		if stop(below[i]) {
			p.ends[below[i]] = true
			continue
		}
		for _, e := range below[i].edges {
			if !seen[e.to] {
				seen[e.to], below = true, append(below, e.to)
			}
		}
	}
	slices.SortFunc(below, func(a, b *node) int { return cmp.Compare(a.order, b.order) })
	for _, n := range below {
		if isTarget(n) || !p.ends[n] && slices.ContainsFunc(n.edges, p.follows) {
			p.nodes, p.pending[n] = append(p.nodes, n.retain()), nil
		}
	}
	slices.Reverse(p.nodes)
	p.members = p.findFamilies()
	return p
}

func (p *pass) follows(e edge) bool {
	_, onTheWay := p.pending[e.to]
	return onTheWay
}

func (p *pass) spent() bool {
	return slices.ContainsFunc(p.nodes, func(n *node) bool { return n.spent && !p.ends[n] && slices.ContainsFunc(n.edges, p.follows) })
}

func (p *pass) close() {
	for _, m := range p.members {
		m.setSum(nil)
	}
	for _, n := range p.nodes {
		p.leave(n)
		p.setPending(n, nil)
		n.release()
	}
}

// run leaves a gradient pending at each target.
func (p *pass) run(seed *tensor, keepGraph bool) {
	rt := p.rt
	if p.spent() {
		fail("an earlier Backward freed part of this graph; run the forward pass again")
	}
	if len(p.nodes) == 0 {
		return
	}
	p.setPending(p.root, seed)
	if rt.unit.site != nil {
		p.propagate(p.nodes, keepGraph)
		return
	}
	at, path := rt.at, rt.module.path
	rt.autocast = 0
	if tr := rt.tracer; tr != nil && tr.forward == nil {
		tr.runsHooks = true
	}
	for rest := p.nodes; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].site == rest[0].site && len(rest[n].hooks) == 0 {
			n++
		}
		p.runHooks(rest[0])
		if rest[0].site != nil {
			p.runUnit(rest[:n], keepGraph)
		}
		rest = rest[n:]
	}
	rt.at, rt.module.path = at, path // which an error leaves at the op that it names
}

// runUnit takes the gradient through the nodes of one op.
func (p *pass) runUnit(nodes []*node, keepGraph bool) {
	rt, from := p.rt, nodes[0].site
	rt.at, rt.module.path = from.At, from.Module
	rt.beginUnit(unit{site: &event.Site{Op: from.Op, At: from.At, Module: from.Module, Backward: true}, device: rt.engine.TPU()})
	defer rt.abandonUnit()
	defer rt.releaseScratch(len(rt.scratch))
	var w *watch
	if rt.debugging() && !rt.inAtomicSection() {
		w = p.watchGradient(nodes)
		p.watchFamilies(w, nodes)
	}
	p.propagate(nodes, keepGraph)
	var results []*tensor
	for _, n := range nodes {
		for _, e := range n.edges {
			if g := p.pending[e.to]; g != nil && w != nil && !slices.Contains(results, g) {
				results = append(results, g)
			}
		}
	}
	rt.finishUnit(w, results)
}

func (p *pass) propagate(nodes []*node, keepGraph bool) {
	rt, mark := p.rt, len(p.rt.scratch)
	defer func(level *ir.Precision) { rt.level = level }(rt.level)
	outer := rt.level
	for _, n := range nodes {
		n.awaitsBackward = false
		rt.level = cmp.Or(n.level, outer)
		gathered := p.gather(n, p.pending[n])
		for _, e := range n.edges {
			if g := p.pending[n]; g != nil && !gathered && p.follows(e) && !p.ends[n] {
				rt.unit.device = g.device()
				p.add(e.to, p.across(n, e, g))
				rt.releaseScratch(mark)
			}
		}
		if p.leave(n); !p.isTarget(n) {
			p.setPending(n, nil)
		}
		if !keepGraph {
			n.freeSaves()
		}
	}
}

// across returns the gradient at the far end of an edge, or nil.
func (p *pass) across(n *node, e edge, g *tensor) *tensor {
	conjugate := g.DType.IsComplex() && n.inputs.op != nil && n.inputs.op.View == nil
	if conjugate {
		g = g.conj()
	}
	if g = e.fn(g, &saved{n.inputs, n, p, e.item}); g == nil {
		return nil
	}
	if conjugate {
		g = g.conj()
	}
	return g.cast(promote(g.DType, e.DType)).sumTo(e.Dims).cast(e.DType).gradientAt(e)
}

func (p *pass) add(n *node, g *tensor) {
	switch sum := p.pending[n]; {
	case g == nil:
	case sum == nil:
		p.setPending(n, g)
	default:
		p.setPending(n, sum.add(g))
	}
}

func (p *pass) setPending(n *node, g *tensor) {
	holdGradient(g)
	dropGradient(p.pending[n])
	p.pending[n] = g
}

// holdGradient also flags g, which may be nil, so that it is not fused away if the graph is cut here.
func holdGradient(g *tensor) {
	if g != nil {
		g.retain().store.owner.Saved++
	}
}

func dropGradient(g *tensor) {
	if g != nil {
		g.store.owner.Saved--
		g.release()
	}
}

func (t *tensor) accumulate(g *tensor) {
	t.rt.tracer.gradient(t, false)
	g = g.movedTo(t.device()).cast(t.DType) // which differ if t has been converted since the forward pass
	switch {
	case t.grad != nil:
		t.grad.do("add_.Tensor", g)
	case g.refs == 1 && g.store.refs == 1 && len(g.views) == 0:
		t.setGrad(g)
	default: // a gradient can be changed in place, so it shares nothing
		t.setGrad(g.do("clone"))
	}
}

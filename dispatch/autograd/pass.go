package autograd

import (
	"cmp"
	"iter"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/debug"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Pass takes a gradient from one node to some targets. Its maker calls Begin, then Propagate
// for each of its Units, and at last Close.
type Pass struct {
	// Nodes lists those on the way, each before those that it leads to.
	Nodes []*Node
	// Monitored is set if the runtime's monitor is to see the gradients of the nodes that have tags.
	Monitored bool

	ctx      *core.Context
	root     *Node
	isTarget func(*Node) bool
	// pending has an entry for each node on the way: its gradient so far.
	pending map[*Node]*core.Tensor
	// ends holds the nodes that the gradient does not pass through.
	ends    map[*Node]bool
	joints  map[*Node]*Joint
	members map[*Node]member
}

// NewPass finds the nodes between a root and the targets. It looks no further than a node at which stop is true.
func NewPass(ctx *core.Context, root *Node, stop, isTarget func(*Node) bool) *Pass {
	p := &Pass{ctx: ctx, root: root, isTarget: isTarget, pending: map[*Node]*core.Tensor{}, ends: map[*Node]bool{}}
	below, seen := []*Node{root}, map[*Node]bool{root: true}
	for i := 0; i < len(below); i++ {
		if stop(below[i]) {
			p.ends[below[i]] = true
			continue
		}
		for _, e := range below[i].Edges {
			if !seen[e.To] {
				seen[e.To] = true
				below = append(below, e.To)
			}
		}
	}
	slices.SortFunc(below, func(a, b *Node) int { return cmp.Compare(a.Order, b.Order) })
	for _, n := range below {
		if isTarget(n) || p.passesThrough(n) {
			p.Nodes = append(p.Nodes, n.Retain())
			p.pending[n] = nil
		}
	}
	slices.Reverse(p.Nodes)
	p.members = p.findFamilies()
	return p
}

func (p *Pass) follows(e Edge) bool {
	_, onTheWay := p.pending[e.To]
	return onTheWay
}

func (p *Pass) passesThrough(n *Node) bool {
	return !p.ends[n] && slices.ContainsFunc(n.Edges, p.follows)
}

// EndsAt reports whether the pass was told to stop at a node.
func (p *Pass) EndsAt(n *Node) bool { return p.ends[n] }

// Spent reports whether an earlier pass has freed values that this one needs.
func (p *Pass) Spent() bool {
	return slices.ContainsFunc(p.Nodes, func(n *Node) bool { return n.spent && p.passesThrough(n) })
}

// Begin gives the root its gradient.
func (p *Pass) Begin(cotangent *core.Tensor) {
	if p.Spent() {
		fault.Fail("an earlier Backward freed part of this graph; run the forward pass again")
	}
	if len(p.Nodes) > 0 {
		p.SetGradient(p.root, cotangent)
	}
}

// Units yields the nodes of one op at a time. A node that has hooks always comes first in its group.
func (p *Pass) Units() iter.Seq[[]*Node] {
	return func(yield func([]*Node) bool) {
		for rest := p.Nodes; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n].Site == rest[0].Site && len(rest[n].Hooks) == 0 {
				n++
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// Close lets go of the nodes and the gradients.
func (p *Pass) Close() {
	for _, m := range p.members {
		m.setSum(nil)
	}
	for _, n := range p.Nodes {
		p.leaveJoint(n)
		p.SetGradient(n, nil)
		n.Release()
	}
}

// Gradient returns what has reached a node so far, or nil. A target's stays until Close.
func (p *Pass) Gradient(n *Node) *core.Tensor { return p.pending[n] }

// SetGradient replaces that.
func (p *Pass) SetGradient(n *Node, g *core.Tensor) {
	holdSaved(g)
	dropSaved(p.pending[n])
	p.pending[n] = g
}

func (p *Pass) add(n *Node, g *core.Tensor) {
	switch sum := p.pending[n]; {
	case g == nil:
	case sum == nil:
		p.SetGradient(n, g)
	default:
		p.SetGradient(n, sum.Add(g))
	}
}

// Propagate takes the gradients of some nodes across their edges, inside a unit that is open.
func (p *Pass) Propagate(nodes []*Node, keepGraph bool) {
	ctx := p.ctx
	mark, outerPrecision := len(ctx.Scratch), ctx.Precision
	defer func() { ctx.Precision = outerPrecision }()
	for _, n := range nodes {
		n.OnAbandon = nil
		ctx.Precision = cmp.Or(n.precision, outerPrecision)
		g := p.pending[n]
		taken := p.addToFamily(n, g)
		for _, e := range n.Edges {
			if g != nil && !taken && p.follows(e) && !p.ends[n] {
				ctx.Unit.Device = g.Device()
				p.add(e.To, p.across(n, e, g))
				ctx.ReleaseScratch(mark)
			}
		}
		p.leaveJoint(n)
		if !p.isTarget(n) {
			p.SetGradient(n, nil)
		}
		if !keepGraph {
			n.FreeSaves()
		}
	}
}

// across returns the gradient at the far end of an edge, or nil.
func (p *Pass) across(n *Node, e Edge, g *core.Tensor) *core.Tensor {
	if e.formula == nil {
		g = e.Fn(g, p, n)
	} else {
		g = n.applyFormula(e, g)
	}
	if g == nil {
		return nil
	}
	return e.Place(g.SumTo(e.Dims).To(e.DType)) // in PyTorch's order, which decides the rounding
}

func (n *Node) applyFormula(e Edge, g *core.Tensor) *core.Tensor {
	saved := &core.Saved{Arguments: n.inputs, Item: e.Item, Tensors: n, Sharding: e.Sharding}
	if !g.DType.IsComplex() || n.inputs.Op.View != nil {
		return e.formula.Fn(g, saved)
	}
	g = e.formula.Fn(g.Conj(), saved)
	if g == nil {
		return nil
	}
	return g.Conj()
}

// Place puts a gradient on the mesh as the far end of the edge wants it. A leaf's is summed over the
// devices at once, and lies as the leaf does. Any other is split where its tensor was, unless it is a partial sum.
func (e Edge) Place(g *core.Tensor) *core.Tensor {
	switch leaf := e.To.Leaf; {
	case leaf != nil && leaf.Store.Value.Sharding != nil && g.Device() == leaf.Device():
		return g.Reshard(leaf.Sharding().Settled())
	case leaf != nil && g.Store.Value.Sharding != nil:
		return g.Reshard(g.Store.Value.Sharding.Mesh.Replicate())
	case e.Sharding == nil || g.Device() != g.Context().Engine.TPU():
		return g
	}
	to := splitLike(g.Sharding(), e.Sharding)
	if !to.Fits(g.Dims) { // its own shards are in the way of those stripes
		to = e.Sharding.Settled()
	}
	return g.Reshard(to)
}

func splitLike(s, model *ir.Sharding) *ir.Sharding {
	if s != nil && s.Mesh.ID != model.Mesh.ID {
		return s
	}
	for axis, placement := range model.Of {
		// FSDP's shards would only be in the way of a gradient that has yet to be summed over the batch's.
		if placement < 0 || s.Along(axis).IsPartial() || model.Yielding(axis) && s.Along(axis) >= 0 {
			continue
		}
		if s == nil {
			s = model.Mesh.Replicate()
		}
		s = s.Like(axis, model)
	}
	return s
}

// Watch returns what Debug mode must know before some nodes are propagated.
func (p *Pass) Watch(nodes []*Node) *debug.Watch {
	w := &debug.Watch{}
	for _, n := range nodes {
		if g := p.pending[n]; g != nil {
			w.Add("gradient", g, true)
		}
		for _, e := range n.Edges {
			if sum := p.pending[e.To]; sum != nil {
				w.Excuse(sum)
			}
		}
		if m := p.members[n]; m.family != nil && m.last == n && m.sum != nil {
			w.Excuse(m.sum)
		}
	}
	for _, s := range savedBy(nodes) {
		w.Add(cmp.Or(s.name, "input"), s.Restore(nodes[0].Site), true)
	}
	return w
}

// savedBy lists the tensors that the nodes have saved, or from which an op would make those again.
func savedBy(nodes []*Node) (saves []*Save) {
	for _, n := range nodes {
		for i := range n.Saves {
			s := &n.Saves[i]
			if s.region == nil || s.region.verifier != nil {
				saves = append(saves, s)
				continue
			}
			for j := range s.region.inputs {
				if in := &s.region.inputs[j]; !slices.Contains(saves, in) {
					saves = append(saves, in)
				}
			}
		}
	}
	return saves
}

// Results returns the gradients that propagating some nodes has left at the ends of their edges.
func (p *Pass) Results(nodes []*Node) (results []*core.Tensor) {
	for _, n := range nodes {
		for _, e := range n.Edges {
			if g := p.pending[e.To]; g != nil && !slices.Contains(results, g) {
				results = append(results, g)
			}
		}
	}
	return results
}

// Gradients returns those of some inputs, and zeros for one that the output does not depend on.
// It has run carry out the pass, which must keep the graph.
func Gradients(output *core.Tensor, inputs []*core.Tensor, stop func(*Node) bool, run func(*Pass)) []*core.Tensor {
	ctx := output.Context()
	targets := make([]*Node, len(inputs))
	for i, t := range inputs {
		targets[i] = NodeOf(t)
	}
	p := NewPass(ctx, MustNodeOf(output), stop, func(n *Node) bool { return slices.Contains(targets, n) })
	defer p.Close()
	run(p)
	grads := make([]*core.Tensor, len(inputs))
	for i, t := range inputs {
		if g := p.pending[targets[i]]; g != nil {
			grads[i] = ctx.Lend(g)
		} else {
			grads[i] = t.Zeros(t.Dims)
		}
	}
	return grads
}

// PullBack returns the gradient of f's argument x, when its result's is g. It runs inside an op, and
// serves the backward op of anything that is linear, or cheap to run again.
func PullBack(x, g *core.Tensor, f func(x *core.Tensor) *core.Tensor) *core.Tensor {
	ctx := x.Context()
	floor, outer := ctx.Nodes, ctx.Scopes
	defer func() { ctx.Scopes = outer }()
	if outer.NoGrad || NodeOf(x) == nil {
		x = x.Detach()
		SetNode(x, NewNode(ctx))
	} else {
		x = x.Alias()
	}
	ctx.NoGrad, ctx.Region = false, nil
	y := f(x)
	if !slices.Equal(y.Dims, g.Dims) || !dtype.Differentiable(y.DType) {
		fault.Fail("the gradient %v does not fit the result, %v", g.Type, y.Type)
	}
	ctx.NoGrad = outer.NoGrad || NodeOf(g) == nil && len(NodeOf(x).Edges) == 0
	cotangent := g.To(y.DType)
	older := func(n *Node) bool { return n.Order <= floor }
	return Gradients(y, []*core.Tensor{x}, older, func(p *Pass) {
		p.Begin(cotangent)
		p.Propagate(p.Nodes, true)
	})[0]
}

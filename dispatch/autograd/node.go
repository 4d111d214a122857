// Package autograd keeps the gradient graph, and takes gradients back through it.
//
// Each op whose result needs a gradient gets a Node, with an Edge to the node of each argument, and
// the tensors that its formulas have saved. A Pass visits the nodes from newest to oldest. Formulas are
// ordinary ops, so recording them gives gradients of gradients.
//
// Nodes count their references, as tensors do, so a graph that is dropped without a backward pass
// frees what it saved at once. Everything here runs under the runtime's lock.
package autograd

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// A Node turns the gradient of one op's result into those of its arguments.
type Node struct {
	// Order counts the runtime's nodes, so every edge leads to a lower one.
	Order int
	// Site is the unit's, so the nodes of a composition share it. A leaf's is nil.
	Site  *event.Site
	Edges []Edge
	Saves []Save
	// Leaf is the tensor that collects what reaches this node, while that lives.
	Leaf *core.Tensor
	// Hooks is never changed in place.
	Hooks []Hook
	// OnAbandon, if set, is called if the node is freed before a gradient has reached it.
	OnAbandon func()
	// Tag is nil unless the runtime's monitor wants to see the node's gradient.
	Tag any

	refs int
	// precision is that of the scope that the op ran in, if it was in one.
	precision *ir.Precision
	// inputs holds the op's arguments, with each tensor replaced by its Type.
	inputs core.Arguments
	// spent is set once a pass has freed the saves.
	spent bool
	// step is set if the op made a view that can be folded.
	step *core.View
}

// An Edge leads to the node of one argument.
type Edge struct {
	To *Node
	// Type and Sharding are the argument's. Item is its place, if it is in a list.
	ir.Type
	Sharding *ir.Sharding
	Item     int
	// Fn gives the argument's gradient from that of the node which the edge leaves, or nil for none.
	Fn func(g *core.Tensor, p *Pass, from *Node) *core.Tensor

	// formula takes Fn's place in an op's node.
	formula *core.Formula
}

// EdgeBy returns an edge to a tensor's node, whose gradient depends on nothing that is saved.
func EdgeBy(to *core.Tensor, fn func(g *core.Tensor) *core.Tensor) Edge {
	return Edge{To: NodeOf(to), Type: to.Type, Fn: func(g *core.Tensor, _ *Pass, _ *Node) *core.Tensor { return fn(g) }}
}

// A Hook is called with a node's gradient once that is complete, and before it goes on or is collected.
type Hook struct {
	// ID tells it from every other, so that a trace can guard on it and not keep it alive.
	ID int64
	At source.Pos
	// Fn returns nil, or a gradient to use instead.
	Fn func(g *core.Tensor) *core.Tensor
}

// NewNode returns a node that has no references yet. With no edges it is a leaf's, or a constant's.
func NewNode(ctx *core.Context, edges ...Edge) *Node {
	ctx.Nodes++
	for _, e := range edges {
		e.To.Retain()
	}
	n := &Node{Order: ctx.Nodes, Site: ctx.Unit.Site, Edges: edges, precision: ctx.Precision}
	if n.Site == nil && len(edges) > 0 { // an operand is being fetched from another device
		n.Site = ctx.NewSite("_to_copy")
	}
	return n
}

// Retain adds a reference, and returns n, which may be nil.
func (n *Node) Retain() *Node {
	if n != nil {
		n.refs++
	}
	return n
}

// Release takes away a reference. It does nothing if n is nil.
func (n *Node) Release() {
	if n == nil {
		return
	}
	// This is a loop, since a graph may be a million nodes deep.
	for work := []*Node{n}; len(work) > 0; {
		n, work = work[len(work)-1], work[:len(work)-1]
		n.refs--
		if n.refs > 0 {
			continue
		}
		if n.OnAbandon != nil {
			n.OnAbandon()
		}
		n.FreeSaves()
		for _, e := range n.Edges {
			work = append(work, e.To)
		}
		n.Edges, n.Hooks = nil, nil
	}
}

// Freed reports whether a node that has had references has lost them all.
func (n *Node) Freed() bool { return n.refs == 0 }

// FreeSaves lets go of what the node has saved, after which no gradient can pass through it.
func (n *Node) FreeSaves() {
	for i := range n.Saves {
		n.Saves[i].free()
		n.spent = true
	}
	n.Saves = nil
}

// HookIDs lists the hooks of a node, which may be nil.
func (n *Node) HookIDs() (ids []int64) {
	if n != nil {
		for _, hook := range n.Hooks {
			ids = append(ids, hook.ID)
		}
	}
	return ids
}

// Saved implements core.SavedTensors.
func (n *Node) Saved(name string) *core.Tensor {
	i := slices.IndexFunc(n.Saves, func(s Save) bool { return s.name == name })
	if i < 0 {
		return nil
	}
	t := n.Saves[i].Restore(n.Site)
	if t.Context().NoGrad {
		return t
	}
	// The gradient is itself being recorded, so the tensor needs its history back.
	t = t.Detach()
	if name == core.Result {
		SetNode(t, n)
	} else if i := slices.IndexFunc(n.Edges, func(e Edge) bool { return e.formula.Of == name }); i >= 0 {
		SetNode(t, n.Edges[i].To)
	}
	return t
}

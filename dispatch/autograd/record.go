package autograd

// This file adds an op to the gradient graph, as it runs.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// NeedsGrad reports whether a gradient will flow to some argument of a call.
func NeedsGrad(c *core.Call) (needs bool) {
	if !c.Context().NoGrad {
		c.EachTensor(func(_, _ int, t *core.Tensor) { needs = needs || NodeOf(t) != nil })
	}
	return needs
}

// NodeFor returns the node of a call, which has saved the arguments that its formulas read.
// It returns nil if a result of that dtype needs no gradient.
func NodeFor(c *core.Call, result ir.DType) *Node {
	if c.Context().NoGrad || !dtype.Differentiable(result) {
		return nil
	}
	var edges []Edge
	var reads []string
	c.EachTensor(func(arg, item int, t *core.Tensor) {
		for i := range c.Op.Grads {
			f := &c.Op.Grads[i]
			if f.Of == c.Op.Params[arg].Name && NodeOf(t) != nil {
				edges = append(edges, Edge{To: NodeOf(t), Type: t.Type, Sharding: t.Sharding(), Item: item, formula: f})
				reads = append(reads, f.Reads...)
			}
		}
	})
	if edges == nil {
		return nil
	}
	n := NewNode(c.Context(), edges...)
	n.inputs = core.Arguments{Op: c.Op, Args: typesOnly(c.Args)}
	slices.Sort(reads)
	n.saveArguments(c, slices.Compact(reads))
	return n
}

// saveArguments also makes room for the result, if that is one of the names.
func (n *Node) saveArguments(c *core.Call, names []string) {
	for _, name := range names {
		if _, isTensor := c.Get(name).(*core.Tensor); isTensor || name == core.Result {
			n.Saves = append(n.Saves, Save{name: name})
		}
	}
	for i := range n.Saves {
		switch t := c.Optional(n.Saves[i].name); {
		case t == nil:
		case c.Op.Mutates && t.SharesWith(c.Self()):
			n.Saves[i].Keep(t.Detach().Clone())
		default:
			n.Saves[i].Keep(t)
		}
	}
}

func typesOnly(args []any) []any {
	args = slices.Clone(args)
	for i, arg := range args {
		switch arg := arg.(type) {
		case *core.Tensor:
			args[i] = arg.Type
		case []*core.Tensor:
			types := make([]ir.Type, len(arg))
			for j, t := range arg {
				types[j] = t.Type
			}
			args[i] = types
		}
	}
	return args
}

func (n *Node) saveResult(result *core.Tensor) {
	for i := range n.Saves {
		if n.Saves[i].name == core.Result {
			n.Saves[i].Keep(result)
		}
	}
}

// Attach makes n the history of the op's result.
func (n *Node) Attach(result *core.Tensor) {
	n.saveResult(result)
	SetNode(result, n)
}

// AttachInPlace makes n the history of the elements that self covers. If self is a view, its base
// gets a node that sends those elements' gradients to n, and the rest where they went before.
func (n *Node) AttachInPlace(self *core.Tensor) {
	root := Root(self)
	if root == self {
		n.Attach(self)
		return
	}
	n.saveResult(self)
	path := PathFromRoot(self)
	inside := func(g *core.Tensor, _ *Pass, _ *Node) *core.Tensor { return g.Dense().Replay(path) }
	edges := []Edge{{To: n, Type: self.Type, Fn: inside}}
	if NodeOf(root) != nil {
		edges = append(edges, EdgeBy(root, func(g *core.Tensor) *core.Tensor { return zeroedAt(g, path) }))
	}
	SetNode(root, NewNode(self.Context(), edges...))
}

// zeroedAt returns a copy of t with zeros in the elements that a path leads to. Writing through
// a replay of the path would not do, since t's strides may make one of its reshapes a copy.
func zeroedAt(t *core.Tensor, path []core.View) *core.Tensor {
	whole, window := t.Dense(), path[len(path)-1]
	c := t.Context().NewCall(t.Device(), core.Arguments{})
	zeroed := core.WriteThrough(c.Read(whole), path, c.Constant(0, window.DType, window.Dims))
	rest := zeroed.PlacedFor(whole.Store).Stored()
	DescendsFrom(rest, t, func(g *core.Tensor) *core.Tensor { return zeroedAt(g, path) })
	return rest
}

// ApplyView runs an op that makes a view, and gives that its base and its node.
func ApplyView(c *core.Call) *core.Tensor {
	ctx, self := c.Context(), c.Tensor("self")
	step := c.Op.View(c)
	fault.Must(step.Check())
	step.Op, step.Args = c.Op.Name, c.Args[1:]

	root, sharded, unfolded := Root(self), self.Store.Value.Sharding != nil, 0
	if len(root.Views) > 0 && root.Layout().Repeats() { // so that writing to a part of it stays an error
		unfolded = len(root.Views)
	}
	result := ctx.NewTensor(step.Type, self.Store, ctx.Extended(self.Store.Type, self.Views, step, unfolded, sharded))
	// A view made under NoGrad of a tensor with a gradient stays out of its history.
	if !ctx.NoGrad || NodeOf(self) == nil {
		h := &history{base: root.Retain(), fromBase: result.Views, version: self.Store.Version}
		if len(root.Views) > 0 {
			h.fromBase = ctx.Extended(root.Type, PathFromRoot(self), step, 0, sharded)
		}
		result.History = h
	}
	if n := NodeFor(c, step.DType); n != nil {
		SetNode(result, n)
		if step.Over != nil {
			n.step = new(step)
		}
	}
	c.Args[0] = nil // step.Args shares the array, and must not keep self reachable
	return result
}

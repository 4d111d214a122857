package autograd

// This file is a tensor's place in the gradient graph.
//
// A view's gradient goes to its base. A write to the storage, through any view, changes the base's
// history, and so outdates the nodes of all its other views. Those are rebuilt when they are next
// asked for, by taking the same steps from the base again.

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
)

type history struct {
	// node takes the tensor's gradient onward, and is nil if none is needed.
	node *Node
	// grad is what a leaf has collected. If that is sparse, gradRows has the indices of its rows.
	grad, gradRows *core.Tensor
	// frozen is set once it has stopped collecting a gradient. It is still a parameter.
	frozen bool
	// optimised is set once an optimiser has been made with it.
	optimised bool

	// base is nil unless the tensor is a view. fromBase has the steps from it, and version is
	// the storage's when node was made.
	base     *core.Tensor
	fromBase []core.View
	version  int
}

// historyOf returns a copy, which is zero for a tensor that has none.
func historyOf(t *core.Tensor) history {
	if t.History == nil {
		return history{}
	}
	return *t.History.(*history)
}

func editHistory(t *core.Tensor) *history {
	if t.History == nil {
		t.History = new(history)
	}
	return t.History.(*history)
}

// Release implements core.History.
func (h *history) Release(t *core.Tensor) {
	if IsLeaf(t) {
		h.node.Leaf = nil
	}
	SetGrad(t, nil)
	SetGradRows(t, nil)
	SetNode(t, nil)
	ForgetBase(t)
}

// NodeOf returns the node that takes t's gradient onward, or nil if none is needed.
func NodeOf(t *core.Tensor) *Node {
	if t.History == nil {
		return nil
	}
	h := t.History.(*history)
	if h.base != nil && h.version != t.Store.Version {
		ctx := t.Context()
		defer func(noGrad bool) { ctx.NoGrad = noGrad }(ctx.NoGrad)
		ctx.NoGrad = false
		SetNode(t, historyOf(h.base.Replay(h.fromBase)).node)
		h.version = t.Store.Version
	}
	return h.node
}

// MustNodeOf is NodeOf for a tensor that the user wants a gradient of.
func MustNodeOf(t *core.Tensor) *Node {
	n := NodeOf(t)
	if n == nil {
		fault.Fail("%v does not depend on a tensor that called RequireGrad, or was computed inside NoGrad", t.Type)
	}
	return n
}

// Tracked is NodeOf(t) != nil for a report, which must record no ops.
func Tracked(t *core.Tensor) bool {
	h := historyOf(t)
	return h.node != nil || h.base != nil && historyOf(h.base).node != nil
}

// SetNode replaces t's node, with nil for none.
func SetNode(t *core.Tensor, n *Node) {
	if n == nil && t.History == nil {
		return
	}
	h := editHistory(t)
	old := h.node
	h.node = n.Retain()
	old.Release()
}

// IsLeaf reports whether t collects a gradient.
func IsLeaf(t *core.Tensor) bool {
	n := historyOf(t).node
	return n != nil && n.Leaf == t
}

// Root returns the tensor whose history a write to t changes: its base, or else t.
func Root(t *core.Tensor) *core.Tensor {
	if base := historyOf(t).base; base != nil {
		return base
	}
	return t
}

// PathFromRoot returns the steps from Root(t) to t.
func PathFromRoot(t *core.Tensor) []core.View { return historyOf(t).fromBase }

// ForgetBase makes t its own root.
func ForgetBase(t *core.Tensor) {
	if t.History == nil {
		return
	}
	h := editHistory(t)
	base := h.base
	h.base, h.fromBase = nil, nil
	base.Release()
}

// FollowBase makes a view one of its base's new storage, after that has been rehoused.
func FollowBase(t *core.Tensor) {
	h := editHistory(t)
	view := h.base.Replay(h.fromBase)
	t.Rehouse(view.Type, view.Store, view.Views)
	h.fromBase, h.version = PathFromRoot(view), view.Store.Version
	SetNode(t, NodeOf(view))
}

// Grad returns what a leaf has collected, or nil.
func Grad(t *core.Tensor) *core.Tensor { return historyOf(t).grad }

// SetGrad replaces what a leaf has collected. It tells no trace or journal.
func SetGrad(t, g *core.Tensor) {
	if g != nil || Grad(t) != nil {
		replaceGradient(t, &editHistory(t).grad, g)
	}
}

func replaceGradient(t *core.Tensor, field **core.Tensor, g *core.Tensor) {
	old := *field
	*field = g
	if old != nil {
		old.Store.Owner.Gradient, old.Store.Owner.GradientOf = false, nil
	}
	if g != nil {
		g.Retain().Store.Flag(func(o *deferfuse.Owner) { o.Gradient, o.GradientOf = true, &t.Store.Owner })
	}
	old.Release()
}

// RequireGrad makes t a leaf, unless a gradient already flows through it.
func RequireGrad(t *core.Tensor) {
	if !dtype.Differentiable(t.DType) {
		fault.Fail("only floating-point and complex tensors have gradients, not %v", t.Type)
	}
	if NodeOf(t) != nil {
		return
	}
	ForgetBase(t)
	n := NewNode(t.Context())
	n.Leaf = t
	SetNode(t, n)
	t.Store.Flag(func(o *deferfuse.Owner) { o.Parameter = true })
}

// Freeze undoes RequireGrad for a leaf.
func Freeze(t *core.Tensor) {
	h := editHistory(t)
	h.node.Leaf, h.frozen = nil, true
	SetNode(t, nil)
}

// IsParameter reports whether t collects a gradient, or did until it was frozen.
func IsParameter(t *core.Tensor) bool {
	h := historyOf(t)
	return IsLeaf(t) || h.frozen && h.node == nil
}

// SetOptimised notes that an optimiser has been made with a parameter.
func SetOptimised(t *core.Tensor) { editHistory(t).optimised = true }

// IsOptimised reports whether that has been so.
func IsOptimised(t *core.Tensor) bool { return historyOf(t).optimised }

// DescendsFrom gives a copy a gradient, if its source needs one.
func DescendsFrom(copied, source *core.Tensor, back func(g *core.Tensor) *core.Tensor) {
	if ctx := copied.Context(); !ctx.NoGrad && NodeOf(source) != nil {
		SetNode(copied, NewNode(ctx, EdgeBy(source, back)))
	}
}

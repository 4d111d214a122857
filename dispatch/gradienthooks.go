package dispatch

// A gradient hook belongs to a node. A pass calls it once the node's gradient is complete, and before
// the gradient goes on or is collected. That is always between two units, so to the modes a hook's ops
// are the user's like any others.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
)

func (l *Locked) nextHookID() int64 {
	l.hooksMade++
	return l.hooksMade
}

// RegisterHook has each pass that reaches the tensor call f with its gradient. A result that is not nil replaces the gradient.
func (h *Handle) RegisterHook(f func(gradient *Handle) *Handle) (remove func()) {
	const op = "RegisterHook"
	var n *autograd.Node
	var id int64
	With(op, func(l *Locked) {
		n = autograd.MustNodeOf(l.Tensor(h))
		id = l.nextHookID()
		call := func(g *core.Tensor) *core.Tensor {
			return l.CallWithGradients("this line's hook", l.Thread(), []*core.Tensor{g}, func(given []*Handle) []*Handle {
				return []*Handle{f(given[0])}
			})[0]
		}
		l.setHooks(n, append(slices.Clip(n.Hooks), autograd.Hook{ID: id, At: l.At, Fn: call}))
	})
	rt := h.rt
	return func() {
		rt.with(op, func(l *Locked) {
			l.setHooks(n, slices.DeleteFunc(slices.Clone(n.Hooks), func(hook autograd.Hook) bool { return hook.ID == id }))
		})
	}
}

func (l *Locked) setHooks(n *autograd.Node, hooks []autograd.Hook) {
	if tr := l.OwnTracer(); tr != nil && tr.Predates(n) {
		l.BreakGraph("it changes the gradient hooks of an older tensor")
	}
	n.Hooks = hooks
}

// runHooks replaces a node's gradient with what its hooks make of it.
func (l *Locked) runHooks(p *autograd.Pass, n *autograd.Node) {
	if len(n.Hooks) == 0 || p.Gradient(n) == nil {
		return
	}
	if tr := l.OwnTracer(); tr != nil && tr.AheadOfTime() {
		if !p.EndsAt(n) { // or else it is an input's, whose hooks the real pass will call
			tr.Break(n.Hooks[0].At, "one of its tensors has a gradient hook, and Backward is outside it")
		}
		return
	}
	defer l.ReleaseScratch(len(l.Scratch))
	for _, hook := range n.Hooks {
		l.At = hook.At
		g := p.Gradient(n)
		replaced := hook.Fn(g)
		if replaced == nil {
			continue
		}
		if !replaced.Equal(g.Type) || replaced.Device() != g.Device() {
			fault.Fail("this line's hook was given a gradient %v on %s, and returned %v on %s",
				g.Type, g.Device().Name(), replaced.Type, replaced.Device().Name())
		}
		p.SetGradient(n, autograd.Edge{To: n}.Place(replaced))
	}
}

// CallWithGradients calls the user's code in the middle of a pass. Errors call that code what.
// Any gradient may be nil. What it returns lives as long as the scratch.
func (l *Locked) CallWithGradients(what string, inside Thread, gradients []*core.Tensor, f func([]*Handle) []*Handle) []*core.Tensor {
	given, versions := l.NewHandles(gradients), make([]int, len(gradients))
	for i, g := range gradients {
		if g != nil {
			versions[i] = g.Store.Version
		}
	}
	defer l.Unlocked(func() {
		for _, h := range given {
			h.Lent()
		}
	})
	var returned []*Handle
	l.RunUser(inside, func() { returned = f(slices.Clone(given)) })
	for i, g := range gradients {
		if g != nil && g.Store.Version != versions[i] {
			fault.Fail("%s changed a gradient that it was given in place, and other tensors may share that; return a new one", what)
		}
	}
	results := make([]*core.Tensor, len(returned))
	for i, h := range returned {
		if h == nil {
			continue
		}
		results[i] = l.Lend(l.Tensor(h))
		if l.NoGrad {
			results[i] = results[i].Detach()
		}
	}
	return results
}

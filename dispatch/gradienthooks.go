package dispatch

// A gradient hook belongs to a node. A pass calls it once the node's gradient is complete, and before
// the gradient goes on or is collected. That is always between two units, so to the modes a hook's ops
// are the user's like any others.

import (
	"slices"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/source"
)

type gradientHook struct {
	// id tells it from every other, so that a trace can guard on it and not keep it alive.
	id int64
	at source.Pos
	f  func(gradient *Handle) *Handle
}

var hookIDs atomic.Int64

// RegisterHook has each pass that reaches the tensor call f with its gradient. A result that is not nil replaces the gradient.
func (h *Handle) RegisterHook(f func(gradient *Handle) *Handle) (remove func()) {
	var n *node
	id := hookIDs.Add(1)
	with("RegisterHook", func(rt *runtime) {
		n = h.tensor().history()
		rt.noteHooksChanged(n)
		n.hooks = append(slices.Clip(n.hooks), gradientHook{id: id, at: rt.at, f: f})
	})
	return func() {
		with("RegisterHook", func(rt *runtime) {
			rt.noteHooksChanged(n)
			n.hooks = slices.DeleteFunc(slices.Clone(n.hooks), func(hook gradientHook) bool { return hook.id == id })
		})
	}
}

func (rt *runtime) noteHooksChanged(n *node) {
	if tr := rt.tracer; tr != nil && n.order <= tr.floor {
		tr.giveUp(rt.at, "it changes the gradient hooks of an older tensor")
	}
}

// hookIDs lists the hooks of a node, which may be nil.
func (n *node) hookIDs() (ids []int64) {
	if n != nil {
		for _, hook := range n.hooks {
			ids = append(ids, hook.id)
		}
	}
	return ids
}

// runHooks replaces a node's pending gradient with what its hooks make of it.
func (p *pass) runHooks(n *node) {
	rt := p.rt
	if len(n.hooks) == 0 || p.pending[n] == nil {
		return
	}
	if tr := rt.tracer; tr != nil && tr.forward != nil {
		// The gradient is being traced ahead of time. The real pass will call the hooks of the function's inputs.
		if !p.ends[n] {
			tr.giveUp(n.hooks[0].at, "one of its tensors has a gradient hook, and Backward is outside it")
		}
		return
	}
	defer rt.releaseScratch(len(rt.scratch))
	for _, hook := range n.hooks {
		rt.at = hook.at
		g := p.pending[n]
		replaced := rt.callWithGradients("this line's hook", rt.scopes, []*tensor{g}, func(given []*Handle) []*Handle {
			return []*Handle{hook.f(given[0])}
		})[0]
		if replaced == nil {
			continue
		}
		if !replaced.Equal(g.Type) || replaced.device() != g.device() {
			fail("this line's hook was given a gradient %v on %s, and returned %v on %s", g.Type, g.device().Name(), replaced.Type, replaced.device().Name())
		}
		p.setPending(n, replaced.gradientAt(edge{to: n}))
	}
}

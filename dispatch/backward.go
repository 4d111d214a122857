package dispatch

// This file runs backward passes. Package autograd knows the graph. Here each op's gradient becomes a unit,
// so that the modes treat it as they did the op, and what leaves collect is told to traces and the journal.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/debug"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/journal"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/ir"
)

// Backward adds the tensor's gradient to every leaf that it depends on, and frees
// the values that were saved for that. Without a cotangent it must have one element.
func (h *Handle) Backward(op string, cotangent *Handle) {
	With(op, func(l *Locked) {
		l.Note(record.Backward, h, cotangent)
		l.NoGrad = true
		output := l.Tensor(h)
		p := autograd.NewPass(&l.Context, autograd.MustNodeOf(output), l.breakBeforeTrace, func(n *autograd.Node) bool { return n.Leaf != nil })
		defer p.Close()
		sparse := p.DivertSparse()
		defer sparse.Close()
		first := l.cotangentFor(output, l.Optional(cotangent))
		p.Monitored = l.monitor != nil && l.monitor.BeginPass(output, nil)
		l.RunPass(p, first, false)

		// Leaves come last, so that a Backward which fails changes no gradient.
		s := l.beginSection()
		defer s.Abandon()
		for _, n := range p.Nodes {
			g, rows := p.Gradient(n), sparse.Of(n)
			if n.Leaf == nil || g == nil && rows == nil {
				continue
			}
			if g != nil {
				l.accumulate(n.Leaf, g)
			}
			if rows != nil {
				l.accumulateRows(n.Leaf, rows)
			}
			if p.Monitored && l.monitor != nil {
				l.monitor.Collected(n.Leaf, autograd.Grad(n.Leaf))
			}
			p.SetGradient(n, nil)
			sparse.Drop(n)
			l.ReleaseScratch(0)
		}
		l.finishSection(s, "")
	})
}

// Gradients returns those of a tensor of one element. It keeps the graph, and
// outside NoGrad records its own.
func Gradients(output *Handle, inputs []*Handle) (grads []*Handle) {
	With("Gradients", func(l *Locked) {
		l.Note(record.Gradients, output, inputs)
		tensors := l.Tensors(inputs)
		for i, t := range tensors {
			if autograd.NodeOf(t) == nil {
				fault.Fail("no gradient flows to input %d, %v; call RequireGrad before using it", i, t.Type)
			}
		}
		y := l.Tensor(output)
		cotangent := l.cotangentFor(y, nil)
		monitored := l.monitor != nil && len(tensors) > 0 && l.monitor.BeginPass(y, tensors)
		run := func(p *autograd.Pass) {
			p.Monitored = monitored
			l.RunPass(p, cotangent, true)
		}
		for i, g := range autograd.Gradients(y, tensors, l.breakBeforeTrace, run) {
			if monitored && l.monitor != nil {
				l.monitor.Collected(tensors[i], g)
			}
			if !g.Unshared() {
				g = g.Clone()
			}
			if !l.NoGrad && autograd.NodeOf(g) == nil { // a constant, whose own gradients are zeros
				autograd.SetNode(g, autograd.NewNode(&l.Context))
			}
			grads = append(grads, l.NewHandle(g))
		}
	})
	return grads
}

// cotangentFor returns the gradient with which a pass begins: the given one, or else 1.
func (l *Locked) cotangentFor(output, given *core.Tensor) *core.Tensor {
	switch {
	case given != nil && !slices.Equal(given.Dims, output.Dims):
		fault.Fail("the gradient %v does not have the shape of %v", given.Type, output.Type)
	case given != nil:
		return l.Move(given, output.Device()).To(output.DType)
	case ir.Count(output.Dims) != 1:
		fault.Fail("it needs a tensor of one element, not %v; reduce it with Sum or Mean", output.Type)
	case output.DType.IsComplex():
		fault.Fail("it needs a real tensor, not %v", output.Type)
	}
	return output.OnesLike()
}

// breakBeforeTrace stops no pass, but a trace cannot follow one into the ops that came before it.
func (l *Locked) breakBeforeTrace(n *autograd.Node) (stop bool) {
	if tr := l.OwnTracer(); tr != nil && tr.Predates(n) && len(n.Edges) > 0 {
		l.BreakGraph("its gradient goes on through ops that ran before it")
	}
	return false
}

// RunPass leaves a gradient at each of a pass's targets.
func (l *Locked) RunPass(p *autograd.Pass, cotangent *core.Tensor, keepGraph bool) {
	p.Begin(cotangent)
	at, module, types := l.At, l.Module, l.ModuleTypes
	l.Autocast = 0
	if tr := l.OwnTracer(); tr != nil {
		tr.BeginsPass()
	}
	for nodes := range p.Units() {
		l.runHooks(p, nodes[0])
		if p.Monitored {
			l.showGradients(p, nodes)
		}
		if nodes[0].Site != nil {
			l.runGradientUnit(p, nodes, keepGraph)
			l.Pace()
		}
	}
	l.At, l.Module, l.ModuleTypes = at, module, types // which an error leaves at the op that it names
}

// showGradients gives the monitor those that it has asked for, of one op's nodes.
func (l *Locked) showGradients(p *autograd.Pass, nodes []*autograd.Node) {
	for _, n := range nodes {
		if g := p.Gradient(n); n.Tag != nil && g != nil && l.monitor != nil && !p.EndsAt(n) {
			l.monitor.Reached(n.Tag, g)
		}
	}
}

// runGradientUnit takes the gradient through the nodes of one op.
func (l *Locked) runGradientUnit(p *autograd.Pass, nodes []*autograd.Node, keepGraph bool) {
	forward := nodes[0].Site
	l.At, l.Module, l.ModuleTypes = forward.At, forward.Module, forward.ModuleTypes
	site := l.NewSite(forward.Op)
	site.Backward, site.Forward = true, forward.Stack
	l.beginUnit(core.Unit{Site: site, Device: l.Engine.TPU()})
	defer l.AbandonUnit()
	defer l.ReleaseScratch(len(l.Scratch))

	var watch *debug.Watch
	var results []*core.Tensor
	if l.Debugging() && !l.transaction.InSection() {
		watch = p.Watch(nodes)
	}
	p.Propagate(nodes, keepGraph)
	if watch != nil {
		results = p.Results(nodes)
	}
	l.finishUnit(watch, results)
}

func (l *Locked) accumulate(leaf, g *core.Tensor) {
	l.Densify(leaf)
	g = l.Move(g, leaf.Device()).To(leaf.DType) // which differ if it has been converted since the forward pass
	switch sum := autograd.Grad(leaf); {
	case sum != nil:
		sum.AddInPlace(g)
	case g.Unshared():
		l.SetGrad(leaf, g)
	default: // a gradient can be changed in place, so it shares nothing
		l.SetGrad(leaf, g.Clone())
	}
}

// accumulateRows keeps the sum sparse for as long as that is the smaller form.
func (l *Locked) accumulateRows(leaf *core.Tensor, parts []autograd.Rows) {
	l.noteGradientUse(leaf, false)
	var all []autograd.Rows
	earlier := autograd.Rows{Indices: autograd.GradRows(leaf), Values: autograd.Grad(leaf)}
	if earlier.Indices != nil {
		all = append(all, earlier)
	}
	for _, part := range parts {
		all = append(all, autograd.Rows{Indices: l.Move(part.Indices, leaf.Device()), Values: l.Move(part.Values, leaf.Device())})
	}
	switch sum := autograd.Coalesce(leaf, all); {
	case earlier.Indices == nil && earlier.Values != nil:
		earlier.Values.AddInPlace(sum.Dense(leaf))
	case sum.Indices.Dims[0] >= leaf.Dims[0]:
		l.SetGrad(leaf, sum.Dense(leaf))
	default:
		l.SetSparseGrad(leaf, sum)
	}
}

// Densify gives a leaf's gradient the leaf's own shape, if it is sparse.
func (l *Locked) Densify(leaf *core.Tensor) {
	l.noteGradientUse(leaf, false)
	if indices := autograd.GradRows(leaf); indices != nil {
		l.SetGrad(leaf, autograd.Rows{Indices: indices, Values: autograd.Grad(leaf)}.Dense(leaf))
	}
}

func (l *Locked) noteGradientUse(leaf *core.Tensor, replaced bool) {
	if l.Tracing() {
		l.OwnTracer().UsesGradient(leaf, replaced)
	}
}

// SetGrad replaces what a leaf has collected, with nil for nothing.
func (l *Locked) SetGrad(leaf, g *core.Tensor) { l.SetSparseGrad(leaf, autograd.Rows{Values: g}) }

// SetSparseGrad is SetGrad for a gradient that has indices, unless those are nil.
func (l *Locked) SetSparseGrad(leaf *core.Tensor, g autograd.Rows) {
	l.noteGradientUse(leaf, true)
	if old := autograd.Grad(leaf); l.transaction != nil && g.Values != old {
		l.noteGradient(leaf, old, autograd.SetGrad)
	}
	if old := autograd.GradRows(leaf); l.transaction != nil && g.Indices != old {
		l.noteGradient(leaf, old, autograd.SetGradRows)
	}
	autograd.SetGrad(leaf, g.Values)
	autograd.SetGradRows(leaf, g.Indices)
}

// noteGradient enters in the journal a change of a tensor that holds a leaf's gradient. Undoing it calls set.
func (l *Locked) noteGradient(leaf, old *core.Tensor, set func(leaf, g *core.Tensor)) {
	change := &journal.Change{Device: leaf.Device(), At: l.At}
	var was *core.Storage
	if old != nil {
		was, change.Old = old.Store, old.Store.Value
	}
	change.Undo = func() {
		if leaf.Refs() == 0 || !autograd.IsLeaf(leaf) {
			return
		}
		if was == nil {
			set(leaf, nil)
			return
		}
		defer l.ReleaseScratch(len(l.Scratch))
		if was.Value == nil {
			was.Value = change.Old
			change.Old.Restore(&was.Owner)
		}
		was.Owner.Gradient = true // already, so that a recipe is not asked for
		set(leaf, l.Whole(was))
	}
	l.journal.Add(change, l.transaction)
}

// RequireGrad makes the tensor collect a gradient, unless one already flows
// through it, and returns a new handle to it.
func (h *Handle) RequireGrad() (same *Handle) {
	With("RequireGrad", func(l *Locked) {
		l.Note(record.RequireGrad, h)
		t := l.Tensor(h)
		autograd.RequireGrad(t)
		same = l.NewHandle(t)
	})
	return same
}

// RequiresGrad reports whether a gradient flows through the tensor.
func (h *Handle) RequiresGrad(op string) (flows bool) {
	With(op, func(l *Locked) { flows = autograd.NodeOf(l.Tensor(h)) != nil })
	return flows
}

// Leaf returns a key that handles to one tensor share, if that tensor collects a
// gradient, and otherwise nil.
func (h *Handle) Leaf() (key any) {
	h.IfLive(func(_ *Locked, t *core.Tensor) {
		if autograd.IsLeaf(t) {
			key = t
		}
	})
	return key
}

// Parameter is Leaf for a tensor that collects a gradient, or did until it was frozen.
func (h *Handle) Parameter() (key any) {
	h.IfLive(func(_ *Locked, t *core.Tensor) {
		if autograd.IsParameter(t) {
			key = t
		}
	})
	return key
}

// MarkOptimised notes that an optimiser has been made with a parameter, so its steps end with that one's.
func (h *Handle) MarkOptimised() {
	h.IfLive(func(_ *Locked, t *core.Tensor) { autograd.SetOptimised(t) })
}

// Freeze undoes RequireGrad, and drops the gradient.
func (h *Handle) Freeze() {
	With("Freeze", func(l *Locked) {
		l.Note(record.Freeze, h)
		if t := l.Tensor(h); autograd.IsLeaf(t) {
			l.SetGrad(t, nil)
			autograd.Freeze(t)
		}
	})
}

// Grad returns the gradient that the tensor has collected, or nil.
func (h *Handle) Grad() (grad *Handle) {
	With("Grad", func(l *Locked) {
		l.Note(record.Grad, h)
		t := l.Tensor(h)
		l.NoGrad = true
		l.Densify(t)
		grad = l.NewHandle(autograd.Grad(t))
	})
	return grad
}

// SparseGrad returns the indices and the values of the gradient that the tensor has collected, or nils unless that is sparse.
func (h *Handle) SparseGrad() (indices, values *Handle) {
	With("SparseGrad", func(l *Locked) {
		t := l.Tensor(h)
		l.noteGradientUse(t, false)
		if autograd.GradRows(t) != nil {
			l.CannotReplay("it reads a sparse gradient")
			indices, values = l.NewHandle(autograd.GradRows(t).Clone()), l.NewHandle(autograd.Grad(t))
		}
	})
	return indices, values
}

// ZeroGrad drops the tensor's gradient.
func (h *Handle) ZeroGrad() {
	With("ZeroGrad", func(l *Locked) {
		l.Note(record.ZeroGrad, h)
		l.SetGrad(l.Tensor(h), nil)
	})
}

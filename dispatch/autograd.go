package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A node turns the gradient of one op's result into those of its arguments.
// Nodes are counted like tensors, so a graph that is dropped without a Backward
// frees what it saved at once.
type node struct {
	refs, order int
	// site is the unit's, so the nodes of a composition share it. A leaf's is nil.
	site *event.Site
	// level is the precision of the scope that the op ran in, if it was in one.
	level *ir.Precision
	edges []edge
	// inputs holds the op's arguments, with each tensor replaced by its Type.
	inputs arguments
	saves  []save
	spent  bool // a Backward has freed the saves
	// awaitsBackward is set if provisional writes go with the op, until a gradient reaches it.
	awaitsBackward bool
	// leaf is the tensor that collects what reaches this node, while it lives.
	leaf *tensor
	// step is set if the op made a view that can be folded.
	step *view
	// hooks is never changed in place.
	hooks []gradientHook
}

type edge struct {
	to *node
	ir.Type
	of   string
	item int
	fn   func(g *tensor, s *saved) *tensor
	// sharding is the argument's, if that is on a mesh.
	sharding *ir.Sharding
}

// saved is what a formula can read.
type saved struct {
	arguments
	n    *node
	pass *pass
	// item is the argument's place in a list of tensors.
	item int
}

// value returns a number, or a tensor that the formula's reads named. While the
// gradient is itself being recorded, that tensor has its history.
func (s *saved) value(name string) any {
	i := slices.IndexFunc(s.n.saves, func(kept save) bool { return kept.name == name })
	if i < 0 {
		return s.get(name)
	}
	t := s.n.saves[i].restore(s.n.site)
	if t.rt.noGrad {
		return t
	}
	t = t.detached()
	if name == "result" {
		t.setNode(s.n)
	} else if i := slices.IndexFunc(s.n.edges, func(e edge) bool { return e.of == name }); i >= 0 {
		t.setNode(s.n.edges[i].to)
	}
	return t
}

func (s *saved) tensor(name string) *tensor { return s.value(name).(*tensor) }
func (s *saved) typ(name string) ir.Type    { return s.get(name).(ir.Type) }

// like returns a saved tensor or number as a tensor of g's dtype.
func (s *saved) like(g *tensor, name string) *tensor {
	if n, ok := s.value(name).(number); ok {
		return g.full(nil, n)
	}
	return s.tensor(name).cast(g.DType)
}

// standIn has the type of an argument whose values a backward op does not read.
func (s *saved) standIn(name string, g *tensor) *tensor {
	return g.zeros(nil).cast(s.typ(name).DType).do("expand", s.typ(name).Dims)
}

func (rt *runtime) newNode(edges ...edge) *node {
	rt.nodes++
	for _, e := range edges {
		e.to.retain()
	}
	n := &node{order: rt.nodes, site: rt.unit.site, level: rt.level, edges: edges}
	if n.site == nil && len(edges) > 0 { // an operand is being fetched from another device
		n.site = &event.Site{Op: "_to_copy", At: rt.at, Module: rt.module.path}
	}
	return n
}

func (n *node) retain() *node {
	if n != nil {
		n.refs++
	}
	return n
}

func (n *node) release() {
	if n == nil {
		return
	}
	// A loop, since a graph may be a million nodes deep.
	for work := []*node{n}; len(work) > 0; {
		n, work = work[len(work)-1], work[:len(work)-1]
		if n.refs--; n.refs == 0 {
			if n.awaitsBackward && !Interrupted() {
				current.confirmProvisional()
			}
			n.freeSaves()
			for _, e := range n.edges {
				work = append(work, e.to)
			}
			n.edges, n.hooks = nil, nil
		}
	}
}

func (n *node) freeSaves() {
	for i := range n.saves {
		n.saves[i].free()
		n.spent = true
	}
	n.saves = nil
}

func differentiable(d ir.DType) bool { return d.IsFloat() || d.IsComplex() }

// needsGrad reports whether a gradient will flow to some argument.
func (c *call) needsGrad() (needs bool) {
	if !c.rt.noGrad {
		c.eachTensor(func(_, _ int, t *tensor) { needs = needs || t.gradNode() != nil })
	}
	return needs
}

// newNode returns the call's node, or nil if its result needs no gradient.
func (c *call) newNode(result ir.DType) *node {
	if c.rt.noGrad || !differentiable(result) {
		return nil
	}
	var edges []edge
	var reads []string
	c.eachTensor(func(arg, item int, t *tensor) {
		for _, f := range c.op.Grads {
			if f.of == c.op.params[arg].name && t.gradNode() != nil {
				edges, reads = append(edges, edge{t.node, t.Type, f.of, item, f.fn, t.sharding()}), append(reads, f.reads...)
			}
		}
	})
	if edges == nil {
		return nil
	}
	n := c.rt.newNode(edges...)
	n.inputs = arguments{c.op, typesOnly(c.args)}
	slices.Sort(reads)
	for _, name := range slices.Compact(reads) {
		if _, isTensor := c.get(name).(*tensor); isTensor || name == "result" {
			n.saves = append(n.saves, save{name: name})
		}
	}
	for i := range n.saves {
		if t := c.maybe(n.saves[i].name); t != nil && c.op.mutates && t.store == c.self().store {
			n.saves[i].keep(t.detached().do("clone"))
		} else if t != nil {
			n.saves[i].keep(t)
		}
	}
	return n
}

func typesOnly(args []any) []any {
	args = slices.Clone(args)
	for i, arg := range args {
		switch arg := arg.(type) {
		case *tensor:
			args[i] = arg.Type
		case []*tensor:
			types := make([]ir.Type, len(arg))
			for j, t := range arg {
				types[j] = t.Type
			}
			args[i] = types
		}
	}
	return args
}

func (n *node) saveResult(result *tensor) {
	for i := range n.saves {
		if n.saves[i].name == "result" {
			n.saves[i].keep(result)
		}
	}
}

func (n *node) attach(result *tensor) {
	n.saveResult(result)
	result.setNode(n)
}

// attachInPlace makes n the history of the elements that self covers. Through a
// view, the base gets a node that sends those to n, and the rest where they went
// before.
func (n *node) attachInPlace(self *tensor) {
	root := self.root()
	if root == self {
		n.attach(self)
		return
	}
	n.saveResult(self)
	path := self.pathFromBase()
	edges := []edge{{to: n, Type: self.Type, fn: func(g *tensor, _ *saved) *tensor { return g.dense().replay(path) }}}
	if root.node != nil {
		edges = append(edges, edge{to: root.node, Type: root.Type, fn: func(g *tensor, _ *saved) *tensor { return g.zeroedAt(path) }})
	}
	root.setNode(self.rt.newNode(edges...))
}

func (t *tensor) setNode(n *node) {
	old := t.node
	t.node = n.retain()
	old.release()
}

func (t *tensor) isLeaf() bool { return t.node != nil && t.node.leaf == t }

// root is the tensor whose history a write to t changes.
func (t *tensor) root() *tensor {
	if t.base != nil {
		return t.base
	}
	return t
}

// gradNode returns t's node. A view's is rebuilt if its base has been written.
func (t *tensor) gradNode() *node {
	if rt := t.rt; t.base != nil && t.version != t.store.version {
		defer func(noGrad bool) { rt.noGrad = noGrad }(rt.noGrad)
		rt.noGrad = false
		t.setNode(t.base.replay(t.pathFromBase()).node)
		t.version = t.store.version
	}
	return t.node
}

func (t *tensor) setGrad(g *tensor) {
	if t.refs > 0 {
		t.rt.tracer.gradient(t, true)
	}
	if t.refs > 0 && t.rt.transaction != nil && g != t.grad {
		t.rt.noteGradient(t)
	}
	t.replaceGrad(g)
}

// replaceGrad is setGrad, unseen by a trace or by the journal.
func (t *tensor) replaceGrad(g *tensor) {
	old := t.grad
	if t.grad = g; old != nil {
		old.store.owner.Gradient, old.store.owner.GradientOf = false, nil
	}
	if g != nil {
		g.retain().store.flag(func(o *deferfuse.Owner) { o.Gradient, o.GradientOf = true, &t.store.owner })
	}
	old.release()
}

// RequireGrad makes the tensor collect a gradient, unless one already flows
// through it, and returns a new handle to it.
func (h *Handle) RequireGrad() (same *Handle) {
	with("RequireGrad", func(rt *runtime) {
		t := h.tensor()
		if !differentiable(t.DType) {
			fail("only floating-point and complex tensors have gradients, not %v", t.Type)
		}
		if t.gradNode() == nil {
			t.base.release()
			t.base = nil
			t.setNode(rt.newNode())
			t.node.leaf = t
			t.store.flag(func(o *deferfuse.Owner) { o.Parameter = true })
		}
		same = rt.handle(t)
	})
	return same
}

// Freeze undoes RequireGrad, and drops the gradient.
func (h *Handle) Freeze() {
	with("Freeze", func(*runtime) {
		if t := h.tensor(); t.isLeaf() {
			t.setGrad(nil)
			t.node.leaf, t.frozen = nil, true
			t.setNode(nil)
		}
	})
}

// Grad returns the gradient that the tensor has collected, or nil.
func (h *Handle) Grad() (grad *Handle) {
	with("Grad", func(rt *runtime) {
		rt.tracer.gradient(h.tensor(), false)
		grad = rt.handle(h.tensor().grad)
	})
	return grad
}

// ZeroGrad drops the tensor's gradient.
func (h *Handle) ZeroGrad() { with("ZeroGrad", func(*runtime) { h.tensor().setGrad(nil) }) }

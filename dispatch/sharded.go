package dispatch

// Sharding rules belong to primitives, in deferfuse, so every op and gradient has them. What is
// here keeps placements that no primitive shows: of a tensor that is written, that another is
// made like, or that collects a gradient.

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
)

// redistribute takes two shardings, as the engine's targets. The gradient gets the second.
const redistribute = private + "redistribute"

func redistributeOp() op {
	return op{
		Schema: redistribute + "(Tensor self, int to, int back)",
		Lower:  func(c *call) value { return c.value("self").resharded(c.rt.engine.TargetOf(c.integer("to"))) },
		Grads: []formula{wrt("self", "", func(g *tensor, s *saved) *tensor {
			return g.placed(g.rt.engine.TargetOf(s.integer("back")))
		})},
	}
}

func (x value) sharding() *ir.Sharding {
	if x.parts != nil {
		return x.parts.re.sharding()
	}
	return x.v.Sharding
}

func (x value) resharded(to *ir.Sharding) value {
	if from := x.sharding(); from.Equal(to) {
		return x
	} else if from != nil && to != nil && from.Mesh.ID != to.Mesh.ID {
		x = x.resharded(nil)
	}
	if x.parts != nil {
		return pair(x.parts.re.resharded(to), x.parts.im.resharded(to))
	}
	return x.c.emit(ir.Reshard, x.Type, 0, x.c.rt.engine.Target(to), []*deferfuse.Value{x.v})
}

// needOneMesh fails if some of a primitive's operands are on different meshes.
func needOneMesh(operands []*deferfuse.Value) {
	var first *ir.Sharding
	for _, v := range operands {
		if s := v.Sharding; s != nil && first != nil && s.Mesh.ID != first.Mesh.ID {
			fail("the operands are on the meshes %v and %v; Distribute one on the other's", first.Mesh, s.Mesh)
		} else if s != nil {
			first = s
		}
	}
}

// sharding is that of t as an op would read it. A view's is found by recording primitives that nothing needs.
func (t *tensor) sharding() *ir.Sharding {
	s := t.store.value.Sharding
	if s == nil || len(t.views) == 0 {
		return s
	}
	rt := t.rt
	outer, tracer, warn := rt.unit, rt.tracer, rt.onGather
	defer func() { rt.unit, rt.tracer, rt.onGather = outer, tracer, warn }()
	rt.unit, rt.tracer, rt.onGather = unit{site: &event.Site{Op: "view", At: rt.at}}, nil, nil
	return (&call{rt: rt, device: t.device()}).read(t).sharding()
}

// placed returns t if it has a sharding, and otherwise a copy that does.
func (t *tensor) placed(to *ir.Sharding) *tensor {
	if t.sharding().Equal(to) {
		return t
	}
	return t.redistributed(to)
}

func (t *tensor) redistributed(to *ir.Sharding) *tensor {
	e := t.rt.engine
	return t.do(redistribute, e.Target(to)[0], e.Target(t.sharding().Settled())[0])
}

// likeSelf puts a result that read nothing on a mesh, as a mask or zeros do, where the tensor is that gave its shape.
func (c *call) likeSelf(x value) value {
	if len(c.args) == 0 || x.sharding() != nil || c.op.name == redistribute {
		return x
	}
	if self, ok := c.args[0].(*tensor); ok && self.store.value.Sharding != nil && self.device() == c.device && slices.Equal(self.Dims, x.Dims) {
		return x.resharded(self.sharding().Settled())
	}
	return x
}

// keptIn gives a storage's new value the placements of its last, unless those were none, or partial.
func (x value) keptIn(s *storage) value {
	if was := s.value.Sharding; was != nil && was.Settled() == was {
		return x.resharded(was)
	}
	return x
}

// gradientAt places a gradient for the end of an edge. A leaf's is summed over the devices at once,
// and lies as the leaf does. Any other is split where its tensor was, unless it is a partial sum.
func (g *tensor) gradientAt(e edge) *tensor {
	if leaf := e.to.leaf; leaf != nil && leaf.store.value.Sharding != nil && g.device() == leaf.device() {
		return g.placed(leaf.sharding().Settled())
	} else if leaf != nil && g.store.value.Sharding != nil {
		return g.placed(g.store.value.Sharding.Mesh.Replicate())
	} else if e.sharding == nil || g.device() != g.rt.engine.TPU() {
		return g
	}
	to := g.sharding()
	for a, p := range e.sharding.Of {
		if to != nil && to.Mesh.ID != e.sharding.Mesh.ID || p < 0 || to.Along(a).IsPartial() {
			continue
		}
		if to == nil {
			to = e.sharding.Mesh.Replicate()
		}
		to = to.With(a, p, e.sharding.Yielding(a))
	}
	return g.placed(to)
}

// OnGather has f told, in place of a warning, whenever an op cannot work on the shards of an
// operand, so that they are gathered. The runtime's lock is held while f runs.
func OnGather(f func(by *event.Site, operand ir.Type, cost *ir.Collective)) {
	with("", func(rt *runtime) { rt.onGather = f })
}

// warnOfGather speaks once for each op at a line, but not of a gradient so small that it costs only latency.
func (rt *runtime) warnOfGather(by *event.Site, operand ir.Type, c *ir.Collective) {
	name := by.Op
	if by.Backward && c.Bytes < 64<<10 {
		return
	} else if by.Backward {
		name = "the gradient of " + name
	}
	rt.warnOnce(fmt.Sprint("gather ", by.At, name), "%v", &Error{by.At, name, fmt.Sprintf("it cannot work on the shards of %v, so they are gathered along %q: each device receives %s, in %.3g µs (modelled)",
		operand, c.Axis.Name, units.Bytes(int64(c.Sent())), 1e6*rt.engine.Chip().LinkSeconds(c))})
}

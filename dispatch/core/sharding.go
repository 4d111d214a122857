package core

// Sharding rules belong to primitives, in deferfuse, so every op and gradient has them. What is here
// keeps the placements that no primitive shows: of a tensor that is written, or that another is made like.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// RedistributeOp takes two shardings, as the engine's targets. The gradient gets the second.
const RedistributeOp = Private + "redistribute"

// Sharding returns how x lies on a mesh, as an op would read it, or nil if it is on one device.
func (x *Tensor) Sharding() *ir.Sharding {
	if x.IsLowered() {
		return x.Real().value.Sharding
	}
	s := x.Store.Value.Sharding
	if s == nil || len(x.Views) == 0 {
		return s
	}
	// A view's is found by recording primitives that nothing needs, out of sight of the unit and any trace.
	ctx := x.ctx
	unit, tracer := ctx.Unit, ctx.Tracer
	defer func() { ctx.Unit, ctx.Tracer, ctx.Probing = unit, tracer, false }()
	ctx.Unit, ctx.Tracer, ctx.Probing = Unit{Site: ctx.NewSite("view")}, nil, true
	return ctx.NewCall(x.Device(), Arguments{}).Read(x).Sharding()
}

// Reshard returns x if it has a sharding, and otherwise a copy that does.
func (x *Tensor) Reshard(to *ir.Sharding) *Tensor {
	from := x.Sharding()
	switch {
	case from.Equal(to):
		return x
	case !x.IsLowered():
		return x.Redistribute(to)
	case from != nil && to != nil && from.Mesh.ID != to.Mesh.ID:
		x = x.Reshard(nil)
	}
	if x.parts != nil {
		return Complex(x.Real().Reshard(to), x.Imag().Reshard(to))
	}
	return x.call.Emit(ir.Reshard, x.Type, 0, x.ctx.Engine.Target(to), []*deferfuse.Value{x.value})
}

// Redistribute returns a copy of a stored tensor, with a sharding. Its gradient goes back to x's.
func (x *Tensor) Redistribute(to *ir.Sharding) *Tensor {
	e := x.ctx.Engine
	return x.Call(RedistributeOp, e.Target(to)[0], e.Target(x.Sharding().Settled())[0])
}

// ZerosToScatter returns zeros in the shape of a formula's argument, into which the gradient g is to be added by
// index along a dimension. If the argument was split along that, so are they, and no device ever has them all.
func (s *Saved) ZerosToScatter(g *Tensor, name string, dim int) *Tensor {
	dims, to := s.Type(name).Dims, s.Sharding.Settled().Gathered()
	if dim < 0 {
		dim += len(dims)
	}
	if to.Ways(dim) == 1 || g.Device() != g.ctx.Engine.TPU() {
		return g.Zeros(dims)
	}
	return g.ctx.NewCall(g.Device(), Arguments{}).Constant(0, g.DType, dims).Reshard(to).Stored()
}

// needOneMesh fails if some of a primitive's operands are on different meshes.
func needOneMesh(operands []*deferfuse.Value) {
	var first *ir.Sharding
	for _, v := range operands {
		switch s := v.Sharding; {
		case s == nil:
		case first == nil:
			first = s
		case s.Mesh.ID != first.Mesh.ID:
			fault.Fail("the operands are on the meshes %v and %v; Distribute one on the other's", first.Mesh, s.Mesh)
		}
	}
}

// Lower runs a lowering. A result that has read nothing on a mesh, as a mask or zeros have not, is
// put where the tensor is that gave its shape.
func (c *Call) Lower() *Tensor {
	result := c.Op.Lower(c)
	if len(c.Args) == 0 || result.Sharding() != nil || c.Op.Name == RedistributeOp {
		return result
	}
	self, ok := c.Args[0].(*Tensor)
	if ok && self.Store.Value.Sharding != nil && self.Device() == c.Device && slices.Equal(self.Dims, result.Dims) {
		return result.Reshard(self.Sharding().Settled())
	}
	return result
}

// PlacedFor gives a storage's next value the placements of its last, unless those were none, or partial.
func (x *Tensor) PlacedFor(s *Storage) *Tensor {
	if was := s.Value.Sharding; was != nil && was.Settled() == was {
		return x.Reshard(was)
	}
	return x
}

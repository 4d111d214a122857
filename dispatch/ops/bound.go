package ops

// This file marks a dimension as one whose size varies. The compiler pads such a dimension to its
// bound, so that one program serves every size. The mark is put on the tensor's own value where it
// can be, and otherwise on a copy.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func boundOp() Op {
	return Op{
		Schema: core.Private + "bound(Tensor self, int dim, int bound)",
		Lower: func(c *Call) Tensor {
			x, dim := c.Lowered("self"), c.Int("dim")
			attr := c.Context().Engine.Bound(dim, x.Dims[dim], c.Int("bound"))
			return c.Record(ir.Copy, x.DType, x.Dims, attr, x)
		},
		Grads: []Formula{wrt("self", "", unchanged)},
	}
}

func boundedCopy(t Tensor, dim, bound int) Tensor { return t.Call(core.Private+"bound", dim, bound) }

// Bound returns t, or a copy of it, with a dimension whose size may vary up to a bound.
func Bound(t Tensor, dim, bound int) Tensor {
	dim = shape.WrapBelow(dim, t.Rank(), t.Type)
	if t.Dims[dim] > bound {
		fault.Fail("dimension %d of %v is past its bound of %d", dim, t.Type, bound)
	}
	ctx := t.Context()
	if ctx.Blocks != nil {
		fault.Fail("a kernel's blocks have fixed shapes")
	}
	// A view has no value of its own, and a trace keeps only primitives.
	if len(t.Views) > 0 || ctx.Tracer != nil {
		return boundedCopy(t, dim, bound)
	}
	t.Store.Value.Bound(dim, bound)
	return t
}

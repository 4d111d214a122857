package ops

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// bounded is a copy whose dimension has a bound.
const bounded = core.Private + "bound"

func boundOp() Op {
	return Op{
		Schema: bounded + "(Tensor self, int dim, int bound)", Grads: []Formula{wrt("self", "", unchanged)},
		Lower: func(c *Call) Tensor {
			x, dim := c.Lowered("self"), c.Int("dim")
			return c.Record(ir.Copy, x.DType, x.Dims, c.Context().Engine.Bound(dim, x.Dims[dim], c.Int("bound")), x)
		},
	}
}

// Bound returns t, or a copy of it, with a dimension whose size may vary up to a bound.
func Bound(t Tensor, dim, bound int) Tensor {
	dim = shape.WrapBelow(dim, t.Rank(), t.Type)
	switch ctx := t.Context(); {
	case t.Dims[dim] > bound:
		fault.Fail("dimension %d of %v is past its bound of %d", dim, t.Type, bound)
	case ctx.Blocks != nil:
		fault.Fail("a kernel's blocks have fixed shapes")
	case len(t.Views) > 0 || ctx.Tracer != nil: // a trace keeps only primitives
		return t.Call(bounded, dim, bound)
	}
	t.Store.Value.Bound(dim, bound)
	return t
}

package ops

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// The keyword arguments that say where and how a result is kept. Only the dtype
// and the device change anything.
const (
	placement    = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
	memoryFormat = "MemoryFormat? memory_format=None"
)

func copyOps() []Op {
	passThrough, overwritten := wrt("self", "", unchanged), wrt("self", "", zeroGrad)
	const manner = "bool non_blocking=False, bool copy=False, " + memoryFormat + ")"
	to := func(schema string) Op {
		return Op{Schema: schema, Shares: true, Converts: true, Compose: func(c *Call) Tensor {
			self, like := c.Self(), core.Or(c, "other", c.Self())
			if x := c.Context().Dispatcher.Move(self, c.Device).To(c.DTypeOr(like.DType)); x != self || !c.Bool("copy") {
				return x
			}
			return self.Clone()
		}}
	}
	fill := Op{
		Schema: "fill.Tensor(Tensor self, Tensor value)", InPlace: true,
		Lower: func(c *Call) Tensor { return c.FillValue("value", c.Self().DType, c.Self().Dims) },
		Grads: []Formula{overwritten, wrt("value", "", unchanged)},
	}
	return []Op{{
		Schema: "clone(Tensor self, *, " + memoryFormat + ")",
		Lower:  func(c *Call) Tensor { return c.Lowered("self") },
		Grads:  []Formula{passThrough},
	}, {
		Schema:  "_to_copy(Tensor self, *, " + placement + ", bool non_blocking=False, " + memoryFormat + ")",
		Devices: core.FetchToNamed,
		Lower:   func(c *Call) Tensor { return c.Lowered("self").To(c.DTypeOr(c.Self().DType)) },
		Grads:   []Formula{passThrough},
	},
		to("to.dtype(Tensor self, ScalarType dtype, " + manner), to("to.device(Tensor self, Device device, ScalarType dtype, " + manner),
		to("to.dtype_layout(Tensor self, *, " + placement + ", " + manner), to("to.other(Tensor self, Tensor other, " + manner),
		to("type_as(Tensor self, Tensor other)"),
		{
			Schema: "copy(Tensor self, Tensor src, bool non_blocking=False)", InPlace: true, Devices: core.FetchToSelf,
			Lower: func(c *Call) Tensor {
				self := c.Self()
				if src, ok := c.Get("src").(Tensor); ok && !shape.ExpandsTo(src.Dims, self.Dims) {
					fault.Fail("%v does not broadcast to %v", src.Type, self.Type)
				}
				return c.Operand("src", self.DType, self.Dims)
			},
			Grads: []Formula{overwritten, wrt("src", "", unchanged)},
		},
		boundOp(), redistributeOp(), fill, variant(fill, ".Tensor", ".Scalar", "Tensor value", "Scalar value"),
		{Schema: "zero_(Tensor self)", Lower: func(c *Call) Tensor { return c.Constant(0, c.Self().DType, c.Self().Dims) }},
		{Schema: "contiguous(Tensor self, *, MemoryFormat memory_format=0)", Shares: true, Compose: func(c *Call) Tensor {
			if c.Self().Layout().Contiguous() {
				return c.Self()
			}
			return c.Self().Clone()
		}},
		{Schema: "_local_scalar_dense(Tensor self)", Aliases: "item", Compose: func(c *Call) Tensor {
			if ir.Count(c.Self().Dims) != 1 {
				fault.Fail("it needs a tensor of one element, not %v", c.Self().Type)
			}
			return c.Self().Detach().Reshape(nil)
		}},
	}
}

func redistributeOp() Op {
	return Op{
		Schema: core.RedistributeOp + "(Tensor self, int to, int back)",
		Lower:  func(c *Call) Tensor { return c.Lowered("self").Reshard(c.Context().Engine.TargetOf(c.Int("to"))) },
		Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
			return g.Reshard(g.Context().Engine.TargetOf(s.Int("back")))
		})},
	}
}

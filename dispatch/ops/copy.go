package ops

// This file has the ops that copy a tensor, convert it to another dtype or device, or overwrite it.
// The overloads of "to" return self if nothing would change, while _to_copy always copies.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// These are the keyword arguments that say where and how a result is kept. Only the dtype
// and the device change anything.
const (
	placement    = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
	memoryFormat = "MemoryFormat? memory_format=None"
)

func copyOps() []Op {
	const toOptions = "bool non_blocking=False, bool copy=False, " + memoryFormat
	fill := Op{
		Schema:       "fill.Tensor(Tensor self, Tensor value)",
		InPlace:      true,
		TakesVarying: true,
		Lower:        func(c *Call) Tensor { return c.FillValue("value", c.Self().DType, c.Self().Dims) },
		Grads:        []Formula{wrt("self", "", zeroGrad), wrt("value", "", unchanged)},
	}
	return []Op{
		{
			Schema: "clone(Tensor self, *, " + memoryFormat + ")",
			Lower:  func(c *Call) Tensor { return c.Lowered("self") },
			Grads:  []Formula{wrt("self", "", unchanged)},
		},
		{
			Schema: "contiguous(Tensor self, *, MemoryFormat memory_format=0)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				if c.Self().Layout().Contiguous() {
					return c.Self()
				}
				return c.Self().Clone()
			},
		},
		{
			Schema:  "_to_copy(Tensor self, *, " + placement + ", bool non_blocking=False, " + memoryFormat + ")",
			Devices: core.FetchToNamed,
			Lower:   func(c *Call) Tensor { return c.Lowered("self").To(c.DTypeOr(c.Self().DType)) },
			Grads:   []Formula{wrt("self", "", unchanged)},
		},
		conversionOp("to.dtype(Tensor self, ScalarType dtype, " + toOptions + ")"),
		conversionOp("to.device(Tensor self, Device device, ScalarType dtype, " + toOptions + ")"),
		conversionOp("to.dtype_layout(Tensor self, *, " + placement + ", " + toOptions + ")"),
		conversionOp("to.other(Tensor self, Tensor other, " + toOptions + ")"),
		conversionOp("type_as(Tensor self, Tensor other)"),
		{
			Schema:  "copy(Tensor self, Tensor src, bool non_blocking=False)",
			InPlace: true,
			Numbers: core.MustFit,
			Devices: core.FetchToSelf,
			Lower: func(c *Call) Tensor {
				self := c.Self()
				if src, isTensor := c.Get("src").(Tensor); isTensor && !shape.ExpandsTo(src.Dims, self.Dims) {
					fault.Fail("%v does not broadcast to %v", src.Type, self.Type)
				}
				return c.Operand("src", self.DType, self.Dims)
			},
			Grads: []Formula{wrt("self", "", zeroGrad), wrt("src", "", unchanged)},
		},
		fill,
		variant(fill, ".Tensor", ".Scalar", "Tensor value", "Scalar value"),
		{
			Schema: "zero_(Tensor self)",
			Lower:  func(c *Call) Tensor { return c.Constant(0, c.Self().DType, c.Self().Dims) },
		},
		{
			Schema:  "_local_scalar_dense(Tensor self)",
			Aliases: "item",
			Compose: func(c *Call) Tensor {
				self := c.Self()
				if ir.Count(self.Dims) != 1 {
					fault.Fail("it needs a tensor of one element, not %v", self.Type)
				}
				return self.Detach().Reshape(nil)
			},
		},
		{
			// The arguments number two of the engine's shardings: that of the result, and that of the gradient.
			Schema: core.RedistributeOp + "(Tensor self, int to, int back)",
			Lower:  func(c *Call) Tensor { return c.Lowered("self").Reshard(c.Context().Engine.TargetOf(c.Int("to"))) },
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
				return g.Reshard(g.Context().Engine.TargetOf(s.Int("back")))
			})},
		},
		boundOp(),
	}
}

// conversionOp moves self to the call's device, and gives it the dtype that is named, or else that of other.
func conversionOp(schema string) Op {
	return Op{
		Schema:   schema,
		Shares:   true,
		Converts: true,
		Compose: func(c *Call) Tensor {
			self := c.Self()
			d := c.DTypeOr(core.Or(c, "other", self).DType)
			converted := c.Context().Dispatcher.Move(self, c.Device).To(d)
			if converted == self && c.Bool("copy") {
				return self.Clone()
			}
			return converted
		},
	}
}

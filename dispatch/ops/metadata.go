package ops

// This file has the ops that ask about a tensor's sizes and strides, which exported programs call.
// Where PyTorch gives a number, these give a tensor of no dimensions.

import (
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

func metadataOps() []Op {
	return []Op{
		{
			Schema: "sym_size.int(Tensor self, int dim)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				layout, dim := layoutAndDim(c)
				return c.Integer(layout.Dims[dim], nil).Stored()
			},
		},
		{
			Schema: "sym_stride.int(Tensor self, int dim)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				layout, dim := layoutAndDim(c)
				return c.Integer(layout.Strides[dim], nil).Stored()
			},
		},
		{
			Schema:  "sym_numel(Tensor self)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Integer(ir.Count(c.Self().Dims), nil).Stored() },
		},
		{
			Schema: "sym_storage_offset(Tensor self)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				offset := c.Self().Layout().First
				c.Context().BreakGraph("it asks where a view starts")
				return c.Integer(offset, nil).Stored()
			},
		},
		{
			Schema: "sym_is_contiguous(Tensor self, MemoryFormat memory_format=0)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				x := c.Self()
				if strings.HasPrefix(c.Get("memory_format").(string), "channels_last") {
					x = x.MoveDim(min(x.Rank(), 2)-1, -1)
				}
				return c.Literal(ir.Scalar, core.Bool(x.Layout().Contiguous()), ir.Bool, nil).Stored()
			},
		},
		{
			// An exported program has the strides and the device that it had in PyTorch, so those are not checked.
			Schema: "_assert_tensor_metadata(Tensor a, int[]? size=None, int[]? stride=None, ScalarType? dtype=None, " +
				"*, Device? device=None, Layout? layout=None)",
			Shares: true,
			Several: func(c *Call) []Tensor {
				x := c.Self()
				want := ir.Type{DType: c.DTypeOr(x.DType), Dims: core.Or(c, "size", x.Dims)}
				if !want.Equal(x.Type) {
					fault.Fail("the tensor is %v, and should be %v", x.Type, want)
				}
				return nil
			},
		},
	}
}

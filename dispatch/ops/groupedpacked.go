package ops

// This file lets a ragged product decode only the packed matrices that it uses. A step of generation has
// fewer rows than a model has experts, and decoding them all would take most of its time and memory.

import (
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// decodeForEachRow returns a matrix for each row, and ends that make each row a group. Both are lowered.
// It gives nil unless the matrices are packed, are on one device, and outnumber the rows.
func decodeForEachRow(c *Call, rows int, matrices, ends Tensor) (picked, pickedEnds Tensor) {
	transposed, isWhole := matrices.PackedMatrices()
	if !isWhole || ends.Rank() != 1 || rows == 0 || rows >= ends.Dims[0] || matrices.Sharding() != nil {
		return nil, nil
	}
	parts := PartsOf(matrices)
	blocks := shape.CeilDiv(parts.Dims[0], parts.Block[0])
	ownGlobals := parts.Global != nil && ir.Count(parts.Global.Dims) > 1
	if ownGlobals && ir.Count(parts.Global.Dims)%blocks != 0 {
		return nil, nil
	}

	// A row's group is the number of groups that end before it.
	pairs := []int{rows, ends.Dims[0]}
	ended := ends.To(ir.Int64).Expand(pairs).Le(c.Iota(pairs, 0))
	group := ended.To(ir.Int64).Reduce(ir.ReduceSum, []int{1}, false)
	pickScales := func(t Tensor) Tensor {
		if ctx := c.Context(); ctx.Tracing() {
			ctx.Tracer.Constant(t)
		}
		return c.Read(t).Reshape([]int{blocks, ir.Count(t.Dims) / blocks}).IndexSelect(0, group.Div(parts.Block[0]))
	}
	d := weightDecoder{Packing: parts.Packing, scale: pickScales(parts.Scale), global: parts.Global}
	if ownGlobals {
		d.global = pickScales(parts.Global)
	}
	d.Dims, d.Block = shape.Resized(d.Dims, 0, rows), shape.Resized(d.Block, 0, 1)
	picked = d.decode(c.Read(parts.Elements).IndexSelect(0, group))
	if transposed {
		picked = picked.Permute(0, 2, 1)
	}
	return picked, c.Arange(rows).Add(1).To(ir.Int32).Minimum(ends.Reduce(ir.ReduceMax, []int{0}, false).To(ir.Int32))
}

package core

// This file is the part of the vocabulary that moves elements. A dimension given to a method of a
// lowered tensor counts from the start.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// Reshape gives x another shape. It returns x itself if that has the shape already.
func (x *Tensor) Reshape(dims []int) *Tensor {
	switch {
	case slices.Equal(x.Dims, dims):
		return x
	case x.IsLowered():
		return x.call.Record(ir.Reshape, x.DType, dims, nil, x)
	}
	return x.Call("reshape", dims)
}

// Flatten makes x a vector.
func (x *Tensor) Flatten() *Tensor { return x.Reshape([]int{ir.Count(x.Dims)}) }

// AtLeast1D treats a scalar as a vector of one element.
func (x *Tensor) AtLeast1D() *Tensor {
	if x.Rank() == 0 {
		return x.Flatten()
	}
	return x
}

// MergeDims makes one dimension of those from lo up to hi.
func (x *Tensor) MergeDims(lo, hi int) *Tensor {
	return x.Reshape(slices.Replace(slices.Clone(x.Dims), lo, hi, ir.Count(x.Dims[lo:hi])))
}

// SplitDim makes several dimensions of one.
func (x *Tensor) SplitDim(dim int, sizes ...int) *Tensor {
	return x.Reshape(slices.Replace(slices.Clone(x.Dims), dim, dim+1, sizes...))
}

// Rows makes x a matrix, by merging every dimension but the last.
func (x *Tensor) Rows() *Tensor { return x.MergeDims(0, x.Rank()-1) }

// Expand broadcasts x as PyTorch does, by matching the last dimensions.
func (x *Tensor) Expand(dims []int) *Tensor {
	switch {
	case !x.IsLowered():
		return x.Call("expand", dims)
	case slices.Equal(x.Dims, dims):
		return x
	}
	return x.BroadcastInDim(dims, shape.Range(len(dims)-x.Rank(), len(dims)))
}

// Permute makes x's dimension order[i] the result's dimension i.
func (x *Tensor) Permute(order ...int) *Tensor {
	switch {
	case !x.IsLowered():
		return x.Call("permute", order)
	case slices.IsSorted(order):
		return x
	}
	return x.call.Record(ir.Transpose, x.DType, ir.Pick(x.Dims, order), order, x)
}

// Gather takes one element along dim for each index. The primitive clamps its indices, so a
// lowering must check those that the user has given.
func (x *Tensor) Gather(dim int, index *Tensor) *Tensor {
	if !x.IsLowered() {
		return x.Call("gather", dim, index)
	}
	if x.Dims[dim] == 0 && ir.Count(index.Dims) > 0 {
		fault.Fail("%v has no elements to pick along dimension %d", x.Type, dim)
	}
	return x.call.Record(ir.Gather, x.DType, index.Dims, []int{dim}, x, index)
}

// IndexSelect gathers the slices along dim that a vector of indices names.
func (x *Tensor) IndexSelect(dim int, index *Tensor) *Tensor {
	if !x.IsLowered() {
		return x.Call("index_select", dim, index)
	}
	return x.Gather(dim, index.BroadcastInDim(shape.Resized(x.Dims, dim, index.Dims[0]), []int{dim}))
}

// Dense returns a stored tensor if it is all of its storage, and otherwise a copy.
func (x *Tensor) Dense() *Tensor {
	if len(x.Views) == 0 {
		return x
	}
	return x.Clone()
}

// Cat joins stored tensors along one of their dimensions.
func Cat(dim int, parts ...*Tensor) *Tensor { return parts[0].ctx.Call("cat", parts, dim) }

// Stack joins stored tensors along a new dimension.
func Stack(dim int, parts ...*Tensor) *Tensor { return parts[0].ctx.Call("stack", parts, dim) }

// BroadcastShape returns the shape that every tensor expands to.
func BroadcastShape(tensors ...*Tensor) (dims []int) {
	for _, t := range tensors {
		wider, ok := shape.Broadcast(dims, t.Dims)
		if !ok {
			fault.Fail("shapes do not broadcast: %v and %v", dims, t.Type)
		}
		dims = wider
	}
	return dims
}

package ops

// This file has the ops that change a tensor's shape or the order of its dimensions. They are
// compositions of the views in view.go, so their results share self's storage. Only reshape and the
// ops that call it may have to copy. An in-place form writes nothing, and rebinds self's handle.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func reshapeOps() []Op {
	return slices.Concat(newShapeOps(), reorderOps(), broadcastOps(), splitOps(), functionalViewOps(), metadataOps())
}

func newShapeOps() []Op {
	return []Op{
		{
			Schema:  "alias(Tensor self)",
			Aliases: "lift_fresh",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Self().Permute(shape.Range(0, c.Self().Rank())...) },
		},
		{
			Schema:  "detach(Tensor self)",
			Shares:  true,
			InPlace: true,
			Compose: func(c *Call) Tensor { return c.Self().Detach() },
		},
		{
			Schema:  "reshape(Tensor self, int[] shape)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return viewOrCopy(c.Self(), c.Ints("shape")) },
		},
		{
			Schema:  "_unsafe_view(Tensor self, int[] size)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return viewOrCopy(c.Self(), c.Ints("size")) },
		},
		{
			Schema:  "reshape_as(Tensor self, Tensor other)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return viewOrCopy(c.Self(), c.Tensor("other").Dims) },
		},
		{
			Schema: core.Private + "reshape(Tensor self, int[] shape)",
			Lower:  func(c *Call) Tensor { return c.Lowered("self").Reshape(c.Ints("shape")) },
			Grads:  []Formula{wrt("self", "", reshapeGrad)},
		},
		{
			Schema:  "view_as(Tensor self, Tensor other)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Self().View(c.Tensor("other").Dims) },
		},
		{
			Schema: "flatten.using_ints(Tensor self, int start_dim=0, int end_dim=-1)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				x := c.Self()
				first := shape.WrapDim(c.Int("start_dim"), x.Type)
				last := shape.WrapDim(c.Int("end_dim"), x.Type)
				if first > last {
					fault.Fail("dimension %d comes after dimension %d", first, last)
				}
				return x.AtLeast1D().MergeDims(first, last+1)
			},
		},
		{
			Schema: "unflatten.int(Tensor self, int dim, int[] sizes)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				layout, dim := layoutAndDim(c)
				sizes := shape.Infer(c.Ints("sizes"), ir.Type{DType: layout.DType, Dims: layout.Dims[dim : dim+1]})
				return c.Self().SplitDim(dim, sizes...)
			},
		},
		{
			Schema:  "unsqueeze(Tensor self, int dim)",
			Shares:  true,
			InPlace: true,
			Compose: func(c *Call) Tensor {
				x := c.Self()
				dim := shape.WrapBelow(c.Int("dim"), x.Rank()+1, x.Type)
				return x.View(slices.Insert(slices.Clone(x.Dims), dim, 1))
			},
		},
		{Schema: "squeeze(Tensor self)", Shares: true, InPlace: true, Compose: squeezeDims},
		{Schema: "squeeze.dim(Tensor self, int dim)", Shares: true, InPlace: true, Compose: squeezeDims},
		{Schema: "squeeze.dims(Tensor self, int[] dim)", Shares: true, InPlace: true, Compose: squeezeDims},
		{
			Schema: "narrow(Tensor self, int dim, int start, int length)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				layout, dim := layoutAndDim(c)
				size, given, length := layout.Dims[dim], c.Int("start"), c.Int("length")
				start := sliceBound(c, "start", size, 0)
				if given < -size || given > size || length < 0 || length > size-start {
					fault.Fail("%d elements from %d are out of bounds for dimension %d of %v", length, given, dim, layout.Type)
				}
				return c.Self().Slice(dim, start, start+length)
			},
		},
	}
}

// viewOrCopy gives x some sizes, of which one may be -1. It copies only if x's strides allow no view.
func viewOrCopy(x Tensor, sizes []int) Tensor {
	dims := shape.Infer(sizes, x.Type)
	if x.Layout().ReshapedStrides(dims) == nil {
		return reshapedCopy(x, dims)
	}
	return x.View(dims)
}

// reshapedCopy is stored in its new shape, and so is padded as that.
func reshapedCopy(x Tensor, dims []int) Tensor { return x.Call(core.Private+"reshape", dims) }

// squeezeDims drops those of the named dimensions that have size 1. Unlike a reduction, it takes an empty list to name none.
func squeezeDims(c *Call) Tensor {
	x := c.Self()
	if emptyList(c.Get("dim")) {
		return x.View(x.Dims)
	}
	dropped := slices.DeleteFunc(c.ReducedDims(x.Type), func(d int) bool { return x.Dims[d] != 1 })
	return x.View(ir.Pick(x.Dims, ir.Others(x.Rank(), dropped)))
}

// emptyList reports whether an argument is an int[] that is given, and has no items.
func emptyList(x any) bool {
	list, isList := x.([]int)
	return isList && len(list) == 0
}

func reorderOps() []Op {
	return []Op{
		{
			Schema:  "transpose.int(Tensor self, int dim0, int dim1)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return swapDims(c.Self(), c.Int("dim0"), c.Int("dim1")) },
		},
		{
			Schema:  "transpose_(Tensor self, int dim0, int dim1)",
			Shares:  true,
			Rebinds: true,
			Compose: func(c *Call) Tensor { return swapDims(c.Self(), c.Int("dim0"), c.Int("dim1")) },
		},
		{
			Schema:  "swapaxes(Tensor self, int axis0, int axis1)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return swapDims(c.Self(), c.Int("axis0"), c.Int("axis1")) },
		},
		{
			Schema:  "t(Tensor self)",
			Shares:  true,
			InPlace: true,
			Compose: func(c *Call) Tensor {
				x := c.Self()
				if x.Rank() > 2 {
					fault.Fail("%v has more than 2 dimensions; say which to Transpose", x.Type)
				}
				return x.Transpose(0, -1)
			},
		},
		{
			Schema:  "mT(Tensor self)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Self().Transpose(-min(c.Self().Rank(), 2), -1) },
		},
		{
			Schema: "numpy_T(Tensor self)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				order := shape.Range(0, c.Self().Rank())
				slices.Reverse(order)
				return c.Self().Permute(order...)
			},
		},
		{
			Schema:  "movedim.int(Tensor self, int source, int destination)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return moveDims(c.Self(), []int{c.Int("source")}, []int{c.Int("destination")}) },
		},
		{
			Schema:  "movedim.intlist(Tensor self, int[] source, int[] destination)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return moveDims(c.Self(), c.Ints("source"), c.Ints("destination")) },
		},
	}
}

func swapDims(x Tensor, a, b int) Tensor {
	a = shape.WrapDim(a, x.Type)
	b = shape.WrapDim(b, x.Type)
	order := shape.Range(0, x.Rank())
	if a != b {
		order[a], order[b] = b, a
	}
	return x.Permute(order...)
}

// moveDims puts each source dimension at its destination. The others keep their order.
func moveDims(x Tensor, source, destination []int) Tensor {
	from := distinctDims(source, x.Type)
	to := distinctDims(destination, x.Type)
	if len(from) != len(to) {
		fault.Fail("%v and %v differ in length", from, to)
	}
	order := make([]int, x.Rank())
	unmoved := ir.Others(x.Rank(), from)
	for d := range order {
		if i := slices.Index(to, d); i >= 0 {
			order[d] = from[i]
		} else {
			order[d] = unmoved[0]
			unmoved = unmoved[1:]
		}
	}
	return x.Permute(order...)
}

// distinctDims wraps a list of t's dimensions, and keeps their order. None may be given twice.
func distinctDims(given []int, t ir.Type) []int {
	dims := make([]int, len(given))
	for i, d := range given {
		dims[i] = shape.WrapDim(d, t)
		if slices.Contains(dims[:i], dims[i]) {
			fault.Fail("dimension %d is given twice", dims[i])
		}
	}
	return dims
}

func broadcastOps() []Op {
	return []Op{
		{
			Schema:  "expand_as(Tensor self, Tensor other)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Self().Expand(c.Tensor("other").Dims) },
		},
		{
			Schema:  "broadcast_to(Tensor self, int[] size)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Self().Expand(c.Ints("size")) },
		},
		{
			Schema: "broadcast_tensors(Tensor[] tensors)",
			Shares: true,
			Several: func(c *Call) (results []Tensor) {
				tensors := c.Tensors("tensors")
				dims := core.BroadcastShape(tensors...)
				for _, t := range tensors {
					results = append(results, t.Expand(dims))
				}
				return results
			},
		},
		{Schema: "meshgrid(Tensor[] tensors)", Shares: true, Several: meshGrid},
		{Schema: "meshgrid.indexing(Tensor[] tensors, *, str indexing)", Shares: true, Several: meshGrid},
	}
}

func meshGrid(c *Call) (grids []Tensor) {
	vectors := c.Tensors("tensors")
	// Vector i runs along the grid's dimension along[i].
	along := shape.Range(0, len(vectors))
	if c.Choice("indexing", "ij", "xy") == "xy" && len(along) > 1 {
		along[0], along[1] = 1, 0
	}
	dims := make([]int, len(vectors))
	for i, t := range vectors {
		need.Rank("each tensor", t.Type, 0, 1)
		dims[along[i]] = ir.Count(t.Dims)
	}
	for i, t := range vectors {
		across := ir.Others(len(dims), along[i:i+1])
		grids = append(grids, t.Reshape(shape.Collapsed(dims, across)).Expand(dims))
	}
	return grids
}

package ops

// This file has the ops that gather and scatter along one dimension. The index of gather and scatter has
// an entry for each element. That of index_select and its kin is a vector, each entry of which names a
// whole slice. The primitives clamp their indices, so each lowering checks the user's first.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func indexOps() []Op { return slices.Concat(gatherOps(), scatterOps(), sliceIndexOps()) }

func gatherOps() []Op {
	return []Op{
		{
			Schema: "gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False)",
			Lower: func(c *Call) Tensor {
				x, index, dim := indexedOperands(c)
				if ir.Count(index.Dims) == 0 {
					return c.Constant(0, x.DType, index.Dims)
				}
				return coveredPart(x, index, dim).Gather(dim, index).Reshape(c.Tensor("index").Dims)
			},
			Grads: []Formula{wrt("self", "index", func(g Tensor, s *Saved) Tensor {
				return s.ZerosToScatter(g, "self", s.Int("dim")).ScatterAdd(s.Int("dim"), s.Tensor("index"), g)
			})},
		},
		{
			Schema:  "take(Tensor self, Tensor index)",
			Compose: func(c *Call) Tensor { return indexBy(c.Self().Flatten(), indicesArgument(c, "index")) },
		},
		{
			Schema: "take_along_dim(Tensor self, Tensor indices, int? dim=None)",
			Compose: func(c *Call) Tensor {
				x, index := c.Self(), indicesArgument(c, "indices")
				if !c.Has("dim") {
					x = x.Flatten()
					index = index.Flatten()
				}
				need.Rank("the indices", index.Type, x.Rank(), x.Rank())
				dim := shape.WrapBelow(c.IntOr("dim", 0), x.Rank(), x.Type)
				dims, ok := shape.Broadcast(shape.Resized(x.Dims, dim, 1), index.Dims)
				if !ok {
					fault.Fail("shapes do not broadcast: %v and %v", x.Type, index.Type)
				}
				size := x.Dims[dim]
				checkIndices(c, "indices", c.Tensor("indices"), -size, size)
				x = x.Expand(shape.Resized(dims, dim, size))
				return x.Gather(dim, countFromStart(c, index, size).Expand(dims))
			},
		},
	}
}

func scatterOps() []Op {
	srcGrad := wrt("src", "index", gatherToSource)
	set := Op{
		Schema:  "scatter.src(Tensor self, int dim, Tensor index, Tensor src)",
		InPlace: true,
		Lower:   func(c *Call) Tensor { return lowerScatter(c, ir.ScatterSet) },
		Grads: []Formula{
			srcGrad,
			wrt("self", "index", func(g Tensor, s *Saved) Tensor { return g.ScatterValue(s.Int("dim"), s.Tensor("index"), 0) }),
		},
	}
	combine := Op{
		Schema:  "scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, *, str reduce)",
		InPlace: true,
		Lower: func(c *Call) Tensor {
			if autograd.NeedsGrad(c) {
				fault.Fail("it has no gradient; use aten.scatter_reduce.two")
			}
			if c.Choice("reduce", "add", "multiply") == "add" {
				return lowerScatter(c, ir.ScatterAdd)
			}
			return lowerScatter(c, ir.ScatterMul)
		},
	}
	return []Op{
		set,
		variant(set, ".src", ".value", "Tensor src", "Scalar value"),
		combine,
		variant(combine, ".reduce", ".value_reduce", "Tensor src", "Scalar value"),
		{
			Schema:  "scatter_add(Tensor self, int dim, Tensor index, Tensor src)",
			InPlace: true,
			Lower:   func(c *Call) Tensor { return lowerScatter(c, ir.ScatterAdd) },
			Grads:   []Formula{wrt("self", "", unchanged), srcGrad},
		},
		scatterReduceOp(),
	}
}

// indicesArgument returns a stored argument, which must hold indices.
func indicesArgument(c *Call, name string) Tensor {
	index := c.Tensor(name)
	need.Indices(name, index.Type)
	return index
}

// loweredIndices is indicesArgument, lowered to Int64.
func loweredIndices(c *Call, name string) Tensor {
	return c.Read(indicesArgument(c, name)).To(ir.Int64)
}

// positionDType returns a dtype that holds every number up to size: one of 32 bits if it can, since a TPU computes in those.
func positionDType(size int) ir.DType {
	if size < math.MaxInt32 {
		return ir.Int32
	}
	return ir.Int64
}

// asPositions converts x to Int64 by way of the positionDType of some size, which tells the compiler that it fits that.
func asPositions(x Tensor, size int) Tensor { return x.To(positionDType(size)).To(ir.Int64) }

// clampIndex clamps lowered integers to [0, size).
func clampIndex(x Tensor, size int) Tensor { return x.Minimum(x.Integer(size - 1)).Maximum(0) }

// indexedOperands lowers self and the argument index, each with at least one dimension, and checks the index.
func indexedOperands(c *Call) (x, index Tensor, dim int) {
	x, dim = selfAndDim(c)
	index = loweredIndices(c, "index").AtLeast1D()
	checkIndices(c, "index", c.Tensor("index"), 0, x.Dims[dim])
	return x, index, dim
}

// coveredPart cuts a lowered x to the index's size, along every dimension but skip.
func coveredPart(x, index Tensor, skip int) Tensor {
	fits := x.Rank() == index.Rank()
	for d := 0; fits && d < x.Rank(); d++ {
		fits = d == skip || index.Dims[d] <= x.Dims[d]
	}
	if !fits {
		fault.Fail("the index %v does not fit inside %v", index.Type, x.Type)
	}
	for d, n := range index.Dims {
		if d != skip {
			x = x.Window(d, new(0), n, 1)
		}
	}
	return x
}

// scatter records one of the scatter primitives. Those that combine elements do so in the Wide dtype.
func scatter(x Tensor, p ir.Prim, dim int, index, updates Tensor) Tensor {
	need.SameDType(x.Type, updates.Type)
	if ir.Count(index.Dims) == 0 {
		return x
	}
	if x.Dims[dim] == 0 {
		fault.Fail("%v has no elements to change along dimension %d", x.Type, dim)
	}
	// Where the index is shorter than x, only the start of x changes.
	for d, n := range index.Dims {
		if d != dim && n < x.Dims[d] {
			changed := scatter(x.Window(d, new(0), n, 1), p, dim, index, updates)
			return x.UpdateWindow(d, new(0), 1, changed)
		}
	}
	c := x.LoweredBy()
	updates = harmlessUpdates(x, p, dim, index, updates)
	if p == ir.ScatterSet {
		return c.Record(p, x.DType, x.Dims, []int{dim}, x, index, updates)
	}
	return c.Record(p, ir.Wide(x.DType), x.Dims, []int{dim}, x.Wide(), index, updates.Wide()).To(x.DType)
}

// harmlessUpdates returns a scatter's updates. If the unit writes in place and one of its
// checks fails, it gives updates that change nothing instead.
func harmlessUpdates(x Tensor, p ir.Prim, dim int, index, updates Tensor) Tensor {
	if !x.Context().Unit.MayFail() {
		return updates
	}
	switch p {
	case ir.ScatterAdd:
		return updates.UnlessFailed(updates.Constant(0))
	case ir.ScatterMul:
		return updates.UnlessFailed(updates.Constant(1))
	}
	return updates.UnlessFailed(x.Gather(dim, index))
}

// scatterOperands is indexedOperands, and also gives src or value in the index's shape.
func scatterOperands(c *Call) (x, index, updates Tensor, dim int) {
	x, index, dim = indexedOperands(c)
	switch {
	case ir.Count(index.Dims) == 0:
		return x, index, x, dim // any updates will do, since none is used
	case c.Has("src"):
		updates = coveredPart(c.Lowered("src").AtLeast1D(), index, -1)
	default:
		updates = c.FillValue("value", x.DType, index.Dims)
	}
	coveredPart(x, index, dim) // which refuses an index that is too large
	return x, index, updates, dim
}

func lowerScatter(c *Call, p ir.Prim) Tensor {
	x, index, updates, dim := scatterOperands(c)
	return scatter(x, p, dim, index, updates).Reshape(c.Self().Dims)
}

// gatherToSource gives each element of a scatter's src the element of t that it went to, or zero if it went nowhere.
// The tensor t has the result's shape.
func gatherToSource(t Tensor, s *Saved) Tensor {
	src, index := s.Type("src"), s.Tensor("index")
	if ir.Count(index.Dims) == 0 {
		return t.Zeros(src.Dims)
	}
	var widths []int
	for d, n := range slices.Backward(index.Dims[:min(index.Rank(), len(src.Dims))]) {
		widths = append(widths, 0, src.Dims[d]-n)
	}
	return t.Gather(s.Int("dim"), index).Pad(widths, 0).Reshape(src.Dims)
}

func sliceIndexOps() []Op {
	fill := Op{
		Schema:  "index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value)",
		InPlace: true,
		Compose: func(c *Call) Tensor {
			x := c.Self().AtLeast1D()
			dim := shape.WrapDim(c.Int("dim"), x.Type)
			size := x.Dims[dim]
			index := wrapIndices(c, "index", indicesArgument(c, "index"), size).AtLeast1D()
			need.Rank("the index", index.Type, 0, 1)
			mask := c.Constant(0, ir.Bool, []int{size}).Stored().ScatterValue(0, index, true)
			return x.MaskedFill(withTrailingDims(mask, x.Rank()-dim), c.Get("value")).Reshape(c.Self().Dims)
		},
	}
	return []Op{
		{
			Schema: "index_select(Tensor self, int dim, Tensor index)",
			Lower: func(c *Call) Tensor {
				x, index, dim := slicedOperands(c)
				if c.Self().Rank() == 0 {
					need.Shape("the index of a scalar", index.Type, []int{1})
					return x.Reshape(nil)
				}
				return x.Gather(dim, index)
			},
			Grads: []Formula{wrt("self", "index", func(g Tensor, s *Saved) Tensor {
				return s.ZerosToScatter(g, "self", s.Int("dim")).IndexAdd(s.Int("dim"), s.Tensor("index"), g)
			})},
		},
		{
			Schema:  "index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1)",
			InPlace: true,
			Lower:   func(c *Call) Tensor { return lowerSliceUpdate(c, ir.ScatterAdd) },
			Grads: []Formula{
				wrt("self", "", unchanged),
				wrt("source", "index", func(g Tensor, s *Saved) Tensor { return timesAlpha(selectToSource(g, s), s) }),
			},
		},
		{
			Schema:  "index_copy(Tensor self, int dim, Tensor index, Tensor source)",
			InPlace: true,
			Lower:   func(c *Call) Tensor { return lowerSliceUpdate(c, ir.ScatterSet) },
			Grads: []Formula{
				wrt("source", "index", selectToSource),
				wrt("self", "index", func(g Tensor, s *Saved) Tensor {
					return g.IndexCopy(s.Int("dim"), s.Tensor("index"), g.Zeros(s.Type("source").Dims))
				}),
			},
		},
		{
			// This writes source over the slice of self that begins at start, an integer of rank 0. Nothing checks that it fits.
			Schema: core.Private + "write_slice_(Tensor self, int dim, Tensor start, Tensor source)",
			Lower: func(c *Call) Tensor {
				x := c.Lowered("self")
				return c.Record(ir.UpdateSlice, x.DType, x.Dims, []int{c.Int("dim"), 1}, x, loweredIndices(c, "start"), c.Lowered("source").To(x.DType))
			},
		},
		{
			// This is index_copy_ with no check of the indices, which are clamped. It so reads nothing of self, and is done in place.
			Schema: core.Private + "write_slices_(Tensor self, int dim, Tensor index, Tensor source)",
			Lower: func(c *Call) Tensor {
				x, dim, source := c.Lowered("self"), c.Int("dim"), c.Lowered("source")
				index := loweredIndices(c, "index").BroadcastInDim(source.Dims, []int{dim})
				return c.Record(ir.ScatterSet, x.DType, x.Dims, []int{dim}, x, index, source.To(x.DType))
			},
		},
		fill,
		variant(fill, "int_Tensor", "int_Scalar", "Tensor value", "Scalar value"),
	}
}

// withTrailingDims puts dimensions of size 1 after x's, until there are so many. It then broadcasts from its first dimension.
func withTrailingDims(x Tensor, rank int) Tensor {
	return x.Reshape(slices.Concat(x.Dims, slices.Repeat([]int{1}, rank-x.Rank())))
}

// slicedOperands is indexedOperands for a vector of indices, which it broadcasts over each slice.
func slicedOperands(c *Call) (x, index Tensor, dim int) {
	x, index, dim = indexedOperands(c)
	need.Rank("the index", index.Type, 0, 1)
	return x, index.BroadcastInDim(shape.Resized(x.Dims, dim, index.Dims[0]), []int{dim}), dim
}

func lowerSliceUpdate(c *Call, p ir.Prim) Tensor {
	x, index, dim := slicedOperands(c)
	source := c.Lowered("source").AtLeast1D()
	need.Shape("the source", source.Type, index.Dims)
	if c.Has("alpha") {
		source = timesUnlessOne(source.Wide(), "alpha").To(source.DType)
	}
	return scatter(x, p, dim, index, source).Reshape(c.Self().Dims)
}

// selectToSource gives each slice of the argument source the slice of g that it went to.
func selectToSource(g Tensor, s *Saved) Tensor {
	return g.IndexSelect(s.Int("dim"), s.Tensor("index")).Reshape(s.Type("source").Dims)
}

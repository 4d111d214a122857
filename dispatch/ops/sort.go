package ops

// This file has sorting, the order statistics and binary search. The one primitive gives indices, and is
// stable. An op gathers its values by those indices, so that its gradient is gather's.

import (
	"math/bits"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func sortOps() []Op { return slices.Concat(orderingOps(), searchOps(), countingOps()) }

func orderingOps() []Op {
	sort := Op{
		Schema:  "sort(Tensor self, int dim=-1, bool descending=False)",
		Several: func(c *Call) []Tensor { return sortedValuesAndIndices(c, c.Bool("descending")) },
	}
	argSort := Op{
		Schema:  "argsort(Tensor self, int dim=-1, bool descending=False)",
		Compose: func(c *Call) Tensor { return sortedIndices(c, c.Bool("descending")) },
	}
	return []Op{
		sort,
		withSchema(sort, "sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False)"),
		argSort,
		withSchema(argSort, "argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False)"),
		{
			Schema:  "topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)",
			Several: func(c *Call) []Tensor { return sortedValuesAndIndices(c, c.Bool("largest")) },
		},
		{
			Schema: "kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False)",
			Several: func(c *Call) []Tensor {
				c.Count("k", 1) // This checks that k is at least 1.
				index := sortedIndices(c, false)
				if index.Rank() > 0 {
					index = index.Narrow(c.Int("dim"), -1, 1)
				}
				return valuesAndIndices(c, index)
			},
		},
		{
			Schema:  "median.dim(Tensor self, int dim, bool keepdim=False)",
			Several: medianAlong,
		},
		{
			Schema: "median(Tensor self)",
			Lower:  lowerMedian,
			Grads: []Formula{wrt("self", "self result", func(g Tensor, s *Saved) Tensor {
				x := s.Tensor("self")
				chosen := x.Eq(s.Tensor("result")).Or(x.IsNaN())
				return g.Div(chosen.SumAll()).Mul(chosen)
			})},
		},
	}
}

// sortVector returns a vector's elements in ascending order, and the index that each had.
func sortVector(x Tensor) (values, indices Tensor) {
	results := x.CallAll("sort")
	return results[0], results[1]
}

// sortOrder returns the indices of a lowered x's first count elements along dim, in sorted order.
func sortOrder(x Tensor, dim, count int, descending bool) Tensor {
	direction := 0
	if descending {
		direction = 1
	}
	return x.Wide().AlongRows(dim, func(rows Tensor) Tensor {
		return x.LoweredBy().Record(ir.ArgSort, ir.Int64, shape.Resized(rows.Dims, rows.Rank()-1, count), []int{direction}, rows)
	})
}

// sortedIndices returns the indices of self's elements in sorted order: the first k, if the op has a k, or else all.
func sortedIndices(c *Call, descending bool) Tensor {
	x, dim := selfAndDim(c)
	count := c.IntOr("k", x.Dims[dim])
	if count < 0 || count > x.Dims[dim] {
		fault.Fail("k is %d, and dimension %d of %v has %d elements", count, dim, c.Self().Type, x.Dims[dim])
	}
	if c.Self().Rank() == 0 {
		return c.Constant(0, ir.Int64, nil).Stored()
	}
	return sortOrder(x, dim, count, descending).Stored()
}

func sortedValuesAndIndices(c *Call, descending bool) []Tensor {
	indices := sortedIndices(c, descending)
	return []Tensor{c.Self().Gather(c.Int("dim"), indices), indices}
}

// medianAlong takes the lower of two middle elements, or the first NaN if there is one.
func medianAlong(c *Call) []Tensor {
	x, dim := c.Self().AtLeast1D(), c.Int("dim")
	extremeCandidates(c) // This checks that there are elements.
	length := x.Dims[shape.WrapDim(dim, x.Type)]
	middle := x.ArgSort(dim).Narrow(dim, (length-1)/2, 1)
	hasNaN := x.IsNaN().Any([]int{dim}, true)
	index := hasNaN.Where(x.ArgMax(dim, true), middle)
	return valuesAndIndices(c, index.Reshape(index.Dims[:c.Self().Rank()]))
}

// lowerMedian takes the lower of two middle elements, or a NaN if there is one.
func lowerMedian(c *Call) Tensor {
	x, _ := extremeCandidates(c)
	x = x.Flatten()
	half := (x.Dims[0] - 1) / 2
	index := sortOrder(x, 0, half+1, false).Window(0, &half, 1, 1)
	middle := x.Gather(0, index).Reshape(nil)
	greatest := x.Reduce(ir.ReduceMax, []int{0}, false)
	return greatest.IsNaN().Where(greatest.To(x.DType), middle)
}

func searchOps() []Op {
	search := Op{
		Schema: "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, " +
			"bool out_int32=False, bool right=False, str? side=None, Tensor? sorter=None)",
		Lower: func(c *Call) Tensor { return lowerSearch(c, "sorted_sequence") },
	}
	return []Op{
		search,
		variant(search, ".Tensor", ".Scalar", "Tensor self", "Scalar self"),
		{
			Schema: "bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False)",
			Lower:  func(c *Call) Tensor { return lowerSearch(c, "boundaries") },
		},
	}
}

// lowerSearch finds where self's elements belong in the named argument, whose rows are sorted.
func lowerSearch(c *Call, name string) Tensor {
	sorted := c.Lowered(name)
	need.Rank(name, sorted.Type, 1, ir.MaxRank)
	last := sorted.Rank() - 1
	d := dtype.Promote(sorted.DType, core.Or(c, "self", core.Number{}).DType())
	var dims []int
	if !c.IsNumber("self") {
		dims = c.Tensor("self").Dims
		d = dtype.Promote(d, c.Tensor("self").DType)
	}
	if c.Has("sorter") {
		need.Shape("the sorter", c.Tensor("sorter").Type, sorted.Dims)
		checkIndices(c, "sorter", indicesArgument(c, "sorter"), 0, sorted.Dims[last])
		sorted = sorted.Gather(last, loweredIndices(c, "sorter"))
	}
	x := c.Operand("self", d, dims)
	if last == 0 {
		x = x.Flatten()
	} else if len(dims) != sorted.Rank() || !slices.Equal(dims[:last], sorted.Dims[:last]) {
		fault.Fail("%v and %v differ in more than their last dimension", sorted.Type, x.Type)
	}
	right := c.Choice("side", "left", "right") == "right" || c.Bool("right")
	indices := bisect(sorted, x, right).Reshape(dims)
	if c.Bool("out_int32") {
		return indices.To(ir.Int32)
	}
	return indices
}

// bisect counts, for each element of x, those in its row of sorted that are less, or if right is set,
// no greater. It finds the count one bit at a time, from the highest.
func bisect(sorted, x Tensor, right bool) Tensor {
	last := sorted.Rank() - 1
	length := sorted.Dims[last]
	count := x.LoweredBy().Constant(0, ir.Int64, x.Dims)
	for bit := bits.Len(uint(length)) - 1; bit >= 0; bit-- {
		trial := count.Add(count.Integer(1 << bit))
		bound := sorted.Gather(last, trial.Add(-1)).To(x.DType)
		var tooFar Tensor
		if right {
			tooFar = x.Lt(bound)
		} else {
			tooFar = x.Le(bound)
		}
		count = tooFar.Or(trial.Gt(count.Integer(length))).Where(count, trial)
	}
	return count
}

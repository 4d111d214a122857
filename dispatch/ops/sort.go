package ops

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

// sortOrder returns the places of the first count elements along dim, once sorted.
func sortOrder(x Tensor, dim, count int, descending bool) Tensor {
	return x.Wide().AlongRows(dim, func(rows Tensor) Tensor {
		attr := []int{0}
		if descending {
			attr[0] = 1
		}
		return x.LoweredBy().Record(ir.ArgSort, ir.Int64, shape.Resized(rows.Dims, len(rows.Dims)-1, count), attr, rows)
	})
}

// rankedIndices returns the places of self's first elements in order: k of them, or else all.
func rankedIndices(c *Call, descending bool) Tensor {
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

func sortOps() []Op {
	withValues := func(flag string) func(c *Call) []Tensor {
		return func(c *Call) []Tensor {
			places := rankedIndices(c, c.Bool(flag))
			return []Tensor{c.Self().Gather(c.Int("dim"), places), places}
		}
	}
	places := func(c *Call) Tensor { return rankedIndices(c, c.Bool("descending")) }
	const along = "int dim=-1, bool descending=False)"
	search := Op{
		Schema: "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool right=False, str? side=None, Tensor? sorter=None)",
		Lower:  func(c *Call) Tensor { return searchSorted(c, "sorted_sequence") },
	}
	bucketize := Op{
		Schema: "bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False)",
		Lower:  func(c *Call) Tensor { return searchSorted(c, "boundaries") },
	}
	return append(countingOps(), []Op{
		{Schema: "sort(Tensor self, " + along, Several: withValues("descending")},
		{Schema: "sort.stable(Tensor self, *, bool? stable, " + along, Several: withValues("descending")},
		{Schema: "argsort(Tensor self, " + along, Compose: places},
		{Schema: "argsort.stable(Tensor self, *, bool stable, " + along, Compose: places},
		{Schema: "topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)", Several: withValues("largest")},
		{Schema: "kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False)", Several: func(c *Call) []Tensor {
			c.Count("k", 1)
			place := rankedIndices(c, false)
			if place.Rank() > 0 {
				place = place.Narrow(c.Int("dim"), -1, 1)
			}
			return valuesAndIndices(c, place)
		}},
		{Schema: "median.dim(Tensor self, int dim, bool keepdim=False)", Several: func(c *Call) []Tensor {
			x, dim := c.Self().AtLeast1D(), c.Int("dim")
			extremeCandidates(c)
			middle := x.ArgSort(dim).Narrow(dim, (x.Dims[shape.WrapDim(dim, x.Type)]-1)/2, 1)
			place := x.Ne(x).Call("any.dim", dim, true).Where(x.ArgMax(dim, true), middle)
			return valuesAndIndices(c, place.Reshape(place.Dims[:c.Self().Rank()]))
		}},
		{Schema: "median(Tensor self)", Lower: func(c *Call) Tensor {
			x, _ := extremeCandidates(c)
			x = x.Flatten()
			half := (x.Dims[0] - 1) / 2
			middle, greatest := x.Gather(0, sortOrder(x, 0, half+1, false).Window(0, &half, 1, 1)).Reshape(nil), x.Reduce(ir.ReduceMax, []int{0}, false)
			return greatest.IsNaN().Where(greatest.To(x.DType), middle)
		}, Grads: []Formula{wrt("self", "self result", func(g Tensor, s *Saved) Tensor {
			x := s.Tensor("self")
			chosen := x.Eq(s.Tensor("result")).Or(x.Ne(x))
			return g.Div(chosen.SumAll()).Mul(chosen)
		})}},
		search, variant(search, ".Tensor", ".Scalar", "Tensor self", "Scalar self"), bucketize,
	}...)
}

// searchSorted finds where self's elements belong in a sorted argument, a bit of the answer at a time.
func searchSorted(c *Call, name string) Tensor {
	sorted, dims := c.Lowered(name), []int(nil)
	need.Rank(name, sorted.Type, 1, ir.MaxRank)
	d := dtype.Promote(sorted.DType, core.Or(c, "self", core.Number{}).DType())
	if !c.IsNumber("self") {
		dims, d = c.Tensor("self").Dims, dtype.Promote(d, c.Tensor("self").DType)
	}
	last := len(sorted.Dims) - 1
	if c.Has("sorter") {
		need.Shape("the sorter", c.Tensor("sorter").Type, sorted.Dims)
		checkIndices(c, "sorter", indicesArgument(c, "sorter"), 0, sorted.Dims[last])
		sorted = sorted.Gather(last, loweredIndices(c, "sorter"))
	}
	x, length := c.Operand("self", d, dims), sorted.Dims[last]
	if last == 0 {
		x = x.Flatten()
	} else if len(dims) != last+1 || !slices.Equal(dims[:last], sorted.Dims[:last]) {
		fault.Fail("%v and %v differ in more than their last dimension", sorted.Type, x.Type)
	}
	right, passed := c.Choice("side", "left", "right") == "right" || c.Bool("right"), c.Constant(0, ir.Int64, x.Dims)
	for bit := bits.Len(uint(length)) - 1; bit >= 0; bit-- {
		further := passed.Add(passed.Integer(1 << bit))
		bound := sorted.Gather(last, further.Add(-1)).To(d)
		stops := x.Le(bound)
		if right {
			stops = x.Lt(bound)
		}
		passed = stops.Or(passed.Integer(length).Lt(further)).Where(passed, further)
	}
	if passed = passed.Reshape(dims); c.Bool("out_int32") {
		return passed.To(ir.Int32)
	}
	return passed
}

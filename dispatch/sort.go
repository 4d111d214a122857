package dispatch

import (
	"math/bits"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// order returns the places of the first count elements along dim, once sorted.
func (x value) order(dim, count int, descending bool) value {
	return x.wide().alongRows(dim, func(rows value) value {
		attr := []int{0}
		if descending {
			attr[0] = 1
		}
		return x.c.record(ir.ArgSort, ir.Int64, resized(rows.Dims, len(rows.Dims)-1, count), attr, rows)
	})
}

// ranked returns the places of self's first elements in order: k of them, or else all.
func (c *call) ranked(descending bool) *tensor {
	x, dim := c.scanned()
	count := c.intOr("k", x.Dims[dim])
	if count < 0 || count > x.Dims[dim] {
		fail("k is %d, and dimension %d of %v has %d elements", count, dim, c.self().Type, x.Dims[dim])
	}
	if c.self().rank() == 0 {
		return c.constant(0, ir.Int64, nil).tensor()
	}
	return x.order(dim, count, descending).tensor()
}

func sortOps() []op {
	withValues := func(flag string) func(c *call) []*tensor {
		return func(c *call) []*tensor {
			places := c.ranked(c.flag(flag))
			return []*tensor{c.self().do("gather", c.integer("dim"), places), places}
		}
	}
	places := func(c *call) *tensor { return c.ranked(c.flag("descending")) }
	const along = "int dim=-1, bool descending=False)"
	search := op{
		Schema: "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool right=False, str? side=None, Tensor? sorter=None)",
		Lower:  func(c *call) value { return c.search("sorted_sequence") },
	}
	bucketize := op{
		Schema: "bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False)",
		Lower:  func(c *call) value { return c.search("boundaries") },
	}
	return append(countingOps(), []op{
		{Schema: "sort(Tensor self, " + along, Several: withValues("descending")},
		{Schema: "sort.stable(Tensor self, *, bool? stable, " + along, Several: withValues("descending")},
		{Schema: "argsort(Tensor self, " + along, Compose: places},
		{Schema: "argsort.stable(Tensor self, *, bool stable, " + along, Compose: places},
		{Schema: "topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)", Several: withValues("largest")},
		{Schema: "kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False)", Several: func(c *call) []*tensor {
			c.count("k", 1)
			place := c.ranked(false)
			if place.rank() > 0 {
				place = place.narrow(c.integer("dim"), -1, 1)
			}
			return c.chosen(place)
		}},
		{Schema: "median.dim(Tensor self, int dim, bool keepdim=False)", Several: func(c *call) []*tensor {
			x, dim := c.self().atLeast1D(), c.integer("dim")
			c.candidates()
			middle := x.do("argsort", dim).narrow(dim, (x.Dims[wrapDim(dim, x.Type)]-1)/2, 1)
			place := x.ne(x).do("any.dim", dim, true).where(x.do("argmax", dim, true), middle)
			return c.chosen(place.reshape(place.Dims[:c.self().rank()]))
		}},
		{Schema: "median(Tensor self)", Lower: func(c *call) value {
			x, _ := c.candidates()
			x = x.flat()
			half := (x.Dims[0] - 1) / 2
			middle, greatest := x.gather(0, x.order(0, half+1, false).slice(0, &half, 1, 1)).reshape(nil), x.reduce(ir.ReduceMax, []int{0}, false)
			return greatest.isNaN().choose(greatest.to(x.DType), middle)
		}, Grads: []formula{wrt("self", "self result", func(g *tensor, s *saved) *tensor {
			x := s.tensor("self")
			chosen := x.eq(s.tensor("result")).or(x.ne(x))
			return g.div(chosen.do("sum")).mul(chosen)
		})}},
		search, search.variant(".Tensor", ".Scalar", "Tensor self", "Scalar self"), bucketize,
	}...)
}

// search finds where self's elements belong in a sorted argument, a bit of the answer at a time.
func (c *call) search(name string) value {
	sorted, dims := c.value(name), []int(nil)
	needRank(name, sorted.Type, 1, ir.MaxRank)
	d := promote(sorted.DType, or(&c.arguments, "self", number{}).dtype())
	if !c.isNumber("self") {
		dims, d = c.tensor("self").Dims, promote(d, c.tensor("self").DType)
	}
	last := len(sorted.Dims) - 1
	if c.has("sorter") {
		needShape("the sorter", c.tensor("sorter").Type, sorted.Dims)
		c.checkIndexes("sorter", c.wholeNumbers("sorter"), 0, sorted.Dims[last])
		sorted = sorted.gather(last, c.indexes("sorter"))
	}
	x, length := c.operand("self", d, dims), sorted.Dims[last]
	if last == 0 {
		x = x.flat()
	} else if len(dims) != last+1 || !slices.Equal(dims[:last], sorted.Dims[:last]) {
		fail("%v and %v differ in more than their last dimension", sorted.Type, x.Type)
	}
	right, passed := c.choice("side", "left", "right") == "right" || c.flag("right"), c.constant(0, ir.Int64, x.Dims)
	for bit := bits.Len(uint(length)) - 1; bit >= 0; bit-- {
		further := passed.add(passed.integer(1 << bit))
		bound := sorted.gather(last, further.plus(-1)).to(d)
		stops := x.le(bound)
		if right {
			stops = x.lt(bound)
		}
		passed = stops.or(passed.integer(length).lt(further)).choose(passed, further)
	}
	if passed = passed.reshape(dims); c.flag("out_int32") {
		return passed.to(ir.Int32)
	}
	return passed
}

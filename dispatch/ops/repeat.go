package ops

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// repeatDim puts count copies of dimension dim side by side: of the whole, or with
// after set, of each element.
func repeatDim(t Tensor, dim, count int, after bool) Tensor {
	at := dim
	if after {
		at++
	}
	shape.Product(t.Dims[dim], count)
	x := t.Unsqueeze(at)
	return x.Expand(shape.Resized(x.Dims, at, count)).MergeDims(dim, dim+2)
}

func repeatOps() []Op {
	tile := func(c *Call) Tensor {
		x, counts := c.Self(), c.Args[1].([]int)
		if len(counts) < x.Rank() && c.Op.Name == "repeat" {
			fault.Fail("%v is not a count for each dimension of %v", counts, x.Type)
		}
		for x.Rank() < len(counts) {
			x = x.Unsqueeze(0)
		}
		for i, count := range counts {
			x = repeatDim(x, x.Rank()-len(counts)+i, count, false)
		}
		return x
	}
	interleaved := func(c *Call) Tensor {
		x := c.Self()
		if !c.Has("dim") {
			x = x.Flatten()
		}
		dim := shape.WrapBelow(c.IntOr("dim", 0), x.Rank(), x.Type)
		if count, even := c.Get("repeats").(int); even {
			return repeatDim(x, dim, count, true)
		}
		counts := c.Tensor("repeats")
		need.Expands("repeats", counts.Type, x.Dims[dim:dim+1])
		return x.IndexSelect(dim, counts.Expand(x.Dims[dim:dim+1]).Call("repeat_interleave.Tensor", core.Keywords{"output_size": c.Get("output_size")}))
	}
	const size = "*, int? output_size=None)"
	return []Op{
		{Schema: "repeat(Tensor self, int[] repeats)", Compose: tile}, {Schema: "tile(Tensor self, int[] dims)", Compose: tile},
		{Schema: "repeat_interleave.self_int(Tensor self, int repeats, int? dim=None, " + size, Compose: interleaved},
		{Schema: "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, " + size, Compose: interleaved},
		{Schema: "repeat_interleave.Tensor(Tensor repeats, " + size, Compose: func(c *Call) Tensor {
			counts, total := c.Self(), c.IntOr("output_size", 0)
			need.Rank("repeats", counts.Type, 1, 1)
			if loweredIndices(c, "repeats"); !c.Has("output_size") {
				for _, count := range core.ToHost[int64](counts) {
					total = shape.Product(total+shape.Product(int(count), 1), 1)
				}
			} else {
				x := loweredIndices(c, "repeats")
				sum := x.Reduce(ir.ReduceSum, []int{0}, false)
				c.Require(x.Lt(0).Not(), "repeats holds a negative number")
				c.Require(sum.Eq(sum.Integer(total)), "output_size is not the sum of repeats")
			}
			return counts.CumSum(0).Call("searchsorted.Tensor", c.Arange(total).Stored(), core.Keywords{"right": true}).To(counts.DType)
		}},
	}
}

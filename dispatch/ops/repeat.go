package ops

// This file has the ops that repeat a whole tensor, or each of its elements. An even repeat is an
// expand and a reshape. An uneven one gathers, and has to read its counts on the host unless it is
// told their sum.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func repeatOps() []Op {
	return []Op{
		{
			Schema: "repeat(Tensor self, int[] repeats)",
			Compose: func(c *Call) Tensor {
				x, counts := c.Self(), c.Ints("repeats")
				if len(counts) < x.Rank() {
					fault.Fail("%v is not a count for each dimension of %v", counts, x.Type)
				}
				return tileLastDims(x, counts)
			},
		},
		{
			Schema:  "tile(Tensor self, int[] dims)",
			Compose: func(c *Call) Tensor { return tileLastDims(c.Self(), c.Ints("dims")) },
		},
		{
			Schema: "repeat_interleave.self_int(Tensor self, int repeats, int? dim=None, *, int? output_size=None)",
			Compose: func(c *Call) Tensor {
				x, dim := interleavedDim(c)
				return repeatDim(x, dim, dim+1, c.Int("repeats"))
			},
		},
		{
			Schema: "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, int? output_size=None)",
			Compose: func(c *Call) Tensor {
				x, dim := interleavedDim(c)
				counts, length := c.Tensor("repeats"), x.Dims[dim:dim+1]
				need.Expands("repeats", counts.Type, length)
				return x.IndexSelect(dim, repeatedIndices(counts.Expand(length), c.Get("output_size")))
			},
		},
		{
			Schema: "repeat_interleave.Tensor(Tensor repeats, *, int? output_size=None)",
			Compose: func(c *Call) Tensor {
				counts := c.Self()
				need.Rank("repeats", counts.Type, 1, 1)
				total := sumOfRepeats(c)
				return counts.CumSum(0).SearchSortedRight(c.Arange(total).Stored()).To(counts.DType)
			},
		},
	}
}

// repeatedIndices gives each index i, counts[i] times. The size of the result is an int, or nil.
func repeatedIndices(counts Tensor, outputSize any) Tensor {
	return counts.Call("repeat_interleave.Tensor", core.Keywords{"output_size": outputSize})
}

// repeatDim makes dimension dim count times as long, by way of a new dimension. If that is at dim,
// the whole is repeated. If it is at dim + 1, each element is.
func repeatDim(x Tensor, dim, at, count int) Tensor {
	shape.Product(x.Dims[dim], count) // which refuses a count that is negative or too large
	x = x.Unsqueeze(at)
	return x.Expand(shape.Resized(x.Dims, at, count)).MergeDims(dim, dim+2)
}

func tileLastDims(x Tensor, counts []int) Tensor {
	x = withRank(x, len(counts))
	first := x.Rank() - len(counts)
	for i, count := range counts {
		x = repeatDim(x, first+i, first+i, count)
	}
	return x
}

// interleavedDim returns self and the argument dim, or self as a vector if there is none.
func interleavedDim(c *Call) (x Tensor, dim int) {
	x = c.Self()
	if !c.Has("dim") {
		x = x.Flatten()
	}
	return x, shape.WrapBelow(c.IntOr("dim", 0), x.Rank(), x.Type)
}

// sumOfRepeats waits for the argument repeats, and adds it up. If output_size is given, the device checks that instead.
func sumOfRepeats(c *Call) (total int) {
	if !c.Has("output_size") {
		for _, count := range core.ToHost[int64](indicesArgument(c, "repeats")) {
			total = checkedSize(total + checkedSize(int(count)))
		}
		return total
	}
	total = c.Int("output_size")
	counts := loweredIndices(c, "repeats")
	sum := counts.Reduce(ir.ReduceSum, []int{0}, false)
	c.Require(counts.Lt(0).Not(), "repeats holds a negative number")
	c.Require(sum.Eq(sum.Integer(total)), "output_size is not the sum of repeats")
	return total
}

// checkedSize returns n, which must be a size that a tensor can have.
func checkedSize(n int) int { return shape.Product(n, 1) }

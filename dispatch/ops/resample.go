package ops

// This file has the private op that upsampling and average pooling are composed of, and its transpose.
// Along one dimension, resample makes each result a weighted sum of a few elements. Its places and
// weights are both [tap, result]. Each of the two ops is the other's gradient, and both give the Wide dtype.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func resampleOps() []Op {
	return []Op{
		{
			Schema: core.Private + "resample(Tensor self, int dim, Tensor places, Tensor weights)",
			Lower: func(c *Call) Tensor {
				x, dim, places := c.Lowered("self"), c.Int("dim"), loweredIndices(c, "places")
				taps, results := places.Dims[0], places.Dims[1]
				x = x.Expand(append([]int{taps}, x.Dims...))
				places = places.BroadcastInDim(shape.Resized(x.Dims, dim+1, results), []int{0, dim + 1})
				return timesTapWeights(c, x.Gather(dim+1, places), 0, dim+1).Reduce(ir.ReduceSum, []int{0}, false)
			},
			Grads: []Formula{wrt("self", "places weights", func(g Tensor, s *Saved) Tensor {
				dim := s.Int("dim")
				return unsample(g, dim, s.Tensor("places"), s.Tensor("weights"), s.Type("self").Dims[dim])
			})},
		},
		{
			Schema: core.Private + "unsample(Tensor self, int dim, Tensor places, Tensor weights, int size)",
			Lower: func(c *Call) Tensor {
				x, dim, places := c.Lowered("self"), c.Int("dim"), loweredIndices(c, "places")
				withTaps := slices.Insert(slices.Clone(x.Dims), dim, places.Dims[0])
				perTap := x.BroadcastInDim(withTaps, ir.Others(len(withTaps), []int{dim}))
				updates := timesTapWeights(c, perTap, dim, dim+1).MergeDims(dim, dim+2)
				zeros := c.Constant(0, updates.DType, shape.Resized(x.Dims, dim, c.Int("size")))
				return scatter(zeros, ir.ScatterAdd, dim, places.Flatten().BroadcastInDim(updates.Dims, []int{dim}), updates)
			},
			Grads: []Formula{wrt("self", "places weights", func(g Tensor, s *Saved) Tensor {
				return resample(g, s.Int("dim"), s.Tensor("places"), s.Tensor("weights"))
			})},
		},
	}
}

func resample(x Tensor, dim int, places, weights Tensor) Tensor {
	return x.Call(core.Private+"resample", dim, places, weights)
}

// unsample gives dim the size that it had before resample.
func unsample(x Tensor, dim int, places, weights Tensor, size int) Tensor {
	return x.Call(core.Private+"unsample", dim, places, weights, size)
}

// timesTapWeights multiplies x by the argument weights. A weight of zero gives zero, even from an infinity or a NaN.
func timesTapWeights(c *Call, x Tensor, tapDim, resultDim int) Tensor {
	weights := c.Lowered("weights").BroadcastInDim(x.Dims, []int{tapDim, resultDim})
	return weights.Eq(0).Where(weights, x.Wide().Mul(weights))
}

package ops

// This file has distances and similarities between vectors. A distance is always the norm of a
// difference. The form that expands the square into a matmul is never used, whatever compute_mode says.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func distanceOps() []Op {
	return []Op{
		{
			Schema:    "cdist(Tensor x1, Tensor x2, float p=2, int? compute_mode=None)",
			Autocast:  core.ToFloat32,
			Recompute: true,
			Compose:   distancesBetween,
		},
		{
			Schema:    "_cdist_forward(Tensor x1, Tensor x2, float p=2, int? compute_mode=None)",
			Recompute: true,
			Compose:   distancesBetween,
		},
		{
			Schema:    "pdist(Tensor self, float p=2)",
			Aliases:   "_pdist_forward",
			Recompute: true,
			Compose: func(c *Call) Tensor {
				x := c.Self().WideFloat()
				need.Rank("self", x.Type, 2, 2)
				pairs := c.Context().TriuIndices(x.Dims[0], 1).To(positionDType(x.Dims[0]))
				first := x.IndexSelect(0, pairs.Select(0, 0))
				second := x.IndexSelect(0, pairs.Select(0, 1))
				return rowLengths(first.Sub(second), c.Real("p")).To(c.Self().DType)
			},
		},
		{
			Schema: "pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False)",
			Compose: func(c *Call) Tensor {
				difference := c.Self().Sub(c.Tensor("x2"))
				distance := linalgVectorNorm(difference.Wide().Add(c.Real("eps")), c.Real("p"), -1, c.Bool("keepdim"))
				return distance.To(dtype.Floating(difference.DType).Part())
			},
		},
		{
			Schema:    "cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08)",
			Recompute: true,
			Compose: func(c *Call) Tensor {
				t, dim := c.CommonType("x1", "x2"), c.Int("dim")
				unitVectors := func(x Tensor) Tensor {
					x = x.To(t.DType).WideFloat().Expand(t.Dims)
					length := vectorNorm(x, 2, dim)
					// Adding the shortfall raises a length to eps, and leaves its gradient as it was.
					shortfall := length.Detach().RSub(c.Real("eps")).Relu()
					return x.Div(length.Add(shortfall))
				}
				return unitVectors(c.Self()).Mul(unitVectors(c.Tensor("x2"))).Sum(dim).To(t.DType)
			},
		},
	}
}

// distancesBetween returns the distance from each row of x1 to each row of x2.
func distancesBetween(c *Call) Tensor {
	a, b := c.Self(), c.Tensor("x2")
	need.Rank("x1", a.Type, 2, ir.MaxRank)
	need.Rank("x2", b.Type, 2, ir.MaxRank)
	if a.Dims[a.Rank()-1] != b.Dims[b.Rank()-1] {
		fault.Fail("the points of %v and of %v differ in size", a.Type, b.Type)
	}
	return rowLengths(a.WideFloat().Unsqueeze(-2).Sub(b.WideFloat().Unsqueeze(-3)), c.Real("p")).To(a.DType)
}

// rowLengths returns the p-norm along the last dimension.
func rowLengths(x Tensor, p float64) Tensor {
	if !(p >= 0) { // A NaN fails too.
		fault.Fail("p must not be negative, and is %v", p)
	}
	if x.Dims[x.Rank()-1] == 0 {
		p = 1 // An empty row has length 0, but no maximum.
	}
	return vectorNorm(x, p, -1).Select(-1, 0)
}

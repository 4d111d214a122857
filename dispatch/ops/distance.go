package ops

import (
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func distanceOps() []Op {
	exponent := func(c *Call) float64 {
		if p := c.Real("p"); !(p >= 0) {
			fault.Fail("p must not be negative, and is %v", p)
		}
		return c.Real("p")
	}
	length := func(x Tensor, p float64) Tensor {
		if x.Dims[x.Rank()-1] == 0 {
			p = 1
		}
		return vectorNorm(x, p, -1).Select(-1, 0)
	}
	return []Op{{
		Schema: "cdist(Tensor x1, Tensor x2, float p=2, int? compute_mode=None)", Aliases: "_cdist_forward", Recompute: true,
		Compose: func(c *Call) Tensor {
			a, b := c.Self(), c.Tensor("x2")
			need.Rank("x1", a.Type, 2, ir.MaxRank)
			need.Rank("x2", b.Type, 2, ir.MaxRank)
			if a.Dims[a.Rank()-1] != b.Dims[b.Rank()-1] {
				fault.Fail("the points of %v and of %v differ in size", a.Type, b.Type)
			}
			return length(a.WideFloat().Unsqueeze(-2).Sub(b.WideFloat().Unsqueeze(-3)), exponent(c)).To(a.DType)
		},
	}, {
		Schema: "pdist(Tensor self, float p=2)", Aliases: "_pdist_forward", Recompute: true,
		Compose: func(c *Call) Tensor {
			x := c.Self().WideFloat()
			need.Rank("self", x.Type, 2, 2)
			pairs := c.Context().Call("triu_indices", x.Dims[0], x.Dims[0], 1)
			return length(x.IndexSelect(0, pairs.Select(0, 0)).Sub(x.IndexSelect(0, pairs.Select(0, 1))), exponent(c)).To(c.Self().DType)
		},
	}, {
		Schema: "pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False)",
		Compose: func(c *Call) Tensor {
			apart := c.Self().Sub(c.Tensor("x2"))
			return apart.Wide().Add(c.Real("eps")).Call("linalg_vector_norm", c.Real("p"), -1, c.Bool("keepdim")).To(dtype.Floating(apart.DType).Part())
		},
	}, {
		Schema: "cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08)", Recompute: true,
		Compose: func(c *Call) Tensor {
			t, dim := c.CommonType("x1", "x2"), c.Int("dim")
			unit := func(x Tensor) Tensor {
				x = x.To(t.DType).WideFloat().Expand(t.Dims)
				size := vectorNorm(x, 2, dim)
				return x.Div(size.Add(size.Detach().RSub(c.Real("eps")).Relu()))
			}
			return unit(c.Self()).Mul(unit(c.Tensor("x2"))).Sum(dim).To(t.DType)
		},
	}}
}

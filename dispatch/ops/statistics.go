package ops

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func statisticOps() (all []Op) {
	for _, name := range []string{"var", "std", "var_mean", "std_mean"} {
		for _, overload := range []string{
			"(Tensor self, bool unbiased=True)", ".dim(Tensor self, int[]? dim, bool unbiased=True, bool keepdim=False)",
			".correction(Tensor self, int[]? dim=None, *, Scalar? correction=None, bool keepdim=False)",
		} {
			all = append(all, Op{Schema: name + overload, Recompute: true, Several: func(c *Call) []Tensor {
				return varianceAndMean(c, name[0] == 's')[:1+len(name)/8]
			}})
		}
	}
	norm := Op{Schema: "norm.Scalar(Tensor self, Scalar p=2)", Recompute: true, Compose: func(c *Call) Tensor { return normOf(c, c.RealOr("p", 2)) }}
	return append(all, norm, variant(norm, ".Scalar(Tensor self, Scalar p=2", ".ScalarOpt_dim(Tensor self, Scalar? p, int[] dim, bool keepdim=False"), Op{
		Schema: "linalg_vector_norm(Tensor self, Scalar ord=2, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)", Recompute: true,
		Compose: func(c *Call) Tensor { return normOf(c, c.Real("ord")) },
	}, Op{
		Schema: "logsumexp(Tensor self, int[] dim, bool keepdim=False)",
		Lower: func(c *Call) Tensor {
			x := c.Lowered("self")
			d, dims := dtype.RealFloating(x.DType), c.ReducedDims(x.Type)
			x = x.To(d).Wide()
			shift := x.Reduce(ir.ReduceMax, dims, true)
			shift = shift.IsInf().Where(0, shift)
			sum := x.Sub(shift).Exp().Reduce(ir.ReduceSum, dims, c.Bool("keepdim"))
			return sum.Log().Add(shift.Reshape(sum.Dims)).To(d)
		},
		Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
			x := s.Like(g.Wide(), "self")
			return unreduced(s, g.Wide()).Mul(x.Sub(x.LogSumExp(s.Ints("dim"), true)).Exp())
		})},
	})
}

// varianceAndMean returns the variance, or its root, and the mean.
func varianceAndMean(c *Call, root bool) []Tensor {
	self, correction := c.Self(), c.RealOr("correction", 1)
	if need.FloatOrComplex(self.Type); c.Has("unbiased") && !c.Bool("unbiased") {
		correction = 0
	}
	x, dims := self.Wide(), c.ReducedDims(self.Type)
	mean := x.MeanKeepDims(dims...)
	result := squaredSize(x.Sub(mean)).SumKeepDims(dims...).Div(max(float64(ir.Count(ir.Pick(x.Dims, dims)))-correction, 0))
	if root {
		result = rootOf(result, 2)
	}
	return []Tensor{dropReduced(&c.Arguments, result, dims).To(self.DType.Part()), dropReduced(&c.Arguments, mean, dims).To(self.DType)}
}

func squaredSize(x Tensor) Tensor {
	if x.DType.IsComplex() {
		return x.Real().Square().Add(x.Imag().Square())
	}
	return x.Square()
}

// rootOf takes a root whose gradient at 0 is 0.
func rootOf(x Tensor, p float64) Tensor {
	zero := x.Eq(0)
	return zero.Where(math.Pow(0, 1/p), zero.Where(1, x).Pow(1/p))
}

func normOf(c *Call, p float64) Tensor {
	x := c.Self()
	need.FloatOrComplex(x.Type)
	x = x.To(c.DTypeOr(x.DType))
	dims := c.ReducedDims(x.Type)
	return dropReduced(&c.Arguments, vectorNorm(x.Wide(), p, dims...), dims).To(x.DType.Part())
}

// vectorNorm keeps dims.
func vectorNorm(x Tensor, p float64, dims ...int) Tensor {
	switch {
	case p == 2:
		return rootOf(squaredSize(x).SumKeepDims(dims...), 2)
	case p == 0:
		return x.Abs().Sign().SumKeepDims(dims...)
	case p == 1 || len(dims) == 0:
		return x.Abs().SumKeepDims(dims...)
	case math.IsInf(p, 1):
		return x.Abs().Amax(dims, true)
	case math.IsInf(p, -1):
		return x.Abs().Amin(dims, true)
	}
	return rootOf(rootOf(x.Abs(), 1/p).SumKeepDims(dims...), p)
}

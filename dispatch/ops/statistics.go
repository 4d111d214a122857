package ops

// This file has variances, norms and logsumexp. The variances and norms are compositions in the Wide
// dtype. They save only their input, and recompute the rest during the backward pass.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func statisticOps() []Op {
	varianceAndMean := func(c *Call) []Tensor { return dispersionAndMean(c, false) }
	deviationAndMean := func(c *Call) []Tensor { return dispersionAndMean(c, true) }
	return slices.Concat(
		dispersionOps("var", func(c *Call) []Tensor { return varianceAndMean(c)[:1] }),
		dispersionOps("std", func(c *Call) []Tensor { return deviationAndMean(c)[:1] }),
		dispersionOps("var_mean", varianceAndMean),
		dispersionOps("std_mean", deviationAndMean),
		vectorNormOps(),
		[]Op{logSumExpOp()},
	)
}

// dispersionOps are the three overloads that ATen gives to a variance or a standard deviation.
func dispersionOps(name string, several func(*Call) []Tensor) []Op {
	o := Op{
		Schema:    name + "(Tensor self, bool unbiased=True)",
		Recompute: true,
		Several:   several,
	}
	return []Op{
		o,
		withSchema(o, name+".dim(Tensor self, int[]? dim, bool unbiased=True, bool keepdim=False)"),
		withSchema(o, name+".correction(Tensor self, int[]? dim=None, *, Scalar? correction=None, bool keepdim=False)"),
	}
}

// dispersionAndMean returns self's variance, or the root of that, and then its mean.
func dispersionAndMean(c *Call, takeRoot bool) []Tensor {
	self, correction := c.Self(), c.RealOr("correction", 1)
	need.FloatOrComplex(self.Type)
	if c.Has("unbiased") && !c.Bool("unbiased") {
		correction = 0
	}
	x, dims := self.Wide(), c.ReducedDims(self.Type)
	degreesOfFreedom := max(float64(countOver(x.Type, dims))-correction, 0)
	mean := x.MeanKeepDims(dims...)
	dispersion := squaredMagnitude(x.Sub(mean)).SumKeepDims(dims...).Div(degreesOfFreedom)
	if takeRoot {
		dispersion = safeRoot(dispersion, 2)
	}
	return []Tensor{dropReduced(c, dispersion, dims).To(self.DType.Part()), dropReduced(c, mean, dims).To(self.DType)}
}

func squaredMagnitude(x Tensor) Tensor {
	if x.DType.IsComplex() {
		return x.Real().Square().Add(x.Imag().Square())
	}
	return x.Square()
}

// safeRoot returns the pth root of x, with a gradient of 0 where x is 0.
func safeRoot(x Tensor, p float64) Tensor {
	atZero := x.Eq(0)
	return atZero.Where(math.Pow(0, 1/p), atZero.Where(1, x).Pow(1/p))
}

func vectorNormOps() []Op {
	norm := Op{
		Schema:    "norm.Scalar(Tensor self, Scalar p=2)",
		Recompute: true,
		Compose:   func(c *Call) Tensor { return normOfSelf(c, c.RealOr("p", 2)) },
	}
	return []Op{
		norm,
		withSchema(norm, "norm.ScalarOpt_dim(Tensor self, Scalar? p, int[] dim, bool keepdim=False)"),
		{
			Schema:    "linalg_vector_norm(Tensor self, Scalar ord=2, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)",
			Recompute: true,
			Compose:   func(c *Call) Tensor { return normOfSelf(c, c.Real("ord")) },
		},
	}
}

func linalgVectorNorm(x Tensor, p core.Operand, dim int, keepDims bool) Tensor {
	return x.Call("linalg_vector_norm", p, dim, keepDims)
}

func normOfSelf(c *Call, p float64) Tensor {
	x := c.Self()
	need.FloatOrComplex(x.Type)
	x = x.To(c.DTypeOr(x.DType))
	dims := c.ReducedDims(x.Type)
	return dropReduced(c, vectorNorm(x.Wide(), p, dims...), dims).To(x.DType.Part())
}

// vectorNorm returns the p-norm of x over dims, which it keeps with size 1.
func vectorNorm(x Tensor, p float64, dims ...int) Tensor {
	switch {
	case p == 2:
		return safeRoot(squaredMagnitude(x).SumKeepDims(dims...), 2)
	case p == 0:
		return x.Abs().Sign().SumKeepDims(dims...)
	case p == 1 || len(dims) == 0:
		return x.Abs().SumKeepDims(dims...)
	case math.IsInf(p, 1):
		return x.Abs().Amax(dims, true)
	case math.IsInf(p, -1):
		return x.Abs().Amin(dims, true)
	}
	powers := safeRoot(x.Abs(), 1/p)
	return safeRoot(powers.SumKeepDims(dims...), p)
}

func logSumExpOp() Op {
	return Op{
		Schema: "logsumexp(Tensor self, int[] dim, bool keepdim=False)",
		Lower: func(c *Call) Tensor {
			x := c.Lowered("self")
			d, dims := dtype.RealFloating(x.DType), c.ReducedDims(x.Type)
			x = x.To(d).Wide()
			greatest := x.Reduce(ir.ReduceMax, dims, true)
			shift := greatest.IsInf().Where(0, greatest) // Subtracting an infinity would give a NaN.
			sum := x.Sub(shift).Exp().Reduce(ir.ReduceSum, dims, c.Bool("keepdim"))
			return sum.Log().Add(shift.Reshape(sum.Dims)).To(d)
		},
		Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
			x := s.Like(g.Wide(), "self")
			return restoreReduced(s, g.Wide()).Mul(x.Sub(x.LogSumExp(s.Ints("dim"), true)).Exp())
		})},
	}
}

package ops

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/internal/ir"
)

func unaryOps() []Op {
	flat := wrt("self", "", zeroGrad)
	logarithm := func(name string, base float64) Op {
		return unary(name, dtype.Floating, func(x Tensor) Tensor { return x.Log().Div(x.Constant(math.Log(base))) },
			gradFrom("self", func(g, x Tensor) Tensor { return g.Div(x.Mul(math.Log(base))) }))
	}
	scaled := func(name string, factor float64) Op {
		return unary(name, dtype.RealFloating, func(x Tensor) Tensor { return x.Mul(factor) }, scaledBy(factor))
	}
	return slices.Concat(trigonometricOps(), []Op{
		withAliases(unary("neg", dtype.Numeric, Tensor.Neg, wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.Neg() })), "negative"),
		{
			Schema: "abs(Tensor self)", InPlace: true, Aliases: "absolute",
			Lower: func(c *Call) Tensor {
				x := c.Lowered("self")
				return x.Wide().Abs().To(dtype.Numeric(x.DType).Part())
			},
			Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Tensor("self").Sgn()) })},
		},
		unary("sign", dtype.Any, sign, flat),
		unary("sgn", dtype.Any, func(x Tensor) Tensor {
			if x.DType.IsComplex() {
				return x.Not().Where(x, x.Div(x.Abs().To(x.DType)))
			}
			return sign(x)
		}, wrt("self", "self result", func(g Tensor, s *Saved) Tensor {
			if x := s.Tensor("self"); x.DType.IsComplex() {
				return x.Eq(0).Where(0, g.Sub(s.Tensor("result").Conj().Square().Mul(g.Conj())).Div(x.Abs().Mul(2)))
			}
			return zeroGrad(g, s)
		})),
		unary("sqrt", dtype.Floating, Tensor.Sqrt, gradFrom("result", func(g, y Tensor) Tensor { return g.Div(y.Mul(2)) })),
		unary("rsqrt", dtype.Floating, func(x Tensor) Tensor { return x.Sqrt().Reciprocal() },
			gradFrom("result", func(g, y Tensor) Tensor { return g.Mul(-0.5).Mul(y.Pow(3)) })),
		unary("reciprocal", dtype.Floating, Tensor.Reciprocal, gradFrom("result", func(g, y Tensor) Tensor { return g.Neg().Mul(y.Square()) })),
		{Schema: "square(Tensor self)", InPlace: true, Compose: func(c *Call) Tensor { return c.Self().Square() }},
		unary("exp", dtype.Floating, Tensor.Exp, gradFrom("result", func(g, y Tensor) Tensor { return g.Mul(y) })),
		unary("exp2", dtype.Floating, func(x Tensor) Tensor { return x.Constant(2).Pow(x) },
			gradFrom("result", func(g, y Tensor) Tensor { return g.Mul(y).Mul(math.Ln2) })),
		unary("expm1", dtype.Floating, prim(ir.Expm1), gradFrom("result", func(g, y Tensor) Tensor { return g.Mul(y.Add(1)) })),
		unary("log", dtype.Floating, Tensor.Log, gradFrom("self", func(g, x Tensor) Tensor { return g.Div(x) })),
		logarithm("log2", 2), logarithm("log10", 10),
		unary("log1p", dtype.Floating, prim(ir.Log1p), gradFrom("self", func(g, x Tensor) Tensor { return g.Div(x.Add(1)) })),
		withAliases(unary("erf", dtype.Floating, prim(ir.Erf), gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(erfSlope(x)) })), "special_erf"),
		unary("erfc", dtype.Floating, prim(ir.Erfc), gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(erfSlope(x)).Neg() })),
		unary("erfinv", dtype.Floating, prim(ir.ErfInv), gradFrom("self", func(g, x Tensor) Tensor { return g.Div(erfSlope(x.ErfInv())) })),
		unary("floor", dtype.Numeric, ifFloat(Tensor.Floor), flat),
		unary("ceil", dtype.Numeric, ifFloat(ceil), flat),
		withAliases(unary("trunc", dtype.Numeric, ifFloat(trunc), flat), "fix"),
		unary("round", dtype.Numeric, ifFloat(prim(ir.Round)), flat),
		unary("round.decimals(Tensor self, *, int decimals)", dtype.OnlyFloat, func(x Tensor) Tensor {
			decimals := x.LoweredBy().Int("decimals")
			scale := x.Scalar(math.Pow(10, math.Abs(float64(decimals))))
			if decimals < 0 {
				return x.Div(scale).Round().Mul(scale)
			}
			return x.Mul(scale).Round().Div(scale)
		}, flat),
		unary("frac", dtype.OnlyFloat, func(x Tensor) Tensor { return x.Sub(trunc(x)) }, wrt("self", "", unchanged)),
		scaled("deg2rad", math.Pi/180), scaled("rad2deg", 180/math.Pi),
		unary("logit(Tensor self, float? eps=None)", dtype.RealFloating, func(x Tensor) Tensor {
			if eps := x.LoweredBy().RealOr("eps", -1); eps >= 0 {
				x = x.Lt(x.Scalar(eps)).Where(x.Scalar(eps), x.Minimum(x.Scalar(1-eps)))
			}
			return x.Div(x.Constant(1).Sub(x)).Log()
		}, wrt("self", "self", func(g Tensor, s *Saved) Tensor {
			x, eps, outside := s.Like(g.Wide(), "self"), s.RealOr("eps", -1), 0.0
			if eps < 0 {
				eps, outside = 0, math.NaN()
			}
			return x.Lt(eps).Or(x.Gt(1-eps)).Where(outside, g.Wide().Div(x.Mul(x.OneMinus())))
		})),
		unary("nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)", dtype.Any, nanToNum,
			gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.IsFinite()) })),
		{Schema: "positive(Tensor self)", Shares: true, Compose: func(c *Call) Tensor { return c.Self().To(dtype.Numeric(c.Self().DType)) }},
	})
}

func sign(x Tensor) Tensor {
	return x.Gt(0).To(x.DType).Sub(x.Lt(0).To(x.DType))
}

func erfSlope(x Tensor) Tensor { return x.Square().Neg().Exp().Mul(2 / math.SqrtPi) }

var greatestFloat = map[ir.DType]float64{
	ir.Float8E4M3FN: 448, ir.Float8E5M2: 57344, ir.Float16: 65504, ir.BFloat16: 0x1.fep127, ir.Float32: math.MaxFloat32, ir.Float64: math.MaxFloat64,
}

func nanToNum(x Tensor) Tensor {
	c := x.LoweredBy()
	if x.DType.IsComplex() {
		return core.Complex(nanToNum(x.Real()), nanToNum(x.Imag()))
	}
	greatest, isFloat := greatestFloat[c.Self().DType.Part()]
	if !isFloat {
		return x
	}
	bound := x.Lt(0).Where(x.Scalar(c.RealOr("neginf", -greatest)), x.Scalar(c.RealOr("posinf", greatest)))
	return x.IsNaN().Where(x.Scalar(c.Real("nan")), x.IsInf().Where(bound, x))
}

func trigonometricOps() []Op {
	// The other side of a right triangle whose hypotenuse is 1.
	leg := func(x Tensor) Tensor { return x.Constant(1).Sub(x).Mul(x.Add(1)).Sqrt() }
	// Past this, a square would overflow, and a 1 beside it is lost.
	huge := func(x, otherwise Tensor) Tensor {
		return x.Constant(1e10).Lt(x).Where(x.Log().Add(math.Ln2), otherwise)
	}
	return []Op{
		unary("sin", dtype.Floating, prim(ir.Sin), gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.Cos()) })),
		unary("cos", dtype.Floating, prim(ir.Cos), gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.Sin().Neg()) })),
		unary("tan", dtype.Floating, prim(ir.Tan), gradFrom("result", func(g, y Tensor) Tensor { return g.Mul(y.Square().Add(1)) })),
		withAliases(unary("asin", dtype.RealFloating, func(x Tensor) Tensor { return x.Atan2(leg(x)) },
			gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.Square().OneMinus().Rsqrt()) })), "arcsin"),
		withAliases(unary("acos", dtype.RealFloating, func(x Tensor) Tensor { return leg(x).Atan2(x) },
			gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.Square().OneMinus().Rsqrt().Neg()) })), "arccos"),
		withAliases(unary("atan", dtype.RealFloating, func(x Tensor) Tensor { return x.Atan2(x.Constant(1)) },
			gradFrom("self", func(g, x Tensor) Tensor { return g.Div(x.Square().Add(1)) })), "arctan"),
		unary("sinh", dtype.RealFloating, Tensor.Sinh, gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.Cosh()) })),
		unary("cosh", dtype.RealFloating, Tensor.Cosh, gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.Sinh()) })),
		withAliases(unary("asinh", dtype.RealFloating, func(x Tensor) Tensor {
			a, square := x.Abs(), x.Mul(x)
			return huge(a, a.Add(square.Div(square.Add(1).Sqrt().Add(1))).Log1p()).SignedLike(x)
		}, gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.Square().Add(1).Rsqrt()) })), "arcsinh"),
		withAliases(unary("acosh", dtype.RealFloating, func(x Tensor) Tensor {
			over := x.Add(-1)
			return huge(x, over.Add(over.Sqrt().Mul(x.Add(1).Sqrt())).Log1p())
		}, gradFrom("self", func(g, x Tensor) Tensor { return g.Mul(x.Square().Sub(1).Rsqrt()) })), "arccosh"),
		withAliases(unary("atanh", dtype.RealFloating, func(x Tensor) Tensor { return x.Log1p().Sub(x.Neg().Log1p()).Mul(0.5) },
			gradFrom("self", func(g, x Tensor) Tensor { return g.Div(x.Square().OneMinus()) })), "arctanh"),
		unary("sinc", dtype.Floating, func(x Tensor) Tensor {
			angle := x.Mul(math.Pi)
			return x.Not().Where(x.Constant(1), angle.Sin().Div(angle))
		}, gradFrom("self", func(g, x Tensor) Tensor {
			zero := x.Eq(0) // where the slope is 0, and its own is −π²/3
			safe := zero.Where(1, x)
			return g.Mul(zero.Where(x.Mul(-math.Pi*math.Pi/3), safe.Mul(math.Pi).Cos().Sub(safe.Sinc()).Div(safe)))
		})),
	}
}

package ops

// This file has the functions of one element: signs, powers, logarithms and rounding. The trigonometric
// ones are in trigonometry.go. In each entry x is self, y is the result and g is its cotangent.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/internal/ir"
)

func unaryOps() []Op {
	return slices.Concat(signOps(), exponentialOps(), roundingOps(), trigonometricOps(), hyperbolicOps())
}

func signOps() []Op {
	return []Op{
		{
			Schema:  "positive(Tensor self)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Self().To(dtype.Numeric(c.Self().DType)) },
		},
		unary{
			Schema:  "neg(Tensor self)",
			Aliases: "negative",
			InPlace: true,
			DType:   dtype.Numeric,
			Lower:   Tensor.Neg,
			Grads:   []Formula{wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.Neg() })},
		}.op(),
		{
			Schema:  "abs(Tensor self)",
			Aliases: "absolute",
			InPlace: true,
			Lower: func(c *Call) Tensor {
				x := c.Lowered("self")
				return x.Wide().Abs().To(dtype.Numeric(x.DType).Part())
			},
			Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Tensor("self").Sgn()) })},
		},
		unary{
			Schema:            "sign(Tensor self)",
			InPlace:           true,
			DType:             dtype.Any,
			Lower:             sign,
			PiecewiseConstant: true,
		}.op(),
		unary{
			Schema:  "sgn(Tensor self)",
			InPlace: true,
			DType:   dtype.Any,
			Lower: func(x Tensor) Tensor {
				if !x.DType.IsComplex() {
					return sign(x)
				}
				return x.Eq(0).Where(x, x.Div(x.Abs().To(x.DType)))
			},
			Grads: []Formula{wrt("self", "self result", func(g Tensor, s *Saved) Tensor {
				x := s.Tensor("self")
				if !x.DType.IsComplex() {
					return zeroGrad(g, s)
				}
				return x.Eq(0).Where(0, g.Sub(s.Tensor("result").Conj().Square().Mul(g.Conj())).Div(x.Abs().Mul(2)))
			})},
		}.op(),
	}
}

func sign(x Tensor) Tensor { return x.Gt(0).To(x.DType).Sub(x.Lt(0).To(x.DType)) }

func exponentialOps() []Op {
	return []Op{
		unary{
			Schema:         "sqrt(Tensor self)",
			InPlace:        true,
			DType:          dtype.Floating,
			Lower:          Tensor.Sqrt,
			GradFromResult: func(g, y Tensor) Tensor { return g.Div(y.Mul(2)) },
		}.op(),
		unary{
			Schema:         "rsqrt(Tensor self)",
			InPlace:        true,
			DType:          dtype.Floating,
			Lower:          Tensor.Rsqrt,
			GradFromResult: func(g, y Tensor) Tensor { return g.Mul(-0.5).Mul(y.Pow(3)) },
		}.op(),
		unary{
			Schema:         "reciprocal(Tensor self)",
			InPlace:        true,
			DType:          dtype.Floating,
			Lower:          Tensor.Reciprocal,
			GradFromResult: func(g, y Tensor) Tensor { return g.Neg().Mul(y.Square()) },
		}.op(),
		{
			Schema:  "square(Tensor self)",
			InPlace: true,
			Compose: func(c *Call) Tensor { return c.Self().Square() },
		},
		unary{
			Schema:         "exp(Tensor self)",
			InPlace:        true,
			DType:          dtype.Floating,
			Lower:          Tensor.Exp,
			GradFromResult: func(g, y Tensor) Tensor { return g.Mul(y) },
		}.op(),
		unary{
			Schema:         "exp2(Tensor self)",
			InPlace:        true,
			DType:          dtype.Floating,
			Lower:          func(x Tensor) Tensor { return x.Constant(2).Pow(x) },
			GradFromResult: func(g, y Tensor) Tensor { return g.Mul(y).Mul(math.Ln2) },
		}.op(),
		unary{
			Schema:         "expm1(Tensor self)",
			InPlace:        true,
			DType:          dtype.Floating,
			Lower:          Tensor.Expm1,
			GradFromResult: func(g, y Tensor) Tensor { return g.Mul(y.Add(1)) },
		}.op(),
		unary{
			Schema:  "log(Tensor self)",
			InPlace: true,
			DType:   dtype.Floating,
			Lower:   Tensor.Log,
			Grad:    func(g, x Tensor) Tensor { return g.Div(x) },
		}.op(),
		logarithmOp("log2(Tensor self)", 2),
		logarithmOp("log10(Tensor self)", 10),
		unary{
			Schema:  "log1p(Tensor self)",
			InPlace: true,
			DType:   dtype.Floating,
			Lower:   Tensor.Log1p,
			Grad:    func(g, x Tensor) Tensor { return g.Div(x.Add(1)) },
		}.op(),
		unary{
			Schema:  "logit(Tensor self, float? eps=None)",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower: func(x Tensor) Tensor {
				if eps := x.LoweredBy().RealOr("eps", -1); eps >= 0 {
					x = x.Lt(x.Scalar(eps)).Where(x.Scalar(eps), x.Minimum(x.Scalar(1-eps)))
				}
				return x.Div(x.OneMinus()).Log()
			},
			Grads: []Formula{wrt("self", "self", logitGrad)},
		}.op(),
		unary{
			Schema:  "erf(Tensor self)",
			Aliases: "special_erf",
			InPlace: true,
			DType:   dtype.Floating,
			Lower:   Tensor.Erf,
			Grad:    func(g, x Tensor) Tensor { return g.Mul(erfDerivative(x)) },
		}.op(),
		unary{
			Schema:  "erfc(Tensor self)",
			InPlace: true,
			DType:   dtype.Floating,
			Lower:   Tensor.Erfc,
			Grad:    func(g, x Tensor) Tensor { return g.Mul(erfDerivative(x)).Neg() },
		}.op(),
		unary{
			Schema:  "erfinv(Tensor self)",
			InPlace: true,
			DType:   dtype.Floating,
			Lower:   Tensor.ErfInv,
			Grad:    func(g, x Tensor) Tensor { return g.Div(erfDerivative(x.ErfInv())) },
		}.op(),
	}
}

func logarithmOp(schema string, base float64) Op {
	return unary{
		Schema:  schema,
		InPlace: true,
		DType:   dtype.Floating,
		Lower:   func(x Tensor) Tensor { return x.Log().Div(math.Log(base)) },
		Grad:    func(g, x Tensor) Tensor { return g.Div(x.Mul(math.Log(base))) },
	}.op()
}

// logitGrad is zero where eps has clamped x. Without eps, it is a NaN where x is outside 0 to 1.
func logitGrad(g Tensor, s *Saved) Tensor {
	x := s.Like(g.Wide(), "self")
	eps, outside := s.RealOr("eps", -1), 0.0
	if eps < 0 {
		eps, outside = 0, math.NaN()
	}
	return x.Lt(eps).Or(x.Gt(1-eps)).Where(outside, g.Wide().Div(x.Mul(x.OneMinus())))
}

func erfDerivative(x Tensor) Tensor { return x.Square().Neg().Exp().Mul(2 / math.SqrtPi) }

func roundingOps() []Op {
	return []Op{
		unary{
			Schema:            "floor(Tensor self)",
			InPlace:           true,
			DType:             dtype.Numeric,
			Lower:             unlessInteger(Tensor.Floor),
			PiecewiseConstant: true,
		}.op(),
		unary{
			Schema:            "ceil(Tensor self)",
			InPlace:           true,
			DType:             dtype.Numeric,
			Lower:             unlessInteger(ceil),
			PiecewiseConstant: true,
		}.op(),
		unary{
			Schema:            "trunc(Tensor self)",
			Aliases:           "fix",
			InPlace:           true,
			DType:             dtype.Numeric,
			Lower:             unlessInteger(trunc),
			PiecewiseConstant: true,
		}.op(),
		unary{
			Schema:            "round(Tensor self)",
			InPlace:           true,
			DType:             dtype.Numeric,
			Lower:             unlessInteger(Tensor.Round),
			PiecewiseConstant: true,
		}.op(),
		unary{
			Schema:  "round.decimals(Tensor self, *, int decimals)",
			InPlace: true,
			DType:   dtype.OnlyFloat,
			Lower: func(x Tensor) Tensor {
				decimals := x.LoweredBy().Int("decimals")
				scale := x.Scalar(math.Pow(10, math.Abs(float64(decimals))))
				if decimals < 0 {
					return x.Div(scale).Round().Mul(scale)
				}
				return x.Mul(scale).Round().Div(scale)
			},
			PiecewiseConstant: true,
		}.op(),
		unary{
			Schema:  "frac(Tensor self)",
			InPlace: true,
			DType:   dtype.OnlyFloat,
			Lower:   func(x Tensor) Tensor { return x.Sub(trunc(x)) },
			Grads:   []Formula{wrt("self", "", unchanged)},
		}.op(),
		unary{
			Schema:  "nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)",
			InPlace: true,
			DType:   dtype.Any,
			Lower:   nanToNum,
			Grad:    func(g, x Tensor) Tensor { return g.Mul(x.IsFinite()) },
		}.op(),
	}
}

// unlessInteger makes a rounding leave integers alone.
func unlessInteger(round func(x Tensor) Tensor) func(x Tensor) Tensor {
	return func(x Tensor) Tensor {
		if x.DType.IsInt() {
			return x
		}
		return round(x)
	}
}

func ceil(x Tensor) Tensor  { return x.Neg().Floor().Neg() }
func trunc(x Tensor) Tensor { return x.Lt(0).Where(ceil(x), x.Floor()) }

// greatestFloat has the greatest finite number of each floating-point dtype.
var greatestFloat = map[ir.DType]float64{
	ir.Float8E4M3FN: 448,
	ir.Float8E5M2:   57344,
	ir.Float16:      65504,
	ir.BFloat16:     0x1.fep127,
	ir.Float32:      math.MaxFloat32,
	ir.Float64:      math.MaxFloat64,
}

func nanToNum(x Tensor) Tensor {
	if x.DType.IsComplex() {
		return core.Complex(nanToNum(x.Real()), nanToNum(x.Imag()))
	}
	c := x.LoweredBy()
	greatest, isFloat := greatestFloat[c.Self().DType.Part()]
	if !isFloat {
		return x
	}
	bound := x.Lt(0).Where(x.Scalar(c.RealOr("neginf", -greatest)), x.Scalar(c.RealOr("posinf", greatest)))
	return x.IsNaN().Where(x.Scalar(c.Real("nan")), x.IsInf().Where(bound, x))
}

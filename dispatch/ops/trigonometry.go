package ops

// This file has the trigonometric and hyperbolic functions. The inverse functions have no primitives
// of their own. They are written in atan2 and log1p, in forms that do not cancel near 0 and ±1.

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/internal/dtype"
)

func trigonometricOps() []Op {
	return []Op{
		unary{
			Schema:  "sin(Tensor self)",
			InPlace: true,
			DType:   dtype.Floating,
			Lower:   Tensor.Sin,
			Grad:    func(g, x Tensor) Tensor { return g.Mul(x.Cos()) },
		}.op(),
		unary{
			Schema:  "cos(Tensor self)",
			InPlace: true,
			DType:   dtype.Floating,
			Lower:   Tensor.Cos,
			Grad:    func(g, x Tensor) Tensor { return g.Mul(x.Sin().Neg()) },
		}.op(),
		unary{
			Schema:         "tan(Tensor self)",
			InPlace:        true,
			DType:          dtype.Floating,
			Lower:          Tensor.Tan,
			GradFromResult: func(g, y Tensor) Tensor { return g.Mul(y.Square().Add(1)) },
		}.op(),
		unary{
			Schema:  "asin(Tensor self)",
			Aliases: "arcsin",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower:   func(x Tensor) Tensor { return x.Atan2(otherLeg(x)) },
			Grad:    func(g, x Tensor) Tensor { return g.Mul(x.Square().OneMinus().Rsqrt()) },
		}.op(),
		unary{
			Schema:  "acos(Tensor self)",
			Aliases: "arccos",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower:   func(x Tensor) Tensor { return otherLeg(x).Atan2(x) },
			Grad:    func(g, x Tensor) Tensor { return g.Mul(x.Square().OneMinus().Rsqrt().Neg()) },
		}.op(),
		unary{
			Schema:  "atan(Tensor self)",
			Aliases: "arctan",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower:   func(x Tensor) Tensor { return x.Atan2(1) },
			Grad:    func(g, x Tensor) Tensor { return g.Div(x.Square().Add(1)) },
		}.op(),
		unary{
			Schema:  "sinc(Tensor self)",
			InPlace: true,
			DType:   dtype.Floating,
			Lower: func(x Tensor) Tensor {
				angle := x.Mul(math.Pi)
				return x.Eq(0).Where(x.Constant(1), angle.Sin().Div(angle))
			},
			Grad: func(g, x Tensor) Tensor {
				// At zero the derivative is 0. Writing it as −π²x/3 makes the second derivative right too.
				atZero := x.Eq(0)
				nonzero := atZero.Where(1, x)
				return g.Mul(atZero.Where(x.Mul(-math.Pi*math.Pi/3), nonzero.Mul(math.Pi).Cos().Sub(nonzero.Sinc()).Div(nonzero)))
			},
		}.op(),
		angleConversionOp("deg2rad(Tensor self)", math.Pi/180),
		angleConversionOp("rad2deg(Tensor self)", 180/math.Pi),
	}
}

// otherLeg returns √(1 − x²), the other leg of a right triangle whose hypotenuse is 1.
func otherLeg(x Tensor) Tensor { return x.OneMinus().Mul(x.Add(1)).Sqrt() }

func angleConversionOp(schema string, factor float64) Op {
	return unary{
		Schema:  schema,
		InPlace: true,
		DType:   dtype.RealFloating,
		Lower:   func(x Tensor) Tensor { return x.Mul(factor) },
		Grads:   []Formula{wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.Mul(factor) })},
	}.op()
}

// hyperbolicOps leaves out tanh, which is among the activations.
func hyperbolicOps() []Op {
	return []Op{
		unary{
			Schema:  "sinh(Tensor self)",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower:   Tensor.Sinh,
			Grad:    func(g, x Tensor) Tensor { return g.Mul(x.Cosh()) },
		}.op(),
		unary{
			Schema:  "cosh(Tensor self)",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower:   Tensor.Cosh,
			Grad:    func(g, x Tensor) Tensor { return g.Mul(x.Sinh()) },
		}.op(),
		unary{
			Schema:  "asinh(Tensor self)",
			Aliases: "arcsinh",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower: func(x Tensor) Tensor {
				size, square := x.Abs(), x.Square()
				moderate := size.Add(square.Div(square.Add(1).Sqrt().Add(1))).Log1p()
				return asymptoteIfHuge(size, moderate).SignedLike(x)
			},
			Grad: func(g, x Tensor) Tensor { return g.Mul(x.Square().Add(1).Rsqrt()) },
		}.op(),
		unary{
			Schema:  "acosh(Tensor self)",
			Aliases: "arccosh",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower: func(x Tensor) Tensor {
				excess := x.Add(-1)
				moderate := excess.Add(excess.Sqrt().Mul(x.Add(1).Sqrt())).Log1p()
				return asymptoteIfHuge(x, moderate)
			},
			Grad: func(g, x Tensor) Tensor { return g.Mul(x.Square().Sub(1).Rsqrt()) },
		}.op(),
		unary{
			Schema:  "atanh(Tensor self)",
			Aliases: "arctanh",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower:   func(x Tensor) Tensor { return x.Log1p().Sub(x.Neg().Log1p()).Mul(0.5) },
			Grad:    func(g, x Tensor) Tensor { return g.Div(x.Square().OneMinus()) },
		}.op(),
	}
}

// asymptoteIfHuge gives log 2x, which asinh and acosh both approach, where x is so large that its
// square might overflow. Elsewhere it gives moderate.
func asymptoteIfHuge(x, moderate Tensor) Tensor {
	return x.Gt(1e10).Where(x.Log().Add(math.Ln2), moderate)
}

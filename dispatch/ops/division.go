package ops

// This file has quotients and remainders. True division gives a float. The divisions that round keep
// integers as they are, and so must check for a zero divisor. The primitives round toward zero, as C
// does, and the ops that round down, as Python does, correct their results.

import (
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/internal/ir"
)

func divisionOps() []Op {
	lowerTrue := lowerBinary("self", "other", dtype.Floating, func(x, y Tensor) Tensor { return x.Div(y) })
	lowerTruncated := lowerRoundedDivision(truncDivide)
	lowerFloored := lowerRoundedDivision(floorDivide)
	quotientGrads := []Formula{wrt("self", "other", dividendGrad), wrt("other", "self other", divisorGrad)}

	divide := Op{
		Schema:       "div.Tensor(Tensor self, Tensor other)",
		Aliases:      "divide.Tensor true_divide.Tensor",
		InPlace:      true,
		TakesVarying: true,
		Lower:        lowerTrue,
		Grads:        quotientGrads,
	}
	divideWithMode := Op{
		Schema:       "div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)",
		InPlace:      true,
		TakesVarying: true,
		Lower: func(c *Call) Tensor {
			switch c.Choice("rounding_mode", "", "trunc", "floor") {
			case "trunc":
				return lowerTruncated(c)
			case "floor":
				return lowerFloored(c)
			}
			return lowerTrue(c)
		},
		Grads: quotientGrads,
	}
	remainder := Op{
		Schema:  "remainder.Tensor(Tensor self, Tensor other)",
		InPlace: true,
		Lower:   lowerRoundedDivision(floorRemainder),
		Grads:   remainderGrads("floor"),
	}
	fmod := Op{
		Schema:  "fmod.Tensor(Tensor self, Tensor other)",
		InPlace: true,
		Lower:   lowerRoundedDivision(func(x, y Tensor) Tensor { return x.Fmod(y) }),
		Grads:   remainderGrads("trunc"),
	}
	return append(withScalarVariants(divide, divideWithMode, remainder, fmod),
		notInPlace(withSchema(remainder, "remainder.Scalar_Tensor(Scalar self, Tensor other)")),
		Op{Schema: "floor_divide(Tensor self, Tensor other)", Lower: lowerFloored},
		Op{Schema: "floor_divide_.Tensor(Tensor self, Tensor other)", Lower: lowerFloored},
		Op{Schema: "floor_divide.Scalar(Tensor self, Scalar other)", InPlace: true, Lower: lowerFloored},
	)
}

func dividendGrad(g Tensor, s *Saved) Tensor {
	if s.Has("rounding_mode") {
		return zeroGrad(g, s)
	}
	return g.Div(s.Operand("other"))
}

func divisorGrad(g Tensor, s *Saved) Tensor {
	if s.Has("rounding_mode") {
		return zeroGrad(g, s)
	}
	g = g.Wide()
	y := s.Like(g, "other")
	return g.Neg().Mul(s.Like(g, "self").Div(y).Div(y))
}

// remainderGrads are the gradients of x − y·q, where q is x/y under a rounding mode.
func remainderGrads(mode string) []Formula {
	return []Formula{
		wrt("self", "", unchanged),
		gradFromBoth("other", "self", "other", func(g, x, y Tensor) Tensor { return g.Neg().Mul(x.DivRounding(y, mode)) }),
	}
}

// lowerRoundedDivision is the lowering of a quotient or a remainder whose result for integers is an integer.
func lowerRoundedDivision(f func(x, y Tensor) Tensor) func(*Call) Tensor {
	return lowerBinary("self", "other", dtype.Numeric, func(x, y Tensor) Tensor {
		if !x.DType.IsInt() {
			return f(x, y)
		}
		checkDivisor(x.LoweredBy(), "other", y.Type)
		return f(x, y).UnlessFailed(x)
	})
}

func truncDivide(x, y Tensor) Tensor {
	if x.DType.IsInt() {
		return x.Div(y)
	}
	return trunc(x.Div(y))
}

// overshoots reports where a truncated quotient, which left some remainder, is above the true one.
func overshoots(remainder, divisor Tensor) Tensor {
	return remainder.To(ir.Bool).And(remainder.Lt(0).Ne(divisor.Lt(0)))
}

// floorRemainder returns the remainder that has the sign of y.
func floorRemainder(x, y Tensor) Tensor {
	remainder := x.Fmod(y)
	return overshoots(remainder, y).Where(remainder.Add(y), remainder)
}

// floorDivide takes the remainder off first, since a float's quotient may round up to a whole number.
func floorDivide(x, y Tensor) Tensor {
	remainder := x.Fmod(y)
	quotient := x.Sub(remainder).Div(y).Sub(overshoots(remainder, y).To(x.DType))
	if x.DType.IsInt() {
		return quotient
	}
	return y.Eq(0).Where(x.Div(y), quotient.Round())
}

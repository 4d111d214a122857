package ops

// This file has sums, products and the other smooth functions of two or three operands. Their family
// also takes in division.go, power.go and clamp.go. In each entry x is self and y is other.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
)

func arithmeticOps() []Op {
	return slices.Concat(sumAndProductOps(), divisionOps(), powerOps(), clampOps(), binaryFunctionOps(), blendOps())
}

func sumAndProductOps() []Op {
	return withScalarVariants(
		binary{
			Schema:       "add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)",
			InPlace:      true,
			Numbers:      core.WrapAround,
			TakesVarying: true,
			DType:        dtype.Any,
			Lower:        func(x, y Tensor) Tensor { return x.Add(timesUnlessOne(y, "alpha")) },
			Grads:        []Formula{wrt("self", "", unchanged), wrt("other", "", timesAlpha)},
		}.op(),
		binary{
			Schema:       "sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)",
			Aliases:      "subtract.Tensor",
			InPlace:      true,
			Numbers:      core.WrapAround,
			TakesVarying: true,
			DType:        dtype.Numeric,
			Lower:        subtractScaled,
			Grads:        []Formula{wrt("self", "", unchanged), wrt("other", "", timesMinusAlpha)},
		}.op(),
		Op{
			Schema:       "rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)",
			Numbers:      core.WrapAround,
			TakesVarying: true,
			Lower:        lowerBinary("other", "self", dtype.Numeric, subtractScaled),
			Grads:        []Formula{wrt("self", "", timesMinusAlpha), wrt("other", "", unchanged)},
		},
		binary{
			Schema:       "mul.Tensor(Tensor self, Tensor other)",
			Aliases:      "multiply.Tensor",
			InPlace:      true,
			Numbers:      core.WrapAround,
			TakesVarying: true,
			DType:        dtype.Any,
			Lower:        func(x, y Tensor) Tensor { return x.Mul(y) },
			Grads: []Formula{
				wrt("self", "other", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Operand("other")) }),
				wrt("other", "self", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Operand("self")) }),
			},
		}.op(),
	)
}

func subtractScaled(x, y Tensor) Tensor { return x.Sub(timesUnlessOne(y, "alpha")) }

// timesArgument multiplies a lowered x by a Scalar argument. It does so even by 1, so that a rate
// which passes through 1 compiles nothing new.
func timesArgument(x Tensor, name string) Tensor { return x.Mul(x.Argument(name)) }

// timesUnlessOne multiplies a lowered x by a Scalar argument, unless that is always 1.
func timesUnlessOne(x Tensor, name string) Tensor {
	n := x.LoweredBy().Number(name)
	if isOne(n) && n.Varies == 0 {
		return x
	}
	if dtype.Differentiable(n.Kind) && dtype.Category(n.Kind) > dtype.Category(x.DType) {
		fault.Fail("%s must be a number that %v can hold", name, x.DType)
	}
	return timesArgument(x, name)
}

// scaledCotangent multiplies g by a Scalar argument, unless that is 1.
func scaledCotangent(g Tensor, s *Saved, name string) Tensor {
	if n := s.Number(name); !isOne(n) {
		return g.Mul(n)
	}
	return g
}

func timesAlpha(g Tensor, s *Saved) Tensor      { return scaledCotangent(g, s, "alpha") }
func timesMinusAlpha(g Tensor, s *Saved) Tensor { return timesAlpha(g, s).Neg() }

func isZero(n core.Number) bool { return n.Real == 0 && n.Imag == 0 }
func isOne(n core.Number) bool  { return n.Real == 1 && n.Imag == 0 }

func binaryFunctionOps() []Op {
	copySign := binary{
		Schema:  "copysign.Tensor(Tensor self, Tensor other)",
		InPlace: true,
		DType:   dtype.RealFloating,
		Lower:   func(x, y Tensor) Tensor { return x.Abs().SignedLike(y) },
		Grads: []Formula{
			gradFromBoth("self", "self", "result", func(g, x, result Tensor) Tensor { return g.Mul(x.Sign().Mul(result.Sign())) }),
			wrt("other", "", zeroGrad),
		},
	}.op()
	return []Op{
		copySign,
		scalarVariant(copySign),
		binary{
			Schema:  "atan2(Tensor self, Tensor other)",
			Aliases: "arctan2",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower:   func(x, y Tensor) Tensor { return x.Atan2(y) },
			GradX:   func(g, x, y Tensor) Tensor { return overSumOfSquares(g.Mul(y), y, x) },
			GradY:   func(g, x, y Tensor) Tensor { return overSumOfSquares(g.Mul(x).Neg(), y, x) },
		}.op(),
		{
			Schema:  "atan2.out(Tensor self, Tensor other, *, Tensor out)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Tensor("out").Assign(c.Self().Atan2(c.Get("other"))) },
		},
		binary{
			Schema:  "hypot(Tensor self, Tensor other)",
			InPlace: true,
			DType:   dtype.OnlyFloat,
			Lower:   Tensor.Hypot,
			GradX:   func(g, x, y Tensor) Tensor { return g.Mul(x.Div(x.Hypot(y))) },
			GradY:   func(g, x, y Tensor) Tensor { return g.Mul(y.Div(x.Hypot(y))) },
		}.op(),
		binary{
			Schema: "logaddexp(Tensor self, Tensor other)",
			DType:  dtype.OnlyFloat,
			Lower:  logAddExp,
			GradX:  func(g, x, y Tensor) Tensor { return g.Mul(x.Sub(y).Sigmoid()) },
			GradY:  func(g, x, y Tensor) Tensor { return g.Mul(y.Sub(x).Sigmoid()) },
		}.op(),
		binary{
			Schema:  "xlogy.Tensor(Tensor self, Tensor other)",
			InPlace: true,
			DType:   dtype.RealFloating,
			Lower: func(x, y Tensor) Tensor {
				vanishes := x.Eq(0).And(y.Eq(y)) // A NaN in y is kept even where x is 0.
				return vanishes.Where(x.Constant(0), x.Mul(y.Log()))
			},
			GradX: func(g, x, y Tensor) Tensor { return x.Eq(0).And(y.Le(0)).Where(0, g.XLogY(y)) },
			GradY: func(g, x, y Tensor) Tensor { return g.Mul(x).Div(y) },
		}.op(),
	}
}

// overSumOfSquares returns numerator / (a² + b²), or 0 at the origin.
func overSumOfSquares(numerator, a, b Tensor) Tensor {
	squares := a.Square().Add(b.Square())
	return squares.Eq(0).Where(0, numerator.Div(squares))
}

// logAddExp returns log(eˣ + eʸ). It gives equal infinities back, since their difference would be a NaN.
func logAddExp(x, y Tensor) Tensor {
	sameInfinity := x.IsInf().And(x.Eq(y))
	return sameInfinity.Where(x, x.Maximum(y).Add(x.Sub(y).Abs().Neg().Exp().Log1p()))
}

func blendOps() []Op {
	lerp := ternary{
		Schema:       "lerp.Tensor(Tensor self, Tensor end, Tensor weight)",
		InPlace:      true,
		TakesVarying: true,
		DType:        dtype.Floating,
		Lower: func(start, end, weight Tensor) Tensor {
			// Measuring from the nearer end makes the result exact at both.
			size, span := weight.Abs(), end.Sub(start)
			return size.Lt(0.5).Where(start.Add(weight.Mul(span)), end.Sub(span.Mul(weight.OneMinus())))
		},
		Grads: []Formula{
			gradFrom("weight", func(g, weight Tensor) Tensor { return g.Mul(weight.OneMinus()) }),
			wrt("end", "weight", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Operand("weight")) }),
			gradFromBoth("weight", "self", "end", func(g, start, end Tensor) Tensor { return g.Mul(end.Sub(start)) }),
		},
	}.op()
	timesValue := func(g Tensor, s *Saved) Tensor { return scaledCotangent(g.Wide(), s, "value") }
	return []Op{
		lerp,
		withSchema(lerp, "lerp.Scalar(Tensor self, Tensor end, Scalar weight)"),
		ternary{
			Schema:       "addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)",
			InPlace:      true,
			TakesVarying: true,
			DType:        dtype.Numeric,
			Lower:        func(x, a, b Tensor) Tensor { return x.Add(timesArgument(a, "value").Mul(b)) },
			Grads: []Formula{
				wrt("self", "", unchanged),
				wrt("tensor1", "tensor2", func(g Tensor, s *Saved) Tensor { return timesValue(g, s).Mul(s.Operand("tensor2")) }),
				wrt("tensor2", "tensor1", func(g Tensor, s *Saved) Tensor { return timesValue(g, s).Mul(s.Operand("tensor1")) }),
			},
		}.op(),
		ternary{
			Schema:       "addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)",
			InPlace:      true,
			TakesVarying: true,
			DType:        dtype.Floating,
			Lower:        func(x, a, b Tensor) Tensor { return x.Add(timesArgument(a, "value").Div(b)) },
			Grads: []Formula{
				wrt("self", "", unchanged),
				wrt("tensor1", "tensor2", func(g Tensor, s *Saved) Tensor { return timesValue(g, s).Div(s.Operand("tensor2")) }),
				wrt("tensor2", "tensor1 tensor2", func(g Tensor, s *Saved) Tensor {
					g = timesValue(g, s)
					return g.Neg().Mul(s.Like(g, "tensor1")).Div(s.Like(g, "tensor2").Square())
				}),
			},
		}.op(),
	}
}

package ops

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// scaledSum lowers first ± alpha·second.
func scaledSum(p ir.Prim, operands string, rule dtype.Rule) func(*Call) Tensor {
	return pointwise(operands, rule, func(x []Tensor) Tensor { return x[0].Binary(p, timesUnlessOne(x[1], "alpha")) })
}

// timesUnlessOne multiplies x by a Scalar argument, unless that is 1.
func timesUnlessOne(x Tensor, name string) Tensor {
	n := x.LoweredBy().Number(name)
	if n.Real == 1 && n.Imag == 0 && n.Varies == 0 {
		return x
	}
	if dtype.Differentiable(n.Kind) && dtype.Category(n.Kind) > dtype.Category(x.DType) {
		fault.Fail("%s must be a number that %v can hold", name, x.DType)
	}
	return x.Mul(x.LoweredBy().Operand(name, x.DType, x.Dims))
}

// scaledGrad is the same for formulas.
func scaledGrad(s *Saved, g Tensor, name string) Tensor {
	if n := s.Number(name); n.Real != 1 || n.Imag != 0 {
		return g.Mul(n)
	}
	return g
}

func timesAlpha(g Tensor, s *Saved) Tensor      { return scaledGrad(s, g, "alpha") }
func timesMinusAlpha(g Tensor, s *Saved) Tensor { return scaledGrad(s, g, "alpha").Neg() }

func arithmeticOps() []Op {
	return slices.Concat(withScalar(Op{
		Schema: "add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)", InPlace: true,
		Lower: scaledSum(ir.Add, "self other", dtype.Any),
		Grads: []Formula{wrt("self", "", unchanged), wrt("other", "", timesAlpha)},
	}), withScalar(Op{
		Schema: "sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)", InPlace: true, Aliases: "subtract.Tensor",
		Lower: scaledSum(ir.Sub, "self other", dtype.Numeric),
		Grads: []Formula{wrt("self", "", unchanged), wrt("other", "", timesMinusAlpha)},
	}), withScalar(Op{
		Schema: "rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)",
		Lower:  scaledSum(ir.Sub, "other self", dtype.Numeric),
		Grads:  []Formula{wrt("self", "", timesMinusAlpha), wrt("other", "", unchanged)},
	}), withScalar(Op{
		Schema: "mul.Tensor(Tensor self, Tensor other)", InPlace: true, Aliases: "multiply.Tensor",
		Lower: binaryPrim(ir.Mul, dtype.Any),
		Grads: []Formula{
			wrt("self", "other", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Operand("other")) }),
			wrt("other", "self", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Operand("self")) }),
		},
	}), divisionOps(), powerOps(), clampOps(), []Op{{
		Schema: "atan2(Tensor self, Tensor other)", InPlace: true, Aliases: "arctan2",
		Lower: binaryPrim(ir.Atan2, dtype.RealFloating),
		Grads: []Formula{
			gradBetween("self", "self", "other", func(g, y, x Tensor) Tensor { return overSquares(g.Mul(x), x, y) }),
			gradBetween("other", "self", "other", func(g, y, x Tensor) Tensor { return overSquares(g.Mul(y).Neg(), x, y) }),
		},
	}, {
		Schema: "atan2.out(Tensor self, Tensor other, *, Tensor out)", Shares: true,
		Compose: func(c *Call) Tensor { return c.Tensor("out").Assign(c.Self().Atan2(c.Get("other"))) },
	}, {
		Schema: "hypot(Tensor self, Tensor other)", InPlace: true,
		Lower: pointwise("self other", dtype.OnlyFloat, func(x []Tensor) Tensor { return x[0].Hypot(x[1]) }),
		Grads: []Formula{
			gradBetween("self", "self", "other", func(g, x, y Tensor) Tensor { return g.Mul(x.Div(x.Hypot(y))) }),
			gradBetween("other", "self", "other", func(g, x, y Tensor) Tensor { return g.Mul(y.Div(x.Hypot(y))) }),
		},
	}, {
		Schema: "logaddexp(Tensor self, Tensor other)",
		Lower:  pointwise("self other", dtype.OnlyFloat, func(x []Tensor) Tensor { return logAddExp(x[0], x[1]) }),
		Grads: []Formula{
			gradBetween("self", "self", "other", func(g, x, y Tensor) Tensor { return g.Mul(x.Sub(y).Sigmoid()) }),
			gradBetween("other", "self", "other", func(g, x, y Tensor) Tensor { return g.Mul(y.Sub(x).Sigmoid()) }),
		},
	}, {
		Schema: "xlogy.Tensor(Tensor self, Tensor other)", InPlace: true,
		Lower: pointwise("self other", dtype.RealFloating, func(x []Tensor) Tensor {
			return x[0].Not().And(x[1].Eq(x[1])).Where(x[0].Constant(0), x[0].Mul(x[1].Log()))
		}),
		Grads: []Formula{
			gradBetween("self", "self", "other", func(g, x, y Tensor) Tensor { return x.Eq(0).And(y.Le(0)).Where(0, g.XLogY(y)) }),
			gradBetween("other", "self", "other", func(g, x, y Tensor) Tensor { return g.Mul(x).Div(y) }),
		},
	}}, withScalar(Op{
		Schema: "copysign.Tensor(Tensor self, Tensor other)", InPlace: true,
		Lower: pointwise("self other", dtype.RealFloating, func(x []Tensor) Tensor { return x[0].Abs().SignedLike(x[1]) }),
		Grads: []Formula{
			gradBetween("self", "self", "result", func(g, x, y Tensor) Tensor { return g.Mul(x.Sign().Mul(y.Sign())) }),
			wrt("other", "", zeroGrad),
		},
	}), blendOps())
}

func overSquares(g, x, y Tensor) Tensor {
	squares := x.Square().Add(y.Square())
	return squares.Eq(0).Where(0, g.Div(squares))
}

func blendOps() []Op {
	lerp := Op{
		Schema: "lerp.Tensor(Tensor self, Tensor end, Tensor weight)", InPlace: true,
		Lower: pointwise("self end weight", dtype.Floating, func(x []Tensor) Tensor { // exact at both ends
			from, to, w := x[0], x[1], x[2]
			size, step := w.Abs(), to.Sub(from)
			return size.Lt(0.5).Where(from.Add(w.Mul(step)), to.Sub(step.Mul(w.Constant(1).Sub(w))))
		}),
		Grads: []Formula{
			gradFrom("weight", func(g, w Tensor) Tensor { return g.Mul(w.OneMinus()) }),
			wrt("end", "weight", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Operand("weight")) }),
			gradBetween("weight", "self", "end", func(g, from, to Tensor) Tensor { return g.Mul(to.Sub(from)) }),
		},
	}
	const operands = "(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)"
	return []Op{lerp, variant(lerp, ".Tensor", ".Scalar", "Tensor weight", "Scalar weight"), {
		Schema: "addcmul" + operands, InPlace: true,
		Lower: pointwise("self tensor1 tensor2", dtype.Numeric, func(x []Tensor) Tensor { return x[0].Add(timesArgument(x[1], "value").Mul(x[2])) }),
		Grads: []Formula{
			wrt("self", "", unchanged),
			wrt("tensor1", "tensor2", func(g Tensor, s *Saved) Tensor { return scaledGrad(s, g.Wide(), "value").Mul(s.Operand("tensor2")) }),
			wrt("tensor2", "tensor1", func(g Tensor, s *Saved) Tensor { return scaledGrad(s, g.Wide(), "value").Mul(s.Operand("tensor1")) }),
		},
	}, {
		Schema: "addcdiv" + operands, InPlace: true,
		Lower: pointwise("self tensor1 tensor2", dtype.Floating, func(x []Tensor) Tensor { return x[0].Add(timesArgument(x[1], "value").Div(x[2])) }),
		Grads: []Formula{
			wrt("self", "", unchanged),
			wrt("tensor1", "tensor2", func(g Tensor, s *Saved) Tensor { return scaledGrad(s, g.Wide(), "value").Div(s.Operand("tensor2")) }),
			wrt("tensor2", "tensor1 tensor2", func(g Tensor, s *Saved) Tensor {
				g = scaledGrad(s, g.Wide(), "value")
				return g.Neg().Mul(s.Like(g, "tensor1")).Div(s.Like(g, "tensor2").Square())
			}),
		},
	}}
}

// timesArgument multiplies x by a Scalar argument, so that a rate which passes through 1 compiles nothing.
func timesArgument(x Tensor, name string) Tensor {
	return x.Mul(x.LoweredBy().Operand(name, x.DType, x.Dims))
}

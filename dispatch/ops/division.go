package ops

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/internal/ir"
)

func divisionOps() []Op {
	quotientGrads := []Formula{
		wrt("self", "other", func(g Tensor, s *Saved) Tensor {
			if s.Has("rounding_mode") {
				return zeroGrad(g, s)
			}
			return g.Div(s.Operand("other"))
		}),
		wrt("other", "self other", func(g Tensor, s *Saved) Tensor {
			if s.Has("rounding_mode") {
				return zeroGrad(g, s)
			}
			g = g.Wide()
			y := s.Like(g, "other")
			return g.Neg().Mul(s.Like(g, "self").Div(y).Div(y))
		}),
	}
	divide, floored := binaryPrim(ir.Div, dtype.Floating), rounded(floorDivide)
	truncated := rounded(func(x, y Tensor) Tensor { return ifFloat(trunc)(x.Div(y)) })
	remainder := func(name, mode string, f func(x, y Tensor) Tensor) Op {
		return Op{
			Schema: name + ".Tensor(Tensor self, Tensor other)", InPlace: true, Lower: rounded(f),
			Grads: []Formula{wrt("self", "", unchanged), gradBetween("other", "self", "other", func(g, x, y Tensor) Tensor {
				return g.Neg().Mul(x.Call("div.Tensor_mode", y, core.Keywords{"rounding_mode": mode}))
			})},
		}
	}
	modulo := remainder("remainder", "floor", floorRemainder)
	floorDivision := Op{Schema: "floor_divide(Tensor self, Tensor other)", InPlace: true, Lower: floored}
	floorInPlace := notInPlace(variant(floorDivision, "(", "_.Tensor("))
	return slices.Concat(withScalar(Op{
		Schema: "div.Tensor(Tensor self, Tensor other)", InPlace: true, Aliases: "divide.Tensor true_divide.Tensor",
		Lower: divide, Grads: quotientGrads,
	}), withScalar(Op{
		Schema: "div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)", InPlace: true, Grads: quotientGrads,
		Lower: func(c *Call) Tensor {
			return map[string]func(*Call) Tensor{"": divide, "trunc": truncated, "floor": floored}[c.Choice("rounding_mode", "", "trunc", "floor")](c)
		},
	}), withScalar(modulo), withScalar(remainder("fmod", "trunc", func(x, y Tensor) Tensor { return x.Fmod(y) })), []Op{
		notInPlace(variant(modulo, ".Tensor(Tensor", ".Scalar_Tensor(Scalar")),
		notInPlace(floorDivision), floorInPlace, variant(floorDivision, "(", ".Scalar(", "Tensor other", "Scalar other"),
	})
}

// rounded lowers a division that leaves integers integers.
func rounded(f func(x, y Tensor) Tensor) func(*Call) Tensor {
	return pointwise("self other", dtype.Numeric, func(x []Tensor) Tensor {
		if !x[0].DType.IsInt() {
			return f(x[0], x[1])
		}
		checkDivisor(x[0].LoweredBy(), "other", x[1].Type)
		return f(x[0], x[1]).UnlessFailed(x[0])
	})
}

// overshoots reports where a truncated quotient, whose remainder is rest, is above the true one.
func overshoots(rest, divisor Tensor) Tensor {
	return rest.To(ir.Bool).And(rest.Lt(0).Ne(divisor.Lt(0)))
}

func floorRemainder(x, y Tensor) Tensor {
	rest := x.Fmod(y)
	return overshoots(rest, y).Where(rest.Add(y), rest)
}

// floorDivide takes the remainder off first, since a float's quotient may round up to a whole number.
func floorDivide(x, y Tensor) Tensor {
	rest := x.Fmod(y)
	quotient := x.Sub(rest).Div(y).Sub(overshoots(rest, y).To(x.DType))
	if x.DType.IsInt() {
		return quotient
	}
	return y.Not().Where(x.Div(y), quotient.Round())
}

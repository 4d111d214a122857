package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

func divisionOps() []op {
	quotientGrads := []formula{
		wrt("self", "other", func(g *tensor, s *saved) *tensor {
			if s.has("rounding_mode") {
				return noSlope(g, s)
			}
			return g.div(s.value("other"))
		}),
		wrt("other", "self other", func(g *tensor, s *saved) *tensor {
			if s.has("rounding_mode") {
				return noSlope(g, s)
			}
			g = g.wide()
			y := s.like(g, "other")
			return g.neg().mul(s.like(g, "self").div(y).div(y))
		}),
	}
	divide, floored := binaryPrim(ir.Div, floating), rounded(floorDivide)
	truncated := rounded(func(x, y value) value { return ifFloat(trunc)(x.div(y)) })
	remainder := func(name, mode string, f func(x, y value) value) op {
		return op{
			Schema: name + ".Tensor(Tensor self, Tensor other)", InPlace: true, Lower: rounded(f),
			Grads: []formula{wrt("self", "", unchanged), between("other", "self", "other", func(g, x, y *tensor) *tensor {
				return g.neg().mul(x.do("div.Tensor_mode", y, Keywords{"rounding_mode": mode}))
			})},
		}
	}
	modulo := remainder("remainder", "floor", floorRemainder)
	floorDivision := op{Schema: "floor_divide(Tensor self, Tensor other)", InPlace: true, Lower: floored}
	floorInPlace := floorDivision.variant("(", "_.Tensor(").notInPlace()
	return slices.Concat(withScalar(op{
		Schema: "div.Tensor(Tensor self, Tensor other)", InPlace: true, Also: "divide.Tensor true_divide.Tensor",
		Lower: divide, Grads: quotientGrads,
	}), withScalar(op{
		Schema: "div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)", InPlace: true, Grads: quotientGrads,
		Lower: func(c *call) value {
			return map[string]func(*call) value{"": divide, "trunc": truncated, "floor": floored}[c.choice("rounding_mode", "", "trunc", "floor")](c)
		},
	}), withScalar(modulo), withScalar(remainder("fmod", "trunc", func(x, y value) value { return x.binary(ir.Rem, y) })), []op{
		modulo.variant(".Tensor(Tensor", ".Scalar_Tensor(Scalar").notInPlace(),
		floorDivision.notInPlace(), floorInPlace, floorDivision.variant("(", ".Scalar(", "Tensor other", "Scalar other"),
	})
}

// rounded lowers a division that leaves integers integers.
func rounded(f func(x, y value) value) func(*call) value {
	return pointwise("self other", numeric, func(x []value) value {
		if !x[0].DType.IsInt() {
			return f(x[0], x[1])
		}
		x[0].c.checkDivisor("other", x[1].Type)
		return f(x[0], x[1]).unlessFailed(x[0])
	})
}

// overshoots reports where a truncated quotient, whose remainder is rest, is above the true one.
func overshoots(rest, divisor value) value {
	return rest.to(ir.Bool).and(rest.negative().ne(divisor.negative()))
}

func floorRemainder(x, y value) value {
	rest := x.binary(ir.Rem, y)
	return overshoots(rest, y).choose(rest.add(y), rest)
}

// floorDivide takes the remainder off first, since a float's quotient may round up to a whole number.
func floorDivide(x, y value) value {
	rest := x.binary(ir.Rem, y)
	quotient := x.sub(rest).div(y).sub(overshoots(rest, y).to(x.DType))
	if x.DType.IsInt() {
		return quotient
	}
	return y.not().choose(x.div(y), quotient.unary(ir.Round))
}

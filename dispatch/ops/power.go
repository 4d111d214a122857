package ops

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

func powerOps() []Op {
	power := Op{
		Schema: "pow.Tensor_Tensor(Tensor self, Tensor exponent)",
		Lower: pointwise("self exponent", dtype.Numeric, func(x []Tensor) Tensor {
			if x[0].DType.IsInt() {
				return integerPower(x[0], x[1])
			}
			return x[0].Pow(x[1])
		}),
		Grads: []Formula{
			gradBetween("self", "self", "exponent", func(g, x, n Tensor) Tensor {
				return n.Eq(0).Where(0, g.Mul(n.Mul(x.Pow(n.Sub(1)))))
			}),
			gradBetween("exponent", "self", "exponent", func(g, x, n Tensor) Tensor {
				return g.Mul(x.Eq(0).And(n.Real().Ge(0)).Where(0, x.Pow(n).Mul(x.Log())))
			}),
		},
	}
	byNumber := Op{
		Schema: "pow.Tensor_Scalar(Tensor self, Scalar exponent)",
		Lower:  pointwise("self exponent", dtype.Any, lowerScalarPower),
		Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
			n := s.Number("exponent")
			if n.Real == 0 && n.Imag == 0 {
				return zeroGrad(g, s)
			}
			less := core.Number{Kind: max(n.Kind, ir.Float64), Real: n.Real - 1, Imag: n.Imag}
			return g.Mul(s.Like(g.Wide(), "self").Pow(less).Mul(n))
		})},
	}
	return []Op{
		power, renamed(power, "pow_.Tensor"), variant(power, "Tensor_Tensor(Tensor", "Scalar(Scalar"), byNumber, renamed(byNumber, "pow_.Scalar"),
	}
}

func lowerScalarPower(x []Tensor) Tensor {
	base, exponent := x[0], x[0].LoweredBy().Number("exponent")
	switch n, integer := exponent.Real, base.DType.IsInt(); {
	case exponent.Imag != 0:
	case integer && n < 0:
		fault.Fail("an integer tensor cannot be raised to a negative power")
	case n == 0:
		return base.Constant(1)
	case n == 0.5:
		return base.Sqrt()
	case n == -0.5:
		return base.Sqrt().Reciprocal()
	case integer:
		return wholePower(base, uint64(exponent.Int))
	case n >= 1 && n <= 3 && n == math.Trunc(n):
		return wholePower(base, uint64(n))
	case n == -1 || n == -2:
		return wholePower(base, uint64(-n)).Reciprocal()
	}
	return base.Pow(x[1])
}

func wholePower(x Tensor, n uint64) Tensor {
	switch {
	case n == 1:
		return x
	case n%2 == 1:
		return wholePower(x, n-1).Mul(x)
	}
	return wholePower(x.Mul(x), n/2)
}

// integerPower squares and multiplies, and wraps round as that does. Of a negative
// power, only 1 and −1 leave anything.
func integerPower(x, n Tensor) Tensor {
	result, square, rest := x.Constant(1), x, n
	for range 63 {
		result = rest.Binary(ir.And, rest.Constant(1)).To(ir.Bool).Where(result.Mul(square), result)
		square, rest = square.Mul(square), rest.Binary(ir.ShiftRight, rest.Constant(1))
	}
	return n.Lt(0).And(x.Abs().Ne(x.Constant(1))).Where(x.Constant(0), result)
}

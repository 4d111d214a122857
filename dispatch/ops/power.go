package ops

// This file has pow. The primitive takes only floats, so integers are raised by repeated squaring. The
// common exponents that are given as numbers become products and roots, which are cheaper and more exact.

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

func powerOps() []Op {
	byTensor := binary{
		Schema: "pow.Tensor_Tensor(Tensor self, Tensor exponent)",
		DType:  dtype.Numeric,
		Lower: func(x, y Tensor) Tensor {
			if x.DType.IsInt() {
				return integerPower(x, y)
			}
			return x.Pow(y)
		},
		GradX: func(g, x, y Tensor) Tensor { return y.Eq(0).Where(0, g.Mul(y.Mul(x.Pow(y.Sub(1))))) },
		GradY: func(g, x, y Tensor) Tensor { return g.Mul(x.Eq(0).And(y.Real().Ge(0)).Where(0, x.Pow(y).Mul(x.Log()))) },
	}.op()
	byNumber := binary{
		Schema: "pow.Tensor_Scalar(Tensor self, Scalar exponent)",
		DType:  dtype.Any,
		Lower:  powerByNumber,
		Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
			n := s.Number("exponent")
			if isZero(n) {
				return zeroGrad(g, s)
			}
			oneLess := core.Number{Kind: max(n.Kind, ir.Float64), Real: n.Real - 1, Imag: n.Imag}
			return g.Mul(s.Like(g.Wide(), "self").Pow(oneLess).Mul(n))
		})},
	}.op()
	return []Op{
		byTensor,
		renamed(byTensor, "pow_.Tensor"),
		withSchema(byTensor, "pow.Scalar(Scalar self, Tensor exponent)"),
		byNumber,
		renamed(byNumber, "pow_.Scalar"),
	}
}

// powerByNumber raises x to the argument exponent, which is a number. It comes lowered as y.
func powerByNumber(x, y Tensor) Tensor {
	exponent := x.LoweredBy().Number("exponent")
	if exponent.Imag != 0 {
		return x.Pow(y)
	}
	switch n := exponent.Real; {
	case x.DType.IsInt() && n < 0:
		fault.Fail("an integer tensor cannot be raised to a negative power")
	case n == 0:
		return x.Constant(1)
	case n == 0.5:
		return x.Sqrt()
	case n == -0.5:
		return x.Rsqrt()
	case x.DType.IsInt():
		return wholePower(x, uint64(exponent.Int))
	case n >= 1 && n <= 3 && n == math.Trunc(n):
		return wholePower(x, uint64(n))
	case n == -1 || n == -2:
		return wholePower(x, uint64(-n)).Reciprocal()
	}
	return x.Pow(y)
}

// wholePower raises x to a power of at least 1, by repeated squaring.
func wholePower(x Tensor, n uint64) Tensor {
	switch {
	case n == 1:
		return x
	case n%2 == 1:
		return wholePower(x, n-1).Mul(x)
	}
	return wholePower(x.Square(), n/2)
}

// integerPower squares and multiplies for each bit of n, so it wraps round as products do. A negative
// power gives 0, unless x is 1 or −1.
func integerPower(x, n Tensor) Tensor {
	result, square, bitsLeft := x.Constant(1), x, n
	for range 63 {
		isOdd := bitsLeft.Binary(ir.And, bitsLeft.Constant(1)).To(ir.Bool)
		result = isOdd.Where(result.Mul(square), result)
		square = square.Square()
		bitsLeft = bitsLeft.Binary(ir.ShiftRight, bitsLeft.Constant(1))
	}
	return n.Lt(0).And(x.Abs().Ne(1)).Where(x.Constant(0), result)
}

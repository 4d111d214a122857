// Package dtype has PyTorch's rules for the dtype of a result, and knows which numbers a dtype can hold.
package dtype

import (
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// Category orders bool, integers, floats and complex numbers.
func Category(d ir.DType) int {
	switch {
	case d.IsComplex():
		return 3
	case d.IsFloat():
		return 2
	case d.IsInt():
		return 1
	}
	return 0
}

// Differentiable reports whether tensors of a dtype can have gradients.
func Differentiable(d ir.DType) bool { return d.IsFloat() || d.IsComplex() }

// Complex returns the complex dtype whose parts hold d.
func Complex(d ir.DType) ir.DType {
	if d.Part() == ir.Float64 {
		return ir.Complex128
	}
	return ir.Complex64
}

// Promote returns the narrowest dtype that holds both. The zero DType stands for none.
func Promote(a, b ir.DType) ir.DType {
	switch lo, hi := min(a, b), max(a, b); {
	case hi.IsComplex():
		return Complex(Promote(lo.Part(), hi.Part()))
	case lo == ir.Uint8 && hi == ir.Int8:
		return ir.Int16
	case lo == ir.Float16 && hi == ir.BFloat16, lo == ir.Float8E4M3FN && hi == ir.Float8E5M2:
		return ir.Float32
	case hi > ir.Float64 && lo.IsFloat(): // hi is an 8-bit float
		return lo
	default:
		return hi
	}
}

// A Rule gives an op's dtype from the common one of its operands, or refuses that.
type Rule func(ir.DType) ir.DType

// Any takes every dtype as it is.
func Any(d ir.DType) ir.DType { return d }

// Numeric refuses Bool.
func Numeric(d ir.DType) ir.DType {
	if d == ir.Bool {
		fault.Fail("it is not defined for bool tensors; Cast first")
	}
	return d
}

// Floating makes integers and Bool Float32.
func Floating(d ir.DType) ir.DType {
	if Differentiable(d) {
		return d
	}
	return ir.Float32
}

// RealFloating is Floating, and refuses complex dtypes.
func RealFloating(d ir.DType) ir.DType {
	if d.IsComplex() {
		RefuseComplex()
	}
	return Floating(d)
}

// OnlyFloat refuses all but real floating-point dtypes.
func OnlyFloat(d ir.DType) ir.DType {
	if RealFloating(d) != d {
		fault.Fail("it needs a floating-point tensor, not one of %v; Cast first", d)
	}
	return d
}

// Integral refuses all but integers and Bool.
func Integral(d ir.DType) ir.DType {
	if Differentiable(d) {
		fault.Fail("it needs integer or bool tensors, not %v", d)
	}
	return d
}

// Summed is the dtype of a sum: Int64 for any integer.
func Summed(d ir.DType) ir.DType { return max(d, ir.Int64) }

// RefuseComplex ends an op that has been given a complex tensor.
func RefuseComplex() { fault.Fail("it is not available for complex tensors") }

package core

import (
	"math"
	"reflect"

	"github.com/gotpu/gotpu/internal/ir"
)

// An Operand is a *Tensor, a Number, or a Go number or bool.
type Operand = any

// A Number is a Go number or bool in a tensor's or a Scalar's place.
type Number struct {
	// Kind is Bool, Int64, Float64 or Complex128.
	Kind ir.DType
	// Int is exact, for the first two kinds. Real is set for every kind.
	Int        int64
	Real, Imag float64
	// Varies is its place, from 1, among the numbers that a compiled function finds anew at each call, or 0.
	Varies int
}

// Float returns x as a Number.
func Float(x float64) Number { return Number{Kind: ir.Float64, Real: x} }

// Int returns n as a Number.
func Int(n int) Number { return Number{Kind: ir.Int64, Int: int64(n), Real: float64(n)} }

// Bool returns b as a Number.
func Bool(b bool) Number {
	if b {
		return Number{Kind: ir.Bool, Int: 1, Real: 1}
	}
	return Number{Kind: ir.Bool}
}

// DType is that of a tensor made from the number.
func (n Number) DType() ir.DType {
	if n.Kind.IsComplex() {
		return ir.Complex64
	}
	return min(n.Kind, ir.Float32)
}

// Encode returns the real part as a literal of some dtype.
func (n Number) Encode(d ir.DType) ir.Number {
	if n.Kind >= ir.Float64 {
		return ir.FloatNumber(d, n.Real)
	}
	return ir.IntNumber(d, n.Int)
}

// toNumber takes a value of any of Go's numeric and boolean types, except for a dtype.
func toNumber(x any) (Number, bool) {
	switch x := x.(type) {
	case Number:
		return x, true
	case ir.DType:
		return Number{}, false
	}
	switch v := reflect.ValueOf(x); {
	case v.CanFloat():
		return Float(v.Float()), true
	case v.CanInt():
		return Int(int(v.Int())), true
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return Int(int(v.Uint())), true
	case v.CanComplex():
		return Number{Kind: ir.Complex128, Real: real(v.Complex()), Imag: imag(v.Complex())}, true
	case v.Kind() == reflect.Bool:
		return Bool(v.Bool()), true
	}
	return Number{}, false
}

// Package ir defines what the runtime's layers pass to each other: dtypes and
// shapes, graphs of primitives, and the kernel programs they compile to.
package ir

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// DType is the type of a tensor's elements.
type DType uint8

// The dtypes. Up to Float64, a wider type of one kind is the greater. No graph
// holds a complex value: dispatch lowers one to its two parts.
const (
	Bool DType = iota + 1
	Uint8
	Int8
	Int16
	Int32
	Int64
	Float16
	BFloat16
	Float32
	Float64
	Float8E4M3FN
	Float8E5M2
	Complex64
	Complex128
)

var dtypes = [...]struct {
	name string
	size int
}{
	Bool:         {name: "pred", size: 1},
	Uint8:        {name: "u8", size: 1},
	Int8:         {name: "s8", size: 1},
	Int16:        {name: "s16", size: 2},
	Int32:        {name: "s32", size: 4},
	Int64:        {name: "s64", size: 8},
	Float16:      {name: "f16", size: 2},
	BFloat16:     {name: "bf16", size: 2},
	Float32:      {name: "f32", size: 4},
	Float64:      {name: "f64", size: 8},
	Float8E4M3FN: {name: "f8e4m3fn", size: 1},
	Float8E5M2:   {name: "f8e5m2", size: 1},
	Complex64:    {name: "c64", size: 8},
	Complex128:   {name: "c128", size: 16},
}

// Valid reports whether d is one of the dtypes.
func (d DType) Valid() bool { return d >= Bool && int(d) < len(dtypes) }

// String gives XLA's name for the dtype, as "bf16".
func (d DType) String() string {
	if !d.Valid() {
		return fmt.Sprintf("DType(%d)", uint8(d))
	}
	return dtypes[d].name
}

// Size is the number of bytes in one element.
func (d DType) Size() int { return dtypes[d].size }

// IsFloat reports whether d is a real floating-point type.
func (d DType) IsFloat() bool { return d >= Float16 && d <= Float8E5M2 }

// IsComplex reports whether d is a pair of floats.
func (d DType) IsComplex() bool { return d == Complex64 || d == Complex128 }

// Part is the dtype of a complex type's two parts, and any other type itself.
func (d DType) Part() DType {
	switch d {
	case Complex64:
		return Float32
	case Complex128:
		return Float64
	}
	return d
}

// IsInt reports whether d is an integer type. Bool is not.
func (d DType) IsInt() bool { return d >= Uint8 && d <= Int64 }

// Wide is the dtype in which values of d are summed and held in registers.
func Wide(d DType) DType {
	switch {
	case d == Float64 || d.IsComplex():
		return d
	case d.IsInt():
		return Int64
	}
	return Float32
}

// A Number is a scalar's bits: a float64's for a floating-point dtype, and
// otherwise an int64's.
type Number uint64

// FloatNumber encodes x for dtype d.
func FloatNumber(d DType, x float64) Number {
	switch {
	case d.IsFloat():
		return Number(math.Float64bits(x))
	case d == Bool && x != 0:
		return 1
	}
	return Number(int64(x))
}

// IntNumber encodes n for dtype d.
func IntNumber(d DType, n int64) Number {
	if d.IsInt() {
		return Number(n)
	}
	return FloatNumber(d, float64(n))
}

// Float decodes a Number that was encoded for dtype d.
func (n Number) Float(d DType) float64 {
	if d.IsFloat() {
		return math.Float64frombits(uint64(n))
	}
	return float64(int64(n))
}

// Limits on a Type. They keep byte counts, padding included, inside an int64.
const (
	MaxRank     = 16
	MaxElements = 1 << 46
)

// Type is a dtype and a shape. Dims is never changed once it is in a Type.
type Type struct {
	DType DType
	// Space is no part of what Equal compares.
	Space Space `json:",omitempty"`
	Dims  []int
}

// Check returns an error if t has a negative size or is past the limits.
func (t Type) Check() error {
	if !t.DType.Valid() {
		return fmt.Errorf("%v is not a dtype", t.DType)
	}
	if len(t.Dims) > MaxRank {
		return fmt.Errorf("%d dimensions are more than the limit of %d", len(t.Dims), MaxRank)
	}
	count := int64(1)
	for _, n := range t.Dims {
		if n < 0 {
			return fmt.Errorf("%v has a negative size", t)
		}
		if int64(n) > MaxElements/count {
			return fmt.Errorf("%v has more than the limit of 2^46 elements", t)
		}
		count *= int64(max(n, 1))
	}
	return nil
}

// Count is the number of elements in a shape.
func Count(dims []int) int {
	count := 1
	for _, n := range dims {
		count *= n
	}
	return count
}

// Strides returns a shape's row-major strides, in elements.
func Strides(dims []int) []int {
	strides := make([]int, len(dims))
	for d, stride := len(dims)-1, 1; d >= 0; d-- {
		strides[d] = stride
		stride *= dims[d]
	}
	return strides
}

// Bytes is the size without padding.
func (t Type) Bytes() int64 { return int64(Count(t.Dims)) * int64(t.DType.Size()) }

// Equal reports whether the dtypes and the shapes are the same.
func (t Type) Equal(u Type) bool { return t.DType == u.DType && slices.Equal(t.Dims, u.Dims) }

// String gives XLA's notation, as "f32[32,64]".
func (t Type) String() string {
	dims := make([]string, len(t.Dims))
	for i, n := range t.Dims {
		dims[i] = strconv.Itoa(n)
	}
	return t.DType.String() + "[" + strings.Join(dims, ",") + "]"
}

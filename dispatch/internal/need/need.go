// Package need checks the types of an op's arguments. Each function ends the running op, with a
// message for the user, unless its condition holds. A name is what that message calls the argument.
package need

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// Rank needs from lo to hi dimensions.
func Rank(name string, t ir.Type, lo, hi int) {
	switch rank := len(t.Dims); {
	case rank >= lo && rank <= hi:
	case lo == hi:
		fault.Fail("%s must have %d dimensions, not be %v", name, lo, t)
	case hi == ir.MaxRank:
		fault.Fail("%s must have at least %d dimensions, not be %v", name, lo, t)
	default:
		fault.Fail("%s must have %d to %d dimensions, not be %v", name, lo, hi, t)
	}
}

// Shape needs exactly these dimensions.
func Shape(name string, t ir.Type, dims []int) {
	if !slices.Equal(t.Dims, dims) {
		fault.Fail("%s must have the shape %v, not be %v", name, dims, t)
	}
}

// Expands needs a shape that broadcasts to dims.
func Expands(name string, t ir.Type, dims []int) {
	if !shape.ExpandsTo(t.Dims, dims) {
		fault.Fail("%s, %v, does not broadcast to %v", name, t, dims)
	}
}

// Float needs a real floating-point dtype.
func Float(t ir.Type) {
	if dtype.RealFloating(t.DType) != t.DType {
		fault.Fail("it needs a floating-point tensor, not %v; Cast first", t)
	}
}

// FloatOrComplex needs a floating-point or a complex dtype.
func FloatOrComplex(t ir.Type) {
	if !t.DType.IsComplex() {
		Float(t)
	}
}

// Bool needs that dtype.
func Bool(name string, t ir.Type) {
	if t.DType != ir.Bool {
		fault.Fail("the %s must be a bool tensor, not %v", name, t)
	}
}

// Indices needs Int64 or Int32, or any integer dtype if there are no elements.
func Indices(name string, t ir.Type) {
	emptyIntegers := ir.Count(t.Dims) == 0 && t.DType.IsInt()
	if t.DType != ir.Int64 && t.DType != ir.Int32 && !emptyIntegers {
		fault.Fail("%s must hold Int64 or Int32 indices, not be %v; Cast it", name, t)
	}
}

// SameDType needs two tensors to agree.
func SameDType(a, b ir.Type) {
	if a.DType != b.DType {
		fault.Fail("dtypes differ: %v and %v; Cast one", a, b)
	}
}

// Holds needs a tensor in which a result can be stored as it is, by an in-place op.
func Holds(t, result ir.Type) {
	if !slices.Equal(result.Dims, t.Dims) {
		fault.Fail("the result is %v, which does not fit %v", result, t)
	}
	if dtype.Category(result.DType) > dtype.Category(t.DType) {
		fault.Fail("the result is %v, which cannot be stored in %v", result.DType, t)
	}
}

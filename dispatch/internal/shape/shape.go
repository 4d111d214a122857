// Package shape is the arithmetic of dimensions and strides, by PyTorch's rules. Bad input
// ends the running op: see package fault.
package shape

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// WrapDim turns a dimension of t that may count from the end into one that does not.
// As in PyTorch, a scalar accepts 0 and -1.
func WrapDim(dim int, t ir.Type) int { return WrapBelow(dim, max(len(t.Dims), 1), t) }

// WrapBelow is WrapDim for a given number of dimensions. The type is only for the error.
func WrapBelow(dim, rank int, t ir.Type) int {
	if dim < -rank || dim >= rank {
		fault.Fail("dimension %d is out of range for %v", dim, t)
	}
	return (dim + rank) % rank
}

// ReducedDims wraps a list of t's dimensions, and sorts it. An empty list means all of them.
func ReducedDims(given []int, t ir.Type) []int {
	dims := make([]int, len(given))
	for i, d := range given {
		dims[i] = WrapDim(d, t)
		if slices.Contains(dims[:i], dims[i]) {
			fault.Fail("dimension %d is given twice", dims[i])
		}
	}
	if len(dims) == 0 || len(t.Dims) == 0 {
		return ir.Others(len(t.Dims), nil)
	}
	slices.Sort(dims)
	return dims
}

// Permutation wraps a list that must have each of t's dimensions once.
func Permutation(given []int, t ir.Type) []int {
	order := make([]int, len(given))
	for i, d := range given {
		order[i] = WrapDim(d, t)
	}
	if len(order) != len(t.Dims) || len(ir.Others(len(order), order)) > 0 {
		fault.Fail("%v does not list each dimension of %v once", given, t)
	}
	return order
}

// Inverse returns the permutation that undoes one.
func Inverse(order []int) []int {
	back := make([]int, len(order))
	for i, d := range order {
		back[d] = i
	}
	return back
}

// Resized returns a copy of dims in which one dimension has another size.
func Resized(dims []int, dim, size int) []int {
	dims = slices.Clone(dims)
	dims[dim] = size
	return dims
}

// Collapsed returns a copy of dims in which some dimensions have size 1.
func Collapsed(dims, which []int) []int {
	dims = slices.Clone(dims)
	for _, d := range which {
		dims[d] = 1
	}
	return dims
}

// Infer fills in a size of -1, so that dims has as many elements as t.
func Infer(dims []int, t ir.Type) []int {
	known, unknown := dims, slices.Index(dims, -1)
	if unknown >= 0 {
		known = Resized(dims, unknown, 1)
	}
	if (ir.Type{DType: t.DType, Dims: known}).Check() == nil {
		if unknown >= 0 && ir.Count(known) > 0 {
			dims = Resized(dims, unknown, ir.Count(t.Dims)/ir.Count(known))
		}
		if !slices.Contains(dims, -1) && ir.Count(dims) == ir.Count(t.Dims) {
			return dims
		}
	}
	fault.Fail("%v has %d elements, which do not make the shape %v", t, ir.Count(t.Dims), dims)
	return nil
}

// Broadcast returns the shape that two shapes expand to, if there is one.
func Broadcast(a, b []int) (dims []int, ok bool) {
	if len(a) < len(b) {
		a, b = b, a
	}
	dims = a
	extra := len(a) - len(b)
	for i, n := range b {
		switch m := a[extra+i]; {
		case m == n || n == 1:
		case m == 1:
			dims = Resized(dims, extra+i, n)
		default:
			return nil, false
		}
	}
	return dims, true
}

// ExpandsTo reports whether broadcasting can take one shape to another.
func ExpandsTo(from, to []int) bool {
	dims, ok := Broadcast(from, to)
	return ok && slices.Equal(dims, to)
}

// Range lists the integers from lo up to, but not including, hi.
func Range(lo, hi int) []int {
	list := make([]int, hi-lo)
	for i := range list {
		list[i] = lo + i
	}
	return list
}

// CeilDiv divides n by a positive d, and rounds up.
func CeilDiv(n, d int) int {
	if n <= 0 {
		return n / d
	}
	return (n-1)/d + 1
}

// Product multiplies two sizes, and refuses a result that no tensor could have.
func Product(a, b int) int {
	if a < 0 || b < 0 || b > 0 && a > ir.MaxElements/b {
		fault.Fail("%d × %d is not a size from 0 to the limit of 2^46 elements", a, b)
	}
	return a * b
}

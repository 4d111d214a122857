package shape

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Layout places a tensor's elements in its storage.
type Layout struct {
	ir.Type
	// First is the offset of the first element, and Strides the distance between neighbours
	// along each dimension. Both count elements.
	First   int
	Strides []int
}

// Dense returns the layout of a whole storage.
func Dense(t ir.Type) Layout { return Layout{Type: t, Strides: ir.Strides(t.Dims)} }

// With returns a layout of the same dtype.
func (l Layout) With(dims []int, first int, strides []int) Layout {
	return Layout{Type: ir.Type{DType: l.DType, Dims: dims}, First: first, Strides: strides}
}

// Contiguous reports whether the elements lie side by side, in row-major order.
func (l Layout) Contiguous() bool {
	return ir.Count(l.Dims) == 0 || ir.Access{Strides: l.Strides}.Contiguous(l.Dims)
}

// Repeats reports whether some element is at several places, as in an expanded tensor.
func (l Layout) Repeats() bool {
	for d, stride := range l.Strides {
		if stride == 0 && l.Dims[d] > 1 {
			return true
		}
	}
	return false
}

// AsReal returns the type in which a storage holds a t. That is t itself, unless it is complex.
// Then the real and imaginary parts alternate, along a last dimension of 2.
func AsReal(t ir.Type) ir.Type {
	if !t.DType.IsComplex() {
		return t
	}
	return ir.Type{DType: t.DType.Part(), Dims: append(slices.Clip(t.Dims), 2)}
}

// Parts is AsReal for a layout.
func (l Layout) Parts() Layout {
	if !l.DType.IsComplex() {
		return l
	}
	strides := make([]int, len(l.Strides)+1)
	for d, stride := range l.Strides {
		strides[d] = 2 * stride
	}
	strides[len(l.Strides)] = 1
	return Layout{Type: AsReal(l.Type), First: 2 * l.First, Strides: strides}
}

// ReshapedStrides returns the strides with which dims covers the layout's elements in the same
// order. It returns nil if there are none, so that reshaping needs a copy.
func (l Layout) ReshapedStrides(dims []int) []int {
	strides := ir.Strides(dims)
	if ir.Count(dims) == 0 {
		return strides
	}
	// This works from the last dimension. The next new dimensions divide a run of evenly spaced
	// elements, of which left remain.
	old, left, stride := len(l.Dims)-1, 1, 1
	for d, n := range slices.Backward(dims) {
		for ; left%n != 0; old-- {
			switch size := l.Dims[old]; {
			case left == 1:
				left, stride = size, l.Strides[old]
			case size == 1 || l.Strides[old] == left*stride:
				left *= size
			default:
				return nil
			}
		}
		strides[d] = stride
		left /= n
		stride *= n
	}
	return strides
}

// Runs calls f for each run of evenly spaced elements, in row-major order, with
// its range among the tensor's elements and its place in the storage.
func (l Layout) Runs(f func(lo, hi, first, stride int)) {
	outer, length, stride := len(l.Dims), 1, 1
	for ; outer > 0; outer-- {
		n, s := l.Dims[outer-1], l.Strides[outer-1]
		if length == 1 {
			stride = s
		} else if n != 1 && s != length*stride {
			break
		}
		length *= n
	}
	for lo, count := 0, ir.Count(l.Dims); lo < count; lo += length {
		first, rest := l.First, lo/length
		for d := outer - 1; d >= 0; d-- {
			first += rest % l.Dims[d] * l.Strides[d]
			rest /= l.Dims[d]
		}
		f(lo, lo+length, first, stride)
	}
}

// Decode returns a tensor's elements from the bytes of its storage. Before each piece of the
// work it calls pause, which may end it by a panic.
func Decode[T ir.Element](l Layout, storage []byte, pause func()) []T {
	const piece = 1 << 16
	values := make([]T, ir.Count(l.Dims))
	l.Runs(func(lo, hi, first, stride int) {
		for at := lo; at < hi; at += piece {
			pause()
			ir.Decode(values[at:min(at+piece, hi)], l.DType, storage, first+(at-lo)*stride, stride)
		}
	})
	return values
}

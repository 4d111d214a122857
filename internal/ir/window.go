package ir

import "slices"

// MaxSpatial is the most dimensions that a Window slides over.
const MaxSpatial = 3

// MaxWindowStep bounds a Window's numbers, so that positions fit an int64.
const MaxWindowStep = 1 << 31

// Window is the geometry of a Conv, whose result is [batch, group, output feature,
// spatial...]. Along each spatial dimension, result o and kernel element k meet the
// input at (o×Stride + k×Dilation − Padding) / Spread, and meet a zero where that
// is outside it or is not whole.
type Window struct {
	Input  []int // group, batch, input feature, spatial...
	Kernel []int // group, output feature, input feature, spatial...

	Stride, Dilation, Padding, Spread []int
	// Reversed counts the kernel's elements from their far end.
	Reversed bool
}

// Attr encodes all but the shapes, for a Node.
func (w *Window) Attr() []int {
	attr := slices.Concat(w.Stride, w.Dilation, w.Padding, w.Spread, []int{0})
	if w.Reversed {
		attr[len(attr)-1] = 1
	}
	return attr
}

// WindowOf undoes Attr.
func WindowOf(attr, input, kernel []int) *Window {
	n := len(attr) / 4
	return &Window{
		Input:    input,
		Kernel:   kernel,
		Stride:   attr[:n],
		Dilation: attr[n : 2*n],
		Padding:  attr[2*n : 3*n],
		Spread:   attr[3*n : 4*n],
		Reversed: attr[4*n] == 1,
	}
}

// Makes reports whether the window is well formed, and can have a result of that shape.
func (w *Window) Makes(result []int) bool {
	n := len(result) - 3
	if n < 1 || n > MaxSpatial || len(w.Input) != n+3 || len(w.Kernel) != n+3 ||
		(Type{DType: Bool, Dims: w.Input}).Check() != nil || (Type{DType: Bool, Dims: w.Kernel}).Check() != nil {
		return false
	}
	for _, list := range [][]int{w.Stride, w.Dilation, w.Spread} {
		if len(list) != n || slices.Min(list) < 1 || slices.Max(list) > MaxWindowStep {
			return false
		}
	}
	return len(w.Padding) == n && w.Input[0] == w.Kernel[0] && w.Input[2] == w.Kernel[2] &&
		slices.Equal(result[:3], []int{w.Input[1], w.Input[0], w.Kernel[1]})
}

package fusion

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A view says which element of a node each iteration of a stage's loops wants.
// Layout primitives cost nothing because they only turn one view into another.
type view struct{ axes []axis }

// An axis gives the index in one dimension: step times a loop's, plus shifts.
// The zero axis is always 0.
type axis struct {
	loop, step int
	shifts     []ir.Shift
}

func identity(rank int) *view {
	v := &view{axes: make([]axis, rank)}
	for d := range v.axes {
		v.axes[d] = axis{loop: d, step: 1}
	}
	return v
}

func (v *view) with(dim int, a axis) *view {
	changed := &view{axes: slices.Clone(v.axes)}
	changed.axes[dim] = a
	return changed
}

// transposed is the view of a value whose dimension order[i] is v's dimension i.
func (v *view) transposed(order []int) *view {
	in := &view{axes: make([]axis, len(order))}
	for i, d := range order {
		in.axes[d] = v.axes[i]
	}
	return in
}

// access applies the view to a buffer that holds dims in row-major order.
func (v *view) access(buffer int, dims []int, loops int) ir.Access {
	return v.strided(buffer, ir.Strides(dims), loops)
}

// strided is access for any strides.
func (v *view) strided(buffer int, strides []int, loops int) ir.Access {
	a := ir.Access{Buffer: buffer, Strides: make([]int, loops)}
	for d, stride := range strides {
		if ax := v.axes[d]; ax.step != 0 {
			a.Strides[ax.loop] += ax.step * stride
		}
		a.Shifts = append(a.Shifts, scaled(v.axes[d].shifts, stride)...)
	}
	return a
}

func scaled(shifts []ir.Shift, factor int) []ir.Shift {
	shifts = slices.Clone(shifts)
	for i := range shifts {
		shifts[i].Stride *= factor
	}
	return shifts
}

// operandView turns a view of a layout primitive's result into one of its operand.
func (e *emitter) operandView(n ir.Node, v *view) *view {
	from := e.dims(n.Args[0])
	switch n.Prim {
	case ir.Transpose:
		return v.transposed(n.Attr)
	case ir.Slice:
		return e.sliced(v, n, n.Type.Dims)
	}
	in := &view{axes: make([]axis, len(from))}
	next := 0
	for d, size := range from {
		switch {
		case size == 1:
		case n.Prim == ir.Broadcast:
			in.axes[d] = v.axes[n.Attr[d]]
		default:
			for n.Type.Dims[next] == 1 {
				next++
			}
			in.axes[d] = v.axes[next]
			next++
		}
	}
	return in
}

// sliced turns a view of the window of a Slice or UpdateSlice into one of the whole.
func (e *emitter) sliced(v *view, n ir.Node, window []int) *view {
	dim, step := n.Attr[0], n.Attr[1]
	a := v.axes[dim]
	a.step *= step
	start := ir.Shift{From: e.scalars[n.Args[1]], Stride: 1, Max: e.dims(n.Args[0])[dim] - ir.Span(window[dim], step)}
	a.shifts = append(scaled(a.shifts, step), start)
	return v.with(dim, a)
}

package core

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// A View is one step from a storage's value towards a tensor's. It launches nothing: each op that
// reads the tensor records the steps again, and they fuse into its kernel.
type View struct {
	shape.Layout
	// Read takes the step, from a lowered tensor.
	Read func(x *Tensor) *Tensor
	// Write returns x with the view's elements replaced. Both its arguments are lowered.
	Write func(x, update *Tensor) *Tensor
	// Op and Args are the call that made the view, without self.
	Op   string
	Args []any

	// Over takes the same step from another layout of the same shape. It is nil for a step that is never folded.
	Over func(from shape.Layout) View
	// Window is nil unless the step is a slice.
	Window *Window
}

// A Window is the part of one dimension that a slice takes.
type Window struct {
	Dim, Start, Count, Step int
	// keepDim is false if Count is 1, and the dimension goes.
	keepDim bool
	// varies is set if a trace finds Start anew for each call, and so must not fold it into others.
	varies bool
	// source is the type that the window is taken from.
	source ir.Type
}

// Restarted returns a slice again, with a start of its own that a trace can vary.
func (v View) Restarted() View {
	window := *v.Window
	window.varies = true
	again := window.view(shape.Dense(window.source))
	again.Layout, again.Op, again.Args = v.Layout, v.Op, v.Args
	return again
}

// ReadThrough takes some steps from a lowered tensor.
func ReadThrough(x *Tensor, path []View) *Tensor {
	for i := range path {
		x = path[i].Read(x)
	}
	return x
}

// WriteThrough returns a lowered x with the elements that some steps lead to replaced.
func WriteThrough(x *Tensor, path []View, update *Tensor) *Tensor {
	if len(path) == 0 {
		return update
	}
	return path[0].Write(x, WriteThrough(path[0].Read(x), path[1:], update))
}

// Replay takes some steps from a stored tensor, by calling the ops that made them.
func (x *Tensor) Replay(path []View) *Tensor {
	for _, v := range path {
		switch v.Op {
		case "view": // x's strides may not allow one
			x = x.Call("reshape", v.Args...)
		case "expand":
			x = x.Expand(v.Dims)
		default:
			x = x.Call(v.Op, v.Args...)
		}
	}
	return x
}

// Reshaped returns the step to another shape. Its layout has no strides if that needs a copy.
func Reshaped(from shape.Layout, dims []int) View {
	return View{
		Layout: from.With(dims, from.First, from.ReshapedStrides(dims)),
		Read:   func(x *Tensor) *Tensor { return x.Reshape(dims) },
		Write:  func(x, update *Tensor) *Tensor { return update.Reshape(x.Dims) },
		Over:   func(from shape.Layout) View { return Reshaped(from, dims) },
	}
}

// Permuted returns the step that reorders dimensions.
func Permuted(from shape.Layout, order []int) View {
	return View{
		Layout: from.With(ir.Pick(from.Dims, order), from.First, ir.Pick(from.Strides, order)),
		Read:   func(x *Tensor) *Tensor { return x.Permute(order...) },
		Write:  func(_, update *Tensor) *Tensor { return update.Permute(shape.Inverse(order)...) },
		Over:   func(from shape.Layout) View { return Permuted(from, order) },
	}
}

// Expanded returns the step that broadcasts to some sizes, in which -1 keeps a size.
func Expanded(from shape.Layout, sizes []int) View {
	extra := len(sizes) - len(from.Dims)
	dims, strides := slices.Clone(sizes), make([]int, len(sizes))
	for d := 0; extra >= 0 && d < len(from.Dims); d++ {
		if sizes[extra+d] == -1 || sizes[extra+d] == from.Dims[d] {
			dims[extra+d], strides[extra+d] = from.Dims[d], from.Strides[d]
		}
	}
	if !shape.ExpandsTo(from.Dims, dims) {
		fault.Fail("%v does not expand to %v", from.Type, sizes)
	}
	return View{
		Layout: from.With(dims, from.First, strides),
		Read:   func(x *Tensor) *Tensor { return x.Expand(dims) },
		Write: func(x, update *Tensor) *Tensor {
			if ir.Count(dims) != ir.Count(x.Dims) {
				fault.Fail("an expanded tensor repeats its elements, so it cannot be written; Clone it first")
			}
			return update.Reshape(x.Dims)
		},
		Over: func(from shape.Layout) View { return Expanded(from, dims) },
	}
}

// Sliced returns the step that takes count elements along dim.
func Sliced(from shape.Layout, dim, start, count, step int) View {
	return Window{Dim: dim, Start: start, Count: count, Step: step, keepDim: true}.view(from)
}

// Selected returns the step that takes one element along dim, and drops that dimension.
func Selected(from shape.Layout, dim, index int) View {
	return Window{Dim: dim, Start: index, Count: 1, Step: 1}.view(from)
}

func (w Window) view(from shape.Layout) View {
	w.source = from.Type
	stride := from.Strides[w.Dim]
	taken := shape.Resized(from.Dims, w.Dim, w.Count)
	l := from.With(taken, from.First+w.Start*stride, shape.Resized(from.Strides, w.Dim, stride*w.Step))
	if !w.keepDim {
		rest := ir.Others(len(taken), []int{w.Dim})
		l = l.With(ir.Pick(taken, rest), l.First, ir.Pick(l.Strides, rest))
	}
	dims := l.Dims
	return View{
		Layout: l,
		Read:   func(x *Tensor) *Tensor { return x.Window(w.Dim, &w.Start, w.Count, w.Step).Reshape(dims) },
		Write:  func(x, update *Tensor) *Tensor { return x.UpdateWindow(w.Dim, &w.Start, w.Step, update.Reshape(taken)) },
		Over:   w.view,
		Window: &w,
	}
}

// UnpackOp is the Op of the step that decodes a quantised weight. It is always a tensor's first step.
const UnpackOp = Private + "unpack"

// IsPacked reports whether a stored tensor is a quantised weight, so that its Layout does not describe its storage.
func (x *Tensor) IsPacked() bool { return len(x.Views) > 0 && x.Views[0].Op == UnpackOp }

// PackedMatrices reports whether x is all of a packed weight, and if so whether its last two dimensions are swapped.
func (x *Tensor) PackedMatrices() (transposed, ok bool) {
	if !x.IsPacked() {
		return false, false
	}
	whole, own := x.Views[0].Layout, x.Layout()
	is := func(l shape.Layout) bool {
		return slices.Equal(own.Dims, l.Dims) && slices.Equal(own.Strides, l.Strides)
	}
	if is(whole) {
		return false, true
	}
	transposed = is(Permuted(whole, ir.SwappingLastTwo(len(whole.Dims))).Layout)
	return transposed, transposed
}

// Unpacked returns x, or a decoded copy if it is packed.
func (x *Tensor) Unpacked() *Tensor {
	if x.IsPacked() {
		return x.Detach().Clone()
	}
	return x
}

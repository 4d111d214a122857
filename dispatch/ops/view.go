package ops

// This file has the five views that the other shape ops are composed of: view, permute, expand, slice
// and select. A view launches nothing. It says which of self's elements its result shares, and each op
// that reads the result records that step again. Views that need a gather are in strided.go.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func viewOps() []Op {
	return []Op{
		{
			Schema: "view(Tensor self, int[] size)",
			View: func(c *Call) core.View {
				self := c.Self()
				v := core.Reshaped(self.Layout(), shape.Infer(c.Ints("size"), self.Type))
				if v.Strides == nil {
					fault.Fail("the strides of %v do not allow a view as %v; use reshape", self.Type, v.Dims)
				}
				return v
			},
			Grads: []Formula{wrt("self", "", reshapeGrad)},
		},
		{
			Schema: "permute(Tensor self, int[] dims)",
			View: func(c *Call) core.View {
				self := c.Self()
				return core.Permuted(self.Layout(), shape.Permutation(c.Ints("dims"), self.Type))
			},
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
				order := shape.Permutation(s.Ints("dims"), g.Type)
				return g.Permute(shape.Inverse(order)...)
			})},
		},
		{
			Schema: "expand(Tensor self, int[] size, *, bool implicit=False)",
			View:   func(c *Call) core.View { return core.Expanded(c.Self().Layout(), c.Ints("size")) },
			Grads:  []Formula{wrt("self", "", unchanged)},
		},
		{
			Schema: "slice.Tensor(Tensor self, int dim=0, int? start=None, int? end=None, int step=1)",
			View: func(c *Call) core.View {
				layout, dim := layoutAndDim(c)
				size, step := layout.Dims[dim], c.Int("step")
				if step < 1 {
					fault.Fail("the step must be positive, not %d", step)
				}
				step = min(step, max(size, 1)) // so that no stride overflows
				start := sliceBound(c, "start", size, 0)
				end := sliceBound(c, "end", size, size)
				return core.Sliced(layout, dim, start, shape.CeilDiv(max(end-start, 0), step), step)
			},
			Grads: []Formula{wrt("self", "", windowGrad)},
		},
		{
			Schema: "select.int(Tensor self, int dim, int index)",
			View: func(c *Call) core.View {
				layout, dim := layoutAndDim(c)
				size, index := layout.Dims[dim], c.Int("index")
				if index < -size || index >= size {
					fault.Fail("index %d is out of bounds for dimension %d of %v", index, dim, layout.Type)
				}
				return core.Selected(layout, dim, (index+size)%size)
			},
			Grads: []Formula{wrt("self", "", windowGrad)},
		},
		{
			// This is Tensor.AddToWindow, with which the backward pass sums the gradients of slices.
			Schema: core.Private + "add_to_window(Tensor self, Tensor piece, int[] stride, int offset)",
			Lower: func(c *Call) Tensor {
				whole, piece := c.Lowered("self"), c.Lowered("piece")
				steps := stepsToWindow(&c.Arguments, whole.Type, piece.Type)
				sum := core.ReadThrough(whole, steps).Wide().Add(piece.Wide())
				return core.WriteThrough(whole, steps, sum.To(whole.DType))
			},
			Grads: []Formula{
				wrt("self", "", unchanged),
				wrt("piece", "", func(g Tensor, s *Saved) Tensor {
					return g.Replay(stepsToWindow(&s.Arguments, s.Type("self"), s.Type("piece")))
				}),
			},
		},
	}
}

// layoutAndDim returns self's layout, and the argument dim, which must exist.
func layoutAndDim(c *Call) (shape.Layout, int) {
	layout := c.Self().Layout()
	return layout, shape.WrapBelow(c.Int("dim"), len(layout.Dims), layout.Type)
}

// sliceBound reads a slice's start or end as Python does.
func sliceBound(c *Call, name string, size, otherwise int) int {
	n, given := c.Get(name).(int)
	if !given {
		return otherwise
	}
	if n < 0 {
		n += size
	}
	return min(max(n, 0), size)
}

// stepsToWindow returns the views that lead from whole to the elements at the arguments stride and offset.
func stepsToWindow(a *core.Arguments, whole, piece ir.Type) []core.View {
	steps, _ := core.StepsTo(whole, shape.Layout{Type: piece, First: a.Int("offset"), Strides: a.Ints("stride")})
	return steps
}

func reshapeGrad(g Tensor, s *Saved) Tensor { return g.Reshape(s.Type("self").Dims) }

// windowGrad is the gradient of a view that leaves elements out. It takes the same view of zeros, and copies g there.
func windowGrad(g Tensor, s *Saved) Tensor {
	whole := g.Zeros(s.Type("self").Dims)
	whole.Call(s.Op.Name, s.Args[1:]...).CopyFrom(g)
	return whole
}

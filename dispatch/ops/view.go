package ops

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// layoutAndDim returns self's layout, and the argument dim, which must exist.
func layoutAndDim(c *Call) (shape.Layout, int) {
	l := c.Self().Layout()
	return l, shape.WrapBelow(c.Int("dim"), len(l.Dims), l.Type)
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

// intoZeros is the gradient of a view that leaves elements out.
func intoZeros(g Tensor, s *Saved) Tensor {
	all := g.Zeros(s.Type("self").Dims)
	all.Call(s.Op.Name, s.Args[1:]...).CopyFrom(g)
	return all
}

func reshapedBack(g Tensor, s *Saved) Tensor { return g.Reshape(s.Type("self").Dims) }

func viewOps() []Op {
	return []Op{addToWindowOp(), {
		Schema: "view(Tensor self, int[] size)",
		View: func(c *Call) core.View {
			self := c.Tensor("self")
			v := core.Reshaped(self.Layout(), shape.Infer(c.Ints("size"), self.Type))
			if v.Strides == nil {
				fault.Fail("the strides of %v do not allow a view as %v; use reshape", self.Type, v.Dims)
			}
			return v
		},
		Grads: []Formula{wrt("self", "", reshapedBack)},
	}, {
		Schema: "permute(Tensor self, int[] dims)",
		View: func(c *Call) core.View {
			self := c.Tensor("self")
			return core.Permuted(self.Layout(), shape.Permutation(c.Ints("dims"), self.Type))
		},
		Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
			return g.Permute(shape.Inverse(shape.Permutation(s.Ints("dims"), g.Type))...)
		})},
	}, {
		Schema: "expand(Tensor self, int[] size, *, bool implicit=False)",
		View:   func(c *Call) core.View { return core.Expanded(c.Tensor("self").Layout(), c.Ints("size")) },
		Grads:  []Formula{wrt("self", "", unchanged)},
	}, {
		Schema: "slice.Tensor(Tensor self, int dim=0, int? start=None, int? end=None, int step=1)",
		View: func(c *Call) core.View {
			l, dim := layoutAndDim(c)
			size, step := l.Dims[dim], c.Int("step")
			if step < 1 {
				fault.Fail("the step must be positive, not %d", step)
			}
			start, step := sliceBound(c, "start", size, 0), min(step, max(size, 1))
			return core.Sliced(l, dim, start, (max(sliceBound(c, "end", size, size)-start, 0)+step-1)/step, step)
		},
		Grads: []Formula{wrt("self", "", intoZeros)},
	}, {
		Schema: "select.int(Tensor self, int dim, int index)",
		View: func(c *Call) core.View {
			l, dim := layoutAndDim(c)
			size, index := l.Dims[dim], c.Int("index")
			if index < -size || index >= size {
				fault.Fail("index %d is out of bounds for dimension %d of %v", index, dim, l.Type)
			}
			return core.Selected(l, dim, (index+size)%size)
		},
		Grads: []Formula{wrt("self", "", intoZeros)},
	}}
}

// addToWindow returns self with a piece added to the elements at some strides from an offset.
const addToWindow = core.Private + "add_to_window"

func addToWindowOp() Op {
	path := func(a *core.Arguments, whole, piece ir.Type) []core.View {
		steps, _ := core.StepsTo(whole, shape.Layout{Type: piece, First: a.Int("offset"), Strides: a.Ints("stride")})
		return steps
	}
	return Op{
		Schema: addToWindow + "(Tensor self, Tensor piece, int[] stride, int offset)",
		Lower: func(c *Call) Tensor {
			whole, piece := c.Lowered("self"), c.Lowered("piece")
			steps := path(&c.Arguments, whole.Type, piece.Type)
			window := core.ReadThrough(whole, steps)
			return core.WriteThrough(whole, steps, window.Wide().Add(piece.Wide()).To(whole.DType))
		},
		Grads: []Formula{wrt("self", "", unchanged), wrt("piece", "", func(g Tensor, s *Saved) Tensor {
			return g.Replay(path(&s.Arguments, s.Type("self"), s.Type("piece")))
		})},
	}
}

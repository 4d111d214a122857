package ops

// This file has the ops that functional programs use in place of views. For a view there may be three:
// a copy of it, a copy of its base with the view's elements replaced, and its gradient as an op. Each
// entry names its view, and passes on the arguments that the two schemas have in common.

import (
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/internal/need"
)

func functionalViewOps() []Op {
	return []Op{
		{Schema: "alias_copy(Tensor self)", Aliases: "lift_fresh_copy", Several: copyOfView("alias")},
		{Schema: "permute_copy(Tensor self, int[] dims)", Several: copyOfView("permute")},
		{Schema: "expand_copy(Tensor self, int[] size, *, bool implicit=False)", Several: copyOfView("expand")},
		{Schema: "view_copy(Tensor self, int[] size)", Several: copyOfView("_unsafe_view")},
		{Schema: "t_copy(Tensor self)", Several: copyOfView("t")},
		{Schema: "transpose_copy.int(Tensor self, int dim0, int dim1)", Several: copyOfView("transpose.int")},
		{Schema: "unsqueeze_copy(Tensor self, int dim)", Several: copyOfView("unsqueeze")},
		{Schema: "squeeze_copy.dims(Tensor self, int[] dim)", Several: copyOfView("squeeze.dims")},
		{Schema: "narrow_copy(Tensor self, int dim, int start, int length)", Several: copyOfView("narrow")},
		{Schema: "diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1)", Several: copyOfView("diagonal")},
		{Schema: "split_with_sizes_copy(Tensor self, int[] split_sizes, int dim=0)", Several: copyOfView("split_with_sizes")},
		{Schema: "unbind_copy.int(Tensor self, int dim=0)", Several: copyOfView("unbind.int")},
		{Schema: "unfold_copy(Tensor self, int dimension, int size, int step)", Several: copyOfView("unfold")},
		{
			Schema:  "select_scatter(Tensor self, Tensor src, int dim, int index)",
			Compose: scatterIntoView("select.int"),
		},
		{
			Schema:  "slice_scatter(Tensor self, Tensor src, int dim=0, int? start=None, int? end=None, int step=1)",
			Compose: scatterIntoView("slice.Tensor"),
		},
		{
			Schema:  "diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1)",
			Compose: scatterIntoView("diagonal"),
		},
		{
			Schema:  "select_backward(Tensor grad_output, int[] input_sizes, int dim, int index)",
			Compose: linearBackward("select.int", "input_sizes"),
		},
		{
			Schema:  "slice_backward(Tensor grad_output, int[] input_sizes, int dim, int start, int end, int step)",
			Compose: linearBackward("slice.Tensor", "input_sizes"),
		},
		{
			Schema:  "diagonal_backward(Tensor grad_output, int[] input_sizes, int offset, int dim1, int dim2)",
			Compose: linearBackward("diagonal", "input_sizes"),
		},
		{
			Schema: "unfold_backward(Tensor grad_in, int[] input_sizes, int dim, int size, int step)",
			Compose: func(c *Call) Tensor {
				g := c.Self()
				return autograd.PullBack(g.Zeros(c.Ints("input_sizes")), g, func(x Tensor) Tensor {
					return x.Unfold(c.Int("dim"), c.Int("size"), c.Int("step"))
				})
			},
		},
	}
}

func diagonalCopy(x Tensor, offset int) Tensor { return x.Call("diagonal_copy", offset) }

func diagonalScatter(x, src Tensor, offset, dim1, dim2 int) Tensor {
	return x.Call("diagonal_scatter", src, offset, dim1, dim2)
}

func unfoldBackward(g Tensor, inputDims []int, dim, size, step int) Tensor {
	return g.Call("unfold_backward", inputDims, dim, size, step)
}

// copyOfView copies each result of a view.
func copyOfView(view string) func(*Call) []Tensor {
	return func(c *Call) (copies []Tensor) {
		for _, t := range c.Self().CallAll(view, c.PassedTo(view)) {
			copies = append(copies, t.Clone())
		}
		return copies
	}
}

// scatterIntoView copies self, and writes src through a view of the copy.
func scatterIntoView(view string) func(*Call) Tensor {
	return func(c *Call) Tensor {
		whole := c.Self().Clone()
		part := whole.Call(view, c.PassedTo(view))
		need.Shape("src", c.Tensor("src").Type, part.Dims)
		part.CopyFrom(c.Tensor("src"))
		return whole
	}
}

// linearBackward runs the gradient of a linear op. That depends only on the shape of the op's input,
// which is the argument that sizes names.
func linearBackward(forward, sizes string) func(*Call) Tensor {
	return func(c *Call) Tensor {
		g := c.Self()
		return autograd.PullBack(g.Zeros(c.Ints(sizes)), g, func(x Tensor) Tensor { return x.Call(forward, c.PassedTo(forward)) })
	}
}

// backwardOf is the backward op that runs the gradient of a forward one. Its first
// argument is the cotangent and its second the input. The rest are passed on by name.
func backwardOf(forward, schema string) Op {
	return Op{
		Schema: schema,
		Compose: func(c *Call) Tensor {
			input := c.Tensor(c.Op.Params[1].Name)
			return autograd.PullBack(input, c.Self(), func(x Tensor) Tensor { return x.Call(forward, c.PassedTo(forward)) })
		},
	}
}

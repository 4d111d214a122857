package ops

import (
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/internal/need"
)

// copiesOfViews are the ops that functional programs use in place of views: a copy
// of one, and a copy of its base with the view's elements replaced.
func copiesOfViews() []Op {
	const sliced, diagonal = "int dim=0, int? start=None, int? end=None, int step=1)", "int offset=0, int dim1=0, int dim2=1)"
	copied := func(view, schema string) Op {
		return Op{Schema: schema, Several: func(c *Call) (copies []Tensor) {
			for _, t := range c.Self().CallAll(view, c.PassedTo(view)) {
				copies = append(copies, t.Clone())
			}
			return copies
		}}
	}
	scattered := func(view, schema string) Op {
		return Op{Schema: schema, Compose: func(c *Call) Tensor {
			whole := c.Self().Clone()
			part := whole.Call(view, c.PassedTo(view))
			need.Shape("src", c.Tensor("src").Type, part.Dims)
			part.CopyFrom(c.Tensor("src"))
			return whole
		}}
	}
	backward := func(view, schema string) Op {
		return Op{Schema: schema, Compose: func(c *Call) Tensor {
			return autograd.PullBack(c.Self().Zeros(c.Ints("input_sizes")), c.Self(), func(x Tensor) Tensor { return x.Call(view, c.PassedTo(view)) })
		}}
	}
	return []Op{
		withAliases(copied("alias", "alias_copy(Tensor self)"), "lift_fresh_copy"), copied("permute", "permute_copy(Tensor self, int[] dims)"),
		copied("expand", "expand_copy(Tensor self, int[] size, *, bool implicit=False)"), copied("_unsafe_view", "view_copy(Tensor self, int[] size)"),
		copied("t", "t_copy(Tensor self)"), copied("transpose.int", "transpose_copy.int(Tensor self, int dim0, int dim1)"),
		copied("unsqueeze", "unsqueeze_copy(Tensor self, int dim)"), copied("squeeze.dims", "squeeze_copy.dims(Tensor self, int[] dim)"),
		copied("narrow", "narrow_copy(Tensor self, int dim, int start, int length)"), copied("diagonal", "diagonal_copy(Tensor self, "+diagonal),
		copied("split_with_sizes", "split_with_sizes_copy(Tensor self, int[] split_sizes, int dim=0)"),
		copied("unbind.int", "unbind_copy.int(Tensor self, int dim=0)"), copied("unfold", "unfold_copy(Tensor self, int dimension, int size, int step)"),
		scattered("select.int", "select_scatter(Tensor self, Tensor src, int dim, int index)"),
		scattered("slice.Tensor", "slice_scatter(Tensor self, Tensor src, "+sliced),
		scattered("diagonal", "diagonal_scatter(Tensor self, Tensor src, "+diagonal),
		backward("select.int", "select_backward(Tensor grad_output, int[] input_sizes, int dim, int index)"),
		backward("slice.Tensor", "slice_backward(Tensor grad_output, int[] input_sizes, int dim, int start, int end, int step)"),
		backward("diagonal", "diagonal_backward(Tensor grad_output, int[] input_sizes, int offset, int dim1, int dim2)"),
		{Schema: "unfold_backward(Tensor grad_in, int[] input_sizes, int dim, int size, int step)", Compose: func(c *Call) Tensor {
			return autograd.PullBack(c.Self().Zeros(c.Ints("input_sizes")), c.Self(), func(x Tensor) Tensor { return x.Unfold(c.Int("dim"), c.Int("size"), c.Int("step")) })
		}},
	}
}

// backwardOf is the backward op that runs the gradient of a forward one. Its first
// argument is the gradient and its second the input. The rest are passed on by name.
func backwardOf(forward, schema string) Op {
	return Op{Schema: schema, Compose: func(c *Call) Tensor {
		return autograd.PullBack(c.Tensor(c.Op.Params[1].Name), c.Self(), func(x Tensor) Tensor { return x.Call(forward, c.PassedTo(forward)) })
	}}
}

package ops

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func softmaxOps() []Op {
	gradient := func(backward string) []Formula {
		return []Formula{wrt("self", "result", func(g Tensor, s *Saved) Tensor {
			return g.Call(backward, s.Tensor("result"), s.Int("dim"), g.DType)
		})}
	}
	shares := func(x, greatest Tensor, dims []int) Tensor {
		e := x.Sub(greatest).Exp()
		return e.Div(e.Reduce(ir.ReduceSum, dims, true))
	}
	const typed, internal = "(Tensor self, int dim, ScalarType? dtype=None)", "(Tensor self, int dim, bool half_to_float)"
	softmax := Op{Schema: "softmax.int" + typed, Lower: normalised(shares), Grads: gradient("_softmax_backward_data")}
	logSoftmax := Op{
		Schema: "log_softmax.int" + typed, Grads: gradient("_log_softmax_backward_data"),
		Lower: normalised(func(x, greatest Tensor, dims []int) Tensor {
			shifted := x.Sub(greatest)
			return shifted.Sub(shifted.Exp().Reduce(ir.ReduceSum, dims, true).Log())
		}),
	}
	backward := func(name string, f func(g, y Tensor, dim int) Tensor) Op {
		return Op{Schema: name + "(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)", Compose: func(c *Call) Tensor {
			need.Shape("the gradient", c.Self().Type, c.Tensor("output").Dims)
			return f(c.Self().WideFloat(), c.Tensor("output").WideFloat(), c.Int("dim")).To(c.Self().DType)
		}}
	}
	return []Op{
		softmax, variant(softmax, "softmax.int"+typed, "_softmax"+internal),
		logSoftmax, variant(logSoftmax, "log_softmax.int"+typed, "_log_softmax"+internal),
		{ // a row that is all masked gives zeros
			Schema: "_safe_softmax" + typed, Grads: softmax.Grads,
			Lower: normalised(func(x, greatest Tensor, dims []int) Tensor {
				return greatest.Eq(math.Inf(-1)).Expand(x.Dims).Where(x.Constant(0), shares(x, greatest, dims))
			}),
		},
		backward("_softmax_backward_data", func(g, y Tensor, dim int) Tensor { return y.Mul(g.Sub(g.Mul(y).SumKeepDims(dim))) }),
		backward("_log_softmax_backward_data", func(g, y Tensor, dim int) Tensor { return g.Sub(y.Exp().Mul(g.SumKeepDims(dim))) }),
	}
}

// normalised gives f the maximum along dim, to take off so that exp cannot overflow.
func normalised(f func(x, greatest Tensor, dims []int) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor {
		x := c.Lowered("self")
		if x = x.To(c.DTypeOr(x.DType)); c.Bool("half_to_float") {
			x = x.Wide()
		}
		need.Float(x.Type)
		dims, wide := shape.ReducedDims([]int{c.Int("dim")}, x.Type), x.Wide()
		return f(wide, wide.Reduce(ir.ReduceMax, dims, true), dims).To(x.DType)
	}
}

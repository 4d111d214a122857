package ops

// This file has softmax and its logarithm. Each subtracts the maximum along dim first, so that exp
// cannot overflow. Their gradients need only the result, and are ATen's backward ops.

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func softmaxOps() []Op {
	softmax := Op{
		Schema: "softmax.int(Tensor self, int dim, ScalarType? dtype=None)",
		Lower:  lowerSoftmax(probabilitiesOf),
		Grads:  []Formula{wrt("self", "result", softmaxGrad)},
	}
	logSoftmax := Op{
		Schema: "log_softmax.int(Tensor self, int dim, ScalarType? dtype=None)",
		Lower: lowerSoftmax(func(x, greatest Tensor, dims []int) Tensor {
			shifted := x.Sub(greatest)
			return shifted.Sub(shifted.Exp().Reduce(ir.ReduceSum, dims, true).Log())
		}),
		Grads: []Formula{wrt("self", "result", logSoftmaxGrad)},
	}
	return []Op{
		softmax,
		withSchema(softmax, "_softmax(Tensor self, int dim, bool half_to_float)"),
		logSoftmax,
		withSchema(logSoftmax, "_log_softmax(Tensor self, int dim, bool half_to_float)"),
		{
			Schema: "_safe_softmax(Tensor self, int dim, ScalarType? dtype=None)",
			Lower: lowerSoftmax(func(x, greatest Tensor, dims []int) Tensor {
				allMasked := greatest.Eq(math.Inf(-1)).Expand(x.Dims)
				return allMasked.Where(x.Constant(0), probabilitiesOf(x, greatest, dims))
			}),
			Grads: softmax.Grads,
		},
		{
			Schema:  "_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)",
			Compose: softmaxBackward(func(g, y Tensor, dim int) Tensor { return y.Mul(g.Sub(g.Mul(y).SumKeepDims(dim))) }),
		},
		{
			Schema:  "_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)",
			Compose: softmaxBackward(func(g, y Tensor, dim int) Tensor { return g.Sub(y.Exp().Mul(g.SumKeepDims(dim))) }),
		},
	}
}

// lowerSoftmax is the lowering that gives f self in its Wide dtype, and the maximum over dims.
func lowerSoftmax(f func(x, greatest Tensor, dims []int) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor {
		x := c.Lowered("self")
		x = x.To(c.DTypeOr(x.DType))
		if c.Bool("half_to_float") {
			x = x.Wide()
		}
		need.Float(x.Type)
		dims := shape.ReducedDims([]int{c.Int("dim")}, x.Type)
		wide := x.Wide()
		return f(wide, wide.Reduce(ir.ReduceMax, dims, true), dims).To(x.DType)
	}
}

func probabilitiesOf(x, greatest Tensor, dims []int) Tensor {
	e := x.Sub(greatest).Exp()
	return e.Div(e.Reduce(ir.ReduceSum, dims, true))
}

// softmaxBackward is the composition that gives f the cotangent and the result, in their Wide dtype.
func softmaxBackward(f func(g, y Tensor, dim int) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor {
		g, y := c.Self(), c.Tensor("output")
		need.Shape("the gradient", g.Type, y.Dims)
		return f(g.WideFloat(), y.WideFloat(), c.Int("dim")).To(g.DType)
	}
}

func softmaxGrad(g Tensor, s *Saved) Tensor {
	return g.Call("_softmax_backward_data", s.Tensor("result"), s.Int("dim"), g.DType)
}

func logSoftmaxGrad(g Tensor, s *Saved) Tensor {
	return g.Call("_log_softmax_backward_data", s.Tensor("result"), s.Int("dim"), g.DType)
}

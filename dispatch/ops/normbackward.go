package ops

// This file has the backward ops of the normalisation layers. Only PyTorch's autograd calls them, since
// the ops of norm.go are compositions and need no formulas. They are given the statistics that the
// forward op returned. Those of layer, group and batch norm share one formula.

import (
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func normBackwardOps() []Op {
	return []Op{
		{
			Schema: "native_layer_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, Tensor mean, Tensor rstd, " +
				"Tensor? weight, Tensor? bias, bool[] output_mask)",
			Several: layerNormBackward,
		},
		{
			Schema: "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, " +
				"int N, int C, int HxW, int group, bool[] output_mask)",
			Several: groupNormBackward,
		},
		{
			Schema: "native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, Tensor? running_mean, Tensor? running_var, " +
				"Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[] output_mask)",
			Several: batchNormBackward,
		},
		{
			Schema: "_weight_norm_interface_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor saved_norms, int dim)",
			Several: func(c *Call) []Tensor {
				v, magnitude := c.Tensor("saved_v"), c.Tensor("saved_g")
				dims := dimsBesides(v, c.Int("dim"))
				return []Tensor{
					autograd.PullBack(v, c.Self(), func(v Tensor) Tensor { return weightNorm(v, magnitude, dims)[0] }),
					autograd.PullBack(magnitude, c.Self(), func(magnitude Tensor) Tensor { return weightNorm(v, magnitude, dims)[0] }),
				}
			},
		},
	}
}

// A normalisation is what a backward op is given, all shaped to broadcast together. The weight may be nil.
type normalisation struct {
	cotangent, input Tensor
	mean, rstd       Tensor
	weight           Tensor
	// dims lists the dimensions that the statistics were taken over. It is nil if they were the running ones.
	dims []int
	// broadcastShape is the shape in which a parameter meets the input, and parameterShape is its own.
	broadcastShape, parameterShape []int
}

// gradients returns those of the input, the weight and the bias. One that output_mask leaves out is nil.
func (n normalisation) gradients(c *Call) []Tensor {
	g, x := n.cotangent.WideFloat(), n.input.WideFloat()
	mean, rstd := n.mean.Detach().Wide(), n.rstd.Detach().Wide()
	if autograd.NeedsGrad(c) && n.dims != nil {
		// For a second derivative the statistics must depend on x. These terms leave their values as
		// given, and lend them the gradients of statistics that are taken again.
		newMean, _, newVariance := moments(x, n.dims)
		mean = mean.Add(newMean.Sub(newMean.Detach()))
		rstd = rstd.Mul(newVariance.Sub(newVariance.Detach()).Mul(rstd.Square()).Add(1).Rsqrt())
	}
	normalised := x.Sub(mean).Mul(rstd)
	grad := affine(g, n.weight, nil)
	if n.dims != nil {
		grad = grad.Sub(grad.MeanKeepDims(n.dims...)).Sub(normalised.Mul(grad.Mul(normalised).MeanKeepDims(n.dims...)))
	}
	input := c.Tensor("input")
	inputGrad := grad.Mul(rstd).Reshape(input.Dims).To(input.DType)
	weightGrad := g.Mul(normalised)

	sumToParameter := func(t Tensor) Tensor {
		return t.SumTo(n.broadcastShape).Reshape(n.parameterShape).To(parameterDType(c, input))
	}
	grads := make([]Tensor, 3)
	wanted := c.OutputMask(len(grads))
	if wanted[0] {
		grads[0] = inputGrad
	}
	if wanted[1] {
		grads[1] = sumToParameter(weightGrad)
	}
	if wanted[2] {
		grads[2] = sumToParameter(g)
	}
	return grads
}

// inputOfBackward returns the argument input, which must have the cotangent's shape.
func inputOfBackward(c *Call) Tensor {
	input := c.Tensor("input")
	need.Shape("the gradient", c.Self().Type, input.Dims)
	return input
}

func layerNormBackward(c *Call) []Tensor {
	x := inputOfBackward(c)
	dims := normalizedDims(c, x)
	statisticShape := shape.Collapsed(x.Dims, dims)
	return normalisation{
		cotangent:      c.Self(),
		input:          x,
		mean:           c.Tensor("mean").Reshape(statisticShape),
		rstd:           c.Tensor("rstd").Reshape(statisticShape),
		weight:         c.Optional("weight"),
		dims:           dims,
		broadcastShape: c.Ints("normalized_shape"),
		parameterShape: c.Ints("normalized_shape"),
	}.gradients(c)
}

func groupNormBackward(c *Call) []Tensor {
	input := inputOfBackward(c)
	x := splitIntoGroups(c, input)
	dims := []int{2, 3}
	statisticShape := shape.Collapsed(x.Dims, dims)
	return normalisation{
		cotangent:      c.Self().Reshape(x.Dims),
		input:          x,
		mean:           c.Tensor("mean").Reshape(statisticShape),
		rstd:           c.Tensor("rstd").Reshape(statisticShape),
		weight:         groupedArgument(c, "weight", x),
		dims:           dims,
		broadcastShape: []int{x.Dims[1], x.Dims[2], 1},
		parameterShape: input.Dims[1:2],
	}.gradients(c)
}

func batchNormBackward(c *Call) []Tensor {
	x := inputOfBackward(c)
	n := normalisation{cotangent: c.Self(), input: x, weight: channelArgument(c, "weight", x)}
	if c.Bool("train") {
		n.mean = channelArgument(c, "save_mean", x)
		n.rstd = channelArgument(c, "save_invstd", x)
		n.dims = ir.Others(x.Rank(), []int{1})
	} else if variance := channelArgument(c, "running_var", x); variance != nil {
		n.mean = channelArgument(c, "running_mean", x)
		n.rstd = variance.Wide().Add(c.Get("eps")).Rsqrt()
	}
	if n.mean == nil || n.rstd == nil {
		fault.Fail("it needs the saved statistics in training, and the running ones outside it")
	}
	n.broadcastShape, n.parameterShape = n.mean.Dims, x.Dims[1:2]
	return n.gradients(c)
}

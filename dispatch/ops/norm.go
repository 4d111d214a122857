package ops

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// standardise returns x with a mean of 0 and a variance of 1 over dims, scaled and
// shifted, and then the mean, the variance and its inverse root, in the Wide dtype.
const standardise = core.Private + "standardise"

func affine(x, weight, bias Tensor) Tensor {
	if weight != nil {
		x = x.Mul(weight.Wide())
	}
	if bias != nil {
		x = x.Add(bias.Wide())
	}
	return x
}

func moments(x Tensor, dims []int) (mean, centred, variance Tensor) {
	mean = x.MeanKeepDims(dims...)
	centred = x.Sub(mean)
	return mean, centred, centred.Square().MeanKeepDims(dims...)
}

func normOps() []Op {
	first := func(f func(*Call) []Tensor) func(*Call) Tensor { return func(c *Call) Tensor { return f(c)[0] } }
	const layer, learnt = "(Tensor input, int[] normalized_shape, Tensor? weight", "(Tensor input, Tensor? weight, Tensor? bias, "
	const running, rates = "Tensor? running_mean, Tensor? running_var, ", "float momentum, float eps"
	const known = "Tensor running_mean, Tensor running_var, "
	return []Op{{
		Schema: standardise + "(Tensor input, int[] dims, Tensor? weight, Tensor? bias, float eps)", Recompute: true,
		Several: func(c *Call) []Tensor {
			mean, centred, variance := moments(c.Self().WideFloat(), c.Ints("dims"))
			scale := variance.Add(c.Get("eps")).Rsqrt()
			y := affine(centred.Mul(scale), c.Optional("weight"), c.Optional("bias"))
			return []Tensor{y.To(c.Self().DType), mean, variance.Detach(), scale}
		},
	},
		{Schema: "native_layer_norm" + layer + ", Tensor? bias, float eps)", Several: layerNorm},
		{Schema: "layer_norm" + layer + "=None, Tensor? bias=None, float eps=1e-05, bool cudnn_enable=True)", Compose: first(layerNorm)},
		{Schema: "rms_norm" + layer + "=None, float? eps=None)", Recompute: true, Compose: func(c *Call) Tensor {
			x, dims := c.Self().WideFloat(), normalizedDims(c, c.Self())
			eps := c.RealOr("eps", math.Ldexp(1, 1-significantBits[x.DType]))
			return affine(x.Mul(x.Square().MeanKeepDims(dims...).Add(eps).Rsqrt()), c.Optional("weight"), nil).To(c.Self().DType)
		}},
		{Schema: "_weight_norm(Tensor v, Tensor g, int dim=0)", Recompute: true, Compose: func(c *Call) Tensor {
			return weightNorm(c, c.Self(), c.Tensor("g"), c.Int("dim") == -1)[0]
		}},
		{Schema: "_weight_norm_interface(Tensor v, Tensor g, int dim=0)", Recompute: true, Several: func(c *Call) []Tensor {
			return weightNorm(c, c.Self(), c.Tensor("g"), false)
		}},
		{
			Schema: "_weight_norm_interface_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor saved_norms, int dim)",
			Several: func(c *Call) []Tensor {
				v, g := c.Tensor("saved_v"), c.Tensor("saved_g")
				return []Tensor{
					autograd.PullBack(v, c.Self(), func(v Tensor) Tensor { return weightNorm(c, v, g, false)[0] }),
					autograd.PullBack(g, c.Self(), func(g Tensor) Tensor { return weightNorm(c, v, g, false)[0] }),
				}
			},
		},
		{Schema: "native_group_norm" + learnt + "int N, int C, int HxW, int group, float eps)", Several: groupNorm},
		{Schema: "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, bool cudnn_enabled=True)", Compose: first(groupNorm)},
		{Schema: "native_batch_norm" + learnt + running + "bool training, " + rates + ")", Several: batchNorm},
		{Schema: "batch_norm" + learnt + running + "bool training, " + rates + ", bool cudnn_enabled)", Compose: func(c *Call) Tensor {
			if ir.Count(c.Self().Dims) == 0 {
				return c.Self()
			}
			return batchNorm(c)[0]
		}},
		{Schema: "_native_batch_norm_legit" + learnt + known + "bool training, " + rates + ")", Several: batchNorm},
		{Schema: "_native_batch_norm_legit.no_stats" + learnt + "bool training, " + rates + ")", Several: batchNorm},
		{Schema: "_native_batch_norm_legit_no_training" + learnt + known + rates + ")", Several: batchNorm},
		{Schema: "_native_batch_norm_legit_functional" + learnt + known + "bool training, " + rates + ")", Several: func(c *Call) []Tensor {
			mean, variance := c.Tensor("running_mean").Detach().Clone(), c.Tensor("running_var").Detach().Clone()
			given := c.PassedTo("native_batch_norm")
			given["running_mean"], given["running_var"] = mean, variance
			return append(c.Self().CallAll("native_batch_norm", given), mean, variance)
		}},
		{Schema: "instance_norm" + learnt + running + "bool use_input_stats, " + rates + ", bool cudnn_enabled)", Compose: func(c *Call) Tensor {
			need.Rank("the input", c.Self().Type, 3, ir.MaxRank)
			return normalizeByChannel(c, shape.Range(2, c.Self().Rank()), c.Bool("use_input_stats"))[0]
		}},
		{
			Schema:  "native_layer_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[] output_mask)",
			Several: layerNormBackward,
		}, {
			Schema:  "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, int N, int C, int HxW, int group, bool[] output_mask)",
			Several: groupNormBackward,
		}, {
			Schema:  "native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, " + running + "Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[] output_mask)",
			Several: batchNormBackward,
		},
	}
}

// weightNorm scales each of v's slices along dim, or all of v, to the length g. It also returns their lengths.
func weightNorm(c *Call, v, g Tensor, whole bool) []Tensor {
	over, wide := shape.Range(0, v.Rank()), v.WideFloat()
	if !whole {
		over = ir.Others(v.Rank(), []int{shape.WrapDim(c.Int("dim"), v.Type)})
	}
	lengths := vectorNorm(wide, 2, over...)
	return []Tensor{wide.Mul(g.Wide().Div(lengths)).To(v.DType), lengths.Detach()}
}

// parameterDType is that of the statistics that an op returns: its parameters', or else x's.
func parameterDType(c *Call, x Tensor) ir.DType {
	for _, name := range []string{"weight", "bias", "running_mean"} {
		if c.Has(name) {
			return c.Tensor(name).DType
		}
	}
	return x.DType
}

// normalizedDims returns the dimensions that normalized_shape names.
func normalizedDims(c *Call, x Tensor) []int {
	sizes := c.Ints("normalized_shape")
	if len(sizes) == 0 || len(sizes) > x.Rank() || !slices.Equal(sizes, x.Dims[x.Rank()-len(sizes):]) {
		fault.Fail("%v does not end with the shape to normalise, %v", x.Type, sizes)
	}
	for _, name := range []string{"weight", "bias"} {
		if c.Has(name) {
			need.Shape("the "+name, c.Tensor(name).Type, sizes)
		}
	}
	return shape.Range(x.Rank()-len(sizes), x.Rank())
}

func layerNorm(c *Call) []Tensor {
	x, d := c.Self(), parameterDType(c, c.Self())
	r := x.CallAll(standardise, normalizedDims(c, x), c.Get("weight"), c.Get("bias"), c.Get("eps"))
	return []Tensor{r[0], r[1].Detach().To(d), r[3].Detach().To(d)}
}

// channelArgument returns an argument that has one number for each of x's channels, shaped to broadcast.
func channelArgument(c *Call, name string, x Tensor) Tensor {
	if !c.Has(name) {
		return nil
	}
	return perChannel("the "+name, c.Tensor(name), x.Type)
}

// splitIntoGroups returns x as [batch, group, channel, rest], and a function that shapes an argument to match.
func splitIntoGroups(c *Call, x Tensor) (Tensor, func(name string) Tensor) {
	need.Rank("the input", x.Type, 2, ir.MaxRank)
	groups := c.IntOr("group", c.IntOr("num_groups", 0))
	if groups < 1 || x.Dims[1]%groups != 0 {
		fault.Fail("the %d channels of %v do not make %d groups", x.Dims[1], x.Type, groups)
	}
	dims := []int{x.Dims[0], groups, x.Dims[1] / groups, ir.Count(x.Dims[2:])}
	return x.Reshape(dims), func(name string) Tensor {
		if t := channelArgument(c, name, x); t != nil {
			return t.Reshape([]int{groups, dims[2], 1})
		}
		return nil
	}
}

func groupNorm(c *Call) []Tensor {
	x, shaped := splitIntoGroups(c, c.Self())
	r, d := x.CallAll(standardise, []int{2, 3}, shaped("weight"), shaped("bias"), c.Get("eps")), parameterDType(c, x)
	return []Tensor{r[0].Reshape(c.Self().Dims), r[1].Reshape(x.Dims[:2]).To(d), r[3].Reshape(x.Dims[:2]).To(d)}
}

func batchNorm(c *Call) []Tensor {
	need.Rank("the input", c.Self().Type, 2, ir.MaxRank)
	return normalizeByChannel(c, ir.Others(c.Self().Rank(), []int{1}), c.Bool("training"))
}

// normalizeByChannel normalises by the statistics over dims, which then move the running
// ones, or else by the running ones.
func normalizeByChannel(c *Call, dims []int, training bool) []Tensor {
	x := c.Self()
	weight, bias, mean, variance := channelArgument(c, "weight", x), channelArgument(c, "bias", x), channelArgument(c, "running_mean", x), channelArgument(c, "running_var", x)
	d := parameterDType(c, x)
	if !training {
		if mean == nil || variance == nil {
			fault.Fail("outside training it needs the running mean and variance")
		}
		scale := affine(variance.Detach().Wide().Add(c.Get("eps")).Rsqrt(), weight, nil)
		none := x.Zeros([]int{0}).To(d)
		return []Tensor{affine(x.WideFloat().Sub(mean.Detach().Wide()), scale, bias).To(x.DType), none, none}
	}
	r, count := x.CallAll(standardise, dims, weight, bias, c.Get("eps")), float64(ir.Count(ir.Pick(x.Dims, dims)))
	follow := func(name string, statistic Tensor) {
		if t := c.Optional(name); t != nil && ir.Count(x.Dims) > 0 {
			t = t.Detach()
			t.CopyFrom(t.Wide().Mul(1 - c.Real("momentum")).Add(statistic.MeanKeepDims(0).Flatten().Mul(c.Real("momentum"))))
		}
	}
	r[1], r[3] = r[1].Detach(), r[3].Detach()
	follow("running_mean", r[1])
	follow("running_var", r[2].Mul(count/(count-1)))
	return []Tensor{r[0], r[1].Flatten().To(d), r[3].Flatten().To(d)}
}

// A normalisation is what the backward op of one is given, all shaped to broadcast.
type normalisation struct {
	g, x, mean, scale, weight Tensor
	// over lists the dimensions that the statistics were taken over, and is nil if they were fixed.
	over []int
}

// gradients returns the input's, and then the weight's and the bias's, which are
// summed to the shape learnt, and given the shape of a parameter.
func (n normalisation) gradients(c *Call, learnt, parameter []int) []Tensor {
	input := c.Tensor("input")
	g, x, mean, scale := n.g.WideFloat(), n.x.WideFloat(), n.mean.Detach().Wide(), n.scale.Detach().Wide()
	if autograd.NeedsGrad(c) && n.over != nil { // the given statistics get the slopes of true ones
		m, _, v := moments(x, n.over)
		mean, scale = mean.Add(m.Sub(m.Detach())), scale.Mul(v.Sub(v.Detach()).Mul(scale.Square()).Add(1).Rsqrt())
	}
	unit, slope := x.Sub(mean).Mul(scale), affine(g, n.weight, nil)
	if n.over != nil {
		slope = slope.Sub(slope.MeanKeepDims(n.over...)).Sub(unit.Mul(slope.Mul(unit).MeanKeepDims(n.over...)))
	}
	d := parameterDType(c, input)
	grads := []Tensor{slope.Mul(scale).Reshape(input.Dims).To(input.DType), g.Mul(unit), g}
	for i, wanted := range c.OutputMask(3) {
		if !wanted {
			grads[i] = nil
		} else if i > 0 {
			grads[i] = grads[i].SumTo(learnt).Reshape(parameter).To(d)
		}
	}
	return grads
}

func inputOfBackward(c *Call) Tensor {
	need.Shape("the gradient", c.Self().Type, c.Tensor("input").Dims)
	return c.Tensor("input")
}

func layerNormBackward(c *Call) []Tensor {
	x, sizes := inputOfBackward(c), c.Ints("normalized_shape")
	over := normalizedDims(c, x)
	rows := shape.Collapsed(x.Dims, over)
	return normalisation{c.Self(), x, c.Tensor("mean").Reshape(rows), c.Tensor("rstd").Reshape(rows), c.Optional("weight"), over}.gradients(c, sizes, sizes)
}

func groupNormBackward(c *Call) []Tensor {
	x, shaped := splitIntoGroups(c, inputOfBackward(c))
	over := []int{2, 3}
	rows := shape.Collapsed(x.Dims, over)
	n := normalisation{c.Self().Reshape(x.Dims), x, c.Tensor("mean").Reshape(rows), c.Tensor("rstd").Reshape(rows), shaped("weight"), over}
	return n.gradients(c, []int{x.Dims[1], x.Dims[2], 1}, c.Tensor("input").Dims[1:2])
}

func batchNormBackward(c *Call) []Tensor {
	x := inputOfBackward(c)
	n := normalisation{g: c.Self(), x: x, weight: channelArgument(c, "weight", x)}
	if c.Bool("train") {
		n.mean, n.scale, n.over = channelArgument(c, "save_mean", x), channelArgument(c, "save_invstd", x), ir.Others(x.Rank(), []int{1})
	} else if variance := channelArgument(c, "running_var", x); variance != nil {
		n.mean, n.scale = channelArgument(c, "running_mean", x), variance.Wide().Add(c.Get("eps")).Rsqrt()
	}
	if n.mean == nil || n.scale == nil {
		fault.Fail("it needs the saved statistics in training, and the running ones outside it")
	}
	return n.gradients(c, n.mean.Dims, x.Dims[1:2])
}

package ops

// This file has the normalisation layers. Layer, group, batch and instance norm differ only in the
// dimensions that they take statistics over, so all four call one private op, standardise. That saves
// only its arguments, and recomputes the statistics during the backward pass. The backward ops that
// PyTorch's autograd calls are in normbackward.go.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func normOps() []Op {
	return slices.Concat([]Op{standardiseOp()}, layerNormOps(), groupNormOps(), batchNormOps(), weightNormOps(), normBackwardOps())
}

const standardiseName = core.Private + "standardise"

func standardiseOp() Op {
	return Op{
		Schema:    standardiseName + "(Tensor input, int[] dims, Tensor? weight, Tensor? bias, float eps)",
		Recompute: true,
		Several: func(c *Call) []Tensor {
			mean, centred, variance := moments(c.Self().WideFloat(), c.Ints("dims"))
			rstd := variance.Add(c.Get("eps")).Rsqrt()
			y := affine(centred.Mul(rstd), c.Optional("weight"), c.Optional("bias"))
			return []Tensor{y.To(c.Self().DType), mean, variance.Detach(), rstd}
		},
	}
}

// standardised has the results of standardise. The statistics are in the Wide dtype, and keep their dimensions.
type standardised struct {
	output         Tensor
	mean, variance Tensor
	// rstd is 1/√(variance + eps).
	rstd Tensor
}

// standardise gives x a mean of 0 and a variance of 1 over dims, and then scales and shifts it. The weight and the bias may be nil.
func standardise(x Tensor, dims []int, weight, bias Tensor, eps core.Number) standardised {
	results := x.CallAll(standardiseName, dims, weight, bias, eps)
	return standardised{output: results[0], mean: results[1], variance: results[2], rstd: results[3]}
}

// affine returns x·weight + bias, for an x in its Wide dtype. The weight and the bias may be nil.
func affine(x, weight, bias Tensor) Tensor {
	if weight != nil {
		x = x.Mul(weight.Wide())
	}
	if bias != nil {
		x = x.Add(bias.Wide())
	}
	return x
}

// moments returns x's mean over dims, x less that mean, and the biased variance.
func moments(x Tensor, dims []int) (mean, centred, variance Tensor) {
	mean = x.MeanKeepDims(dims...)
	centred = x.Sub(mean)
	return mean, centred, centred.Square().MeanKeepDims(dims...)
}

// parameterDType is the dtype of the statistics that an op returns: its parameters', or else x's.
func parameterDType(c *Call, x Tensor) ir.DType {
	for _, name := range []string{"weight", "bias", "running_mean"} {
		if c.Has(name) {
			return c.Tensor(name).DType
		}
	}
	return x.DType
}

// channelArgument returns an argument that has one number for each of x's channels, shaped to broadcast, or nil.
func channelArgument(c *Call, name string, x Tensor) Tensor {
	if !c.Has(name) {
		return nil
	}
	return perChannel("the "+name, c.Tensor(name), x.Type)
}

func layerNormOps() []Op {
	return []Op{
		{
			Schema:  "native_layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float eps)",
			Several: layerNorm,
		},
		{
			Schema: "layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, " +
				"float eps=1e-05, bool cudnn_enable=True)",
			Compose: firstResult(layerNorm),
		},
		{
			Schema:    "rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None)",
			Recompute: true,
			Compose: func(c *Call) Tensor {
				x := c.Self().WideFloat()
				dims := normalizedDims(c, c.Self())
				machineEpsilon := math.Ldexp(1, 1-significantBits[x.DType])
				inverseRMS := x.Square().MeanKeepDims(dims...).Add(c.RealOr("eps", machineEpsilon)).Rsqrt()
				return affine(x.Mul(inverseRMS), c.Optional("weight"), nil).To(c.Self().DType)
			},
		},
	}
}

// normalizedDims returns the dimensions of x that normalized_shape names. It checks the parameters against that shape too.
func normalizedDims(c *Call, x Tensor) []int {
	sizes := c.Ints("normalized_shape")
	first := x.Rank() - len(sizes)
	if len(sizes) == 0 || first < 0 || !slices.Equal(sizes, x.Dims[first:]) {
		fault.Fail("%v does not end with the shape to normalise, %v", x.Type, sizes)
	}
	for _, name := range []string{"weight", "bias"} {
		if c.Has(name) {
			need.Shape("the "+name, c.Tensor(name).Type, sizes)
		}
	}
	return shape.Range(first, x.Rank())
}

// layerNorm returns the output, the mean and the rstd.
func layerNorm(c *Call) []Tensor {
	x := c.Self()
	d := parameterDType(c, x)
	s := standardise(x, normalizedDims(c, x), c.Optional("weight"), c.Optional("bias"), c.Number("eps"))
	return []Tensor{s.output, s.mean.Detach().To(d), s.rstd.Detach().To(d)}
}

func groupNormOps() []Op {
	return []Op{
		{
			Schema:  "native_group_norm(Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, float eps)",
			Several: groupNorm,
		},
		{
			Schema:  "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, bool cudnn_enabled=True)",
			Compose: firstResult(groupNorm),
		},
	}
}

// splitIntoGroups reshapes the input to [batch, group, channel, rest].
func splitIntoGroups(c *Call, x Tensor) Tensor {
	need.Rank("the input", x.Type, 2, ir.MaxRank)
	groups := c.IntOr("group", c.IntOr("num_groups", 0))
	if groups < 1 || x.Dims[1]%groups != 0 {
		fault.Fail("the %d channels of %v do not make %d groups", x.Dims[1], x.Type, groups)
	}
	return x.Reshape([]int{x.Dims[0], groups, x.Dims[1] / groups, ir.Count(x.Dims[2:])})
}

// groupedArgument is channelArgument, shaped to broadcast to the input once that is split into groups.
func groupedArgument(c *Call, name string, grouped Tensor) Tensor {
	t := channelArgument(c, name, c.Tensor("input"))
	if t == nil {
		return nil
	}
	return t.Reshape([]int{grouped.Dims[1], grouped.Dims[2], 1})
}

// groupNorm returns the output, and the mean and the rstd as [batch, group].
func groupNorm(c *Call) []Tensor {
	x := splitIntoGroups(c, c.Self())
	s := standardise(x, []int{2, 3}, groupedArgument(c, "weight", x), groupedArgument(c, "bias", x), c.Number("eps"))
	d := parameterDType(c, x)
	return []Tensor{s.output.Reshape(c.Self().Dims), s.mean.Reshape(x.Dims[:2]).To(d), s.rstd.Reshape(x.Dims[:2]).To(d)}
}

func batchNormOps() []Op {
	return []Op{
		{
			Schema: "native_batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, " +
				"bool training, float momentum, float eps)",
			Several: batchNorm,
		},
		{
			Schema: "batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, " +
				"bool training, float momentum, float eps, bool cudnn_enabled)",
			Compose: func(c *Call) Tensor {
				if ir.Count(c.Self().Dims) == 0 {
					return c.Self()
				}
				return batchNorm(c)[0]
			},
		},
		{
			Schema: "_native_batch_norm_legit(Tensor input, Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var, " +
				"bool training, float momentum, float eps)",
			Several: batchNorm,
		},
		{
			Schema:  "_native_batch_norm_legit.no_stats(Tensor input, Tensor? weight, Tensor? bias, bool training, float momentum, float eps)",
			Several: batchNorm,
		},
		{
			Schema: "_native_batch_norm_legit_no_training(Tensor input, Tensor? weight, Tensor? bias, " +
				"Tensor running_mean, Tensor running_var, float momentum, float eps)",
			Several: batchNorm,
		},
		{
			Schema: "_native_batch_norm_legit_functional(Tensor input, Tensor? weight, Tensor? bias, " +
				"Tensor running_mean, Tensor running_var, bool training, float momentum, float eps)",
			Several: func(c *Call) []Tensor {
				mean := c.Tensor("running_mean").Detach().Clone()
				variance := c.Tensor("running_var").Detach().Clone()
				return append(nativeBatchNorm(c, mean, variance), mean, variance)
			},
		},
		{
			Schema: "instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, " +
				"bool use_input_stats, float momentum, float eps, bool cudnn_enabled)",
			Compose: func(c *Call) Tensor {
				need.Rank("the input", c.Self().Type, 3, ir.MaxRank)
				return normalizeByChannel(c, shape.Range(2, c.Self().Rank()), c.Bool("use_input_stats"))[0]
			},
		},
	}
}

// nativeBatchNorm calls native_batch_norm with the call's arguments, but with other running statistics.
func nativeBatchNorm(c *Call, mean, variance Tensor) []Tensor {
	return c.Self().CallAll("native_batch_norm",
		c.Get("weight"), c.Get("bias"), mean, variance, c.Get("training"), c.Get("momentum"), c.Get("eps"))
}

func batchNorm(c *Call) []Tensor {
	need.Rank("the input", c.Self().Type, 2, ir.MaxRank)
	return normalizeByChannel(c, ir.Others(c.Self().Rank(), []int{1}), c.Bool("training"))
}

// normalizeByChannel returns the output, the mean and the rstd. In training it normalises by the
// statistics over dims, and updates the running ones. Otherwise it normalises by the running ones, and
// its last two results are empty.
func normalizeByChannel(c *Call, dims []int, training bool) []Tensor {
	x := c.Self()
	weight, bias := channelArgument(c, "weight", x), channelArgument(c, "bias", x)
	runningMean, runningVariance := channelArgument(c, "running_mean", x), channelArgument(c, "running_var", x)
	d := parameterDType(c, x)
	if !training {
		if runningMean == nil || runningVariance == nil {
			fault.Fail("outside training it needs the running mean and variance")
		}
		scale := affine(runningVariance.Detach().Wide().Add(c.Get("eps")).Rsqrt(), weight, nil)
		empty := x.Zeros([]int{0}).To(d)
		centred := x.WideFloat().Sub(runningMean.Detach().Wide())
		return []Tensor{affine(centred, scale, bias).To(x.DType), empty, empty}
	}
	s := standardise(x, dims, weight, bias, c.Number("eps"))
	mean, rstd := s.mean.Detach(), s.rstd.Detach()
	count := float64(countOver(x.Type, dims))
	updateRunningStatistic(c, "running_mean", mean)
	updateRunningStatistic(c, "running_var", s.variance.Mul(count/(count-1)))
	return []Tensor{s.output, mean.Flatten().To(d), rstd.Flatten().To(d)}
}

// updateRunningStatistic moves the named argument toward the batch's mean of a statistic, by the momentum.
func updateRunningStatistic(c *Call, name string, statistic Tensor) {
	if !c.Has(name) || ir.Count(c.Self().Dims) == 0 {
		return
	}
	running, momentum := c.Tensor(name).Detach(), c.Real("momentum")
	running.CopyFrom(running.Wide().Mul(1 - momentum).Add(statistic.MeanKeepDims(0).Flatten().Mul(momentum)))
}

func weightNormOps() []Op {
	return []Op{
		{
			Schema:    "_weight_norm(Tensor v, Tensor g, int dim=0)",
			Recompute: true,
			Compose: func(c *Call) Tensor {
				v := c.Self()
				if c.Int("dim") == -1 { // This op takes −1 to mean all of v, not its last dimension.
					return weightNorm(v, c.Tensor("g"), shape.Range(0, v.Rank()))[0]
				}
				return weightNorm(v, c.Tensor("g"), dimsBesides(v, c.Int("dim")))[0]
			},
		},
		{
			Schema:    "_weight_norm_interface(Tensor v, Tensor g, int dim=0)",
			Recompute: true,
			Several: func(c *Call) []Tensor {
				return weightNorm(c.Self(), c.Tensor("g"), dimsBesides(c.Self(), c.Int("dim")))
			},
		},
	}
}

// dimsBesides returns every dimension of x but one.
func dimsBesides(x Tensor, dim int) []int {
	return ir.Others(x.Rank(), []int{shape.WrapDim(dim, x.Type)})
}

// weightNorm scales v so that its norm over dims is the magnitude. It also returns the norm that v had.
func weightNorm(v, magnitude Tensor, dims []int) []Tensor {
	wide := v.WideFloat()
	norm := vectorNorm(wide, 2, dims...)
	return []Tensor{wide.Mul(magnitude.Wide().Div(norm)).To(v.DType), norm.Detach()}
}

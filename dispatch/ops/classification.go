package ops

// This file has cross entropy and the negative log-likelihood. All of them come down to nll_loss, which
// takes one row of log-probabilities for each sample. That op and nll_loss_backward are linear, and each
// is the other's gradient. Neither scatters: the backward op compares each column's index with the target.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func classificationOps() []Op {
	return []Op{
		{
			Schema: "cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int ignore_index=-100, " +
				"float label_smoothing=0.0)",
			AutocastFor: crossEntropyAutocast,
			Compose:     crossEntropy,
		},
		rowLossesOp(),
		{
			Schema:   "nll_loss_nd(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int ignore_index=-100)",
			Aliases:  "nll_loss2d",
			Autocast: core.ToFloat32,
			Compose: func(c *Call) Tensor {
				x, target, options := c.Self(), c.Tensor("target"), nllOptionsOf(c)
				if x.Rank() <= 2 {
					return nllLoss(x, target, options)
				}
				need.Shape("the target", target.Type, ir.Pick(x.Dims, ir.Others(x.Rank(), []int{1})))
				checkIndices(c, "target", target, 0, x.Dims[1], options.ignoreIndex)
				losses := nllLoss(x.MoveDim(1, -1).Rows(), target.Flatten(), options)
				if reductionOf(c) == reduceNone {
					return losses.Reshape(target.Dims)
				}
				return losses
			},
		},
		{
			Schema: "nll_loss_forward(Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index)",
			Several: func(c *Call) []Tensor {
				x := c.Self()
				losses := nllLoss(x, c.Tensor("target"), nllOptionsOf(c))
				total := totalWeight(c, x.Type).To(x.DType)
				if reductionOf(c) == reduceNone && x.Rank() > 1 {
					total = total.Constant(0)
				}
				return []Tensor{losses, total.Stored()}
			},
		},
		{
			Schema:   "nll_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int ignore_index=-100)",
			Autocast: core.ToFloat32,
			Lower:    lowerNLLLoss,
			Grads: []Formula{wrt("self", "target weight", func(g Tensor, s *Saved) Tensor {
				return nllLossBackward(g, s.Type("self"), s.Tensor("target"), savedNLLOptions(s))
			})},
		},
		{
			Schema: "nll_loss_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index, " +
				"Tensor? total_weight=None)",
			Lower: lowerNLLLossBackward,
			Grads: []Formula{wrt("grad_output", "target weight", func(g Tensor, s *Saved) Tensor {
				return nllLoss(g, s.Tensor("target"), savedNLLOptions(s))
			})},
		},
	}
}

// nllOptions are the arguments that every op of this file takes after the target.
type nllOptions struct {
	// weight is nil, or has a number for each class.
	weight      core.Operand
	reduction   lossReduction
	ignoreIndex int
}

func nllOptionsOf(c *Call) nllOptions {
	return nllOptions{weight: c.Get("weight"), reduction: lossReduction(c.Int("reduction")), ignoreIndex: c.Int("ignore_index")}
}

func savedNLLOptions(s *Saved) nllOptions {
	return nllOptions{weight: s.Operand("weight"), reduction: lossReduction(s.Int("reduction")), ignoreIndex: s.Int("ignore_index")}
}

func nllLoss(x, target Tensor, o nllOptions) Tensor {
	return x.Call("nll_loss", target, o.weight, int(o.reduction), o.ignoreIndex)
}

func nllLossND(x, target Tensor, o nllOptions) Tensor {
	return x.Call("nll_loss_nd", target, o.weight, int(o.reduction), o.ignoreIndex)
}

// nllLossBackward takes only the type of nll_loss's self. The op reads none of its values, so a broadcast zero stands in for it.
func nllLossBackward(g Tensor, self ir.Type, target Tensor, o nllOptions) Tensor {
	placeholder := g.Zeros(nil).To(self.DType).Expand(self.Dims)
	return g.Call("nll_loss_backward", placeholder, target, o.weight, int(o.reduction), o.ignoreIndex)
}

// crossEntropy takes as its target either class numbers, or a probability for each class.
func crossEntropy(c *Call) Tensor {
	x, target, smoothing := c.Self(), c.Tensor("target"), c.Real("label_smoothing")
	need.Rank("the scores", x.Type, 1, ir.MaxRank)
	need.Float(x.Type)
	if !(smoothing >= 0 && smoothing <= 1) { // A NaN fails too.
		fault.Fail("label_smoothing must be from 0 to 1, not %v", smoothing)
	}
	if takesNarrowScores(c) {
		return narrowCrossEntropy(c)
	}
	classDim := min(x.Rank()-1, 1)
	classes := float64(x.Dims[classDim])
	logProbs := x.LogSoftmax(classDim, ir.Wide(x.DType))
	weight := c.Optional("weight")
	if weight != nil {
		need.Shape("the weight", weight.Type, x.Dims[classDim:classDim+1])
		weight = weight.Wide()
	}
	if slices.Equal(x.Dims, target.Dims) && target.DType.IsFloat() {
		smoothed := target.Wide().Mul(1 - smoothing).Add(smoothing / classes)
		return reduceLosses(c, weightClasses(logProbs, weight, classDim).Mul(smoothed).Sum(classDim).Neg(), x.DType)
	}

	options := nllOptionsOf(c)
	options.weight = weight
	loss := nllLossND(logProbs, target, options)
	if smoothing == 0 {
		return loss.To(x.DType)
	}
	// Smoothing mixes in the log-probabilities of all the classes, reduced as the loss was.
	ignored := target.Eq(options.ignoreIndex)
	allClasses := ignored.Where(0, weightClasses(logProbs, weight, classDim).Sum(classDim))
	if options.reduction != reduceNone {
		allClasses = allClasses.SumAll()
	}
	if options.reduction == reduceMean {
		// Where every log-probability is −1, the sum of the losses is that of the samples' weights.
		summed := nllOptions{weight: weight, reduction: reduceSum, ignoreIndex: options.ignoreIndex}
		allClasses = allClasses.Div(nllLossND(logProbs.Full(logProbs.Dims, -1), target, summed))
	}
	return loss.Mul(1 - smoothing).Sub(allClasses.Mul(smoothing / classes)).To(x.DType)
}

// weightClasses multiplies x by a vector along classDim, unless that is nil.
func weightClasses(x, weight Tensor, classDim int) Tensor {
	if weight == nil {
		return x
	}
	return x.Mul(weight.Reshape(shape.Collapsed(x.Dims[classDim:], shape.Range(1, x.Rank()-classDim))))
}

func lowerNLLLoss(c *Call) Tensor {
	checkClassification(c)
	x := c.Lowered("self")
	last := x.Rank() - 1
	target, counted, weights := classTargets(c, x.Type)
	losses := counted.Where(x.Gather(last, target).Wide().Mul(weights).Neg(), 0)
	reduction := reductionOf(c)
	if reduction == reduceNone {
		return losses.Reshape(x.Dims[:last]).To(x.DType)
	}
	total := losses.Reduce(ir.ReduceSum, shape.Range(0, x.Rank()), false)
	if reduction == reduceMean {
		total = total.Div(totalWeight(c, x.Type))
	}
	return total.To(x.DType)
}

func lowerNLLLossBackward(c *Call) Tensor {
	checkClassification(c)
	self, g := c.Tensor("self").Type, c.Lowered("grad_output")
	last := len(self.Dims) - 1
	target, counted, weights := classTargets(c, self)
	if g.DType != self.DType || (g.Rank() > 0 && !slices.Equal(g.Dims, self.Dims[:last])) {
		fault.Fail("grad_output %v does not match %v", g.Type, self)
	}
	if g.Rank() > 0 {
		g = g.Reshape(target.Dims)
	}
	grads := weights.Mul(g.Wide()).Neg()
	if reductionOf(c) == reduceMean {
		grads = grads.Div(totalWeight(c, self))
	}
	isTarget := c.Iota(self.Dims, last).Eq(target)
	return isTarget.Where(counted.Where(grads, 0), c.Constant(0, grads.DType, self.Dims)).To(self.DType)
}

// checkClassification checks the arguments self, target and weight of nll_loss or its backward op.
func checkClassification(c *Call) {
	x, target := c.Tensor("self").Type, c.Tensor("target")
	last := len(x.Dims) - 1
	if last < 0 || last > 1 || !x.DType.IsFloat() || !slices.Equal(x.Dims[:last], target.Dims) {
		fault.Fail("it needs floating-point scores [N,C] and class numbers [N], not %v and %v", x, target.Type)
	}
	if !target.DType.IsInt() {
		fault.Fail("the class numbers must be integers, not %v; Cast them to tensor.Int64", target.Type)
	}
	if weight := c.Optional("weight"); weight != nil && !weight.Equal(ir.Type{DType: x.DType, Dims: x.Dims[last:]}) {
		fault.Fail("the weight %v is not one number for each class of %v", weight.Type, x)
	}
	checkIndices(c, "target", target, 0, x.Dims[last], c.Int("ignore_index"))
}

// totalWeight sums the samples' weights. It works those out again, which is cheaper than a buffer for them.
func totalWeight(c *Call, scores ir.Type) Tensor {
	_, _, weights := classTargets(c, scores)
	return weights.Reduce(ir.ReduceSum, shape.Range(0, len(scores.Dims)), false)
}

// classTargets returns three lowered columns: each sample's class, whether it counts, and its weight, which is 0 if it does not.
func classTargets(c *Call, scores ir.Type) (target, counted, weights Tensor) {
	last := len(scores.Dims) - 1
	target = c.Lowered("target").To(ir.Int64).Reshape(shape.Collapsed(scores.Dims, []int{last}))
	counted = target.Ne(target.Integer(c.Int("ignore_index")))
	weights = counted.To(ir.Wide(scores.DType))
	if c.Has("weight") {
		weights = weights.Mul(c.Lowered("weight").Expand(scores.Dims).Gather(last, target).Wide())
	}
	return target, counted, weights
}

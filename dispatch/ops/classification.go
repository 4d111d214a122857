package ops

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func classificationOps() []Op {
	const operands, options = "(Tensor self, Tensor target, Tensor? weight", "=None, int reduction=1, int ignore_index=-100"
	const given = ", int reduction, int ignore_index"
	return []Op{{
		Schema: "cross_entropy_loss" + operands + options + ", float label_smoothing=0.0)", Compose: crossEntropy,
	}, {
		Schema: "nll_loss_nd" + operands + options + ")", Aliases: "nll_loss2d",
		Compose: func(c *Call) Tensor {
			x, target := c.Self(), c.Tensor("target")
			if x.Rank() <= 2 {
				return x.Call("nll_loss", c.Args[1:]...)
			}
			need.Shape("the target", target.Type, ir.Pick(x.Dims, ir.Others(x.Rank(), []int{1})))
			checkIndices(c, "target", target, 0, x.Dims[1], c.Int("ignore_index"))
			losses := x.MoveDim(1, -1).Rows().Call("nll_loss", append([]any{target.Flatten()}, c.Args[2:]...)...)
			if lossReduction(&c.Arguments) == "none" {
				return losses.Reshape(target.Dims)
			}
			return losses
		},
	}, {
		Schema: "nll_loss_forward" + operands + given + ")",
		Several: func(c *Call) []Tensor {
			x := c.Self()
			losses, total := x.Call("nll_loss", c.Args[1:]...), totalWeight(c, x.Type).To(x.DType)
			if lossReduction(&c.Arguments) == "none" && x.Rank() > 1 {
				total = total.Constant(0)
			}
			return []Tensor{losses, total.Stored()}
		},
	}, {
		Schema: "nll_loss" + operands + options + ")",
		Lower: func(c *Call) Tensor {
			checkClassification(c)
			x, last := c.Lowered("self"), len(c.Tensor("self").Dims)-1
			target, counted, weights := classTargets(c, x.Type)
			losses := counted.Where(x.Gather(last, target).Wide().Mul(weights).Neg(), weights.Constant(0))
			if lossReduction(&c.Arguments) == "none" {
				return losses.Reshape(x.Dims[:last]).To(x.DType)
			}
			total := losses.Reduce(ir.ReduceSum, shape.Range(0, last+1), false)
			if lossReduction(&c.Arguments) == "mean" {
				total = total.Div(totalWeight(c, x.Type))
			}
			return total.To(x.DType)
		},
		Grads: []Formula{wrt("self", "target weight", func(g Tensor, s *Saved) Tensor {
			return g.Call("nll_loss_backward", standIn(s, "self", g), s.Tensor("target"), s.Operand("weight"), s.Int("reduction"), s.Int("ignore_index"))
		})},
	}, {
		Schema: "nll_loss_backward(Tensor grad_output, " + operands[1:] + given + ", Tensor? total_weight=None)",
		Lower: func(c *Call) Tensor {
			checkClassification(c)
			t, g := c.Tensor("self").Type, c.Lowered("grad_output")
			target, counted, weights := classTargets(c, t)
			if want := t.Dims[:len(t.Dims)-1]; g.DType != t.DType || len(g.Dims) > 0 && !slices.Equal(g.Dims, want) {
				fault.Fail("grad_output %v does not match %v", g.Type, t)
			}
			if len(g.Dims) > 0 {
				g = g.Reshape(target.Dims)
			}
			slopes := weights.Mul(g.Wide()).Neg()
			if lossReduction(&c.Arguments) == "mean" {
				slopes = slopes.Div(totalWeight(c, t))
			}
			hit := c.Iota(t.Dims, len(t.Dims)-1).Eq(target)
			return hit.Where(counted.Where(slopes, 0), c.Constant(0, slopes.DType, t.Dims)).To(t.DType)
		},
		Grads: []Formula{wrt("grad_output", "target weight", func(g Tensor, s *Saved) Tensor {
			return g.Call("nll_loss", s.Tensor("target"), s.Operand("weight"), s.Int("reduction"), s.Int("ignore_index"))
		})},
	}}
}

func crossEntropy(c *Call) Tensor {
	x, target, smoothing := c.Self(), c.Tensor("target"), c.Real("label_smoothing")
	need.Rank("the scores", x.Type, 1, ir.MaxRank)
	if need.Float(x.Type); !(smoothing >= 0 && smoothing <= 1) {
		fault.Fail("label_smoothing must be from 0 to 1, not %v", smoothing)
	}
	dim := min(x.Rank()-1, 1)
	logs, classes, weight := x.LogSoftmax(dim, ir.Wide(x.DType)), float64(x.Dims[dim]), c.Optional("weight")
	if weight != nil {
		need.Shape("the weight", weight.Type, x.Dims[dim:dim+1])
		weight = weight.Wide()
	}
	weighted := func() Tensor {
		if weight == nil {
			return logs
		}
		return logs.Mul(weight.Reshape(shape.Collapsed(x.Dims[dim:], shape.Range(1, x.Rank()-dim))))
	}
	if slices.Equal(x.Dims, target.Dims) && target.DType.IsFloat() { // probabilities
		shares := target.Wide().Mul(1 - smoothing).Add(smoothing / classes)
		return reduceLosses(c, weighted().Mul(shares).Sum(dim).Neg(), x.DType)
	}
	hard := func(logs Tensor, reduction any) Tensor {
		return logs.Call("nll_loss_nd", target, weight, reduction, c.Get("ignore_index"))
	}
	loss := hard(logs, c.Get("reduction"))
	if smoothing > 0 {
		even := target.Eq(c.Get("ignore_index")).Where(0, weighted().Sum(dim))
		if lossReduction(&c.Arguments) != "none" {
			even = even.SumAll()
		}
		if lossReduction(&c.Arguments) == "mean" {
			even = even.Div(hard(logs.Full(logs.Dims, -1), 2))
		}
		loss = loss.Mul(1 - smoothing).Sub(even.Mul(smoothing / classes))
	}
	return loss.To(x.DType)
}

func checkClassification(c *Call) {
	x, target := c.Tensor("self").Type, c.Tensor("target")
	last := len(x.Dims) - 1
	if last < 0 || last > 1 || !x.DType.IsFloat() || !slices.Equal(x.Dims[:last], target.Dims) {
		fault.Fail("it needs floating-point scores [N,C] and class numbers [N], not %v and %v", x, target.Type)
	}
	if !target.DType.IsInt() {
		fault.Fail("the class numbers must be integers, not %v; Cast them to tensor.Int64", target.Type)
	}
	if c.Has("weight") {
		if w := c.Tensor("weight").Type; !w.Equal(ir.Type{DType: x.DType, Dims: x.Dims[last:]}) {
			fault.Fail("the weight %v is not one number for each class of %v", w, x)
		}
	}
	checkIndices(c, "target", target, 0, x.Dims[last], c.Int("ignore_index"))
}

// totalWeight works the weights out again, which is cheaper than a buffer for them.
func totalWeight(c *Call, scores ir.Type) Tensor {
	_, _, weights := classTargets(c, scores)
	return weights.Reduce(ir.ReduceSum, ir.Others(len(scores.Dims), nil), false)
}

// classTargets returns, as columns, each sample's class, whether it counts, and its weight.
func classTargets(c *Call, scores ir.Type) (target, counted, weights Tensor) {
	last := len(scores.Dims) - 1
	target = c.Lowered("target").To(ir.Int64).Reshape(shape.Collapsed(scores.Dims, []int{last}))
	counted = target.Ne(c.Integer(c.Int("ignore_index"), target.Dims))
	weights = counted.To(ir.Wide(scores.DType))
	if c.Has("weight") {
		weights = weights.Mul(c.Lowered("weight").Expand(scores.Dims).Gather(last, target).Wide())
	}
	return target, counted, weights
}

// standIn has the type of an argument whose values a backward op does not read.
func standIn(s *Saved, name string, g Tensor) Tensor {
	return g.Zeros(nil).To(s.Type(name).DType).Expand(s.Type(name).Dims)
}

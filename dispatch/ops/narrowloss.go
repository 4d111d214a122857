package ops

// This file is cross entropy for 16-bit scores, such as a language model's logits. It computes in Float32, and
// keeps no Float32 copy of them. The gradient needs only the scores and two numbers for each row, and can take
// the scores' place in HBM. Each pass widens the scores itself, since a widened copy that two kernels read would be stored.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/ir"
)

const rowLossesName = core.Private + "row_losses"

func rowLossesOp() Op {
	return Op{
		Schema: rowLossesName + "(Tensor self, Tensor target, Tensor greatest, Tensor log_sum, int ignore_index)",
		Lower: func(c *Call) Tensor {
			x := c.Lowered("self")
			target, counted, _ := classTargets(c, x.Type)
			logProbs := x.Gather(1, target).Wide().Sub(c.Lowered("greatest")).Sub(c.Lowered("log_sum"))
			return counted.Where(logProbs.Neg(), 0).Flatten()
		},
		Grads: []Formula{wrt("self", "self target greatest log_sum", rowLossesGrad)},
	}
}

// takesNarrowScores reports whether a call of cross_entropy_loss is one that narrowCrossEntropy serves.
func takesNarrowScores(c *Call) bool {
	x, target := c.Self(), c.Tensor("target")
	isNarrow := x.DType == ir.BFloat16 || x.DType == ir.Float16
	return isNarrow && x.Rank() == 2 && ir.Count(x.Dims) > 0 && target.DType.IsInt() && !c.Has("weight") && c.Real("label_smoothing") == 0
}

// crossEntropyAutocast leaves such scores as they are. The result is Float32 all the same.
func crossEntropyAutocast(c *Call) core.CastPolicy {
	if takesNarrowScores(c) {
		return 0
	}
	return core.ToFloat32
}

func narrowCrossEntropy(c *Call) Tensor {
	x, target, ignored := c.Self(), c.Tensor("target"), c.Int("ignore_index")
	checkClassification(c)
	greatest := c.Read(x).Reduce(ir.ReduceMax, []int{1}, true).Stored()
	logSum := c.Read(x).Wide().Sub(greatest).Exp().Reduce(ir.ReduceSum, []int{1}, true).Log().Stored()
	loss := x.Call(rowLossesName, target, greatest, logSum, ignored)
	switch reductionOf(c) {
	case reduceSum:
		loss = loss.SumAll()
	case reduceMean:
		loss = loss.SumAll().Div(totalWeight(c, x.Type).Stored())
	}
	if c.Context().Autocast != 0 {
		return loss
	}
	return loss.To(x.DType)
}

// rowLossesGrad is each row's softmax, less 1 at its target, times the row's cotangent.
func rowLossesGrad(g Tensor, s *Saved) Tensor {
	x, target := s.Tensor("self"), s.Tensor("target").To(ir.Int64).Unsqueeze(1)
	weights := target.Ne(s.Int("ignore_index")).Where(g.Unsqueeze(1), 0)
	c := g.Context().NewCall(g.Device(), core.Arguments{})
	isTarget := c.Iota(x.Dims, 1).Eq(target)
	if !g.Context().NoGrad { // the gradient is being recorded, and the saved statistics have no history
		return x.Call("softmax.int", 1, ir.Float32).Sub(isTarget.To(ir.Float32).Stored()).Mul(weights)
	}
	probabilities := c.Read(x).Wide().Sub(s.Tensor("greatest")).Sub(s.Tensor("log_sum")).Exp()
	return probabilities.Sub(isTarget.To(ir.Float32)).Mul(weights).To(x.DType).Stored()
}

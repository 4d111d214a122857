package ops

// This file has the losses that compare two tensors element by element, and those of pairs of inputs.
// Each computes its losses in the Wide dtype, reduces them, and rounds once. Their family also takes in
// classification.go and ctc.go.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func lossOps() []Op {
	return slices.Concat(regressionLossOps(), probabilityLossOps(), marginLossOps(), classificationOps(), ctcOps())
}

// A lossReduction is a value of the argument reduction, as ATen numbers them.
type lossReduction int

const (
	reduceNone lossReduction = iota
	reduceMean
	reduceSum
)

// reductionOf returns the call's reduction, which it checks.
func reductionOf(c *Call) lossReduction {
	c.Enum("reduction", "none", "mean", "sum")
	return lossReduction(c.Int("reduction"))
}

// reduceLosses applies the call's reduction to losses in the Wide dtype, and rounds the result to d.
func reduceLosses(c *Call, losses Tensor, d ir.DType) Tensor {
	switch reductionOf(c) {
	case reduceMean:
		return losses.MeanAll().To(d)
	case reduceSum:
		return losses.SumAll().To(d)
	}
	return losses.To(d)
}

// An elementLoss is the entry of a loss that compares self with target, element by element. It
// applies the arguments weight, if it has one, and reduction. Under Autocast it runs in Float32.
type elementLoss struct {
	Schema string
	// Loss gets self and target in their common Wide dtype.
	Loss func(c *Call, x, y Tensor) Tensor
}

func (e elementLoss) op() Op {
	return Op{
		Schema:    e.Schema,
		Autocast:  core.ToFloat32,
		Recompute: true,
		Compose: func(c *Call) Tensor {
			t := c.CommonType("self", "target")
			d := dtype.RealFloating(t.DType)
			losses := e.Loss(c, c.Self().To(ir.Wide(d)), tensorAs(c, "target", ir.Wide(d)))
			if c.Has("weight") {
				need.Expands("the weight", c.Tensor("weight").Type, t.Dims)
				losses = losses.Mul(c.Tensor("weight").Detach())
			}
			return reduceLosses(c, losses, d)
		},
	}
}

// tensorAs returns an argument, even one that is a number, as a tensor of dtype d.
func tensorAs(c *Call, name string, d ir.DType) Tensor {
	if c.IsNumber(name) {
		return c.Operand(name, d, nil).Stored()
	}
	return c.Tensor(name).To(d)
}

func regressionLossOps() []Op {
	return []Op{
		elementLoss{
			Schema: "mse_loss(Tensor self, Tensor target, int reduction=1)",
			Loss:   func(_ *Call, x, y Tensor) Tensor { return x.Sub(y).Square() },
		}.op(),
		elementLoss{
			Schema: "l1_loss(Tensor self, Tensor target, int reduction=1)",
			Loss:   func(_ *Call, x, y Tensor) Tensor { return x.Sub(y).Abs() },
		}.op(),
		elementLoss{
			Schema: "huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.0)",
			Loss:   func(c *Call, x, y Tensor) Tensor { return huber(x.Sub(y), c.Real("delta")) },
		}.op(),
		elementLoss{
			Schema: "smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.0)",
			Loss: func(c *Call, x, y Tensor) Tensor {
				beta := c.Real("beta")
				if beta == 0 {
					return x.Sub(y).Abs()
				}
				return huber(x.Sub(y), beta).Div(beta)
			},
		}.op(),
		backwardOf("mse_loss", "mse_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction)"),
		backwardOf("huber_loss", "huber_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction, float delta)"),
		backwardOf("smooth_l1_loss", "smooth_l1_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction, float beta)"),
	}
}

// huber is x²/2 within delta of 0, and linear beyond that.
func huber(x Tensor, delta float64) Tensor {
	if !(delta >= 0) { // A NaN fails too.
		fault.Fail("the width of the quadratic part must not be negative, and is %v", delta)
	}
	return x.Abs().Lt(delta).Where(x.Square().Mul(0.5), x.Abs().Sub(delta/2).Mul(delta))
}

// binaryCrossEntropyName names the private op that is binary_cross_entropy without weights or a reduction.
const binaryCrossEntropyName = core.Private + "binary_cross_entropy"

func binaryCrossEntropy(p, target Tensor) Tensor { return p.Call(binaryCrossEntropyName, target) }

func probabilityLossOps() []Op {
	return []Op{
		elementLoss{
			Schema: "kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False)",
			Loss: func(c *Call, x, y Tensor) Tensor {
				if c.Bool("log_target") {
					return y.Exp().Mul(y.Sub(x))
				}
				return y.XLogY(y).Sub(y.Mul(x))
			},
		}.op(),
		elementLoss{
			Schema: "binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1)",
			Loss: func(c *Call, x, y Tensor) Tensor {
				checkProbabilities(c, "the input", x)
				checkProbabilities(c, "the target", y)
				return binaryCrossEntropy(x, y)
			},
		}.op(),
		// PyTorch bounds both the logarithms and the gradient, so that a probability of 0 or 1 gives finite numbers.
		binary{
			Schema: binaryCrossEntropyName + "(Tensor self, Tensor target)",
			DType:  dtype.OnlyFloat,
			Lower: func(p, y Tensor) Tensor {
				least := p.Constant(-100)
				return y.Add(-1).Mul(p.Neg().Log1p().Maximum(least)).Sub(y.Mul(p.Log().Maximum(least)))
			},
			GradX: func(g, p, y Tensor) Tensor { return g.Mul(p.Sub(y)).Div(p.OneMinus().Mul(p).ClampMin(1e-12)) },
			Grads: []Formula{wrt("target", "self", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Tensor("self").Logit()).Neg() })},
		}.op(),
		elementLoss{
			Schema: "binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? pos_weight=None, int reduction=1)",
			Loss: func(c *Call, x, y Tensor) Tensor {
				positive := y
				if c.Has("pos_weight") {
					positive = y.Mul(c.Tensor("pos_weight").Detach())
				}
				return positive.Mul(x.LogSigmoid()).Add(y.OneMinus().Mul(x.Neg().LogSigmoid())).Neg()
			},
		}.op(),
	}
}

// marginLossOps are the losses whose targets are 1 or −1.
func marginLossOps() []Op {
	return []Op{
		elementLoss{
			Schema: "soft_margin_loss(Tensor self, Tensor target, int reduction=1)",
			Loss:   func(_ *Call, x, y Tensor) Tensor { return x.Mul(y.Detach()).LogSigmoid().Neg() },
		}.op(),
		elementLoss{
			Schema: "hinge_embedding_loss(Tensor self, Tensor target, float margin=1.0, int reduction=1)",
			Loss: func(c *Call, x, y Tensor) Tensor {
				ifDissimilar := y.Ne(1).Where(x.RSub(c.Get("margin")).ClampMin(0), 0)
				ifSimilar := y.Ne(-1).Where(x, 0)
				return ifDissimilar.Add(ifSimilar)
			},
		}.op(),
		{
			Schema:   "margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=1)",
			Autocast: core.ToFloat32,
			Compose: func(c *Call) Tensor {
				d := dtype.Floating(c.CommonType("input1", "input2", "target").DType)
				lead := c.Self().To(ir.Wide(d)).Sub(c.Tensor("input2")).Mul(c.Tensor("target"))
				return reduceLosses(c, lead.RSub(c.Get("margin")).ClampMin(0), d)
			},
		},
		{
			Schema:   "cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=1)",
			Autocast: core.ToFloat32,
			Compose:  cosineEmbeddingLoss,
		},
	}
}

func cosineEmbeddingLoss(c *Call) Tensor {
	const eps = 1e-12
	d := dtype.Floating(c.CommonType("input1", "input2").DType)
	target := c.Tensor("target")
	a, b := c.Self().To(ir.Wide(d)), c.Tensor("input2").To(ir.Wide(d))
	dot := func(x, y Tensor) Tensor { return x.Mul(y).Sum(target.Rank()) }
	cosine := dot(a, b).Div(dot(a, a).Add(eps).Mul(dot(b, b).Add(eps)).Sqrt())
	losses := target.Eq(1).Where(cosine.OneMinus(), target.Eq(-1).Where(cosine.Sub(c.Get("margin")).ClampMin(0), 0))
	return reduceLosses(c, losses, d)
}

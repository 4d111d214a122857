package ops

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func lossReduction(a *core.Arguments) string { return a.Enum("reduction", "none", "mean", "sum") }

// reduceLosses applies the op's reduction to losses in the Wide dtype, and rounds them to d.
func reduceLosses(c *Call, losses Tensor, d ir.DType) Tensor {
	if name := lossReduction(&c.Arguments); name != "none" {
		losses = losses.Call(name)
	}
	return losses.To(d)
}

// elementLoss is a loss whose f compares two operands, in their Wide dtype.
func elementLoss(name, rest string, f func(c *Call, x, y Tensor) Tensor) Op {
	return Op{Schema: name + "(Tensor self, Tensor target, " + rest + ")", Recompute: true, Compose: func(c *Call) Tensor {
		t := c.CommonType("self", "target")
		d := dtype.RealFloating(t.DType)
		losses := f(c, c.Self().To(ir.Wide(d)), tensorAs(c, "target", ir.Wide(d)))
		if c.Has("weight") {
			need.Expands("the weight", c.Tensor("weight").Type, t.Dims)
			losses = losses.Mul(c.Tensor("weight").Detach())
		}
		return reduceLosses(c, losses, d)
	}}
}

// huber is x²/2 within delta of 0, and straight beyond.
func huber(x Tensor, delta float64) Tensor {
	if !(delta >= 0) {
		fault.Fail("the width of the quadratic part must not be negative, and is %v", delta)
	}
	return x.Abs().Lt(delta).Where(x.Square().Mul(0.5), x.Abs().Sub(delta/2).Mul(delta))
}

func lossOps() []Op {
	const reduction, weighted, given = "int reduction=1", "Tensor? weight=None, ", "_backward(Tensor grad_output, Tensor self, Tensor target, int reduction"
	return append(classificationOps(), ctcOp(), variant(ctcOp(), ".IntList", ".Tensor", "int[]", "Tensor"),
		elementLoss("mse_loss", reduction, func(_ *Call, x, y Tensor) Tensor { return x.Sub(y).Square() }),
		elementLoss("l1_loss", reduction, func(_ *Call, x, y Tensor) Tensor { return x.Sub(y).Abs() }),
		elementLoss("huber_loss", reduction+", float delta=1.0", func(c *Call, x, y Tensor) Tensor { return huber(x.Sub(y), c.Real("delta")) }),
		elementLoss("smooth_l1_loss", reduction+", float beta=1.0", func(c *Call, x, y Tensor) Tensor {
			if c.Real("beta") == 0 {
				return x.Sub(y).Abs()
			}
			return huber(x.Sub(y), c.Real("beta")).Div(c.Real("beta"))
		}),
		elementLoss("soft_margin_loss", reduction, func(_ *Call, x, y Tensor) Tensor { return x.Mul(y.Detach()).LogSigmoid().Neg() }),
		elementLoss("hinge_embedding_loss", "float margin=1.0, "+reduction, func(c *Call, x, y Tensor) Tensor {
			return y.Ne(1).Where(x.RSub(c.Get("margin")).ClampMin(0), 0).Add(y.Ne(-1).Where(x, 0))
		}),
		elementLoss("kl_div", reduction+", *, bool log_target=False", func(c *Call, x, y Tensor) Tensor {
			if c.Bool("log_target") {
				return y.Exp().Mul(y.Sub(x))
			}
			return y.XLogY(y).Sub(y.Mul(x))
		}),
		elementLoss("binary_cross_entropy", weighted+reduction, func(c *Call, x, y Tensor) Tensor {
			checkProbabilities(c, "the input", x)
			checkProbabilities(c, "the target", y)
			return x.Call(binaryEntropy, y)
		}),
		elementLoss("binary_cross_entropy_with_logits", weighted+"Tensor? pos_weight=None, "+reduction, func(c *Call, x, y Tensor) Tensor {
			positive := y
			if c.Has("pos_weight") {
				positive = y.Mul(c.Tensor("pos_weight").Detach())
			}
			return positive.Mul(x.LogSigmoid()).Add(y.OneMinus().Mul(x.Neg().LogSigmoid())).Neg()
		}),
		Op{ // PyTorch bounds both the logarithms and the slope, so that a certain guess stays finite.
			Schema: binaryEntropy + "(Tensor self, Tensor target)",
			Lower: pointwise("self target", dtype.OnlyFloat, func(x []Tensor) Tensor {
				p, y, least := x[0], x[1], x[0].Constant(-100)
				return y.Add(-1).Mul(p.Neg().Log1p().Maximum(least)).Sub(y.Mul(p.Log().Maximum(least)))
			}),
			Grads: []Formula{
				gradBetween("self", "self", "target", func(g, p, y Tensor) Tensor { return g.Mul(p.Sub(y)).Div(p.OneMinus().Mul(p).ClampMin(1e-12)) }),
				wrt("target", "self", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Tensor("self").Logit()).Neg() }),
			},
		},
		backwardOf("mse_loss", "mse_loss"+given+")"), backwardOf("huber_loss", "huber_loss"+given+", float delta)"),
		backwardOf("smooth_l1_loss", "smooth_l1_loss"+given+", float beta)"),
		Op{Schema: "margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, " + reduction + ")", Compose: func(c *Call) Tensor {
			d := dtype.Floating(c.CommonType("input1", "input2", "target").DType)
			losses := c.Self().To(ir.Wide(d)).Sub(c.Tensor("input2")).Mul(c.Tensor("target")).RSub(c.Get("margin"))
			return reduceLosses(c, losses.ClampMin(0), d)
		}},
		Op{Schema: "cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, " + reduction + ")", Compose: func(c *Call) Tensor {
			d, target := dtype.Floating(c.CommonType("input1", "input2").DType), c.Tensor("target")
			a, b := c.Self().To(ir.Wide(d)), c.Tensor("input2").To(ir.Wide(d))
			dot := func(a, b Tensor) Tensor { return a.Mul(b).Sum(target.Rank()) }
			cosine := dot(a, b).Div(dot(a, a).Add(1e-12).Mul(dot(b, b).Add(1e-12)).Sqrt())
			return reduceLosses(c, target.Eq(1).Where(cosine.OneMinus(), target.Eq(-1).Where(cosine.Sub(c.Get("margin")).ClampMin(0), 0)), d)
		}},
	)
}

const binaryEntropy = core.Private + "binary_cross_entropy"

// tensorAs returns an argument, even one that is a number, as a tensor of dtype d.
func tensorAs(c *Call, name string, d ir.DType) Tensor {
	if c.IsNumber(name) {
		return c.Operand(name, d, nil).Stored()
	}
	return c.Tensor(name).To(d)
}

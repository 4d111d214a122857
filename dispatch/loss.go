package dispatch

import (
	"github.com/gotpu/gotpu/internal/ir"
)

func (a *arguments) reduction() string { return a.code("reduction", "none", "mean", "sum") }

// summarised applies the op's reduction to losses in the Wide dtype, and rounds them to d.
func (c *call) summarised(losses *tensor, d ir.DType) *tensor {
	if name := c.reduction(); name != "none" {
		losses = losses.do(name)
	}
	return losses.cast(d)
}

// elementLoss is a loss whose f compares two operands, in their Wide dtype.
func elementLoss(name, rest string, f func(c *call, x, y *tensor) *tensor) op {
	return op{Schema: name + "(Tensor self, Tensor target, " + rest + ")", Recompute: true, Compose: func(c *call) *tensor {
		t := c.common("self", "target")
		d := realFloating(t.DType)
		losses := f(c, c.self().cast(ir.Wide(d)), c.tensorAs("target", ir.Wide(d)))
		if c.has("weight") {
			needExpands("the weight", c.tensor("weight").Type, t.Dims)
			losses = losses.mul(c.tensor("weight").detached())
		}
		return c.summarised(losses, d)
	}}
}

// huber is x²/2 within delta of 0, and straight beyond.
func huber(x *tensor, delta float64) *tensor {
	if !(delta >= 0) {
		fail("the width of the quadratic part must not be negative, and is %v", delta)
	}
	return x.abs().lt(delta).where(x.square().mul(0.5), x.abs().sub(delta/2).mul(delta))
}

func lossOps() []op {
	const reduction, weighted, given = "int reduction=1", "Tensor? weight=None, ", "_backward(Tensor grad_output, Tensor self, Tensor target, int reduction"
	return append(classificationOps(), ctcOp(), ctcOp().variant(".IntList", ".Tensor", "int[]", "Tensor"),
		elementLoss("mse_loss", reduction, func(_ *call, x, y *tensor) *tensor { return x.sub(y).square() }),
		elementLoss("l1_loss", reduction, func(_ *call, x, y *tensor) *tensor { return x.sub(y).abs() }),
		elementLoss("huber_loss", reduction+", float delta=1.0", func(c *call, x, y *tensor) *tensor { return huber(x.sub(y), c.real("delta")) }),
		elementLoss("smooth_l1_loss", reduction+", float beta=1.0", func(c *call, x, y *tensor) *tensor {
			if c.real("beta") == 0 {
				return x.sub(y).abs()
			}
			return huber(x.sub(y), c.real("beta")).div(c.real("beta"))
		}),
		elementLoss("soft_margin_loss", reduction, func(_ *call, x, y *tensor) *tensor { return x.mul(y.detached()).do("log_sigmoid").neg() }),
		elementLoss("hinge_embedding_loss", "float margin=1.0, "+reduction, func(c *call, x, y *tensor) *tensor {
			return y.ne(1).where(x.from(c.get("margin")).do("clamp_min", 0), 0).add(y.ne(-1).where(x, 0))
		}),
		elementLoss("kl_div", reduction+", *, bool log_target=False", func(c *call, x, y *tensor) *tensor {
			if c.flag("log_target") {
				return y.exp().mul(y.sub(x))
			}
			return y.do("xlogy.Tensor", y).sub(y.mul(x))
		}),
		elementLoss("binary_cross_entropy", weighted+reduction, func(c *call, x, y *tensor) *tensor {
			c.checkProbabilities("the input", x)
			c.checkProbabilities("the target", y)
			return x.do(binaryEntropy, y)
		}),
		elementLoss("binary_cross_entropy_with_logits", weighted+"Tensor? pos_weight=None, "+reduction, func(c *call, x, y *tensor) *tensor {
			positive := y
			if c.has("pos_weight") {
				positive = y.mul(c.tensor("pos_weight").detached())
			}
			return positive.mul(x.do("log_sigmoid")).add(y.from(1).mul(x.neg().do("log_sigmoid"))).neg()
		}),
		op{ // PyTorch bounds both the logarithms and the slope, so that a certain guess stays finite.
			Schema: binaryEntropy + "(Tensor self, Tensor target)",
			Lower: pointwise("self target", onlyFloat, func(x []value) value {
				p, y, least := x[0], x[1], x[0].like(-100)
				return y.plus(-1).mul(p.neg().unary(ir.Log1p).max(least)).sub(y.mul(p.log().max(least)))
			}),
			Grads: []formula{
				between("self", "self", "target", func(g, p, y *tensor) *tensor { return g.mul(p.sub(y)).div(p.from(1).mul(p).do("clamp_min", 1e-12)) }),
				wrt("target", "self", func(g *tensor, s *saved) *tensor { return g.mul(s.tensor("self").do("logit")).neg() }),
			},
		},
		backwardOf("mse_loss", "mse_loss"+given+")"), backwardOf("huber_loss", "huber_loss"+given+", float delta)"),
		backwardOf("smooth_l1_loss", "smooth_l1_loss"+given+", float beta)"),
		op{Schema: "margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, " + reduction + ")", Compose: func(c *call) *tensor {
			d := floating(c.common("input1", "input2", "target").DType)
			losses := c.self().cast(ir.Wide(d)).sub(c.tensor("input2")).mul(c.tensor("target")).from(c.get("margin"))
			return c.summarised(losses.do("clamp_min", 0), d)
		}},
		op{Schema: "cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, " + reduction + ")", Compose: func(c *call) *tensor {
			d, target := floating(c.common("input1", "input2").DType), c.tensor("target")
			a, b := c.self().cast(ir.Wide(d)), c.tensor("input2").cast(ir.Wide(d))
			dot := func(a, b *tensor) *tensor { return a.mul(b).do("sum.dim_IntList", target.rank()) }
			cosine := dot(a, b).div(dot(a, a).add(1e-12).mul(dot(b, b).add(1e-12)).do("sqrt"))
			return c.summarised(target.eq(1).where(cosine.from(1), target.eq(-1).where(cosine.sub(c.get("margin")).do("clamp_min", 0), 0)), d)
		}},
	)
}

const binaryEntropy = private + "binary_cross_entropy"

// tensorAs returns an argument, even one that is a number, as a tensor of dtype d.
func (c *call) tensorAs(name string, d ir.DType) *tensor {
	if c.isNumber(name) {
		return c.operand(name, d, nil).tensor()
	}
	return c.tensor(name).cast(d)
}

package ops

// This file has the elementwise ops that choose the greater or the lesser operand. The gradient goes
// to the operand that was chosen. The ops differ, as PyTorch's do, in how they treat ties and NaNs.

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
)

func clampOps() []Op {
	clamp := ternary{
		Schema:       "clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None)",
		Aliases:      "clip.Tensor",
		InPlace:      true,
		Numbers:      core.MustFit,
		TakesVarying: true,
		DType:        dtype.Any,
		Lower: func(x, lo, hi Tensor) Tensor {
			if lo == nil && hi == nil {
				fault.Fail("it needs min, max or both")
			}
			if lo != nil {
				x = x.Maximum(lo)
			}
			if hi != nil { // Where the bounds cross, the upper one wins.
				x = x.Minimum(hi)
			}
			return x
		},
		Grads: []Formula{
			clampGrad("self", func(x, lo, hi Tensor) Tensor { return x.Ge(lo).And(x.Le(hi)) }),
			clampGrad("min", func(x, lo, hi Tensor) Tensor { return x.Lt(lo).And(lo.Lt(hi).Or(hi.IsPosInf())) }),
			clampGrad("max", func(x, lo, hi Tensor) Tensor { return x.Gt(hi).Or(hi.Lt(lo)) }),
		},
	}.op()
	return []Op{
		clamp,
		withAliases(withSchema(clamp, "clamp(Tensor self, Scalar? min=None, Scalar? max=None)"), "clip"),
		withSchema(clamp, "clamp_min.Tensor(Tensor self, Tensor min)"),
		withSchema(clamp, "clamp_min(Tensor self, Scalar min)"),
		withSchema(clamp, "clamp_max.Tensor(Tensor self, Tensor max)"),
		withSchema(clamp, "clamp_max(Tensor self, Scalar max)"),
		binary{
			Schema:       "maximum(Tensor self, Tensor other)",
			Aliases:      "max.other",
			TakesVarying: true,
			DType:        dtype.Any,
			Lower:        func(x, y Tensor) Tensor { return x.Maximum(y) },
			Grads:        extremumGrads(Tensor.Lt),
		}.op(),
		binary{
			Schema:       "minimum(Tensor self, Tensor other)",
			Aliases:      "min.other",
			TakesVarying: true,
			DType:        dtype.Any,
			Lower:        func(x, y Tensor) Tensor { return x.Minimum(y) },
			Grads:        extremumGrads(Tensor.Gt),
		}.op(),
		{
			Schema: "fmax(Tensor self, Tensor other)",
			Compose: func(c *Call) Tensor {
				x, y := c.Self(), c.Tensor("other")
				return x.Ge(y).Or(y.IsNaN()).Where(x, y)
			},
		},
		{
			Schema: "fmin(Tensor self, Tensor other)",
			Compose: func(c *Call) Tensor {
				x, y := c.Self(), c.Tensor("other")
				return x.Le(y).Or(y.IsNaN()).Where(x, y)
			},
		},
	}
}

// clampGrad passes the cotangent to an argument where that was chosen. A bound that is not given is infinite.
func clampGrad(of string, chosen func(x, lo, hi Tensor) Tensor) Formula {
	return wrt(of, "self min max", func(g Tensor, s *Saved) Tensor {
		bound := func(name string, otherwise float64) Tensor {
			if s.Has(name) {
				return s.Like(g, name)
			}
			return g.Full(nil, otherwise)
		}
		return chosen(s.Like(g, "self"), bound("min", math.Inf(-1)), bound("max", math.Inf(1))).Where(g, 0)
	})
}

// extremumGrads are the gradients of maximum or minimum. An operand that loses gets none, and equal operands get half each.
func extremumGrads(loses func(x Tensor, y core.Operand) Tensor) []Formula {
	grad := func(own, rival string) Formula {
		return wrt(own, "self other", func(g Tensor, s *Saved) Tensor {
			x, y := s.Tensor(own), s.Operand(rival)
			return loses(x, y).Where(0, x.Eq(y).Where(g.Div(2), g))
		})
	}
	return []Formula{grad("self", "other"), grad("other", "self")}
}

package ops

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

func clampOps() []Op {
	// Where the bounds cross, the upper one wins.
	clamp := Op{
		Schema: "clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None)", InPlace: true, Aliases: "clip.Tensor",
		Lower: pointwise("self min max", dtype.Any, func(x []Tensor) Tensor {
			c, y := x[0].LoweredBy(), x[0]
			if c.Has("min") {
				y = y.Maximum(x[1])
			} else if !c.Has("max") {
				fault.Fail("it needs min, max or both")
			}
			if c.Has("max") {
				y = y.Minimum(x[2])
			}
			return y
		}),
		Grads: []Formula{
			clampGrad("self", func(x, lo, hi Tensor) Tensor { return x.Ge(lo).And(x.Le(hi)) }),
			clampGrad("min", func(x, lo, hi Tensor) Tensor { return x.Lt(lo).And(lo.Lt(hi).Or(hi.IsPosInf())) }),
			clampGrad("max", func(x, lo, hi Tensor) Tensor { return x.Gt(hi).Or(hi.Lt(lo)) }),
		},
	}
	all := []Op{clamp, withAliases(variant(clamp, ".Tensor", "", "Tensor?", "Scalar?"), "clip")}
	for _, side := range []string{"min", "max"} {
		one := clamp
		one.Schema, one.Aliases = "clamp_"+side+".Tensor(Tensor self, Tensor "+side+")", ""
		all = append(all, one, variant(one, ".Tensor", "", ", Tensor", ", Scalar"))
	}
	return append(all,
		withAliases(extremum("maximum", ir.Max, "lt.Tensor"), "max.other"), withAliases(extremum("minimum", ir.Min, "gt.Tensor"), "min.other"),
		extremeNumber("fmax", "ge.Tensor"), extremeNumber("fmin", "le.Tensor"))
}

func clampGrad(of string, chosen func(x, lo, hi Tensor) Tensor) Formula {
	return wrt(of, "self min max", func(g Tensor, s *Saved) Tensor {
		bound := func(name string, sign int) Tensor {
			if s.Has(name) {
				return s.Like(g, name)
			}
			return g.Full(nil, math.Inf(sign))
		}
		return chosen(s.Like(g, "self"), bound("min", -1), bound("max", 1)).Where(g, 0)
	})
}

// extremum is maximum or minimum. Equal operands share the gradient.
func extremum(name string, p ir.Prim, loses string) Op {
	grad := func(own, rival string) Formula {
		return wrt(own, "self other", func(g Tensor, s *Saved) Tensor {
			x, y := s.Tensor(own), s.Operand(rival)
			return x.Call(loses, y).Where(0, x.Eq(y).Where(g.Div(2), g))
		})
	}
	return Op{
		Schema: name + "(Tensor self, Tensor other)",
		Lower:  binaryPrim(p, dtype.Any),
		Grads:  []Formula{grad("self", "other"), grad("other", "self")},
	}
}

// extremeNumber is fmax or fmin, which pass over a NaN.
func extremeNumber(name, wins string) Op {
	return Op{Schema: name + "(Tensor self, Tensor other)", Compose: func(c *Call) Tensor {
		x, y := c.Self(), c.Tensor("other")
		return x.Call(wins, y).Or(y.Ne(y)).Where(x, y)
	}}
}

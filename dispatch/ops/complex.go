package ops

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func complexOps() []Op {
	part := func(name string, i int) Op {
		return Op{Schema: name + "(Tensor self)", Shares: true, Compose: func(c *Call) Tensor {
			if self := c.Self(); i == 0 && !self.DType.IsComplex() {
				return self
			}
			return c.Self().ViewAsReal().Select(-1, i)
		}}
	}
	fromReals := func(first, second string, f func(x, y Tensor) Tensor) func(*Call) Tensor {
		return func(c *Call) Tensor {
			t := c.CommonType(first, second)
			d := dtype.Complex(dtype.OnlyFloat(t.DType)).Part()
			return f(c.Operand(first, d, t.Dims), c.Operand(second, d, t.Dims))
		}
	}
	itself := Op{Schema: "resolve_conj(Tensor self)", Aliases: "resolve_neg", Shares: true, Compose: (*Call).Self}
	return []Op{part("real", 0), part("imag", 1), itself, {
		Schema: "view_as_real(Tensor self)",
		View: func(c *Call) core.View {
			if !c.Self().DType.IsComplex() {
				fault.Fail("it needs a complex tensor, not %v", c.Self().Type)
			}
			return core.View{Layout: c.Self().Layout().Parts(), Read: Tensor.ViewAsReal, Write: func(_, update Tensor) Tensor { return update.ViewAsComplex() }}
		},
		Grads: []Formula{wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.Dense().ViewAsComplex() })},
	}, {
		Schema: "view_as_complex(Tensor self)",
		View: func(c *Call) core.View {
			l := c.Self().Layout()
			last := len(l.Dims) - 1
			if l.DType != ir.Float32 && l.DType != ir.Float64 || last < 0 || l.Dims[last] != 2 {
				fault.Fail("it needs an f32 or f64 tensor whose last size is 2, not %v", l.Type)
			}
			aligned, strides := l.Strides[last] == 1 && l.First%2 == 0, slices.Clone(l.Strides[:last])
			for d := range strides {
				aligned = aligned && (strides[d]%2 == 0 || l.Dims[d] == 1)
				strides[d] /= 2
			}
			if !aligned {
				fault.Fail("the pairs of %v do not lie side by side; Clone it first", l.Type)
			}
			return core.View{
				Layout: shape.Layout{Type: ir.Type{DType: dtype.Complex(l.DType), Dims: l.Dims[:last]}, First: l.First / 2, Strides: strides},
				Read:   Tensor.ViewAsComplex, Write: func(_, update Tensor) Tensor { return update.ViewAsReal() },
			}
		},
		Grads: []Formula{wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.ViewAsReal() })},
	}, {
		Schema: "conj(Tensor self)", Aliases: "_conj", Shares: true,
		Compose: func(c *Call) Tensor {
			if self := c.Self(); !self.DType.IsComplex() {
				return self
			}
			return c.Self().ConjPhysical()
		},
	}, unary("conj_physical", dtype.Any, func(x Tensor) Tensor {
		if !x.DType.IsComplex() {
			return x
		}
		return core.Complex(x.Real(), x.Imag().Neg())
	}, wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.Conj() })), {
		Schema: "complex(Tensor real, Tensor imag)",
		Lower:  fromReals("real", "imag", core.Complex),
		Grads:  []Formula{wrt("real", "", unchanged), wrt("imag", "", func(g Tensor, _ *Saved) Tensor { return g.Mul(1i) })},
	}, {
		Schema: "polar(Tensor abs, Tensor angle)",
		Lower:  fromReals("abs", "angle", core.Polar),
		Grads: []Formula{
			wrt("abs", "result", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Tensor("result").Sgn()) }),
			wrt("angle", "result", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Tensor("result")).Mul(1i) }),
		},
	}, {
		Schema: "angle(Tensor self)",
		Lower: func(c *Call) Tensor {
			x := c.Lowered("self")
			if x = x.To(dtype.Floating(x.DType)); x.DType.IsComplex() {
				return x.Imag().Atan2(x.Real())
			}
			return x.IsNaN().Where(x, x.Lt(0).Where(x.Constant(math.Pi), x.Constant(0)))
		},
		Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
			if z := s.Tensor("self"); z.DType.IsComplex() {
				return z.Eq(0).Where(0, g.Mul(z).Mul(1i).Div(z.Abs().Square()))
			}
			return zeroGrad(g, s)
		})},
	}}
}

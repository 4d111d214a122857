package ops

// This file has the ops that make complex tensors and take them apart. A complex tensor is stored as
// pairs of reals, so its parts are views. A conjugate is always computed, where PyTorch only sets a
// flag, so there is never one to resolve.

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
	return []Op{
		{
			Schema: "real(Tensor self)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				x := c.Self()
				if !x.DType.IsComplex() {
					return x
				}
				return x.ViewAsReal().Select(-1, 0)
			},
		},
		{
			Schema:  "imag(Tensor self)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Self().ViewAsReal().Select(-1, 1) },
		},
		{
			Schema: "view_as_real(Tensor self)",
			View:   viewAsReal,
			Grads:  []Formula{wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.Dense().ViewAsComplex() })},
		},
		{
			Schema:   "view_as_complex(Tensor self)",
			Autocast: core.ToFloat32,
			View:     viewAsComplex,
			Grads:    []Formula{wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.ViewAsReal() })},
		},
		{
			Schema:  "conj(Tensor self)",
			Aliases: "_conj",
			Shares:  true,
			Compose: func(c *Call) Tensor {
				x := c.Self()
				if !x.DType.IsComplex() {
					return x
				}
				return x.ConjPhysical()
			},
		},
		unary{
			Schema:  "conj_physical(Tensor self)",
			InPlace: true,
			DType:   dtype.Any,
			Lower: func(x Tensor) Tensor {
				if !x.DType.IsComplex() {
					return x
				}
				return core.Complex(x.Real(), x.Imag().Neg())
			},
			Grads: []Formula{wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.Conj() })},
		}.op(),
		{
			Schema:  "resolve_conj(Tensor self)",
			Aliases: "resolve_neg",
			Shares:  true,
			Compose: func(c *Call) Tensor { return c.Self() },
		},
		{
			Schema: "complex(Tensor real, Tensor imag)",
			Lower:  lowerFromReals("real", "imag", core.Complex),
			Grads: []Formula{
				wrt("real", "", unchanged),
				wrt("imag", "", func(g Tensor, _ *Saved) Tensor { return g.Mul(1i) }),
			},
		},
		{
			Schema:   "polar(Tensor abs, Tensor angle)",
			Autocast: core.ToFloat32,
			Lower:    lowerFromReals("abs", "angle", core.Polar),
			Grads: []Formula{
				wrt("abs", "result", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Tensor("result").Sgn()) }),
				wrt("angle", "result", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Tensor("result")).Mul(1i) }),
			},
		},
		{
			Schema: "angle(Tensor self)",
			Lower: func(c *Call) Tensor {
				x := c.Lowered("self").To(dtype.Floating(c.Self().DType))
				if x.DType.IsComplex() {
					return x.Imag().Atan2(x.Real())
				}
				return x.IsNaN().Where(x, x.Lt(0).Where(x.Constant(math.Pi), 0))
			},
			Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
				z := s.Tensor("self")
				if !z.DType.IsComplex() {
					return zeroGrad(g, s)
				}
				return z.Eq(0).Where(0, g.Mul(z).Mul(1i).Div(z.Abs().Square()))
			})},
		},
	}
}

// lowerFromReals is the lowering that makes complex numbers of the real arguments named x and y.
func lowerFromReals(x, y string, combine func(x, y Tensor) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor {
		t := c.CommonType(x, y)
		d := dtype.Complex(dtype.OnlyFloat(t.DType)).Part()
		return combine(c.Operand(x, d, t.Dims), c.Operand(y, d, t.Dims))
	}
}

func viewAsReal(c *Call) core.View {
	x := c.Self()
	if !x.DType.IsComplex() {
		fault.Fail("it needs a complex tensor, not %v", x.Type)
	}
	return core.View{
		Layout: x.Layout().Parts(),
		Read:   Tensor.ViewAsReal,
		Write:  func(_, update Tensor) Tensor { return update.ViewAsComplex() },
	}
}

// viewAsComplex needs each pair to lie side by side, at an even offset in the storage.
func viewAsComplex(c *Call) core.View {
	l := c.Self().Layout()
	last := len(l.Dims) - 1
	if (l.DType != ir.Float32 && l.DType != ir.Float64) || last < 0 || l.Dims[last] != 2 {
		fault.Fail("it needs an f32 or f64 tensor whose last size is 2, not %v", l.Type)
	}
	aligned := l.Strides[last] == 1 && l.First%2 == 0
	strides := slices.Clone(l.Strides[:last])
	for d := range strides {
		aligned = aligned && (strides[d]%2 == 0 || l.Dims[d] == 1)
		strides[d] /= 2
	}
	if !aligned {
		fault.Fail("the pairs of %v do not lie side by side; Clone it first", l.Type)
	}
	return core.View{
		Layout: shape.Layout{
			Type:    ir.Type{DType: dtype.Complex(l.DType), Dims: l.Dims[:last]},
			First:   l.First / 2,
			Strides: strides,
		},
		Read:  Tensor.ViewAsComplex,
		Write: func(_, update Tensor) Tensor { return update.ViewAsReal() },
	}
}

package ops

// This file has the entry types of elementwise ops, which let such an op be written as its formula.
// They broadcast the operands and promote them to one dtype. As in PyTorch, a narrow float is computed
// in Float32 and rounded once, so a formula gets its operands in their Wide dtype.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/internal/ir"
)

// A unary is the entry of an elementwise op of self. It sets one of the four fields for the gradient.
// A field that Op also has means the same here.
type unary struct {
	Schema  string
	Aliases string
	InPlace bool
	Numbers core.NumberPolicy
	// DType gives the result's dtype from self's, or refuses that.
	DType dtype.Rule
	Lower func(x Tensor) Tensor

	// Grad gives the gradient from the cotangent and from self, which it saves.
	Grad func(g, x Tensor) Tensor
	// GradFromResult saves the result instead.
	GradFromResult func(g, y Tensor) Tensor
	// PiecewiseConstant makes the gradient zero.
	PiecewiseConstant bool
	// Grads is for a gradient that saves neither of those or both, or that reads other arguments.
	Grads []Formula
}

func (u unary) op() Op {
	grads := u.Grads
	switch {
	case u.Grad != nil:
		grads = []Formula{gradFrom("self", u.Grad)}
	case u.GradFromResult != nil:
		grads = []Formula{gradFrom(core.Result, u.GradFromResult)}
	case u.PiecewiseConstant:
		grads = []Formula{wrt("self", "", zeroGrad)}
	}
	return Op{
		Schema:  u.Schema,
		Aliases: u.Aliases,
		InPlace: u.InPlace,
		Numbers: u.Numbers,
		Lower:   lowerUnary(u.DType, u.Lower),
		Grads:   grads,
	}
}

// A binary is the entry of an elementwise op of its first two arguments, x and y. Either may be a
// number. A field that Op also has means the same here.
type binary struct {
	Schema       string
	Aliases      string
	InPlace      bool
	Numbers      core.NumberPolicy
	TakesVarying bool
	// DType gives the result's dtype from the operands' common one, or refuses that.
	DType dtype.Rule
	Lower func(x, y Tensor) Tensor

	// GradX and GradY give an operand's gradient from the cotangent and from both operands, which they save.
	GradX, GradY func(g, x, y Tensor) Tensor
	// Grads is for gradients that save something else.
	Grads []Formula
}

func (b binary) op() Op {
	params := paramsOf(b.Schema)
	x, y := params[0].Name, params[1].Name
	var grads []Formula
	if b.GradX != nil {
		grads = append(grads, gradFromBoth(x, x, y, b.GradX))
	}
	grads = append(grads, b.Grads...)
	if b.GradY != nil {
		grads = append(grads, gradFromBoth(y, x, y, b.GradY))
	}
	return Op{
		Schema:       b.Schema,
		Aliases:      b.Aliases,
		InPlace:      b.InPlace,
		Numbers:      b.Numbers,
		TakesVarying: b.TakesVarying,
		Lower:        lowerBinary(x, y, b.DType, b.Lower),
		Grads:        grads,
	}
}

// A ternary is the entry of an elementwise op of its first three arguments. Lower gets nil for one
// that is not given. The fields mean what a binary's do.
type ternary struct {
	Schema       string
	Aliases      string
	InPlace      bool
	Numbers      core.NumberPolicy
	TakesVarying bool
	DType        dtype.Rule
	Lower        func(x, y, z Tensor) Tensor
	Grads        []Formula
}

func (t ternary) op() Op {
	params := paramsOf(t.Schema)
	return Op{
		Schema:       t.Schema,
		Aliases:      t.Aliases,
		InPlace:      t.InPlace,
		Numbers:      t.Numbers,
		TakesVarying: t.TakesVarying,
		Lower:        lowerTernary(params[0].Name, params[1].Name, params[2].Name, t.DType, t.Lower),
		Grads:        t.Grads,
	}
}

// lowerUnary is the lowering that applies f to self.
func lowerUnary(rule dtype.Rule, f func(x Tensor) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor {
		t := elementwiseType(c, rule, "self")
		return f(wideOperand(c, "self", t)).To(t.DType)
	}
}

// lowerBinary is the lowering that applies f to the arguments named x and y.
func lowerBinary(x, y string, rule dtype.Rule, f func(x, y Tensor) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor {
		t := elementwiseType(c, rule, x, y)
		return f(wideOperand(c, x, t), wideOperand(c, y, t)).To(t.DType)
	}
}

// lowerTernary is the lowering that applies f to the arguments named x, y and z.
func lowerTernary(x, y, z string, rule dtype.Rule, f func(x, y, z Tensor) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor {
		t := elementwiseType(c, rule, x, y, z)
		return f(wideOperand(c, x, t), wideOperand(c, y, t), wideOperand(c, z, t)).To(t.DType)
	}
}

// elementwiseType returns the type of the result of an op on the named operands.
func elementwiseType(c *Call, rule dtype.Rule, operands ...string) ir.Type {
	t := c.CommonType(operands...)
	t.DType = rule(t.DType)
	return t
}

// wideOperand lowers an argument to the result's shape and Wide dtype, or returns nil if it is not
// given. A number is not rounded to a narrow float on the way.
func wideOperand(c *Call, name string, result ir.Type) Tensor {
	switch {
	case !c.Has(name):
		return nil
	case result.DType.IsFloat() && c.IsNumber(name):
		return c.Operand(name, ir.Wide(result.DType), result.Dims)
	}
	return c.Operand(name, result.DType, result.Dims).Wide()
}

// gradFrom is the formula for self's gradient, given the cotangent and one saved tensor in their Wide dtype.
func gradFrom(saved string, f func(g, x Tensor) Tensor) Formula {
	return wrt("self", saved, func(g Tensor, s *Saved) Tensor { return f(g.Wide(), s.Like(g.Wide(), saved)) })
}

// gradFromBoth is the formula for an argument's gradient, given the cotangent and two saved tensors in their Wide dtype.
func gradFromBoth(of, x, y string, f func(g, x, y Tensor) Tensor) Formula {
	return wrt(of, x+" "+y, func(g Tensor, s *Saved) Tensor {
		g = g.To(ir.Wide(dtype.Promote(g.DType, s.Type(of).DType)))
		return f(g, s.Like(g, x), s.Like(g, y))
	})
}

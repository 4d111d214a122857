package ops

import (
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/internal/ir"
)

// pointwise lowers an elementwise op of the named operands. As in PyTorch, a
// narrow float is computed in f32 and rounded once.
func pointwise(operands string, rule dtype.Rule, f func(x []Tensor) Tensor) func(*Call) Tensor {
	names := strings.Fields(operands)
	return func(c *Call) Tensor {
		t := c.CommonType(names...)
		t.DType = rule(t.DType)
		x := make([]Tensor, len(names))
		for i, name := range names {
			switch _, isNumber := c.Get(name).(core.Number); {
			case !c.Has(name):
			case isNumber && t.DType.IsFloat():
				x[i] = c.Operand(name, ir.Wide(t.DType), t.Dims)
			default:
				x[i] = c.Operand(name, t.DType, t.Dims).Wide()
			}
		}
		return f(x).To(t.DType)
	}
}

func prim(p ir.Prim) func(x Tensor) Tensor { return func(x Tensor) Tensor { return x.Unary(p) } }

func binaryPrim(p ir.Prim, rule dtype.Rule) func(*Call) Tensor {
	return pointwise("self other", rule, func(x []Tensor) Tensor { return x[0].Binary(p, x[1]) })
}

// unary is an elementwise op of self, in place or not. It takes the schema's
// name, or more of it if there are other arguments.
func unary(schema string, rule dtype.Rule, f func(x Tensor) Tensor, grad Formula) Op {
	if !strings.Contains(schema, "(") {
		schema += "(Tensor self)"
	}
	return Op{Schema: schema, InPlace: true, Grads: []Formula{grad}, Lower: pointwise("self", rule, func(x []Tensor) Tensor { return f(x[0]) })}
}

func withAliases(o Op, names string) Op {
	o.Aliases = names
	return o
}

func notInPlace(o Op) Op {
	o.InPlace = false
	return o
}

// gradFrom is the gradient of self, given self or the result. Both come in their Wide dtype.
func gradFrom(read string, fn func(g, x Tensor) Tensor) Formula {
	return wrt("self", read, func(g Tensor, s *Saved) Tensor { return fn(g.Wide(), s.Like(g.Wide(), read)) })
}

// gradBetween is the gradient of one of two operands, given both in their Wide dtype.
func gradBetween(of, first, second string, fn func(g, x, y Tensor) Tensor) Formula {
	return wrt(of, first+" "+second, func(g Tensor, s *Saved) Tensor {
		g = g.To(ir.Wide(dtype.Promote(g.DType, s.Type(of).DType)))
		return fn(g, s.Like(g, first), s.Like(g, second))
	})
}

func scaledBy(factor float64) Formula {
	return wrt("self", "", func(g Tensor, _ *Saved) Tensor { return g.Mul(factor) })
}

func unchanged(g Tensor, _ *Saved) Tensor { return g }
func zeroGrad(g Tensor, _ *Saved) Tensor  { return g.Zeros(g.Dims) }

// withScalar adds the overload that takes a Scalar as other.
func withScalar(o Op) []Op {
	scalar := variant(o, ".Tensor", ".Scalar", "Tensor other", "Scalar other", "*, Scalar alpha", "Scalar alpha")
	return []Op{o, scalar}
}

// ifFloat applies a rounding, which leaves integers alone.
func ifFloat(f func(x Tensor) Tensor) func(x Tensor) Tensor {
	return func(x Tensor) Tensor {
		if x.DType.IsInt() {
			return x
		}
		return f(x)
	}
}

func ceil(x Tensor) Tensor  { return x.Neg().Floor().Neg() }
func trunc(x Tensor) Tensor { return x.Lt(0).Where(ceil(x), x.Floor()) }

// logAddExp gives equal infinities back, where their difference would be a NaN.
func logAddExp(x, y Tensor) Tensor {
	return x.IsInf().And(x.Eq(y)).Where(x, x.Maximum(y).Add(x.Sub(y).Abs().Neg().Exp().Log1p()))
}

package ops

import (
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func comparison(name, alias string, p ir.Prim, left, right string) []Op {
	return withScalar(Op{
		Schema: name + ".Tensor(Tensor self, Tensor other)", InPlace: true, Aliases: alias,
		Lower: func(c *Call) Tensor {
			t := c.CommonType(left, right)
			if t.DType.IsInt() && (c.IsNumber(left) || c.IsNumber(right)) { // which may not fit the tensor's dtype
				t.DType = ir.Int64
			}
			return c.Operand(left, t.DType, t.Dims).Binary(p, c.Operand(right, t.DType, t.Dims))
		},
	})
}

func predicate(name string, f func(x Tensor) Tensor) Op {
	return Op{Schema: name + "(Tensor self)", Lower: func(c *Call) Tensor { return f(c.Lowered("self").Wide()) }}
}

func logical(name string, p ir.Prim) Op {
	return Op{Schema: "logical_" + name + "(Tensor self, Tensor other)", InPlace: true, Lower: func(c *Call) Tensor {
		dims := c.CommonType("self", "other").Dims
		return c.Operand("self", ir.Bool, dims).Binary(p, c.Operand("other", ir.Bool, dims))
	}}
}

// bitwise is an op on integers, and Python's operator for it. On bools it is logic.
func bitwise(name, operator string, p, logic ir.Prim) []Op {
	o := Op{
		Schema: "bitwise_" + name + ".Tensor(Tensor self, Tensor other)", InPlace: true,
		Lower: pointwise("self other", dtype.Integral, func(x []Tensor) Tensor {
			if x[0].DType.IsInt() {
				return x[0].Binary(p, x[1])
			}
			if logic == 0 {
				dtype.Numeric(ir.Bool)
			}
			return x[0].Binary(logic, x[1])
		}),
	}
	named := withScalar(o)
	if logic == 0 {
		named[1] = variant(named[1], ".Scalar", ".Tensor_Scalar")
	}
	return slices.Concat(named, withScalar(notInPlace(renamed(o, "__"+operator+"__.Tensor"))))
}

func comparisonOps() []Op {
	where := Op{
		Schema: "where.self(Tensor condition, Tensor self, Tensor other)",
		Lower: func(c *Call) Tensor {
			need.Bool("condition", c.Tensor("condition").Type)
			d, dims := c.CommonType("self", "other").DType, c.CommonType("condition", "self", "other").Dims
			return c.Operand("condition", ir.Bool, dims).Where(c.Operand("self", d, dims), c.Operand("other", d, dims))
		},
		Grads: []Formula{
			wrt("self", "condition", func(g Tensor, s *Saved) Tensor { return s.Tensor("condition").Where(g, 0) }),
			wrt("other", "condition", func(g Tensor, s *Saved) Tensor { return s.Tensor("condition").Where(0, g) }),
		},
	}
	maskedFill := Op{
		Schema: "masked_fill.Tensor(Tensor self, Tensor mask, Tensor value)", InPlace: true,
		Lower: func(c *Call) Tensor {
			need.Bool("mask", c.Tensor("mask").Type)
			d, dims := c.Self().DType, c.CommonType("self", "mask").Dims
			return c.Operand("mask", ir.Bool, dims).Where(c.FillValue("value", d, dims), c.Operand("self", d, dims))
		},
		Grads: []Formula{
			wrt("self", "mask", func(g Tensor, s *Saved) Tensor { return s.Tensor("mask").Where(0, g) }),
			wrt("value", "mask", func(g Tensor, s *Saved) Tensor { return s.Tensor("mask").Where(g, 0) }),
		},
	}
	infinite := func(x Tensor) Tensor {
		if x.DType.IsComplex() {
			return x.Real().IsInf().Or(x.Imag().IsInf())
		}
		return x.IsInf()
	}
	not := predicate("logical_not", Tensor.Not)
	not.InPlace = true
	const tolerances = "(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)"
	return slices.Concat(
		comparison("eq", "", ir.Eq, "self", "other"), comparison("ne", "not_equal.Tensor", ir.Ne, "self", "other"),
		comparison("lt", "less.Tensor", ir.Lt, "self", "other"), comparison("le", "less_equal.Tensor", ir.Le, "self", "other"),
		comparison("gt", "greater.Tensor", ir.Lt, "other", "self"), comparison("ge", "greater_equal.Tensor", ir.Le, "other", "self"),
		bitwise("and", "and", ir.And, ir.Min), bitwise("or", "or", ir.Or, ir.Max), bitwise("xor", "xor", ir.Xor, ir.Ne),
		bitwise("left_shift", "lshift", ir.ShiftLeft, 0), bitwise("right_shift", "rshift", ir.ShiftRight, 0),
		[]Op{
			unary("bitwise_not", dtype.Integral, func(x Tensor) Tensor {
				if x.DType.IsInt() {
					return x.Binary(ir.Xor, x.Constant(-1))
				}
				return x.Not()
			}, wrt("self", "", zeroGrad)),
			logical("and", ir.Min), logical("or", ir.Max), logical("xor", ir.Ne), not,
			where, variant(where, ".self", ".ScalarOther", "Tensor other", "Scalar other"), variant(where, ".self", ".ScalarSelf", "Tensor self", "Scalar self"),
			variant(where, ".self", ".Scalar", "Tensor self", "Scalar self", "Tensor other", "Scalar other"),
			maskedFill, variant(maskedFill, ".Tensor", ".Scalar", "Tensor value", "Scalar value"),
			predicate("isnan", Tensor.IsNaN), predicate("isinf", infinite), predicate("signbit", Tensor.SignBit),
			predicate("isfinite", func(x Tensor) Tensor { return x.IsNaN().Or(infinite(x)).Not() }),
			predicate("isposinf", func(x Tensor) Tensor { return x.IsInf().And(x.Gt(0)) }),
			predicate("isneginf", func(x Tensor) Tensor { return x.IsInf().And(x.Lt(0)) }),
			{Schema: "isclose" + tolerances, Lower: func(c *Call) Tensor {
				need.SameDType(c.Self().Type, c.Tensor("other").Type)
				t := c.CommonType("self", "other")
				x, y := c.Operand("self", t.DType, t.Dims), c.Operand("other", t.DType, t.Dims)
				same := x.Eq(y)
				if c.Bool("equal_nan") {
					same = same.Or(x.IsNaN().And(y.IsNaN()))
				}
				x, y = x.To(dtype.Floating(t.DType)), y.To(dtype.Floating(t.DType))
				apart, size := x.Sub(y).Abs(), y.Abs()
				return same.Or(apart.Le(size.Mul(size.Scalar(c.Real("rtol"))).Add(size.Scalar(c.Real("atol")))).And(apart.Lt(math.Inf(1))))
			}},
			{Schema: "allclose" + tolerances, Compose: func(c *Call) Tensor { return c.Context().Call("isclose", c.Args...).All() }},
			{Schema: "equal(Tensor self, Tensor other)", Compose: func(c *Call) Tensor {
				if !slices.Equal(c.Self().Dims, c.Tensor("other").Dims) {
					return c.Constant(0, ir.Bool, nil).Stored()
				}
				return c.Self().Eq(c.Tensor("other")).All()
			}},
			isIn("Tensor_Tensor(Tensor elements, Tensor test_elements"), isIn("Tensor_Scalar(Tensor elements, Scalar test_element"),
		},
	)
}

func isIn(overload string) Op {
	return Op{Schema: "isin." + overload + ", *, bool assume_unique=False, bool invert=False)", Compose: func(c *Call) Tensor {
		candidates := c.Args[1]
		if strings.HasPrefix(overload, "Tensor_Tensor") {
			candidates = c.Tensor("test_elements").Flatten()
		}
		return c.Self().Unsqueeze(-1).Eq(candidates).Call("any.dim", -1).Ne(c.Bool("invert"))
	}}
}

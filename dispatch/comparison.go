package dispatch

import (
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

func comparison(name, alias string, p ir.Prim, left, right string) []op {
	return withScalar(op{
		Schema: name + ".Tensor(Tensor self, Tensor other)", InPlace: true, Also: alias,
		Lower: func(c *call) value {
			t := c.common(left, right)
			if t.DType.IsInt() && (c.isNumber(left) || c.isNumber(right)) { // which may not fit the tensor's dtype
				t.DType = ir.Int64
			}
			return c.operand(left, t.DType, t.Dims).binary(p, c.operand(right, t.DType, t.Dims))
		},
	})
}

func (a *arguments) isNumber(name string) bool {
	_, is := a.get(name).(number)
	return is
}

func predicate(name string, f func(x value) value) op {
	return op{Schema: name + "(Tensor self)", Lower: func(c *call) value { return f(c.value("self").wide()) }}
}

func logical(name string, p ir.Prim) op {
	return op{Schema: "logical_" + name + "(Tensor self, Tensor other)", InPlace: true, Lower: func(c *call) value {
		dims := c.common("self", "other").Dims
		return c.operand("self", ir.Bool, dims).binary(p, c.operand("other", ir.Bool, dims))
	}}
}

// bitwise is an op on integers, and Python's operator for it. On bools it is logic.
func bitwise(name, operator string, p, logic ir.Prim) []op {
	o := op{
		Schema: "bitwise_" + name + ".Tensor(Tensor self, Tensor other)", InPlace: true,
		Lower: pointwise("self other", integral, func(x []value) value {
			if x[0].DType.IsInt() {
				return x[0].binary(p, x[1])
			}
			if logic == 0 {
				numeric(ir.Bool)
			}
			return x[0].binary(logic, x[1])
		}),
	}
	named := withScalar(o)
	if logic == 0 {
		named[1] = named[1].variant(".Scalar", ".Tensor_Scalar")
	}
	return slices.Concat(named, withScalar(o.renamed("__"+operator+"__.Tensor").notInPlace()))
}

func comparisonOps() []op {
	where := op{
		Schema: "where.self(Tensor condition, Tensor self, Tensor other)",
		Lower: func(c *call) value {
			needBool("condition", c.tensor("condition").Type)
			d, dims := c.common("self", "other").DType, c.common("condition", "self", "other").Dims
			return c.operand("condition", ir.Bool, dims).choose(c.operand("self", d, dims), c.operand("other", d, dims))
		},
		Grads: []formula{
			wrt("self", "condition", func(g *tensor, s *saved) *tensor { return s.tensor("condition").where(g, 0) }),
			wrt("other", "condition", func(g *tensor, s *saved) *tensor { return s.tensor("condition").where(0, g) }),
		},
	}
	maskedFill := op{
		Schema: "masked_fill.Tensor(Tensor self, Tensor mask, Tensor value)", InPlace: true,
		Lower: func(c *call) value {
			needBool("mask", c.tensor("mask").Type)
			d, dims := c.self().DType, c.common("self", "mask").Dims
			return c.operand("mask", ir.Bool, dims).choose(c.filling("value", d, dims), c.operand("self", d, dims))
		},
		Grads: []formula{
			wrt("self", "mask", func(g *tensor, s *saved) *tensor { return s.tensor("mask").where(0, g) }),
			wrt("value", "mask", func(g *tensor, s *saved) *tensor { return s.tensor("mask").where(g, 0) }),
		},
	}
	infinite := func(x value) value {
		if x.DType.IsComplex() {
			return isInf(x.parts.re).or(isInf(x.parts.im))
		}
		return isInf(x)
	}
	not := predicate("logical_not", value.not)
	not.InPlace = true
	const tolerances = "(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)"
	return slices.Concat(
		comparison("eq", "", ir.Eq, "self", "other"), comparison("ne", "not_equal.Tensor", ir.Ne, "self", "other"),
		comparison("lt", "less.Tensor", ir.Lt, "self", "other"), comparison("le", "less_equal.Tensor", ir.Le, "self", "other"),
		comparison("gt", "greater.Tensor", ir.Lt, "other", "self"), comparison("ge", "greater_equal.Tensor", ir.Le, "other", "self"),
		bitwise("and", "and", ir.And, ir.Min), bitwise("or", "or", ir.Or, ir.Max), bitwise("xor", "xor", ir.Xor, ir.Ne),
		bitwise("left_shift", "lshift", ir.ShiftLeft, 0), bitwise("right_shift", "rshift", ir.ShiftRight, 0),
		[]op{
			unary("bitwise_not", integral, func(x value) value {
				if x.DType.IsInt() {
					return x.binary(ir.Xor, x.like(-1))
				}
				return x.not()
			}, wrt("self", "", noSlope)),
			logical("and", ir.Min), logical("or", ir.Max), logical("xor", ir.Ne), not,
			where, where.variant(".self", ".ScalarOther", "Tensor other", "Scalar other"), where.variant(".self", ".ScalarSelf", "Tensor self", "Scalar self"),
			where.variant(".self", ".Scalar", "Tensor self", "Scalar self", "Tensor other", "Scalar other"),
			maskedFill, maskedFill.variant(".Tensor", ".Scalar", "Tensor value", "Scalar value"),
			predicate("isnan", value.isNaN), predicate("isinf", infinite), predicate("signbit", signBit),
			predicate("isfinite", func(x value) value { return x.isNaN().or(infinite(x)).not() }),
			predicate("isposinf", func(x value) value { return isInf(x).and(x.positive()) }),
			predicate("isneginf", func(x value) value { return isInf(x).and(x.negative()) }),
			{Schema: "isclose" + tolerances, Lower: func(c *call) value {
				needSameDType(c.self().Type, c.tensor("other").Type)
				t := c.common("self", "other")
				x, y := c.operand("self", t.DType, t.Dims), c.operand("other", t.DType, t.Dims)
				same := x.eq(y)
				if c.flag("equal_nan") {
					same = same.or(x.isNaN().and(y.isNaN()))
				}
				x, y = x.to(floating(t.DType)), y.to(floating(t.DType))
				apart, size := x.sub(y).magnitude(), y.magnitude()
				return same.or(apart.le(size.mul(size.scalar(c.real("rtol"))).add(size.scalar(c.real("atol")))).and(apart.lt(apart.like(math.Inf(1)))))
			}},
			{Schema: "allclose" + tolerances, Compose: func(c *call) *tensor { return c.rt.do("isclose", c.args...).do("all") }},
			{Schema: "equal(Tensor self, Tensor other)", Compose: func(c *call) *tensor {
				if !slices.Equal(c.self().Dims, c.tensor("other").Dims) {
					return c.constant(0, ir.Bool, nil).tensor()
				}
				return c.self().eq(c.tensor("other")).do("all")
			}},
			isIn("Tensor_Tensor(Tensor elements, Tensor test_elements"), isIn("Tensor_Scalar(Tensor elements, Scalar test_element"),
		},
	)
}

func isIn(overload string) op {
	return op{Schema: "isin." + overload + ", *, bool assume_unique=False, bool invert=False)", Compose: func(c *call) *tensor {
		candidates := c.args[1]
		if strings.HasPrefix(overload, "Tensor_Tensor") {
			candidates = c.tensor("test_elements").flat()
		}
		return c.self().unsqueeze(-1).eq(candidates).do("any.dim", -1).ne(c.flag("invert"))
	}}
}

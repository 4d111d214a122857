package ops

// This file has the ops that give Bool tensors or choose by them: comparisons, logic, tests of each
// element, and where. The bitwise ops are here too, since on Bool tensors they are the logical ones.
// The primitives for logic are those for numbers: and is Min, or is Max, and xor is Ne.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func comparisonOps() []Op {
	return slices.Concat(orderOps(), logicalOps(), bitwiseOps(), whereOps(), predicateOps(), matchingOps())
}

func orderOps() []Op {
	return withScalarVariants(
		comparisonOp("eq", "", lowerComparison("self", ir.Eq, "other")),
		comparisonOp("ne", "not_equal.Tensor", lowerComparison("self", ir.Ne, "other")),
		comparisonOp("lt", "less.Tensor", lowerComparison("self", ir.Lt, "other")),
		comparisonOp("le", "less_equal.Tensor", lowerComparison("self", ir.Le, "other")),
		comparisonOp("gt", "greater.Tensor", lowerComparison("other", ir.Lt, "self")),
		comparisonOp("ge", "greater_equal.Tensor", lowerComparison("other", ir.Le, "self")),
	)
}

func comparisonOp(name, aliases string, lower func(*Call) Tensor) Op {
	return Op{
		Schema:       name + ".Tensor(Tensor self, Tensor other)",
		Aliases:      aliases,
		InPlace:      true,
		TakesVarying: true,
		Lower:        lower,
	}
}

func lowerComparison(left string, p ir.Prim, right string) func(*Call) Tensor {
	return func(c *Call) Tensor {
		t := c.CommonType(left, right)
		if t.DType.IsInt() && (c.IsNumber(left) || c.IsNumber(right)) {
			t.DType = ir.Int64 // The number may not fit the tensor's dtype.
		}
		return c.Operand(left, t.DType, t.Dims).Binary(p, c.Operand(right, t.DType, t.Dims))
	}
}

func logicalOps() []Op {
	return []Op{
		{Schema: "logical_and(Tensor self, Tensor other)", InPlace: true, Lower: lowerLogical(ir.Min)},
		{Schema: "logical_or(Tensor self, Tensor other)", InPlace: true, Lower: lowerLogical(ir.Max)},
		{Schema: "logical_xor(Tensor self, Tensor other)", InPlace: true, Lower: lowerLogical(ir.Ne)},
		{Schema: "logical_not(Tensor self)", InPlace: true, Lower: lowerPredicate(Tensor.Not)},
	}
}

func lowerLogical(p ir.Prim) func(*Call) Tensor {
	return func(c *Call) Tensor {
		dims := c.CommonType("self", "other").Dims
		return c.Operand("self", ir.Bool, dims).Binary(p, c.Operand("other", ir.Bool, dims))
	}
}

func bitwiseOps() []Op {
	not := unary{
		Schema:  "bitwise_not(Tensor self)",
		InPlace: true,
		DType:   dtype.Integral,
		Lower: func(x Tensor) Tensor {
			if x.DType.IsInt() {
				return x.Binary(ir.Xor, x.Constant(-1))
			}
			return x.Not()
		},
		PiecewiseConstant: true,
	}.op()
	return slices.Concat(
		[]Op{not},
		bitwiseLogicOps("bitwise_and", "__and__", ir.And, ir.Min),
		bitwiseLogicOps("bitwise_or", "__or__", ir.Or, ir.Max),
		bitwiseLogicOps("bitwise_xor", "__xor__", ir.Xor, ir.Ne),
		shiftOps("bitwise_left_shift", "__lshift__", ir.ShiftLeft),
		shiftOps("bitwise_right_shift", "__rshift__", ir.ShiftRight),
	)
}

// bitwiseLogicOps are the overloads of and, or, or xor, and of Python's operator for that.
func bitwiseLogicOps(name, operator string, onIntegers, onBools ir.Prim) []Op {
	o := binary{
		Schema:  name + ".Tensor(Tensor self, Tensor other)",
		InPlace: true,
		Numbers: core.WrapAround,
		DType:   dtype.Integral,
		Lower: func(x, y Tensor) Tensor {
			if x.DType.IsInt() {
				return x.Binary(onIntegers, y)
			}
			return x.Binary(onBools, y)
		},
	}.op()
	return withScalarVariants(o, notInPlace(renamed(o, operator+".Tensor")))
}

// shiftOps are the overloads of a shift, and of Python's operator for it.
func shiftOps(name, operator string, p ir.Prim) []Op {
	o := binary{
		Schema:  name + ".Tensor(Tensor self, Tensor other)",
		InPlace: true,
		DType:   func(d ir.DType) ir.DType { return dtype.Numeric(dtype.Integral(d)) },
		Lower:   func(x, y Tensor) Tensor { return x.Binary(p, y) },
	}.op()
	asOperator := notInPlace(renamed(o, operator+".Tensor"))
	return []Op{
		o,
		withSchema(o, name+".Tensor_Scalar(Tensor self, Scalar other)"),
		asOperator,
		scalarVariant(asOperator),
	}
}

func whereOps() []Op {
	where := Op{
		Schema:       "where.self(Tensor condition, Tensor self, Tensor other)",
		Numbers:      core.MustFitWide,
		TakesVarying: true,
		Lower: func(c *Call) Tensor {
			need.Bool("condition", c.Tensor("condition").Type)
			d := c.CommonType("self", "other").DType
			dims := c.CommonType("condition", "self", "other").Dims
			return c.Operand("condition", ir.Bool, dims).Where(c.Operand("self", d, dims), c.Operand("other", d, dims))
		},
		Grads: []Formula{
			wrt("self", "condition", func(g Tensor, s *Saved) Tensor { return s.Tensor("condition").Where(g, 0) }),
			wrt("other", "condition", func(g Tensor, s *Saved) Tensor { return s.Tensor("condition").Where(0, g) }),
		},
	}
	maskedFill := Op{
		Schema:       "masked_fill.Tensor(Tensor self, Tensor mask, Tensor value)",
		InPlace:      true,
		TakesVarying: true,
		Lower: func(c *Call) Tensor {
			need.Bool("mask", c.Tensor("mask").Type)
			d := c.Self().DType
			dims := c.CommonType("self", "mask").Dims
			return c.Operand("mask", ir.Bool, dims).Where(c.FillValue("value", d, dims), c.Operand("self", d, dims))
		},
		Grads: []Formula{
			wrt("self", "mask", func(g Tensor, s *Saved) Tensor { return s.Tensor("mask").Where(0, g) }),
			wrt("value", "mask", func(g Tensor, s *Saved) Tensor { return s.Tensor("mask").Where(g, 0) }),
		},
	}
	return []Op{
		where,
		withSchema(where, "where.ScalarOther(Tensor condition, Tensor self, Scalar other)"),
		withSchema(where, "where.ScalarSelf(Tensor condition, Scalar self, Tensor other)"),
		withSchema(where, "where.Scalar(Tensor condition, Scalar self, Scalar other)"),
		maskedFill,
		withSchema(maskedFill, "masked_fill.Scalar(Tensor self, Tensor mask, Scalar value)"),
	}
}

func predicateOps() []Op {
	return []Op{
		{Schema: "isnan(Tensor self)", Lower: lowerPredicate(Tensor.IsNaN)},
		{Schema: "isinf(Tensor self)", Lower: lowerPredicate(Tensor.IsInf)},
		{Schema: "signbit(Tensor self)", Lower: lowerPredicate(Tensor.SignBit)},
		{Schema: "isfinite(Tensor self)", Lower: lowerPredicate(func(x Tensor) Tensor { return x.IsNaN().Or(x.IsInf()).Not() })},
		{Schema: "isposinf(Tensor self)", Lower: lowerPredicate(func(x Tensor) Tensor { return x.IsInf().And(x.Gt(0)) })},
		{Schema: "isneginf(Tensor self)", Lower: lowerPredicate(func(x Tensor) Tensor { return x.IsInf().And(x.Lt(0)) })},
	}
}

func lowerPredicate(test func(x Tensor) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor { return test(c.Lowered("self").Wide()) }
}

func matchingOps() []Op {
	return []Op{
		{
			Schema: "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)",
			Lower:  lowerIsClose,
		},
		{
			Schema:  "allclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)",
			Compose: func(c *Call) Tensor { return isClose(c).All() },
		},
		{
			Schema: "equal(Tensor self, Tensor other)",
			Compose: func(c *Call) Tensor {
				x, y := c.Self(), c.Tensor("other")
				if !slices.Equal(x.Dims, y.Dims) {
					return c.Constant(0, ir.Bool, nil).Stored()
				}
				return x.Eq(y).All()
			},
		},
		{
			Schema:  "isin.Tensor_Tensor(Tensor elements, Tensor test_elements, *, bool assume_unique=False, bool invert=False)",
			Compose: func(c *Call) Tensor { return isIn(c, c.Tensor("test_elements").Flatten()) },
		},
		{
			Schema:  "isin.Tensor_Scalar(Tensor elements, Scalar test_element, *, bool assume_unique=False, bool invert=False)",
			Compose: func(c *Call) Tensor { return isIn(c, c.Number("test_element")) },
		},
	}
}

// lowerIsClose is true where x equals y, or |x − y| is finite and at most rtol·|y| + atol.
func lowerIsClose(c *Call) Tensor {
	need.SameDType(c.Self().Type, c.Tensor("other").Type)
	t := c.CommonType("self", "other")
	x, y := c.Operand("self", t.DType, t.Dims), c.Operand("other", t.DType, t.Dims)
	same := x.Eq(y)
	if c.Bool("equal_nan") {
		same = same.Or(x.IsNaN().And(y.IsNaN()))
	}
	d := dtype.Floating(t.DType)
	x, y = x.To(d), y.To(d)
	distance, size := x.Sub(y).Abs(), y.Abs()
	tolerance := size.Mul(size.Scalar(c.Real("rtol"))).Add(size.Scalar(c.Real("atol")))
	return same.Or(distance.Le(tolerance).And(distance.Lt(math.Inf(1))))
}

// isClose calls isclose with the arguments of an op that has the same parameters.
func isClose(c *Call) Tensor { return c.Context().Call("isclose", c.Args...) }

// isIn compares each of self's elements with every candidate. Those are a vector, or one number.
func isIn(c *Call, candidates core.Operand) Tensor {
	found := c.Self().Unsqueeze(-1).Eq(candidates).Any([]int{-1}, false)
	return found.Ne(c.Bool("invert"))
}

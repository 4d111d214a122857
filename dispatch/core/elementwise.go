package core

// This file is the elementwise part of the vocabulary. Each method has PyTorch's meaning. On a
// lowered tensor its operands must have one dtype, and a Go number becomes a Const of that.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// lowerOperand returns y as an operand beside x, which is lowered.
func (x *Tensor) lowerOperand(y Operand) *Tensor {
	switch y := y.(type) {
	case *Tensor:
		return x.call.Read(y)
	case float64:
		return x.Constant(y)
	case int:
		return x.Constant(float64(y))
	}
	panic("a lowering's operand must be a tensor, a float64 or an int")
}

// broadcastWith expands x to the shape that it has in common with y.
func (x *Tensor) broadcastWith(y *Tensor) *Tensor {
	if slices.Equal(x.Dims, y.Dims) {
		return x
	}
	dims, ok := shape.Broadcast(x.Dims, y.Dims)
	if !ok {
		fault.Fail("shapes do not broadcast: %v and %v", x.Type, y.Type)
	}
	return x.Expand(dims)
}

// unary is the primitive p of a lowered x, or else the op of that name.
func (x *Tensor) unary(p ir.Prim, op string) *Tensor {
	if x.IsLowered() {
		return x.Unary(p)
	}
	return x.Call(op)
}

// binary is the primitive p of a lowered x and of y, or else the op of that name.
func (x *Tensor) binary(p ir.Prim, op string, y Operand) *Tensor {
	if x.IsLowered() {
		other := x.lowerOperand(y)
		return x.broadcastWith(other).Binary(p, other)
	}
	return x.Call(op, y)
}

// reversed is binary for an op whose primitive takes y first.
func (x *Tensor) reversed(p ir.Prim, op string, y Operand) *Tensor {
	if x.IsLowered() {
		return x.lowerOperand(y).broadcastWith(x).Binary(p, x)
	}
	return x.Call(op, y)
}

func (x *Tensor) Add(y Operand) *Tensor     { return x.binary(ir.Add, "add.Tensor", y) }
func (x *Tensor) Sub(y Operand) *Tensor     { return x.binary(ir.Sub, "sub.Tensor", y) }
func (x *Tensor) Mul(y Operand) *Tensor     { return x.binary(ir.Mul, "mul.Tensor", y) }
func (x *Tensor) Div(y Operand) *Tensor     { return x.binary(ir.Div, "div.Tensor", y) }
func (x *Tensor) Fmod(y Operand) *Tensor    { return x.binary(ir.Rem, "fmod.Tensor", y) }
func (x *Tensor) Atan2(y Operand) *Tensor   { return x.binary(ir.Atan2, "atan2", y) }
func (x *Tensor) Maximum(y Operand) *Tensor { return x.binary(ir.Max, "maximum", y) }
func (x *Tensor) Minimum(y Operand) *Tensor { return x.binary(ir.Min, "minimum", y) }
func (x *Tensor) Eq(y Operand) *Tensor      { return x.binary(ir.Eq, "eq.Tensor", y) }
func (x *Tensor) Ne(y Operand) *Tensor      { return x.binary(ir.Ne, "ne.Tensor", y) }
func (x *Tensor) Lt(y Operand) *Tensor      { return x.binary(ir.Lt, "lt.Tensor", y) }
func (x *Tensor) Le(y Operand) *Tensor      { return x.binary(ir.Le, "le.Tensor", y) }
func (x *Tensor) Gt(y Operand) *Tensor      { return x.reversed(ir.Lt, "gt.Tensor", y) }
func (x *Tensor) Ge(y Operand) *Tensor      { return x.reversed(ir.Le, "ge.Tensor", y) }

// And and Or are for Bool tensors.
func (x *Tensor) And(y *Tensor) *Tensor { return x.binary(ir.Min, "logical_and", y) }
func (x *Tensor) Or(y *Tensor) *Tensor  { return x.binary(ir.Max, "logical_or", y) }

// RSub returns y − x.
func (x *Tensor) RSub(y Operand) *Tensor { return x.reversed(ir.Sub, "rsub.Tensor", y) }

// OneMinus returns 1 − x.
func (x *Tensor) OneMinus() *Tensor { return x.RSub(1) }

func (x *Tensor) Neg() *Tensor    { return x.unary(ir.Neg, "neg") }
func (x *Tensor) Exp() *Tensor    { return x.unary(ir.Exp, "exp") }
func (x *Tensor) Expm1() *Tensor  { return x.unary(ir.Expm1, "expm1") }
func (x *Tensor) Log() *Tensor    { return x.unary(ir.Log, "log") }
func (x *Tensor) Log1p() *Tensor  { return x.unary(ir.Log1p, "log1p") }
func (x *Tensor) Sqrt() *Tensor   { return x.unary(ir.Sqrt, "sqrt") }
func (x *Tensor) Floor() *Tensor  { return x.unary(ir.Floor, "floor") }
func (x *Tensor) Round() *Tensor  { return x.unary(ir.Round, "round") }
func (x *Tensor) Sin() *Tensor    { return x.unary(ir.Sin, "sin") }
func (x *Tensor) Cos() *Tensor    { return x.unary(ir.Cos, "cos") }
func (x *Tensor) Tan() *Tensor    { return x.unary(ir.Tan, "tan") }
func (x *Tensor) Tanh() *Tensor   { return x.unary(ir.Tanh, "tanh") }
func (x *Tensor) Erf() *Tensor    { return x.unary(ir.Erf, "erf") }
func (x *Tensor) Erfc() *Tensor   { return x.unary(ir.Erfc, "erfc") }
func (x *Tensor) ErfInv() *Tensor { return x.unary(ir.ErfInv, "erfinv") }

// Not is true where x is zero.
func (x *Tensor) Not() *Tensor { return x.Eq(0) }

// IsNaN is true where x differs from itself.
func (x *Tensor) IsNaN() *Tensor { return x.Ne(x) }

// Pow raises x to a power, which for a lowered x is a float.
func (x *Tensor) Pow(n Operand) *Tensor {
	if _, isTensor := n.(*Tensor); isTensor {
		return x.binary(ir.Pow, "pow.Tensor_Tensor", n)
	}
	return x.binary(ir.Pow, "pow.Tensor_Scalar", n)
}

func (x *Tensor) Square() *Tensor {
	if x.IsLowered() {
		return x.Mul(x)
	}
	return x.Pow(2)
}

func (x *Tensor) Reciprocal() *Tensor {
	if x.IsLowered() {
		return x.Constant(1).Div(x)
	}
	return x.Call("reciprocal")
}

func (x *Tensor) Rsqrt() *Tensor {
	if x.IsLowered() {
		return x.Sqrt().Reciprocal()
	}
	return x.Call("rsqrt")
}

func (x *Tensor) Sigmoid() *Tensor {
	if x.IsLowered() {
		return x.Neg().Exp().Add(1).Reciprocal()
	}
	return x.Call("sigmoid")
}

// Abs gives a complex number's magnitude.
func (x *Tensor) Abs() *Tensor {
	if x.parts != nil {
		return x.parts.re.Hypot(x.parts.im)
	}
	return x.unary(ir.Abs, "abs")
}

// Where takes yes where x is true, and no elsewhere. If x is lowered, one of those must be a
// tensor, and both must broadcast to x.
func (x *Tensor) Where(yes, no Operand) *Tensor {
	if !x.IsLowered() {
		return x.Call("where.self", yes, no)
	}
	// A number takes the type of the other operand.
	typed, isTensor := yes.(*Tensor)
	if !isTensor {
		typed = no.(*Tensor)
	}
	typed = x.call.Read(typed)
	a, b := typed.lowerOperand(yes), typed.lowerOperand(no)
	return x.call.Record(ir.Select, a.DType, x.Dims, nil, x, a.Expand(x.Dims), b.Expand(x.Dims))
}

// IsInf is true where x, or either part of a complex x, is infinite.
func (x *Tensor) IsInf() *Tensor {
	switch {
	case !x.IsLowered():
		return x.Call("isinf")
	case x.parts != nil:
		return x.parts.re.IsInf().Or(x.parts.im.IsInf())
	case !x.DType.IsFloat():
		return x.call.Constant(0, ir.Bool, x.Dims)
	}
	return x.Abs().Eq(math.Inf(1))
}

// SignBit is true where x is negative or −0. It is false for every NaN.
func (x *Tensor) SignBit() *Tensor {
	switch {
	case !x.IsLowered():
		return x.Call("signbit")
	case !x.DType.IsFloat():
		return x.Lt(0)
	}
	return x.Lt(0).Or(x.Reciprocal().Lt(0))
}

// SignedLike gives x, which is not negative, the sign of y.
func (x *Tensor) SignedLike(y *Tensor) *Tensor { return y.SignBit().Where(x.Neg(), x) }

// Hypot returns √(x² + y²). It scales by the greater side, so that the squares cannot overflow.
func (x *Tensor) Hypot(y *Tensor) *Tensor {
	if !x.IsLowered() {
		return x.Call("hypot", y)
	}
	long := x.Abs().Maximum(y.Abs())
	short := x.Abs().Minimum(y.Abs())
	length := long.Eq(0).Where(long, long.Mul(short.Div(long).Square().Add(1).Sqrt()))
	return x.IsInf().Or(y.IsInf()).Where(math.Inf(1), length)
}

// Sinh halves a large x before it exponentiates, so as to overflow only with its result.
func (x *Tensor) Sinh() *Tensor {
	if !x.IsLowered() {
		return x.Call("sinh")
	}
	expm1 := x.Abs().Expm1()
	root := x.Abs().Mul(0.5).Exp()
	small := expm1.Add(expm1.Div(expm1.Add(1))).Mul(0.5)
	large := root.Mul(0.5).Mul(root)
	return x.Abs().Lt(20).Where(small, large).SignedLike(x)
}

// Cosh halves x as Sinh does.
func (x *Tensor) Cosh() *Tensor {
	if !x.IsLowered() {
		return x.Call("cosh")
	}
	root := x.Abs().Mul(0.5).Exp()
	return root.Mul(0.5).Mul(root).Add(x.Constant(0.5).Div(root.Square()))
}

// To converts x to a dtype. It returns x itself if that has the dtype.
func (x *Tensor) To(d ir.DType) *Tensor {
	switch {
	case x.DType == d:
		return x
	case x.IsLowered():
		return x.call.Record(ir.Convert, d, x.Dims, nil, x)
	}
	return x.Call("_to_copy", Keywords{"dtype": d})
}

// Wide converts x to the dtype in which it is computed, such as Float32 for a narrow float.
func (x *Tensor) Wide() *Tensor { return x.To(ir.Wide(x.DType)) }

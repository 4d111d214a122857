package ir

import (
	"fmt"
	"math"
)

// Prim is a primitive: one of the few operations that every op lowers to and
// every backend implements. Each follows the StableHLO op of its name.
type Prim uint8

// The primitives. A comment gives a Node's Args and Attr where they are not
// simply operands of the result's shape.
const (
	Param  Prim = iota + 1 // a buffer passed at launch
	Scalar                 // a number passed at launch, repeated over the shape; an integer's Attr may promise its least and greatest
	Const                  // the number Lit, repeated over the shape
	Iota                   // each element's index along dimension Attr[0]

	Copy
	Convert
	Neg
	Abs
	Floor
	Round // ties to even
	Sqrt
	Exp
	Expm1
	Log
	Log1p
	Tanh
	Sin
	Cos
	Tan
	Erf
	Erfc
	ErfInv
	Add
	Sub
	Mul
	Div // integers truncate, and give -1 on division by zero
	Rem // has the dividend's sign; integers give the dividend on division by zero
	Pow
	Atan2
	Max
	Min
	And
	Or
	Xor
	ShiftLeft  // by a negative count, or by the width or more, shifts every bit out
	ShiftRight // the same, filling with the sign
	Eq
	Ne
	Lt
	Le
	RandomBits // two words of a key, and a counter, all Int32: see Threefry
	Select     // condition, if true, if false

	Broadcast // operand dimension i becomes dimension Attr[i]
	Reshape
	Transpose // dimension i is operand dimension Attr[i]
	Slice     // operand, start (a Scalar); Attr is dimension and step

	Gather     // operand, indices along dimension Attr[0], clamped
	ScatterSet // operand, indices along dimension Attr[0], clamped, updates
	ScatterAdd
	ScatterMul
	ScatterMax
	ScatterMin
	UpdateSlice // operand, start (any Int64 of rank 0), update; Attr as Slice
	Concat      // along dimension Attr[0]
	ReduceSum   // over the ascending dimensions Attr
	ReduceProd
	ReduceMax
	ReduceMin
	ScanSum // along the last dimension
	ScanProd
	ScanMax
	ScanMin
	// ArgSort gives the first indices, as many as its last dimension holds, of a
	// stable sort along that: descending if Attr[0] is 1. A NaN is the greatest.
	ArgSort
	FFT  // of [..., n, real and imaginary], unscaled: inverse if Attr[0] is 1
	Dot  // [batch..., m, k] × [batch..., k, n] at Precision Attr[0]
	Conv // input, kernel; Attr is a Precision and then a Window's Attr
	// RaggedDot multiplies each group of rows by its own matrix: [batch..., m, k] × [batch..., groups, k, n] gives
	// [batch..., m, n], with zeros past the last group. Attr is a Precision and a Share: see Ragged.
	RaggedDot
	// RaggedContract sums over each group apart: [batch..., m, k] × [batch..., k, n] gives [batch..., groups, m, n].
	RaggedContract
	// Custom is a user's kernel: its operands, and then a Scalar for each of its body's.
	// Attr is a Grid's Attr.
	Custom
	// Foreign is one result of a StableHLO module; Attr is a ForeignAttr. A graph that has
	// one has only Params, and that module's results.
	Foreign
	// Reshard is its operand with another Sharding, which differs along at most one axis.
	Reshard

	// These reduce windows, to the operand's Wide dtype. Attr is a Pool's Attr.
	PoolSum
	PoolMax
	// PoolArgMax gives the row-major position in its plane of each window's winner: the last NaN, or else the
	// first of the greatest. A window that holds nothing gives the plane's last position.
	PoolArgMax
	// PoolScatter takes an operand and a number for each window, and adds each number to a zero in the place of its window's winner.
	PoolScatter

	// Transfer is its operand in another Space: it goes from HBM to the host's memory, or back.
	Transfer

	numPrims
)

var primNames = [numPrims]string{
	Param: "parameter", Scalar: "scalar", Const: "constant", Iota: "iota",
	Copy: "copy", Convert: "convert", Neg: "negate", Abs: "abs", Floor: "floor", Round: "round_nearest_even", Sqrt: "sqrt",
	Exp: "exponential", Expm1: "exponential_minus_one", Log: "log", Log1p: "log_plus_one", Tanh: "tanh",
	Sin: "sine", Cos: "cosine", Tan: "tan", Erf: "erf", Erfc: "erfc", ErfInv: "erf_inv",
	Add: "add", Sub: "subtract", Mul: "multiply", Div: "divide", Rem: "remainder", Pow: "power", Atan2: "atan2",
	Max: "maximum", Min: "minimum", And: "and", Or: "or", Xor: "xor", ShiftLeft: "shift_left", ShiftRight: "shift_right_arithmetic",
	Eq: "EQ", Ne: "NE", Lt: "LT", Le: "LE", RandomBits: "random_bits", Select: "select",
	Broadcast: "broadcast_in_dim", Reshape: "reshape", Transpose: "transpose", Slice: "dynamic_slice", Gather: "gather",
	ScatterSet: "scatter", ScatterAdd: "scatter_add", ScatterMul: "scatter_mul", ScatterMax: "scatter_max", ScatterMin: "scatter_min",
	UpdateSlice: "dynamic_update_slice", Concat: "concatenate",
	ReduceSum: "reduce_sum", ReduceProd: "reduce_prod", ReduceMax: "reduce_max", ReduceMin: "reduce_min",
	ScanSum: "scan_sum", ScanProd: "scan_prod", ScanMax: "scan_max", ScanMin: "scan_min",
	ArgSort: "sort", FFT: "fft", Dot: "dot_general", Conv: "convolution", Custom: "custom", Foreign: "foreign", Reshard: "reshard",
	RaggedDot: "ragged_dot", RaggedContract: "ragged_contract", Transfer: "transfer",
	PoolSum: "reduce_window_sum", PoolMax: "reduce_window_max", PoolArgMax: "reduce_window_argmax", PoolScatter: "select_and_scatter",
}

func (p Prim) String() string {
	if p == 0 || p >= numPrims {
		return fmt.Sprintf("Prim(%d)", uint8(p))
	}
	return primNames[p]
}

// IsElementwise reports whether each element of the result depends only on the
// same element of each operand.
func (p Prim) IsElementwise() bool { return p >= Copy && p <= Select }

// TermByTerm, as the Attr of a Mul, has it multiply each term of a partial sum, and not their total. That differs
// only if the other factor is infinite.
const TermByTerm = 1

// IsCompare reports whether p compares two operands to give a Bool.
func (p Prim) IsCompare() bool { return p >= Eq && p <= Le }

// IsLayout reports whether p only rearranges its first operand's elements.
func (p Prim) IsLayout() bool { return p >= Broadcast && p <= Slice }

// IsReduce reports whether p is a reduction.
func (p Prim) IsReduce() bool { return p >= ReduceSum && p <= ReduceMin }

// Arity is the number of operands of an elementwise primitive.
func (p Prim) Arity() int {
	switch {
	case p == Select || p == RandomBits:
		return 3
	case p >= Add:
		return 2
	}
	return 1
}

// IsScatter reports whether p changes the elements that indices name.
func (p Prim) IsScatter() bool { return p >= ScatterSet && p <= ScatterMin }

// IsScan reports whether p gives every partial result of a reduction.
func (p Prim) IsScan() bool { return p >= ScanSum && p <= ScanMin }

// IsRowwise reports whether p turns each whole row of its operand into one of its result.
func (p Prim) IsRowwise() bool { return p >= ScanSum && p <= FFT }

// IsProduct reports whether p runs on the matrix unit.
func (p Prim) IsProduct() bool { return p == Dot || p == Conv || p.IsRagged() }

// IsPool reports whether p works on the windows of a Pool.
func (p Prim) IsPool() bool { return p >= PoolSum && p <= PoolScatter }

// accumulates reports whether a stage of p may have an epilogue.
func (p Prim) accumulates() bool { return p.IsProduct() || p.IsReduce() || p.IsPool() }

// Combiner is the elementwise primitive that a reduction, a scan, a window or a scatter
// applies. ScatterSet's is Copy.
func (p Prim) Combiner() Prim {
	switch p {
	case ScatterSet:
		return Copy
	case ReduceProd, ScanProd, ScatterMul:
		return Mul
	case ReduceMax, ScanMax, ScatterMax, PoolMax:
		return Max
	case ReduceMin, ScanMin, ScatterMin:
		return Min
	}
	return Add
}

// Identity is what a reduction gives over no elements of a dtype.
func Identity(p Prim, d DType) Number {
	p = p.Combiner()
	switch {
	case p == Add:
		return 0
	case p == Mul:
		return IntNumber(d, 1)
	case d.IsFloat() && p == Max:
		return FloatNumber(d, math.Inf(-1))
	case d.IsFloat():
		return FloatNumber(d, math.Inf(1))
	}
	least, greatest := limits(d)
	if p == Max {
		return Number(least)
	}
	return Number(greatest)
}

// checkElementwise returns an error unless p takes such operands to such a result.
func checkElementwise(p Prim, result DType, operands []DType) error {
	ok := len(operands) == p.Arity()
	if ok {
		first, last := operands[0], operands[len(operands)-1]
		same := first == result && last == result
		switch {
		case p == Convert:
		case p == Select:
			ok = first == Bool && operands[1] == result && last == result
		case p.IsCompare():
			ok = first == last && result == Bool
		case p >= And && p <= ShiftRight:
			ok = same && (result == Int32 || result == Int64)
		case p == RandomBits:
			ok = same && operands[1] == result && result == Int32
		case p >= Floor && p <= ErfInv || p == Pow || p == Atan2:
			ok = same && result.IsFloat()
		case p == Copy || p == Max || p == Min:
			ok = same
		default:
			ok = same && result != Bool
		}
	}
	if !ok {
		return fmt.Errorf("%v does not take %v to %v", p, operands, result)
	}
	return nil
}

// Precision says how a Dot multiplies f32 operands.
type Precision int

// The matrix unit's three levels, and the host's arithmetic.
const (
	Medium  Precision = iota // one pass over bf16 parts
	High                     // three passes
	Highest                  // six passes
	PlainFloat
)

// Passes lists the products of bf16 parts (0 high, 1 middle, 2 low) that a
// level sums, smallest first. It is nil for PlainFloat.
func (p Precision) Passes() [][2]int {
	all := [][2]int{{1, 1}, {2, 0}, {0, 2}, {1, 0}, {0, 1}, {0, 0}}
	return [...][][2]int{Medium: all[5:], High: all[3:], Highest: all, PlainFloat: nil}[p]
}

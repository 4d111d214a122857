// Package vector spells f32 primitives out in AVX2's operations. The assembly and the code that is
// made at run time are both written from this, so they give the same bits.
package vector

import (
	"math"

	"github.com/gotpu/gotpu/internal/ir"
)

// Op is what an Instr does to the eight lanes of its operands A, B and C.
type Op uint8

// The ops. Those up to Uniform have no operand.
const (
	Const   Op = iota // the bits Imm
	Input             // the elements of an input: see InputOf
	PerRow            // the first element of each of its rows
	Uniform           // its first element
	Sqrt
	ToInt
	ToFloat
	ShiftLeft // by Imm, as are the next two
	ShiftRight
	ShiftRightSigned
	Add
	Sub
	Mul
	Div
	Max // B, if either is a NaN, as is Min
	Min
	And
	Or
	Xor
	AddInts
	SubInts
	Compare   // by VCMPPS's predicate Imm
	Blend     // B in the lanes of C, and A in the others
	MulAdd    // A×B + C
	MulSub    // A×B − C
	NegMulAdd // C − A×B
)

// Arity is the number of operands.
func (o Op) Arity() int {
	switch {
	case o <= Uniform:
		return 0
	case o < Add:
		return 1
	case o < Blend:
		return 2
	}
	return 3
}

// A Value is the place of the Instr that makes it.
type Value int

// Instr is one step of a Program.
type Instr struct {
	Op   Op
	Args [3]Value
	Imm  uint32
}

func (in *Instr) operands() []Value { return in.Args[:in.Op.Arity()] }

// Program computes its last Value.
type Program []Instr

// Emit adds a step.
func (p *Program) Emit(op Op, imm uint32, args ...Value) Value {
	in := Instr{Op: op, Imm: imm}
	copy(in.Args[:], args)
	*p = append(*p, in)
	return Value(len(*p) - 1)
}

func (p *Program) do(op Op, args ...Value) Value { return p.Emit(op, 0, args...) }
func (p *Program) bits(pattern uint32) Value     { return p.Emit(Const, pattern) }

// Number is a constant.
func (p *Program) Number(x float64) Value { return p.bits(math.Float32bits(float32(x))) }

// Predicates of VCMPPS.
const (
	equal     = 0x00
	unordered = 0x03
	notEqual  = 0x04
	less      = 0x11
	lessEqual = 0x12
	notLess   = 0x15
)

const (
	signBit  = 0x80000000
	infinity = 0x7f800000
	quietNaN = 0x7fc00000
)

func (p *Program) choose(mask, yes, no Value) Value { return p.do(Blend, no, yes, mask) }
func (p *Program) abs(x Value) Value                { return p.do(And, x, p.bits(signBit-1)) }
func (p *Program) signOf(x, size Value) Value       { return p.do(Or, size, p.do(And, x, p.bits(signBit))) }

// Primitives lists those that Primitive takes.
var Primitives = []ir.Prim{
	ir.Neg, ir.Abs, ir.Sqrt, ir.Exp, ir.Log, ir.Tanh, ir.Erf, ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Max, ir.Min, ir.Eq, ir.Ne, ir.Lt, ir.Le, ir.Select,
}

// Primitive adds the steps of one. A comparison gives 0 or 1.
func (p *Program) Primitive(prim ir.Prim, x ...Value) Value {
	switch prim {
	case ir.Neg:
		return p.do(Xor, x[0], p.bits(signBit))
	case ir.Abs:
		return p.abs(x[0])
	case ir.Sqrt:
		return p.do(Sqrt, x[0])
	case ir.Exp:
		return p.exp(x[0])
	case ir.Log:
		return p.log(x[0])
	case ir.Tanh:
		return p.tanh(x[0])
	case ir.Erf:
		return p.erf(x[0])
	case ir.Add, ir.Sub, ir.Mul, ir.Div:
		return p.do(Add+Op(prim-ir.Add), x...)
	case ir.Max, ir.Min: // which would drop a NaN in the first
		picked := p.do(Max+Op(prim-ir.Max), x...)
		return p.choose(p.Emit(Compare, unordered, x[0], x[0]), x[0], picked)
	case ir.Select:
		if in := (*p)[x[0]]; in.Op == And && (*p)[in.Args[0]].Op == Compare && (*p)[in.Args[1]] == (Instr{Imm: math.Float32bits(1)}) {
			return p.choose(in.Args[0], x[1], x[2])
		}
		return p.choose(p.Emit(Compare, equal, x[0], p.Number(0)), x[2], x[1])
	}
	return p.do(And, p.Emit(Compare, []uint32{equal, notEqual, less, lessEqual}[prim-ir.Eq], x...), p.Number(1))
}

// RoundBF16 rounds to the nearest bfloat16.
func (p *Program) RoundBF16(x Value) Value {
	odd := p.do(And, p.Emit(ShiftRight, 16, x), p.bits(1))
	rounded := p.do(And, p.do(AddInts, p.do(AddInts, odd, x), p.bits(0x7fff)), p.bits(0xffff0000))
	return p.choose(p.Emit(Compare, unordered, x, x), p.bits(quietNaN), rounded)
}

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const (
	ln2High = 355.0 / 512
	ln2Low  = math.Ln2 - ln2High
)

// polynomial evaluates coefficients, highest first, at x.
func (p *Program) polynomial(x Value, coefficients ...float64) Value {
	y := p.Number(coefficients[0])
	for _, c := range coefficients[1:] {
		y = p.do(MulAdd, y, x, p.Number(c))
	}
	return y
}

// splitExp returns m and n with exp(kx) = 2ⁿ(1 + km), where k is 1 or 2. The integer n + bias is in the
// low bits of the second. Unless it is to be exact for a large n, it takes ln 2 in one part.
func (p *Program) splitExp(x Value, k, bias float64, exact bool) (m, n Value) {
	magic := p.Number(0x1.8p23 + bias) // among whose neighbours only integers lie
	n = p.do(MulAdd, x, p.Number(k*math.Log2E), magic)
	whole, parts := p.do(Sub, n, magic), []float64{math.Ln2}
	if exact {
		parts = []float64{ln2High, ln2Low}
	}
	for _, part := range parts {
		x = p.do(NegMulAdd, whole, p.Number(part/k), x)
	}
	// A minimax fit of (exp r − 1 − r) / r² up to |r| = ln 2 / 2.
	fit := []float64{0.00138663396, 0.0083680125, 0.041667603, 0.166665271, 0.49999997}
	for i := range fit {
		fit[i] *= math.Pow(k, float64(len(fit)-i))
	}
	return p.do(MulAdd, p.polynomial(x, fit...), p.do(Mul, x, x), x), n
}

// The clamps below name the bound first, so that a NaN passes.
func (p *Program) exp(x Value) Value {
	m, n := p.splitExp(p.do(Min, p.Number(89), x), 1, 2*127, true)
	// Two factors reach the results that overflow or are subnormal.
	half := p.Emit(ShiftRight, 1, n)
	scale := p.Emit(ShiftLeft, 23, half)
	y := p.do(Mul, p.do(MulAdd, m, scale, scale), p.Emit(ShiftLeft, 23, p.do(SubInts, n, half)))
	// Clamping a masked score would make it underflow, which is slow.
	return p.do(And, y, p.Emit(Compare, notLess, x, p.Number(-105)))
}

// tanh x = e / (e + 1) with e = (exp(2x) − 1) / 2, which stays accurate near 0.
func (p *Program) tanh(x Value) Value {
	m, n := p.splitExp(p.do(Min, p.Number(10), p.abs(x)), 2, 127, false)
	scale := p.Emit(ShiftLeft, 23, n)
	e := p.do(MulAdd, m, scale, p.do(MulAdd, scale, p.Number(0.5), p.Number(-0.5)))
	return p.signOf(x, p.do(Div, e, p.do(Add, e, p.Number(1))))
}

// The polynomials are least-squares fits: of erf(x)/x − 1 in x² up to 1, and of
// log erfc x in x − 1 up to 4, where erf rounds to 1.
func (p *Program) erf(x Value) Value {
	size := p.do(Min, p.Number(4), p.abs(x))
	m, n := p.splitExp(p.polynomial(p.do(Sub, size, p.Number(1)), 0.000131959344, -0.00159620512, 0.00955531123, -0.0412958059, -0.84316947, -2.63896263, -1.84960557), 1, 127, false)
	scale := p.Emit(ShiftLeft, 23, n)
	far := p.do(Sub, p.Number(1), p.do(MulAdd, m, scale, scale))
	near := p.polynomial(p.do(Mul, size, size), 7.88249711e-05, -0.000801885499, 0.00518931194, -0.0268543288, 0.112835975, -0.376126269, 0.128379166)
	near = p.do(MulAdd, near, size, size)
	return p.signOf(x, p.choose(p.Emit(Compare, less, size, p.Number(1)), near, far))
}

// With x = 2ᵏ(1 + f) and s = f / (2 + f), log(1 + f) = 2 artanh s.
func (p *Program) log(x Value) Value {
	rootHalf, subnormal := p.Number(math.Sqrt2/2), p.Emit(Compare, less, x, p.Number(0x1p-126))
	shifted := p.do(SubInts, p.choose(subnormal, p.do(Mul, x, p.Number(0x1p23)), x), rootHalf)
	k := p.do(Sub, p.do(ToFloat, p.Emit(ShiftRightSigned, 23, shifted)), p.do(And, subnormal, p.Number(23)))
	f := p.do(Sub, p.do(AddInts, p.do(And, shifted, p.bits(0x7fffff)), rootHalf), p.Number(1))
	s := p.do(Div, f, p.do(Add, f, p.Number(2)))
	square := p.do(Mul, s, s)
	y := p.do(MulAdd, p.do(MulSub, p.polynomial(square, 2.0/9, 2.0/7, 2.0/5, 2.0/3), square, f), s, f)
	y = p.do(MulAdd, k, p.Number(ln2High), p.do(MulAdd, k, p.Number(ln2Low), y))
	y = p.choose(p.Emit(Compare, less, x, p.bits(infinity)), y, x)
	y = p.choose(p.Emit(Compare, equal, x, p.Number(0)), p.bits(signBit|infinity), y)
	return p.choose(p.Emit(Compare, less, x, p.Number(0)), p.bits(quietNaN), y)
}

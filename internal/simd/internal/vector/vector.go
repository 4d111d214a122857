// Package vector spells f32 primitives out in AVX2's operations. The assembly and the code that is
// made at run time are both written from this, so they give the same bits.
package vector

import (
	"cmp"
	"math"
	"strings"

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
	notAtMost = 0x16
)

const (
	signBit  = 0x80000000
	infinity = 0x7f800000
	quietNaN = 0x7fc00000
)

func (p *Program) choose(mask, yes, no Value) Value { return p.do(Blend, no, yes, mask) }
func (p *Program) abs(x Value) Value                { return p.do(And, x, p.bits(signBit-1)) }
func (p *Program) signOf(x, size Value) Value       { return p.do(Or, size, p.do(And, x, p.bits(signBit))) }

// Waves lists two more that Primitive takes, but only for moderate angles. It leaves the rest as they are.
var Waves = []ir.Prim{ir.Sin, ir.Cos}

// Primitives lists those that Primitive takes.
var Primitives = []ir.Prim{
	ir.Neg, ir.Abs, ir.Floor, ir.Round, ir.Sqrt, ir.Exp, ir.Expm1, ir.Log, ir.Log1p, ir.Tanh, ir.Erf,
	ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Max, ir.Min, ir.Eq, ir.Ne, ir.Lt, ir.Le, ir.Select,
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
	case ir.Expm1:
		return p.expm1(x[0])
	case ir.Log1p:
		return p.log1p(x[0])
	case ir.Floor:
		return p.floor(x[0])
	case ir.Round:
		return p.round(x[0])
	case ir.Sin, ir.Cos:
		return p.wave(x[0], float64(prim-ir.Sin))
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

// Name is what a primitive's routines are called after.
func Name(p ir.Prim) string {
	short := map[ir.Prim]string{
		ir.Neg: "neg", ir.Round: "round", ir.Exp: "exp", ir.Expm1: "expm1", ir.Log1p: "log1p",
		ir.Sub: "sub", ir.Mul: "mul", ir.Div: "div", ir.Max: "max", ir.Min: "min",
	}
	return cmp.Or(short[p], strings.ToLower(p.String()))
}

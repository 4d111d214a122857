package main

import (
	"log"
	"math"

	"github.com/gotpu/gotpu/internal/simd/internal/vector"
)

// A formula adds the steps that take some values to one.
type formula func(p *vector.Program, x ...vector.Value) vector.Value

func roundBF16(p *vector.Program, x ...vector.Value) vector.Value { return p.RoundBF16(x[0]) }

func (f formula) program(arity int) (p vector.Program, result vector.Value) {
	var x []vector.Value
	for i := range arity {
		x = append(x, p.Emit(vector.Input, uint32(i)))
	}
	result = f(&p, x...)
	return p, result
}

// alike has the ops for which one instruction gives AVX2's bits. The rest are in step.
var alike = map[vector.Op]instruction{
	vector.Sqrt: fsqrt, vector.ToFloat: scvtf,
	vector.Add: fadd, vector.Sub: fsub, vector.Mul: fmul, vector.Div: fdiv,
	vector.And: and, vector.Or: orr, vector.Xor: eor, vector.AddInts: add, vector.SubInts: sub,
}

// A translation is a program on its way to instructions. They give AVX2's bits, but for the signs and payloads of NaNs.
type translation struct {
	*routine
	program vector.Program
	values  map[vector.Value]vec
	// reads counts those of each value that are still to come.
	reads map[vector.Value]int
	// spent has the registers to release after this step.
	spent []vec
}

// apply emits a formula on registers, which it releases, and returns that of its result.
func (r *routine) apply(f formula, inputs ...vec) vec {
	p, result := f.program(len(inputs))
	t := translation{routine: r, program: p, values: map[vector.Value]vec{}, reads: map[vector.Value]int{result: 1}}
	for _, in := range p {
		for _, x := range in.Args[:in.Op.Arity()] {
			t.reads[x]++
		}
	}
	for i, in := range p {
		switch in.Op {
		case vector.Const: // loaded where it is read
		case vector.Input:
			t.values[vector.Value(i)] = inputs[in.Imm]
		default:
			t.values[vector.Value(i)] = t.step(in)
			t.release(t.spent...)
			t.spent = nil
		}
	}
	return t.writable(result)
}

// temporary marks a register for release after this step.
func (t *translation) temporary(v vec) vec {
	t.spent = append(t.spent, v)
	return v
}

// read returns a register that holds x throughout this step.
func (t *translation) read(x vector.Value) vec {
	if t.program[x].Op == vector.Const {
		return t.temporary(t.constant(t.program[x].Imm))
	}
	t.reads[x]--
	if t.reads[x] == 0 {
		return t.temporary(t.values[x])
	}
	return t.values[x]
}

// writable returns a register that holds x, for an instruction that overwrites an operand.
func (t *translation) writable(x vector.Value) vec {
	if t.program[x].Op == vector.Const {
		return t.loadConstant(t.program[x].Imm)
	}
	t.reads[x]--
	if t.reads[x] == 0 {
		return t.values[x]
	}
	return t.do(orr, t.values[x], t.values[x])
}

func (t *translation) step(in vector.Instr) vec {
	a, b, c := in.Args[0], in.Args[1], in.Args[2]
	switch in.Op {
	case vector.ShiftLeft:
		return t.do(shl(in.Imm), t.read(a))
	case vector.ShiftRight:
		return t.do(ushr(in.Imm), t.read(a))
	case vector.ShiftRightSigned:
		return t.do(sshr(in.Imm), t.read(a))
	case vector.ToInt: // AVX2 gives the least integer for a NaN and for what is too large
		x, limit, least := t.read(a), t.temporary(t.constant(math.Float32bits(1<<31))), t.temporary(t.constant(1<<31))
		return t.into(t.do(fcmgt, limit, x), bsl, t.temporary(t.do(fcvtns, x)), least)
	case vector.Max: // AVX2 gives B for a NaN and for two zeros, which fmax and fmin do not
		x, y := t.read(a), t.read(b)
		return t.into(t.do(fcmgt, x, y), bsl, x, y)
	case vector.Min:
		x, y := t.read(a), t.read(b)
		return t.into(t.do(fcmgt, y, x), bsl, x, y)
	case vector.Compare:
		return t.compare(in.Imm, t.read(a), t.read(b))
	case vector.Blend:
		no, yes := t.read(a), t.read(b)
		if t.program[c].Op == vector.Compare {
			return t.into(t.writable(c), bsl, yes, no)
		}
		return t.into(t.do(sshr(31), t.read(c)), bsl, yes, no) // AVX2 reads only the mask's sign
	case vector.MulAdd:
		x, y := t.read(a), t.read(b)
		return t.into(t.writable(c), fmla, x, y)
	case vector.NegMulAdd:
		x, y := t.read(a), t.read(b)
		return t.into(t.writable(c), fmls, x, y)
	case vector.MulSub:
		x, y := t.read(a), t.read(b)
		return t.into(t.do(fneg, t.read(c)), fmla, x, y)
	}
	same, known := alike[in.Op]
	if !known {
		log.Fatalf("%s: vector.Op %d has no translation", t.name, in.Op)
	}
	var operands []vec
	for _, x := range in.Args[:in.Op.Arity()] {
		operands = append(operands, t.read(x))
	}
	return t.do(same, operands...)
}

// compare follows a predicate of VCMPPS, in which one bit negates and another only concerns exceptions.
func (t *translation) compare(predicate uint32, x, y vec) vec {
	const negates, signals = 0x04, 0x10
	var mask vec
	negated := predicate&negates != 0
	switch predicate &^ (negates | signals) {
	case 0x0:
		mask = t.do(fcmeq, x, y)
	case 0x1:
		mask = t.do(fcmgt, y, x)
	case 0x2:
		mask = t.do(fcmge, y, x)
	case 0x3:
		mask, negated = t.do(fcmeq, x, x), !negated
		if x != y {
			t.emit(and, mask, mask, t.temporary(t.do(fcmeq, y, y)))
		}
	case 0x9:
		mask, negated = t.do(fcmge, x, y), !negated
	case 0xa:
		mask, negated = t.do(fcmgt, x, y), !negated
	default:
		log.Fatalf("%s: predicate %#x has no translation", t.name, predicate)
	}
	if negated {
		t.emit(mvn, mask, mask)
	}
	return mask
}

// Package vectortest interprets vector programs one lane at a time, for tests.
package vectortest

import (
	"fmt"
	"math"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd/internal/vector"
)

// Primitive returns a function that computes a primitive by its formula.
func Primitive(prim ir.Prim) func(operands ...float32) float32 {
	var p vector.Program
	var inputs []vector.Value
	for i := range prim.Arity() {
		inputs = append(inputs, p.Emit(vector.Input, uint32(i)))
	}
	result := p.Primitive(prim, inputs...)
	return func(operands ...float32) float32 { return Evaluate(p[:result+1], operands...) }
}

// Evaluate returns a program's last value. The Imm of each of its Inputs is an index into inputs.
func Evaluate(p vector.Program, inputs ...float32) float32 {
	values := make([]uint32, len(p))
	for i, in := range p {
		if in.Op == vector.Input {
			values[i] = math.Float32bits(inputs[in.Imm])
		} else {
			values[i] = lane(in, values[in.Args[0]], values[in.Args[1]], values[in.Args[2]])
		}
	}
	return math.Float32frombits(values[len(p)-1])
}

func when(holds bool, yes, no uint32) uint32 {
	if holds {
		return yes
	}
	return no
}

// fusedMulAdd rounds a×b + c once. An inexact sum is first moved to its odd neighbour in float64, which is never a tie in float32.
func fusedMulAdd(a, b, c float32) float32 {
	x, y := float64(a)*float64(b), float64(c)
	sum := x + y
	fromY := sum - x
	if lost := (x - (sum - fromY)) + (y - fromY); math.Abs(lost) > 0 && math.Float64bits(sum)&1 == 0 {
		sum = math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
	}
	return float32(sum)
}

// lane is what AVX2 makes of one lane of a step's operands.
func lane(in vector.Instr, a, b, c uint32) uint32 {
	x, y, z, bits := math.Float32frombits(a), math.Float32frombits(b), math.Float32frombits(c), math.Float32bits
	switch in.Op {
	case vector.Const:
		return in.Imm
	case vector.Sqrt:
		return bits(float32(math.Sqrt(float64(x))))
	case vector.ToInt:
		return when(x >= -1<<31 && x < 1<<31, uint32(int32(math.RoundToEven(float64(x)))), 1<<31)
	case vector.ToFloat:
		return bits(float32(int32(a)))
	case vector.ShiftLeft:
		return a << in.Imm
	case vector.ShiftRight:
		return a >> in.Imm
	case vector.ShiftRightSigned:
		return uint32(int32(a) >> in.Imm)
	case vector.Add:
		return bits(x + y)
	case vector.Sub:
		return bits(x - y)
	case vector.Mul:
		return bits(x * y)
	case vector.Div:
		return bits(x / y)
	case vector.Max:
		return when(x > y, a, b)
	case vector.Min:
		return when(x < y, a, b)
	case vector.And:
		return a & b
	case vector.Or:
		return a | b
	case vector.Xor:
		return a ^ b
	case vector.AddInts:
		return a + b
	case vector.SubInts:
		return a - b
	case vector.Compare: // a predicate's bit of 4 negates it
		holds := [...]bool{0: x == y, 1: x < y, 2: x <= y, 3: x != x || y != y, 8: !(x < y || x > y), 9: !(x >= y), 10: !(x > y), 11: false}
		return when(holds[in.Imm&11] == (in.Imm&4 == 0), math.MaxUint32, 0)
	case vector.Blend:
		return when(int32(c) < 0, b, a)
	case vector.MulAdd:
		return bits(fusedMulAdd(x, y, z))
	case vector.MulSub:
		return bits(fusedMulAdd(x, y, -z))
	case vector.NegMulAdd:
		return bits(fusedMulAdd(-x, y, z))
	}
	panic(fmt.Sprintf("vector.Op %d has no meaning here", in.Op))
}

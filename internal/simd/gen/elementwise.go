package main

import (
	"slices"
	"strings"

	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/gotpu/gotpu/internal/simd/internal/vector"
)

// A formula adds the steps that take some values to one.
type formula func(p *vector.Program, x ...vector.Value) vector.Value

func roundBF16(p *vector.Program, x ...vector.Value) vector.Value { return p.RoundBF16(x[0]) }

var instructions = map[vector.Op]func(...op.Op){
	vector.Sqrt: asm.VSQRTPS, vector.ToInt: asm.VCVTPS2DQ, vector.ToFloat: asm.VCVTDQ2PS,
	vector.ShiftLeft: asm.VPSLLD, vector.ShiftRight: asm.VPSRLD, vector.ShiftRightSigned: asm.VPSRAD,
	vector.Add: asm.VADDPS, vector.Sub: asm.VSUBPS, vector.Mul: asm.VMULPS, vector.Div: asm.VDIVPS, vector.Max: asm.VMAXPS, vector.Min: asm.VMINPS,
	vector.And: asm.VANDPS, vector.Or: asm.VORPS, vector.Xor: asm.VXORPS, vector.AddInts: asm.VPADDD, vector.SubInts: asm.VPSUBD,
	vector.Compare: asm.VCMPPS, vector.MulAdd: asm.VFMADD213PS, vector.MulSub: asm.VFMSUB213PS, vector.NegMulAdd: asm.VFNMADD213PS,
}

// apply emits a formula on registers.
func apply(f formula, inputs ...vec) vec {
	var p vector.Program
	var x []vector.Value
	for i := range inputs {
		x = append(x, p.Emit(vector.Input, uint32(i)))
	}
	f(&p, x...)
	values := make([]op.Op, len(p))
	for i, in := range p {
		a, b, c := values[in.Args[0]], values[in.Args[1]], values[in.Args[2]]
		switch instruction := instructions[in.Op]; {
		case in.Op == vector.Const:
			values[i] = bits(in.Imm)
		case in.Op == vector.Input:
			values[i] = inputs[in.Imm]
		case in.Op < vector.ShiftLeft:
			values[i] = do(instruction, a)
		case in.Op < vector.Add:
			values[i] = do(instruction, op.U8(in.Imm), held(a))
		case in.Op < vector.Compare:
			values[i] = do(instruction, b, held(a))
		case in.Op == vector.Compare:
			values[i] = do(instruction, op.U8(in.Imm), b, held(a))
		case in.Op == vector.Blend:
			values[i] = choose(held(c), b, held(a))
		default:
			values[i] = do(asm.VMOVUPS, a)
			instruction(c, held(b), values[i])
		}
	}
	return held(values[len(p)-1])
}

func held(x op.Op) vec {
	if m, inMemory := x.(op.Mem); inMemory {
		return load(m)
	}
	return x.(vec)
}

// elementwise emits func name(dst, a, ... []float32).
func elementwise(name string, arity int, f formula) {
	names := []string{"a", "b", "c"}[:arity]
	asm.TEXT(name+"AVX2", asm.NOSPLIT, "func(dst, "+strings.Join(names, ", ")+" []float32)")
	asm.Pragma("noescape")
	dst := pointer("dst")
	var sources []reg.Register
	for _, name := range names {
		sources = append(sources, pointer(name))
	}
	eachVector(asm.Load(asm.Param("dst").Len(), asm.GP64()), 4, func(get func(reg.Register) vec, put func(reg.Register, vec)) {
		var x []vec
		for _, p := range sources {
			x = append(x, get(p))
		}
		put(dst, apply(f, x...))
	})
	finish()
}

func primitives() {
	for _, prim := range slices.Concat(vector.Primitives, vector.Waves) {
		elementwise(vector.Name(prim), prim.Arity(), func(p *vector.Program, x ...vector.Value) vector.Value { return p.Primitive(prim, x...) })
	}
	elementwise("roundBF16", 1, roundBF16)
	elementwise("threefry", 3, (*vector.Program).Threefry)
}

func reductions() {
	asm.TEXT("fillAVX2", asm.NOSPLIT, "func(dst []float32, x float32)")
	asm.Pragma("noescape")
	dst, x := pointer("dst"), asm.YMM()
	address, _ := asm.Param("x").Resolve()
	asm.VBROADCASTSS(address.Addr, x)
	eachVector(asm.Load(asm.Param("dst").Len(), asm.GP64()), 4, func(_ func(reg.Register) vec, put func(reg.Register, vec)) { put(dst, x) })
	finish()

	asm.TEXT("sumLanesAVX2", asm.NOSPLIT, "func(lanes *[32]float32, a []float32)")
	asm.Pragma("noescape")
	lanes, a, n := op.Mem{Base: integer("lanes")}, op.Mem{Base: pointer("a")}, asm.Load(asm.Param("a").Len(), asm.GP64())
	sums := []vec{load(lanes), load(lanes.Offset(32)), load(lanes.Offset(64)), load(lanes.Offset(96))}
	asm.Label("group")
	asm.SUBQ(op.U8(32), n)
	asm.JL(op.LabelRef("done"))
	for i, sum := range sums {
		asm.VADDPS(a.Offset(32*i), sum, sum)
	}
	asm.ADDQ(op.U32(128), a.Base)
	asm.JMP(op.LabelRef("group"))
	asm.Label("done")
	for i, sum := range sums {
		asm.VMOVUPS(sum, lanes.Offset(32*i))
	}
	finish()

	roughSum()
	extreme("maxLanesAVX2", asm.VMAXPS)
	extreme("minLanesAVX2", asm.VMINPS)
}

// roughSum emits a sum with enough partial sums that no addition waits for another.
func roughSum() {
	asm.TEXT("roughSumAVX2", asm.NOSPLIT, "func(a []float32) float32")
	asm.Pragma("noescape")
	a, sums, turn := pointer("a"), make([]vec, 8), 0
	for i := range sums {
		sums[i] = load(number(0))
	}
	eachVector(asm.Load(asm.Param("a").Len(), asm.GP64()), len(sums), func(get func(reg.Register) vec, _ func(reg.Register, vec)) {
		sum := sums[turn%len(sums)]
		asm.VADDPS(get(a), sum, sum)
		turn++
	})
	for ; len(sums) > 1; sums = sums[2:] {
		sums = append(sums, do(asm.VADDPS, sums[0], sums[1]))
	}
	half := asm.XMM()
	asm.VEXTRACTF128(op.U8(1), sums[0], half)
	asm.VADDPS(sums[0].AsX(), half, half)
	asm.VHADDPS(half, half, half)
	asm.VHADDPS(half, half, half)
	asm.VZEROUPPER()
	asm.Store(half, asm.ReturnIndex(0))
	asm.RET()
}

// extreme emits a routine for a multiple of 16 floats. Some lane is a NaN if any of them is.
func extreme(name string, instruction func(...op.Op)) {
	asm.TEXT(name, asm.NOSPLIT, "func(lanes *[8]float32, a []float32)")
	asm.Pragma("noescape")
	lanes, a, n := op.Mem{Base: integer("lanes")}, op.Mem{Base: pointer("a")}, asm.Load(asm.Param("a").Len(), asm.GP64())
	best, nans := load(a), load(number(0))
	asm.Label("pair")
	x, y := load(a), load(a.Offset(32))
	asm.VORPS(do(asm.VCMPPS, unordered, x, y), nans, nans)
	instruction(do(instruction, x, y), best, best)
	asm.ADDQ(op.U8(64), a.Base)
	asm.SUBQ(op.U8(16), n)
	asm.JG(op.LabelRef("pair"))
	asm.VMOVUPS(do(asm.VORPS, nans, best), lanes)
	finish()
}

// conversions emits those between f32 and bf16, and from bytes, for a multiple of 8 elements.
func conversions() {
	loop := func(name, params string, body func(dst, src op.Mem), dstSize, srcSize int) {
		asm.TEXT(name, asm.NOSPLIT, "func("+params+")")
		asm.Pragma("noescape")
		dst, src, n := pointer("dst"), pointer("src"), asm.Load(asm.Param("dst").Len(), asm.GP64())
		asm.Label("vector")
		body(op.Mem{Base: dst}, op.Mem{Base: src})
		asm.ADDQ(op.U8(8*dstSize), dst)
		asm.ADDQ(op.U8(8*srcSize), src)
		asm.SUBQ(op.U8(8), n)
		asm.JG(op.LabelRef("vector"))
		finish()
	}
	loop("widenAVX2", "dst []float32, src []uint16", func(dst, src op.Mem) { asm.VMOVUPS(widened(src), dst) }, 4, 2)
	loop("widenBytesAVX2", "dst []float32, src []byte", func(dst, src op.Mem) { asm.VMOVUPS(do(asm.VCVTDQ2PS, do(asm.VPMOVZXBD, src)), dst) }, 4, 1)
	loop("narrowAVX2", "dst []uint16, src []float32", func(dst, src op.Mem) {
		halves, upper := do(asm.VPSRLD, op.U8(16), apply(roundBF16, load(src))), asm.XMM()
		asm.VEXTRACTI128(op.U8(1), halves, upper)
		asm.VPACKUSDW(upper, halves.AsX(), upper)
		asm.VMOVDQU(upper, dst)
	}, 2, 4)
}

// widened loads eight bf16.
func widened(m op.Mem) vec { return do(asm.VPSLLD, op.U8(16), do(asm.VPMOVZXWD, m)) }

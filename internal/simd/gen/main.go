// Command gen writes package simd's assembly.
package main

import (
	"fmt"
	"math"

	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func main() {
	asm.ConstraintExpr("!purego")
	tailMasks = asm.GLOBL("tailMasks", asm.RODATA|asm.NOPTR)
	for i := range 16 {
		asm.DATA(4*i, op.U32(uint32(math.MaxUint32*(1-i/8))))
	}
	primitives()
	conversions()
	reductions()
	microKernel("kernelAVX2", 6, asm.YMM, 32, false)
	microKernel("shortAVX2", 4, asm.YMM, 32, false)
	microKernel("slideAVX2", 6, asm.YMM, 32, true)
	microKernel("kernelAVX512", 12, asm.ZMM, 64, false)
	microKernel("shortAVX512", 4, asm.ZMM, 64, false)
	microKernel("slideAVX512", 6, asm.ZMM, 64, true)
	packing()
	thinKernels()
	weightKernels()
	wideWeightKernels()
	filterKernel()
	asm.Generate()
}

type vec = reg.VecVirtual

// tailMasks holds eight lanes of ones, then eight of zeros.
var tailMasks op.Mem

var constants = map[uint32]op.Mem{}

// bits returns a memory operand with a pattern in all eight lanes.
func bits(pattern uint32) op.Mem {
	if _, ok := constants[pattern]; !ok {
		constants[pattern] = asm.GLOBL(fmt.Sprintf("splat%08x", pattern), asm.RODATA|asm.NOPTR)
		for i := range 8 {
			asm.DATA(4*i, op.U32(pattern))
		}
	}
	return constants[pattern]
}

func number(x float64) op.Mem { return bits(math.Float32bits(float32(x))) }

// do emits an instruction into a new register. Go's assembler lists operands
// backwards, so do(asm.VSUBPS, b, a) is a − b.
func do(instruction func(...op.Op), operands ...op.Op) vec {
	result := asm.YMM()
	instruction(append(operands, result)...)
	return result
}

// three adapts an instruction of exactly three operands for do.
func three(instruction func(a, b, c op.Op)) func(...op.Op) {
	return func(o ...op.Op) { instruction(o[0], o[1], o[2]) }
}

func load(m op.Mem) vec { return do(asm.VMOVUPS, m) }

// unordered is the predicate of VCMPPS that finds a NaN.
const unordered = op.U8(0x03)

// choose gives yes in the lanes of mask, and no in the others.
func choose(mask vec, yes op.Op, no vec) vec {
	result := asm.YMM()
	asm.VBLENDVPS(mask, yes, no, result)
	return result
}

func pointer(name string) reg.Register { return asm.Load(asm.Param(name).Base(), asm.GP64()) }

func integer(name string) reg.Register { return asm.Load(asm.Param(name), asm.GP64()) }

// eachVector emits a loop over n floats. The last few go through the same
// instructions under a mask, so a value's bits do not depend on its position.
func eachVector(n reg.Register, unroll int, body func(get func(reg.Register) vec, put func(reg.Register, vec))) {
	at := asm.GP64()
	asm.XORQ(at, at)
	for _, width := range []int{unroll, 1} {
		top, end := fmt.Sprint("by", 8*width), fmt.Sprint("after", 8*width)
		asm.Label(top)
		asm.CMPQ(n, op.U32(8*width))
		asm.JL(op.LabelRef(end))
		for u := range width {
			mem := func(p reg.Register) op.Mem { return op.Mem{Base: p, Index: at, Scale: 1, Disp: 32 * u} }
			body(func(p reg.Register) vec { return load(mem(p)) }, func(p reg.Register, v vec) { asm.VMOVUPS(v, mem(p)) })
		}
		asm.ADDQ(op.U32(32*width), at)
		asm.SUBQ(op.U32(8*width), n)
		asm.JMP(op.LabelRef(top))
		asm.Label(end)
	}
	asm.TESTQ(n, n)
	asm.JZ(op.LabelRef("done"))
	table := asm.GP64()
	asm.LEAQ(tailMasks.Offset(32), table)
	asm.NEGQ(n)
	mask := load(op.Mem{Base: table, Index: n, Scale: 4})
	mem := func(p reg.Register) op.Mem { return op.Mem{Base: p, Index: at, Scale: 1} }
	body(func(p reg.Register) vec { return do(three(asm.VMASKMOVPS), mem(p), mask) },
		func(p reg.Register, v vec) { asm.VMASKMOVPS(v, mask, mem(p)) })
	asm.Label("done")
}

func finish() {
	asm.VZEROUPPER()
	asm.RET()
}

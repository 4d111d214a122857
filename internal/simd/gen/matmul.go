package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// panelStride must equal package simd's.
const panelStride = 272

// microKernel emits the product of a panel of rows with each of some panels of two vectors'
// columns, kept in registers throughout. If it slides, its rows are simd.Patches.
func microKernel(name string, rows int, vector func() vec, width int, slides bool) {
	more := ""
	if slides {
		more = fmt.Sprintf(", starts *[%d]int, offsets []int32", rows)
	}
	asm.TEXT(name, asm.NOSPLIT, "func(c []float32, stride int, a, b []float32, depth int, add bool"+more+", tiles, step int)")
	asm.Pragma("noescape")
	// The arguments themselves keep the place, since a kernel that slides has no registers to spare.
	argument := func(c gotypes.Component) op.Mem {
		resolved, _ := c.Resolve()
		return resolved.Addr
	}
	asm.Label("tile")
	c, a, b := pointer("c"), pointer("a"), pointer("b")
	stride, depth := integer("stride"), integer("depth")
	asm.SHLQ(op.U8(2), stride)
	sums := make([][2]vec, rows)
	for i := range sums {
		sums[i] = [2]vec{vector(), vector()}
	}
	eachSum := func(f func(sum vec, at op.Mem)) {
		row := asm.GP64()
		asm.MOVQ(c, row)
		for _, pair := range sums {
			f(pair[0], op.Mem{Base: row})
			f(pair[1], op.Mem{Base: row, Disp: width})
			asm.ADDQ(stride, row)
		}
	}
	var starts []reg.Register
	for i := 0; slides && i < rows; i++ {
		starts = append(starts, asm.GP64())
		asm.MOVQ(op.Mem{Base: integer("starts"), Disp: 8 * i}, starts[i])
		asm.LEAQ(op.Mem{Base: a, Index: starts[i], Scale: 4}, starts[i])
	}
	if slides {
		a = pointer("offsets")
	}
	asm.CMPB(asm.Load(asm.Param("add"), asm.GP8()), op.U8(0))
	asm.JE(op.LabelRef("zero"))
	eachSum(func(sum vec, at op.Mem) {
		asm.VMOVUPS(at, sum)
		asm.PREFETCHT1(at.Offset(2 * width)) // the next call's
	})
	asm.JMP(op.LabelRef("by4"))
	asm.Label("zero")
	eachSum(func(sum vec, at op.Mem) {
		asm.VXORPS(sum, sum, sum)
		asm.PREFETCHT0(at)
	})

	loop := func(top, end string, unroll int) {
		asm.Label(top)
		asm.CMPQ(depth, op.U8(unroll))
		asm.JL(op.LabelRef(end))
		for k := range unroll {
			left, right := vector(), vector()
			asm.VMOVUPS(op.Mem{Base: b, Disp: 2 * k * width}, left)
			asm.VMOVUPS(op.Mem{Base: b, Disp: (2*k + 1) * width}, right)
			for line := 0; width == 64 && line < 2*width; line += 64 { // narrower kernels do better without
				asm.PREFETCHT0(op.Mem{Base: b, Disp: 2*(k+8)*width + line})
			}
			offset := asm.GP64()
			if slides {
				asm.MOVLQSX(op.Mem{Base: a, Disp: 4 * k}, offset)
			}
			for i, pair := range sums {
				element := op.Mem{Base: a, Disp: 4 * (i*panelStride + k)}
				if slides {
					element = op.Mem{Base: starts[i], Index: offset, Scale: 4}
				}
				// A broadcast inside the FMA saves an instruction and costs a load.
				// Doing half each way keeps both within the processor's rate.
				if width == 64 && i%2 == 0 {
					asm.VFMADD231PS_BCST(element, left, pair[0])
					asm.VFMADD231PS_BCST(element, right, pair[1])
					continue
				}
				x := vector()
				asm.VBROADCASTSS(element, x)
				asm.VFMADD231PS(left, x, pair[0])
				asm.VFMADD231PS(right, x, pair[1])
			}
		}
		asm.ADDQ(op.U32(4*unroll), a)
		asm.ADDQ(op.U32(2*width*unroll), b)
		asm.SUBQ(op.U8(unroll), depth)
		asm.JMP(op.LabelRef(top))
	}
	loop("by4", "by1", 4)
	loop("by1", "store", 1)
	asm.Label("store")
	eachSum(func(sum vec, at op.Mem) { asm.VMOVUPS(sum, at) })
	step := integer("step")
	asm.SHLQ(op.U8(2), step)
	asm.ADDQ(step, argument(asm.Param("b").Base()))
	asm.ADDQ(op.U32(2*width), argument(asm.Param("c").Base()))
	asm.DECQ(argument(asm.Param("tiles")))
	asm.JG(op.LabelRef("tile"))
	finish()
}

// packing emits the routines that move count blocks of floats into panels. The source's stride is in bytes.
func packing() {
	asm.TEXT("prefetchAVX2", asm.NOSPLIT, "func(data []byte)")
	asm.Pragma("noescape")
	data, bytes := pointer("data"), asm.Load(asm.Param("data").Len(), asm.GP64())
	asm.Label("line")
	asm.PREFETCHT1(op.Mem{Base: data})
	asm.ADDQ(op.U8(64), data)
	asm.SUBQ(op.U8(64), bytes)
	asm.JG(op.LabelRef("line"))
	asm.RET()

	begin := func(name, more string) (dst, dstStride, src, srcStride, count reg.Register) {
		asm.TEXT(name, asm.NOSPLIT, "func(dst []float32, dstStride int, src []byte, srcStride, count int"+more+")")
		asm.Pragma("noescape")
		dst, dstStride, src, srcStride, count = pointer("dst"), integer("dstStride"), pointer("src"), integer("srcStride"), integer("count")
		asm.SHLQ(op.U8(2), dstStride)
		return dst, dstStride, src, srcStride, count
	}
	loop := func(label string, count reg.Register, block func()) {
		asm.Label(label)
		block()
		asm.DECQ(count)
		asm.JG(op.LabelRef(label))
		finish()
	}
	for _, from := range []source{{"F32", 4, load}, {"Rounded", 4, sources[0].load}, sources[1]} {
		// A block is 16 elements of one row.
		dst, dstStride, src, srcStride, count := begin("copy16"+from.name+"AVX2", "")
		loop("block", count, func() {
			for half := range 2 {
				asm.VMOVUPS(from.load(op.Mem{Base: src, Disp: 8 * half * from.size}), op.Mem{Base: dst, Disp: 32 * half})
			}
			asm.PREFETCHT1(op.Mem{Base: src, Disp: 128}) // a later panel's
			asm.ADDQ(srcStride, src)
			asm.ADDQ(dstStride, dst)
		})

		// A block is 8×8. Blocks run along src's rows and down dst's.
		dst, dstStride, src, srcStride, count = begin("transpose8"+from.name+"AVX2", "")
		loop("block", count, func() {
			var rows [8]vec
			eachRow(src, srcStride, 8, func(i int, at op.Mem) {
				rows[i] = from.load(at)
				asm.PREFETCHT1(op.Mem{Base: at.Base, Index: srcStride, Scale: 8}) // the next call's
			})
			transposed(rows, func(_ int, column vec) {
				asm.VMOVUPS(column, op.Mem{Base: dst})
				asm.ADDQ(dstStride, dst)
			})
			asm.ADDQ(op.U8(8*from.size), src)
		})
	}

	// A block is the floats at eight offsets, or zeros for those that are negative. If they
	// are even, the others follow each other from first.
	dst, dstStride, src, srcStride, count := begin("gather8AVX2", ", offsets *[8]int32, first int, even bool")
	offsets := load(op.Mem{Base: integer("offsets")})
	present, first := do(asm.VXORPS, bits(0xffffffff), offsets), integer("first")
	next := func(x vec) {
		asm.VMOVUPS(x, op.Mem{Base: dst})
		asm.ADDQ(srcStride, src)
		asm.ADDQ(dstStride, dst)
	}
	asm.CMPB(asm.Load(asm.Param("even"), asm.GP8()), op.U8(0))
	asm.JE(op.LabelRef("uneven"))
	loop("even", count, func() { next(do(three(asm.VMASKMOVPS), op.Mem{Base: src, Index: first, Scale: 4}, present)) })
	loop("uneven", count, func() {
		x, lanes := load(number(0)), do(asm.VMOVAPS, present)
		asm.VGATHERDPS(lanes, op.Mem{Base: src, Index: offsets, Scale: 4}, x)
		// The instruction needs three registers apart, so these must outlive it.
		asm.VPTEST(lanes, offsets)
		next(x)
	})
}

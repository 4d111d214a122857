package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A source loads eight elements of some size as the bf16 values that the matrix unit takes.
type source struct {
	name string
	size int
	load func(op.Mem) vec
}

var sources = []source{{"F32", 4, func(m op.Mem) vec { return apply(roundBF16, load(m)) }}, {"BF16", 2, widened}}

// thinKernels emits the products of one row of A, or four, with a B that is read where it lies.
// A has the rows' elements for each k side by side. B's stride is in bytes.
func thinKernels() {
	const params = "func(c []float32, cStride int, a []float32, b []byte, bStride, count int)"
	for _, from := range sources {
		for _, rows := range []int{1, 4} {
			begin := func(name string) (c, cStride, a, b, bStride, count reg.Register) {
				asm.TEXT(fmt.Sprint(name, rows, from.name, "AVX2"), asm.NOSPLIT, params)
				asm.Pragma("noescape")
				c, cStride, a, b, bStride, count = pointer("c"), integer("cStride"), pointer("a"), pointer("b"), integer("bStride"), integer("count")
				asm.SHLQ(op.U8(2), cStride)
				return c, cStride, a, b, bStride, count
			}
			add := func(sum, x vec, a reg.Register, k, row int) {
				asm.VFMADD231PS(x, do(asm.VBROADCASTSS, op.Mem{Base: a, Disp: 4 * (k*rows + row)}), sum)
			}

			// Across adds four rows of B to C, for count vectors of columns.
			c, cStride, a, b, bStride, count := begin("across")
			asm.Label("vector")
			var x [8]vec
			eachRow(b, bStride, 4, func(k int, at op.Mem) {
				x[k] = from.load(at)
				asm.PREFETCHT0(op.Mem{Base: at.Base, Index: bStride, Scale: 4})
			})
			eachRow(c, cStride, rows, func(row int, at op.Mem) {
				sum := load(at)
				for k := range 4 {
					add(sum, x[k], a, k, row)
				}
				asm.VMOVUPS(sum, at)
			})
			asm.ADDQ(op.U8(8*from.size), b)
			asm.ADDQ(op.U8(32), c)
			asm.DECQ(count)
			asm.JG(op.LabelRef("vector"))
			finish()

			// Down sets eight columns of C, from count blocks of eight along each of those columns of B.
			c, cStride, a, b, bStride, count = begin("down")
			sums := make([]vec, rows)
			for row := range sums {
				sums[row] = load(number(0))
			}
			asm.Label("block")
			eachRow(b, bStride, 8, func(column int, at op.Mem) {
				x[column] = from.load(at)
				asm.PREFETCHT0(op.Mem{Base: at.Base, Index: bStride, Scale: 8})
			})
			transposed(x, func(k int, x vec) {
				for row, sum := range sums {
					add(sum, x, a, k, row)
				}
			})
			asm.ADDQ(op.U8(8*from.size), b)
			asm.ADDQ(op.U32(32*rows), a)
			asm.DECQ(count)
			asm.JG(op.LabelRef("block"))
			eachRow(c, cStride, rows, func(row int, at op.Mem) { asm.VMOVUPS(sums[row], at) })
			finish()
		}
	}
}

// weightKernels emits what makes simd.Weights from a panel, and their products: of one row
// with four panels, and of four rows with one. Either way, eight sums keep the processor busy.
func weightKernels() {
	asm.TEXT("pairUpAVX2", asm.NOSPLIT, "func(dst []uint32, src []float32)")
	asm.Pragma("noescape")
	dst, src, n := op.Mem{Base: pointer("dst")}, op.Mem{Base: pointer("src")}, asm.Load(asm.Param("dst").Len(), asm.GP64())
	asm.Label("row")
	asm.VMOVUPS(do(asm.VORPS, src, do(asm.VPSRLD, op.U8(16), load(src.Offset(32)))), dst)
	asm.ADDQ(op.U8(32), dst.Base)
	asm.ADDQ(op.U8(64), src.Base)
	asm.SUBQ(op.U8(8), n)
	asm.JG(op.LabelRef("row"))
	finish()

	for _, rows := range []int{1, 4} {
		asm.TEXT(fmt.Sprint("byWeights", rows, "AVX2"), asm.NOSPLIT, "func(c, a []float32, b []uint32, k int)")
		asm.Pragma("noescape")
		k, high := integer("k"), load(bits(0xffff0000))
		spaced := func(name string, count, bytes int) (all []reg.Register) {
			step := asm.GP64()
			asm.IMUL3Q(op.U32(bytes), k, step)
			for i := range count {
				all = append(all, pointer(name))
				if i > 0 {
					asm.LEAQ(op.Mem{Base: all[i-1], Index: step, Scale: 1}, all[i])
				}
			}
			return all
		}
		left, panels := spaced("a", rows, 4), spaced("b", 4/rows, 32)
		var sums [8]vec
		for i := range sums {
			sums[i] = load(number(0))
		}
		at := asm.GP64()
		asm.XORQ(at, at)
		asm.SHLQ(op.U8(2), k)
		asm.Label("step")
		var x vec
		for p, panel := range panels {
			words := op.Mem{Base: panel, Index: at, Scale: 8}
			asm.PREFETCHT0(words.Offset(1024))
			both := load(words)
			first, second := do(asm.VANDPS, high, both), do(asm.VPSLLD, op.U8(16), both)
			for i, row := range left {
				if p == 0 {
					x = do(asm.VBROADCASTSS, op.Mem{Base: row, Index: at, Scale: 1})
				}
				asm.VFMADD231PS(first, x, sums[2*(p+i)])
				asm.VFMADD231PS(second, x, sums[2*(p+i)+1])
			}
		}
		asm.ADDQ(op.U8(4), at)
		asm.CMPQ(at, k)
		asm.JL(op.LabelRef("step"))
		c := pointer("c")
		for i, sum := range sums {
			asm.VMOVUPS(sum, op.Mem{Base: c, Disp: 32 * i})
		}
		finish()
	}
}

// wideWeightKernels emits the products of simd.Weights for AVX-512: of 4 rows with four panels, 8 with two, and 16 with
// one. A vector holds a panel's 16 columns, and A has the rows' elements for each k side by side.
func wideWeightKernels() {
	shifts := asm.GLOBL("halfShifts", asm.RODATA|asm.NOPTR)
	for lane := range 16 {
		asm.DATA(4*lane, op.U32(lane/8*16))
	}
	for _, rows := range []int{4, 8, 16} {
		asm.TEXT(fmt.Sprint("byWeights", rows, "AVX512"), asm.NOSPLIT, "func(c, a []float32, b []uint32, k int)")
		asm.Pragma("noescape")
		k, a, shift, high := integer("k"), pointer("a"), asm.ZMM(), asm.ZMM()
		asm.VMOVUPS(shifts, shift)
		asm.VBROADCASTSS(bits(0xffff0000), high)
		panelBytes := asm.GP64()
		asm.IMUL3Q(op.U32(32), k, panelBytes)
		panels := []reg.Register{pointer("b")}
		for len(panels) < 16/rows {
			next := asm.GP64()
			asm.LEAQ(op.Mem{Base: panels[len(panels)-1], Index: panelBytes, Scale: 1}, next)
			panels = append(panels, next)
		}
		var sums [16]vec
		for i := range sums {
			sums[i] = asm.ZMM()
			asm.VXORPS(sums[i], sums[i], sums[i])
		}

		asm.Label("step")
		var columns []vec
		for _, panel := range panels {
			x := asm.ZMM()
			asm.PREFETCHT0(op.Mem{Base: panel, Disp: 256 * rows})
			asm.VBROADCASTF32X8(op.Mem{Base: panel}, x)
			asm.VPSLLVD(shift, x, x)
			asm.VANDPS(high, x, x)
			asm.ADDQ(op.U8(32), panel)
			columns = append(columns, x)
		}
		for row := range rows {
			element := op.Mem{Base: a, Disp: 4 * row}
			if len(columns) == 1 {
				asm.VFMADD231PS_BCST(element, columns[0], sums[row])
				continue
			}
			x := asm.ZMM()
			asm.VBROADCASTSS(element, x)
			for p, column := range columns {
				asm.VFMADD231PS(column, x, sums[row*len(columns)+p])
			}
		}
		asm.ADDQ(op.U8(4*rows), a)
		asm.DECQ(k)
		asm.JG(op.LabelRef("step"))
		c := pointer("c")
		for i, sum := range sums {
			asm.VMOVUPS(sum, op.Mem{Base: c, Disp: 64 * i})
		}
		finish()
	}
}

// filterKernel emits the routine for a convolution with few features, which takes four vectors of places at a time.
func filterKernel() {
	asm.TEXT("filterAVX2", asm.NOSPLIT, "func(dst, a []float32, offsets []int32, weights []float32, step int)")
	asm.Pragma("noescape")
	dst, a, step := op.Mem{Base: pointer("dst")}, pointer("a"), integer("step")
	n := asm.Load(asm.Param("dst").Len(), asm.GP64())
	asm.Label("places")
	offsets, weights, taps := pointer("offsets"), pointer("weights"), asm.Load(asm.Param("offsets").Len(), asm.GP64())
	sums := []vec{load(dst), load(dst.Offset(32)), load(dst.Offset(64)), load(dst.Offset(96))}
	asm.Label("tap")
	offset, weight := asm.GP64(), do(asm.VBROADCASTSS, op.Mem{Base: weights})
	asm.MOVLQSX(op.Mem{Base: offsets}, offset)
	for i, sum := range sums {
		asm.VFMADD231PS(op.Mem{Base: a, Index: offset, Scale: 4, Disp: 32 * i}, weight, sum)
	}
	asm.ADDQ(op.U8(4), offsets)
	asm.LEAQ(op.Mem{Base: weights, Index: step, Scale: 4}, weights)
	asm.DECQ(taps)
	asm.JG(op.LabelRef("tap"))
	for i, sum := range sums {
		asm.VMOVUPS(sum, dst.Offset(32*i))
	}
	asm.ADDQ(op.U32(128), dst.Base)
	asm.ADDQ(op.U32(128), a)
	asm.SUBQ(op.U8(32), n)
	asm.JG(op.LabelRef("places"))
	finish()
}

// eachRow gives the addresses of so many rows, a stride of bytes apart.
func eachRow(first, stride reg.Register, count int, f func(row int, at op.Mem)) {
	at := asm.GP64()
	asm.MOVQ(first, at)
	for row := range count {
		f(row, op.Mem{Base: at})
		asm.ADDQ(stride, at)
	}
}

// transposed gives each column of an 8×8 block in turn.
func transposed(rows [8]vec, f func(column int, x vec)) {
	var pairs, quads [8]vec
	for i := 0; i < 8; i += 2 {
		pairs[i], pairs[i+1] = do(asm.VUNPCKLPS, rows[i+1], rows[i]), do(asm.VUNPCKHPS, rows[i+1], rows[i])
	}
	for i := range quads {
		first := i/4*4 + i%4/2
		quads[i] = do(asm.VSHUFPS, op.U8([]int{0x44, 0xee}[i%2]), pairs[first+2], pairs[first])
	}
	for i := range 8 {
		column := asm.YMM()
		asm.VPERM2F128(op.U8([]int{0x20, 0x31}[i/4]), quads[i%4+4], quads[i%4], column)
		f(i, column)
	}
}

//go:build !purego

package simd

import (
	"math"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/gotpu/gotpu/internal/ir"
)

// supported lists the implementations that this processor runs, fastest first.
func supported() []*routines {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return []*routines{portable()}
	}
	avx2 := &routines{
		name: "AVX2",
		prims: map[ir.Prim]Func{
			ir.Neg: unary(negAVX2), ir.Abs: unary(absAVX2), ir.Sqrt: unary(sqrtAVX2),
			ir.Exp: unary(expAVX2), ir.Log: unary(logAVX2), ir.Tanh: unary(tanhAVX2), ir.Erf: unary(erfAVX2),
			ir.Floor: unary(floorAVX2), ir.Round: unary(roundAVX2), ir.Expm1: unary(expm1AVX2), ir.Log1p: unary(log1pAVX2),
			ir.Sin: wave(sineAVX2, math.Sin), ir.Cos: wave(cosineAVX2, math.Cos),
			ir.Add: binary(addAVX2), ir.Sub: binary(subAVX2), ir.Mul: binary(mulAVX2), ir.Div: binary(divAVX2),
			ir.Max: binary(maxAVX2), ir.Min: binary(minAVX2),
			ir.Eq: binary(eqAVX2), ir.Ne: binary(neAVX2), ir.Lt: binary(ltAVX2), ir.Le: binary(leAVX2),
			ir.Select: func(dst, a, b, c []float32) { selectAVX2(dst, a[:len(dst)], b[:len(dst)], c[:len(dst)]) },
		},
		roundBF16: roundBF16AVX2,
		fill:      fillAVX2,
		threefry:  threefryAVX2,
		roughSum:  roughSumAVX2,
		sumLanes: func(lanes Lanes, a []float32) Lanes {
			sumLanesAVX2((*[32]float32)(&lanes), a)
			return lanes
		},
		kernel: kernelAVX2, rows: 6, cols: 16, slide: slideAVX2, filter: filterAVX2, short: shortAVX2,
		rounding:  packer{copy16RoundedAVX2, transpose8RoundedAVX2},
		byWeights: []weightsKernel{{run: byWeights1AVX2, rows: 1, cols: 64}, {run: byWeights4AVX2, rows: 4, cols: 16}},
		pairUp:    pairUpAVX2, prefetch: prefetchAVX2,
		packers: map[ir.DType]packer{ir.Float32: {copy16F32AVX2, transpose8F32AVX2}, ir.BFloat16: {copy16BF16AVX2, transpose8BF16AVX2}},
		thin: map[thinKind]thinKernel{
			{ir.Float32, 1, false}: across1F32AVX2, {ir.Float32, 4, false}: across4F32AVX2, {ir.Float32, 1, true}: down1F32AVX2, {ir.Float32, 4, true}: down4F32AVX2,
			{ir.BFloat16, 1, false}: across1BF16AVX2, {ir.BFloat16, 4, false}: across4BF16AVX2, {ir.BFloat16, 1, true}: down1BF16AVX2, {ir.BFloat16, 4, true}: down4BF16AVX2,
		},
		widen: widenAVX2, widenBytes: widenBytesAVX2, narrow: narrowAVX2,
		gather8: func(dst []float32, dstStride int, src []float32, srcStride, count int, offsets [8]int32, first int, even bool) {
			gather8AVX2(dst, dstStride, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(src))), 4*len(src)), 4*srcStride, count, &offsets, first, even)
		},
		extremeLanes: func(p ir.Prim, a []float32) (lanes [8]float32) {
			if p == ir.Max {
				maxLanesAVX2(&lanes, a)
			} else {
				minLanesAVX2(&lanes, a)
			}
			return lanes
		},
		fuses: canInstall,
	}
	if !cpu.X86.HasAVX512F || !cpu.X86.HasAVX512DQ {
		return []*routines{avx2, portable()}
	}
	// Only the matrix kernels are bound by arithmetic enough to gain from the width.
	avx512 := *avx2
	avx512.name, avx512.kernel, avx512.rows, avx512.cols = "AVX-512", kernelAVX512, 12, 32
	avx512.slide, avx512.short = slideAVX512, shortAVX512
	avx512.byWeights = []weightsKernel{
		avx2.byWeights[0],
		{run: byWeights4AVX512, rows: 4, cols: 64, interleaved: true},
		{run: byWeights8AVX512, rows: 8, cols: 32, interleaved: true},
		{run: byWeights16AVX512, rows: 16, cols: 16, interleaved: true},
	}
	return []*routines{&avx512, avx2, portable()}
}

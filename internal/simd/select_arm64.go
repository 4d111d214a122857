//go:build !purego

package simd

import (
	"math"

	"github.com/gotpu/gotpu/internal/ir"
)

// supported lists the implementations that this processor runs, fastest first. Go needs NEON on arm64, so it is always there.
func supported() []*routines {
	neon := &routines{
		name: "NEON",
		prims: map[ir.Prim]Func{
			ir.Neg: unary(negNEON), ir.Abs: unary(absNEON), ir.Sqrt: unary(sqrtNEON),
			ir.Exp: unary(expNEON), ir.Log: unary(logNEON), ir.Tanh: unary(tanhNEON), ir.Erf: unary(erfNEON),
			ir.Floor: unary(floorNEON), ir.Round: unary(roundNEON), ir.Expm1: unary(expm1NEON), ir.Log1p: unary(log1pNEON),
			ir.Sin: wave(sineNEON, math.Sin), ir.Cos: wave(cosineNEON, math.Cos),
			ir.Add: binary(addNEON), ir.Sub: binary(subNEON), ir.Mul: binary(mulNEON), ir.Div: binary(divNEON),
			ir.Max: binary(maxNEON), ir.Min: binary(minNEON),
			ir.Eq: binary(eqNEON), ir.Ne: binary(neNEON), ir.Lt: binary(ltNEON), ir.Le: binary(leNEON),
			ir.Select: func(dst, a, b, c []float32) { selectNEON(dst, a[:len(dst)], b[:len(dst)], c[:len(dst)]) },
		},
		roundBF16: roundBF16NEON,
		fill:      fillNEON,
		threefry:  threefryNEON,
		roughSum: func(a []float32) float32 {
			var lanes Lanes
			whole := len(a) - len(a)%len(lanes)
			sumLanesNEON((*[32]float32)(&lanes), a[:whole])
			return portableRoughSum(lanes[:]) + portableRoughSum(a[whole:])
		},
		sumLanes: func(lanes Lanes, a []float32) Lanes {
			sumLanesNEON((*[32]float32)(&lanes), a)
			return lanes
		},
		packers: map[ir.DType]packer{ir.Float32: {copy16F32NEON, transpose8F32NEON}, ir.BFloat16: {copy16BF16NEON, transpose8BF16NEON}},
		widen:   widenNEON, widenBytes: widenBytesNEON, narrow: narrowNEON,
		extremeLanes: func(p ir.Prim, a []float32) [8]float32 {
			lanes := [8]float32(a)
			if p == ir.Max {
				maxLanesNEON(&lanes, a[8:])
			} else {
				minLanesNEON(&lanes, a[8:])
			}
			return lanes
		},
		fuses: canInstall,
	}
	return []*routines{neon.multiplyBy(6, 16, kernelNEON, slideNEON), portable()}
}

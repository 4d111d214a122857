package nn

// This file encodes numbers as FP4 (e2m1), two in a byte, with a scale for each block of a row.

import (
	"math"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// FP4Format is a way to scale weights of 4 bits.
type FP4Format int

const (
	// MXFP4 has a power of two for each 32 elements, as the Open Compute Project's microscaling formats do.
	MXFP4 FP4Format = iota + 1
	// NVFP4 has a Float8E4M3FN scale for each 16, and one in Float32 for each matrix.
	NVFP4
)

// String gives the format's name.
func (f FP4Format) String() string {
	switch f {
	case MXFP4:
		return "MXFP4"
	case NVFP4:
		return "NVFP4"
	}
	return "an unknown format"
}

func (f FP4Format) blockSize() int {
	if f == MXFP4 {
		return 32
	}
	return 16
}

// fp4Sizes has the size of the number that each code stands for. 8 more is its negative.
var fp4Sizes = []float64{0, 0.5, 1, 1.5, 2, 3, 4, 6}

// encode takes Float32 matrices whose rows are whole blocks. Only NVFP4 has a global scale.
func (f FP4Format) encode(values *tensor.Tensor) (elements, scale, global *tensor.Tensor) {
	blocks := tensor.Call("unflatten.int", values, -1, []int{-1, f.blockSize()})[0]
	largest := blocks.Abs().Max(-1)
	var divisor *tensor.Tensor
	if f == MXFP4 {
		scale, divisor = powerOfTwoScales(largest)
	} else {
		const largestFP4, largestFP8 = 6, 448
		global = oneForZero(largest.Max(-1).Max(-1).Div(largestFP4 * largestFP8))
		ofMatrix := global.Unsqueeze(-1).Unsqueeze(-1)
		scale = largest.Div(ofMatrix.Mul(largestFP4)).Clamp(0, largestFP8).Cast(tensor.Float8E4M3FN)
		divisor = oneForZero(scale.Cast(tensor.Float32).Mul(ofMatrix))
	}
	pairs := tensor.Call("unflatten.int", fp4Codes(blocks.Div(divisor.Unsqueeze(-1))).Reshape(values.Shape()...), -1, []int{-1, 2})[0]
	return pairs.Select(-1, 0).Add(pairs.Select(-1, 1).Mul(16)).Cast(tensor.Uint8), scale, global
}

func oneForZero(t *tensor.Tensor) *tensor.Tensor { return tensor.Where(t.Eq(0), 1, t) }

// powerOfTwoScales returns for each block's largest size the power of two that takes it to between 4 and 8, as an
// exponent with a bias of 127 and as a number. It looks them up, since a logarithm need not be exact.
func powerOfTwoScales(largest *tensor.Tensor) (exponents, scales *tensor.Tensor) {
	const lowest, highest = -126, 125
	var powers []float32
	for e := lowest; e <= highest; e++ {
		powers = append(powers, float32(math.Ldexp(1, e)))
	}
	var table *tensor.Tensor
	tensor.OnDevice(largest.Device(), func() { table = tensor.From(powers) })
	index := tensor.Call("bucketize.Tensor", largest.Div(4), table, tensor.Kw{"right": true})[0].Sub(1).Clamp(0, len(powers)-1)
	return index.Add(127 + lowest).Cast(tensor.Uint8), table.IndexSelect(0, index.Reshape(-1)).Reshape(largest.Shape()...)
}

// fp4Codes rounds to the nearest, and a tie to the even code.
func fp4Codes(x *tensor.Tensor) *tensor.Tensor {
	size, codes := x.Abs(), x.Lt(0).Cast(tensor.Float32).Mul(8)
	for code := 1; code < len(fp4Sizes); code++ {
		halfway := (fp4Sizes[code-1] + fp4Sizes[code]) / 2
		if code%2 == 0 {
			codes = codes.Add(size.Ge(halfway))
		} else {
			codes = codes.Add(size.Gt(halfway))
		}
	}
	return codes
}

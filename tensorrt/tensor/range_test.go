package tensor_test

import (
	"math"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestFromRefusesWhatTheDTypeCannotHold(t *testing.T) {
	start(t)
	wantError(t, func() { tensor.From([]float64{1, 1e300}) }, "From: item [1] is 1e+300, which f32 cannot hold")
	wantError(t, func() { tensor.From(complex(1, -1e39)) }, "the number is (1-1e+39i), which c64 cannot hold")
	wantError(t, func() { tensor.FromAs(tensor.Int8, [][]int{{0, 1}, {300, 2}}) }, "item [1 0] is 300, which s8 cannot hold")
	for dtype, c := range map[tensor.DType]struct{ fit, misfit []any }{
		tensor.Uint8:        {[]any{0, 255, 255.9, -0.5}, []any{-1, 256, int8(-1), math.NaN()}},
		tensor.Int8:         {[]any{-128, 127}, []any{-129, uint8(128), math.Inf(1)}},
		tensor.Int16:        {[]any{math.MinInt16, math.MaxInt16}, []any{uint16(32768)}},
		tensor.Int32:        {[]any{math.MinInt32, math.MaxInt32}, []any{1 << 31, float32(1 << 31)}},
		tensor.Int64:        {[]any{math.MinInt64, math.MaxInt64, -0x1p63}, []any{0x1p63, math.NaN()}},
		tensor.Float8E4M3FN: {[]any{448, -464}, []any{465}},
		tensor.Float8E5M2:   {[]any{57344, 61439}, []any{61440}},
		tensor.Float16:      {[]any{65504, -65519.0, 1e-30}, []any{65520, -1e5}},
		tensor.BFloat16:     {[]any{3.39e38, math.MaxInt64}, []any{float32(math.MaxFloat32)}},
		tensor.Float32:      {[]any{math.MaxFloat32, 1e-300}, []any{-3.5e38}},
		tensor.Float64:      {[]any{math.MaxFloat64}, nil},
		tensor.Bool:         {[]any{300, 1e300}, nil},
	} {
		for _, x := range tensor.FromAs(dtype, c.fit).Float64s() {
			if x-x != 0 {
				t.Errorf("one of %v became %v as %v", c.fit, x, dtype)
			}
		}
		for _, x := range c.misfit {
			wantError(t, func() { tensor.FromAs(dtype, x) }, "cannot hold")
		}
	}
	want(t, tensor.FromAs(tensor.Float16, []float64{math.NaN(), math.Inf(-1)}).Float64s(), "[NaN -Inf]")
}

// PyTorch refuses the same, but for the copy and the division, which it gets wrong in silence.
func TestOpsRefuseANumberThatTheDTypeCannotHold(t *testing.T) {
	start(t)
	small, half := tensor.FromAs(tensor.Int8, []int{1, 2}), tensor.FromAs(tensor.Float16, []int{1, 2})
	mask, index := small.Eq(1), tensor.From([]int{0})
	for _, f := range []func(){
		func() { tensor.Full(1e300, 2) },
		func() { tensor.Full(1e300) },
		func() { tensor.Linspace(0, 1e300, 3) },
		func() { tensor.Arange(0.0, 1e300, 1e299) },
		func() { small.IndexPut(300, 0) },
		func() { small.IndexPut(-129, mask) },
		func() { tensor.Call("fill_.Scalar", small, 128.0) },
		func() { half.CopyInPlace(1e6) },
		func() { half.MaskedFill(mask, -1e9) },
		func() { small.Scatter(0, index, 300) },
		func() { small.Pad(300, 1, 1) },
		func() { small.Clamp(0, 300) },
		func() { tensor.Where(mask, small, 300) },
		func() { small.Pow(300) },
		func() { small.FloorDiv(300) },
	} {
		wantError(t, f, "cannot hold")
	}
	want(t, small, "s8[2] [1 2]")
	want(t, []any{small.Add(300), small.Lt(300), half.MaskedFill(mask, math.Inf(-1)), tensor.Where(mask, half, -1e9), half.Mul(1e-3).Mul(1e5).Max().Lt(201)},
		"[s8[2] [45 46] pred[2] [true true] f16[2] [-Inf 2] f16[2] [1 -Inf] pred[] true]")
}

func TestAListOfIndicesIsCheckedAtOnce(t *testing.T) {
	start(t, "mode", "fuse")
	z := tensor.Zeros(2, 5)
	wantError(t, func() { z.IndexPut(9, 0, []int{0, 5}) }, "index 5 is out of bounds for a dimension of size 5")
	wantError(t, func() { z.Index([]int{-3}) }, "index -3 is out of bounds for a dimension of size 2")
	want(t, z.IndexPut(9, []int{-2}, []int{4}).Sum().Item(), "9")
}

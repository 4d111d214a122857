package tensor_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func ExampleTensor_Index() {
	x := tensor.Arange(12).Reshape(3, 4)
	fmt.Println(x.Index(-1, tensor.Span(1, tensor.End)))
	fmt.Println(x.Index([]int{2, 0}, 1))
	x.IndexPut(0, x.Gt(8))
	fmt.Println(x.Index(tensor.All, 3))
	// Output:
	// s64[3] [9 10 11]
	// s64[2] [9 1]
	// s64[3] [3 7 0]
}

func TestIndexRefusesWhatPythonDoes(t *testing.T) {
	start(t)
	x := tensor.Zeros(2, 3)
	for text, indices := range map[string][]any{
		"more indices than f32[2,3] has dimensions": {0, 0, 0},
		"index 3 is out of bounds":                  {0, 3},
		"one Ellipsis":                              {tensor.Ellipsis, tensor.Ellipsis},
		"not a value of type float64":               {1.5},
		"the step must be positive":                 {tensor.Span(0, 2).Step(-1)},
		"must hold Int64 or Int32":                  {x},
		"the mask pred[3] does not match":           {tensor.From([]bool{true, true, true})},
		"the tensor is nil":                         {(*tensor.Tensor)(nil)},
	} {
		wantError(t, func() { x.Index(indices...) }, "Index: ", text)
	}
}

func TestComplexAndFloat8Tensors(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		z := tensor.From([]any{1 + 2i, 3, complex64(-1i)})
		z.Imag().MulInPlace(2)
		want(t, []any{z, z.Conj().Mul(1i).To("cpu").Complex128s()}, "[c64[3] [1+4i 3+0i 0-2i] [(4+1i) (0+3i) (-2+0i)]]")
		want(t, tensor.FromAs(tensor.Complex128, []float64{0.1}), "c128[1] [0.1+0i]")
		wantError(t, func() { z.Float64s() }, "c64[3] is complex; use Complex128s")
		wantError(t, func() { z.Max() }, "not available for complex")
		wantError(t, func() { tensor.FromAs(tensor.Float32, 1i) }, "complex numbers cannot be stored as f32")
		want(t, tensor.FromAs(tensor.Float8E4M3FN, []float64{0.3, -448, math.Inf(1)}), "f8e4m3fn[3] [0.3125 -448 NaN]")
	})
}

func TestOpsThatReshapeInPlace(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x := tensor.Arange(6)
		other := x.View(2, 3)
		tensor.Call("aten.resize_", x, []int{2, 2})
		tensor.Call("aten.t_", x)
		other.AddInPlace(10)
		want(t, x, "s64[2,2] [[10 12] [11 13]]")
		tensor.Call("aten.resize_", x, []int{8})
		want(t, x, "s64[8] [10 11 12 13 14 15 0 0]")
	})
}

func TestAScalarOnTheCPUJoinsATensorOnTheTPU(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		n := tensor.From(2.0).To("cpu").RequireGrad()
		y := tensor.Ones(3).Mul(n)
		y.Sum().Backward()
		want(t, []any{y, n.Grad()}, "[f32[3] [2 2 2] f32[] on cpu 3]")
	})
}

// In Strict mode an op is one launch, however many others it is composed of, and so is its gradient.
func TestACompositionIsOneOp(t *testing.T) {
	start(t)
	x := tensor.From(make([][4]float32, 4)).RequireGrad()
	y := tensor.Call("scaled_dot_product_attention", x, x, x)[0].Index(0, 0)
	tensor.NoGrad(func() { tensor.Gradients(y, x) })
	var launched []string
	for _, p := range profiler.GraphAfterCompiles().Programs {
		launched = append(launched, fmt.Sprint(p.Ops, profiler.OpNames(p.Nodes[len(p.Nodes)-1].Ops, 9)))
	}
	want(t, launched, "[1 [scaled_dot_product_attention] 1 [ones_like] 1 [∇select] 1 [∇select] 1 [∇scaled_dot_product_attention]]")
}

func TestAnOpThatFailsUndoesItsWrites(t *testing.T) {
	start(t, "capacity", "1MiB")
	x, mean, variance := tensor.Ones(1200, 128), tensor.Zeros(128), tensor.Ones(128)
	wantError(t, func() { tensor.Call("batch_norm", x, nil, nil, mean, variance, true, 0.5, 1e-5, false) }, "out of HBM")
	want(t, []any{mean.Max(), variance.Min()}, "[f32[] 0 f32[] 1]")
}

func TestTheDryBackendPlansEveryKindOfKernel(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, w := tensor.Randn(256, 64, 224, 224), tensor.Randn(64, 64, 3, 3).RequireGrad()
		y := tensor.Call("max_pool2d", tensor.Call("conv2d", x, w)[0], 2)[0]
		top, _ := y.RFFT(-1).Abs().CumSum(1).TopK(-1, 3)
		top.Sum().Backward()
		want(t, w.Grad().Shape(), "[64 64 3 3]")
		wantError(t, func() { y.NonZero() }, "the dry backend has shapes and no values")
	}, "backend", "dry", "capacity", "4TiB")
}

func TestScratchCountsAgainstHostMemory(t *testing.T) {
	start(t, "hostmem", "64MiB")
	x := tensor.Randn(1<<20 + 1)
	wantError(t, func() { x.FFT(0) }, "out of host memory")
	if top, _ := x.TopK(0, 1); top.Item() != x.Max().Item() {
		t.Errorf("the greatest is %v, not %v", x.Max(), top)
	}
}

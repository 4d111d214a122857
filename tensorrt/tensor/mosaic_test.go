package tensor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// mapped applies f to blocks of x.
func mapped(x *tensor.Tensor, f func(*tensor.Tensor) *tensor.Tensor, block ...int) *tensor.Tensor {
	b := tensor.Block{Shape: block}
	return tensor.Kernel{
		In: []tensor.Block{b}, Out: []tensor.Output{{Shape: x.Shape(), Block: b}},
		Body: func(s tensor.Step) { s.Out[0].CopyInPlace(f(s.In[0])) },
	}.Call(x)[0]
}

func TestAKernelThatMosaicCannotHaveIsWarnedOfOnce(t *testing.T) {
	type T = *tensor.Tensor
	ones := func() T { return tensor.Ones(16, 256) }
	for why, call := range map[string]func(){
		"":                                   func() { mapped(ones(), T.Neg, 8, 128); mapped(ones().To("cpu"), T.Neg, 3, 3) },
		"last size must be 256 or":           func() { mapped(ones(), T.Neg, 8, 64) },
		"last size but one must be 16 or":    func() { mapped(ones(), T.Neg, 128) },
		"f32[4096], has blocks of [100]":     func() { mapped(ones().Reshape(-1), T.Neg, 100) },
		"Mosaic has no arrays of 64 bits":    func() { mapped(ones().Cast(tensor.Int64), T.Neg) },
		"computes in f64":                    func() { mapped(ones(), func(x T) T { return x.Cast(tensor.Float64).Exp() }) },
		"rounds to f16":                      func() { mapped(ones().Cast(tensor.Float16), T.Exp) },
		"uses scan_sum":                      func() { mapped(ones(), func(x T) T { return x.CumSum(1) }) },
		"has the number 4294967296":          func() { mapped(ones(), func(x T) T { return tensor.Arange(256).Mul(1 << 32).Add(x) }) },
		"has a slice with a step":            func() { mapped(ones(), func(x T) T { return x.Index(tensor.Span(0, 16).Step(2)).Sum() }) },
		"multiplies matrices of integers, w": func() { mapped(ones().Cast(tensor.Int32), func(x T) T { return x.MatMul(x.T()).Max() }) },
	} {
		start(t, "backend", "dry")
		warnings := stderrOf(t, func() { call(); call() })
		if count := strings.Count(warnings, "runs as a plain loop"); !strings.Contains(warnings, why) || count != min(len(why), 1) {
			t.Errorf("want one warning with %q, or none for none; got %q", why, warnings)
		}
	}
}

func TestAKernelAsksForTheVMEMThatItNeeds(t *testing.T) {
	for rows, asks := range map[int]bool{128: false, 2048: true} {
		start(t, "backend", "dry", "mode", "fuse")
		dispatch.Current().BeginCell("kernel")
		named(mapped(tensor.Ones(rows, 1024), (*tensor.Tensor).Neg), "y")
		tpu.Synchronize()
		if text := profiler.HLOAfterCompiles(true).Modules[0].Text; strings.Contains(text, "scoped_memory_configs") != asks {
			t.Errorf("with %d rows the module is\n%s", rows, text)
		}
	}
}

func TestFlashAttentionOfAnyLengthIsMosaics(t *testing.T) {
	start(t, "backend", "dry", "mode", "fuse", "chip", "v5p")
	want(t, stderrOf(t, func() {
		for _, length := range []int{3, 1000, 1 << 16, 1 << 17} {
			query, key := tensor.Zeros(2, length, 8).RequireGrad(), tensor.Zeros(1, length, 8)
			nn.FlashAttention(query, key, key, true).Sum().Backward()
		}
	}), "")
}

func TestAWindowSkipsTheBlocksThatItHides(t *testing.T) {
	blocks := func(options nn.FlashOptions) float64 {
		start(t, "backend", "dry", "mode", "fuse")
		x := tensor.Zeros(16*512, 128)
		tpu.Synchronize()
		dispatch.Current().BeginCell("attention")
		named(nn.FlashAttentionWith(x, x, x, options), "y")
		tpu.Synchronize()
		return profiler.ProfileOfRun(0, 0).Kernels[0].MatrixFLOPs / (4 * 512 * 512 * 128)
	}
	// A window of 513 just reaches the block before, and one of 514 the block before that.
	got := fmt.Sprint(blocks(nn.FlashOptions{Causal: true}), blocks(nn.FlashOptions{Causal: true, Window: 513}),
		blocks(nn.FlashOptions{Causal: true, Window: 514}), blocks(nn.FlashOptions{Window: 1}), blocks(nn.FlashOptions{Window: 2}))
	want(t, got, "136 31 45 16 46")
}

func TestBadFlashOptions(t *testing.T) {
	start(t)
	query, key, numbers := tensor.Ones(2, 4, 5, 8), tensor.Ones(2, 2, 7, 8), tensor.Full(1, 2, 5)
	for text, options := range map[string]nn.FlashOptions{
		"the window must be 0, for none, or more, and not -1":                     {Window: -1},
		"KeySegments needs Segments":                                              {KeySegments: numbers},
		"of the queries must be Int32 or Int64 of the shape [2 5], not f32 of [2": {Segments: tensor.Ones(2, 5)},
		"of the keys must be Int32 or Int64 of the shape [2 7], not s64 of [2 5]": {Segments: numbers},
	} {
		wantError(t, func() { nn.FlashAttentionWith(query, key, key, options) }, text)
	}
}

func TestAGradientMustFitItsModule(t *testing.T) {
	module := func(signature string) *tensor.StableHLO {
		signature = strings.NewReplacer("V", "tensor<3xf32>", "S", "tensor<f32>", "@", ` loc("args_and_out_cts_flat_jax`).Replace(signature)
		m, err := tensor.ParseStableHLO("func.func @main" + signature + " {}")
		if err != nil {
			t.Fatal(err)
		}
		return m
	}
	f := module("(%arg0: V) -> S")
	for signature, problem := range map[string]string{
		"(%arg0: V, %arg1: S) -> V":      "<nil>",
		`(%arg0: S@[1]")) -> V`:          "<nil>",
		"(%arg0: S) -> V":                "must take the module's arguments and then its results' cotangents, [f32[3] f32[]]",
		`(%arg0: S@[0]")) -> V`:          "argument 0 of the gradient is f32[], and would be given f32[3]",
		`(%arg0: S@[2]")) -> V`:          "it is another function's",
		"(%arg0: V, %arg1: S) -> S":      "result 0 of the gradient is f32[]",
		"(%arg0: V, %arg1: S) -> (V, V)": "keep_unused=True",
	} {
		if _, err := f.WithGradient(module(signature)); !strings.Contains(fmt.Sprint(err), problem) {
			t.Errorf("%s gives %v, want %q", signature, err, problem)
		}
	}
	if _, err := f.WithGradient(nil); err == nil {
		t.Error("a nil gradient was taken")
	}
}

func TestAModuleForATPUNamesTheOpThatItWouldRefuse(t *testing.T) {
	start(t, "backend", "dry", "mode", "fuse")
	dispatch.Current().BeginCell("product")
	x := tensor.From([][]int64{{1, 2}, {3, 4}})
	named(x.MatMul(x), "y")
	tpu.Synchronize()
	if text := profiler.HLOAfterCompiles(true).Document().Text(0); !strings.Contains(text, "// It would be refused: a TPU cannot run aten.matmul") {
		t.Errorf("the report is\n%s", text)
	}
}

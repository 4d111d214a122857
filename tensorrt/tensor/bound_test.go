package tensor_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// languageModel returns a function from tokens to their logits, a loss, and the weights' gradients.
func languageModel() func(in []*tensor.Tensor) []*tensor.Tensor {
	tensor.Seed(1)
	words, places := tensor.Randn(11, 8).RequireGrad(), tensor.Randn(512, 8).RequireGrad()
	attention, norm, head := nn.NewMultiheadAttention(8, 2), nn.NewLayerNorm(8), nn.NewLinear(8, 11)
	attention.Causal = true
	weights := append(nn.Parameters([]any{attention, norm, head}), words, places)
	tpu.Synchronize()
	return func(in []*tensor.Tensor) (out []*tensor.Tensor) {
		tokens := in[0]
		x := tensor.Call("embedding", words, tokens)[0].Add(places.Narrow(0, 0, tokens.Size(1)))
		x = x.Add(attention.Forward(norm.Forward(x))).GELU()
		logits := head.Forward(x.Sub(x.Mean(1).Unsqueeze(1)).Add(x.Softmax(1)))
		loss := nn.CrossEntropy(logits.Reshape(-1, 11), tokens.Reshape(-1))
		loss.Backward()
		for _, w := range weights {
			out = append(out, w.Grad())
			w.ZeroGrad()
		}
		return append(out, logits.Detach(), loss.Detach())
	}
}

// named does what a session variable would.
func named(t *tensor.Tensor, name string) { (*dispatch.Handle)(t).Bind(name) }

func misses() (text string) {
	all := profiler.CacheAfterCompiles().Misses
	for _, m := range all[:min(len(all), 12)] {
		text += fmt.Sprintf("\n%s: %s", m.Summary, m.Reason)
	}
	return text
}

func tokens(length int) *tensor.Tensor {
	ids := [][]int{make([]int, length), make([]int, length)}
	for i := range length {
		ids[0][i], ids[1][i] = i*i%11, (i+length)%11
	}
	return tensor.From(ids)
}

func TestLengthsUnderABoundShareExecutables(t *testing.T) {
	start(t, "mode", "fuse", "precision", "highest")
	unpadded, model := map[int][][]float64{}, languageModel()
	for _, length := range []int{1, 2, 3, 4, 8, 11, 127, 128, 129, 300, 512} {
		for _, result := range model([]*tensor.Tensor{tokens(length)}) {
			unpadded[length] = append(unpadded[length], result.Float64s())
		}
	}
	for _, how := range []string{"fuse", "compiled", "strict"} {
		t.Run(how, func(t *testing.T) {
			start(t, "mode", map[bool]string{true: "fuse", false: "strict"}[how == "fuse"], "precision", "highest")
			model := languageModel()
			if how == "compiled" {
				compiled := tensor.Compile(model)
				model = func(in []*tensor.Tensor) []*tensor.Tensor { return compiled.Call(in...) }
			}
			run := func(length int) {
				tensor.Scope(func() {
					results := model([]*tensor.Tensor{tokens(length).Bound(1, 512)})
					for i, result := range results {
						named(result, fmt.Sprint(i))
					}
					tpu.Synchronize()
					for i, want := range unpadded[length] {
						for j, got := range results[i].Float64s() {
							if !(math.Abs(got-want[j]) <= 1e-5+1.3e-6*math.Abs(want[j])) {
								t.Fatalf("length %d, result %d, element %d: got %v, want %v", length, i, j, got, want[j])
							}
						}
					}
				})
			}
			before := profiler.CacheAfterCompiles().Compiles
			for length := range unpadded {
				run(length)
			}
			if got := profiler.CacheAfterCompiles().Compiles - before; how != "strict" && got > 4 {
				t.Errorf("%d compiles: %v", got, misses())
			}
			// The rest need only their keys, and the dry backend has its own entries in memory.
			if err := tpu.Set("backend", "dry"); err != nil {
				t.Fatal(err)
			}
			sampled := unpadded
			unpadded, before = nil, profiler.CacheAfterCompiles().Compiles
			defer func() { unpadded = sampled }()
			for length := 1; length <= 512; length++ {
				run(length)
				if how == "strict" && length == 300 { // by when each op has met each padded size
					before = profiler.CacheAfterCompiles().Compiles
				}
			}
			if got := profiler.CacheAfterCompiles().Compiles - before; got > 4 {
				t.Errorf("%d compiles: %v", got, misses())
			}
		})
	}
}

func TestAGrowingCacheSharesExecutables(t *testing.T) {
	start(t, "mode", "fuse")
	cache, sum := tensor.From([][]int{{0, 1}}).Bound(1, 4096), 1
	for n := 2; n < 600; n++ {
		longer := tensor.Cat(1, cache, tensor.From([][]int{{n}}))
		named(longer, "cache")
		cache.Free()
		cache, sum = longer, sum+n
		if int(cache.Flip(1).CumSum(1).Select(1, -1).Item()) != sum {
			t.Fatalf("the sum is wrong at %d", n)
		}
	}
	if r := profiler.CacheAfterCompiles(); r.Compiles > 8 { // one for each padded size, and one for each step up
		t.Errorf("%d compiles: %v", r.Compiles, misses())
	}
}

func TestBoundKeepsShapesAndRandomNumbers(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		dropped := func(x *tensor.Tensor) string {
			tensor.Seed(3)
			return fmt.Sprint(x.Shape(), tensor.Call("dropout", x, 0.5, true)[0].Float32s())
		}
		want(t, dropped(tensor.Ones(5, 3).T().Bound(-1, 100)), dropped(tensor.Ones(3, 5)))
		want(t, tensor.From([]float32{-3, -1, -2}).Bound(0, 9).Max().Item(), "-1")
		wantError(t, func() { tensor.Ones(2, 5).Bound(1, 4) }, "Bound: dimension 1 of f32[2,5] is past its bound of 4")
		wantError(t, func() { tensor.Ones().Bound(0, 4) }, "dimension 0 is out of range")
	})
}

package emulated_test

import (
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/gotpu/gotpu/internal/simd"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// Each sum starts with 2^24, to which adding 1 in f32 does nothing. The first stretch has nothing else, so the result is exact.
func TestLongProductsKeepTheirLastTerms(t *testing.T) {
	const k = 3*simd.Stretch + 40
	const want = 1<<24 + k - simd.Stretch
	start(t, "strict")
	for _, level := range []string{"medium", "highest"} {
		if err := tpu.Set("precision", level); err != nil {
			t.Fatal(err)
		}
		tensor.Scope(func() {
			x := tensor.Ones(k).IndexPut(0, tensor.Span(0, simd.Stretch)).IndexPut(1<<24, 0)
			rows, weights := func(m int) *tensor.Tensor { return x.Expand(m, k) }, tensor.Ones(k, 72)
			filterGradient := func(features int) *tensor.Tensor {
				filter := tensor.Ones(features, 1, 1).RequireGrad()
				return tensor.Gradients(tensor.Call("conv1d", x.Reshape(8, 1, -1), filter)[0].Sum(), filter)[0]
			}
			for i, product := range []*tensor.Tensor{
				x.MatMul(tensor.Ones(k)), rows(13).MatMul(tensor.Ones(k)), rows(40).MatMul(weights.Clone()),
				x.MatMul(weights), x.MatMul(weights), rows(5).MatMul(weights), rows(3).MatMul(tensor.Ones(9, k).T()),
				filterGradient(2), filterGradient(16),
				tensor.Call("conv1d", x.Reshape(1, k, 1), tensor.Ones(2, k, 1), nil, 20)[0],
			} {
				if wrong := product.Ne(want).Sum().Item(); wrong > 0 {
					t.Errorf("product %d at %s precision is %.0f, want %d", i, level, product.Min().Item(), want)
				}
			}
		})
	}
}

func TestLongProductsHaveOneOrder(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	const k = simd.Stretch + 264
	var want []float32
	for threads, mode := range map[int]string{1: "fuse", 3: "strict"} {
		runtime.GOMAXPROCS(threads)
		start(t, mode)
		x, w := random(1030, k), random(k, 83)
		all := x.MatMul(w).Add(1)
		if miss := all.Narrow(0, 1025, 5).Sub(x.Narrow(0, 1025, 5).Cast(tensor.Float64).MatMul(w.Cast(tensor.Float64)).Add(1)).Abs().Max().Item(); !(miss < 1) {
			t.Errorf("the last rows are off by %g", miss)
		}
		for _, rows := range []int{1, 3, 13} { // where it lies, and then from the copy that is kept
			for _, right := range []*tensor.Tensor{w.Clone(), w.T().Clone().T(), w, w} {
				wantSameBits(t, fmt.Sprint(rows, " rows"), x.Narrow(0, 1015, rows).MatMul(right).Add(1), all.Narrow(0, 1015, rows))
			}
		}
		if want == nil {
			want = all.Reshape(-1).Float32s()
		}
		wantSameBits(t, mode, all.Reshape(-1), tensor.From(want))
	}
}

func TestALongProductKeepsAnInfinity(t *testing.T) {
	start(t, "strict")
	if err := tpu.Set("precision", "highest"); err != nil {
		t.Fatal(err)
	}
	const k = 2 * simd.Stretch
	x := tensor.Ones(k).IndexPut(math.Inf(1), 5)
	for _, product := range []*tensor.Tensor{x.MatMul(x), tensor.Call("conv1d", x.Reshape(1, k, 1), x.Reshape(1, k, 1))[0]} {
		if got := product.Item(); !math.IsInf(got, 1) {
			t.Errorf("got %v", got)
		}
	}
}

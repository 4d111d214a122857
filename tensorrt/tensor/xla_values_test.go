//go:build xla

package tensor_test

import (
	"math"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// XLA chooses other code for large operands, so both sizes are tried, with the NaN at each end and in between.
func TestXLAKeepsNaNInMaxAndMin(t *testing.T) {
	call := func(name string, args ...any) *tensor.Tensor { return tensor.Call(name, args...)[0] }
	ops := map[string]func(x *tensor.Tensor) *tensor.Tensor{
		"maximum":  func(x *tensor.Tensor) *tensor.Tensor { return call("maximum", x, x.Flip(0)) },
		"minimum":  func(x *tensor.Tensor) *tensor.Tensor { return call("minimum", x, x.Flip(0)) },
		"clamp":    func(x *tensor.Tensor) *tensor.Tensor { return x.Clamp(-1, 1) },
		"relu":     (*tensor.Tensor).ReLU,
		"max":      func(x *tensor.Tensor) *tensor.Tensor { return x.Max() },
		"min":      func(x *tensor.Tensor) *tensor.Tensor { return x.Min() },
		"rows":     func(x *tensor.Tensor) *tensor.Tensor { return call("amax", x, 1) },
		"columns":  func(x *tensor.Tensor) *tensor.Tensor { return call("amin", x, 0) },
		"argmax":   func(x *tensor.Tensor) *tensor.Tensor { return x.ArgMax(1) },
		"argmin":   func(x *tensor.Tensor) *tensor.Tensor { return call("argmin", x) },
		"cummax":   func(x *tensor.Tensor) *tensor.Tensor { return call("cummax", x, 1) },
		"pool":     func(x *tensor.Tensor) *tensor.Tensor { return call("max_pool2d", x.Unsqueeze(0), 2) },
		"softmax":  func(x *tensor.Tensor) *tensor.Tensor { return x.Softmax(1).Gt(-1) },
		"relu sum": func(x *tensor.Tensor) *tensor.Tensor { return x.ReLU().Sum(1).Gt(-1) },
		"relu dot": func(x *tensor.Tensor) *tensor.Tensor { return x.MatMul(x.T()).ReLU().Gt(-1) },
		"scatter": func(x *tensor.Tensor) *tensor.Tensor {
			return call("scatter_reduce.two", tensor.OnesLike(x), 1, tensor.ZerosLike(x).Cast(tensor.Int64), x, "amax")
		},
	}
	results := func(backend string, side int, dtype tensor.DType) map[string][]float64 {
		start(t, "backend", backend, "mode", "fuse")
		values, all := make([]float64, side*side), map[string][]float64{}
		for i := range values {
			values[i] = float64(i*7%13 - 6)
		}
		for _, at := range []int{0, side*side/2 + 1, side*side - 1} {
			values[at] = math.NaN()
			x := tensor.FromAs(dtype, values).Reshape(side, side)
			for name, op := range ops {
				all[name] = append(all[name], op(x).Float64s()...)
			}
			values[at] = 0
		}
		return all
	}
	for _, c := range []struct {
		side  int
		dtype tensor.DType
	}{{4, tensor.BFloat16}, {256, tensor.Float32}} {
		want := results("emulated", c.side, c.dtype)
		for name, values := range results("xla", c.side, c.dtype) {
			for i, got := range values {
				if got != want[name][i] && !(math.IsNaN(got) && math.IsNaN(want[name][i])) {
					t.Errorf("%s of %v, element %d: XLA gives %v, and the emulator %v", name, c, i, got, want[name][i])
					break
				}
			}
		}
	}
	wantError(t, func() { tensor.From([]float64{1, math.NaN()}).Multinomial(1, true).Item() }, "NaN")
}

func TestXLAKeepsTheLastTermsOfALongProduct(t *testing.T) {
	start(t, "backend", "xla")
	x := tensor.Ones(20_000_000)
	want(t, x.MatMul(x).Item(), "2e+07")
	want(t, x.Expand(2, -1).MatMul(x.Expand(2, -1).T()).Min().Item(), "2e+07")
	filter := tensor.Ones(1, 1, 1, 1).RequireGrad()
	tensor.Call("conv2d", x.Reshape(20, 1, 1000, 1000), filter)[0].Sum().Backward()
	want(t, filter.Grad().Item(), "2e+07")
}

// The loop's tiles hold rows of several groups, and an unused matrix may hold anything.
func TestXLAMultipliesGroupByGroup(t *testing.T) {
	ends := []int{0, 1, 4, 4, 30, 37}
	results := func(backend string) []float64 {
		start(t, "mode", "fuse", "precision", "highest", "backend", "emulated")
		tensor.Seed(1)
		rows, matrices := tensor.Randn(40, 7).IndexPut(math.NaN(), 39), tensor.Randn(6, 5, 7).IndexPut(math.Inf(1), 3)
		if err := tpu.Set("backend", backend); err != nil {
			t.Fatal(err)
		}
		return withGradients(rows, matrices, func(x, w *tensor.Tensor) *tensor.Tensor { return x.GroupedMatMul(w.Transpose(1, 2), tensor.From(ends)) })
	}
	wantWithin(t, "on XLA", results("xla"), results("emulated"), 1e-5)
}

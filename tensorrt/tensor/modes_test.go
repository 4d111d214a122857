package tensor_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// The values are a real TPU's, from jax-ml/jax issue 9973.
func TestRealTPUResult(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		a := tensor.From([][]float64{{0.3744, 0.1656}, {0.4707, 0.1663}})
		b := tensor.From([][]float64{{0.3946, 0.1186}, {0.1569, 0.3145}})
		want := []float32{0.17405128, 0.09669876, 0.21180916, 0.10805416}
		if got := a.MatMul(b).Float32s(); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		if got := a.To("cpu").MatMul(b.To("cpu")).Select(0, 0).Select(0, 0).Item(); math.Abs(got-0.17372088) > 1e-7 {
			t.Errorf("the CPU gives %v, which is not plain f32", got)
		}
	})
}

// randomProgram applies seeded ops, valid or not, with views, writes, reads and
// frees among them. It returns all that it could observe.
func randomProgram(seed uint64) (seen []string) {
	r := rand.New(rand.NewPCG(seed, 0))
	tensor.Seed(int(seed))
	sizes := []int{1, 2, 3, []int{5, 37, 140, 600}[seed%4]}
	size := func() int { return sizes[r.IntN(len(sizes))] }
	pool := []*tensor.Tensor{tensor.Randn(size(), size())}
	pick := func() *tensor.Tensor { return pool[max(len(pool)-1-int(r.ExpFloat64()*3), 0)] }
	observe := func(x *tensor.Tensor) {
		hash := uint64(0)
		for _, z := range x.Complex128s() {
			if !math.IsNaN(real(z)) && !math.IsNaN(imag(z)) {
				hash += math.Float64bits(real(z)) + 3*math.Float64bits(imag(z))
			}
			hash = hash*31 ^ hash>>29
		}
		seen = append(seen, fmt.Sprint(x.DType(), x.Shape(), hash))
	}
	for range 100 {
		x, y, dim, n := pick(), pick(), r.IntN(3)-1, size()
		ops := []func() *tensor.Tensor{
			func() *tensor.Tensor { return tensor.Randn(size(), size()) },
			func() *tensor.Tensor { return tensor.Arange(n) },
			func() *tensor.Tensor { return x.Add(y) },
			func() *tensor.Tensor { return x.Mul(y).Sub(0.25) },
			func() *tensor.Tensor { return x.Tanh() },
			func() *tensor.Tensor { return tensor.Where(x.Gt(y), x, 2) },
			func() *tensor.Tensor { return x.Cast(tensor.Bool + tensor.DType(r.IntN(14))) },
			func() *tensor.Tensor { return x.Sum(dim) },
			func() *tensor.Tensor { return x.Sub(x.Max(dim).Unsqueeze(dim)) },
			func() *tensor.Tensor { return x.Softmax(dim) },
			func() *tensor.Tensor { return x.MatMul(y.T()).Add(1) },
			func() *tensor.Tensor { return x.T().MatMul(x).SubInPlace(y) },
			func() *tensor.Tensor { return x.T() },
			func() *tensor.Tensor { return x.Reshape(-1, n) },
			func() *tensor.Tensor { return x.Narrow(dim, r.IntN(3), n-r.IntN(2)) },
			func() *tensor.Tensor { return x.Select(dim, r.IntN(3)) },
			func() *tensor.Tensor { return x.Expand(2, -1) },
			func() *tensor.Tensor { return tensor.Cat(dim, x, y) },
			func() *tensor.Tensor { return x.IndexSelect(dim, y.ArgMax(-1)) },
			func() *tensor.Tensor { return x.AddInPlace(y) },
			func() *tensor.Tensor { return x.MulInPlace(x.T()) },
			func() *tensor.Tensor { return x.CopyInPlace(y) },
			func() *tensor.Tensor { return x.Index(tensor.Ellipsis, tensor.Span(r.IntN(2), n).Step(2)) },
			func() *tensor.Tensor { return x.IndexPut(y.Sum(), x.Gt(y.Mean())) },
			func() *tensor.Tensor { return x.IndexPut(y, []int{0, -1}) },
			func() *tensor.Tensor { return x.Diagonal(dim) },
			func() *tensor.Tensor { return tensor.Call("unfold", x, dim, min(n, 3), 2)[0] },
			func() *tensor.Tensor { return x.Real() },
			func() *tensor.Tensor { return x.Chunk(dim, 2)[0].Flip(dim) },
			func() *tensor.Tensor { return x.CumSum(dim).GELU() },
			func() *tensor.Tensor { values, _ := x.TopK(dim, 1); return values },
			func() *tensor.Tensor { return x.FFT(dim) },
			func() *tensor.Tensor { return x.Pad(1, 1, dim) },
			func() *tensor.Tensor { return tensor.Call("dropout_", x, 0.25, true)[0] },
			func() *tensor.Tensor { return tensor.Call("layer_norm", x, x.Size(-1))[0] },
			func() *tensor.Tensor { return tensor.Call("avg_pool1d", x, 2)[0] },
			func() *tensor.Tensor {
				return tensor.Call("conv1d", x, tensor.Randn(n, x.Size(0), 2), nil, 1, 1)[0].Add(y.Sum())
			},
			func() *tensor.Tensor { return x.Exp().Sum(dim).Sub(x.Exp().Sum(dim).Mul(0.5)) },
			func() *tensor.Tensor { return x.Sub(x.Mean(-1).Unsqueeze(-1)).Mul(y).Sum(-1) },
			func() *tensor.Tensor {
				return tensor.OnesLike(x).Div(tensor.OnesLike(x).Neg().Sub(tensor.OnesLike(y))).Add(x)
			},
			func() *tensor.Tensor { observe(x); return y.Clone() },
		}
		if err := tensor.Try(func() {
			tensor.Scope(func() {
				if z := ops[r.IntN(len(ops))](); slices.Max(append(z.Shape(), 0)) <= 600 {
					pool = append(pool, z.Keep())
				}
			})
		}); err != nil {
			seen = append(seen, err.Error())
		} else {
			seen = append(seen, "done")
		}
		if i := r.IntN(3 * len(pool)); i < len(pool)-1 {
			pool[i].Free()
			pool = slices.Delete(pool, i, i+1)
		}
	}
	for _, x := range slices.Backward(pool) {
		if err := tensor.Try(func() { observe(x) }); err != nil { // a bad index is reported at the next read
			seen = append(seen, err.Error())
		}
		x.Free()
	}
	return seen
}

func TestModesAndThreadsAgreeBitForBit(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for seed := range uint64(100) {
		runtime.GOMAXPROCS(1)
		start(t, "mode", "strict")
		want := randomProgram(seed)
		runtime.GOMAXPROCS(3)
		start(t, "mode", "debug")
		debugged := randomProgram(seed)
		start(t, "mode", "fuse")
		for i, got := range randomProgram(seed) {
			// Once Debug has stopped an op, its program is another.
			if debugged != nil && (strings.Contains(debugged[i], "from finite inputs") || strings.Contains(debugged[i], "which is out of bounds")) {
				debugged = nil
			}
			if got != want[i] || debugged != nil && got != debugged[i] {
				t.Fatalf("seed %d, observation %d: fused %s, Strict %s, Debug %v", seed, i, got, want[i], debugged)
			}
		}
		if before := collections(); seed%10 == 0 && (profiler.HBMAfterGC().LiveBytes != 0 || collections() != before) {
			t.Fatalf("seed %d: buffers outlived their last release", seed)
		}
	}
}

func TestKernelCounts(t *testing.T) {
	for name, c := range map[string]struct {
		f       func(x *tensor.Tensor) *tensor.Tensor
		kernels int
	}{
		"chain": {func(x *tensor.Tensor) *tensor.Tensor {
			return x.Mul(0.5).Add(1).Tanh().Mul(x).Add(x.Mul(x).Mul(0.1))
		}, 1},
		"views and casts":  {func(x *tensor.Tensor) *tensor.Tensor { return x.Exp().T().Narrow(0, 1, 2).Cast(tensor.BFloat16).Add(1) }, 1},
		"matmul epilogue":  {func(x *tensor.Tensor) *tensor.Tensor { return x.MatMul(x.T()).Add(x.Select(0, 0)).ReLU() }, 1},
		"around a sum":     {func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(x).Mean(1).Sqrt() }, 1},
		"matmul's operand": {func(x *tensor.Tensor) *tensor.Tensor { return x.Exp().MatMul(x) }, 2},
		"costly broadcast": {func(x *tensor.Tensor) *tensor.Tensor { return x.Add(x.Select(0, 0).Exp()) }, 2},
		"convolution epilogue": {func(x *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("conv1d", x, x.Unsqueeze(2), x.Select(0, 0))[0].GELU()
		}, 1},
		// One kernel checks the indices, and one picks updates that change nothing if the check fails.
		"indices, and a write by them": {func(x *tensor.Tensor) *tensor.Tensor { return x.IndexPut(1, tensor.Arange(2)) }, 4},
		"softmax":                      {func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(2).Softmax(-1).Cast(tensor.BFloat16) }, 1},
		"layer norm": {func(x *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("layer_norm", x, 8, x.Select(0, 0), x.Select(0, 1))[0]
		}, 1},
		"layer norm by hand": {func(x *tensor.Tensor) *tensor.Tensor {
			centred := x.Sub(x.Mean(-1).Unsqueeze(-1))
			return centred.Div(centred.Square().Mean(-1).Unsqueeze(-1).Add(1e-5).Sqrt())
		}, 1},
		"linear, bias and GELU": {func(x *tensor.Tensor) *tensor.Tensor { return tensor.Call("linear", x, x, x.Select(0, 0))[0].GELU() }, 1},
		"softmax down columns":  {func(x *tensor.Tensor) *tensor.Tensor { return x.Softmax(0) }, 4},
		"common subexpression":  {func(x *tensor.Tensor) *tensor.Tensor { return x.Exp().MatMul(x.T()).Mul(x.Exp().MatMul(x.T())) }, 2},
		"constants":             {func(x *tensor.Tensor) *tensor.Tensor { return x.Add(tensor.Ones(64).Sqrt().Reshape(8, 8)) }, 1},
		"dead code":             {func(x *tensor.Tensor) *tensor.Tensor { x.MatMul(x).Free(); return x.Neg() }, 1},
		"read in two views":     {func(x *tensor.Tensor) *tensor.Tensor { y := x.Exp(); return y.Add(y.T()) }, 2},
	} {
		start(t, "mode", "fuse")
		c.f(tensor.From(make([][8]float32, 8))).Float64s()
		if g := profiler.GraphAfterCompiles(); g.Launches != 1 || g.Kernels != c.kernels {
			t.Errorf("%s: %d kernels in %d launches, want %d in 1", name, g.Kernels, g.Launches, c.kernels)
		}
	}
}

func TestScalarsOffsetsAndSeedsDoNotCompile(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x := tensor.Arange(100.0)
		compiles := 0
		for i := range 10 {
			tensor.Scope(func() {
				if got := x.Narrow(0, i, 2).Mul(i).Add(tensor.Rand(2).Mul(0)).Sum().Item(); got != float64(i*(2*i+1)) {
					t.Errorf("step %d gives %v", i, got)
				}
			})
			if i == 2 {
				compiles = profiler.CacheAfterCompiles().Compiles
			}
		}
		if got := profiler.CacheAfterCompiles().Compiles; got != compiles {
			t.Errorf("compiles went from %d to %d", compiles, got)
		}
	})
}

func TestGoroutinesShareTheDeviceButNotNoGrad(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		var wg sync.WaitGroup
		tensor.NoGrad(func() {
			for i := range 4 {
				wg.Go(func() {
					w := tensor.Full(float64(i), 300, 300).RequireGrad()
					for range 5 {
						w.Mul(w).Sum().Backward()
						tpu.Synchronize()
					}
					if got := w.Grad().Max().Item(); got != float64(10*i) {
						t.Errorf("goroutine %d got the gradient %v", i, got)
					}
				})
			}
			wg.Wait()
		})
	})
}

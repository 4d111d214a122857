//go:build xla

package tensor_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/backend/xla"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// onBoth fails unless f gives the same on XLA as on the emulator, to a share of each result's greatest element.
func onBoth(t *testing.T, limit float64, f func() []*tensor.Tensor, settings ...string) {
	t.Helper()
	var results [2][][]float64
	for i, backend := range []string{"emulated", "xla"} {
		start(t, append([]string{"backend", backend}, settings...)...)
		tensors := f()
		for j, x := range tensors {
			named(x, fmt.Sprint(j))
		}
		for _, x := range tensors {
			results[i] = append(results[i], x.Float64s())
		}
	}
	for i, want := range results[0] {
		scale := max(slices.Max(want), -slices.Min(want))
		for j, got := range results[1][i] {
			if !(math.Abs(got-want[j]) <= limit*scale) {
				t.Fatalf("%v: result %d, element %d: XLA gives %v, and the emulator %v", settings, i, j, got, want[j])
			}
		}
	}
}

func uniform(r *rand.Rand, shape ...int) *tensor.Tensor {
	values := make([]float32, shape[0]*shape[1]*slices.Max(append([]int{1}, shape[2:]...)))
	for i := range values {
		values[i] = 2*r.Float32() - 1
	}
	return tensor.From(values).Reshape(shape...)
}

// The levels differ from each other by 1e-3 and 1e-5, so the limit tells them apart.
func TestXLAMultipliesAsTheEmulatorDoes(t *testing.T) {
	for _, precision := range []string{"medium", "high", "highest"} {
		onBoth(t, 1e-6, func() []*tensor.Tensor {
			r := rand.New(rand.NewPCG(1, 1))
			return []*tensor.Tensor{
				uniform(r, 3, 17, 40).MatMul(uniform(r, 40, 9)), uniform(r, 1, 50).MatMul(uniform(r, 50, 20)),
				tensor.Call("conv1d", uniform(r, 2, 4, 19), uniform(r, 6, 4, 3), nil, 2, 1)[0],
			}
		}, "precision", precision, "mode", "fuse")
	}
}

// Rounding to bf16 between two fused ops is what XLA would skip by default.
func TestXLAKeepsEachRounding(t *testing.T) {
	onBoth(t, 0, func() []*tensor.Tensor {
		x := uniform(rand.New(rand.NewPCG(2, 2)), 30, 30).Cast(tensor.BFloat16)
		return []*tensor.Tensor{x.Mul(x).Add(x).Mul(x).Sub(0.3).Cast(tensor.Float32)}
	}, "mode", "fuse")
}

func TestXLAAgreesOnRandomGraphs(t *testing.T) {
	for seed := range uint64(6) {
		onBoth(t, 2e-5, func() []*tensor.Tensor {
			r := rand.New(rand.NewPCG(seed, 3))
			n := 3 + r.IntN(30)
			leaves := []*tensor.Tensor{uniform(r, n, n).Clone().RequireGrad(), uniform(r, n, n).Clone().RequireGrad()}
			pool := slices.Clone(leaves)
			for range 14 {
				x, y, dim, at := pool[len(pool)-1], pool[r.IntN(len(pool))], r.IntN(2), r.IntN(n)
				ops := []func() *tensor.Tensor{
					func() *tensor.Tensor { return x.Add(y.T()) },
					func() *tensor.Tensor { return x.Mul(y).Tanh() },
					func() *tensor.Tensor { return x.MatMul(y).Div(n) },
					func() *tensor.Tensor { return x.Softmax(dim).Add(y.Mean(dim)) },
					func() *tensor.Tensor { return x.CumSum(dim).Div(n).GELU() },
					func() *tensor.Tensor { return x.Roll(dim, at).Flip(1 - dim) },
					func() *tensor.Tensor { return x.Sub(y.Select(dim, at)).Sigmoid() },
					func() *tensor.Tensor { z := x.Clone(); z.Select(dim, at).AddInPlace(y.Sum(dim).Div(n)); return z },
					func() *tensor.Tensor { return x.IndexSelect(dim, tensor.RandInt(0, n, n)) },
					func() *tensor.Tensor { return tensor.Call("dropout", x, 0.25, true)[0].Add(y) },
					func() *tensor.Tensor { return x.Bound(dim, 40).Square().Tril(1).Add(y) },
				}
				pool = append(pool, ops[r.IntN(len(ops))]())
			}
			out := pool[len(pool)-1].Add(leaves[0].Mul(leaves[1]))
			out.Square().Sum().Backward()
			return []*tensor.Tensor{out, leaves[0].Grad(), leaves[1].Grad()}
		}, "precision", "highest", "mode", map[bool]string{false: "fuse", true: "strict"}[seed == 5])
	}
}

func TestXLASharesExecutablesUnderABound(t *testing.T) {
	start(t, "backend", "xla", "mode", "fuse")
	_, before := xla.Counts()
	for n := 1; n <= 512; n++ {
		x := tensor.From(slices.Repeat([][]float32{{1, 2}}, n)).Bound(0, 512)
		y := x.Div(x.Sum(0))
		if got := y.Float32s(); len(got) != 2*n || got[2*n-1] != 1/float32(n) {
			t.Fatalf("length %d gives %v", n, got)
		}
	}
	if _, after := xla.Counts(); after-before > 4 {
		t.Errorf("%d compiles", after-before)
	}
}

func TestXLALeaksNoBuffers(t *testing.T) {
	start(t, "backend", "xla")
	x := tensor.From([]float32{0, 1})
	before, _ := xla.Counts()
	for i := range 50_000 {
		tensor.Scope(func() {
			x.AddInPlace(1)
			if i%100 == 0 {
				tensor.From([]int{i}).Item()
			}
			x.Neg()
		})
	}
	tpu.Synchronize()
	if after, _ := xla.Counts(); after != before || x.Sum().Item() != 100_001 || collections() != 0 {
		t.Errorf("%d more buffers, and x is %v", after-before, x)
	}
}

func TestXLAFromConcurrentGoroutinesWithInterrupts(t *testing.T) {
	start(t, "backend", "xla")
	totals, steps := make([]*tensor.Tensor, 4), make([]int, 4)
	for i := range totals {
		totals[i] = tensor.Zeros(200, 200)
	}
	for range 5 {
		var workers sync.WaitGroup
		for i, total := range totals {
			workers.Go(func() {
				wantInterrupted(t, func() {
					for n := 0; ; n++ {
						total.AddInPlace(1).Free()
						steps[i]++
						if n%7 == 0 {
							total.Sum().Item()
						}
						if n == 40 && i == 0 {
							dispatch.Current().Interrupt()
						}
					}
				})
			})
		}
		workers.Wait()
		dispatch.Current().BeginCell("next")
	}
	for i, total := range totals {
		want(t, total.Max().Item(), fmt.Sprint(steps[i]))
	}
}

func TestTensorsFollowTheBackend(t *testing.T) {
	start(t, "mode", "fuse")
	x, host := tensor.From([]float32{1, 2}).Add(1), tensor.From([]float32{5}).To("cpu")
	named(x, "x")
	for i, backend := range []string{"xla", "emulated", "xla"} {
		if err := tpu.Set("backend", backend); err != nil {
			t.Fatal(err)
		}
		x.AddInPlace(1)
		tpu.Synchronize()
		kind := profiler.GraphAfterCompiles().Programs
		// What is being looked at is not donated.
		peek := inspect.Pin("test", (*dispatch.Handle)(x))
		x.MulInPlace(2).DivInPlace(2).NumElements()
		tpu.Synchronize()
		layout, storage, err := peek.Values(context.Background())
		want(t, fmt.Sprint(dispatch.Decode[float32](layout, storage), err, x.Float32s(), host.Neg().Item()), fmt.Sprintf("[%[1]d %[2]d] <nil> [%[1]d %[2]d] -5", 3+i, 4+i))
		peek.Close()
		if i == 0 && (kind[len(kind)-1].XLA == nil || !strings.HasPrefix(kind[len(kind)-1].Nodes[1].Kind, "XLA ")) {
			t.Errorf("the kernels are not XLA's: %+v", kind)
		}
	}
}

func TestReportsHaveXLAsKernels(t *testing.T) {
	start(t, "backend", "xla", "mode", "fuse")
	layer, x := nn.NewLinear(64, 32), tensor.Randn(16, 64)
	named(x, "x")
	tpu.Synchronize()
	dispatch.Current().BeginCell("layer")
	tensor.NoGrad(func() { layer.Forward(x).Tanh().Float32s() })
	p := profiler.GraphAfterCompiles().Programs[0]
	last := p.Nodes[len(p.Nodes)-1]
	if p.Cost.MatrixFLOPs != 2*16*64*32 || p.XLA.FLOPs < p.Cost.MatrixFLOPs || p.XLA.OutputBytes != 16*32*4 ||
		last.Kind != "XLA loop fusion" || !last.Output || last.Ops[len(last.Ops)-1].Name != "tanh" {
		t.Errorf("got %+v, %+v", p.XLA, p)
	}
}

func TestOnlySignedMachineCodeIsLoaded(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("GOTPU_CACHE_REMOTE", folder)
	compiles := func(user, secret string) int64 {
		t.Setenv("XDG_CONFIG_HOME", filepath.Join(folder, user))
		t.Setenv("HOME", filepath.Join(folder, user))
		t.Setenv("GOTPU_CACHE_SECRET", secret)
		start(t, "backend", "xla")
		_, before := xla.Counts()
		want(t, tensor.From([]float32{4}).Sqrt().Item(), "2")
		_, after := xla.Counts()
		return after - before
	}
	const secret = "sixteen letters or more"
	want(t, []int64{compiles("a", ""), compiles("a", ""), compiles("b", ""), compiles("a", secret), compiles("b", secret)}, "[1 0 1 1 0]")

	// A forger can mend the checksum, and not the signature.
	_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, _ error) error {
		if file, _ := os.ReadFile(path); bytes.HasPrefix(file, []byte("gotpu cache entry")) {
			parts := bytes.SplitN(file, []byte("\n"), 3)
			parts[2][len(parts[2])-1] ^= 1
			parts[1] = fmt.Appendf(nil, "%x", sha256.Sum256(append([]byte(entry.Name()), parts[2]...)))
			return os.WriteFile(path, bytes.Join(parts, []byte("\n")), 0o600)
		}
		return nil
	})
	want(t, compiles("a", secret), "1")
	if !strings.Contains(misses(), "neither this user nor GOTPU_CACHE_SECRET has signed") {
		t.Errorf("the miss is: %s", misses())
	}
}

func TestAnExportRunsAsAModule(t *testing.T) {
	start(t, "backend", "xla")
	w := tensor.From([]float32{1, 2, 3})
	x := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		w.AddInPlace(tensor.Call("dropout", in[0], 0.5, true)[0])
		return []*tensor.Tensor{w.Mul(in[0]).Narrow(0, 1, 2), w, in[1]}
	}).Export(tensor.Arange(6.0).Index(tensor.Span(0, 6).Step(2)), tensor.Ones(1))
	module, err := tensor.ParseStableHLO(x.Module)
	if err != nil {
		t.Fatal(err)
	}
	results := module.Call(x.Arguments...)
	want(t, fmt.Sprint(len(x.Arguments), len(results), x.Updates), "5 4 [2]")
	if !results[3].AllClose(w, 0, 0) {
		t.Errorf("w is %v, and the module gives %v", w, results[3])
	}
	for i, got := range results {
		want(t, got.Float32s(), fmt.Sprint(x.Results[i].Float32s()))
	}
	wantError(t, func() { module.Call(w) }, "takes 5 tensors", "was given 1")
	wantError(t, func() { module.Call(w, w, w, w, w) }, "argument 1 of the module must be f32[1]")
	wantError(t, func() {
		module.Call(append([]*tensor.Tensor{w.Clone().RequireGrad()}, x.Arguments[1:]...)...)[0].Sum().Backward()
	}, "no gradient flows through")
	broken, _ := tensor.ParseStableHLO(strings.Replace(x.Module, "stablehlo.multiply", "stablehlo.nonsense", 1))
	wantError(t, func() { broken.Call(x.Arguments...) }, "XLA says", "nonsense")
	tpu.Synchronize()
}

package emulated_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// These tests interrupt from inside a kernel, at a chosen tile, so they need no clock.

func TestMain(m *testing.M) { cachetest.Main(m) }

func start(t *testing.T, mode string) {
	t.Helper()
	emulated.OnTile(func() {})
	if _, err := dispatch.Start(dispatch.Options{Settings: map[string]string{"mode": mode}}); err != nil {
		t.Fatal(err)
	}
	dispatch.Current().BeginCell("first")
}

func inEachMode(t *testing.T, f func(t *testing.T, mode string)) {
	for _, mode := range []string{"strict", "debug", "fuse"} {
		t.Run(mode, func(t *testing.T) {
			start(t, mode)
			f(t, mode)
		})
	}
}

// countTiles counts from now on, and interrupts at the given tile unless it is 0.
func countTiles(interruptAt int64) *atomic.Int64 {
	tiles := new(atomic.Int64)
	emulated.OnTile(func() {
		if tiles.Add(1) == interruptAt {
			dispatch.Current().Interrupt()
		}
	})
	return tiles
}

// variable keeps what f returns as a cell would, and frees f's temporaries.
func variable(f func() *tensor.Tensor) (v *tensor.Tensor) {
	tensor.Scope(func() { v = f().Keep() })
	(*dispatch.Handle)(v).Bind("v")
	return v
}

func random(dims ...int) *tensor.Tensor {
	return variable(func() *tensor.Tensor { return tensor.Randn(dims...) })
}

// interruptedCell runs a cell that must be interrupted, and begins the next.
func interruptedCell(t *testing.T, f func()) {
	t.Helper()
	if err := tensor.Try(func() { f(); tpu.Synchronize() }); !errors.Is(err, dispatch.ErrInterrupted) {
		t.Fatalf("the cell ended with %v", err)
	}
	if err := dispatch.Current().EndCell(); !errors.Is(err, dispatch.ErrInterrupted) {
		t.Fatalf("EndCell gave %v", err)
	}
	dispatch.Current().BeginCell("next")
}

func wantAllMemoryBack(t *testing.T, held ...*tensor.Tensor) {
	t.Helper()
	for _, v := range held {
		v.Free()
	}
	dispatch.WithHostMemory(func(pool *hostmem.Pool) {
		if pool.Free() != pool.Budget {
			t.Errorf("%d bytes are still in use", pool.Budget-pool.Free())
		}
	})
}

// Each of these would run for hours, so the test ends only if every wait does,
// and if the next cell waits for none of the work.
func TestEveryWaitEnds(t *testing.T) {
	endless := func() *tensor.Tensor {
		return variable(func() *tensor.Tensor { return tensor.Ones(1).Expand(1<<23, 1<<23).Sum() })
	}
	for name, wait := range map[string]func(){
		"read":        func() { endless().Item() },
		"synchronize": func() { endless(); tpu.Synchronize() },
		"end of cell": func() { endless(); panic(dispatch.Current().EndCell()) },
		"move":        func() { endless().To("cpu") },
		"large write": func() {
			endless()
			_ = tpu.Set("precision", "high") // which flushes, and does not wait
			tensor.From(make([]float32, 1<<17))
		},
		"full queue": func() {
			for x := endless(); ; {
				x.AddInPlace(1)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, _ string) {
				kept := variable(func() *tensor.Tensor { return tensor.Arange(3) })
				tpu.Synchronize()
				countTiles(20_000)
				interruptedCell(t, wait)
				if got := tensor.Ones(2).Sum().Item() + kept.Sum().Item(); got != 5 {
					t.Errorf("got %v", got)
				}
				if err := dispatch.Current().EndCell(); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func TestEveryKindOfKernelStopsAndIsDropped(t *testing.T) {
	const n = 512
	for name, op := range map[string]func(x, wide, index *tensor.Tensor) *tensor.Tensor{
		"map":         func(x, _, _ *tensor.Tensor) *tensor.Tensor { return x.Tanh() },
		"random":      func(_, _, _ *tensor.Tensor) *tensor.Tensor { return tensor.Rand(n, n) },
		"rows":        func(x, _, _ *tensor.Tensor) *tensor.Tensor { return x.Sum(1) },
		"columns":     func(x, _, _ *tensor.Tensor) *tensor.Tensor { return x.Max(0) },
		"matmul":      func(x, _, _ *tensor.Tensor) *tensor.Tensor { return x.MatMul(x) },
		"convolution": func(x, _, _ *tensor.Tensor) *tensor.Tensor { return tensor.Call("conv1d", x, x.Unsqueeze(2))[0] },
		"plain convolution": func(_, wide, _ *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("conv1d", wide, wide.Unsqueeze(2))[0]
		},
		"scan":          func(x, _, _ *tensor.Tensor) *tensor.Tensor { return x.CumSum(0) },
		"sort":          func(x, _, _ *tensor.Tensor) *tensor.Tensor { return tensor.Call("argsort", x.Reshape(-1))[0] },
		"fft":           func(x, _, _ *tensor.Tensor) *tensor.Tensor { return x.FFT(1) },
		"plain product": func(_, wide, _ *tensor.Tensor) *tensor.Tensor { return wide.MatMul(wide) },
		"scatter": func(x, _, index *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("aten.index_add", x, 0, index, x)[0]
		},
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, _ string) {
				x, index := random(n, n), variable(func() *tensor.Tensor { return tensor.Arange(n) })
				wide := variable(func() *tensor.Tensor { return x.Cast(tensor.Float64) })
				tpu.Synchronize()
				at := int64(3)
				if name == "scatter" {
					at += emulated.TilesOf(n * n) // past the copy that comes first
				}
				var tiles atomic.Int64
				emulated.OnTile(func() {
					if tiles.Add(1) >= at {
						dispatch.Current().Interrupt()
					}
				})
				var result *tensor.Tensor
				interruptedCell(t, func() { result = variable(func() *tensor.Tensor { return op(x, wide, index) }) })
				if name == "scatter" { // the verdict on its indices arrives at the next read, and is kept until the cell ends
					index.Int64s()
					dispatch.Current().BeginCell("last")
				}
				wantAllMemoryBack(t, result, x, wide, index)
				if got := tiles.Load(); got >= at+int64(runtime.GOMAXPROCS(0)) {
					t.Errorf("the cores got to tile %d after an interrupt at %d", got, at)
				}
			})
		})
	}
}

func TestAnUpdateInPlaceGoesOnWhereItStopped(t *testing.T) {
	inEachMode(t, func(t *testing.T, _ string) {
		w, g := random(512, 512), random(512, 512)
		want := w.Sub(g).Float32s()
		tiles := countTiles(5)
		interruptedCell(t, func() { w.SubInPlace(g) })
		if !slices.Equal(w.Float32s(), want) {
			t.Error("the update was not applied exactly once")
		}
		if got := tiles.Load(); got != emulated.TilesOf(512*512) {
			t.Errorf("it took %d tiles", got)
		}
	})
}

func TestParkedWorkKeepsItsInputs(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} { // debug never returns an unfinished result
		start(t, mode)
		a, b := random(256, 256), random(256, 256)
		var want, changed []float32
		tensor.Scope(func() { want, changed = a.MatMul(b).Float32s(), a.Add(1).Float32s() })
		countTiles(5)
		var product *tensor.Tensor
		interruptedCell(t, func() { product = variable(func() *tensor.Tensor { return a.MatMul(b) }) })
		a.AddInPlace(1).Free()
		b.Free()
		other := random(256, 256)
		if !slices.Equal(a.Float32s(), changed) || !slices.Equal(product.Float32s(), want) {
			t.Errorf("%s: a parked kernel shared memory with later work", mode)
		}
		wantAllMemoryBack(t, a, product, other)
	}
}

func TestOnlyTheKernelsThatAreNeededRun(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		start(t, mode)
		recorded := make(chan struct{})
		one := variable(func() *tensor.Tensor { return tensor.Ones(1) })
		tpu.Synchronize()
		emulated.OnTile(sync.OnceFunc(func() { <-recorded; dispatch.Current().Interrupt() }))
		endless := variable(func() *tensor.Tensor { return one.Expand(1<<23, 1<<23).Sum() })
		later := variable(func() *tensor.Tensor { return one.Mul(3) })
		interruptedCell(t, func() { close(recorded) })
		countTiles(0)
		if got := later.Item(); got != 3 {
			t.Errorf("%s: got %v", mode, got)
		}
		countTiles(1000)
		interruptedCell(t, func() { endless.Item() })
		wantAllMemoryBack(t, one, endless, later)
	}
}

// mixed records work whose launches share memory, in every way that they can.
func mixed(x, w *tensor.Tensor) []*tensor.Tensor {
	product := variable(func() *tensor.Tensor { return x.MatMul(w).Tanh().MatMul(w).Cast(tensor.BFloat16) })
	tensor.Scope(func() { w.SubInPlace(x.T().MatMul(x).Mul(0.01)) })
	soft := variable(func() *tensor.Tensor { return w.Softmax(1).Add(tensor.From(make([]float32, 256))) })
	tensor.Scope(func() { x.Narrow(0, 3, 200).MulInPlace(soft.Sum(0)) })
	joined := variable(func() *tensor.Tensor { return tensor.Cat(0, x, tensor.Rand(256, 256)).Max(1) })
	return []*tensor.Tensor{joined, w, product, x, soft}
}

func TestInterruptsChangeNoValueAndRepeatNoWork(t *testing.T) {
	run := func(t *testing.T, mode string, every int64) (values []float32, work int64) {
		start(t, mode)
		x, w := random(256, 256), random(256, 256)
		tpu.Synchronize()
		var tiles atomic.Int64
		recorded := make(chan struct{})
		emulated.OnTile(func() {
			<-recorded
			if tiles.Add(1)%every == 0 {
				dispatch.Current().Interrupt()
			}
		})
		results := mixed(x, w)
		close(recorded)
		for _, r := range results {
			for tensor.Try(func() { values = append(values, r.Float32s()...) }) != nil {
				dispatch.Current().BeginCell("again")
			}
		}
		wantAllMemoryBack(t, results...)
		return values, tiles.Load()
	}
	for _, mode := range []string{"strict", "fuse"} {
		want, wantWork := run(t, mode, 1<<62)
		for _, every := range []int64{1, 7, 60, 333, 1000} {
			t.Run(fmt.Sprint(mode, every), func(t *testing.T) {
				// A kernel that is revived ahead of another reader of its input cannot
				// work in place, so an update of x costs a copy of it.
				copyOfX := emulated.TilesOf(256 * 256)
				if got, work := run(t, mode, every); !slices.Equal(got, want) {
					t.Error("the values differ")
				} else if work != wantWork && work != wantWork+copyOfX {
					t.Errorf("it took %d tiles, and %d without interrupts", work, wantWork)
				}
			})
		}
	}
}

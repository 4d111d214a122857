package tensor_test

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func collections() int {
	return dispatch.StateAfterCompiles(snapshot.Query{}).Collections
}

// Compiled Go that frees nothing relies on the collector. Its figures must be
// those of code that frees everything at once.
func TestChainOnAQuarterOfHBMWithoutFreeing(t *testing.T) {
	start(t, "capacity", "4MiB")
	x := tensor.Ones(512, 512)
	y := x
	for range 20 {
		y = y.Add(1)
	}
	if got := y.Select(0, 0).Select(0, 0).Item(); got != 21 {
		t.Errorf("got %v", got)
	}
	if peak := profiler.HBMAfterGC().PeakBytes; peak != 3<<20 {
		t.Errorf("the peak is %d, want three tensors", peak)
	}
	x.Free()
	y.Free()
}

func TestAFusedAwayValueIsRecomputedOnceThenKept(t *testing.T) {
	start(t, "mode", "fuse")
	w := tensor.From([]float32{1})
	for range 50 {
		w = w.Add(1)
		w.Mul(2).Item()
	}
	recomputes := 0
	for _, l := range profiler.GraphAfterCompiles().Executables {
		if l.Reason == "recompute" {
			recomputes++
		}
	}
	if got := w.Item(); got != 51 || recomputes != 1 {
		t.Errorf("w is %v after %d recomputes", got, recomputes)
	}
}

func TestARecipeKeepsItsInputFromBeingOverwritten(t *testing.T) {
	start(t, "mode", "fuse")
	x := tensor.From([]float32{1, 2})
	before := x.Mul(10)
	x.AddInPlace(1)
	tpu.Synchronize()
	if got := slices.Concat(before.Float64s(), x.Float64s()); !slices.Equal(got, []float64{10, 20, 2, 3}) {
		t.Errorf("got %v", got)
	}
}

func TestThePendingGraphIsBounded(t *testing.T) {
	start(t, "mode", "fuse")
	x := tensor.Zeros(4)
	for range 20_000 {
		x = x.Add(1)
	}
	if got := x.Max().Item(); got != 20_000 {
		t.Errorf("got %v", got)
	}
	for _, l := range profiler.GraphAfterCompiles().Executables {
		if l.Ops > 4096 {
			t.Fatalf("a graph has %d ops", l.Ops)
		}
	}
	if compiles := profiler.CacheAfterCompiles().Compiles; compiles > 5 {
		t.Errorf("%d compiles", compiles)
	}
}

func TestALongSumDoesNotHoldAllItsTerms(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, total := tensor.Ones(128, 128), tensor.Zeros(128, 128)
		for range 100 {
			total = total.Add(x.MatMul(x).Softmax(1)).Add(x.MatMul(x))
		}
		if got := total.Max().Item(); got != 100*(128+1.0/128) {
			t.Errorf("got %v", got)
		}
	}, "capacity", "1MiB")
}

func TestInPlaceNeedsNoSecondBuffer(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x := tensor.Ones(768, 1024)
		tpu.Synchronize()
		x.MulInPlace(3).Narrow(0, 5, 1).AddInPlace(1)
		if got := x.Max().Item(); got != 4 {
			t.Errorf("got %v", got)
		}
	}, "capacity", "4MiB")
}

func TestRunningOutLosesNothing(t *testing.T) {
	for setting, message := range map[string]string{"capacity": "out of HBM on tpu:0 (emulated v6e)", "hostmem": "out of host memory"} {
		inEachMode(t, func(t *testing.T) {
			x := tensor.Ones(768, 1024).RequireGrad()
			tpu.Synchronize()
			wantError(t, func() { x.Exp().Float64s() }, sourcetest.File()+":", message, "3.0 MiB", "f32[768,1024]")
			wantError(t, func() { tensor.From(make([]float32, 1<<20)) }, message)
			if got := x.Detach().Sum().Item(); got != 768*1024 {
				t.Errorf("afterwards the sum is %v", got)
			}
		}, setting, "4MiB")
	}
}

func TestAFailedWriteLeavesTheOldValue(t *testing.T) {
	start(t, "capacity", "5MiB")
	x := tensor.Ones(1024, 1024)
	wantError(t, func() { x.AddInPlace(x.T()) }, "out of HBM")
	if got := x.Max().Item(); got != 1 {
		t.Errorf("got %v", got)
	}
}

func TestDryBackendPlansWithoutMemory(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		w := tensor.Randn(65536, 32768).RequireGrad()
		loss := tensor.Ones(8, 65536).MatMul(w).Sum()
		loss.Backward()
		tpu.Synchronize()
		if r := profiler.HBMAfterGC(); r.Backend != "dry" || r.LiveBytes>>30 != 16 {
			t.Errorf("%s holds %d bytes", r.Backend, r.LiveBytes)
		}
		wantError(t, func() { loss.Item() }, "no values")
		if err := tpu.Set("chip", "v5e"); err == nil || tpu.Get("chip") != "v6e" {
			t.Errorf("16 GiB and more moved to a v5e: %v", err)
		}
		w.Free()
		loss.Free()
	}, "backend", "dry", "hostmem", "1MiB")
}

package tensor_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// The emulator's own tests interrupt kernels half way.

func wantInterrupted(t *testing.T, f func()) {
	t.Helper()
	if err := tensor.Try(f); !errors.Is(err, dispatch.ErrInterrupted) || !errors.As(err, new(*tensor.Error)) {
		t.Errorf("got %v, want an interrupt", err)
	}
}

func TestAnInterruptLastsUntilTheNextCell(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x := tensor.From([]float32{1, 2})
		x.MulInPlace(3)
		launches := profiler.GraphAfterCompiles().Launches
		dispatch.Current().Interrupt()
		wantInterrupted(t, func() { x.AddInPlace(1) })
		wantInterrupted(t, func() { x.Float64s() })
		wantInterrupted(t, func() { tensor.From(1) })
		wantInterrupted(t, tpu.Synchronize)
		if err := dispatch.Current().EndCell(); !errors.Is(err, dispatch.ErrInterrupted) {
			t.Errorf("EndCell gave %v", err)
		}
		if err := errors.Join(tpu.Set("chip", "v5e"), tpu.Set("precision", "high")); err != nil {
			t.Error(err)
		}
		if r := profiler.HBMAfterGC(); len(r.Buffers) != 1 || profiler.GraphAfterCompiles().Launches != launches {
			t.Errorf("work was started, or x was lost: %v", r.Buffers)
		}

		dispatch.Current().BeginCell("empty")
		if err := dispatch.Current().EndCell(); err != nil || profiler.GraphAfterCompiles().Cell == "empty" {
			t.Errorf("an empty cell took up the interrupted one's work, or failed: %v", err)
		}
		if got := x.Float64s(); !slices.Equal(got, []float64{3, 6}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestInterruptsFromOtherGoroutines(t *testing.T) {
	const n = 128
	inEachMode(t, func(t *testing.T) {
		// Each product with shift moves x's ones a column on.
		rows := tensor.Arange(n).Unsqueeze(1)
		x := rows.Eq(tensor.Arange(n)).Cast(tensor.Float32)
		shift := tensor.Cat(0, x.Narrow(0, 1, n-1), x.Narrow(0, 0, 1))
		steps := 0
		for round := range 10 {
			var interrupter sync.WaitGroup
			wantInterrupted(t, func() {
				for i := 0; ; i++ {
					next := x.MatMul(shift)
					x.Free()
					x, steps = next, steps+1
					if i == 5*round {
						interrupter.Go(dispatch.Current().Interrupt)
					}
				}
			})
			interrupter.Wait()
			dispatch.Current().BeginCell("next")
		}
		if got := x.Select(0, 0).ArgMax().Item(); int(got) != steps%n || x.Sum().Item() != n {
			t.Errorf("x is at %v after %d steps", got, steps)
		}
	})
}

// Each round has new shapes, so the interrupt finds launches that wait for their compiles, or a custom kernel under way.
func TestAnInterruptLosesNothingThatIsCompiling(t *testing.T) {
	start(t)
	for round := range 12 {
		n := 200 + round
		x := tensor.Ones(n, n).Bound(0, 512)
		x = blockedProduct(x, x, 32, 1).MulInPlace(2).AddInPlace(x)
		if round%2 == 1 {
			profiler.StatusNow() // which waits for the compiler
		}
		dispatch.Current().Interrupt()
		dispatch.Current().BeginCell("next")
		if lo, hi := x.Min().Item(), x.Max().Item(); lo != float64(2*n+1) || hi != lo {
			t.Fatalf("round %d: from %v to %v", round, lo, hi)
		}
	}
}

package deferfuse

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// gated is the emulator with a compiler that finishes only when it is given a result.
type gated struct {
	*emulated.Backend
	results chan error
}

func (g gated) Load(x *ir.Executable) (backend.Program, error) {
	if err := <-g.results; err != nil {
		return nil, err
	}
	return g.Backend.Load(x)
}

// chain launches x = p(x) for each primitive, from a vector of fours. It leaves the engine locked.
func chain(t *testing.T, results chan error, prims ...ir.Prim) (*Engine, *host, *Value) {
	h, typ := new(host), ir.Type{DType: ir.Float32, Dims: []int{2}}
	h.Lock()
	e := New(Options{Host: h, Emulator: gated{Backend: emulated.New(), results: results}, Chip: hbm.Chips[0]})
	x, err := e.tpu.Write(&event.Site{}, typ, nil, func(b []byte) { copy(ir.As[float32](b), []float32{4, 4}) })
	x.Hold(new(Owner))
	for i, p := range prims {
		y := e.tpu.Record(&event.Site{At: source.Pos{Unit: "[1]", Line: i + 1}}, p, typ, 0, nil, x)
		y.Hold(new(Owner))
		x.Drop()
		x, err = y, errors.Join(err, e.tpu.Flush("test", y))
	}
	if err != nil {
		t.Fatal(err)
	}
	return e, h, x
}

func TestLaunchesGoOnWhileTheyCompile(t *testing.T) {
	results := make(chan error)
	e, h, x := chain(t, results, ir.Sqrt, ir.Neg, ir.Neg, ir.Neg)
	reached := make(chan struct{})
	e.Mark(func() { close(reached) }, func(backend.Future) {})
	if e.log.Totals().Launches != 0 {
		t.Fatalf("%d launches started before their compiles", e.log.Totals().Launches)
	}
	h.Unlock()
	close(results)
	<-reached // with no help from this goroutine

	h.Lock()
	got, err := values(x)
	stats := e.cacheState()
	if err != nil || !slices.Equal(got, []float32{-2, -2}) || stats.Answers[cache.Compiled] != 2 || stats.Answers[cache.Memory] != 2 {
		t.Errorf("got %v, %v, and the cache answered %v", got, err, stats.Answers)
	}
	e.Collect()
	if u := e.tpu.usage(); u.LiveBytes != 512 || u.PeakBytes != 512 {
		t.Errorf("%d bytes are live, and the peak was %d; want one tile", u.LiveBytes, u.PeakBytes)
	}
	x.Drop()
}

func TestALateFailureNamesItsLine(t *testing.T) {
	results := make(chan error, 3)
	e, _, x := chain(t, results, ir.Sqrt, ir.Neg, ir.Abs)
	results <- nil
	results <- errors.New("no compiler")
	results <- nil
	_, read := values(x)
	for _, err := range []error{read, e.Drain()()} {
		var late *MemoryError
		if !errors.As(err, &late) || late.At.Line != 2 || !strings.Contains(late.Message, "no compiler") {
			t.Errorf("got %v", err)
		}
	}
	x.Drop()
	memory := &e.backend.(gated).Memory
	if err := e.Drain()(); err != nil || memory.Free() != memory.Budget {
		t.Errorf("afterwards: %v, with %d bytes in use", err, memory.Budget-memory.Free())
	}
}

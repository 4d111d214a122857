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

// throttled is gated with a queue that is over its limit until room is closed.
type throttled struct {
	gated
	waiting, room chan struct{}
}

func (b throttled) Capabilities() backend.Capabilities { return backend.Capabilities{Queue: b} }

func (b throttled) Backpressure() backend.Future {
	select {
	case <-b.room:
		return nil
	default:
	}
	return func() error {
		b.waiting <- struct{}{}
		<-b.room
		return nil
	}
}

func TestTheBacklogWaitsForRoomWithoutTheLock(t *testing.T) {
	r := newRig(t, 8)
	results := make(chan error)
	device := throttled{gated: gated{Backend: emulated.New(), results: results}, waiting: make(chan struct{}), room: make(chan struct{})}
	r.Engine = New(Options{Host: r.host, Emulator: device, Chip: r.Chip()})
	y := r.op(ir.Sqrt, r.tileOf(4))
	r.must(r.tpu.Flush("test", y))
	reached := make(chan struct{})
	r.Mark(func() { close(reached) }, func(backend.Future) {})
	r.host.Unlock()
	close(results)

	<-device.waiting
	r.host.Locked(func() {
		if !r.Behind() {
			t.Error("the launch was started on a full queue")
		}
	})
	close(device.room)
	<-reached // with no help from this goroutine
	r.host.Lock()
	r.want(y, 2)
}

package emulated_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/backendtest"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

// vector is long enough that its kernels leave the caller's goroutine.
var vector = irtest.F32(1 << 18)

// A stalled backend's first kernel stands still until release is called.
type stalled struct {
	*emulated.Backend
	t       *testing.T
	negate  backend.Program
	release func()
}

// stall returns one whose first launch is negating a vector of ones, and that launch's result.
func stall(t *testing.T) (*stalled, backend.Buffer) {
	released := make(chan struct{})
	s := &stalled{Backend: emulated.New(), t: t, release: sync.OnceFunc(func() { close(released) })}
	emulated.OnTile(func() { <-released })
	t.Cleanup(s.release)

	inOrder := ir.Access{Buffer: 0, Strides: []int{1}}
	stage := ir.Stage{
		Prim: ir.Copy, DType: ir.Float32, Loops: vector.Dims, Loads: []ir.Access{inOrder}, Dest: inOrder,
		Code: []ir.Instr{{Prim: ir.Param, DType: ir.Float32, Args: []int{0}}, {Prim: ir.Neg, DType: ir.Float32, Args: []int{0}}},
	}
	inPlace := ir.Kernel{Stages: []ir.Stage{stage}, Reuses: 0, Nodes: []int{0}}
	s.negate = backendtest.Load(t, s, &ir.Executable{Buffers: []ir.Type{vector, vector}, Params: 1, Kernels: []ir.Kernel{inPlace}, Outputs: []int{1}})
	return s, s.negated(backendtest.Write(t, s, vector, nil, slices.Repeat([]float64{1}, vector.Dims[0])))
}

// negated takes over x.
func (s *stalled) negated(x backend.Buffer) backend.Buffer {
	s.t.Helper()
	results, err := s.negate.Run([]backend.Buffer{x}, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	return results[0]
}

func (s *stalled) wantAll(x backend.Buffer, want float64) {
	s.t.Helper()
	if got := backendtest.Read(s.t, s, vector, x); slices.Min(got) != want || slices.Max(got) != want {
		s.t.Errorf("the elements are from %g to %g, want %g", slices.Min(got), slices.Max(got), want)
	}
}

func TestAFullQueueTakesOneMoreJobAndHandsBackTheWait(t *testing.T) {
	s, x := stall(t)
	launches := 1
	for ; s.Backpressure() == nil; launches++ {
		x = s.negated(x)
	}
	if launches != 33 {
		t.Errorf("the queue took %d launches", launches)
	}
	wait := s.Backpressure()
	s.release()
	if err := wait(); err != nil || s.Backpressure() != nil {
		t.Errorf("the wait gave %v, or left the queue over its limit", err)
	}
	s.wantAll(x, -1)
}

func TestOnlyALargeWriteWaitsForTheQueue(t *testing.T) {
	s, x := stall(t)
	wait := s.BeforeWrite(vector.Bytes())
	if s.BeforeWrite(1024) != nil || wait == nil {
		t.Fatal("want a wait for the large write alone")
	}
	s.Interrupt()
	s.release()
	s.Resume()
	if err := wait(); !errors.Is(err, backend.ErrInterrupted) {
		t.Errorf("a wait from before an interrupt gave %v", err)
	}
	s.wantAll(x, -1)
	if s.BeforeWrite(vector.Bytes()) != nil {
		t.Error("a write to an idle backend would wait")
	}
}

func TestACopyKeepsItsPlaceInTheQueue(t *testing.T) {
	for _, interrupted := range []bool{false, true} {
		s, x := stall(t)
		read, err := s.Copy(x)
		unread, unreadErr := s.Copy(x)
		if err != nil || unreadErr != nil || s.Progress()(read) != backend.Running {
			t.Fatalf("got %v and %v, and the copy is %v", err, unreadErr, s.Progress()(read))
		}
		x = s.negated(x)
		if interrupted {
			s.Interrupt()
			s.Resume()
		}
		s.release()
		s.wantAll(x, 1)
		s.wantAll(read, -1)
		for _, b := range []backend.Buffer{x, read, unread} {
			b.Free()
		}
		if used := s.Memory.Budget - s.Memory.Free(); used != 0 {
			t.Errorf("interrupted %v: %d bytes are still in use", interrupted, used)
		}
	}
}

package dispatch

// A tracer records one goroutine. If the function hands work to another, the trace would miss those
// ops, and take their results for constants. This file notices that, by the tensors that pass between them.

import (
	"bytes"
	stacks "runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/source"
)

var (
	// tracers lists those whose functions are running. tracing counts them, and can be read without the lock.
	tracers []*tracer
	tracing atomic.Int32
)

// elsewhere is what a tracer knows of the ops that it does not record.
type elsewhere struct {
	goroutine goid.ID
	// untraced has the marks of what Untraced has made.
	untraced map[int]bool
	// number is that of the traced goroutine, as a stack trace gives it. It is nil in cells, where
	// the interpreter sees each goroutine start.
	number []byte
	// started says, for each other goroutine that has run an op, whether the traced one started it.
	started map[goid.ID]bool
	// shared has the older tensors that those have used, as they found them.
	shared map[*tensor]sharedTensor
}

type sharedTensor struct {
	store   *storage
	grad    *tensor
	version int
	at      source.Pos
}

// writes counts the changes in place to a tensor and its gradient.
func (s sharedTensor) writes() int {
	if s.grad == nil || s.grad.store == nil {
		return s.store.version
	}
	return s.store.version + s.grad.store.version
}

func (tr *tracer) begin() {
	tr.elsewhere = elsewhere{goroutine: goid.Get(), untraced: map[int]bool{}, started: map[goid.ID]bool{}, shared: map[*tensor]sharedTensor{}}
	if cells.Load() == nil {
		tr.number = bytes.Fields(stacks.Stack())[1]
	}
	tracers = append(tracers, tr)
	tracing.Add(1)
}

// end may be called more than once.
func (tr *tracer) end() {
	if i := slices.Index(tracers, tr); i >= 0 {
		tracers = slices.Delete(tracers, i, i+1)
		tracing.Add(-1)
	}
}

// madeElsewhere reports whether a handle's mark shows that another goroutine has made it since the trace began.
func (tr *tracer) madeElsewhere(mark int) bool {
	return mark > tr.id || mark <= -tr.id && !tr.untraced[mark]
}

// usedElsewhere notes that a handle is being used outside the trace.
func (tr *tracer) usedElsewhere(h *Handle) {
	t := h.t
	switch {
	case !tr.whole() || tr.goroutine == goid.Get():
	case h.traced == tr.id || t.store.traced == tr.id:
		tr.giveUp(current.at, "it has another goroutine use one of its tensors")
	case !tr.madeElsewhere(t.store.traced) && tr.startedCaller():
		if _, known := tr.shared[t]; !known {
			found := sharedTensor{store: t.store, grad: t.grad, at: current.at}
			found.version = found.writes()
			tr.shared[t] = found
		}
	}
}

// startedCaller reports whether the traced goroutine started the one that is running.
func (tr *tracer) startedCaller() bool {
	if tr.number == nil {
		return false
	}
	id := goid.Get()
	started, known := tr.started[id]
	if !known {
		started = bytes.Contains(stacks.Stack(), slices.Concat([]byte(" in goroutine "), tr.number, []byte("\n")))
		tr.started[id] = started
	}
	return started
}

// noteWritesElsewhere looks for the changes that such goroutines have made. They may have been
// started before the call, and have nothing to do with it, so a later call is traced again.
func (tr *tracer) noteWritesElsewhere() {
	for t, found := range tr.shared {
		if t.store != nil && t.grad != found.grad || found.writes() != found.version {
			tr.unsettle(found.at, "a goroutine that it may have started changes a tensor")
		}
	}
}

// Untraced runs f, of which a compiled function keeps no record. To that, what f makes is captured.
func Untraced(f func()) {
	// Counting it as a trace gives what it makes a mark of its own.
	defer whileTracing(func(*tracer, source.Pos) { current.traces++ })
	within("", func(s *scopes) {
		if s.tracer != nil {
			current.traces++
			s.tracer.untraced[-current.traces] = true
		}
		s.tracer = nil
	}, f)
}

package trace

// A tracer records one goroutine. If the function hands work to another, the trace would miss those
// ops, and take their results for constants. This file notices that, by the tensors that pass between them.

import (
	"bytes"
	"runtime/debug"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/source"
)

// elsewhere is what a tracer knows of the ops that it does not record.
type elsewhere struct {
	goroutine goid.ID
	// untraced has the marks of what Untraced has made.
	untraced map[int]bool
	// number is that of the traced goroutine, as a stack trace gives it. It is nil under a host,
	// which sees each goroutine start.
	number []byte
	// started says, for each other goroutine that has run an op, whether the traced one started it.
	started map[goid.ID]bool
	// shared has the older tensors that those have used, as they found them.
	shared map[*core.Tensor]sharedTensor
}

func newElsewhere(l *dispatch.Locked) elsewhere {
	e := elsewhere{goroutine: goid.Get(), untraced: map[int]bool{}, started: map[goid.ID]bool{}, shared: map[*core.Tensor]sharedTensor{}}
	if l.Host() == nil {
		e.number = bytes.Fields(debug.Stack())[1]
	}
	return e
}

type sharedTensor struct {
	store   *core.Storage
	grad    *core.Tensor
	version int
	at      source.Pos
}

// writes counts the changes in place to a tensor and its gradient.
func (s sharedTensor) writes() int {
	if s.grad == nil || s.grad.Store == nil {
		return s.store.Version
	}
	return s.store.Version + s.grad.Store.Version
}

// madeElsewhere reports whether a mark shows that another goroutine has made something since the trace began.
func (tr *tracer) madeElsewhere(mark int) bool {
	return mark > tr.id || mark <= -tr.id && !tr.untraced[mark]
}

func (tr *tracer) UsedElsewhere(h *dispatch.Handle) {
	t := h.Peek()
	switch {
	case !tr.Recording() || tr.goroutine == goid.Get():
	case h.TraceMark() == tr.id || t.Store.TraceMark == tr.id:
		tr.breakHere("it has another goroutine use one of its tensors")
	case !tr.madeElsewhere(t.Store.TraceMark) && tr.startedCaller():
		if _, known := tr.shared[t]; !known {
			found := sharedTensor{store: t.Store, grad: autograd.Grad(t), at: tr.l.At}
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
		started = bytes.Contains(debug.Stack(), slices.Concat([]byte(" in goroutine "), tr.number, []byte("\n")))
		tr.started[id] = started
	}
	return started
}

// noteWritesElsewhere looks for the changes that such goroutines have made. They may have been
// started before the call, and have nothing to do with it, so a later call is traced again.
func (tr *tracer) noteWritesElsewhere() {
	for t, found := range tr.shared {
		if t.Store != nil && autograd.Grad(t) != found.grad || found.writes() != found.version {
			tr.Unsettle(found.at, "a goroutine that it may have started changes a tensor")
		}
	}
}

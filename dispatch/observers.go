package dispatch

// Two things look at the user's calls from outside: the tracer of a function that is being compiled,
// and the observer of one that is checkpointed. Their packages build on this one, so it knows them
// only by these interfaces.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// A Tracer is a core.Tracer that also follows handles and gradients.
type Tracer interface {
	core.Tracer
	// Unsettle is Break for what the next call may well not do, as when the first one fills a cache.
	Unsettle(at source.Pos, because string)

	// Uses says that the function uses a handle. UsedElsewhere says that other code does.
	Uses(h *Handle)
	UsedElsewhere(h *Handle)
	// UsesGradient says that what a leaf has collected is read, or else replaced.
	UsesGradient(leaf *core.Tensor, replaced bool)
	// Sending is given the bytes that the function sends to a device. Sent is then given the
	// tensor, and returns the one that the function is to have.
	Sending(data []byte)
	Sent(t *core.Tensor) *core.Tensor

	// Predates reports whether a node is older than the trace.
	Predates(n *autograd.Node) bool
	// BeginsPass says that a backward pass begins.
	BeginsPass()
	// AheadOfTime reports whether this is the trace of a gradient that nobody has asked for yet.
	AheadOfTime() bool
	// CustomGradient calls backward, which is the user's, and returns the gradients to use in place
	// of its results. A cotangent is nil if no gradient has reached it.
	CustomGradient(cotangents []*core.Tensor, backward func() []*core.Tensor) []*core.Tensor

	// The rest is for a Monitor. Detail is what its BeginCompiled said, for which alone the trace holds.
	Detail() int
	// EntersModule says that the function calls a module.
	EntersModule()
	// IsMeasurement has each replay compute the latest primitive, and give its value to take.
	IsMeasurement(take func(*deferfuse.Value))
	// OnReplay has each replay call f, under the lock.
	OnReplay(f func())
}

// OwnTracer returns the caller's tracer, or nil.
func (l *Locked) OwnTracer() Tracer {
	if l.Tracer == nil {
		return nil
	}
	return l.Tracer.(Tracer)
}

// AddTracer says that a function has begun to be traced, on any goroutine.
func (l *Locked) AddTracer(tr Tracer) {
	l.tracers = append(l.tracers, tr)
	l.rt.tracing.Add(1)
}

// RemoveTracer undoes AddTracer, and may be called more than once.
func (l *Locked) RemoveTracer(tr Tracer) {
	if i := slices.Index(l.tracers, tr); i >= 0 {
		l.tracers = slices.Delete(l.tracers, i, i+1)
		l.rt.tracing.Add(-1)
	}
}

// MayBeTracing needs no lock. If it is false, no function of the calling goroutine's runtime is being traced.
func MayBeTracing() bool {
	rt := existing()
	return rt != nil && rt.tracing.Load() > 0
}

// An Observer is the autograd.Verifier of a checkpointed function, which sees each of that one's calls.
type Observer interface {
	autograd.Verifier
	// BeginCall starts a call of the user's.
	BeginCall()
	// Arguments returns those that an op is to run with, in place of the given ones.
	Arguments(o *core.Op, given []any) []any
	// Reads says that the call depends on a tensor, DependsOn on values that hold no pointers, and
	// Sending on bytes from the host.
	Reads(t *core.Tensor)
	DependsOn(values ...any)
	Sending(t ir.Type, data []byte)
	// Returns says that the call gives a tensor to the user.
	Returns(t *core.Tensor)
}

// observer returns nil outside a checkpointed function.
func (l *Locked) observer() Observer {
	if l.Region == nil {
		return nil
	}
	o, _ := autograd.VerifierOf(&l.Context).(Observer)
	return o
}

// NoteRead tells a checkpointed function that the call depends on a tensor which it has taken from no handle.
func (l *Locked) NoteRead(t *core.Tensor) {
	if o := l.observer(); o != nil {
		o.Reads(t)
	}
}

// NoteValues tells a checkpointed function that the call depends on some values, which hold no pointers.
func (l *Locked) NoteValues(values ...any) {
	if o := l.observer(); o != nil {
		o.DependsOn(values...)
	}
}

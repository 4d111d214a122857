package dispatch

import (
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/ir"
)

// Handle is what user code holds. Every function that gives one out makes a new
// one, with one reference that belongs to the caller, and none keeps a Handle
// that it is given. That lets a cell count references, and free a tensor the
// moment that it is dead. A reference that is never released is left to the
// garbage collector.
type Handle struct {
	// t is nil once the handle has been freed. It changes only under the lock.
	t atomic.Pointer[core.Tensor]
	// rt is nil in a zero Handle.
	rt   *Runtime
	refs int
	// traceMark is the Context's when the handle was made.
	traceMark int
	mark      mark
}

// NewHandle gives a tensor to the user, in the Scope that is open. For nil it returns nil.
func (l *Locked) NewHandle(t *core.Tensor) *Handle {
	if t == nil {
		return nil
	}
	h := l.Borrow(t.Retain())
	l.rt.handlesMade.Add(1)
	l.noteResult(h)
	if o := l.observer(); o != nil {
		o.Returns(t)
	}
	if l.Owned != nil {
		*l.Owned = append(*l.Owned, h)
	}
	return h
}

// NewHandles is NewHandle for each of some tensors.
func (l *Locked) NewHandles(tensors []*core.Tensor) []*Handle {
	handles := make([]*Handle, len(tensors))
	for i, t := range tensors {
		handles[i] = l.NewHandle(t)
	}
	return handles
}

// Borrow returns a handle that nothing is told of. It takes no reference to t, so it
// must not be freed unless the caller has given it one.
func (l *Locked) Borrow(t *core.Tensor) *Handle {
	t.Publish()
	h := &Handle{rt: l.rt, refs: 1, traceMark: l.TraceMark(), mark: mark{serial: l.recorder.serial}}
	h.t.Store(t)
	return h
}

// Tensor returns the tensor of a handle that the user has passed, and tells any trace or
// checkpointed function that it is used.
func (l *Locked) Tensor(h *Handle) *core.Tensor {
	t := l.usable(h)
	for _, other := range l.tracers {
		if other.ID() != l.TraceMark() {
			other.UsedElsewhere(h)
		}
	}
	if l.Tracing() {
		l.OwnTracer().Uses(h)
	}
	l.NoteRead(t)
	l.operands = append(l.operands, t)
	return t
}

func (l *Locked) usable(h *Handle) *core.Tensor {
	t := h.Peek()
	switch {
	case h == nil:
		fault.Fail("the tensor is nil")
	case h.rt == nil:
		fault.Fail("the tensor is a zero value; make one with tensor.From, tensor.Zeros or the like")
	case t == nil:
		fault.Fail("the tensor was freed")
	case h.rt.closed.Load():
		fault.Fail("the tensor belongs to a session that has ended")
	case h.rt != l.rt:
		fault.Fail("the tensor belongs to another runtime")
	case t.Device().Gone():
		fault.Fail("the tensor was on %s, and there are fewer devices now", t.Device().Name())
	case t.Device().Blocks() && t.Device() != l.Blocks:
		fault.Fail("the tensor is a kernel's block, which has no values outside that kernel's body")
	}
	return t
}

// Optional is Tensor for a handle that may be nil.
func (l *Locked) Optional(h *Handle) *core.Tensor {
	if h == nil {
		return nil
	}
	return l.Tensor(h)
}

// Tensors is Tensor for each of some handles.
func (l *Locked) Tensors(handles []*Handle) []*core.Tensor {
	tensors := make([]*core.Tensor, len(handles))
	for i, h := range handles {
		tensors[i] = l.Tensor(h)
	}
	return tensors
}

// Argument implements core.Holder, for a call of the goroutine's runtime that holds the lock.
func (h *Handle) Argument(ctx *core.Context) *core.Tensor {
	return ctx.Dispatcher.(*Locked).Optional(h)
}

// Peek returns the handle's tensor without telling anything, or nil if it has none.
func (h *Handle) Peek() *core.Tensor {
	if h == nil {
		return nil
	}
	return h.t.Load()
}

// Live is Peek, and also returns nil for a handle of another runtime.
func (l *Locked) Live(h *Handle) *core.Tensor {
	if h == nil || h.rt != l.rt {
		return nil
	}
	return h.Peek()
}

// TraceMark tells in which trace the handle was made, or else when.
func (h *Handle) TraceMark() int { return h.traceMark }

// Rebind makes h refer to t, which takes over its names if it has a new storage.
func (l *Locked) Rebind(h *Handle, t *core.Tensor) {
	old := h.Peek()
	if h.traceMark != l.TraceMark() || old.Store.TraceMark != h.traceMark {
		l.BreakGraph("it changes the shape of an older tensor")
	}
	if from := &old.Store.Owner; t.Store != old.Store {
		t.Store.Flag(func(o *deferfuse.Owner) { o.Names, o.Path = from.Names, from.Path })
		from.Names = nil
	}
	t.Publish()
	h.t.Store(t.Retain())
	old.Release()
}

// Refs counts the references to a handle.
func (l *Locked) Refs(h *Handle) int { return h.refs }

// Revive makes a handle refer to t, even if it has been freed, and gives it so many references.
func (l *Locked) Revive(h *Handle, t *core.Tensor, refs int) {
	switch now := h.Peek(); {
	case now == nil:
		h.t.Store(t.Retain())
	case now != t:
		l.Rebind(h, t)
	}
	h.refs = refs
}

// IfLive runs f under the lock of the handle's runtime, unless there is no tensor behind it.
func (h *Handle) IfLive(f func(l *Locked, t *core.Tensor)) {
	if h == nil || h.rt == nil {
		return
	}
	h.rt.lock.Lock()
	defer h.rt.lock.Unlock()
	if t := h.t.Load(); t != nil && !h.rt.closed.Load() {
		f(&h.rt.locked, t)
	}
}

// Retain adds a reference.
func (h *Handle) Retain() {
	h.IfLive(func(l *Locked, t *core.Tensor) {
		h.refs++
		l.noteReference(record.Retain, h, t)
	})
}

// Release takes away a reference, and frees the handle with the last.
func (h *Handle) Release() {
	h.IfLive(func(l *Locked, t *core.Tensor) {
		h.refs--
		if h.refs == 0 {
			l.free(h)
		} else {
			l.noteReference(record.Release, h, t)
		}
	})
}

// Free ends the handle, whatever its references.
func (h *Handle) Free() { h.IfLive(func(l *Locked, _ *core.Tensor) { l.free(h) }) }

func (l *Locked) free(h *Handle) {
	l.noteFree(h)
	h.t.Swap(nil).Release()
}

// FreeAll frees each of some handles.
func FreeAll(handles []*Handle) {
	for _, h := range handles {
		h.Free()
	}
}

// Lent ends the caller's reference to a handle that the user's code has been given, or
// has returned. Compiled code may have kept it without a reference, so without a host it does nothing.
func (h *Handle) Lent() {
	if h != nil && h.rt != nil && h.rt.host != nil {
		h.Release()
	}
}

// Share returns a new handle to the same tensor, as an op's result is. For nil it returns nil.
func (h *Handle) Share(op string) (shared *Handle) {
	With(op, func(l *Locked) {
		l.Note(record.Share, h)
		shared = l.NewHandle(l.Optional(h))
	})
	return shared
}

// Alias returns a new handle to the same tensor, which no open Scope will free.
func (h *Handle) Alias(op string) (alias *Handle) {
	With(op, func(l *Locked) {
		l.Note(record.Share, h)
		alias = l.Borrow(l.Tensor(h).Retain())
		l.noteResult(alias)
	})
	return alias
}

// Bind notes that a session variable is about to hold h. It fails if the tensor cannot fit in memory.
func (h *Handle) Bind(name string) {
	var err error
	h.IfLive(func(l *Locked, t *core.Tensor) {
		l.noteEvent(record.Bind, h, name)
		if !slices.Contains(t.Store.Owner.Names, name) {
			err = t.Store.Value.Reserve()
		}
		if err == nil {
			t.Store.Flag(func(o *deferfuse.Owner) { o.Names = append(o.Names, name) })
		}
	})
	if err != nil {
		With("", func(*Locked) { fault.Must(err) })
	}
}

// Unbind undoes one Bind.
func (h *Handle) Unbind(name string) {
	h.IfLive(func(l *Locked, t *core.Tensor) {
		l.noteEvent(record.Unbind, h, name)
		o := &t.Store.Owner
		if i := slices.Index(o.Names, name); i >= 0 {
			o.Names = slices.Delete(o.Names, i, i+1)
			o.FormerName = name
		}
	})
}

// Label notes the path by which a session variable reaches h.
func (h *Handle) Label(path string) {
	h.IfLive(func(l *Locked, t *core.Tensor) {
		l.noteLabel(h, t, path)
		t.Store.Flag(func(o *deferfuse.Owner) { o.Path = path })
		t.Store.Value.Touch()
	})
}

// Type returns the tensor's dtype and shape, whose Dims must not be changed. It takes no lock,
// unless it has an error to report, or a trace is being recorded, which must guard on the answer.
func (h *Handle) Type(op string) (typ ir.Type) {
	if t := h.Peek(); t != nil && h.rt.tracing.Load() == 0 && !h.rt.closed.Load() {
		return t.PublishedType()
	}
	With(op, func(l *Locked) { typ = l.Tensor(h).Type })
	return typ
}

// Strides returns how far apart neighbours lie in the storage, along each dimension.
func (h *Handle) Strides(op string) (strides []int) {
	With(op, func(l *Locked) { strides = slices.Clone(l.Tensor(h).Layout().Strides) })
	return strides
}

// Device returns the name of the tensor's device.
func (h *Handle) Device(op string) (name string) {
	With(op, func(l *Locked) { name = l.Tensor(h).Device().Name() })
	return name
}

// Identity returns a key that handles share if they are the whole of one storage, or one view of it.
func (h *Handle) Identity() (key any) {
	key = h
	h.IfLive(func(_ *Locked, t *core.Tensor) {
		key = t
		if len(t.Views) == 0 {
			key = t.Store
		}
	})
	return key
}

// Storage returns a key that tensors share if they share their elements.
func (h *Handle) Storage(op string) (key any) {
	With(op, func(l *Locked) { key = l.Tensor(h).Store })
	return key
}

// counting is about Go types, which belong to the process.
var counting sync.Map // reflect.Type → true

// CountReferences notes a type whose methods count references as lowered cells do: they
// retain a Handle that they keep, and give the caller a reference to their result.
func CountReferences(t reflect.Type) {
	counting.Store(t, true)
	counting.Store(reflect.PointerTo(t), true)
}

// CountsReferences reports whether x is of such a type, or points to one.
func CountsReferences(x any) bool {
	_, ok := counting.Load(reflect.TypeOf(x))
	return ok
}

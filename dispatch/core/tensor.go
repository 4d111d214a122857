package core

// Stored tensors count their references, so that a storage is freed the moment that nothing needs it.
// A new tensor has one reference, which belongs to the scratch of the user's call. So code inside an op
// counts nothing, and only what outlives the call needs Retain.

import (
	"sync/atomic"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Storage points at its current value. Values are immutable, so a write through any view of a
// storage gives it a new one.
type Storage struct {
	ir.Type
	// Value is nil once the storage has been freed.
	Value *deferfuse.Value
	Owner deferfuse.Owner
	// Version counts the writes.
	Version int
	// Site is that of the unit that made it, and TraceMark is the Context's at that time.
	Site      *event.Site
	TraceMark int
	Lineage   Lineage

	refs int
}

// A Lineage stands for the values that a storage had at some version. It is zero until a
// checkpointed function makes or reads the storage.
type Lineage struct {
	Digest  uint64
	Version int
	// Run is the number of the run of a checkpointed function that has made the storage, or 0.
	Run int
}

// Flag changes the storage's owner. A value that was fused away, and now turns
// out to be needed, is computed at the next flush.
func (s *Storage) Flag(change func(o *deferfuse.Owner)) {
	before := s.Owner.Flagged()
	change(&s.Owner)
	if !before && s.Owner.Flagged() {
		s.Value.Want()
	}
}

// Refs counts the tensors that are views of the storage.
func (s *Storage) Refs() int { return s.refs }

// A Tensor is an array of one dtype. It is stored or lowered, as the package's comment explains.
type Tensor struct {
	ir.Type
	ctx *Context

	// Store is nil if the tensor is lowered, or has been freed.
	Store *Storage
	// Views leads from the storage's value to this tensor's.
	Views []View
	// History is nil until the tensor has a part in a gradient graph.
	History History
	refs    int
	// published is a copy of the type that can be read without the lock.
	published atomic.Pointer[ir.Type]

	// call is the op that has lowered it. A real lowered tensor has a value, and a complex one parts.
	call  *Call
	value *deferfuse.Value
	parts *parts
}

// History is what package autograd keeps of a tensor.
type History interface {
	// Release is called when the tensor is freed.
	Release(t *Tensor)
}

// NewTensor returns a view of a storage.
func (ctx *Context) NewTensor(t ir.Type, s *Storage, views []View) *Tensor {
	s.refs++
	made := &Tensor{Type: t, ctx: ctx, Store: s, Views: views, refs: 1}
	ctx.Scratch = append(ctx.Scratch, made)
	return made
}

// Whole returns a tensor that is all of a storage, and has no gradient.
func (ctx *Context) Whole(s *Storage) *Tensor { return ctx.NewTensor(s.Type, s, nil) }

// Own gives a value that has no owner a new storage, and returns a tensor that is all of that.
func (ctx *Context) Own(t ir.Type, v *deferfuse.Value) *Tensor {
	s := &Storage{Type: t, Value: v, Site: ctx.Unit.Site, TraceMark: ctx.TraceMark()}
	v.Hold(&s.Owner)
	return ctx.Whole(s)
}

// Context returns that of the runtime to which the tensor belongs.
func (x *Tensor) Context() *Context { return x.ctx }

// Rank returns the number of dimensions.
func (x *Tensor) Rank() int { return len(x.Dims) }

// Device returns where a stored tensor is.
func (x *Tensor) Device() *deferfuse.Device { return x.Store.Value.Device }

// Layout returns where a stored tensor's elements are in its storage.
func (x *Tensor) Layout() shape.Layout {
	if len(x.Views) > 0 {
		return x.Views[len(x.Views)-1].Layout
	}
	return shape.Dense(x.Type)
}

// Detach returns a stored tensor that shares x's elements, and not its gradient.
func (x *Tensor) Detach() *Tensor { return x.ctx.NewTensor(x.Type, x.Store, x.Views) }

// Refs counts the references to a stored tensor. It is 0 once that has been freed.
func (x *Tensor) Refs() int { return x.refs }

// Unshared reports whether x is all of its storage, and only one reference leads to that.
func (x *Tensor) Unshared() bool { return x.refs == 1 && x.Store.refs == 1 && len(x.Views) == 0 }

// Retain adds a reference, and returns x, which may be nil.
func (x *Tensor) Retain() *Tensor {
	if x != nil {
		x.refs++
	}
	return x
}

// Release takes away a reference, and frees x with the last. It does nothing if x is nil.
func (x *Tensor) Release() {
	if x == nil {
		return
	}
	x.refs--
	if x.refs > 0 {
		return
	}
	if x.History != nil {
		x.History.Release(x)
	}
	x.Store.release()
	x.Store = nil
}

func (s *Storage) release() {
	s.refs--
	if s.refs == 0 {
		s.Value.Drop()
		s.Value = nil
	}
}

// Rehouse makes x another view, of any storage, even if x has been freed. Every reference to x
// sees the change. The new storage takes over the old one's names and roles.
func (x *Tensor) Rehouse(t ir.Type, s *Storage, views []View) {
	old := x.Store
	x.Type, x.Store, x.Views = t, s, views
	x.published.Store(&t)
	if old == s {
		return
	}
	s.refs++
	if old != nil {
		s.Flag(func(o *deferfuse.Owner) { moveRoles(&old.Owner, o) })
		old.release()
	}
}

func moveRoles(from, to *deferfuse.Owner) {
	to.Names = append(to.Names, from.Names...)
	if from.Path != "" {
		to.Path = from.Path
	}
	if from.Labels != nil {
		to.Labels = new(*from.Labels)
	}
	to.Parameter = to.Parameter || from.Parameter
	to.Gradient = to.Gradient || from.Gradient
	from.Names, from.Path, from.Labels = nil, "", nil
	from.Parameter, from.Gradient, from.GradientOf = false, false, nil
}

// Publish lets PublishedType answer.
func (x *Tensor) Publish() {
	if x.published.Load() == nil {
		x.published.Store(new(x.Type))
	}
}

// PublishedType needs no lock.
func (x *Tensor) PublishedType() ir.Type { return *x.published.Load() }

// SharesWith reports whether another tensor, which may be nil, is a view of the same storage.
func (x *Tensor) SharesWith(other *Tensor) bool { return other != nil && other.Store == x.Store }

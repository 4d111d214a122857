package dispatch

import (
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// Handle is what user code holds. Every function that gives one out makes a new
// one, with one reference that belongs to the caller, and none keeps a Handle
// that it is given. That lets a cell count references, and free a tensor the
// moment that it is dead. A reference that is never released is left to the
// garbage collector.
type Handle struct {
	t    *tensor
	refs int
	// traced tells in which trace it was made, or else when: see tracer.ident.
	traced int
}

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

var made atomic.Int64

// HandlesMade counts the handles that the process has given out.
func HandlesMade() int64 { return made.Load() }

func (rt *runtime) handle(t *tensor) *Handle {
	if t == nil {
		return nil
	}
	h := &Handle{t.retain(), 1, rt.tracer.ident()}
	made.Add(1)
	rt.noteResult(t)
	if rt.scope != nil {
		*rt.scope = append(*rt.scope, h)
	}
	return h
}

// rebind makes h refer to t, which takes over its names if it has a new storage.
func (h *Handle) rebind(t *tensor) {
	old := h.t
	if tr := t.rt.tracer; h.traced != tr.ident() || old.store.traced != h.traced {
		tr.giveUp(t.rt.at, "it changes the shape of an older tensor")
	}
	if from := &old.store.owner; t.store != old.store {
		t.store.flag(func(o *deferfuse.Owner) { o.Names, o.Path, from.Names = from.Names, from.Path, nil })
	}
	h.t = t.retain()
	old.release()
}

func (h *Handle) tensor() *tensor {
	switch {
	case h == nil:
		fail("the tensor is nil")
	case h.t == nil && h.refs == 0:
		fail("the tensor is a zero value; make one with tensor.From, tensor.Zeros or the like")
	case h.t == nil:
		fail("the tensor was freed")
	case h.t.rt != current:
		fail("the tensor belongs to a session that has ended")
	case h.t.device().Gone():
		fail("the tensor was on %s, and there are fewer devices now", h.t.device().Name())
	case h.t.device().Blocks() && h.t.device() != current.blocks:
		fail("the tensor is a kernel's block, which has no values outside that kernel's body")
	}
	current.tracer.touch(h)
	current.noteOperand(h.t)
	return h.t
}

// ifLive runs f under the lock, unless there is no tensor behind h.
func (h *Handle) ifLive(f func()) {
	if h == nil {
		return
	}
	lock.Lock()
	defer lock.Unlock()
	if h.t != nil && h.t.rt == current {
		f()
	}
}

func (h *Handle) free() {
	h.t.release()
	h.t, h.refs = nil, -1
}

// Retain adds a reference.
func (h *Handle) Retain() { h.ifLive(func() { h.refs++ }) }

// Release takes away a reference, and frees the handle with the last.
func (h *Handle) Release() {
	h.ifLive(func() {
		if h.refs--; h.refs == 0 {
			h.free()
		}
	})
}

// Free ends the handle, whatever its references.
func (h *Handle) Free() { h.ifLive(h.free) }

// Bind notes that a session variable is about to hold h. It fails if the tensor
// cannot fit in memory.
func (h *Handle) Bind(name string) {
	var err error
	h.ifLive(func() {
		s := h.t.store
		if !slices.Contains(s.owner.Names, name) {
			err = s.value.Reserve()
		}
		if err == nil {
			s.flag(func(o *deferfuse.Owner) { o.Names = append(o.Names, name) })
		}
	})
	if err != nil {
		with("", func(*runtime) { must(err) })
	}
}

// Unbind undoes one Bind.
func (h *Handle) Unbind(name string) {
	h.ifLive(func() {
		o := &h.t.store.owner
		if i := slices.Index(o.Names, name); i >= 0 {
			o.Names, o.FormerName = slices.Delete(o.Names, i, i+1), name
		}
	})
}

// Label notes the path by which a session variable reaches h.
func (h *Handle) Label(path string) {
	h.ifLive(func() {
		h.t.store.flag(func(o *deferfuse.Owner) { o.Path = path })
		h.t.store.value.Touch()
	})
}

// Info describes a tensor.
type Info struct {
	ir.Type
	Device       string
	RequiresGrad bool
}

// Info runs nothing. Its Dims must not be changed.
func (h *Handle) Info(op string) (info Info) {
	with(op, func(*runtime) {
		t := h.tensor()
		info = Info{t.Type, t.device().Name(), t.gradNode() != nil}
	})
	return info
}

// Leaf returns a key that handles to one tensor share, if that tensor collects a
// gradient, and otherwise nil.
func (h *Handle) Leaf() (key any) {
	h.ifLive(func() {
		if h.t.isLeaf() {
			key = h.t
		}
	})
	return key
}

// Parameter is Leaf for a tensor that collects a gradient, or did until it was frozen.
func (h *Handle) Parameter() (key any) {
	h.ifLive(func() {
		if h.t.isLeaf() || h.t.frozen && h.t.node == nil {
			key = h.t
		}
	})
	return key
}

// Identity returns a key that handles share if they are the whole of one storage, or one view of it.
func (h *Handle) Identity() (key any) {
	key = h
	h.ifLive(func() {
		if key = h.t; len(h.t.views) == 0 {
			key = h.t.store
		}
	})
	return key
}

// Write returns a tensor on the usual device, whose bytes fill provides in row-major order.
func Write(op string, t ir.Type, fill func([]byte)) (h *Handle) {
	with(op, func(rt *runtime) { h = rt.handle(rt.tracer.constant(rt.write(rt.usualDevice(), t, nil, fill))) })
	return h
}

func (rt *runtime) write(d *deferfuse.Device, t ir.Type, s *ir.Sharding, fill func([]byte)) *tensor {
	must(packedType(t).Check())
	if rt.blocks != nil {
		fail("a kernel's body cannot send data from the host; make it an input")
	}
	v, err := d.Write(&event.Site{Op: "transfer", At: rt.at, Module: rt.module.path}, packedType(t), s, rt.notingData(t, fill))
	must(err)
	return rt.own(t, v)
}

// Read waits for the tensor, and calls use with its storage. The caller declares
// how many bytes it will allocate for each element. A view costs no launch.
func (h *Handle) Read(op string, perElement int, use func(l Layout, storage []byte)) {
	await(op, func(rt *runtime) backend.Future {
		t := h.tensor()
		rt.launchChecks(t)
		return t.queueRead(reasonRead, perElement, use)
	})
}

// read is queueRead for a caller who keeps the lock while it waits.
func (t *tensor) read(reason string, perElement int, use func(l Layout, storage []byte)) backend.Future {
	wait := t.queueRead(reason, perElement, use)
	return func() error {
		err := wait()
		for t.rt.retry(err) {
			err = t.queueRead(reason, perElement, use)()
		}
		return err
	}
}

// queueRead lets use give up, with stopIfInterrupted.
func (t *tensor) queueRead(reason string, perElement int, use func(l Layout, storage []byte)) backend.Future {
	stopIfInterrupted()
	if tr := t.rt.tracer; tr != nil {
		tr.giveUp(t.rt.at, "it reads a tensor on the host")
		reason = reasonBreak
	}
	t = t.unpacked()
	l := t.layout()
	var stopped error
	task := CurrentTask()
	wait := t.store.value.Read(reason, int64(perElement)*int64(ir.Count(l.Dims)), func(b []byte) {
		defer task.Join()() // this may be the device's goroutine
		stopped = Try(func() { use(l, b) })
	})
	return func() error {
		if err := wait(); err != nil {
			return err
		}
		return stopped
	}
}

// fetch waits for the elements of a tensor on which the shape of a result depends.
func fetch[T ir.Element](t *tensor) (values []T) {
	must(t.read(reasonShape, 8, func(l Layout, storage []byte) { values = Decode[T](l, storage) })())
	return values
}

// integers sends numbers that were worked out on the host to the call's device.
func (c *call) integers(values []int64, dims ...int) *tensor {
	t := c.rt.write(c.device, ir.Type{DType: ir.Int64, Dims: dims}, nil, func(dst []byte) { copy(ir.As[int64](dst), values) })
	return c.rt.tracer.constant(t)
}

// Alias returns a new handle to the same tensor, which no open Scope will free.
func (h *Handle) Alias(op string) (alias *Handle) {
	with(op, func(rt *runtime) { alias = &Handle{h.tensor().retain(), 1, rt.tracer.ident()} })
	return alias
}

// Share returns a new handle to the same tensor, as an op's result is. For nil it returns nil.
func (h *Handle) Share(op string) (shared *Handle) {
	with(op, func(rt *runtime) { shared = rt.handle(h.tensorOrNil()) })
	return shared
}

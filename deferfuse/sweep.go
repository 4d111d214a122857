package deferfuse

// Go has no reference counts, so a handle can become unreachable without being released. Its buffer
// is freed by a sweep, which forces a collection and sees which values have survived. The ledger
// refunds such a buffer from its last use on, so no figure depends on when the sweep happens.
// The end of a cell that it has outlived counts as a use: see settle.go.

import (
	"runtime"
	"slices"
	"weak"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// A buffer is the engine's record of a value's memory. It outlives a value that
// was dropped without being released, until a sweep finds that out.
type buffer struct {
	// memory is nil until its launch has started, and for good if lost says why that failed.
	memory  backend.Buffer
	lost    error
	backend backend.Backend
	account hbm.Account
	device  *Device
	// typ is what its device has of the whole. With a sharding, others has the accounts of the devices after that.
	typ, whole ir.Type
	sharding   *ir.Sharding
	others     []hbm.Account
	value      *Value
	index      int
	order      int

	// The rest is for reports. key and node are the kernel that made it, and until is the
	// last kernel of the latest launch during which it was in use.
	site        *event.Site
	key         string
	node, until int
	role        event.Role
	// settled is nil until it has outlived a cell.
	settled *settledRole
	// orphaned is set while it is kept only for the recipes that read it. Its owner let go after the step orphanedAt.
	orphaned   bool
	orphanedAt int64
}

func (b *buffer) touch() { b.afterBacklog(0, (*buffer).touchNow) }

func (b *buffer) touchNow() {
	for ledger, a := range b.accounts {
		ledger.Touch(a)
	}
}

// newBuffer returns a record that is not yet v's.
func (e *Engine) newBuffer(v *Value) *buffer {
	b := &buffer{device: v.Device, backend: v.Device.backend(), typ: v.Local(), whole: v.Type, sharding: v.Sharding, value: v, site: v.site, until: event.Forever}
	if v.Sharding != nil {
		b.others = make([]hbm.Account, len(v.Device.chargedDevices(v.Sharding.Mesh))-1)
	}
	for _, a := range b.accounts {
		a.Of = b
	}
	return b
}

// attach gives a buffer to its value, and charges the size that its account has once the backlog reaches it.
func (e *Engine) attach(b *buffer) {
	e.recorded++
	b.value.buffer = b
	b.index = len(e.buffers)
	b.order = e.recorded
	e.buffers = append(e.buffers, b)
	e.bytes += b.whole.Bytes()
	b.noteUse()
	b.afterBacklog(0, func(b *buffer) {
		for ledger, a := range b.accounts {
			ledger.Open(a, b.account.Size)
		}
	})
}

// forget stops charging for a buffer whose memory has been dealt with.
func (e *Engine) forget(b *buffer) {
	b.afterBacklog(0, func(b *buffer) {
		for ledger, a := range b.accounts {
			ledger.Close(a)
		}
		b.logFreed()
	})
	e.unlist(b)
}

func (b *buffer) free() {
	if b.memory != nil {
		b.memory.Free()
	}
}

func (e *Engine) unlist(b *buffer) {
	end := len(e.buffers) - 1
	e.buffers[end].index = b.index
	e.buffers[b.index] = e.buffers[end]
	e.buffers[end], e.buffers = nil, e.buffers[:end]
	e.bytes -= b.whole.Bytes()
}

// A watermark is how far buffers may grow before it is worth looking for garbage.
type watermark struct {
	bytes int64
	count int
}

func (e *Engine) raiseWatermark() {
	e.sweepAt = watermark{bytes: max(2*e.bytes, 128<<20), count: max(2*len(e.buffers), 16<<10)}
}

func (e *Engine) sweepIfGrown() {
	if e.bytes > e.sweepAt.bytes || len(e.buffers) > e.sweepAt.count {
		e.sweep()
	}
}

// Collect waits for the compiler, forces a garbage collection, and frees the buffers that nothing can reach.
func (e *Engine) Collect() { e.sweep() }

// sweep frees the buffers of values that nothing can reach. The engine lets go of
// values only for the length of one forced collection, so when the collector runs
// by itself makes no difference, and an op pays nothing for a weak pointer.
func (e *Engine) sweep() {
	if e.CatchUp() != nil || len(e.buffers) == 0 {
		return
	}
	buffers := slices.Clone(e.buffers)
	pointers := make([]weak.Pointer[Value], len(buffers))
	roles := make([]event.Role, len(buffers))
	for i, b := range buffers {
		roles[i] = b.lastRole()
		pointers[i], b.value = weak.Make(b.value), nil
	}
	e.host.Collecting()
	runtime.GC()
	e.collections++
	refunds := map[*hbm.Ledger][]*hbm.Account{}
	for i, b := range buffers {
		b.value = pointers[i].Value()
		if b.value != nil {
			continue
		}
		b.free()
		e.unlist(b)
		for ledger, a := range b.accounts {
			refunds[ledger] = append(refunds[ledger], a)
			b.role = roles[i]
		}
	}
	for _, d := range e.TPUs() {
		d.ledger.Refund(refunds[d.ledger])
	}
	dead := refunds[e.tpu.ledger]
	for _, a := range dead {
		a.Of.(*buffer).logFreed()
	}
	if len(dead) > 0 { // their last uses no longer hold points apart
		e.freed.Sift(e.tpu.ledger)
	}
	e.releaseStranded()
	e.raiseWatermark()
}

// Close frees every buffer, once nothing waits for a compile. The engine and its values must not be used again.
func (e *Engine) Close() {
	for _, b := range e.buffers {
		b.free()
	}
	for _, c := range e.checks {
		c.free()
	}
	e.buffers, e.checks = nil, nil
}

// Owned returns the value of each owner that has a buffer. It forces a collection.
func (e *Engine) Owned() map[*Owner]*Value {
	e.sweep()
	owned := map[*Owner]*Value{}
	for _, b := range e.buffers {
		if b.value.owner != nil {
			owned[b.value.owner] = b.value
		}
	}
	return owned
}

// Touch counts v as in use now, as when a variable is found to lead to it. Should only the
// collector find it dead, it is charged at least until then.
func (v *Value) Touch() {
	if v.buffer != nil {
		v.buffer.touch()
	}
}

package deferfuse

// These methods describe a value for dispatch's catalogue. None of them counts as a use of it.

import (
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
)

// Memory returns v's buffer, or nil while v is pending. Unlike a read, it does not count as a use.
func (v *Value) Memory() backend.Buffer {
	if v.buffer == nil {
		return nil
	}
	return v.buffer.memory
}

// Launched reports whether v has a buffer, so that reading it flushes nothing.
func (v *Value) Launched() bool { return v.buffer != nil }

// Kind says why v is held, as an event.Buffer does.
func (v *Value) Kind() string { return v.owner.role().Kind.String() }

// Size is the memory that v takes on its device once it is computed, padding included.
func (v *Value) Size() int64 {
	if v.Device.ledger == nil {
		return v.Bytes()
	}
	return v.Device.engine.chip.Size(v.Local())
}

// Compiling reports whether v's launch is waiting for the compiler.
func (v *Value) Compiling() bool {
	return v.buffer != nil && v.buffer.memory == nil && v.buffer.lost == nil
}

// OnStart calls f with the buffer of a value that is Compiling, or with nil if its launch
// fails. That is before any later launch can take the buffer over.
func (v *Value) OnStart(f func(backend.Buffer)) {
	v.buffer.afterBacklog(0, func(b *buffer) { f(b.memory) })
}

// Site is that of the op that made v.
func (v *Value) Site() *event.Site { return v.site }

// Reach appends the IDs of the buffers that v has or that its recipe reads, but for those
// of the values in seen, to which it adds.
func (v *Value) Reach(seen map[*Value]bool, ids []int64) []int64 {
	for work := []*Value{v}; len(work) > 0; {
		v, work = work[len(work)-1], work[:len(work)-1]
		if seen[v] {
			continue
		}
		seen[v] = true
		work = append(work, v.args...)
		if v.buffer != nil {
			ids = append(ids, int64(v.buffer.order))
		}
	}
	return ids
}

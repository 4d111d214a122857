package deferfuse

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
	v.buffer.inTurn(0, func(b *buffer) { f(b.memory) })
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

// Site is that of the op that made v.
func (v *Value) Site() *event.Site { return v.site }

package deferfuse

// These methods tell the log's flow which buffers each launch reads and makes, what the user calls
// them, and when they are let go of or needed. None of them changes what is launched.

import "github.com/gotpu/gotpu/internal/event"

// flowState is what the engine remembers for the flow of the running cell.
type flowState struct {
	// begun is the time at which the cell began. A buffer with a later ID is its own.
	begun int
	// named holds the buffers that have had their Named note.
	named map[int]bool
	// inputs is scratch space.
	inputs []int64
}

// maxNamed bounds the older buffers and transfers that one cell names.
const maxNamed = 1 << 14

// currentLog is the log that the running cell has, or will have once it launches.
func (e *Engine) currentLog() *event.Log {
	if e.next != nil {
		return e.next
	}
	return e.log
}

// wiring is called as the launch starts. Its result lasts until the next call.
func (l *launch) wiring() event.Wiring {
	e := l.device.engine
	w := event.Wiring{First: int64(l.outputs[0].order), Device: l.device.index, Inputs: e.flow.inputs[:0]}
	if l.trace != nil { // so it has not waited, and its outputs are the next to be numbered
		w.First = int64(e.recorded) + 1
	}
	if l.device.ledger == nil {
		w.Device = -1
	}
	for _, b := range l.inputs {
		w.Inputs = append(w.Inputs, int64(b.order))
	}
	e.flow.inputs = w.Inputs
	return w
}

// logName names an input that no launch of the cell has made, the first time that it is read.
func (v *Value) logName() {
	e, b := v.Device.engine, v.buffer
	if b.order > e.flow.begun && b.key != "" || len(e.flow.named) >= maxNamed || e.flow.named[b.order] {
		return
	}
	if e.flow.named == nil {
		e.flow.named = map[int]bool{}
	}
	e.flow.named[b.order] = true
	role := v.owner.role()
	if role.Name == "" {
		role = b.role
	}
	if role.Name == "" {
		role.Name = v.formerName
	}
	if role.Name != "" {
		e.currentLog().NoteRole(event.Note{Kind: event.Named, Time: int64(e.recorded), Buffer: int64(b.order)}, role)
	}
}

// logRelease is called as the buffer's owner lets go, once its role has been noted. A verdict
// does not count, since in every mode it is held until it has been launched.
func (b *buffer) logRelease() {
	e := b.device.engine
	if e.unrecorded || b.order <= e.flow.begun || e.currentLog().FlowIsFull() {
		return
	}
	n := event.Note{Kind: event.Released, Time: int64(e.recorded), Buffer: int64(b.order)}
	if o := b.value.owner; o != nil && o.verdict {
		n.Kind = event.Kept
	}
	e.currentLog().NoteRole(n, b.role)
}

// logNeed says that a buffer is wanted outside its device, which would flush it if it were pending.
func (b *buffer) logNeed(reason string) {
	if e := b.device.engine; !e.unrecorded && b.order > e.flow.begun && !event.Eager(reason) {
		e.currentLog().NoteReason(event.Note{Kind: event.Needed, Time: int64(e.recorded), Buffer: int64(b.order)}, reason)
	}
}

// logFlush is called once all devices have been flushed.
func (e *Engine) logFlush(reason string) {
	if e.unrecorded || event.Eager(reason) || e.recorded == e.flow.begun {
		return
	}
	log, now := e.currentLog(), int64(e.recorded)
	for i := 0; reason == event.ReasonCellEnd && i < len(e.buffers); i++ {
		if b := e.buffers[i]; b.order > e.flow.begun && b.value.owner != nil && b.value.owner.Flagged() {
			log.NoteRole(event.Note{Kind: event.Kept, Time: now, Buffer: int64(b.order)}, b.value.owner.role())
		}
	}
	log.NoteReason(event.Note{Kind: event.Flushed, Time: now}, reason)
}

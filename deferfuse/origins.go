package deferfuse

// A backend that has a Tracker finds out for itself where each NaN and infinity came from, given the
// ops of each launch. On any other, a value has only what has been recorded for it from outside:
// that it was sent from the host, or what Debug mode saw between two ops.

import (
	"cmp"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/origin"
)

// Cell names the one that is running, or else the last.
func (e *Engine) Cell() string { return cmp.Or(e.next, e.log, &noLog).Cell }

var noLog event.Log

// Step counts the device's launches and transfers, as the ledger's history does. Device cpu has the first TPU's.
func (d *Device) Step() int64 { return cmp.Or(d.ledger, d.engine.tpu.ledger).Now() }

// label names the ops of a trace.
func (e *Engine) label(t *trace) origin.Label {
	l := origin.Label{Cell: e.Cell(), Order: e.recorded, Last: t.values[len(t.values)-1].site}
	if t.ops > 1 {
		l.Sites = make([]*event.Site, len(t.values))
		for i, v := range t.values {
			l.Sites[i] = v.site
		}
	}
	return l
}

// NewOrigin returns one for something that happens now.
func (e *Engine) NewOrigin(kind origin.Kind, site *event.Site) *origin.Origin {
	return &origin.Origin{Kind: kind, Site: site, Cell: e.Cell(), Order: e.recorded}
}

// Provenance answers for the memory that a value has, for as long as that is pinned.
type Provenance struct {
	tracker  backend.Tracker
	recorded *origin.Map
}

// Provenance returns that of a value that has been launched.
func (v *Value) Provenance() Provenance {
	if v.buffer == nil {
		return Provenance{}
	}
	return Provenance{tracker: v.buffer.backend.Capabilities().Tracker, recorded: v.origins}
}

// Tracked reports whether the backend finds origins itself.
func (p Provenance) Tracked() bool { return p.tracker != nil }

// At returns the origin of an element, given its class and its position in the whole. The memory must be ready.
func (p Provenance) At(memory backend.Buffer, c origin.Class, position int) (first *origin.Origin) {
	pieces, sharded := memory.(*backend.Pieces)
	if !sharded || !p.Tracked() {
		return p.Whole(memory).At(c, position)
	}
	for piece, own := range pieces.Holders(position) {
		first = origin.First(first, p.tracker.Origins(piece).At(c, own))
	}
	return first
}

// Whole returns the origins for a copy of some memory that is ready, which has the whole's elements in order.
func (p Provenance) Whole(memory backend.Buffer) *origin.Map {
	pieces, sharded := memory.(*backend.Pieces)
	switch {
	case !p.Tracked():
		return p.recorded
	case !sharded:
		return p.tracker.Origins(memory)
	}
	var all []*origin.Map
	for _, piece := range pieces.Of {
		all = append(all, p.tracker.Origins(piece))
	}
	return origin.Merged(all...)
}

// Origins is Whole for a value that has just been read.
func (v *Value) Origins() *origin.Map { return v.Provenance().Whole(v.Memory()) }

// SetOrigins replaces those of a value that has just been written. Without a Tracker, it may be any that has been launched.
func (v *Value) SetOrigins(m *origin.Map) {
	v.origins = m
	p := v.Provenance()
	if !p.Tracked() {
		return
	}
	pieces, sharded := v.Memory().(*backend.Pieces)
	if !sharded {
		p.tracker.SetOrigins(v.Memory(), m)
		return
	}
	merged := origin.Merged(m)
	for _, piece := range pieces.Of {
		p.tracker.SetOrigins(piece, merged)
	}
}

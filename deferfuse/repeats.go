package deferfuse

import "github.com/gotpu/gotpu/deferfuse/internal/period"

// repeats watches a device's ops, since the last flush of any other kind, for a period.
type repeats = period.Finder

// NoteOp is told of each op that has been recorded, by a hash of its name and its shapes.
func (d *Device) NoteOp(hash uint64) { d.repeats.Add(hash) }

// CutIfRepeated flushes if the newest ops repeat those before them, so that a stack of
// equal blocks, or a loop, makes equal graphs. With exact set, nothing is held but
// what will be read, so all of that is computed.
func (d *Device) CutIfRepeated(exact bool) error {
	if !d.repeats.Cut() {
		return nil
	}
	var held []*Value
	if exact {
		held = d.held()
	}
	return d.flushKeepingHistory(reasonRepeated, held)
}

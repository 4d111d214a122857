package deferfuse

// A monitor measures the user's values, and must neither wait for them nor disturb the graphs that make them.
// It measures a pending value in the pending graph, and holds the result so that the next flush computes it.
// It measures launched values in a launch apart, which leaves the pending graph and the search for its period
// as they are. Results go to the host in the queue's own order, as verdicts do.

import (
	"slices"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/origin"
)

// Pending reports whether v is in its device's pending graph.
func (v *Value) Pending() bool { return v.buffer == nil && v.epoch == v.Device.epoch }

// HoldAsResult gives v an owner of no name, for which the next flush computes it.
func (v *Value) HoldAsResult() { v.Hold(&Owner{verdict: true}) }

// LaunchApart launches the value that record makes, which the caller must Drop. That may read only values
// that are launched. It returns nil if the launch is refused, which is no error of the user's.
func (d *Device) LaunchApart(reason string, record func() *Value) *Value {
	pending, refusal := d.pending, d.engine.refusal
	d.pending = nil
	defer func() { d.pending, d.engine.refusal = pending, refusal }()

	result := record()
	result.HoldAsResult()
	for _, v := range slices.Backward(d.pending) {
		v.freeIfUnused()
	}
	if d.newLaunch(reason, []*Value{result}, false).launch() != nil {
		result.Drop()
		return nil
	}
	return result
}

// A HostCopy is a small value's bytes on their way to the host. Nothing waits for it. It never
// arrives if the launch fails, if an interrupt comes first, or if the backend has no values.
type HostCopy struct {
	// memory is pinned until Close. The ledger has let go of it.
	memory     backend.Buffer
	provenance Provenance
	closed     bool
	// The backend's goroutine sets data.
	data atomic.Pointer[[]byte]
}

// CopyToHost starts to copy a launched value, which may then be dropped. The caller must Close the copy.
func (v *Value) CopyToHost() *HostCopy {
	c := &HostCopy{provenance: v.Provenance()}
	v.buffer.afterBacklog(0, func(b *buffer) {
		if c.closed || b.lost != nil || b.backend.Capabilities().ShapesOnly {
			return
		}
		for _, piece := range backend.Each(b.memory) {
			b.backend.Pin(piece)
		}
		c.memory = b.memory
		backend.Read(b.backend, b.memory, 0, func(data []byte) { c.data.Store(new(slices.Clone(data))) })
	})
	return c
}

// Origin returns that of an element which is of some class. The copy must have arrived.
func (c *HostCopy) Origin(class origin.Class, position int) *origin.Origin {
	return c.provenance.At(c.memory, class, position)
}

// Bytes returns nil until the copy has arrived.
func (c *HostCopy) Bytes() []byte {
	if data := c.data.Load(); data != nil {
		return *data
	}
	return nil
}

// Close lets go of the value's memory.
func (c *HostCopy) Close() {
	if c.memory != nil {
		c.memory.Free()
	}
	c.memory, c.closed = nil, true
}

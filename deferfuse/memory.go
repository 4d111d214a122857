package deferfuse

// This file decides whether an allocation fits, and explains one that does not. Before it refuses,
// it forces a collection, so whether a program runs out of HBM does not depend on the collector.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/units"
)

// MemoryError is a value that did not fit, or could not be made. At is the line that made the value,
// which in DeferAndFuse is before the line that flushed it.
type MemoryError struct {
	At      source.Pos
	Message string
}

func (e *MemoryError) Error() string { return e.Message }

// Reserve computes a held value now if there may be no room for it later, so
// that the error comes before a variable gives up its old value for this one.
func (v *Value) Reserve() error {
	d, e := v.Device, v.Device.engine
	fits := func() bool {
		ahead := e.backlog.bytes
		return (d.ledger == nil || ahead+e.chip.Size(v.Local()) <= d.freeBytes()) && hostFactor*ahead+v.Local().Bytes() <= e.host.Free()
	}
	if v.buffer != nil || fits() {
		return nil
	}
	e.sweep()
	if fits() {
		return nil
	}
	return d.Flush(reasonPressure, v)
}

func (d *Device) freeBytes() int64 { return d.engine.chip.Capacity - d.ledger.Live() }

// hasRoom reports whether n more bytes fit in HBM, or on each device of a mesh, if need be once garbage is gone.
func (d *Device) hasRoom(m *ir.Mesh, n int64) bool {
	if d.ledger != nil && n > d.fullest(m).freeBytes() {
		d.engine.sweep()
	}
	return d.ledger == nil || n <= d.fullest(m).freeBytes()
}

// allocateWithRetry calls allocate again after another goroutine's interrupt, and once after a sweep if
// the host had no room.
func (e *Engine) allocateWithRetry(allocate func() error) error {
	for swept := false; ; {
		err := allocate()
		switch {
		case err == nil:
			return nil
		case !swept && errors.As(err, new(*hostmem.Error)):
			e.sweep()
			swept = true
		case !e.host.Retry(err):
			return err
		}
	}
}

// refuse names a launch's first kernel for which there is no room, and lists what would
// have been in use during it.
func (l *launch) refuse() error {
	d, x := l.device.fullest(l.mesh), l.x
	free := d.freeBytes() + freedOnEach(l.reclaims, l.mesh)
	k := slices.IndexFunc(x.Growth, func(growth int64) bool { return growth > free })
	gone := map[int64]bool{}
	for _, v := range l.reclaims {
		gone[int64(v.buffer.order)] = true
	}
	for i, b := range l.inputs {
		gone[int64(b.order)] = x.Until[i] < x.Result(k)
	}
	buffers := slices.DeleteFunc(d.liveBuffers(), func(b event.Buffer) bool { return gone[b.ID] })
	p := l.trace.describe()
	p.Executable, p.Plan, p.First = x.Executable, x.Plan, l.Launch
	results := p.Results()
	for i, node := range p.Graph.Outputs {
		results[x.Outputs[i]-x.Params].Role = l.trace.values[node].owner.role()
	}
	for _, b := range results[:k] {
		if x.Until[b.Node] >= x.Result(k) {
			buffers = append(buffers, b)
		}
	}
	return d.outOfHBM(results[k], free-(x.Growth[k]-results[k].Padded), buffers)
}

func (d *Device) outOfHBM(wanted event.Buffer, free int64, buffers []event.Buffer) error {
	e := d.engine
	e.refusal = &event.Refusal{Wanted: wanted, Buffers: buffers, Cell: cmp.Or(e.next, e.log).Cell, Chip: e.chip}
	return &MemoryError{At: wanted.Site.At, Message: fmt.Sprintf("out of HBM on %s (%s %s): %v needs %s%s, and %s of %s are free%s",
		d.name, e.backend.Name(), e.chip.Name, wanted.Type, units.Bytes(wanted.Padded), beforePadding(wanted, 1),
		units.Bytes(free), units.Bytes(e.chip.Capacity), formatBuffers(buffers))}
}

// beforePadding speaks up if half of a buffer is padding, and it takes at least so much.
func beforePadding(b event.Buffer, least int64) string {
	if b.Padded < least || b.Padded < 2*b.Type.Bytes() {
		return ""
	}
	return fmt.Sprintf(" (%s before padding)", units.Bytes(b.Type.Bytes()))
}

// explainHostError turns the host's refusal to hold v into a MemoryError.
func (d *Device) explainHostError(v *Value, err error) error {
	if !errors.As(err, new(*hostmem.Error)) {
		return err
	}
	return &MemoryError{At: v.site.At, Message: fmt.Sprintf(
		"out of host memory for %v: %v\nThis machine is full, not the chip. The dry backend (%%backend dry) plans HBM without computing.%s",
		v.Type, err, formatBuffers(d.liveBuffers()))}
}

func (d *Device) liveBuffers() (buffers []event.Buffer) {
	for _, b := range d.engine.buffers {
		if b.device == d || d.index > 0 && d.index <= len(b.others) {
			buffers = append(buffers, b.describe(b.value.owner.role()))
		}
	}
	return buffers
}

// formatBuffers lists the buffers that take most, each on a new line, and sums them all by kind if
// that leaves any out.
func formatBuffers(buffers []event.Buffer) string {
	const most = 5
	slices.SortFunc(buffers, event.Largest)
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, b := range buffers[:min(len(buffers), most)] {
		fmt.Fprintf(w, "\n  %s\t%s\t%v%s\tmade at %v", b.Owner(), units.Bytes(b.Padded), b.Type, beforePadding(b, 1<<20), b.Site.At)
		if b.Site.Module != "" {
			fmt.Fprint(w, " in ", b.Site.Module)
		}
	}
	_ = w.Flush()
	if len(buffers) <= most {
		return text.String()
	}
	fmt.Fprintf(&text, "\n  and %d more; in all, by owner:", len(buffers)-most)
	type usage struct {
		kind            event.Kind
		count           int
		padded, padding int64
	}
	kinds := make([]usage, event.Parameter+1)
	for _, b := range buffers {
		u := &kinds[b.Kind]
		*u = usage{kind: b.Kind, count: u.count + 1, padded: u.padded + b.Padded, padding: u.padding + b.Padded - b.Type.Bytes()}
	}
	slices.SortStableFunc(kinds, func(a, b usage) int { return cmp.Compare(b.padded, a.padded) })
	for _, u := range kinds {
		if u.count > 0 {
			fmt.Fprintf(w, "\n  %v\t%s\t%s\t%s of it padding", u.kind, units.Bytes(u.padded), units.Count(u.count, "buffer"), units.Bytes(u.padding))
		}
	}
	_ = w.Flush()
	return text.String()
}

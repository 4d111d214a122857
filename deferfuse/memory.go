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
		if x.Until[b.Node] >= x.Result(k) && b.Type.Space == ir.InHBM {
			buffers = append(buffers, b)
		}
	}
	return d.outOfHBM(results[k], free-(x.Growth[k]-results[k].Padded), buffers)
}

// outOfHBM follows a sweep, so the buffers that are left were all alive at the refusal. The cell has a run
// from then on, even if it has launched nothing.
func (d *Device) outOfHBM(wanted event.Buffer, free int64, buffers []event.Buffer) error {
	e := d.engine
	e.noteActivity()
	e.touchAll()
	e.refusal = &event.Refusal{
		Wanted: wanted, Device: d.name, InUse: e.chip.Capacity - free, Buffers: buffers,
		Cell: e.log.Cell, Run: e.log.Run, Step: e.tpu.ledger.Now(), Chip: e.chip,
	}
	return &MemoryError{At: wanted.Site.At, Message: fmt.Sprintf("out of HBM on %s (%s %s): %v needs %s%s, and %s of %s are free%s",
		d.name, e.backend.Name(), e.chip.Name, wanted.Type, units.Bytes(wanted.Padded), beforePadding(wanted, 1),
		units.Bytes(free), units.Bytes(e.chip.Capacity), e.quote(buffers))}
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
		v.Type, err, d.engine.quote(d.liveBuffers()))}
}

func (d *Device) liveBuffers() (buffers []event.Buffer) {
	for _, b := range d.engine.buffers {
		if b.typ.Space == ir.InHBM && (b.device == d || d.index > 0 && d.index <= len(b.others)) {
			buffers = append(buffers, b.describe(b.roleNow()))
		}
	}
	return buffers
}

// quotedBuffers is a list of buffers, and its text in an error.
type quotedBuffers struct {
	buffers []event.Buffer
	text    string
}

// maxQuoted leaves room for the refusals that follow an error before it is shown, as in deferred calls and at the cell's end.
const maxQuoted = 8

func (e *Engine) quote(buffers []event.Buffer) string {
	text := formatBuffers(buffers)
	e.quoted = append(e.quoted[max(len(e.quoted)+1-maxQuoted, 0):], quotedBuffers{buffers: buffers, text: text})
	return text
}

// NameOwners writes the list of buffers in one of the cell's errors again, with the names that they have now.
func (e *Engine) NameOwners(message string) string {
	for _, q := range slices.Backward(e.quoted) {
		if q.text != "" && strings.Contains(message, q.text) {
			return strings.Replace(message, q.text, formatBuffers(e.renamed(q.buffers)), 1)
		}
	}
	return message
}

// renamed copies a list of buffers, and gives each that has a name now that name.
func (e *Engine) renamed(buffers []event.Buffer) []event.Buffer {
	roles := map[int64]event.Role{}
	for _, b := range e.buffers {
		roles[int64(b.order)] = b.value.owner.role()
	}
	buffers = slices.Clone(buffers)
	for i, b := range buffers {
		if role := roles[b.ID]; role.Name != "" {
			role.Replaced = b.Replaced
			buffers[i].Role = role
		}
	}
	return buffers
}

// equalBuffers puts together the buffers that differ only in the indices of their paths. Those that take most come first.
func equalBuffers(buffers []event.Buffer) [][]event.Buffer {
	type likeness struct {
		owner, shape, module string
		kind                 event.Kind
		replaced             bool
		at                   source.Pos
	}
	groups := event.GroupBy(slices.SortedFunc(slices.Values(buffers), event.Largest), func(b event.Buffer) likeness {
		return likeness{
			owner: event.Family(b.Owner()), shape: b.Type.String(), module: event.Family(b.Site.Module),
			kind: b.Kind, replaced: b.Replaced, at: b.Site.At,
		}
	})
	slices.SortStableFunc(groups, func(a, b []event.Buffer) int {
		return cmp.Compare(int64(len(b))*b[0].Padded, int64(len(a))*a[0].Padded)
	})
	return groups
}

// formatRow describes equal buffers, in columns that tabs end.
func formatRow(equal []event.Buffer) string {
	first := equal[0]
	owner, module, shape := first.Owner(), first.Site.Module, first.Type.String()+beforePadding(first, 1<<20)
	for _, b := range equal[1:] {
		owner = event.Pattern(owner, b.Owner())
		module = event.Pattern(module, b.Site.Module)
	}
	if first.Replaced {
		owner += " (old)"
	}
	if len(equal) > 1 {
		shape = units.Count(len(equal), "") + " × " + shape
	}
	if module != "" {
		module = " in " + module
	}
	made := "at " + first.Site.At.String()
	if first.Site.At.String() == "" { // as on a server's own goroutine
		made = "by gotpu"
	}
	return fmt.Sprintf("%s\t%s\t%s\tmade %s%s", owner, units.Bytes(int64(len(equal))*first.Padded), shape, made, module)
}

// formatBuffers lists the buffers that take most, with a new line for each group of equal ones, and
// sums them all by kind if that leaves any out.
func formatBuffers(buffers []event.Buffer) string {
	const most = 5
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	groups, left := equalBuffers(buffers), len(buffers)
	for _, equal := range groups[:min(len(groups), most)] {
		fmt.Fprint(w, "\n  ", formatRow(equal))
		left -= len(equal)
	}
	_ = w.Flush()
	if left == 0 {
		return text.String()
	}
	fmt.Fprintf(&text, "\n  and %d more; in all, by owner:", left)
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

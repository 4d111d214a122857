package deferfuse

// A flush ends a device's epoch. It computes the pending values that were asked for, and those
// whose owners are flagged as needed later. Every other value is fused into its readers, and keeps
// its recipe in case it is read after all. It is then recomputed, and its place in the graph is
// remembered, so that the next graph of the same form stores it.

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/internal/period"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// Reasons for a flush that the engine finds by itself.
const (
	reasonRecompute = "recompute"
	reasonLimit     = event.ReasonLimit
	reasonRepeated  = event.ReasonRepeated
	reasonCopy      = "copy to a device"
	reasonPressure  = "memory pressure"
)

// maxPending bounds the pending graph, in primitives.
const maxPending = period.MaxPending

// maxKept bounds the memory of places at which to keep a value.
const maxKept = 1 << 16

// CutIfFull flushes a graph that has reached its limit. The search for a period goes
// on across the cut, since one may be longer.
func (d *Device) CutIfFull() error {
	if len(d.pending) < maxPending || d.blocks {
		return nil
	}
	return d.flushKeepingHistory(reasonLimit, nil)
}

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

func (d *Device) flushKeepingHistory(reason string, asked []*Value) error {
	seen := d.repeats
	defer func() { d.repeats = seen }()
	d.repeats = period.Finder{}
	return d.Flush(reason, asked...)
}

// Idle reports whether a flush that asks for nothing would do nothing.
func (d *Device) Idle() bool { return len(d.pending) == 0 && len(d.wanted) == 0 }

// Flush launches the pending work that is needed: for the values asked for,
// which must be held, and for those whose owners are flagged. The rest is fused
// away. If it fails, every value keeps its recipe, and the host may undo its writes.
func (d *Device) Flush(reason string, asked ...*Value) error {
	if d.blocks {
		return errBlocks
	}
	f := d.beginFlush(d.withLiveValues(reason, asked))
	l, err := f.prepare(reason)
	if err == nil {
		err = l.launch()
	}
	f.end(err)
	return d.engine.host.Flushed(d.asList(), err)
}

// withLiveValues adds every held value to those that are asked for, if the pending graph reads or writes a parameter.
// Left as a recipe, a logged loss would keep its step's parameters alive. A compiled call's results are all asked for already.
func (d *Device) withLiveValues(reason string, asked []*Value) []*Value {
	isParameter := func(v *Value) bool { return v.owner != nil && v.owner.Parameter }
	usesParameter := func(v *Value) bool { return isParameter(v) || slices.ContainsFunc(v.args, isParameter) }
	if reason == event.ReasonCompiled || reason == reasonPressure || !d.engine.host.HoldsNoGarbage() || !slices.ContainsFunc(d.pending, usesParameter) {
		return asked
	}
	return slices.Concat(asked, d.held())
}

// asList returns a list of d only.
func (d *Device) asList() []*Device {
	i := slices.Index(d.engine.devices, d)
	if i < 0 {
		return []*Device{d}
	}
	return d.engine.devices[i : i+1]
}

// FlushAll flushes every device. If any of them lacks the HBM, none launches, so work that
// spans devices happens whole or not at all.
func (e *Engine) FlushAll(reason string) (err error) {
	flushes, launches := make([]flush, len(e.devices)), make([]*launch, 0, 1)
	for i, d := range e.devices {
		flushes[i] = d.beginFlush(d.withLiveValues(reason, nil))
		if err != nil {
			continue
		}
		var l *launch
		l, err = flushes[i].prepare(reason)
		if l != nil {
			launches = append(launches, l)
		}
	}
	for i := 0; err == nil && len(launches) > 1 && i < len(launches); i++ {
		err = launches[i].checkRoom()
	}
	var launched []*Device
	for i := 0; err == nil && i < len(launches); i++ {
		err = launches[i].launch()
		if err == nil {
			launched = append(launched, launches[i].device)
		}
	}
	for _, f := range flushes {
		if slices.Contains(launched, f.device) {
			f.end(nil)
		} else {
			f.end(err)
		}
	}
	e.logFlush(reason)
	if len(launched) > 0 { // so the rest cannot be undone, and is computed when it is read
		return cmp.Or(e.host.Flushed(e.devices, nil), err)
	}
	return e.host.Flushed(e.devices, err)
}

// A flush is a device's pending graph, from the end of its epoch until it is launched or refused.
type flush struct {
	device *Device
	// recipes are the needed values of earlier epochs, and outputs those of this one.
	recipes, outputs []*Value
	// graph is all that was recorded. The device gets its array back when the flush ends.
	graph []*Value
}

func (d *Device) beginFlush(asked []*Value) flush {
	f := flush{device: d, graph: d.pending}
	f.recipes, f.outputs = d.endEpoch(asked)
	if len(d.shelved) > 0 {
		f.recipes = d.unshelveChecks(f.recipes)
	}
	return f
}

// prepare launches the recipes, and returns the launch of the outputs, or nil if there are none.
// Recipes run on their own, so that the graph which reads them looks the same as it will once
// they are kept.
func (f flush) prepare(reason string) (*launch, error) {
	if err := f.device.newLaunch(reasonRecompute, f.recipes, false).launch(); err != nil {
		return nil, err
	}
	e, l := f.device.engine, f.device.newLaunch(reason, f.outputs, true)
	if len(e.stranded) == 0 {
		return l, nil
	}
	// Looking for room may free inputs of their stranded readers, so that they can be donated after all.
	earlier, before := e.refusal, e.unstranded
	if l.checkRoom() != nil && e.unstranded != before {
		e.refusal = earlier
		l = f.device.newLaunch(reason, f.outputs, true)
	}
	return l, nil
}

func (f flush) end(err error) {
	d := f.device
	if err == nil {
		d.sendChecks()
	} else {
		d.shelveChecks(f.graph)
		d.engine.strand(f.graph)
	}
	clear(f.graph)
	d.pending, d.aside = f.graph[:0], nil
}

// FlushNow is Flush, and waits for the compiler, so that its refusal is the caller's error.
func (d *Device) FlushNow(reason string, asked ...*Value) error {
	d.engine.backlog.closed = true
	defer func() { d.engine.backlog.closed = false }()
	return d.Flush(reason, asked...)
}

// FlushHeld is Flush, asking for every pending value that has an owner.
func (d *Device) FlushHeld(reason string) error { return d.Flush(reason, d.held()...) }

// held lists the pending values that have owners.
func (d *Device) held() []*Value {
	return slices.DeleteFunc(slices.Clone(d.pending), func(v *Value) bool { return v.owner == nil })
}

// Shelve empties the pending graph and launches nothing. Every value keeps its
// recipe, flagged or not, and is computed only if it is read.
func (d *Device) Shelve() {
	d.engine.noteDroppedChecks()
	d.beginFlush(nil).end(backend.ErrInterrupted)
	_ = d.engine.host.Flushed(d.asList(), backend.ErrInterrupted) // which it only gives back
}

// endEpoch empties the pending graph. It returns the values that are needed, of
// earlier epochs and of this one.
func (d *Device) endEpoch(asked []*Value) (wanted, outputs []*Value) {
	for _, v := range asked {
		v.Want()
		v.output = v.epoch == d.epoch && v.buffer == nil
	}
	pending, wanted := d.pending, d.wanted
	d.epoch++
	d.repeats.Reset()
	d.pending, d.wanted = nil, nil

	var shape uint64
	for _, v := range slices.Backward(pending) {
		v.freeIfUnused()
		shape = ir.SplitMix(shape, uint64(v.prim)<<56^uint64(len(v.Dims))<<48^uint64(v.DType))
	}
	wanted = slices.DeleteFunc(wanted, func(v *Value) bool {
		v.wanted = false
		return v.dead || v.buffer != nil
	})
	if len(d.kept) > maxKept {
		clear(d.kept)
	}
	for _, v := range wanted {
		d.kept[v.place] = struct{}{}
	}
	for i, v := range pending {
		if v.owner == nil {
			continue
		}
		v.place = ir.SplitMix(shape, uint64(i))
		if _, keep := d.kept[v.place]; keep || v.owner.Flagged() || v.output {
			outputs = append(outputs, v)
			v.output = false
		}
	}
	return wanted, outputs
}

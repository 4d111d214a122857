package deferfuse

// A launch has three steps. newLaunch builds the graph and asks the cache for its executable. start
// hands the work to the backend, either at once or later from the backlog. Last, launch gives the
// outputs their buffers. No value changes before that last step, so a refused launch loses nothing.

import (
	"cmp"
	"errors"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/internal/padding"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// A launch is one run of a trace. Starting it is apart from giving its outputs
// their buffers, so that it can wait for its compile while the caller goes on.
type launch struct {
	event.Launch
	device  *Device
	ticket  cache.Ticket[*executable]
	request *compileRequest // if this launch fetches the executable
	x       *executable
	site    *event.Site // of its last op
	sites   uint64
	padded  *padding.Graph
	mesh    *ir.Mesh
	label   origin.Label

	inputs, outputs []*buffer
	scalars         []ir.Number
	// reclaims holds the dead values whose buffers it frees before its first kernel.
	reclaims []*Value
	// trace is dropped if the launch has to wait, since it holds values. program is then made from it.
	trace   *trace
	program event.Program
}

// newLaunch asks for the executable that computes outputs, and returns nil if there are none.
// The last launch of a flush also ends its backups.
func (d *Device) newLaunch(reason string, outputs []*Value, last bool) *launch {
	if len(outputs) == 0 {
		return nil
	}
	e := d.engine
	start, t := e.now(), e.pad(newTrace(outputs, last))
	options := d.options(t.graph, reason)
	key, site := d.key(t.compiled(), options), t.values[len(t.values)-1].site
	l := &launch{
		Launch: event.Launch{Reason: reason, Ops: t.ops, At: site.At, Start: start},
		device: d, ticket: e.cache.Ask(key), scalars: t.scalars, trace: t, site: site, padded: t.padded, mesh: t.mesh, label: e.label(t),
	}
	if !e.unrecorded {
		l.sites = t.sites()
	}
	if l.ticket.First {
		l.request = d.newRequest(t, key, options)
		e.queueCompile(l.ticket, l.request)
	}
	buffers := make([]*buffer, 0, len(t.graph.Outputs)+4)
	for _, node := range t.graph.Outputs {
		buffers = append(buffers, e.newBuffer(t.values[node]))
	}
	for _, v := range t.values {
		if v.buffer != nil {
			buffers = append(buffers, v.buffer)
			v.buffer.noteUse()
		}
	}
	l.outputs = buffers[:len(t.graph.Outputs)]
	l.inputs = buffers[len(t.graph.Outputs):]
	if last && len(d.aside) > 0 {
		l.reclaims = d.reclaimable()
	}
	return l
}

// launch gives the outputs their buffers. If it fails, nothing has changed.
func (l *launch) launch() error {
	if l == nil {
		return nil
	}
	e, t := l.device.engine, l.trace
	if e.beforeLaunch != nil {
		if err := e.beforeLaunch(); err != nil {
			return err
		}
	}
	e.sweepIfGrown()
	if !e.postpone(l) {
		if err := l.checkRoom(); err != nil {
			return err
		}
		if err := l.startNow(); err != nil {
			return err
		}
	}

	for _, node := range t.graph.Donated {
		e.forget(t.values[node].buffer)
		t.values[node].buffer = nil
	}
	for _, b := range l.outputs {
		e.attach(b)
	}
	for _, b := range l.outputs {
		b.value.dropRecipe()
	}
	return nil
}

// resolve waits for the executable.
func (l *launch) resolve() error {
	if l.x != nil {
		return nil
	}
	entry, err := l.ticket.Wait()
	if err != nil {
		return err
	}
	if l.request != nil {
		l.device.engine.noteAnswered(l.request)
	}
	l.x, l.Key = entry.Value, entry.ID
	if l.padded != nil {
		err = l.link()
	}
	l.Kernels = len(l.x.Kernels)
	return err
}

// checkRoom waits for the executable, and makes room in HBM if it must. Its error names the op
// for which there is none.
func (l *launch) checkRoom() error {
	if l == nil {
		return nil
	}
	if err := cmp.Or(l.device.engine.CatchUp(), l.resolve()); err != nil {
		return err
	}
	if !l.device.hasRoom(l.mesh, l.x.Peak-freedOnEach(l.reclaims, l.mesh)) {
		return l.refuse()
	}
	return nil
}

// startNow is start, with an error that names the op for which the host has no room.
func (l *launch) startNow() error {
	d, x := l.device, l.x
	made := func(kernel int) *Value {
		nodes := x.Kernels[kernel].Nodes
		return l.trace.values[nodes[len(nodes)-1]]
	}
	err := d.engine.allocateWithRetry(l.start)
	if failed := (*backend.KernelError)(nil); err != nil && errors.As(err, &failed) {
		err = d.explainHostError(made(failed.Kernel), failed.Err)
	}
	return err
}

// start hands the launch to the backend, and logs it. If it fails, nothing has changed.
func (l *launch) start() error {
	d, x := l.device, l.x
	inputs := make([]backend.Buffer, len(l.inputs))
	for i, b := range l.inputs {
		inputs[i] = b.memory
		if b.lost != nil {
			return b.lost
		}
	}
	if tracker := d.backend().Capabilities().Tracker; tracker != nil {
		l.label.Nodes = x.unrolledFrom
		tracker.Label(&l.label)
	}
	results, cause, err := l.run(inputs)
	if err != nil {
		return err
	}
	if x.Analysis != nil {
		d.engine.log.NoteCompilerPeak(d.fullest(l.mesh).ledger.Live() + x.Analysis.Growth())
	}
	if noter, ok := x.program.(backend.Noter); ok {
		for _, note := range noter.Notes() {
			d.engine.host.Warn(note)
		}
	}
	l.reclaim()
	for _, each := range d.chargedDevices(l.mesh) {
		each.ledger.Step(x.Peak, cause)
	}
	for i, b := range l.inputs {
		b.touchNow()
		b.until = x.Until[i]
	}
	for i, b := range l.outputs {
		b.memory, b.account.Size, b.key, b.node = results[i], x.Sizes[x.Outputs[i]], l.Key, x.Outputs[i]
	}
	return nil
}

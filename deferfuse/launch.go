package deferfuse

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/internal/padding"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/ir"
)

// A launch is one run of a trace. Starting it is apart from giving its outputs
// their buffers, so that it can wait for its compile while the caller goes on.
type launch struct {
	event.Launch
	device  *Device
	ticket  cache.Ticket[*executable]
	request *request // if this launch fetches the executable
	x       *executable
	site    *event.Site // of its last op
	sites   uint64
	padded  *padding.Graph
	mesh    *ir.Mesh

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
	key, site := d.key(t.compiled()), t.values[len(t.values)-1].site
	l := &launch{
		Launch: event.Launch{Reason: reason, Ops: t.ops, At: site.At, Start: start},
		device: d, ticket: e.cache.Ask(key), scalars: t.scalars, trace: t, site: site, padded: t.padded, mesh: t.mesh,
	}
	if !e.unrecorded {
		l.sites = t.sites()
	}
	if l.ticket.First {
		l.request = d.newRequest(t, key)
		e.compileInTurn(l.ticket, l.request)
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
		l.device.engine.answered(l.request)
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
	err := d.engine.retrying(l.start)
	if failed := (*backend.KernelError)(nil); err != nil && errors.As(err, &failed) {
		err = d.explain(made(failed.Kernel), failed.Err)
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
	results, cause, err := l.run(inputs)
	if err != nil {
		return err
	}
	l.reclaim()
	for _, each := range d.reach(l.mesh) {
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

// Write makes a value from bytes that fill provides, on a mesh if it has a sharding. The caller must hold it.
func (d *Device) Write(site *event.Site, t ir.Type, s *ir.Sharding, fill func([]byte)) (*Value, error) {
	return d.make(site, t, s, func(b backend.Backend) (backend.Buffer, error) { return write(b, t, s, fill) })
}

// A filler gives a value its memory.
type filler func(backend.Backend) (backend.Buffer, error)

func (d *Device) make(site *event.Site, t ir.Type, s *ir.Sharding, fill filler) (*Value, error) {
	v := &Value{Type: t, Device: d, Sharding: s, site: site}
	earlier := d.engine.refusal
	err := d.transfer(v, fill)
	if err == nil || errors.Is(err, backend.ErrInterrupted) {
		return v, err
	}
	// Pending work may be all that holds earlier transfers. Launch what is flagged,
	// and if that is not enough, everything that is held.
	for _, asked := range [][]*Value{nil, d.held()} {
		asked = slices.DeleteFunc(asked, (*Value).Dead)
		if flushed := d.Flush(reasonPressure, asked...); flushed != nil {
			return v, flushed
		}
		err = d.transfer(v, fill)
		if err == nil || errors.Is(err, backend.ErrInterrupted) {
			d.engine.refusal = earlier
			break
		}
	}
	return v, err
}

func (d *Device) transfer(v *Value, fill filler) error {
	e := d.engine
	start, size, mesh := e.now(), e.chip.Size(v.Local()), meshOf(v.Sharding)
	e.sweepIfGrown()
	if !e.leavesRoom(size) || mesh != nil || d.index > 0 {
		if err := e.CatchUp(); err != nil {
			return err
		}
	}
	if !d.hasRoom(mesh, size) {
		full := d.fullest(mesh)
		return full.outOfHBM(event.Buffer{Type: v.Local(), Padded: size, Site: v.site}, full.free(), full.live())
	}
	b := e.newBuffer(v)
	err := e.retrying(func() (err error) {
		b.memory, err = fill(b.backend)
		return err
	})
	if err != nil {
		return d.explain(v, err)
	}
	b.account.Size = size
	end := e.now()
	b.inTurn(size, func(b *buffer) { b.logTransfer(start, end) })
	e.attach(b)
	return nil
}

// Read computes a held value and queues a call of use with its bytes. The caller
// declares how many bytes it will take to hold them.
func (v *Value) Read(reason string, copied int64, use func([]byte)) backend.Future {
	d := v.Device
	if v.buffer == nil {
		if err := d.Flush(reason, v); err != nil {
			return backend.Finished(err)
		}
	}
	start := d.engine.now()
	if err := d.engine.CatchUp(); err != nil || v.buffer.lost != nil {
		return backend.Finished(cmp.Or(err, v.buffer.lost))
	}
	if p, ok := v.buffer.memory.(*backend.Pieces); ok && !p.Complete() { // other hosts have the rest
		whole := d.Record(v.site, ir.Reshard, v.Type, 0, d.engine.Target(nil), v)
		whole.Hold(new(Owner))
		defer whole.Drop()
		return whole.Read(reason, copied, use)
	}
	v.buffer.touch()
	d.engine.resendChecks()
	return d.engine.checked(d.engine.logWait(reason, v.site, start, backend.Read(d.backend(), v.buffer.memory, copied, use)))
}

// Reserve computes a held value now if there may be no room for it later, so
// that the error comes before a variable gives up its old value for this one.
func (v *Value) Reserve() error {
	d, e := v.Device, v.Device.engine
	fits := func() bool {
		ahead := e.backlog.bytes
		return (d.ledger == nil || ahead+e.chip.Size(v.Local()) <= d.free()) && hostFactor*ahead+v.Local().Bytes() <= e.host.Free()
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

func (d *Device) free() int64 { return d.engine.chip.Capacity - d.ledger.Live() }

// hasRoom reports whether n more bytes fit in HBM, or on each device of a mesh, if need be once garbage is gone.
func (d *Device) hasRoom(m *ir.Mesh, n int64) bool {
	if d.ledger != nil && n > d.fullest(m).free() {
		d.engine.sweep()
	}
	return d.ledger == nil || n <= d.fullest(m).free()
}

// retrying calls allocate again after another goroutine's interrupt, and once after a sweep if
// the host had no room.
func (e *Engine) retrying(allocate func() error) error {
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

package deferfuse

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// Values enter and leave a device here: from the host, from another device, and back to the host.
// A transfer that lacks room first launches pending work, which may be all that holds its inputs.

// Write makes a value from bytes that fill provides, on a mesh if it has a sharding. The caller must hold it.
func (d *Device) Write(site *event.Site, t ir.Type, s *ir.Sharding, fill func([]byte)) (*Value, error) {
	v, err := d.newValue(site, t, s, func(b backend.Backend) (backend.Buffer, error) { return writeTo(b, t, s, fill) })
	if err == nil && t.DType.IsFloat() {
		sent := d.engine.NewOrigin(origin.Data, site)
		v.SetOrigins(origin.Uniform(origin.Sources{sent, sent, sent}))
	}
	return v, err
}

// BeforeWrite returns what a Write of a type would now wait for on the device, or nil. The host
// should wait for that outside its lock, and may then ask again.
func (d *Device) BeforeWrite(t ir.Type) backend.Future {
	if queue := d.backend().Capabilities().Queue; queue != nil {
		return queue.BeforeWrite(t.Bytes())
	}
	return nil
}

// A filler gives a value its memory.
type filler func(backend.Backend) (backend.Buffer, error)

func (d *Device) newValue(site *event.Site, t ir.Type, s *ir.Sharding, fill filler) (*Value, error) {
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
		return full.outOfHBM(event.Buffer{Type: v.Local(), Padded: size, Site: v.site}, full.freeBytes(), full.liveBuffers())
	}
	b := e.newBuffer(v)
	err := e.allocateWithRetry(func() (err error) {
		b.memory, err = fill(b.backend)
		return err
	})
	if err != nil {
		return d.explainHostError(v, err)
	}
	b.account.Size = size
	end := e.now()
	b.afterBacklog(size, func(b *buffer) { b.logTransfer(start, end) })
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
	v.buffer.logNeed(reason)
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

// A Source is what one device has of a value that is held.
type Source struct {
	*Value
	// At is that device's coordinates, if the value is on a mesh.
	At []int
}

// Assemble makes a value of copies, which do not wait if the backend has a Copier. Find gives the
// source of the piece at some coordinates; without a sharding there is one. The caller must hold it.
func (d *Device) Assemble(site *event.Site, t ir.Type, s *ir.Sharding, sources []*Value, find func(at []int) Source) (*Value, error) {
	for _, from := range sources {
		if from.buffer == nil {
			if err := from.Device.Flush(reasonCopy, from); err != nil {
				return nil, err
			}
		}
		from.buffer.logNeed(reasonCopy)
	}
	if err := d.engine.CatchUp(); err != nil {
		return nil, err
	}
	v, err := d.newValue(site, t, s, func(b backend.Backend) (backend.Buffer, error) {
		if b.Capabilities().ShapesOnly {
			return b.Write(t, nil)
		} else if s == nil {
			return find(nil).copyTo(b, t)
		}
		p, owners := backend.Layout(b, t, s)
		for i, owner := range owners {
			_, shard := s.Shard(t, p.At[i])
			piece, err := find(p.At[i]).copyTo(owner, shard)
			if err != nil {
				p.Free()
				return nil, err
			}
			p.Of = append(p.Of, piece)
		}
		return p, nil
	})
	for _, from := range sources { // a Tracker's Copier passes on what it knows itself
		v.origins = origin.Merged(v.origins, from.origins)
	}
	return v, err
}

func (s Source) copyTo(to backend.Backend, t ir.Type) (backend.Buffer, error) {
	b := s.buffer
	b.touch()
	if b.lost != nil {
		return nil, b.lost
	}
	memory := b.memory
	if p, ok := memory.(*backend.Pieces); ok {
		memory = p.Find(s.At)
		if memory == nil {
			return nil, fmt.Errorf("that shard of %v is on another host", s.Type)
		} else if !p.Sharding.Equal(b.sharding) && !b.sharding.FirstTerm(s.At) {
			// The backend keeps a partial sum added up, so the other terms are 0.
			return to.Write(t, func(dst []byte) { clear(dst) })
		}
	}
	if copier := to.Capabilities().Copier; copier != nil && b.backend.Name() == to.Name() {
		return copier.Copy(memory)
	}
	var staged []byte
	if err := b.backend.Read(memory, t.Bytes(), func(data []byte) { staged = slices.Clone(data) })(); err != nil {
		return nil, err
	}
	return to.Write(t, func(dst []byte) { copy(dst, staged) })
}

// writeTo is backend.Write, which on a backend without values costs the same for any number of devices.
func writeTo(b backend.Backend, t ir.Type, s *ir.Sharding, fill func([]byte)) (backend.Buffer, error) {
	if b.Capabilities().ShapesOnly {
		s = nil
	}
	return backend.Write(b, t, s, fill)
}

// LogCollective enters in the log an exchange among processes, whose data another transport has moved. It is
// priced as the change from one sharding of a type to another, and reports call it by its kind.
func (e *Engine) LogCollective(site *event.Site, kind string, t ir.Type, from, to *ir.Sharding) error {
	if err := e.CatchUp(); err != nil || e.unrecorded {
		return err
	}
	e.noteActivity()
	key := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, kind, t, from.Mesh, from, to)))
	timer, _ := e.log.Timer(key, site.Hash(), false, func() event.Program {
		graph := &ir.Graph{
			Nodes:   []ir.Node{{Prim: ir.Param, Type: t, Sharding: from}, {Prim: ir.Reshard, Type: t, Args: []int{0}, Sharding: to}},
			Outputs: []int{1},
		}
		local := graph.OnOneDevice()
		local.Nodes[1].Collective.Kind = kind
		x := fusion.Compile(local)
		return event.Program{
			First: event.Launch{Key: key, Reason: "collective", Ops: 1, Kernels: 1, At: site.At},
			Graph: graph, Executable: x, Plan: event.NewPlan(x, e.chip.Size), Sites: []*event.Site{nil, site}, Names: []string{"", ""},
		}
	})
	e.log.AddCollective(timer)
	return nil
}

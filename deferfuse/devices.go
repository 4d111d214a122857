package deferfuse

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

func (e *Engine) newTPU(index int) *Device {
	return &Device{name: fmt.Sprint("tpu:", index), index: index, engine: e, ledger: new(hbm.Ledger), kept: map[uint64]struct{}{}}
}

// TPU returns the first TPU.
func (e *Engine) TPU() *Device { return e.tpu }

// CPU returns the host's device.
func (e *Engine) CPU() *Device { return e.cpu }

// Devices lists the TPUs that can be named, and then the CPU. The caller must not change the list.
func (e *Engine) Devices() []*Device { return e.devices }

// DeviceCount counts the TPUs, with those that cannot be named.
func (e *Engine) DeviceCount() int { return e.deviceCount }

// TPUs lists the devices that have ledgers, in order. The first is TPU.
func (e *Engine) TPUs() []*Device { return e.devices[:len(e.devices)-1] }

// SetDevices changes how many TPUs there are, and how many of them can be named. It fails if
// that would lose a value.
func (e *Engine) SetDevices(count, named int) error {
	if count < e.deviceCount || named < len(e.TPUs()) {
		e.sweep()
	}
	for _, b := range e.buffers {
		if b.device.index >= named || b.sharding != nil && (len(b.sharding.Mesh.Devices) > count || len(b.others) >= named) {
			return fmt.Errorf("%v, made at %v, is on a device that would go", b.whole, b.site.At)
		}
	}
	tpus := slices.Clone(e.TPUs())
	for _, d := range tpus[min(named, len(tpus)):] {
		d.gone = true
	}
	for len(tpus) < named {
		tpus = append(tpus, e.newTPU(len(tpus)))
	}
	e.devices = append(tpus[:named], e.cpu)
	e.deviceCount = count
	return nil
}

// reach lists the devices whose HBM a value or a launch takes, given its mesh or nil.
func (d *Device) reach(m *ir.Mesh) []*Device {
	switch tpus := d.engine.TPUs(); {
	case d.ledger == nil:
		return nil
	case m == nil:
		return tpus[d.index:][:1]
	default:
		return tpus[:min(len(m.Devices), len(tpus))]
	}
}

// fullest returns the one of them that has least room, or d if it is the host.
func (d *Device) fullest(m *ir.Mesh) *Device {
	if m == nil {
		return d
	}
	return slices.MinFunc(d.reach(m), func(a, b *Device) int { return cmp.Compare(a.free(), b.free()) })
}

func meshOf(s *ir.Sharding) *ir.Mesh {
	if s == nil {
		return nil
	}
	return s.Mesh
}

// accounts gives each ledger that charges for b, and its account there.
func (b *buffer) accounts(yield func(*hbm.Ledger, *hbm.Account) bool) {
	if b.device.ledger == nil || !yield(b.device.ledger, &b.account) {
		return
	}
	for i := range b.others {
		if !yield(b.device.engine.devices[i+1].ledger, &b.others[i]) {
			return
		}
	}
}

// A Source is what one device has of a value that is held.
type Source struct {
	*Value
	// At is that device's coordinates, if the value is on a mesh.
	At []int
}

// Assemble makes a value of copies, which a plugin makes from device to device. Find gives the
// source of the piece at some coordinates; without a sharding there is one. The caller must hold it.
func (d *Device) Assemble(site *event.Site, t ir.Type, s *ir.Sharding, sources []*Value, find func(at []int) Source) (*Value, error) {
	for _, from := range sources {
		if from.buffer == nil {
			if err := from.Device.Flush(reasonCopy, from); err != nil {
				return nil, err
			}
		}
	}
	if err := d.engine.CatchUp(); err != nil {
		return nil, err
	}
	return d.make(site, t, s, func(b backend.Backend) (backend.Buffer, error) {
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
	if multi := to.Capabilities().MultiDevice; multi != nil && b.backend.Name() == to.Name() {
		return multi.Copy(memory)
	}
	var staged []byte
	if err := b.backend.Read(memory, t.Bytes(), func(data []byte) { staged = slices.Clone(data) })(); err != nil {
		return nil, err
	}
	return to.Write(t, func(dst []byte) { copy(dst, staged) })
}

// write is backend.Write, which on a backend without values costs the same for any number of devices.
func write(b backend.Backend, t ir.Type, s *ir.Sharding, fill func([]byte)) (backend.Buffer, error) {
	if b.Capabilities().ShapesOnly {
		s = nil
	}
	return backend.Write(b, t, s, fill)
}

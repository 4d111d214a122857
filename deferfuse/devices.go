package deferfuse

import (
	"cmp"
	"fmt"
	"slices"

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

// chargedDevices lists the devices whose HBM a value or a launch takes, given its mesh or nil.
func (d *Device) chargedDevices(m *ir.Mesh) []*Device {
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
	return slices.MinFunc(d.chargedDevices(m), func(a, b *Device) int { return cmp.Compare(a.freeBytes(), b.freeBytes()) })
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

package dispatch

import (
	"cmp"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/registry"
)

// backends is the part of a runtime that interrupts reach without the lock.
type backends struct {
	*registry.Set
	// stopsAll is set from a call of the function Interrupt until the next BeginCell.
	stopsAll atomic.Bool
}

// setBackend moves the live tensors to a backend. Real hardware also decides the chip and the devices.
func (rt *runtime) setBackend(name, devices string) error {
	count, err := parseDevices(devices)
	if err != nil {
		return err
	}
	b, warning, err := rt.backends.Open(name, count)
	if warning != "" {
		rt.warnOnce("backend", "%s", warning)
	}
	if err != nil {
		return err
	}
	hardware := b.Capabilities().Hardware
	if hardware == nil {
		return rt.moveTo(b, count, count)
	}
	chip := cmp.Or(hardware.Chip, rt.chosen["chip"])
	if err := rt.setChip(chip, rt.chosen["capacity"]); err != nil {
		return err
	}
	rt.chosen["chip"] = chip
	return rt.moveTo(b, hardware.Devices, len(hardware.Own))
}

// moveTo changes the backend, and the number of devices in all and in this process.
func (rt *runtime) moveTo(b backend.Backend, count, own int) error {
	e := rt.engine
	if own > maxNamed {
		own = 1
	}
	was, named := e.DeviceCount(), len(e.TPUs())
	if err := e.SetDevices(count, own); err != nil {
		return err
	}
	err := e.SetBackend(b)
	if err != nil {
		_ = e.SetDevices(was, named) // which held every value before
	}
	return err
}

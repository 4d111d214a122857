package dispatch

// This file applies the settings that say what the devices are: the chip, its memory, the backend and the count.

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/registry"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/units"
)

// MaxDevices is past the largest slice that there is.
const MaxDevices = 1 << 16

func chipNames() (names []string) {
	for _, c := range hbm.Chips {
		names = append(names, c.Name)
	}
	return names
}

func (l *Locked) setChip(name string) error     { return l.useChip(name, l.chosen["capacity"]) }
func (l *Locked) setCapacity(size string) error { return l.useChip(l.chosen["chip"], size) }

func (l *Locked) useChip(name, capacity string) (err error) {
	chip := hbm.Chips[slices.Index(chipNames(), name)]
	if cmp.Or(capacity, auto) != auto {
		if chip.Capacity, err = units.ParseBytes(capacity); err != nil {
			return err
		}
	}
	if need, ok := l.Engine.SetChip(chip); !ok {
		return fmt.Errorf("the live tensors need %s of HBM, and that would leave %s", units.Bytes(need), units.Bytes(chip.Capacity))
	}
	return nil
}

func (l *Locked) setHostMemory(size string) error {
	budget := hostmem.DefaultBudget()
	if size != auto {
		var err error
		if budget, err = units.ParseBytes(size); err != nil {
			return err
		}
	}
	l.rt.backends.HostMemory().Budget = budget
	return nil
}

func (l *Locked) setBackend(name string) error {
	return l.useBackend(name, cmp.Or(l.chosen["devices"], "1"))
}

func (l *Locked) setDevices(count string) error {
	if count == cmp.Or(l.chosen["devices"], "1") {
		return nil
	}
	return l.useBackend(l.chosen["backend"], count)
}

// useBackend moves the live tensors to a backend. Real hardware also decides the chip and the devices.
func (l *Locked) useBackend(name, devices string) error {
	count, err := strconv.Atoi(devices)
	if err != nil || count < 1 || count > MaxDevices {
		return fmt.Errorf("%.40q is not a number of devices; choose from 1 to %d", devices, MaxDevices)
	}
	b, warning, err := l.rt.backends.Open(name, count)
	if warning != "" {
		l.WarnOnce("backend", "%s", warning)
	}
	if err != nil {
		return err
	}
	hardware := b.Capabilities().Hardware
	if hardware == nil {
		return l.moveTo(b, count, count)
	}
	chip := cmp.Or(hardware.Chip, l.chosen["chip"])
	if err := l.setChip(chip); err != nil {
		return err
	}
	l.chosen["chip"] = chip
	return l.moveTo(b, hardware.Devices, len(hardware.Own))
}

// moveTo changes the backend, and the number of devices in all and in this process.
func (l *Locked) moveTo(b backend.Backend, count, own int) error {
	e := l.Engine
	if own > registry.MaxEmulated { // too many for a ledger each, so the first stands for all
		own = 1
	}
	formerCount, formerOwn := e.DeviceCount(), len(e.TPUs())
	if err := e.SetDevices(count, own); err != nil {
		return err
	}
	err := e.SetBackend(b)
	if err != nil {
		_ = e.SetDevices(formerCount, formerOwn) // which held every value before
	}
	return err
}

// Backends returns those that the runtime has opened.
func (l *Locked) Backends() *registry.Set { return l.rt.backends }

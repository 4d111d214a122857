package dispatch

// This file applies the settings that say what the devices are: the chip, its memory, the backend and the count.
//
// A backend whose devices are slow to open, or may be busy, starts as a stand-in. The first call that
// needs a TPU opens it. So a session always starts, and a TPU that cannot be had is an error at a line.

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/registry"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/units"
)

// MaxDevices is past the largest slice that there is.
const MaxDevices = 1 << 16

func chipNames(chips []hbm.Chip) (names []string) {
	for _, c := range chips {
		names = append(names, c.Name)
	}
	return names
}

func (l *Locked) hardware() *backend.Hardware { return l.Engine.Backend().Capabilities().Hardware }

func (l *Locked) setChip(name string) error {
	if l.chosen["topology"] == auto { // which follows the chip
		if err := l.useBackendIfChanged("chip", name); err != nil {
			return err
		}
	}
	return l.useChip(name, l.chosen["capacity"], l.hardware())
}

func (l *Locked) setCapacity(size string) error {
	return l.useChip(l.chosen["chip"], size, l.hardware())
}

// useChip takes the capacity from the hardware, which may be nil, unless that is known to be another chip.
func (l *Locked) useChip(name, capacity string, hardware *backend.Hardware) (err error) {
	chip := hbm.Named(name)
	switch {
	case cmp.Or(capacity, auto) != auto:
		if chip.Capacity, err = units.ParseBytes(capacity); err != nil {
			return err
		}
	case hardware != nil && hardware.Capacity > 0 && cmp.Or(hardware.Chip, name) == name:
		chip.Capacity, chip.Measured = hardware.Capacity, true
	}
	if chip == l.Engine.Chip() {
		return nil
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

func (l *Locked) setTPU(chip string) error {
	if _, err := backend.ParseTPU(chip); err != nil {
		return err
	}
	return l.useBackendIfChanged("tpu", chip)
}

func (l *Locked) setTopology(name string) error {
	if name != noTopology && name != auto {
		if _, _, err := hbm.ParseTopology(name); err != nil {
			return err
		}
	}
	return l.useBackendIfChanged("topology", name)
}

func (l *Locked) setBackend(name string) error { return l.useBackend("backend", name) }

func (l *Locked) setDevices(count string) error {
	if count == "1" && l.chosen["devices"] == "" {
		return nil
	}
	return l.useBackendIfChanged("devices", count)
}

// useBackendIfChanged does nothing while the runtime is starting, until the backend's own turn has come.
func (l *Locked) useBackendIfChanged(setting, value string) error {
	if l.chosen["backend"] == "" || l.chosen[setting] == value {
		return nil
	}
	return l.useBackend(setting, value)
}

// requestOf says which devices some settings ask for.
func requestOf(settings map[string]string) (r backend.Request, err error) {
	devices := cmp.Or(settings["devices"], "1")
	r.Devices, err = strconv.Atoi(devices)
	if err != nil || r.Devices < 1 || r.Devices > MaxDevices {
		return r, fmt.Errorf("%.40q is not a number of devices; choose from 1 to %d", devices, MaxDevices)
	}
	if r.TPU, err = backend.ParseTPU(settings["tpu"]); err != nil {
		return r, err
	}
	switch topology := settings["topology"]; topology {
	case noTopology:
	case auto:
		chip := hbm.Named(settings["chip"])
		r.Topology = chip.TopologyName(chip.Slice(max(r.Devices, chip.FewestDevices())))
	default:
		r.Topology = topology
	}
	return r, nil
}

// useBackend moves the live tensors to the backend that the settings give, once one of them has a
// new value. Until a runtime has had a backend with open devices, it leaves them closed.
func (l *Locked) useBackend(setting, value string) error {
	settings := maps.Clone(l.chosen)
	settings[setting] = value
	request, err := requestOf(settings)
	if err != nil {
		return err
	}
	b, warning, err := l.rt.backends.Open(settings["backend"], request)
	if warning != "" {
		l.WarnOnce("backend", "%s", warning)
	}
	if err != nil {
		return err
	}
	isStarting := l.chosen["backend"] == ""
	if b.Capabilities().Opener != nil && !isStarting && l.standIn == nil {
		if b, err = l.waitUntilOpen(b); err != nil {
			return err
		}
	}
	return l.adopt(b, request.Devices)
}

// adopt makes a backend the runtime's. Real hardware decides the chip and the devices.
func (l *Locked) adopt(b backend.Backend, devices int) error {
	can, chip, own := b.Capabilities(), l.chosen["chip"], devices
	switch {
	case can.Hardware != nil:
		chip, devices, own = cmp.Or(can.Hardware.Chip, chip), can.Hardware.Devices, len(can.Hardware.Own)
	case can.Opener != nil:
		chip = cmp.Or(can.Opener.ExpectedChip(), chip)
	}
	former := l.Engine.Chip()
	if err := l.useChip(chip, l.chosen["capacity"], can.Hardware); err != nil {
		return err
	}
	if err := l.moveTo(b, devices, own); err != nil {
		l.Engine.SetChip(former) // which held every value before
		return err
	}
	l.chosen["chip"], l.standIn = chip, nil
	if can.Opener != nil {
		l.standIn = b
	}
	if h := can.Hardware; h != nil && h.Platform == "tpu" && h.Chip == "" {
		l.WarnOnce("chip", "gotpu has no figures for the %q, so times and padding are modelled as on a %s; %%chip chooses another", h.DeviceKind, chip)
	}
	return nil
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

// remarkAfter is how long a device may take to open before the user is told what they are waiting for.
const remarkAfter = 5 * time.Second

// OpenDevices opens the backend's on behalf of a call, unless that has been done.
func OpenDevices(op string) { With(op, (*Locked).OpenDevices) }

// OpenDevices opens the backend's, unless that has been done. It may let go of the lock.
func (l *Locked) OpenDevices() {
	for l.standIn != nil {
		waitedFor := l.standIn
		opened, err := l.waitUntilOpen(waitedFor)
		if l.standIn == waitedFor { // or else another goroutine has opened it, or chosen another
			fault.Must(err)
			fault.Must(l.adopt(opened, l.Engine.DeviceCount()))
		}
	}
}

func (l *Locked) waitUntilOpen(standIn backend.Backend) (backend.Backend, error) {
	opener := standIn.Capabilities().Opener
	remark := time.AfterFunc(remarkAfter, func() {
		l.warn("still waiting for the " + standIn.Name() + " backend's device to open. On a slice of several hosts, all of them must run the program")
	})
	defer remark.Stop()
	err := l.waitFor(func() backend.Future {
		if opener.Opened() != nil {
			return backend.Finished(nil)
		}
		if l.Interrupted() {
			return backend.Finished(backend.ErrInterrupted)
		}
		return opener.Open()
	})
	if err != nil {
		return nil, err
	}
	return l.rt.backends.Keep(opener.Opened()), nil
}

// ProfileDevice starts the backend's own profiler, and returns nil if it has none. Stop must be called
// once. It gives the logs the kernels' times, and returns the trace as an XSpace proto.
func ProfileDevice() (stop func() ([]byte, error), err error) {
	rt := Current()
	var end func() backend.Trace
	err = Try(func() {
		rt.with("", func(l *Locked) {
			l.OpenDevices()
			if profiler := l.Engine.Backend().Capabilities().Profiler; profiler != nil {
				var failed error
				end, failed = profiler.StartProfile()
				fault.Must(failed)
			}
		})
	})
	if end == nil {
		return nil, err
	}
	return func() ([]byte, error) {
		var collect backend.Trace
		rt.Lock(func(*Locked) { collect = end() })
		return collect()
	}, nil
}

package dispatch

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/dry"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/backend/xla"
)

// backends are those of a runtime that hold values. Interrupts reach them without the lock.
type backends struct {
	emulated *emulated.Backend
	// xla is nil until it is first chosen.
	xla atomic.Pointer[xla.Backend]
	// opened has one for each number of devices that has been asked of it.
	opened map[int]*xla.Backend
	// stopsAll is set from a call of the function Interrupt until the next BeginCell.
	stopsAll atomic.Bool
}

func (b *backends) Interrupt() {
	b.emulated.Interrupt()
	if x := b.xla.Load(); x != nil {
		x.Interrupt()
	}
}

func (b *backends) Resume() bool {
	if x := b.xla.Load(); x != nil {
		x.Resume()
	}
	return b.emulated.Resume()
}

// setBackend never falls back. If the plugin that it means to use does not work, that is an error.
func (rt *runtime) setBackend(name, devices string) error {
	count, err := parseDevices(devices)
	if err != nil {
		return err
	}
	var plugin string
	switch name {
	case "dry":
		return rt.moveTo(dry.Backend{}, count, count)
	case "xla":
		if plugin, err = xla.Find().Explicit(); err != nil {
			return err
		}
	case auto:
		signs, why := xla.Find(), ""
		if plugin, why = signs.Automatic(); plugin == "" && signs.HasTPU() {
			rt.warnOnce("emulated", "the TPU is emulated: %s", why)
		}
	}
	if count > maxNamed && (plugin == "" || !xla.Find().HasTPU()) {
		return fmt.Errorf("at most %d devices can hold values here, and not %d; the backend \"dry\" models any number", maxNamed, count)
	}
	if plugin == "" {
		return rt.moveTo(rt.emulated, count, count)
	}
	x := rt.opened[count]
	if x == nil {
		if x, err = xla.Open(plugin, count); err != nil {
			return fmt.Errorf("%w; the backend \"emulated\" needs none", err)
		}
		rt.opened[count] = x
	}
	chip := cmp.Or(x.Chip(), rt.chosen["chip"])
	if err = rt.setChip(chip, rt.chosen["capacity"]); err == nil {
		rt.chosen["chip"], err = chip, rt.moveTo(x, x.Devices(), len(x.Own()))
	}
	if err == nil {
		rt.xla.Store(x)
	}
	return err
}

// moveTo changes the backend, and the number of devices in all and in this process.
func (rt *runtime) moveTo(b backend.Backend, count, own int) error {
	e := rt.engine
	if own > maxNamed {
		own = 1
	}
	was, named := e.Count, len(e.TPUs())
	if err := e.SetDevices(count, own); err != nil {
		return err
	}
	err := e.SetBackend(b)
	if err != nil {
		_ = e.SetDevices(was, named) // which held every value before
	}
	return err
}

// Progress implements backend.Peeker, as do Pin and Bytes. Each backend passes over the other's buffers.
func (b *backends) Progress() func(backend.Buffer) backend.Progress {
	all := []func(backend.Buffer) backend.Progress{b.emulated.Progress()}
	if x := b.xla.Load(); x != nil {
		all = append(all, x.Progress())
	}
	return func(of backend.Buffer) (least backend.Progress) {
		for _, piece := range backend.Each(of) {
			for _, progress := range all {
				least = max(least, progress(piece))
			}
		}
		return least
	}
}

func (b *backends) Pin(of backend.Buffer) (pinned bool) {
	for _, piece := range backend.Each(of) {
		pinned = b.emulated.Pin(piece) || b.xla.Load().Pin(piece)
	}
	return pinned
}

func (b *backends) Bytes(of backend.Buffer) []byte {
	if p, ok := of.(*backend.Pieces); ok && p.Complete() {
		return p.Bytes(b.Bytes)
	} else if ok {
		return nil
	}
	if b.xla.Load().Holds(of) {
		return b.xla.Load().Bytes(of)
	}
	return b.emulated.Bytes(of)
}

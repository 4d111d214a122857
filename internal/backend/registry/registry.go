// Package registry has the table of backends, and opens them for a runtime. It is the only
// package of the runtime that imports a concrete backend.
package registry

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/dry"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/backend/xla"
	"github.com/gotpu/gotpu/internal/hostmem"
)

// table has a row for each backend. The first is the runtime's own emulator, which also runs
// the work of device cpu.
func table(host *emulated.Backend) []backend.Driver {
	return []backend.Driver{
		{Name: emulated.Name, Open: func(backend.Request) (backend.Backend, error) { return host, nil }},
		{Name: xla.Name, Open: xla.Reserve, Detect: xla.Detect, Topologies: true},
		{Name: dry.Name, Open: dry.Open, AnyDevices: true},
	}
}

// Auto asks for the backend whose accelerator this machine has, or else for the emulator.
const Auto = "auto"

// MaxEmulated is the most devices that can hold values without an accelerator for each.
const MaxEmulated = 64

// Names lists Auto and then the backends of the table.
func Names() []string { return names(table(nil)) }

func names(drivers []backend.Driver) []string {
	all := []string{Auto}
	for _, d := range drivers {
		all = append(all, d.Name)
	}
	return all
}

// A Set is the backends of one runtime. A buffer can outlive a change of backend, so a Set keeps
// all that it has opened, and acts on them together. Unless a method says otherwise, the caller
// must hold the lock under which it uses the backends.
type Set struct {
	host    *emulated.Backend
	drivers []backend.Driver
	opened  map[choice]backend.Backend
	// guests lists the opened backends other than host. It is replaced, never changed.
	guests atomic.Pointer[[]backend.Backend]
}

type choice struct {
	name string
	backend.Request
}

// New returns a Set that can open the backends of the table, and any extra ones.
func New(extra ...backend.Driver) *Set {
	s := &Set{host: emulated.New(), opened: map[choice]backend.Backend{}}
	s.drivers = append(table(s.host), extra...)
	s.guests.Store(new([]backend.Backend))
	return s
}

// Names lists what Open takes.
func (s *Set) Names() []string { return names(s.drivers) }

// Host returns the emulator.
func (s *Set) Host() backend.Backend { return s.host }

// HostMemory returns the pool behind the emulator's buffers.
func (s *Set) HostMemory() *hostmem.Pool { return &s.host.Memory }

// TrimIfIdle gives the emulator's unused memory back to the system, unless that would mean waiting.
func (s *Set) TrimIfIdle() { s.host.TrimIfIdle() }

// Open returns the backend of a name. It never falls back: if the backend that it means to use
// does not work, that is an error. If Auto passes over an accelerator, the warning says why.
func (s *Set) Open(name string, r backend.Request) (b backend.Backend, warning string, err error) {
	if name == Auto {
		name, warning = s.detect(r)
	}
	row := slices.IndexFunc(s.drivers, func(d backend.Driver) bool { return d.Name == name })
	if row < 0 {
		return nil, warning, fmt.Errorf("there is no backend %q", name)
	}
	driver := s.drivers[row]
	modelled := driver.AnyDevices || driver.Topologies && r.Topology != ""
	if r.Devices > MaxEmulated && !modelled && !hasAccelerator(driver) {
		return nil, warning, fmt.Errorf("at most %d devices can hold values here, and not %d; the backend %q models any number", MaxEmulated, r.Devices, dry.Name)
	}
	asked := choice{name: name, Request: r}
	b = s.opened[asked]
	if b != nil {
		return b, warning, nil
	}
	if b, err = driver.Open(r); err != nil {
		return nil, warning, err
	}
	s.opened[asked] = b
	return s.Keep(b), warning, nil
}

// Keep adds a backend that an Opener has opened, and returns it.
func (s *Set) Keep(b backend.Backend) backend.Backend {
	if guests := *s.guests.Load(); b != s.Host() && !slices.Contains(guests, b) {
		s.guests.Store(new(append(slices.Clone(guests), b)))
	}
	return b
}

func (s *Set) detect(r backend.Request) (name, warning string) {
	for _, d := range s.drivers {
		if d.Topologies && r.Topology != "" {
			return d.Name, ""
		}
		if d.Detect == nil {
			continue
		}
		found, problem := d.Detect()
		if found {
			return d.Name, ""
		}
		if problem != "" {
			warning = "the TPU is emulated: " + problem
		}
	}
	return s.host.Name(), warning
}

func hasAccelerator(d backend.Driver) (found bool) {
	if d.Detect != nil {
		found, _ = d.Detect()
	}
	return found
}

// Interrupt ends the waits of every backend, until Resume. It needs no lock.
func (s *Set) Interrupt() {
	s.host.Interrupt()
	for _, b := range *s.guests.Load() {
		if queue := b.Capabilities().Queue; queue != nil {
			queue.Interrupt()
		}
	}
}

// Interrupted reports whether Interrupt has been called since the last Resume. It needs no lock.
func (s *Set) Interrupted() bool { return s.host.Interrupted() }

// Resume ends an interrupt, and reports whether there was one.
func (s *Set) Resume() bool {
	for _, b := range *s.guests.Load() {
		if queue := b.Capabilities().Queue; queue != nil {
			queue.Resume()
		}
	}
	return s.host.Resume()
}

// Park sets aside the work that the emulator has queued, until something reads its results. No
// other backend can do that. Park also ends any interrupt.
func (s *Set) Park() {
	s.host.Interrupt()
	s.Resume()
}

// Unpark goes on with the parked work that makes a buffer, and returns a Future for it.
func (s *Set) Unpark(of backend.Buffer) backend.Future {
	return backend.Read(s.host, of, 0, func([]byte) {})
}

// Progress implements backend.Viewer for the buffers of any backend, and for values on meshes.
func (s *Set) Progress() func(backend.Buffer) backend.Progress {
	all := []func(backend.Buffer) backend.Progress{s.host.Progress()}
	for _, b := range *s.guests.Load() {
		all = append(all, b.Progress())
	}
	return func(of backend.Buffer) (slowest backend.Progress) {
		for _, piece := range backend.Each(of) {
			for _, progress := range all {
				slowest = max(slowest, progress(piece))
			}
		}
		return slowest
	}
}

// Pin implements backend.Viewer, as Progress does.
func (s *Set) Pin(of backend.Buffer) (pinned bool) {
	for _, piece := range backend.Each(of) {
		pinned = s.host.Pin(piece) || slices.ContainsFunc(*s.guests.Load(), func(b backend.Backend) bool { return b.Pin(piece) })
	}
	return pinned
}

// Bytes implements backend.Viewer, as Progress does. It returns nil if another host has a piece.
func (s *Set) Bytes(of backend.Buffer) []byte {
	if pieces, sharded := of.(*backend.Pieces); sharded {
		if !pieces.Complete() {
			return nil
		}
		return pieces.Bytes(s.Bytes)
	}
	for _, b := range *s.guests.Load() {
		if data := b.Bytes(of); data != nil {
			return data
		}
	}
	return s.host.Bytes(of)
}

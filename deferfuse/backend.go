package deferfuse

// The engine chooses how to treat a backend only by its capabilities. Device cpu stays on the
// emulator whatever runs the TPUs, unless the backend has no values at all.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
)

// Backend returns what runs the work of the TPUs.
func (e *Engine) Backend() backend.Backend { return e.backend }

// backend is the engine's, but device cpu stays on the emulator unless there are no values at all.
func (d *Device) backend() backend.Backend {
	switch e := d.engine; {
	case d.ledger == nil && e.can.CPU != nil:
		return e.can.CPU
	case d.ledger == nil && !e.can.ShapesOnly:
		return e.emulator
	case e.can.MultiDevice != nil:
		return e.can.MultiDevice.On(d.index)
	default:
		return e.backend
	}
}

func backendOn(b backend.Backend, device int) backend.Backend {
	if multi := b.Capabilities().MultiDevice; multi != nil {
		return multi.On(device)
	}
	return b
}

// compiler returns nil unless the device's backend has one.
func (d *Device) compiler() backend.Compiler {
	if d.engine.can.Compiler == nil {
		return nil
	}
	return d.backend().Capabilities().Compiler
}

// SetBackend moves the values that are on TPUs to another backend, if both have values.
// If that fails, nothing has changed.
func (e *Engine) SetBackend(to backend.Backend) error {
	if err := e.CatchUp(); err != nil {
		return err
	}
	moves := func(b *buffer) bool {
		hasValues := b.lost == nil && !b.backend.Capabilities().ShapesOnly
		return hasValues && b.device != e.cpu && !to.Capabilities().ShapesOnly && b.backend != backendOn(to, b.device.index)
	}
	if slices.ContainsFunc(e.buffers, moves) {
		e.sweep()
	}
	moved := map[*buffer]backend.Buffer{}
	for _, b := range e.buffers {
		if !moves(b) {
			continue
		}
		memory, err := b.copyThroughHost(backendOn(to, b.device.index))
		if err != nil {
			for _, memory := range moved {
				memory.Free()
			}
			return fmt.Errorf("%v, made at %v, cannot be moved to the %s backend: %w", b.whole, b.site.At, to.Name(), err)
		}
		moved[b] = memory
	}
	for b, memory := range moved {
		origins := b.value.Origins()
		b.memory.Free()
		b.memory, b.backend = memory, backendOn(to, b.device.index)
		b.value.SetOrigins(origins)
	}
	e.use(to)
	return nil
}

func (b *buffer) copyThroughHost(to backend.Backend) (backend.Buffer, error) {
	var staged []byte
	wait := backend.Read(b.backend, b.memory, b.whole.Bytes(), func(data []byte) { staged = slices.Clone(data) })
	if err := wait(); err != nil {
		return nil, err
	}
	return backend.Write(to, b.whole, b.sharding, func(data []byte) { copy(data, staged) })
}

// Backpressure returns nil, unless work has been queued beyond a backend's limit. After a call that
// may have launched, the host should wait for it outside its lock. Otherwise the next launch waits
// under the lock. Only an interrupt makes the wait fail, and what was queued then stands.
func (e *Engine) Backpressure() backend.Future {
	for _, queue := range e.queues {
		if wait := queue.Backpressure(); wait != nil {
			return wait
		}
	}
	return nil
}

// use makes a backend the TPUs', and notes what it can do.
func (e *Engine) use(b backend.Backend) {
	e.backend = b
	e.can = b.Capabilities()
	e.queues = nil
	for _, each := range slices.Compact([]backend.Backend{b, e.emulator}) {
		if queue := each.Capabilities().Queue; queue != nil {
			e.queues = append(e.queues, queue)
		}
	}
	for _, each := range []backend.Backend{b, e.can.CPU} {
		if each != nil && each != e.emulator && each.Capabilities().Compiler == nil && !slices.Contains(e.loaders, each.Name()) {
			e.loaders = append(e.loaders, each.Name())
		}
	}
}

// drainAll returns a Future for both devices' backends.
func (e *Engine) drainAll() backend.Future {
	tpu := e.backend.Drain()
	if e.cpu.backend() == e.backend {
		return tpu
	}
	cpu := e.cpu.backend().Drain()
	return func() error {
		first, second := tpu(), cpu()
		if first == nil || errors.Is(second, backend.ErrInterrupted) {
			return second
		}
		return first
	}
}

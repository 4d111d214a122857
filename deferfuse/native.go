package deferfuse

// What differs on a backend with a compiler of its own. There the cache holds its
// executables, and the ir.Executable that the ledger and reports read only describes one.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
)

// Backend returns what runs the work of the TPUs.
func (e *Engine) Backend() backend.Backend { return e.backend }

// backend is the engine's, but device cpu stays on the emulator unless there are no values at all.
func (d *Device) backend() backend.Backend {
	switch e := d.engine; {
	case d.ledger == nil && !e.can.ShapesOnly:
		return e.emulator
	case e.can.MultiDevice != nil:
		return e.can.MultiDevice.On(d.index)
	default:
		return e.backend
	}
}

func on(b backend.Backend, device int) backend.Backend {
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

func (r *request) compileNatively(c backend.Compiler) (data []byte, err error) {
	if r.compiled, data, err = c.Compile(r.graph, r.sites); err != nil {
		return nil, err
	}
	return cache.Seal(r.outline.key, data), nil
}

func (r *request) loadNatively(c backend.Compiler, sealed []byte) (*executable, error) {
	if r.compiled == nil {
		data, err := cache.Unseal(r.outline.key, sealed)
		if err != nil {
			return nil, err
		}
		if r.compiled, err = c.Restore(r.graph, data); err != nil {
			return nil, err
		}
	}
	x := r.compiled.Kernels(r.graph.OnOneDevice())
	return &executable{Executable: x, Plan: event.NewPlan(x, r.chip.Size), program: r.compiled}, nil
}

// SetBackend moves the values that are on TPUs to another backend, if both have values.
// If that fails, nothing has changed.
func (e *Engine) SetBackend(to backend.Backend) error {
	if err := e.CatchUp(); err != nil {
		return err
	}
	moves := func(b *buffer) bool {
		return b.device != e.cpu && b.lost == nil && b.backend != on(to, b.device.index) && !b.backend.Capabilities().ShapesOnly && !to.Capabilities().ShapesOnly
	}
	if slices.ContainsFunc(e.buffers, moves) {
		e.sweep()
	}
	moved := map[*buffer]backend.Buffer{}
	for _, b := range e.buffers {
		if !moves(b) {
			continue
		}
		var staged []byte
		err := backend.Read(b.backend, b.memory, b.whole.Bytes(), func(data []byte) { staged = slices.Clone(data) })()
		if err == nil {
			var memory backend.Buffer
			memory, err = backend.Write(on(to, b.device.index), b.whole, b.sharding, func(data []byte) { copy(data, staged) })
			if err == nil {
				moved[b] = memory
				continue
			}
		}
		for _, memory := range moved {
			memory.Free()
		}
		return fmt.Errorf("%v, made at %v, cannot be moved to the %s backend: %w", b.whole, b.site.At, to.Name(), err)
	}
	for b, memory := range moved {
		b.memory.Free()
		b.memory, b.backend = memory, on(to, b.device.index)
	}
	e.backend, e.can = to, to.Capabilities()
	if to != e.emulator && e.can.Compiler == nil && !slices.Contains(e.loaders, to.Name()) {
		e.loaders = append(e.loaders, to.Name())
	}
	return nil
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

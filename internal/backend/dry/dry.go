// Package dry is the backend that keeps shapes and no values, so that a model of
// any size can be planned on a laptop.
package dry

import (
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// Name selects the backend.
const Name = "dry"

// Open returns the backend, which stands for any number of devices.
func Open(backend.Request) (backend.Backend, error) { return Backend{}, nil }

// Backend implements backend.Backend.
type Backend struct{}

type buffer struct{}

func (buffer) Free() {}

// Buffers returns so many that hold nothing.
func Buffers(count int) []backend.Buffer { return slices.Repeat([]backend.Buffer{buffer{}}, count) }

// Name implements backend.Backend.
func (Backend) Name() string { return Name }

// Capabilities implements backend.Backend.
func (Backend) Capabilities() backend.Capabilities { return backend.Capabilities{ShapesOnly: true} }

// Load accepts any executable.
func (Backend) Load(x *ir.Executable) (backend.Program, error) { return program{x: x}, nil }

// Write drops the values.
func (Backend) Write(ir.Type, func([]byte)) (backend.Buffer, error) { return buffer{}, nil }

// Read fails with backend.ErrNoValues.
func (Backend) Read(backend.Buffer, int64, func([]byte)) backend.Future {
	return backend.Finished(backend.ErrNoValues)
}

// Drain has nothing to wait for.
func (Backend) Drain() backend.Future { return backend.Finished(nil) }

// Mark calls reached at once.
func (b Backend) Mark(reached func()) backend.Future {
	reached()
	return b.Drain()
}

// Progress says that every buffer is ready.
func (Backend) Progress() func(backend.Buffer) backend.Progress {
	return func(backend.Buffer) backend.Progress { return backend.Ready }
}

// Pin has no values to keep.
func (Backend) Pin(backend.Buffer) bool { return false }

// Bytes has no values to return.
func (Backend) Bytes(backend.Buffer) []byte { return nil }

type program struct{ x *ir.Executable }

func (p program) Run(inputs []backend.Buffer, _ []ir.Number) ([]backend.Buffer, error) {
	// An input may be a real buffer, made before the backend was switched.
	for _, k := range p.x.Kernels {
		for _, b := range append([]int{k.Reuses}, k.Frees...) {
			if b != ir.NoBuffer && b < p.x.Params {
				inputs[b].Free()
			}
		}
	}
	return Buffers(len(p.x.Outputs)), nil
}

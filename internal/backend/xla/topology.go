package xla

// libtpu can compile for a slice that is not there. The backend for that has shapes and no values, as
// the dry one has, but its executables are XLA's, and have the keys that a run on the slice asks for.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/dry"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// clientForTopology describes the slice as Cloud TPU builds it, with the options that MaxText gives.
func clientForTopology(p *pjrt.Plugin, name string) (*pjrt.Client, error) {
	chip, torus, err := hbm.ParseTopology(name)
	if err != nil {
		return nil, err
	}
	dims := append(slices.Clone(torus.Dims), 1)[:3]
	host := []int{min(dims[0], 2), min(dims[1], 2), 1}
	if chip.Dimensions == 2 && ir.Count(dims) <= 8 {
		host = dims
	}
	options := map[string]any{"chips_per_host_bounds": host}
	if chip.Megacore {
		options["chip_config_name"] = "megacore"
	}
	if slices.Contains(torus.Wraps, true) {
		wrap := make([]int, len(dims))
		for d, wraps := range torus.Wraps {
			if wraps {
				wrap[d] = 1
			}
		}
		options["wrap"] = wrap
	}
	return p.ForTopology(chip.TopologyName(torus), options)
}

// absent is the backend of a device that is not there.
type absent struct {
	dry.Backend
	compiler *Backend
}

func (absent) Name() string { return Name }

func (a absent) Capabilities() backend.Capabilities {
	return backend.Capabilities{
		ShapesOnly: true, Compiler: absentCompiler{Compiler: a.compiler}, MultiDevice: a, Hardware: a.compiler.hardware, CPU: dry.Backend{},
	}
}

func (absent) Read(backend.Buffer, int64, func([]byte)) backend.Future {
	return backend.Finished(backend.ErrOnlyCompiled)
}

// On implements backend.MultiDevice.
func (a absent) On(device int) backend.Backend { return absent{compiler: a.compiler.each[device]} }

// Layout implements backend.MultiDevice.
func (a absent) Layout(t ir.Type, s *ir.Sharding) (*backend.Pieces, []backend.Backend) {
	pieces, owners := a.compiler.Layout(t, s)
	return pieces, slices.Repeat([]backend.Backend{a}, len(owners))
}

type absentCompiler struct{ backend.Compiler }

func (c absentCompiler) Compile(g *ir.Graph, sites []*event.Site, o backend.Options) (backend.Compiled, []byte, error) {
	compiled, data, err := c.Compiler.Compile(g, sites, o)
	if err != nil {
		return nil, nil, err
	}
	return absentProgram{compiled: compiled.(*program)}, data, nil
}

type absentProgram struct{ compiled *program }

func (p absentProgram) Kernels(g *ir.Graph) *ir.Executable { return p.compiled.Kernels(g) }

func (p absentProgram) Cropped([]ir.Type) backend.Program { return p }

func (p absentProgram) Run(inputs []backend.Buffer, _ []ir.Number) ([]backend.Buffer, error) {
	for _, i := range p.compiled.donated { // which may be real, and from before the backend was changed
		inputs[i].Free()
	}
	return dry.Buffers(len(p.compiled.outputs)), nil
}

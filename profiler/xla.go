package profiler

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
	"github.com/gotpu/gotpu/internal/units"
)

// XLA is that compiler's own analysis of one launch. A figure that the plugin does not give is 0.
type XLA struct {
	FLOPs         float64 `json:"flops"`
	BytesAccessed float64 `json:"bytes_accessed"`
	ArgumentBytes int64   `json:"argument_bytes"`
	OutputBytes   int64   `json:"output_bytes"`
	// AliasedBytes is the part of the outputs that takes the place of arguments.
	AliasedBytes   int64 `json:"aliased_bytes"`
	TemporaryBytes int64 `json:"temporary_bytes"`
	CodeBytes      int64 `json:"code_bytes"`
	// PeakBytes includes the arguments. ModelledBytes is gotpu's own figure for it, when compiling for a topology.
	PeakBytes     int64 `json:"peak_bytes,omitempty"`
	ModelledBytes int64 `json:"modelled_bytes,omitempty"`
}

func xlaOf(a *ir.Analysis) *XLA {
	if a == nil {
		return nil
	}
	return new(XLA(*a))
}

// text leaves out what the plugin has not given.
func (x *XLA) text() string {
	costs, memory := "the plugin gives no costs", "the plugin gives no sizes"
	if x.FLOPs+x.BytesAccessed > 0 {
		costs = fmt.Sprintf("%.3g FLOPs, %s accessed", x.FLOPs, units.Bytes(int64(x.BytesAccessed)))
	}
	if x.ArgumentBytes+x.OutputBytes > 0 {
		memory = fmt.Sprintf("%s of arguments, %s of outputs, of which %s replace arguments, and %s of temporaries",
			units.Bytes(x.ArgumentBytes), units.Bytes(x.OutputBytes), units.Bytes(x.AliasedBytes), units.Bytes(x.TemporaryBytes))
	}
	return costs + "; " + memory
}

// DeviceMemory is what the device's own allocator says. Its peak is of the whole process.
type DeviceMemory struct {
	InUseBytes int64 `json:"in_use_bytes"`
	PeakBytes  int64 `json:"peak_bytes"`
	LimitBytes int64 `json:"limit_bytes"`
}

// deviceMemory returns nil unless the backend has a device that says.
func deviceMemory(hardware *backend.Hardware) *DeviceMemory {
	if hardware == nil || hardware.Memory == nil {
		return nil
	}
	stats := hardware.Memory()
	if stats.InUse+stats.Limit == 0 {
		return nil
	}
	return &DeviceMemory{InUseBytes: stats.InUse, PeakBytes: stats.Peak, LimitBytes: stats.Limit}
}

// HLO reports the StableHLO of a cell's executables.
type HLO struct {
	Cell    string   `json:"cell"`
	Modules []Module `json:"modules"`
}

// Module is one executable's graph.
type Module struct {
	Key  string `json:"key"`
	Ops  int    `json:"ops"`
	Text string `json:"text"`
	// Kernels has each different custom kernel, if the module is for a TPU.
	Kernels []MosaicKernel `json:"kernels,omitempty"`
	// Refusal says why a TPU would not be sent the module, if it is for one.
	Refusal string `json:"refusal,omitempty"`
}

// MosaicKernel is a custom kernel as a TPU gets it. It has one of Mosaic and Refusal.
type MosaicKernel struct {
	Name string `json:"name"`
	// Mosaic is the module that the custom call has in base64.
	Mosaic string `json:"mosaic,omitempty"`
	// Refusal says why it is a plain loop.
	Refusal string `json:"refusal,omitempty"`
}

func mosaicKernels(g *ir.Graph) (kernels []MosaicKernel) {
	for _, n := range g.Nodes {
		if n.Prim != ir.Custom {
			continue
		}
		grid, _ := ir.GridOf(n.Attr)
		k := MosaicKernel{Name: grid.Name}
		if lowered, err := stablehlo.Mosaic(n); err != nil {
			k.Refusal = err.Error()
		} else {
			k.Mosaic = lowered.Text
		}
		if !slices.Contains(kernels, k) {
			kernels = append(kernels, k)
		}
	}
	return kernels
}

// HLOAfterCompiles reports the last cell that ran ops. With forTPU, a module is what a TPU would be sent. Otherwise it
// is what XLA was given, or on another backend, a TPU's module with its kernels as loops, which any XLA can run.
func HLOAfterCompiles(forTPU bool) HLO {
	printNatively := dispatch.StateNow(snapshot.Query{}).Backend.Module
	log := dispatch.LogAfterCompiles(0, 0)
	r := HLO{Cell: log.Cell, Modules: []Module{}}
	for _, p := range log.Programs() {
		m := Module{Key: p.First.Key, Ops: p.First.Ops}
		if printNatively != nil && !p.OnHost && !forTPU {
			m.Text = printNatively(p.Graph, p.Sites)
		} else {
			m.Text = stablehlo.Print(p.Graph, stablehlo.Options{Sites: p.Sites, Packed: true, Donate: true, TPU: true, Loops: !forTPU, Shardy: forTPU && p.Graph.Mesh() != nil})
		}
		if forTPU {
			m.Kernels = mosaicKernels(p.Graph)
			if err := stablehlo.CheckForTPU(p.Graph, p.Sites); err != nil && !p.OnHost {
				m.Refusal = err.Error()
			}
		}
		r.Modules = append(r.Modules, m)
	}
	return r
}

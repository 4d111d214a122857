package cost

// This file allows for XLA's fusion, which goes further than gotpu's. A kernel of XLA's can have several results,
// and can compute a product's operands. So in the stretch from one product to the next, it could read each
// buffer once, and write only those that are needed later.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// findFusible sets each kernel's FusibleSeconds and Fusible.
func findFusible(x *ir.Executable, works []Work, chip hbm.Chip) {
	// touched has the buffers that the stretch has read or made. unneeded has the time to write each
	// buffer whose readers so far have all been fusible with its kernel.
	touched, unneeded := map[int]bool{}, map[int]float64{}
	for k := range x.Kernels {
		w, result := &works[k], x.Result(k)
		if first := x.Kernels[k].Stages[0].Prim; first == ir.Custom || first == ir.Foreign || w.Part == Offloading {
			for _, from := range producers(x, k) {
				delete(unneeded, x.Result(from))
			}
			continue
		}
		traffic := trafficOf(x, k, chip)
		var fusible float64
		for b, bytes := range traffic {
			if touched[b] {
				fusible += bytes
			} else {
				delete(unneeded, b)
			}
		}
		w.FusibleSeconds = fusible / chip.Bandwidth
		if w.Part == Matmuls {
			clear(touched)
		} else {
			for b := range traffic {
				touched[b] = true
			}
		}
		touched[result] = true
		if !slices.Contains(x.Outputs, result) {
			unneeded[result] = traffic[result] / chip.Bandwidth
		}
	}
	for b, seconds := range unneeded {
		w := &works[b-x.Params]
		w.FusibleSeconds += seconds
		w.Fusible = w.Part == Elementwise
	}
}

// fuseOperands moves the work of each kernel whose result is not in HBM, such as a decoded weight, into its readers.
func fuseOperands(x *ir.Executable, works []Work, chip hbm.Chip) {
	fused := map[int]Work{}
	for k := range x.Kernels {
		w := &works[k]
		for _, from := range producers(x, k) {
			operand := fused[from]
			w.Bytes += operand.Bytes
			w.MemorySeconds += operand.MemorySeconds
			w.FusibleSeconds += operand.FusibleSeconds
			w.VectorSeconds += operand.VectorSeconds
		}
		if result := x.Buffers[x.Result(k)]; w.Part == Elementwise && result.Bytes() > 0 && chip.Size(result) == 0 {
			fused[k] = *w
			*w = Work{FLOPs: w.FLOPs}
		}
	}
}

// dropUnpacking frees the kernels that only copy or convert a part of flash attention's result. gotpu's
// kernel writes all its results to one buffer of f32, where a tuned one writes each in its own dtype.
func dropUnpacking(x *ir.Executable, works []Work) {
	for k := range x.Kernels {
		stages := x.Kernels[k].Stages
		if works[k].Part != Elementwise || works[k].FLOPs > 0 || len(stages) > 1 || len(stages[0].Loads) != 1 {
			continue
		}
		if from := stages[0].Loads[0].Buffer - x.Params; from >= 0 && works[from].Keys > 0 {
			works[k] = Work{}
		}
	}
}

package cost

import (
	_ "embed"
	"encoding/json"
)

// Constants are the figures of the model that no maker publishes. Times are in seconds.
type Constants struct {
	// MatrixEfficiency is the share of its peak that each chip's matrix unit reaches. OtherChips has it for the rest.
	MatrixEfficiency map[string]float64 `json:"matrix_efficiency"`
	// MemoryEfficiency is the same for HBM, and LinkEfficiency for every kind of link.
	MemoryEfficiency float64 `json:"memory_efficiency"`
	LinkEfficiency   float64 `json:"link_efficiency"`
	// ElementwiseEfficiency takes the place of MemoryEfficiency in a kernel that has the vector unit compute.
	ElementwiseEfficiency float64 `json:"elementwise_efficiency"`
	// KernelStart is what it takes to start a kernel, and TransferStart a collective or a copy to or from the host.
	KernelStart   float64 `json:"kernel_start"`
	TransferStart float64 `json:"transfer_start"`
	// PipelineFill is the time for which a matmul waits for its first tiles, unless all its traffic takes less.
	PipelineFill float64 `json:"pipeline_fill"`
	// FusedShare is the share of fusible traffic and kernels that XLA avoids.
	FusedShare float64 `json:"fused_share"`
	// OverlapShare is the share of the core's time behind which collectives can hide. OverlapLoss is the share
	// of a hidden collective's time that the core still loses, in driving it and in sharing HBM with it.
	OverlapShare float64 `json:"overlap_share"`
	OverlapLoss  float64 `json:"overlap_loss"`
	// SoftmaxOps is the vector unit's operations for each score of flash attention. Under a mask, each query
	// costs as much as WastedKeys more keys would: those that its last block hides, and its start and finish.
	SoftmaxOps float64 `json:"softmax_ops"`
	WastedKeys float64 `json:"wasted_keys"`
	// PagedEfficiency is the share of HBM's bandwidth that paged attention reaches, and SequenceStart its time for starting on one head of a sequence.
	PagedEfficiency float64 `json:"paged_efficiency"`
	SequenceStart   float64 `json:"sequence_start"`
}

// OtherChips is the key in MatrixEfficiency for a chip that has none of its own.
const OtherChips = "others"

func (c *Constants) matrixEfficiency(chip string) float64 {
	if own, known := c.MatrixEfficiency[chip]; known {
		return own
	}
	return c.MatrixEfficiency[OtherChips]
}

// Kind is a kind of prediction. Each has errors of its own.
type Kind string

// The kinds. Kernels is for single ops and collectives, and Serving for prefill and decode.
const (
	Training Kind = "training"
	Serving  Kind = "serving"
	Kernels  Kind = "kernels"
	Memory   Kind = "memory"
)

// Range is where a real measurement is likely to be.
type Range struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// Calibration is what fitting the model to published measurements gives.
type Calibration struct {
	Constants Constants `json:"constants"`
	// Ranges holds eight in ten of the measurements of each kind, as multiples of what was predicted for
	// them by constants that were fitted without their source.
	Ranges map[Kind]Range `json:"ranges"`
}

// fitted.json is written by: go run ./profiler/accuracy/check -write
//
//go:embed fitted.json
var fittedJSON []byte

var calibration = func() (c Calibration) {
	if err := json.Unmarshal(fittedJSON, &c); err != nil {
		panic(err)
	}
	return c
}()

// Fitted is the constants that every report uses.
var Fitted = &calibration.Constants

// RangeOf returns the range around a predicted time or size. It always includes the prediction.
func RangeOf(kind Kind, predicted float64) Range {
	r := calibration.Ranges[kind]
	return Range{Low: predicted * min(r.Low, 1), High: predicted * max(r.High, 1)}
}

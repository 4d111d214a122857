// Package cost models the time that launches take on a TPU.
//
// It works in two steps. First each kernel is measured as Work: what it asks of the matrix unit, the vector
// unit, HBM and the links, at the chip's published peaks. Then Constants, which were fitted to published
// timings, turn that into time. A launch's kernels run one after another on the core, while its collectives and
// its copies to and from the host run beside them as far as their dependences allow.
//
// docs/accuracy.md gives the source of each constant, and the model's errors.
package cost

import "github.com/gotpu/gotpu/internal/hbm"

// BlockingSeconds is what a host that waits for a result sees on top of the chip's time.
const BlockingSeconds = 110e-6

// Cost is the work of some kernels, and the time that the model gives it on a chip.
type Cost struct {
	// FLOPs counts all arithmetic, and MatrixFLOPs that of matmuls and convolutions,
	// at two for each multiply and add, whatever the precision.
	FLOPs       float64 `json:"flops"`
	MatrixFLOPs float64 `json:"matrix_flops"`
	// Bytes is what is read from HBM and written to it, padding included.
	Bytes           float64 `json:"bytes"`
	ModelledSeconds float64 `json:"modelled_seconds"`
	// LinkBytes is what a device sends to others, or to and from its host. LinkSeconds is the part of the time
	// that the core loses to that. HiddenSeconds is the rest of those transfers' time, which overlaps other kernels.
	LinkBytes     float64 `json:"link_bytes,omitempty"`
	LinkSeconds   float64 `json:"link_seconds,omitempty"`
	HiddenSeconds float64 `json:"hidden_seconds,omitempty"`
	// Bound is "compute", "memory" or "links": what limits the kernels that take most of the time.
	// It is empty if they take none.
	Bound string `json:"bound"`
}

// Share returns a fraction of c. It has no MatrixFLOPs, since those belong to one op alone.
func (c Cost) Share(fraction float64) Cost {
	return Cost{
		FLOPs:           c.FLOPs * fraction,
		Bytes:           c.Bytes * fraction,
		ModelledSeconds: c.ModelledSeconds * fraction,
		LinkBytes:       c.LinkBytes * fraction,
		LinkSeconds:     c.LinkSeconds * fraction,
		HiddenSeconds:   c.HiddenSeconds * fraction,
		Bound:           c.Bound,
	}
}

// Sum adds up costs. Its zero value is empty.
type Sum struct {
	Cost
	// computeSeconds is the time of the kernels that are bound by compute.
	computeSeconds float64
}

// Add adds a cost so many times.
func (s *Sum) Add(c Cost, times float64) {
	s.FLOPs += c.FLOPs * times
	s.MatrixFLOPs += c.MatrixFLOPs * times
	s.Bytes += c.Bytes * times
	s.ModelledSeconds += c.ModelledSeconds * times
	s.LinkBytes += c.LinkBytes * times
	s.LinkSeconds += c.LinkSeconds * times
	s.HiddenSeconds += c.HiddenSeconds * times
	if c.Bound == "compute" {
		s.computeSeconds += c.ModelledSeconds * times
	}
	memorySeconds := s.ModelledSeconds - s.computeSeconds - s.LinkSeconds
	s.Bound = boundOf(s.computeSeconds, memorySeconds)
	if s.LinkSeconds > max(s.computeSeconds, memorySeconds) {
		s.Bound = "links"
	}
}

func boundOf(compute, memory float64) string {
	switch {
	case compute > memory:
		return "compute"
	case memory > 0:
		return "memory"
	}
	return ""
}

// Roofline gives a chip's limits. A kernel that does I FLOPs for each byte reaches at
// most the lesser of PeakFLOPs and I × Bandwidth.
type Roofline struct {
	PeakFLOPs float64 `json:"peak_flops"` // a second, in bf16
	Bandwidth float64 `json:"bandwidth"`  // in bytes a second
	// Ridge is the FLOPs for each byte at which the two limits meet.
	Ridge float64 `json:"ridge"`
	// ComputeEfficiency and MemoryEfficiency are the shares of them that the model assumes.
	ComputeEfficiency float64 `json:"compute_efficiency"`
	MemoryEfficiency  float64 `json:"memory_efficiency"`
}

// RooflineOf returns a chip's limits.
func RooflineOf(chip hbm.Chip) Roofline {
	return Roofline{
		PeakFLOPs:         chip.FLOPs,
		Bandwidth:         chip.Bandwidth,
		Ridge:             chip.FLOPs / chip.Bandwidth,
		ComputeEfficiency: Fitted.matrixEfficiency(chip.Name),
		MemoryEfficiency:  Fitted.MemoryEfficiency,
	}
}

package cost

// This file turns work into time.

import (
	"strings"

	"github.com/gotpu/gotpu/internal/units"
)

// Estimate is the cost of a Run, with its time split into parts.
type Estimate struct {
	Cost
	Parts Parts `json:"parts,omitzero"`
}

// Parts are times in seconds, which add up to an Estimate's.
type Parts struct {
	Matmuls float64 `json:"matmuls"`
	// Attention is the flash and paged kernels. Plain attention is matmuls and elementwise work.
	Attention float64 `json:"attention"`
	// Elementwise includes reductions and changes of layout.
	Elementwise float64 `json:"elementwise"`
	// Collectives and Offloading count only the time that no other kernel hides.
	Collectives float64 `json:"collectives"`
	Offloading  float64 `json:"offloading"`
}

func (p *Parts) add(part Part, seconds float64) {
	switch part {
	case Matmuls:
		p.Matmuls += seconds
	case Attention:
		p.Attention += seconds
	case Elementwise:
		p.Elementwise += seconds
	case Collectives:
		p.Collectives += seconds
	case Offloading:
		p.Offloading += seconds
	}
}

// String gives those that take any time, as "2.5 s in matmuls and 73 ms in exposed collectives".
func (p Parts) String() string {
	var phrases []string
	add := func(seconds float64, name string) {
		if seconds > 0 {
			phrases = append(phrases, units.Duration(seconds)+" in "+name)
		}
	}
	add(p.Matmuls, "matmuls")
	add(p.Attention, "attention")
	add(p.Elementwise, "elementwise work")
	add(p.Collectives, "exposed collectives")
	add(p.Offloading, "exposed offloading")
	if len(phrases) < 2 {
		return strings.Join(phrases, "")
	}
	last := len(phrases) - 1
	return strings.Join(phrases[:last], ", ") + " and " + phrases[last]
}

// Price returns the cost of a run.
func (c *Constants) Price(r Run) (e Estimate) {
	var sum Sum
	for _, l := range r.Launches {
		for k, kernel := range c.Schedule(l.Kernels, r.Chip) {
			sum.Add(kernel, l.Count)
			e.Parts.add(l.Kernels[k].Part, kernel.ModelledSeconds*l.Count)
		}
	}
	e.Cost = sum.Cost
	return e
}

// Schedule returns what each kernel adds to the time of its launch. The links and the host's link each work
// beside the core, so what each can hide is limited by the time that the core is busy.
func (c *Constants) Schedule(kernels []Work, chip string) []Cost {
	costs, efficiency := make([]Cost, len(kernels)), c.matrixEfficiency(chip)
	var core float64
	var coverable [Offloading + 1]float64
	for k := range kernels {
		w := &kernels[k]
		costs[k] = c.alone(w, efficiency)
		core += costs[k].ModelledSeconds - costs[k].LinkSeconds
		costs[k].HiddenSeconds = costs[k].LinkSeconds
		if !w.Background {
			costs[k].HiddenSeconds = min(costs[k].LinkSeconds, w.CoverSeconds/efficiency)
		}
		coverable[w.Part] += costs[k].HiddenSeconds
	}
	for k := range costs {
		if transfer := &costs[k]; transfer.HiddenSeconds > 0 {
			if kernels[k].Part == Offloading { // which needs nothing of the core
				transfer.HiddenSeconds *= min(core/coverable[Offloading], 1)
			} else {
				transfer.HiddenSeconds *= min(c.OverlapShare*core/coverable[Collectives], 1) * (1 - c.OverlapLoss)
			}
			transfer.LinkSeconds -= transfer.HiddenSeconds
			transfer.ModelledSeconds = transfer.LinkSeconds
		}
	}
	return costs
}

// Alone returns the cost of a kernel that overlaps nothing.
func (c *Constants) Alone(w Work, chip string) Cost { return c.alone(&w, c.matrixEfficiency(chip)) }

func (c *Constants) alone(w *Work, matrixEfficiency float64) Cost {
	cost := Cost{FLOPs: w.FLOPs, MatrixFLOPs: w.MatrixFLOPs, Bytes: w.Bytes, LinkBytes: w.LinkBytes}
	if w.Part == Collectives || w.Part == Offloading {
		cost.LinkSeconds = c.TransferStart + w.LatencySeconds + w.TrafficSeconds/c.LinkEfficiency
		cost.ModelledSeconds, cost.Bound = cost.LinkSeconds, "links"
		return cost
	}
	compute := max(w.MatrixSeconds/matrixEfficiency, w.VectorSeconds)
	traffic := w.MemorySeconds - c.FusedShare*w.FusibleSeconds
	memory := traffic / c.MemoryEfficiency
	start, filling := c.KernelStart, 0.0
	if w.Fusible {
		start *= 1 - c.FusedShare
	}
	switch {
	case w.Keys > 0: // its blocks stay in VMEM, so its products run at the peak, but they take turns with the softmax
		compute = w.MatrixSeconds + c.SoftmaxOps*w.ScoreSeconds
		if w.Keys < w.AllKeys {
			compute *= 1 + c.WastedKeys/w.Keys
		}
	case w.Sequences > 0:
		memory = w.MemorySeconds / c.PagedEfficiency
		start += w.Sequences * c.SequenceStart
	case w.Part == Elementwise && w.FLOPs > 0:
		memory = traffic / c.ElementwiseEfficiency
	case w.Part == Matmuls:
		filling = min(memory, c.PipelineFill)
	}
	if cost.Bound = boundOf(compute, memory); cost.Bound != "" {
		cost.ModelledSeconds = start + max(filling+compute, memory)
	}
	return cost
}

package cost

import (
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// Part is a kind of work, by which a step's time is split.
type Part int

// The parts. The zero Part is work that takes none of the chip's time.
const (
	Matmuls Part = iota + 1
	Attention
	Elementwise
	Collectives
	Offloading
)

// Work is what one kernel asks of a chip. Its times are at the chip's published peaks, so no fitted constant is in them.
type Work struct {
	Part Part
	// These are as in Cost.
	FLOPs, MatrixFLOPs, Bytes, LinkBytes float64

	// MatrixSeconds includes the places of the matrix unit that stay empty, and every pass of a high precision.
	MatrixSeconds, VectorSeconds, MemorySeconds float64
	// FusibleSeconds is the part of MemorySeconds that further fusion could avoid.
	FusibleSeconds float64
	// Fusible is set if all of the kernel could become a part of others.
	Fusible bool

	// ScoreSeconds is the vector unit's time for one operation on each score that flash attention needs.
	// Keys is the mean number of those for each query, and AllKeys what that would be with no mask.
	ScoreSeconds, Keys, AllKeys float64
	// Sequences counts those whose pages a paged attention kernel fetches, once for each head of the keys.
	Sequences float64

	// LatencySeconds and TrafficSeconds are a transfer's.
	LatencySeconds, TrafficSeconds float64
	// Background is set for a transfer that can overlap any of its launch's kernels. For another,
	// CoverSeconds is the time of the work that can go on while it does.
	Background   bool
	CoverSeconds float64
}

// Launch is the kernels of one executable, and how often they run.
type Launch struct {
	Kernels []Work
	Count   float64
}

// Run is the work of some launches on one kind of chip. Its zero value is empty.
type Run struct {
	Chip     string
	Launches []Launch
}

// Add appends another run on the same chip, so many times over.
func (r *Run) Add(other Run, times float64) {
	if r.Chip == "" {
		r.Chip = other.Chip
	}
	r.Launches = slices.Clip(r.Launches) // so that a copy of r is not changed
	for _, l := range other.Launches {
		r.Launches = append(r.Launches, Launch{Kernels: l.Kernels, Count: l.Count * times})
	}
}

// Price returns the run's cost with the Fitted constants.
func (r Run) Price() Estimate { return Fitted.Price(r) }

// OfProgram returns what each of a program's kernels adds to the cost of a launch.
func OfProgram(p *event.Program, chip hbm.Chip) []Cost {
	return Fitted.Schedule(Measure(p, chip, nil), chip.Name)
}

// Measure returns the work of each of a program's kernels. Any axes replace those of its collectives
// that have their names and sizes. A kernel of device cpu has only its FLOPs.
func Measure(p *event.Program, chip hbm.Chip, axes []ir.Axis) []Work {
	x := p.Executable
	works := make([]Work, len(x.Kernels))
	for k := range x.Kernels {
		switch stage := &x.Kernels[k].Stages[0]; {
		case stage.Loop != nil:
			works[k] = measureCustom(stage.Loop, customName(p, k), chip)
		case stage.Collective != nil:
			works[k] = OfCollective(along(*stage.Collective, axes), chip)
		default:
			works[k] = measureKernel(x, k, chip)
		}
		if p.OnHost {
			works[k] = Work{FLOPs: works[k].FLOPs}
		}
	}
	if !p.OnHost {
		findFusible(x, works, chip)
		dropUnpacking(x, works)
		fuseOperands(x, works, chip)
		findOverlap(p, works, chip)
	}
	return works
}

func along(c ir.Collective, axes []ir.Axis) *ir.Collective {
	for _, axis := range axes {
		if axis.Name == c.Axis.Name && axis.Size == c.Axis.Size {
			c.Axis = axis
		}
	}
	return &c
}

// producers lists the kernels whose results a kernel reads.
func producers(x *ir.Executable, k int) (kernels []int) {
	for _, s := range x.Kernels[k].Stages {
		for _, a := range s.Loads {
			if from := a.Buffer - x.Params; from >= 0 && !slices.Contains(kernels, from) {
				kernels = append(kernels, from)
			}
		}
	}
	return kernels
}

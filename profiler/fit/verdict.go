package fit

// This file makes a verdict's report from the cells of a runtime, whoever ran them.

import (
	"cmp"
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/cost"
)

// Run is what [ReadVerdict] cannot learn from a runtime.
type Run struct {
	// Capacity is that of each device. The runtime's own should be boundless, so that a run that does not fit still has a peak.
	Capacity int64
	// Step names the stage whose time is the step's. If it is empty, that is the last stage but for "decode".
	Step string
	// Repeats has, for each cell that stands for some number of its like, that number. It goes by the cells' Run.
	Repeats map[int]float64
	// work has that which counts for a cell, where that is not all of its own.
	work map[int]cost.Run
}

// ReadVerdict reports on the calling goroutine's runtime. Each of its cells is a stage, and neighbours of one name are one.
// The caller fills in what was run: the report's Model, Description and parameters, and the Assumptions other than Mode and Precision.
// Buffers count as parameters, gradients or optimiser state by the ledger's kinds, or by labels that begin with "model." or "optimizer.".
func ReadVerdict(run Run) profiler.Fit {
	cells, status := cellsAfterGC(), profiler.StatusNow()
	r := profiler.Fit{
		Modelled: true, Backend: status.Backend, Notes: []string{}, Stages: run.stages(cells), Padding: worstPadding(cells),
		Assumptions: profiler.FitAssumptions{Mode: status.Mode, Precision: status.Precision, Inputs: []string{}, Spread: profiler.Spread{Devices: 1, Chips: 1}},
	}
	top, step := highest(cells), run.step(r.Stages)
	r.Verdict = run.verdict(status.Chip, r.Stages)
	r.Chips, r.PeakStage = []profiler.Verdict{r.Verdict}, top.Name
	r.StepRange, r.PeakRange = cost.RangeOf(cost.Training, r.StepSeconds), cost.RangeOf(cost.Memory, float64(r.PeakBytes))
	r.Parts = step.Parts
	r.Kinds, r.Modules = breakDown(profiler.MomentNow(top.PeakStep, profiler.PeakNode))
	r.Collectives = run.exchanges(cells)
	if step.ModelledSeconds > 0 {
		r.MFU = step.MatrixFLOPs / (step.ModelledSeconds * hbm.Named(status.Chip).FLOPs)
	}
	if slices.ContainsFunc(cells, func(c profiler.Cell) bool { return c.Name == step.Name && !isWhole(c) }) {
		r.Notes = append(r.Notes, "The step's time is too low: it has more executables than a profile keeps.")
	}
	return r
}

func (run Run) verdict(chip string, stages []profiler.Stage) profiler.Verdict {
	v := profiler.Verdict{Chip: chip, CapacityBytes: run.Capacity, StepSeconds: run.step(stages).ModelledSeconds}
	for _, s := range stages {
		v.PeakBytes = max(v.PeakBytes, s.PeakBytes)
		if s.Name == "decode" {
			v.DecodeSeconds = s.ModelledSeconds
		}
	}
	v.Fits = v.PeakBytes <= v.CapacityBytes
	return v
}

func cellsAfterGC() []profiler.Cell {
	profiler.HBMAfterGC() // which settles the peaks
	return profiler.TimelineNow().Cells
}

// highest returns the last cell that has the peak.
func highest(cells []profiler.Cell) (top profiler.Cell) {
	for _, c := range cells {
		if c.PeakBytes >= top.PeakBytes {
			top = c
		}
	}
	return top
}

func (run Run) times(c profiler.Cell) float64 {
	if times, repeated := run.Repeats[c.Run]; repeated {
		return times
	}
	return 1
}

func (run Run) stages(cells []profiler.Cell) []profiler.Stage {
	return run.stagesOn(hbm.Named(profiler.StatusNow().Chip), cells)
}

// stagesOn prices the cells for a chip that tiles like theirs.
func (run Run) stagesOn(chip hbm.Chip, cells []profiler.Cell) (stages []profiler.Stage) {
	for i, c := range cells {
		if i == 0 || c.Name != cells[i-1].Name {
			stages = append(stages, profiler.Stage{Name: c.Name})
		}
		s, times := &stages[len(stages)-1], run.times(c)
		s.PeakBytes = max(s.PeakBytes, c.PeakBytes)
		s.Launches += int(math.Round(times * float64(c.Launches)))
		if work, known := run.work[c.Run]; known {
			s.Work.Add(work, 1)
		} else if times > 0 {
			s.Work.Add(profiler.WorkOf(c.Run, chip), times)
		}
	}
	for i := range stages {
		stages[i].Estimate = stages[i].Work.Price()
	}
	return stages
}

// isWhole reports whether a cell's log has every launch that it made.
func isWhole(c profiler.Cell) bool { return c.Kept && dispatch.LogNow(c.Run, 0, 0).Unattributed == 0 }

// step returns the stage whose time is the step's.
func (run Run) step(stages []profiler.Stage) (step profiler.Stage) {
	for _, s := range stages {
		if s.Name == run.Step || run.Step == "" && s.Name != "decode" {
			step = s
		}
	}
	return step
}

// exchanges sums the collectives of the last stage by their kind and axis.
func (run Run) exchanges(cells []profiler.Cell) (all []profiler.Exchange) {
	for _, cell := range slices.Backward(cells) {
		if cell.Name != cells[len(cells)-1].Name {
			break
		}
		times, onMesh := run.times(cell), profiler.MeshOfRun(cell.Run)
		if onMesh == nil || times == 0 {
			continue
		}
		for _, c := range onMesh.Collectives {
			i := slices.IndexFunc(all, func(e profiler.Exchange) bool { return e.Kind == c.Kind && e.Axis == c.Axis })
			if i < 0 {
				i = len(all)
				all = append(all, profiler.Exchange{Kind: c.Kind, Axis: c.Axis})
			}
			all[i].Count += int(times * float64(c.Count))
			all[i].Bytes += times * c.Bytes
			all[i].ModelledSeconds += times * c.ModelledSeconds
		}
	}
	slices.SortStableFunc(all, func(a, b profiler.Exchange) int { return cmp.Compare(b.ModelledSeconds, a.ModelledSeconds) })
	return all
}

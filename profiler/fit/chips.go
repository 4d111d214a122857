package fit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/profiler"
)

// compareChips begins with the session of the trial that was asked for.
func (s *study) compareChips(r *profiler.Fit) {
	verdicts := map[string]profiler.Verdict{s.chip: r.Verdict}
	// A trial stands for each chip that would run the same launches in the same memory.
	spread := func(tried hbm.Chip) {
		cells := stages()
		for _, chip := range hbm.Chips {
			if _, known := verdicts[chip.Name]; !known && chip.TilesLike(tried) && (s.Attention != "flash" || chip.VMEM >= tried.VMEM) {
				peak, mesh := highest(cells).PeakBytes, chip.Slice(s.devices).Lay(s.axes(s.devices))
				verdicts[chip.Name] = profiler.Verdict{
					Chip: chip.Name, Fits: peak <= chip.Capacity, CapacityBytes: chip.Capacity, PeakBytes: peak,
					StepSeconds: profiler.ModelledOn(timed(cells).Run, chip, mesh.Axes).ModelledSeconds,
				}
			}
		}
	}
	spread(hbm.Named(s.chip))
	for _, chip := range slices.SortedFunc(slices.Values(hbm.Chips), func(a, b hbm.Chip) int { return cmp.Compare(a.VMEM, b.VMEM) }) {
		if _, known := verdicts[chip.Name]; known {
			continue
		}
		if _, err := s.try(target{chip: chip.Name, devices: s.devices}, (*trial).runAsked); err != nil {
			verdicts[chip.Name] = profiler.Verdict{Chip: chip.Name, CapacityBytes: chip.Capacity, Error: err.Error()}
		} else {
			spread(chip)
		}
	}
	r.Chips = slices.SortedFunc(maps.Values(verdicts), func(a, b profiler.Verdict) int { return cmp.Compare(a.Chip, b.Chip) })
}

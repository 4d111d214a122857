package fit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/profiler"
)

// verdicts has one for each chip, by its name.
type verdicts map[string]profiler.Verdict

// addLike has a trial that has run stand for each chip that would make the same launches in the same memory.
func (v verdicts) addLike(t *trial) {
	cells, run, tried := cellsAfterGC(), t.record(), t.chip()
	for _, chip := range hbm.Chips {
		// A kernel's blocks must fit the core's own memory.
		if _, known := v[chip.Name]; known || !chip.TilesLike(tried) || chip.VMEM < tried.VMEM && t.Attention != "plain" {
			continue
		}
		run.Capacity = chip.Capacity
		verdict := run.verdict(chip.Name, run.stagesOn(chip, cells))
		if offer, ok := chip.OfferOf(t.devices() / t.slices()); ok {
			verdict.Slice = offer.Name
		}
		v[chip.Name] = verdict
	}
}

// addOtherChips runs a trial for those that none has stood for.
func (s *study) addOtherChips(v verdicts) {
	for _, chip := range slices.SortedFunc(slices.Values(hbm.Chips), func(a, b hbm.Chip) int { return cmp.Compare(a.VMEM, b.VMEM) }) {
		if _, known := v[chip.Name]; known {
			continue
		}
		q := s.asked.with(func(q *Question) { q.Settings["chip"] = chip.Name })
		var err error
		if s.step != nil {
			var r profiler.Fit
			r, err = s.step.verdict(q)
			v[chip.Name] = r.Verdict
		} else {
			err = s.try(q, func(t *trial) {
				t.runAsked()
				v.addLike(t)
			})
		}
		if err != nil {
			v[chip.Name] = profiler.Verdict{Chip: chip.Name, CapacityBytes: chip.Capacity, Error: err.Error()}
		}
	}
}

func (v verdicts) sorted() []profiler.Verdict {
	return slices.SortedFunc(maps.Values(v), func(a, b profiler.Verdict) int { return cmp.Compare(a.Chip, b.Chip) })
}

package serving

import (
	"sort"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/servelog"
	"github.com/gotpu/gotpu/profiler/cost"
)

type pricedStep struct {
	servelog.Step
	// seconds is its modelled time, or 0 if that is not known.
	seconds float64
}

// A keptPrice is what a step's Price holds.
type keptPrice struct {
	chip    string
	seconds float64
}

// price models each step once for a chip.
func price(steps []servelog.Step, chip hbm.Chip) []pricedStep {
	priced, works := make([]pricedStep, len(steps)), map[*event.Program][]cost.Work{}
	for i, step := range steps {
		kept, _ := step.Price.Load().(keptPrice)
		if kept.chip != chip.Name {
			kept = keptPrice{chip: chip.Name, seconds: secondsOf(step.Programs(), chip, works)}
			step.Price.Store(kept)
		}
		priced[i] = pricedStep{Step: step, seconds: kept.seconds}
	}
	return priced
}

// secondsOf models a step's launches, and the host's one wait for their result.
func secondsOf(programs []*event.Program, chip hbm.Chip, works map[*event.Program][]cost.Work) float64 {
	run := cost.Run{Chip: chip.Name}
	for _, p := range programs {
		if p.OnHost {
			continue
		}
		if works[p] == nil {
			var axes []ir.Axis
			if mesh := p.Graph.Mesh(); mesh != nil {
				axes = mesh.Axes
			}
			works[p] = cost.Measure(p, chip, axes)
		}
		run.Launches = append(run.Launches, cost.Launch{Kernels: works[p], Count: 1})
	}
	if len(run.Launches) == 0 {
		return 0
	}
	return run.Price().ModelledSeconds + cost.BlockingSeconds
}

// modelledBetween sums the steps with numbers from first to last. It is 0 unless all of them are known.
func modelledBetween(steps []pricedStep, first, last int) (seconds float64) {
	start := sort.Search(len(steps), func(i int) bool { return steps[i].Number >= first })
	end := sort.Search(len(steps), func(i int) bool { return steps[i].Number > last })
	if end-start != last-first+1 || last < max(first, 1) {
		return 0
	}
	for _, step := range steps[start:end] {
		if step.seconds == 0 {
			return 0
		}
		seconds += step.seconds
	}
	return seconds
}

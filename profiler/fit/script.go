package fit

// A PyTorch script is run by package pytorch. This file gives it what it shares with any other question.

import (
	"maps"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/profiler"
)

// ScriptSettings returns those of a runtime for a script, given some of [SettingNames], and the capacity of each of
// its devices. They name the chip and count the devices, and the runtime's own capacity is boundless.
func ScriptSettings(chosen map[string]string) (settings map[string]string, capacity int64, err error) {
	q := (&Question{Settings: chosen}).with(func(*Question) {})
	if capacity, err = q.settle(); err != nil {
		return nil, 0, err
	}
	settings = map[string]string{"backend": "dry", "mode": "fuse"}
	maps.Copy(settings, q.Settings)
	settings["capacity"] = boundless
	return settings, capacity, nil
}

// ReadScript is [ReadVerdict] for a script, whose variables may have any names. Its modules' paths begin with those.
func ReadScript(run Run) profiler.Fit {
	r := ReadVerdict(run)
	peak := profiler.MomentNow(highest(cellsAfterGC()).PeakStep, profiler.PeakNode)
	for i := range peak.Buffers {
		b := &peak.Buffers[i]
		switch b.Kind {
		case "parameter", "gradient":
			b.Module = parent(strings.TrimSuffix(b.Owner, ".grad"))
		case "optimiser state":
			b.Module, _, _ = strings.Cut(b.Owner, ".")
		}
		b.Owner = ""
	}
	r.Kinds, r.Modules = breakDown(peak)
	return r
}

// ScriptSpread describes the slice of a script's ranks.
func ScriptSpread(chip string, ranks int) profiler.Spread {
	q := Question{Settings: map[string]string{"chip": chip, "devices": strconv.Itoa(ranks)}}
	spread := q.spread()
	spread.Mesh, spread.Strategy = "", ""
	if ranks > 1 {
		spread.Strategy = "the script's own strategy"
	}
	return spread
}

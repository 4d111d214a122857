package profiler

import "slices"

// Effort is what the device did for some code, and how long that code took.
type Effort struct {
	// Seconds is measured on this machine, until the device had finished.
	Seconds float64 `json:"seconds"`
	// ModelledSeconds is what the time model gives the same kernels on the chip.
	ModelledSeconds float64 `json:"modelled_seconds"`
	Launches        int     `json:"launches"`
	Kernels         int     `json:"kernels"`
	Compiles        int     `json:"compiles"`
	// PeakBytes is the most HBM that was in use, modelled. It is 0 if no op ran.
	PeakBytes int64 `json:"peak_bytes"`
}

// Timing reports one run of some code.
type Timing struct {
	Status
	Effort
}

// Repeats reports many runs of some code, after one that is not counted.
type Repeats struct {
	Status
	// Effort is of one run: Seconds is the median, PeakBytes the most, Compiles the total, and the rest are means.
	Effort
	Runs int `json:"runs"`
	// These are measured. FirstSeconds is of the run that is not counted.
	MinSeconds   float64 `json:"min_seconds"`
	MaxSeconds   float64 `json:"max_seconds"`
	FirstSeconds float64 `json:"first_seconds"`
}

// A Meter counts the effort of the cells that begin after it has started.
type Meter struct{ run, compiles int }

// StartMeter must be called between cells.
func StartMeter() Meter {
	m := Meter{compiles: CacheAfterCompiles().Compiles}
	if cells := TimelineNow().Cells; len(cells) > 0 {
		m.run = cells[len(cells)-1].Run
	}
	return m
}

func (m Meter) cells() []Cell {
	return slices.DeleteFunc(TimelineNow().Cells, func(c Cell) bool { return c.Run <= m.run })
}

// Read leaves Seconds to the caller. It forces a collection if any op has run.
func (m Meter) Read() (e Effort) {
	if len(m.cells()) == 0 {
		return e
	}
	HBMAfterGC() // which settles the peaks
	e.Compiles = CacheAfterCompiles().Compiles - m.compiles
	for _, c := range m.cells() {
		e.Launches += c.Launches
		e.PeakBytes = max(e.PeakBytes, c.PeakBytes)
		e.Kernels += logOf(c.Run, 0, 0).Kernels
		e.ModelledSeconds += ProfileOfRun(c.Run, 0).Modelled.ModelledSeconds
	}
	return e
}

// Profile reports the last of those cells that ran ops, without its spans. It is empty if none did.
func (m Meter) Profile() Profile {
	if len(m.cells()) == 0 {
		return ProfileOfRun(-1, 0)
	}
	return ProfileOfRun(0, 0)
}

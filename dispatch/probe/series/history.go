package series

// A history is bounded. It has a column for each sampled step, and for each checked step in which a fault was first
// found. Once there are too many, the column goes whose neighbours are closest, so those that stay are spread over the run.

import (
	"math"
	"slices"
)

const (
	// MaxModules bounds the modules that have rows. Faults are found in the others too.
	MaxModules = 1024
	// A history has at most maxColumns, or fewer to keep within maxCells, but has room for minColumns.
	maxColumns, minColumns = 64, 16
	maxCells               = 8192
	// newestKept is how many of the latest columns are never thinned.
	newestKept = 4
	maxLosses  = 256
)

// A Column is one step's statistics. It is never changed.
type Column struct {
	Step    int
	Cell    string
	Sampled bool
	// Rows has an entry for each of the modules that were known by then.
	Rows [][Kept]Stats
}

// A Point is a step's loss.
type Point struct {
	Step int
	Loss float64
}

// A Snapshot is a history at one moment.
type Snapshot struct {
	// Steps is the number of the latest step.
	Steps int
	// Modules is in the order that they were first called.
	Modules []Module
	// Omitted is set if there were more than MaxModules.
	Omitted bool
	Columns []Column
	// Losses has evenly spaced steps', and the latest.
	Losses []Point
	Faults []Fault
}

// History is the steps so far. The zero value is empty, and ready to use.
type History struct {
	now  Snapshot
	rows map[string]int
	// lossShift is the logarithm of the steps from one of Losses to the next.
	lossShift int
	memory    memory
}

// Snapshot shares nothing that the history will change.
func (h *History) Snapshot() Snapshot {
	s := h.now
	s.Modules, s.Columns, s.Losses, s.Faults = slices.Clone(s.Modules), slices.Clone(s.Columns), slices.Clone(s.Losses), slices.Clone(s.Faults)
	return s
}

// Add takes in the next step. It reports whether that was not sampled, and gives cause to sample another.
func (h *History) Add(s Step) (suspect bool) {
	h.now.Steps = s.Number
	if len(s.Readings) == 0 {
		return false
	}
	if loss, _, known := s.loss(); known {
		h.addLoss(Point{Step: s.Number, Loss: loss})
	}
	e := h.memory.examine(s, h.now.Faults)
	beginsFault := h.updateFaults(e)
	if s.Sampled || beginsFault && s.hasModules() {
		h.addColumn(s)
	}
	return !s.Sampled && (beginsFault || e.suspect)
}

func (h *History) addLoss(p Point) {
	offGrid := func(p Point) bool { return (p.Step-1)>>h.lossShift<<h.lossShift != p.Step-1 }
	losses := h.now.Losses
	if n := len(losses); n > 1 && offGrid(losses[n-1]) && isFinite(losses[n-1].Loss) == isFinite(losses[n-2].Loss) {
		losses = losses[:n-1] // which was there only as the latest
	}
	for len(losses) >= maxLosses {
		h.lossShift++
		losses = slices.DeleteFunc(losses, offGrid)
	}
	h.now.Losses = append(losses, p)
}

func (h *History) addColumn(s Step) {
	totals := s.totals()
	h.addRows(s)
	c := Column{Step: s.Number, Cell: s.Cell, Sampled: s.Sampled, Rows: make([][Kept]Stats, len(h.now.Modules))}
	for k, total := range totals {
		if row, known := h.rows[k.path]; known && k.quantity < Kept {
			c.Rows[row][k.quantity] = total
		}
	}
	h.now.Columns = append(h.now.Columns, c)
	for len(h.now.Columns) > min(max(maxCells/max(len(h.now.Modules), 1), minColumns), maxColumns) {
		h.thin()
	}
}

// addRows puts a module before its parts, even if nothing of its own is measured until they have run.
func (h *History) addRows(s Step) {
	measured := map[string]Module{}
	for _, r := range s.Readings {
		if r.Quantity < Kept {
			measured[r.Module.Path] = r.Module
		}
	}
	for _, r := range s.Readings {
		path := r.Module.Path
		for end := range len(path) + 1 {
			if m, known := measured[path[:end]]; known && within(path, m.Path) {
				h.addRow(m)
			}
		}
	}
}

func (h *History) addRow(m Module) {
	if _, known := h.rows[m.Path]; known {
		return
	}
	if len(h.now.Modules) == MaxModules {
		h.now.Omitted = true
		return
	}
	if h.rows == nil {
		h.rows = map[string]int{}
	}
	h.rows[m.Path] = len(h.now.Modules)
	h.now.Modules = append(h.now.Modules, m)
}

// thin drops one column. It spares the first, and those in which faults began.
func (h *History) thin() {
	columns := h.now.Columns
	drop, least := 1, math.MaxInt
	for i := 1; i < len(columns)-newestKept; i++ {
		beginsFault := slices.ContainsFunc(h.now.Faults, func(f Fault) bool { return f.Step == columns[i].Step })
		if gap := columns[i+1].Step - columns[i-1].Step; gap < least && !beginsFault {
			drop, least = i, gap
		}
	}
	h.now.Columns = slices.Delete(columns, drop, drop+1)
}

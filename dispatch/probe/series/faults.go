package series

// A fault spreads: what explodes in one module is large in all that follow, and a NaN reaches every weight within a
// step. So a step gives at most one fault of each kind, at the first module that shows it, and a fault that is still
// there in later steps stays with the module at which it began.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/source"
)

// A Kind is a kind of fault, by its name in reports.
type Kind string

// The kinds of fault.
const (
	NonFinite Kind = "non-finite"
	Explodes  Kind = "explodes"
	Overflows Kind = "overflows"
	Dead      Kind = "dead"
	Vanishes  Kind = "vanishes"
)

// maxFaults bounds a history's. The earliest are kept, and the latest.
const maxFaults = 16

// A Fault is something wrong, with the module and the step at which it began.
type Fault struct {
	Kind Kind
	// Module is zero for a fault in the loss.
	Module Module
	// Quantity is one of those that are kept, in which the fault shows.
	Quantity Quantity
	At       source.Pos
	// Evidence is a clause about the module, as "its output is all zeros".
	Evidence string
	Cell     string
	// Step is the first in which it was seen, and Last the latest.
	Step, Last int
	// Over is set once a later step has shown the module to be sound.
	Over bool

	// reading is the place, in its first step, of the reading that shows it.
	reading int
}

// updateFaults reports whether a new fault has begun.
func (h *History) updateFaults(e *examination) (begun bool) {
	// A check sees only that a dead layer's bias is large.
	h.now.Faults = slices.DeleteFunc(h.now.Faults, func(f Fault) bool { return f.Kind == Explodes && !f.Over && f.Module == e.beforeDead })
	for i := range h.now.Faults {
		if f := &h.now.Faults[i]; !f.Over && !e.has(f.Kind) && e.clears(f) {
			f.Over = true
		}
	}
	for _, found := range e.faults {
		i := slices.IndexFunc(h.now.Faults, func(f Fault) bool { return !f.Over && f.Kind == found.Kind })
		if i >= 0 && e.continues(h.now.Faults[i], found) {
			h.now.Faults[i].Last = e.Number
			continue
		}
		if i >= 0 {
			h.now.Faults[i].Over = true
		}
		if len(h.now.Faults) == maxFaults {
			h.now.Faults = slices.Delete(h.now.Faults, maxFaults/2, maxFaults/2+1)
		}
		found.Cell, found.Step, found.Last = e.Cell, e.Number, e.Number
		h.now.Faults = append(h.now.Faults, found)
		begun = true
	}
	return begun
}

// continues reports whether a fault is what an earlier one of its kind has grown into.
func (e *examination) continues(earlier, found Fault) bool {
	switch {
	case earlier.Module == found.Module:
		return true
	case found.Kind == NonFinite: // which stays in the weights, whatever the cell
		return earlier.Module.Path == "" || !e.hasModules() || e.ran(earlier.Module)
	}
	return earlier.Cell == e.Cell && (earlier.Quantity == found.Quantity || found.Kind == Explodes)
}

// clears reports whether the step would have shown a fault, had that still been there.
func (e *examination) clears(f *Fault) bool {
	if f.Module.Path != "" && !e.ran(f.Module) {
		return false
	}
	hasGradients := slices.ContainsFunc(e.Readings, func(r Reading) bool { return r.Quantity == Gradient })
	if f.Quantity != Activation && !hasGradients {
		return false
	}
	return f.Kind == NonFinite || e.Sampled && !e.has(NonFinite)
}

// ran also holds for a module of which only the parts were measured.
func (e *examination) ran(m Module) bool {
	return slices.ContainsFunc(e.Readings, func(r Reading) bool { return within(r.Module.Path, m.Path) })
}

func within(path, outer string) bool {
	return len(path) >= len(outer) && path[:len(outer)] == outer && (len(path) == len(outer) || path[len(outer)] == '.')
}

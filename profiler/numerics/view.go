package numerics

// A view is the part of the report that the user has asked for: some modules, and one heat map or the usual two.

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/probe/series"
	"github.com/gotpu/gotpu/internal/typo"
)

// The words that choose a heat map. An update is shown as a share of its weight.
var (
	Quantities = []string{"activations", "gradients", "weights", "weight-gradients", "updates"}
	Figures    = []string{"rms", "largest", "zeros", "non-finite"}
)

// A View has the JSON of its report.
type View struct {
	*Report
	// quantity is "" for activations and gradients side by side.
	quantity, figure string
}

// View narrows the report by some words: one of Quantities, one of Figures, and a module's path.
func (r *Report) View(words ...string) (View, error) {
	narrowed := *r
	v := View{Report: &narrowed, figure: Figures[0]}
	for _, word := range words {
		isOutside := func(m Module) bool { return !within(m.Module, word) }
		switch modules := slices.DeleteFunc(slices.Clone(v.Modules), isOutside); {
		case slices.Contains(Quantities, word):
			v.quantity = word
		case slices.Contains(Figures, word):
			v.figure = word
		case len(modules) > 0:
			v.Modules = modules
		default:
			known := slices.Concat([]string{"on", "off"}, Quantities, Figures)
			for _, m := range r.Modules {
				known = append(known, m.Module)
			}
			return v, fmt.Errorf("%q is not a module that has been recorded, nor one of %s%s",
				word, strings.Join(slices.Concat(Quantities, Figures), ", "), typo.Hint(word, known))
		}
	}
	return v, nil
}

func within(path, outer string) bool { return path == outer || strings.HasPrefix(path, outer+".") }

// measured returns the statistics of one of Quantities, or nil.
func (m Module) measured(quantity string) *Statistics {
	all := []*Statistics{m.Activations, m.Gradients, m.Weights, m.WeightGradients, m.Updates}
	return all[slices.Index(Quantities, quantity)]
}

// statistics is measured, with blanks in the place of nil.
func (m Module) statistics(quantity string, samples int) *Statistics {
	if s := m.measured(quantity); s != nil {
		return s
	}
	return newStatistics(samples)
}

// curve returns one of Figures.
func (s *Statistics) curve(figure string) Curve {
	return []Curve{s.RMS, s.Largest, s.Zeros, s.NonFinite}[slices.Index(Figures, figure)]
}

// updateShare is the RMS of each update over that of the weights.
func (m Module) updateShare(samples int) Curve {
	share, weights := blank(samples), m.statistics("weights", samples).RMS
	for i, update := range m.statistics("updates", samples).RMS {
		if weights[i] > 0 {
			share[i] = update / weights[i]
		}
	}
	return share
}

// samplesUntilNaN counts the samples up to the step in which lasting NaNs began. The later ones have little else.
func (v View) samplesUntilNaN() int {
	for _, f := range v.Faults {
		later := slices.IndexFunc(v.Samples, func(s Sample) bool { return s.Step > f.Step })
		if f.Kind == string(series.NonFinite) && !f.Over && later > 0 {
			return later
		}
	}
	return len(v.Samples)
}

// latest returns the index of a module's newest whole sample among the first so many, or -1.
func (v View) latest(m Module, samples int) int {
	for i, sample := range slices.Backward(v.Samples[:samples]) {
		for _, quantity := range Quantities {
			if !sample.Partial && !math.IsNaN(m.statistics(quantity, len(v.Samples)).NonFinite[i]) {
				return i
			}
		}
	}
	return -1
}

// maxRows is how many modules a cell shows.
const maxRows = 48

// shown leaves out the most deeply nested modules while there are too many, but never one that is at fault.
func (v View) shown() []Module {
	depth := func(m Module) int { return strings.Count(m.Module, ".") }
	atFault := func(m Module) bool { return v.faultOf(m) != nil }
	modules := slices.Clone(v.Modules)
	for len(modules) > maxRows {
		deepest := 0
		for _, m := range modules {
			if !atFault(m) {
				deepest = max(deepest, depth(m))
			}
		}
		fewer := slices.DeleteFunc(slices.Clone(modules), func(m Module) bool { return depth(m) == deepest && !atFault(m) })
		if len(fewer) < maxRows/8 {
			break
		}
		modules = fewer
	}
	rows := 0
	return slices.DeleteFunc(modules, func(m Module) bool {
		rows++
		return rows > maxRows && !atFault(m)
	})
}

// faultOf returns the latest that is not over, or nil.
func (v View) faultOf(m Module) *Fault {
	for i, f := range slices.Backward(v.Faults) {
		if f.Module == m.Module && !f.Over {
			return &v.Faults[i]
		}
	}
	return nil
}

// Package numerics is the report of %numerics: the statistics of each module over steps, and the faults in them.
package numerics

import (
	"encoding/json"
	"math"
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/probe"
	"github.com/gotpu/gotpu/dispatch/probe/series"
	"github.com/gotpu/gotpu/internal/event"
)

// Report is what has been recorded since %numerics on.
type Report struct {
	On bool `json:"on"`
	// ShapesOnly is set if the backend computes no values, so that nothing can be recorded.
	ShapesOnly bool `json:"shapes_only"`
	// Steps counts those so far, and Interval is the steps between samples in a long run.
	Steps    int `json:"steps"`
	Interval int `json:"interval"`
	// Faults is in the order that they began.
	Faults []Fault `json:"faults"`
	// Samples has the steps that each curve of a module has a number for.
	Samples []Sample `json:"samples"`
	// Modules is in the order of their first calls. Omitted is set if there were too many for all to be kept.
	Modules []Module `json:"modules"`
	Omitted bool     `json:"omitted"`
	Loss    Loss     `json:"loss"`
}

// A Fault is something wrong, at the first module that shows it.
type Fault struct {
	// Kind is "non-finite", "explodes", "overflows", "dead" or "vanishes".
	Kind string `json:"kind"`
	// Module is "" for a fault in the loss.
	Module      string `json:"module"`
	ModuleTypes string `json:"module_types"`
	// Quantity is the JSON name of the module's statistics in which it shows.
	Quantity string `json:"quantity"`
	Evidence string `json:"evidence"`
	At       string `json:"at"`
	Cell     string `json:"cell"`
	// Step is the first in which it was seen, and LastStep the latest. Over is set if a later one was sound.
	Step     int  `json:"step"`
	LastStep int  `json:"last_step"`
	Over     bool `json:"over"`
}

// A Sample is a step whose statistics are kept.
type Sample struct {
	Step int    `json:"step"`
	Cell string `json:"cell"`
	// Partial is set for a step between samples in which a fault began. Of its activations and gradients
	// only the largest values are known, and the share that is not finite is 1 if there are any.
	Partial bool `json:"partial"`
}

// A Module has nil for statistics that it has never had, as one without weights does.
type Module struct {
	Module      string `json:"module"`
	ModuleTypes string `json:"module_types"`
	// Activations is of its output, and Gradients of the gradient of that.
	Activations *Statistics `json:"activations,omitempty"`
	Gradients   *Statistics `json:"gradients,omitempty"`
	// These are of all the parameters that its own ops read.
	Weights         *Statistics `json:"weights,omitempty"`
	WeightGradients *Statistics `json:"weight_gradients,omitempty"`
	Updates         *Statistics `json:"updates,omitempty"`
}

// Statistics has a curve for each figure. RMS and Largest are of the finite elements, and the others are shares of all.
type Statistics struct {
	RMS       Curve `json:"rms"`
	Largest   Curve `json:"largest"`
	Zeros     Curve `json:"zeros"`
	NonFinite Curve `json:"non_finite"`
}

// Loss has that of evenly spaced steps, and of the latest.
type Loss struct {
	Steps  []int `json:"steps"`
	Values Curve `json:"values"`
}

// A Curve has NaN where it has no number, which is null in JSON.
type Curve []float64

// MarshalJSON writes six digits, which is about what the device's sums are good for.
func (c Curve) MarshalJSON() ([]byte, error) {
	text := []byte{'['}
	for i, x := range c {
		if i > 0 {
			text = append(text, ',')
		}
		if math.IsNaN(x) || math.IsInf(x, 0) {
			text = append(text, "null"...)
		} else {
			text = strconv.AppendFloat(text, x, 'g', 6, 64)
		}
	}
	return append(text, ']'), nil
}

// UnmarshalJSON undoes MarshalJSON.
func (c *Curve) UnmarshalJSON(text []byte) error {
	var numbers []*float64
	if err := json.Unmarshal(text, &numbers); err != nil {
		return err
	}
	*c = blank(len(numbers))
	for i, x := range numbers {
		if x != nil {
			(*c)[i] = *x
		}
	}
	return nil
}

func blank(length int) Curve {
	c := make(Curve, length)
	for i := range c {
		c[i] = math.NaN()
	}
	return c
}

// quantityNames has the JSON names of a Module's statistics.
var quantityNames = [series.Kept]string{
	series.Activation: "activations", series.Gradient: "gradients",
	series.Weight: "weights", series.WeightGradient: "weight_gradients", series.Update: "updates",
}

// Now waits for nothing, so it lacks the steps that the device has yet to finish.
func Now() *Report {
	r := reportOf(probe.Now())
	r.ShapesOnly = dispatch.ShapesOnly()
	return r
}

// RecordedNow is Now, but returns nil if the recording is off and has nothing.
func RecordedNow() *Report {
	if r := Now(); r.On || r.Steps > 0 {
		return r
	}
	return nil
}

func reportOf(recording probe.Recording) *Report {
	r := &Report{
		On: recording.On, Steps: recording.Steps, Interval: recording.Interval, Omitted: recording.Omitted,
		Faults: []Fault{}, Samples: []Sample{}, Modules: []Module{}, Loss: Loss{Steps: []int{}},
	}
	for _, f := range recording.Faults {
		r.Faults = append(r.Faults, Fault{
			Kind: string(f.Kind), Module: f.Module.Path, ModuleTypes: f.Module.Types, Quantity: quantityNames[f.Quantity],
			Evidence: f.Evidence, At: f.At.String(), Cell: f.Cell, Step: f.Step, LastStep: f.Last, Over: f.Over,
		})
	}
	for _, c := range recording.Columns {
		r.Samples = append(r.Samples, Sample{Step: c.Step, Cell: c.Cell, Partial: !c.Sampled})
	}
	for row, m := range recording.Modules {
		of := func(q series.Quantity) *Statistics { return statisticsOf(recording.Columns, row, q) }
		r.Modules = append(r.Modules, Module{
			Module: m.Path, ModuleTypes: m.Types, Activations: of(series.Activation), Gradients: of(series.Gradient),
			Weights: of(series.Weight), WeightGradients: of(series.WeightGradient), Updates: of(series.Update),
		})
	}
	for _, p := range recording.Losses {
		r.Loss.Steps = append(r.Loss.Steps, p.Step)
		r.Loss.Values = append(r.Loss.Values, p.Loss)
	}
	return r
}

func statisticsOf(columns []series.Column, row int, q series.Quantity) (s *Statistics) {
	for i, c := range columns {
		if row >= len(c.Rows) || c.Rows[row][q].Count == 0 {
			continue
		}
		if s == nil {
			s = newStatistics(len(columns))
		}
		stats := c.Rows[row][q]
		s.NonFinite[i] = stats.NonFinite / stats.Count
		switch hasFinite := stats.NonFinite < stats.Count; {
		case stats.Partial && stats.NonFinite > 0:
			s.NonFinite[i] = 1
		case stats.Partial:
			s.Largest[i] = stats.Largest
		case hasFinite:
			s.RMS[i], s.Largest[i], s.Zeros[i] = stats.RMS(), stats.Largest, stats.Zeros/stats.Count
		default:
			s.Zeros[i] = 0
		}
	}
	return s
}

func newStatistics(length int) *Statistics {
	return &Statistics{RMS: blank(length), Largest: blank(length), Zeros: blank(length), NonFinite: blank(length)}
}

// Name is the module's path and type.
func (m Module) Name() string { return event.ModuleName(m.Module, m.ModuleTypes) }

// Name is that of the module at fault, or "the loss".
func (f Fault) Name() string {
	if f.Module == "" {
		return "the loss"
	}
	return event.ModuleName(f.Module, f.ModuleTypes)
}

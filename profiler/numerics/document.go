package numerics

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// Document begins with the faults. Then it has a heat map and each module's latest figures, or every sample of one module.
func (v View) Document() *document.Document {
	d := new(document.Document)
	if v.Steps == 0 {
		d.Plain = true
		d.Sentence("%s", v.whyEmpty())
		return d
	}
	v.summarise(d)
	if len(v.Modules) == 1 {
		d.Table(v.samplesTable(v.Modules[0]))
		return d
	}
	modules := v.shown()
	if maps := v.heatMaps(modules); len(maps.names) > 0 {
		d.Figure(document.Figure{Description: "A heat map of each module over steps", SVG: maps.svg(), Text: maps.text})
	} else {
		d.Sentence("No module has %s yet.", cmp.Or(v.quantity, Quantities[0]))
	}
	if len(modules) > 0 && v.quantity == "" {
		d.Table(v.latestTable(modules))
	}
	if hidden := len(v.Modules) - len(modules); hidden > 0 {
		d.Sentence("%s not shown; %%numerics PATH shows those inside one.", units.Count(hidden, "more module"))
	}
	if v.Omitted {
		d.Sentence("Later modules were checked for faults, but their statistics were not kept.")
	}
	return d
}

const noValues = "This backend computes shapes and no values, so there are no numerics to record."

func (v View) whyEmpty() string {
	switch {
	case v.ShapesOnly:
		return noValues
	case v.On:
		return "Numerics are on, but no module has run since. A module is any value with a method that takes a tensor and returns one."
	}
	return "Numerics are off, and nothing has been recorded. Run %numerics on, and then the model."
}

func (v View) summarise(d *document.Document) {
	more := ""
	if values := v.Loss.Values; len(values) > 0 {
		more = fmt.Sprintf(" The loss went from %s to %s.", lossText(values[0]), lossText(values[len(values)-1]))
	}
	if !v.On {
		more += " Numerics are now off."
	}
	d.Paragraph(units.Count(v.Steps, "step"), ", with %s.%s", units.Count(len(v.Samples), "sample"), more)
	if len(v.Faults) == 0 {
		d.Sentence("Nothing explodes, vanishes, overflows, is dead or is not finite.")
	}
	for _, f := range v.Faults {
		name := f.Name()
		if f.Module == "" {
			name = "The loss"
		}
		d.Paragraph(name+" "+verbs[f.Kind], " %s, at %s: %s.", f.when(), f.At, f.Evidence)
	}
}

var verbs = map[string]string{
	"non-finite": "is not finite", "explodes": "explodes", "overflows": "overflows", "dead": "is dead", "vanishes": "vanishes",
}

func (f Fault) when() string {
	switch {
	case !f.Over:
		return fmt.Sprint("from step ", f.Step)
	case f.Step == f.LastStep:
		return fmt.Sprintf("in step %d only", f.Step)
	}
	return fmt.Sprintf("in steps %d to %d only", f.Step, f.LastStep)
}

func lossText(x float64) string {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return "not finite"
	}
	return numberText(x)
}

// numberText has three digits, and is empty for NaN.
func numberText(x float64) string {
	if math.IsNaN(x) {
		return ""
	}
	return strconv.FormatFloat(x, 'g', 3, 64)
}

// shareText never rounds to none or to all.
func shareText(share float64) string {
	switch {
	case math.IsNaN(share):
		return ""
	case share > 0 && share < 0.005:
		return "<1%"
	case share >= 0.995 && share < 1:
		return ">99%"
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}

var figureColumns = []document.Column{
	{Heading: "RMS", Kind: document.Number},
	{Heading: "largest", Kind: document.Number, Drop: 2},
	{Heading: "zeros", Kind: document.Number, Drop: 1},
	{Heading: "non-finite", Kind: document.Number, Drop: 4},
	{Heading: "gradient", Kind: document.Number},
	{Heading: "weight", Kind: document.Number, Drop: 3},
	{Heading: "update/weight", Kind: document.Number, Drop: 5},
}

// figures returns the cells of figureColumns for one sample.
func (v View) figures(m Module, i int) []string {
	n := len(v.Samples)
	output, nonFinite := m.statistics("activations", n), ""
	switch {
	case output.NonFinite[i] > 0 && v.Samples[i].Partial:
		nonFinite = "some"
	case output.NonFinite[i] > 0:
		nonFinite = shareText(output.NonFinite[i])
	}
	rms := numberText(output.RMS[i])
	if output.NonFinite[i] == 1 {
		rms = "NaN"
	}
	// The other quantities have no column for their share that is not finite, so any at all makes them NaN.
	ofFinite := func(quantity string, figure Curve) string {
		if m.statistics(quantity, n).NonFinite[i] > 0 {
			return "NaN"
		}
		return numberText(figure[i])
	}
	return []string{
		rms, numberText(output.Largest[i]), shareText(output.Zeros[i]), nonFinite,
		ofFinite("gradients", m.statistics("gradients", n).RMS),
		ofFinite("weights", m.statistics("weights", n).RMS),
		ofFinite("updates", m.updateShare(n)),
	}
}

func (v View) latestTable(modules []Module) *document.Table {
	when, samples := "In the latest sample", v.samplesUntilNaN()
	if samples < len(v.Samples) {
		when = "In the last sample before NaNs spread"
	}
	t := &document.Table{
		Caption: document.Paragraph{Rest: when + ": each output, and the RMS of its gradient and weights"},
		Columns: slices.Concat([]document.Column{{Heading: "module"}}, figureColumns),
		Limit:   len(modules),
	}
	for _, m := range modules {
		if i := v.latest(m, samples); i >= 0 {
			t.Add(slices.Concat([]string{m.Name()}, v.figures(m, i))...)
		}
	}
	return t
}

func (v View) samplesTable(m Module) *document.Table {
	t := &document.Table{
		Caption: document.Paragraph{Lead: m.Name(), Rest: ": its output, and the RMS of its gradient and its weights"},
		Columns: slices.Concat([]document.Column{{Heading: "step", Kind: document.Number}}, figureColumns),
		Limit:   len(v.Samples),
	}
	for i, sample := range v.Samples {
		t.Add(slices.Concat([]string{strconv.Itoa(sample.Step)}, v.figures(m, i))...)
	}
	return t
}

// Started is the report as %numerics on shows it.
type Started struct{ *Report }

// Document is one line.
func (s Started) Document() *document.Document {
	d := &document.Document{Plain: true}
	switch {
	case s.ShapesOnly:
		d.Sentence(noValues)
	case s.Interval == 1:
		d.Sentence("Numerics are on: every step is sampled.")
	default:
		d.Sentence("Numerics are on: one step in %d is sampled, and all are watched for NaNs.", s.Interval)
	}
	return d
}

// Stopped is the report as %numerics off shows it.
type Stopped struct{ *Report }

// Document is one line.
func (s Stopped) Document() *document.Document {
	d := &document.Document{Plain: true}
	if s.Steps == 0 {
		d.Sentence("Numerics are off.")
	} else {
		d.Sentence("Numerics are off. %%numerics still shows the %s so far.", units.Count(s.Steps, "step"))
	}
	return d
}

package numerics

import (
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
	if maps := v.heatMaps(modules); len(modules) > 0 {
		d.Figure(document.Figure{Description: "A heat map of each module over steps", SVG: maps.svg(), Text: maps.text})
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

func (v View) whyEmpty() string {
	switch {
	case v.ShapesOnly:
		return "This backend computes shapes and no values, so there are no numerics to record."
	case v.On:
		return fmt.Sprintf("Numerics are on: each step of a model is checked, and one in %d is sampled. %%numerics shows them.", v.Interval)
	}
	return "Numerics are off, and nothing has been recorded. Run %numerics on, and then the model."
}

func (v View) summarise(d *document.Document) {
	state := "off"
	if v.On {
		state = "on"
	}
	loss := ""
	if values := v.Loss.Values; len(values) > 0 {
		loss = fmt.Sprintf("; the loss went from %s to %s", lossText(values[0]), lossText(values[len(values)-1]))
	}
	d.Paragraph(units.Count(v.Steps, "step"), ", of which %d %s kept%s. Numerics are %s.", len(v.Samples), isOrAre(len(v.Samples)), loss, state)
	if len(v.Faults) == 0 {
		d.Sentence("Nothing explodes, vanishes, overflows, is dead or is not finite.")
	}
	for _, f := range v.Faults {
		d.Paragraph(f.Name()+" "+verbs[f.Kind], " %s, at %s: %s.", f.when(), f.At, f.Evidence)
	}
}

var verbs = map[string]string{
	"non-finite": "is not finite", "explodes": "explodes", "overflows": "overflows", "dead": "is dead", "vanishes": "vanishes",
}

func isOrAre(n int) string {
	if n == 1 {
		return "is"
	}
	return "are"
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
	rms := func(quantity string) string {
		if s := m.statistics(quantity, n); s.NonFinite[i] < 1 {
			return numberText(s.RMS[i])
		} else if s.NonFinite[i] == 1 {
			return "NaN"
		}
		return ""
	}
	return []string{
		rms("activations"), numberText(output.Largest[i]), shareText(output.Zeros[i]), nonFinite,
		rms("gradients"), rms("weights"), numberText(m.updateShare(n)[i]),
	}
}

func (v View) latestTable(modules []Module) *document.Table {
	t := &document.Table{
		Caption: document.Paragraph{Rest: "In the latest sample: each module's output, and the RMS of its gradient and its weights"},
		Columns: slices.Concat([]document.Column{{Heading: "module"}}, figureColumns),
		Limit:   len(modules),
	}
	for _, m := range modules {
		if i := v.latest(m); i >= 0 {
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

package profiler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// Document is the line that %%time prints.
func (r Timing) Document() *document.Document {
	d := &document.Document{Plain: true}
	device := ""
	if r.PeakBytes > 0 {
		device = fmt.Sprintf(" in %s mode: %s in %s, peak HBM %s (%s backend, modelled)",
			r.Mode, units.Count(r.Kernels, "kernel"), units.Count(r.Launches, "launch"), units.Bytes(r.PeakBytes), r.Backend)
	}
	d.Sentence("%.3f s of host time%s", r.Seconds, device)
	return d
}

// Document gives the median time, and what one run took of the device.
func (r Repeats) Document() *document.Document {
	d := new(document.Document)
	d.Paragraph(units.Duration(r.Seconds), " of host time, the median of %s (from %s to %s, after a first of %s)",
		units.Count(r.Runs, "run"), units.Duration(r.MinSeconds), units.Duration(r.MaxSeconds), units.Duration(r.FirstSeconds))
	if r.PeakBytes > 0 {
		d.Sentence("Each is %s in %s, in %s mode on the %s backend", units.Count(r.Kernels, "kernel"), units.Count(r.Launches, "launch"), r.Mode, r.Backend)
		d.Sentence("Modelled on %s: %s, and peak HBM %s", r.Chip, units.Duration(r.ModelledSeconds), units.Bytes(r.PeakBytes))
	}
	if r.Compiles > 0 {
		d.Sentence("The runs that are counted made %s; %%cache says why", units.Count(r.Compiles, "compile"))
	}
	return d
}

// Document has a row for each run, and a sentence for each that failed or drifted.
func (r Comparison) Document() *document.Document {
	d := new(document.Document)
	kept := "the " + r.Kept + " run"
	if r.Kept == "" {
		kept = "that state"
	}
	d.Paragraph("By "+r.Setting, ", each from the same state, on the %s backend. The session keeps %s.", r.Backend, kept)
	d.Table(r.runTable())
	if slices.ContainsFunc(r.Runs, func(v Variant) bool { return v.Compiles > 0 }) {
		d.Sentence("* Modelled. Host times include the compiles; run the cell again to see them without.")
	} else {
		d.Sentence("* Modelled.")
	}
	for _, v := range r.Runs {
		if v.Error != "" {
			d.Paragraph(v.Value+" failed: ", "%s", v.Error)
		} else if v.Drift.Different > 0 {
			d.Paragraph(v.Value, " differs from %s in %d of %s, most in %s: by up to %s",
				r.Reference, v.Drift.Different, units.Count(v.Drift.Compared, "result"), v.Drift.Worst, units.Number(float64(v.Drift.MaxAbs)))
		}
	}
	if r.Unrestored > 0 {
		d.Paragraph("The runs did not start alike: ", "the cell changes %s that only a closure holds, and what it holds is not restored",
			units.Count(r.Unrestored, "tensor"))
	}
	return d
}

func (r Comparison) runTable() *document.Table {
	chip := r.Chip
	if r.Setting == "chip" {
		chip = "chip"
	}
	t := &document.Table{Columns: []document.Column{
		{Heading: r.Setting},
		{Heading: "host time", Kind: document.Number},
		{Heading: "kernels", Kind: document.Number, Drop: 1},
		{Heading: "compiles", Kind: document.Number, Drop: 2},
		{Heading: chip + " time*", Kind: document.Number},
		{Heading: "peak HBM*", Kind: document.Number},
		{Heading: "drift"},
	}}
	for _, v := range r.Runs {
		t.Add(v.Value, units.Duration(v.Seconds), countText(v.Kernels), countText(v.Compiles),
			units.Duration(v.ModelledSeconds), units.Bytes(v.PeakBytes), r.driftText(v))
	}
	return t
}

func (r Comparison) driftText(v Variant) string {
	switch {
	case v.Error != "":
		return "failed"
	case v.Drift.Compared == 0:
		return "no values"
	case v.Value == r.Reference:
		return "reference"
	case v.Drift.Different == 0:
		return "none in " + units.Count(v.Drift.Compared, "result")
	}
	return fmt.Sprintf("%.1e", float64(v.Drift.MaxRelative))
}

// Document shows the cell's time by line, by module and by op, and then on each chip.
func (r Profile) Document() *document.Document {
	d := new(document.Document)
	if r.Launches == 0 {
		d.Sentence("No kernel was launched, so there is no profile.")
		r.addRefusal(d)
		return d
	}
	host, chip := r.Measured, r.Modelled
	d.Paragraph(fmt.Sprintf("%s in %s mode on the %s backend: ", r.Cell, r.Mode, r.Backend), "%s", units.Count(r.Launches, "launch"))
	d.Paragraph("Measured here: ", "%s, with %s in kernels, %s launching, %s compiling and %s waiting, which overlap",
		units.Duration(host.WallSeconds), units.Duration(host.DeviceSeconds), units.Duration(host.HostSeconds),
		units.Duration(host.CompileSeconds), units.Duration(host.WaitSeconds))
	if chip.ModelledSeconds > 0 {
		d.Paragraph("Modelled on "+r.Chip+": ", "%s, %s bound, at %.3g%% model FLOPs utilisation; %s would add %s",
			units.Duration(chip.ModelledSeconds), chip.Bound, 100*chip.MFU, units.Count(chip.BlockingCalls, "wait"), units.Duration(chip.BlockingSeconds))
	}
	if chip.Range.High > 0 { // which the captures of earlier releases lack
		d.Sentence("That is %s. A real chip is likely to take from %s to %s", chip.Parts, units.Duration(chip.Range.Low), units.Duration(chip.Range.High))
	}
	d.Table(r.timeTable("line", document.Excerpt, r.Lines, func(row Row) string { return row.Name + "  " + clipped(row.Source, 36) }))
	if slices.ContainsFunc(r.Modules, func(row Row) bool { return row.Name != "" }) {
		d.Table(r.timeTable("module", document.Words, r.Modules, func(row Row) string { return cmp.Or(event.ModuleName(row.Name, row.ModuleTypes), "(none)") }))
	}
	d.Table(r.timeTable("op", document.Words, r.Ops, func(row Row) string { return Op{Name: row.Name, Backward: row.Backward}.shortName() }))
	if chip.ModelledSeconds > 0 {
		d.Table(r.chipTable())
	}
	r.addRefusal(d)
	if r.Unattributed > 0 {
		d.Sentence("The tables and the model leave out %s of executables past the limit of what is kept", units.Count(r.Unattributed, "launch"))
	}
	return d
}

// addRefusal says what the cell was refused, if anything, and which chips have room for that.
func (r Profile) addRefusal(d *document.Document) {
	if r.Refused == nil {
		return
	}
	r.Refused.addTo(d, r.Cell)
	var roomy []string
	for _, c := range r.Chips {
		if c.Fits {
			roomy = append(roomy, c.Chip)
		}
	}
	if len(roomy) > 0 {
		d.Sentence("Chips with room for that: %s", strings.Join(roomy, ", "))
	}
}

func (r Profile) chipTable() *document.Table {
	t := &document.Table{
		Caption: document.Paragraph{Lead: "Modelled on each chip", Rest: ", with the same kernels:"},
		Columns: []document.Column{
			{Heading: "chip"},
			{Heading: "time", Kind: document.Number},
			{Heading: "speed", Kind: document.Number, Drop: 3},
			{Heading: "bound", Drop: 1},
			{Heading: "MFU", Kind: document.Number, Drop: 2},
			{Heading: "peak HBM", Kind: document.Number, Drop: 4},
			{Heading: "of", Kind: document.Number, Drop: 5},
			{Heading: "fits"},
		},
	}
	for _, c := range r.Chips {
		fits := "no"
		if c.Fits && r.Refused != nil {
			fits = "so far"
		} else if c.Fits {
			fits = "yes"
		}
		t.Add(c.Chip, units.Duration(c.ModelledSeconds), fmt.Sprintf("%.2f×", r.Modelled.ModelledSeconds/c.ModelledSeconds), c.Bound,
			fmt.Sprintf("%.3g%%", 100*c.MFU), units.Bytes(c.PeakBytes), units.Bytes(c.CapacityBytes), fits)
	}
	return t
}

// timeTable shows shares of the measured time, or of the modelled time on a backend that runs nothing.
func (r Profile) timeTable(heading string, nameKind document.Kind, rows []Row, name func(Row) string) *document.Table {
	seconds := func(row Row) float64 { return row.MeasuredSeconds }
	if r.Measured.DeviceSeconds == 0 {
		seconds = func(row Row) float64 { return row.ModelledSeconds }
	}
	total := 0.0
	for _, row := range rows {
		total += seconds(row)
	}
	t := &document.Table{
		Columns: []document.Column{
			{Heading: heading, Kind: nameKind},
			{Heading: "ops", Kind: document.Number, Drop: 2},
			{Heading: "measured", Kind: document.Number},
			{Heading: "share", Kind: document.Chart, Drop: 1},
			{Heading: "modelled", Kind: document.Number},
		},
		Limit: document.FewRows,
	}
	for _, row := range rows {
		t.Add(name(row), countText(row.Calls), units.Duration(row.MeasuredSeconds), document.Share(seconds(row), total), units.Duration(row.ModelledSeconds))
	}
	return t
}

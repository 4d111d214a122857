package profiler

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// Document gives the verdict first, and then a section for each part of the evidence.
func (r Fit) Document() *document.Document {
	d := new(document.Document)
	r.addVerdict(d)
	d.Heading("Assumptions")
	d.Table(r.assumptionTable())
	d.Heading("HBM at the peak, in stage " + r.PeakStage)
	d.Table(kindTable(r.Kinds, r.PeakBytes))
	d.Table(r.moduleTable())
	if len(r.Padding) > 0 {
		d.Heading("Worst padding")
		d.Table(r.paddingTable())
	}
	d.Heading("Stages on " + r.Chip)
	d.Table(r.stageTable())
	if r.NominalMFU > 0 {
		d.Sentence("  Model FLOPs utilisation is at most %.0f%% as papers count it, and %.0f%% by the products that ran.", 100*r.NominalMFU, 100*r.MFU)
	} else {
		d.Sentence("  Model FLOPs utilisation is at most %.2g%%.", 100*r.MFU)
	}
	if len(r.Collectives) > 0 {
		d.Heading("Collectives in stage " + r.Stages[len(r.Stages)-1].Name)
		d.Table(r.collectiveTable())
	}
	r.XLA.addTo(d)
	d.Heading("Chips")
	d.Table(r.chipTable())
	if r.Compiles != nil {
		d.Heading(units.Count(len(r.Compiles.Shapes), "shape") + " in turn, from an empty cache")
		d.Table(r.Compiles.table())
	}
	return d
}

func (r Fit) addVerdict(d *document.Document) {
	a := r.Assumptions
	verdict := "does not fit"
	if r.Fits {
		verdict = "fits"
	}
	where, each := "a "+r.Chip+" device", ""
	if a.Devices > 1 {
		where, each = units.Count(a.Devices, r.Chip+" device"), " on each"
	}
	d.Paragraph(r.Model+": ", "%s, with %s", r.Description, units.Count(int(r.Parameters), "parameter"))
	d.Paragraph(fmt.Sprintf("It %s %s for %s: ", verdict, where, a.Task), "the peak is %s of %s%s", units.Bytes(r.PeakBytes), units.Bytes(r.CapacityBytes), each)
	switch l := r.LargestBatch; {
	case l == nil:
	case l.Value == 0 && l.Stopped != "":
		d.Sentence("No batch was found that fits: %s.", l.Stopped)
	case l.Value == 0:
		d.Sentence("No batch fits.")
	case l.Stopped != "":
		d.Sentence("A batch of %s%s fits, at %s. The search stopped there: %s.", countText(l.Value), a.batchScope(), units.Bytes(l.PeakBytes), l.Stopped)
	default:
		d.Sentence("The largest batch that fits is %s%s, at %s.", countText(l.Value), a.batchScope(), units.Bytes(l.PeakBytes))
	}
	if s := r.SmallestSlice; s != nil && (s.Devices > 1 || a.Devices > 1) {
		d.Sentence("The smallest slice that fits is %s, at %s.", s.text(), units.Bytes(s.PeakBytes))
	}
	for _, note := range r.Notes {
		d.Sentence("%s", note)
	}
	but := ""
	if r.XLA != nil {
		but = " but XLA's"
	}
	d.Sentence("Every size and time%s is modelled, on the %s backend. Nothing ran on a TPU.", but, r.Backend)
}

// batchScope says which devices share one batch, in words that follow its size. It is empty if all do.
func (a FitAssumptions) batchScope() string {
	switch {
	case a.Devices == 1 || a.Strategy == "tp":
		return ""
	case a.Strategy == "fsdp+tp":
		return " for each group that splits a layer"
	}
	return " for each device"
}

func (s Spread) text() string {
	if s.Devices == 1 {
		return "1 device"
	}
	chips := fmt.Sprintf("%s (%s)", units.Count(s.Chips, "chip"), joinSizes(s.Topology, "×"))
	if s.Devices != s.Chips {
		chips += " or " + units.Count(s.Devices, "device")
	}
	return chips + " under " + s.Strategy
}

func (r Fit) assumptionTable() *document.Table {
	a := r.Assumptions
	t := &document.Table{Columns: []document.Column{{Heading: "what"}, {Heading: "assumed"}}}
	add := func(name, value string) {
		if value != "" {
			t.Add(name, value)
		}
	}
	if a.Devices > 1 {
		add("slice", a.text())
		add("mesh", a.Mesh+"; no collective overlaps other work")
	}
	if scope := a.batchScope(); scope != "" && a.Batch > 0 {
		add("batch", countText(a.Batch)+scope)
	}
	for _, input := range a.Inputs {
		add("input", input)
	}
	add("parameters", a.DType)
	add("autocast", a.Autocast)
	add("attention", a.Attention)
	switch {
	case a.Task == "training":
		optimizer := a.Optimizer + " in " + a.OptimizerDType
		if a.MasterWeights {
			optimizer += ", on a master copy of the parameters"
		}
		checkpointing := "none"
		if a.Checkpointing {
			checkpointing = "of each block"
		}
		frozen := "none"
		if len(a.Frozen) > 0 {
			frozen = units.Count(int(r.Parameters-r.TrainedParameters), "parameter") + ": " + clipped(strings.Join(a.Frozen, ", "), 60)
		}
		add("loss", a.Loss)
		add("optimiser", optimizer)
		add("checkpointing", checkpointing)
		add("frozen", frozen)
	case a.KVLength > 0:
		add("KV cache", units.Count(a.KVLength, "token")+" for each sequence")
	default:
		add("KV cache", "none")
	}
	add("runtime", fmt.Sprintf("%s mode, %s precision, no HBM reserved", a.Mode, a.Precision))
	return t
}

func (r Fit) moduleTable() *document.Table {
	t := &document.Table{
		Columns: []document.Column{
			{Heading: "module"},
			{Heading: "in HBM", Kind: document.Number},
			{Heading: "share", Kind: document.Chart, Drop: 1},
			{Heading: "most is"},
		},
		Limit: document.FewRows,
	}
	for _, m := range r.Modules {
		t.Add(cmp.Or(m.Module, "(none)"), units.Bytes(m.PaddedBytes), document.Share(float64(m.PaddedBytes), float64(r.PeakBytes)), m.Kinds[0].Kind)
	}
	return t
}

func (r Fit) paddingTable() *document.Table {
	t := &document.Table{Columns: []document.Column{
		{Heading: "shape"},
		{Heading: "in HBM", Kind: document.Number, Drop: 1},
		{Heading: "of it padding", Kind: document.Number},
		{Heading: "first seen as"},
	}}
	for _, w := range r.Padding {
		t.Add(w.Shape, units.Bytes(w.PaddedBytes), units.Bytes(w.PaddedBytes-w.UnpaddedBytes), w.Of)
	}
	return t
}

func (r Fit) stageTable() *document.Table {
	t := &document.Table{Columns: []document.Column{
		{Heading: "stage"},
		{Heading: "peak", Kind: document.Number},
		{Heading: "time", Kind: document.Number},
		{Heading: "bound by"},
	}}
	for _, s := range r.Stages {
		if s.Name == "load" { // whose time would be a disk's
			t.Add(s.Name, units.Bytes(s.PeakBytes), "", "")
		} else {
			t.Add(s.Name, units.Bytes(s.PeakBytes), units.Duration(s.ModelledSeconds), s.Bound)
		}
	}
	return t
}

func (r Fit) collectiveTable() *document.Table {
	t := &document.Table{Columns: []document.Column{
		{Heading: "kind"},
		{Heading: "axis"},
		{Heading: "count", Kind: document.Number, Drop: 1},
		{Heading: "each device sends", Kind: document.Number},
		{Heading: "link time", Kind: document.Number},
	}}
	for _, e := range r.Collectives {
		t.Add(e.Kind, e.Axis, countText(e.Count), units.Bytes(int64(e.Bytes)), units.Duration(e.ModelledSeconds))
	}
	return t
}

func (r Fit) chipTable() *document.Table {
	t := &document.Table{Columns: []document.Column{
		{Heading: "device"},
		{Heading: "HBM", Kind: document.Number},
		{Heading: "peak", Kind: document.Number},
		{Heading: "step", Kind: document.Number},
		{Heading: "fits"},
	}}
	for _, v := range r.Chips {
		if v.Error != "" {
			t.Add(v.Chip, units.Bytes(v.CapacityBytes), "", "", "no: "+v.Error)
			continue
		}
		fits := "no"
		if v.Fits {
			fits = "yes"
		}
		t.Add(v.Chip, units.Bytes(v.CapacityBytes), units.Bytes(v.PeakBytes), units.Duration(v.StepSeconds), fits)
	}
	return t
}

func (c *ShapeCosts) table() *document.Table {
	t := &document.Table{Columns: []document.Column{
		{Heading: "bounds"},
		{Heading: "compiles", Kind: document.Number},
		{Heading: "peak", Kind: document.Number},
		{Heading: "time in all", Kind: document.Number},
	}}
	add := func(name string, cost ShapeCost) {
		t.Add(name, countText(cost.Compiles), units.Bytes(cost.PeakBytes), units.Duration(cost.ModelledSeconds))
	}
	add("none", c.WithoutBounds)
	var bounds []string
	for dim, bound := range c.Bounds {
		if bound > 0 {
			bounds = append(bounds, fmt.Sprintf("Bound(%d, %d)", dim, bound))
		}
	}
	if len(bounds) > 0 {
		add(strings.Join(bounds, "."), c.WithBounds)
	}
	return t
}

package profiler

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/profiler/document"
)

// Document gives the verdict first, and then a section for each part of the evidence.
func (r Fit) Document() *document.Document {
	d := new(document.Document)
	r.addVerdict(d)
	r.addPlans(d)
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
	if r.Parts != (cost.Parts{}) {
		d.Sentence("  The %s spends %v.", r.stepName(), r.Parts)
	}
	if r.NominalMFU > 0 {
		d.Sentence("  Model FLOPs utilisation is %.0f%% as papers count it, and %.0f%% by the products that ran.", 100*r.NominalMFU, 100*r.MFU)
	} else {
		d.Sentence("  Model FLOPs utilisation is %.2g%%.", 100*r.MFU)
	}
	if len(r.Collectives) > 0 {
		d.Heading("Collectives in stage " + r.Stages[len(r.Stages)-1].Name)
		d.Table(r.collectiveTable())
	}
	r.XLA.addTo(d)
	r.Script.addTo(d)
	if len(r.Chips) > 1 {
		d.Heading("Chips")
		d.Table(r.chipTable())
	}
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
	if r.Parameters > 0 {
		d.Paragraph(r.Model+": ", "%s, with %s", r.Description, units.Count(int(r.Parameters), "parameter"))
	} else {
		d.Paragraph(r.Model+": ", "%s", r.Description)
	}
	d.Paragraph(fmt.Sprintf("It %s %s for %s: ", verdict, where, a.Task), "the peak is %s of %s%s", units.Bytes(r.PeakBytes), units.Bytes(r.CapacityBytes), each)
	r.addSpeed(d)
	for _, finding := range r.Findings() {
		d.Sentence("%s", finding)
	}
}

// Findings has, in sentences, what the searches found and the notes.
func (r Fit) Findings() (all []string) {
	a := r.Assumptions
	say := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	switch l := r.LargestBatch; {
	case l == nil:
	case l.Value == 0 && l.Stopped != "":
		say("No batch was found that fits: %s.", l.Stopped)
	case l.Value == 0:
		say("No batch fits.")
	case l.Stopped != "":
		say("A batch of %s%s fits, at %s. The search stopped there: %s.", countText(l.Value), a.batchScope(), units.Bytes(l.PeakBytes), l.Stopped)
	default:
		say("The largest batch that fits is %s%s, at %s.", countText(l.Value), a.batchScope(), units.Bytes(l.PeakBytes))
	}
	if s := r.SmallestSlice; s != nil && (s.Devices > 1 && !r.Fits || a.Devices > 1) {
		same := ""
		if len(r.Plans) > 0 { // which may need fewer devices
			same = " with the same flags"
		}
		say("The smallest slice that fits%s is %s, at %s.", same, s.text(), units.Bytes(s.PeakBytes))
	}
	all = append(all, r.Notes...)
	but := ""
	if r.XLA != nil {
		but = " but XLA's"
	}
	say("Every size and time%s is modelled, on the %s backend. Nothing ran on a TPU.", but, r.Backend)
	return all
}

func (r Fit) addSpeed(d *document.Document) {
	switch s := r.Serving; {
	case s != nil:
		d.Sentence("With %s at once, it makes %s tokens a second, one of each in %s. One prompt alone has its first token in %s.",
			units.Count(s.Sequences, "sequence"), rateText(r.TokensPerSecond), timeInRange(s.TokenSeconds, s.TokenRange), units.Duration(s.FirstTokenSeconds))
	case r.TokensPerSecond > 0:
		d.Sentence("A step takes %s, which is %s tokens a second.", timeInRange(r.StepSeconds, r.StepRange), rateText(r.TokensPerSecond))
	case r.StepSeconds > 0:
		d.Sentence("A step takes %s.", timeInRange(r.StepSeconds, r.StepRange))
	}
}

func rateText(perSecond float64) string {
	if perSecond < 10 {
		return fmt.Sprintf("%.2g", perSecond)
	}
	return countText(int(math.Round(perSecond)))
}

func timeInRange(seconds float64, likely cost.Range) string {
	if likely.High <= likely.Low {
		return units.Duration(seconds)
	}
	return fmt.Sprintf("%s (likely %s to %s)", units.Duration(seconds), units.Duration(likely.Low), units.Duration(likely.High))
}

// addPlans sets the plans beside what was asked, and then gives their commands.
func (r Fit) addPlans(d *document.Document) {
	if len(r.Plans) == 0 {
		return
	}
	d.Heading("Plans that fit, the quickest first")
	t := &document.Table{Columns: []document.Column{{}, {Heading: "as asked", Drop: 1}}}
	for i := range r.Plans {
		t.Columns = append(t.Columns, document.Column{Heading: fmt.Sprint("plan ", i+1)})
	}
	for _, row := range r.Comparison() {
		t.Add(append([]string{row.Name}, row.Values...)...)
	}
	d.Table(t)
	for i, p := range r.Plans {
		d.Command(fmt.Sprintf("%d: ", i+1), p.Command)
	}
}

// FitRow is one respect in which plans are compared.
type FitRow struct {
	Name string `json:"name"`
	// Values has that of the run as it was asked, and then that of each plan.
	Values []string `json:"values"`
}

// Comparison leaves out the rows that apply to no plan, and the minor ones in which no plan differs.
func (r Fit) Comparison() (rows []FitRow) {
	plans := append([]FitPlan{r.AsPlan()}, r.Plans...)
	isMinor := map[string]bool{}
	for i, p := range plans {
		for j, fact := range p.facts() {
			if i == 0 {
				rows = append(rows, FitRow{Name: fact.name})
				isMinor[fact.name] = fact.minor
			}
			rows[j].Values = append(rows[j].Values, fact.value)
		}
	}
	return slices.DeleteFunc(rows, func(row FitRow) bool {
		isSame := len(slices.Compact(slices.Clone(row.Values))) == 1
		return isSame && (row.Values[0] == "" || isMinor[row.Name])
	})
}

type fact struct {
	name, value string
	minor       bool
}

// facts has the same names for every plan. The value of one that does not apply is empty.
func (p FitPlan) facts() []fact {
	a, serving := p.Assumptions, cmp.Or(p.Serving, new(FitServing))
	when := func(applies bool, text string) string {
		if !applies {
			return ""
		}
		return text
	}
	training := a.Task == "training"
	return []fact{
		{name: "peak", value: units.Bytes(p.PeakBytes)},
		{name: "step", value: when(p.Serving == nil, units.Duration(p.StepSeconds))},
		{name: "tokens a second", value: when(p.TokensPerSecond > 0, rateText(p.TokensPerSecond))},
		{name: "each token", value: when(p.Serving != nil, units.Duration(serving.TokenSeconds))},
		{name: "first token", value: when(p.Serving != nil, units.Duration(serving.FirstTokenSeconds))},
		{name: "utilisation", value: when(p.NominalMFU > 0, fmt.Sprintf("%.0f%%", 100*p.NominalMFU))},
		{name: "devices", minor: true, value: a.devicesText(p.Chip)},
		{name: "mesh", value: a.Mesh},
		{name: "global batch", minor: true, value: when(a.GlobalBatch > 0, countText(a.GlobalBatch))},
		{name: "passes", value: when(a.Accumulate > 0, countText(a.Accumulate))},
		{name: "checkpointing", value: when(training && (a.Optimizer != "" || a.Checkpointing), a.policyText())},
		{name: "loss chunks", minor: true, value: when(a.LossChunks > 0, countText(a.LossChunks))},
		{name: "keeps gathered", value: when(a.KeepGathered, "yes")},
		{name: "attention", minor: true, value: when(a.Attention == "plain" || a.Attention == "flash", a.Attention)},
		{name: "autocast", minor: true, value: a.Autocast},
		{name: "packed weights", value: a.Quantization},
		{name: "KV cache", value: a.KVDType},
		{name: "results", value: when(p.ChangesResults, "differ")},
	}
}

func (s Spread) devicesText(chip string) string {
	switch {
	case s.Slice == "":
		return fmt.Sprint(countText(s.Devices), " of ", chip)
	case s.Slices > 1:
		return fmt.Sprint(s.Slices, " × ", s.Slice)
	}
	return s.Slice
}

func (a FitAssumptions) policyText() string {
	var parts []string
	if len(a.Save) > 0 {
		parts = append(parts, "saves "+strings.Join(a.Save, ", "))
	}
	if len(a.Offload) > 0 {
		parts = append(parts, "offloads "+strings.Join(a.Offload, ", "))
	}
	if a.Checkpointing {
		return cmp.Or(strings.Join(parts, "; "), "of each block")
	}
	return "none"
}

// batchScope says which devices share one batch, in words that follow its size. It is empty if all do.
func (a FitAssumptions) batchScope() (scope string) {
	switch groups := a.GlobalBatch / max(a.Batch*max(a.Accumulate, 1), 1); {
	case groups >= a.Devices && a.Devices > 1:
		scope = " for each device"
	case groups > 1:
		scope = " for each group of " + units.Count(a.Devices/groups, "device")
	}
	if a.Accumulate > 1 {
		scope += " in each pass"
	}
	return scope
}

func (s Spread) text() string {
	if s.Devices == 1 {
		return "1 device"
	}
	shape := joinSizes(s.Topology, "×")
	if s.Slices > 1 {
		shape = fmt.Sprint(s.Slices, " slices of ", shape)
	}
	chips := fmt.Sprintf("%s (%s)", units.Count(s.Chips, "chip"), shape)
	if s.Devices != s.Chips {
		chips += " or " + units.Count(s.Devices, "device")
	}
	if s.Slice != "" {
		chips = s.Slice + ", with " + chips
	}
	return chips + " under " + s.Strategy
}

func (r Fit) assumptionTable() *document.Table {
	t := &document.Table{Columns: []document.Column{{Heading: "what"}, {Heading: "assumed"}}}
	for _, row := range r.Assumed() {
		t.Add(row.Name, row.Values[0])
	}
	return t
}

// Assumed has the assumptions that apply, each with one value.
func (r Fit) Assumed() (rows []FitRow) {
	a := r.Assumptions
	add := func(name, value string) {
		if value != "" {
			rows = append(rows, FitRow{Name: name, Values: []string{value}})
		}
	}
	if a.Devices > 1 {
		add("slice", a.text())
		add("mesh", a.Mesh)
	}
	if scope := a.batchScope(); scope != "" && a.Batch > 0 {
		add("batch", fmt.Sprintf("%s%s, and %s in all", countText(a.Batch), scope, countText(a.GlobalBatch)))
	} else if len(a.Inputs) == 0 && a.Batch > 0 {
		add("batch", countText(a.Batch))
	}
	for _, input := range a.Inputs {
		add("input", input)
	}
	add("parameters", a.DType)
	add("packed weights", a.Quantization)
	if a.LoRARank > 0 {
		add("adapters", fmt.Sprint("LoRA of rank ", a.LoRARank))
	}
	if a.NarrowActivations {
		add("autocast", a.Autocast+", with 16-bit activations between blocks")
	} else {
		add("autocast", a.Autocast)
	}
	add("attention", a.Attention)
	switch {
	case a.Task == "training":
		r.addTraining(add)
	case a.KVLength > 0:
		add("KV cache", strings.TrimSuffix(units.Count(a.KVLength, "token")+" for each sequence, in "+a.KVDType, ", in "))
	case len(a.Inputs) > 0:
		add("KV cache", "none")
	}
	if a.PrefillChunk > 0 {
		add("prefill", units.Count(a.PrefillChunk, "token")+" at most in a step")
	}
	add("runtime", fmt.Sprintf("%s mode, %s precision", a.Mode, a.Precision))
	return rows
}

func (r Fit) addTraining(add func(name, value string)) {
	a := r.Assumptions
	if a.Optimizer == "" { // so the user's own code decides all of this
		return
	}
	optimizer := a.Optimizer + " in " + a.OptimizerDType
	if a.MasterWeights {
		optimizer += ", on a master copy of the parameters"
	}
	frozen := "none"
	if len(a.Frozen) > 0 {
		frozen = units.Count(int(r.Parameters-r.TrainedParameters), "parameter") + ": " + clipped(strings.Join(a.Frozen, ", "), 60)
	}
	add("loss", a.Loss)
	add("optimiser", optimizer)
	add("checkpointing", a.policyText())
	if a.KeepGathered {
		add("weights", "kept gathered from forward to backward")
	}
	add("frozen", frozen)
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
		{Heading: "slice", Drop: 1},
		{Heading: "HBM", Kind: document.Number},
		{Heading: "peak", Kind: document.Number},
		{Heading: r.stepName(), Kind: document.Number},
	}}
	if r.DecodeSeconds > 0 {
		t.Columns = append(t.Columns, document.Column{Heading: "decode", Kind: document.Number})
	}
	t.Columns = append(t.Columns, document.Column{Heading: "fits"})
	for _, v := range r.Chips {
		figures, fits := []string{units.Bytes(v.PeakBytes), units.Duration(v.StepSeconds), units.Duration(v.DecodeSeconds)}, "no"
		if v.Error != "" {
			figures, fits = make([]string, len(figures)), "no: "+v.Error
		} else if v.Fits {
			fits = "yes"
		}
		row := append([]string{v.Chip, v.Slice, units.Bytes(v.CapacityBytes)}, figures...)
		t.Add(append(row[:len(t.Columns)-1], fits)...)
	}
	return t
}

// stepName says what StepSeconds is the time of.
func (r Fit) stepName() string {
	if r.DecodeSeconds > 0 {
		return "prefill"
	}
	return "step"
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

package profiler

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/loops"
)

// Document lists the executables, and the kernels of the featured one. Its page is "executables".
func (r Graph) Document() *document.Document {
	d := new(document.Document)
	executables := r.executableTable()
	if r.Launches == 0 {
		d.Sentence("Nothing has been launched on the %s backend by the last cell that used it.", r.Backend)
		executables.Summary = []string{"No cell has launched anything on the " + r.Backend + " backend."}
		d.Table(executables)
		return d
	}
	d.Paragraph(fmt.Sprintf("%s in %s mode on the %s backend: ", r.Cell, r.Mode, r.Backend),
		"%s ran as %s in %s", units.Count(r.Ops, "op"), units.Count(r.Kernels, "kernel"), units.Count(r.Launches, "launch"))
	r.describeFlow(d)
	executables.Summary = append(d.Opening(), "Times are modelled on "+r.Chip+".")
	d.Table(executables)

	p, ok := r.Featured()
	if !ok {
		d.Sentence("%%graph KEY shows an executable's kernels.")
		return d
	}
	if p.XLA != nil {
		d.Paragraph("XLA's own analysis: ", "%s", p.XLA.text())
	}
	d.Table(r.kernelTable(p))
	return d
}

// describeFlow says what repeats, and what fuse mode would make of the cell.
func (r Graph) describeFlow(d *document.Document) {
	if r.Flow == nil {
		return
	}
	if len(r.Flow.Loops) > 0 {
		longest := slices.MaxFunc(r.Flow.Loops, func(a, b loops.Loop) int { return a.Rounds*(a.End()-a.Start()) - b.Rounds*(b.End()-b.Start()) })
		d.Sentence("Its main loop has %s.", units.Count(longest.Rounds, "round"))
	}
	if f := r.Flow.Forecast; f != nil && f.Kernels < f.Replaced {
		work := "it"
		if f.Covered < r.Launches {
			work = "its first " + units.Count(f.Replaced, "kernel")
		}
		d.Sentence("In fuse mode %s would run as %s in %s.", work, units.Count(f.Kernels, "kernel"), units.Count(f.Launches, "launch"))
	}
}

// Featured returns the program whose kernels the document shows. There is none if the cell ran
// several programs of one op each, as it does in strict mode.
func (r Graph) Featured() (p Program, ok bool) {
	if len(r.Programs) == 0 {
		return p, false
	}
	p = r.Programs[r.Main()]
	return p, p.Ops > 1 || len(r.Programs) == 1
}

func (r Graph) executableTable() *document.Table {
	t := &document.Table{
		Columns: []document.Column{
			{Heading: "executable"},
			{Heading: "launches", Kind: document.Number, Drop: 1},
			{Heading: "ops", Kind: document.Number, Drop: 3},
			{Heading: "kernels", Kind: document.Number, Drop: 2},
			{Heading: "modelled", Kind: document.Number},
			{Heading: "flushed by", Drop: 5},
			{Heading: "last op at", Drop: 4},
			{Heading: "computes"},
		},
		Name: "executables", SortsBy: "time", Opens: "kernels",
	}
	for _, p := range r.Programs {
		var computed []Op
		for _, n := range p.Nodes {
			computed = append(computed, n.Ops...)
		}
		t.Rows = append(t.Rows, document.Row{
			Cells: []string{
				ShortKey(p.Key), countText(p.Launches), countText(p.Ops), countText(p.Kernels), units.Duration(p.Cost.ModelledSeconds),
				p.Reason, p.At, strings.Join(OpNames(slices.Compact(computed), 4), " "),
			},
			Weight:  p.Cost.ModelledSeconds * float64(p.Launches),
			Details: func() []string { return r.executableDetails(p) },
			Open: func() document.Page {
				kernels := r.kernelTable(p)
				return document.Page{Summary: []string{kernels.Caption.Lead + kernels.Caption.Rest}, Table: kernels}
			},
		})
	}
	return t
}

func (r Graph) executableDetails(p Program) []string {
	var ops []Op
	for _, c := range p.Calls {
		ops = append(ops, c.Op)
	}
	facts := document.Facts("flushed by", p.Reason, "bound by", p.Cost.Bound, "HBM that a launch adds at its peak", units.Bytes(p.PeakBytes))
	return append(facts, r.opsByLine(ops)...)
}

func (r Graph) kernelTable(p Program) *document.Table {
	t := &document.Table{
		Caption: document.Paragraph{Lead: "Kernels of " + ShortKey(p.Key), Rest: ", in the order that they run, with their times modelled on " + r.Chip + ":"},
		Columns: []document.Column{
			{Heading: "#", Kind: document.Number, BrowserOnly: true},
			{Heading: "kernel"},
			{Heading: "result"},
			{Heading: "data", Kind: document.Number, Drop: 2},
			{Heading: "modelled", Kind: document.Number, Drop: 1},
			{Heading: "fused ops"},
			{Heading: "written to HBM because"},
		},
		SortsBy: "time",
	}
	for i, n := range p.Nodes[p.Inputs():] {
		t.Rows = append(t.Rows, document.Row{
			Cells: []string{
				countText(i + 1), n.Kind, n.result(), units.Bytes(n.Bytes), units.Duration(n.Cost.ModelledSeconds),
				inModule(strings.Join(OpNames(n.Ops, 8), " "), n.Module()), n.Cut,
			},
			Weight:  n.Cost.ModelledSeconds,
			Details: func() []string { return r.kernelDetails(p, n) },
		})
	}
	return t
}

func (n Node) result() string { return strings.TrimSpace(n.Shape + " " + n.Name) }

func (r Graph) kernelDetails(p Program, n Node) []string {
	var reads []string
	for _, from := range n.Inputs {
		text := p.Nodes[from].result()
		if from >= p.Inputs() {
			text = fmt.Sprintf("#%d %s", from-p.Inputs()+1, text)
		}
		reads = append(reads, text)
	}
	facts := document.Facts(
		"reads", strings.Join(reads, ", "),
		"writes", n.result()+", "+units.Bytes(n.PaddedBytes)+" with its padding",
		"written to HBM because", n.Cut,
		"bound by", n.Cost.Bound,
		"module", n.Module(),
	)
	return append(facts, r.opsByLine(n.Ops)...)
}

// opsByLine quotes each line that some ops came from, with those ops under it.
func (r Graph) opsByLine(ops []Op) (lines []string) {
	var order []string
	from := map[string][]Op{}
	for _, op := range ops {
		if from[op.At] == nil {
			order = append(order, op.At)
		}
		from[op.At] = append(from[op.At], op)
	}
	for _, at := range order {
		lines = append(lines, at+"  "+Quote(r.Sources, at), "    "+strings.Join(OpNames(from[at], 24), " "))
	}
	return lines
}

// Quote returns the text of a line such as "[3]:2", or "" if that is not kept.
func Quote(sources map[string]string, at string) string {
	colon := strings.LastIndexByte(at, ':')
	if colon < 0 {
		return ""
	}
	number, _ := strconv.Atoi(at[colon+1:])
	lines := strings.Split(sources[at[:colon]], "\n")
	if number < 1 || number > len(lines) {
		return ""
	}
	return strings.TrimSpace(lines[number-1])
}

// Document is the module with the most ops, as text that a file could hold.
func (r HLO) Document() *document.Document {
	d := &document.Document{Plain: true}
	if len(r.Modules) == 0 {
		d.Preformatted("// No cell has launched anything.")
		return d
	}
	m := slices.MaxFunc(r.Modules, func(a, b Module) int { return a.Ops - b.Ops })
	title := fmt.Sprintf("// Executable %s of %s", ShortKey(m.Key), r.Cell)
	if len(r.Modules) > 1 {
		title += fmt.Sprintf(", the largest of %d; %%graph lists them, and %%hlo KEY shows another", len(r.Modules))
	}
	if m.Refusal != "" {
		title += "\n// It would be refused: " + strings.ReplaceAll(m.Refusal, "\n", "\n// ")
	}
	lines := []string{title, strings.TrimSuffix(m.Text, "\n")}
	for _, k := range m.Kernels { // as comments, so that the whole can still be compiled
		about := fmt.Sprintf("The kernel %q is a plain loop, and not Mosaic's: %s", k.Name, k.Refusal)
		if k.Refusal == "" {
			about = fmt.Sprintf("The kernel %q in Mosaic, decoded from its tpu_custom_call:\n%s", k.Name, strings.TrimSuffix(k.Mosaic, "\n"))
		}
		lines = append(lines, "", "// "+strings.ReplaceAll(about, "\n", "\n// "))
	}
	d.Preformatted(strings.Join(lines, "\n"))
	return d
}

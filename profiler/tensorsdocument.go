package profiler

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

var tensorColumns = []document.Column{
	{Heading: "name"},
	{Heading: "shape"},
	{Heading: "device", Drop: 2},
	{Heading: "data", Kind: document.Number},
	{Heading: "state", Drop: 4},
	{Heading: "kind", Drop: 3},
	{Heading: "made at", Drop: 1},
}

// Document lists the tensors. Its page "tensors" has a row for each of them, in order.
func (r Tensors) Document() *document.Document {
	d := new(document.Document)
	variables := r.byVariable()
	if len(r.Tensors) == 0 {
		d.Sentence("No variable holds a tensor.")
	} else {
		d.Paragraph(units.Count(len(r.Tensors), "tensor"), " in %s, on the %s backend", units.Count(len(variables), "variable"), r.Backend)
	}

	// In a long list, a variable that would crowd out the others is summed up in one row.
	crowded := len(r.Tensors) > document.MaxRows && len(variables) > 1
	printed := &document.Table{Columns: tensorColumns, Limit: 4 * document.MaxRows}
	all := &document.Table{
		Columns: tensorColumns, Name: "tensors", BrowserOnly: true, SortsBy: "size",
		Summary: []string{fmt.Sprintf("Variables hold %s, on the %s backend.", units.Count(len(r.Tensors), "tensor"), r.Backend)},
	}
	for _, group := range variables {
		first := len(all.Rows)
		for _, t := range group {
			all.Rows = append(all.Rows, tensorRow(t))
		}
		if crowded && len(group) > 2 {
			printed.Rows = append(printed.Rows, variableRow(group))
		} else {
			printed.Rows = append(printed.Rows, all.Rows[first:]...)
		}
	}
	d.Table(printed)
	d.Table(all)
	if len(printed.Rows) < len(r.Tensors) {
		d.Sentence("%%who NAME lists a variable's.")
	}
	return d
}

// byVariable splits the tensors into each variable's, which are consecutive.
func (r Tensors) byVariable() (groups [][]tensorinfo.Tensor) {
	for i, t := range r.Tensors {
		if i == 0 || t.Variable != r.Tensors[i-1].Variable {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], t)
	}
	return groups
}

func tensorRow(t tensorinfo.Tensor) document.Row {
	return document.Row{
		Cells:   []string{t.Name, t.Shape, t.Where(), units.Bytes(t.Bytes), t.State, kindOrView(t), t.MadeAt},
		Weight:  float64(t.Bytes),
		Details: func() []string { return []string{"Reading " + t.Name + "…"} },
		Load: func(ctx context.Context) []string {
			look := tensorinfo.Look{Bins: tensorinfo.SummaryBins, Window: &tensorinfo.Window{Rows: 4, Columns: 5}}
			detail, err := tensorinfo.Read(ctx, t.Name, look)
			if err != nil {
				return []string{err.Error()}
			}
			return strings.Split(detail.Document().Text(0), "\n")
		},
	}
}

func kindOrView(t tensorinfo.Tensor) string {
	if t.View {
		return "view"
	}
	return t.Kind
}

func variableRow(group []tensorinfo.Tensor) document.Row {
	var bytes int64
	var devices, states, kinds []string
	for _, t := range group {
		bytes += t.Bytes
		devices = append(devices, t.Where())
		states = append(states, t.State)
		kinds = append(kinds, kindOrView(t))
	}
	distinct := func(words []string) string {
		slices.Sort(words)
		return strings.Join(slices.Compact(words), ", ")
	}
	return document.Row{Cells: []string{
		group[0].Variable, units.Count(len(group), "tensor"), distinct(devices), units.Bytes(bytes), distinct(states), distinct(kinds), "",
	}}
}

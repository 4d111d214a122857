package widgets

import (
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/inspector/drawing"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
)

// short is enough of a key to tell it by.
func short(key string) string { return key[:8] }

func graphView(r profiler.Graph) *document {
	d := new(document)
	if r.Launches == 0 {
		d.paragraph("", "Nothing has been launched on the %s backend by the last cell that used it.", r.Backend)
		return d
	}
	d.paragraph(fmt.Sprintf("%s in %s mode on the %s backend: ", r.Cell, r.Mode, r.Backend),
		"%s ran as %s in %s", units.Count(r.Ops, "op"), units.Count(r.Kernels, "kernel"), units.Count(r.Launches, "launch"))
	var rows [][]string
	for _, p := range r.Programs {
		var ops []profiler.Op
		for _, n := range p.Nodes {
			ops = append(ops, n.Ops...)
		}
		rows = append(rows, []string{
			short(p.Key), units.Count(p.Launches, ""), units.Count(p.Ops, ""), units.Count(p.Kernels, ""), duration(p.Cost.ModelledSeconds),
			p.Reason, p.At, strings.Join(profiler.OpNames(slices.Compact(ops), 4), " "),
		})
	}
	d.table([]string{"executable", ">launches", ">ops", ">kernels", ">modelled", "flushed by", "last op at", "computes"}, rows)

	p := r.Programs[r.Main()]
	if p.Ops < 2 && len(r.Programs) > 1 {
		d.paragraph("", "%%graph KEY shows an executable's kernels.")
		return d
	}
	if x := p.XLA; x != nil {
		d.paragraph("XLA's own analysis: ", "%.3g FLOPs, %s accessed; %s of arguments, %s of outputs, of which %s replace arguments, and %s of temporaries",
			x.FLOPs, units.Bytes(int64(x.BytesAccessed)), units.Bytes(x.ArgumentBytes), units.Bytes(x.OutputBytes), units.Bytes(x.AliasedBytes), units.Bytes(x.TemporaryBytes))
	}
	d.paragraph("Kernels of "+short(p.Key), ", in the order that they run, with their times modelled on %s:", r.Chip)
	rows = nil
	for _, n := range p.Nodes[len(p.Nodes)-p.Kernels:] {
		rows = append(rows, []string{
			n.Kind, strings.TrimSpace(n.Shape + " " + n.Name), units.Bytes(n.Bytes), duration(n.Cost.ModelledSeconds),
			inModule(strings.Join(profiler.OpNames(n.Ops, 8), " "), n.Module()), n.Cut,
		})
	}
	d.table([]string{"kernel", "result", ">data", ">modelled", "fused ops", "written to HBM because"}, rows)
	d.html.WriteString("<details><summary>Diagram</summary>\n")
	d.image("The kernels of "+short(p.Key)+" and the buffers between them", diagram(p))
	d.html.WriteString("</details>\n")
	return d
}

var kernelColours = map[string]string{"input": "#f1f3f5", "matmul": "#ffe3c2", "convolution": "#ffe3c2", "reduce": "#d5f0dc", "rows": "#d5f0dc", "map": "#d9e7fd"}

func diagram(p profiler.Program) string {
	var b strings.Builder
	d, _ := drawing.Drawer(p.Nodes, "kernel")(drawing.View{Boxes: 60})
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" font-family="monospace" font-size="11">`+
		`<rect width="100%%" height="100%%" rx="6" fill="#fff"/>`, d.Width, d.Height)
	for _, f := range d.Frames {
		fmt.Fprintf(&b, `<rect x="%.0f" y="%.0f" width="%.0f" height="%.0f" rx="8" fill="none" stroke="#c3cad3"/><text x="%.0f" y="%.0f" fill="#5f6b7d">%s</text>`,
			f.X, f.Y, f.Width, f.Height, f.X+drawing.Padding, f.Y+drawing.LineHeight+2, html.EscapeString(inert(f.Lines[0])))
	}
	for _, e := range d.Edges {
		fmt.Fprintf(&b, `<path d="%s" fill="none" stroke="#9aa3ad"/>`, e.Path)
	}
	for _, box := range d.Boxes {
		colour, known := kernelColours[box.Kind]
		if box.Group != 0 {
			colour = kernelColours["input"]
		} else if !known {
			colour = "#ebdefa"
		}
		fmt.Fprintf(&b, `<rect x="%.0f" y="%.0f" width="%.0f" height="%.0f" rx="5" fill="%s" stroke="#7d8792"/>`, box.X, box.Y, box.Width, box.Height, colour)
		for i, line := range box.Lines {
			fmt.Fprintf(&b, `<text x="%.0f" y="%.0f" font-weight="%d">%s</text>`, box.X+drawing.Padding,
				box.Y+drawing.Padding+float64((i+1)*drawing.LineHeight-4), 700-300*min(i, 1), html.EscapeString(inert(line)))
		}
	}
	return b.String() + "</svg>"
}

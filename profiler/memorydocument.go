package profiler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// Document shows what is in HBM. Its pages are "buffers", "variables" and, after running out, "refused".
func (r HBM) Document() *document.Document {
	d := new(document.Document)
	origin := "measured"
	if r.Modelled {
		origin = "modelled"
	}
	peak := ""
	if r.Cell != "" {
		peak = fmt.Sprintf(", and %s at the peak of %s", units.Bytes(r.PeakBytes), r.Cell)
	}
	d.Paragraph(fmt.Sprintf("HBM on %s %s (%s): ", r.Backend, r.Chip, origin), "%s of %s in use%s", units.Bytes(r.LiveBytes), units.Bytes(r.CapacityBytes), peak)
	if m := r.Device; m != nil {
		d.Paragraph("The device says, through XLA: ", "%s of %s in use, and %s at the process's peak",
			units.Bytes(m.InUseBytes), units.Bytes(m.LimitBytes), units.Bytes(m.PeakBytes))
	}
	r.Refused.addTo(d, r.Cell)
	d.Table(kindTable(r.Kinds, r.LiveBytes))
	d.Table(r.variableTable())
	d.Table(bufferTable("buffers", r.Buffers, withKinds(d.Opening(), r.Kinds)))
	if m := r.OutOfMemory; m != nil {
		summary := fmt.Sprintf("Out of HBM at %s on %s %s (modelled), which would have needed %s of %s",
			m.At, r.Backend, r.Chip, units.Bytes(m.Bytes), units.Bytes(cmp.Or(m.CapacityBytes, r.CapacityBytes)))
		m.addRefusedBuffers(d, summary)
	}
	return d
}

// addTo says what a cell was refused, unless r is nil.
func (r *Refusal) addTo(d *document.Document, cell string) {
	if r != nil {
		d.Paragraph(fmt.Sprintf("%s was refused %s on %s", cell, units.Bytes(r.WantedBytes), r.Device), ": %s at %s would have exceeded %s by %s",
			r.Shape, r.At, units.Bytes(r.CapacityBytes), units.Bytes(r.Bytes-r.CapacityBytes))
	}
}

// addRefusedBuffers is for the moment of a refusal.
func (r Moment) addRefusedBuffers(d *document.Document, summary string) {
	d.Paragraph("Out of HBM at "+r.At, ", which would have needed %s:", units.Bytes(r.Bytes))
	d.Table(bufferTable("refused", r.Buffers, withKinds([]string{summary}, r.Kinds)))
}

func (r HBM) variableTable() *document.Table {
	t := &document.Table{
		Columns: []document.Column{
			{Heading: "variable"},
			{Heading: "holds", Kind: document.Number},
			{Heading: "dropping it frees", Kind: document.Number},
			{Heading: "buffers", Kind: document.Number, Drop: 3, BrowserOnly: true},
			{Heading: "share", Kind: document.Chart, Drop: 1, BrowserOnly: true},
			{Heading: "shared with", Drop: 2},
		},
		Limit: document.FewRows, Name: "variables", SortsBy: "size", Opens: "buffers",
		// Where each variable is one buffer of its own, the table of buffers says it all.
		BrowserOnly: !slices.ContainsFunc(r.Variables, func(v Holding) bool { return len(v.Buffers) > 1 || v.FreesBytes != v.HeldBytes }),
	}
	for _, v := range r.Variables {
		shared := strings.Join(v.SharedWith, ", ")
		t.Rows = append(t.Rows, document.Row{
			Cells: []string{
				v.Name, units.Bytes(v.HeldBytes), units.Bytes(v.FreesBytes), countText(len(v.Buffers)),
				document.Share(float64(v.HeldBytes), float64(r.LiveBytes)), shared,
			},
			Weight:  float64(v.HeldBytes),
			Details: func() []string { return document.Facts("shared with", shared) },
			Open:    func() document.Page { return r.buffersOf(v) },
		})
	}
	return t
}

func (r HBM) buffersOf(v Holding) document.Page {
	held := slices.DeleteFunc(slices.Clone(r.Buffers), func(b Buffer) bool { return !slices.Contains(v.Buffers, b.ID) })
	return document.Page{
		Summary: []string{fmt.Sprintf("%s holds %s of the %s in use", v.Name, units.Bytes(v.HeldBytes), units.Bytes(r.LiveBytes))},
		Table:   bufferTable("buffers", held, nil),
	}
}

// kindTable is empty unless there are several kinds.
func kindTable(kinds []Usage, total int64) *document.Table {
	t := &document.Table{Columns: []document.Column{
		{Heading: "kind"},
		{Heading: "buffers", Kind: document.Number, Drop: 2},
		{Heading: "in HBM", Kind: document.Number},
		{Heading: "padding", Kind: document.Number, Drop: 1},
		{Heading: "share", Kind: document.Chart},
	}}
	if len(kinds) < 2 {
		return t
	}
	for _, k := range kinds {
		t.Add(k.Kind, countText(k.Buffers), units.Bytes(k.PaddedBytes), paddingShare(k.PaddedBytes, k.UnpaddedBytes),
			document.Share(float64(k.PaddedBytes), float64(total)))
	}
	return t
}

// withKinds adds the totals by kind to a page's summary, where there is no room for their table.
func withKinds(summary []string, kinds []Usage) []string {
	if len(kinds) < 2 {
		return summary
	}
	var totals []string
	for _, k := range kinds {
		totals = append(totals, k.Kind+" "+units.Bytes(k.PaddedBytes))
	}
	return append(summary, strings.Join(totals, " · "))
}

// bufferTable has a row for each Group, which a browser can open.
func bufferTable(name string, buffers []Buffer, summary []string) *document.Table {
	t := emptyBufferTable(name, summary)
	for _, equal := range equalBuffers(buffers) {
		g := groupOf(equal)
		row := g.row()
		if g.Count > 1 {
			t.Opens = "buffers"
			row.Open = func() document.Page { return g.page(equal) }
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}

func emptyBufferTable(name string, summary []string) *document.Table {
	return &document.Table{
		Columns: []document.Column{
			{Heading: "owner"},
			{Heading: "kind", Drop: 3},
			{Heading: "shape"},
			{Heading: "in HBM", Kind: document.Number},
			{Heading: "padding", Kind: document.Number, Drop: 2},
			{Heading: "if row-major", Kind: document.Number, Drop: 4},
			{Heading: "made at", Drop: 1},
		},
		Name: name, Summary: summary, SortsBy: "padding",
	}
}

func (g Group) row() document.Row {
	owner, shape := g.Owner, g.Shape
	switch {
	case g.Refused:
		owner += " (refused)"
	case g.Replaced:
		owner += " (old)"
	}
	if g.Count > 1 {
		shape = countText(g.Count) + " × " + shape
	}
	return document.Row{
		Cells: []string{
			owner, g.Kind, shape, units.Bytes(g.PaddedBytes), paddingShare(g.PaddedBytes, g.UnpaddedBytes),
			units.Bytes(g.RowMajorBytes), inModule(g.MadeAt, event.ModuleName(g.Module, g.ModuleTypes)),
		},
		Weight:  float64(g.PaddedBytes - g.UnpaddedBytes),
		Details: g.details,
	}
}

// page lists the buffers that the group sums.
func (g Group) page(equal []Buffer) document.Page {
	t := emptyBufferTable("buffers", nil)
	for _, b := range equal {
		t.Rows = append(t.Rows, Group{Buffer: b, Count: 1}.row())
	}
	return document.Page{Summary: []string{fmt.Sprintf("%s: %s in %s", g.Owner, units.Bytes(g.PaddedBytes), units.Count(g.Count, "buffer"))}, Table: t}
}

func (b Buffer) details() []string {
	return document.Facts(
		b.Owner, fmt.Sprintf("%s of data and %s of padding", units.Bytes(b.UnpaddedBytes), units.Bytes(b.PaddedBytes-b.UnpaddedBytes)),
		"kind", b.Kind,
		"if it were row-major", units.Bytes(b.RowMajorBytes),
		"made by", b.Op,
		"at", b.MadeAt,
		"module", event.ModuleName(b.Module, b.ModuleTypes),
		"executable", ShortKey(b.Key),
	)
}

// Document shows the moment as a cell's peak. Its pages are "buffers" and, if the cell ran out, "refused".
func (r Moment) Document() *document.Document {
	d := new(document.Document)
	if r.Cell == "" {
		d.Sentence("No cell has used HBM yet.")
		return d
	}
	where := ""
	if r.At != "" {
		where = ", at " + r.At
	}
	if r.Key != "" {
		where += " in executable " + ShortKey(r.Key)
	}
	d.Paragraph("The peak of "+r.Cell+" (modelled): ", "%s%s", units.Bytes(r.Bytes), where)
	r.OutOfMemory.refusal().addTo(d, r.Cell)
	buffers := bufferTable("buffers", r.Buffers, withKinds(d.Opening(), r.Kinds))
	d.Table(kindTable(r.Kinds, r.Bytes))
	d.Table(buffers)
	if r.UnlistedBytes > 0 {
		unlisted := units.Bytes(r.UnlistedBytes) + " in buffers that are no longer on record"
		d.Sentence("  and %s", unlisted)
		buffers.Summary = append(buffers.Summary, "That includes "+unlisted+".")
	}
	if m := r.OutOfMemory; m != nil {
		m.addRefusedBuffers(d, fmt.Sprintf("Out of HBM at %s on %s (modelled)", m.At, m.Device))
	}
	return d
}

// refusal returns nil unless r is the moment of one.
func (r *Moment) refusal() *Refusal {
	if r == nil || r.Refused == nil {
		return nil
	}
	return &Refusal{
		Device: r.Device, At: r.At, Shape: r.Refused.Shape, WantedBytes: r.Refused.PaddedBytes, Bytes: r.Bytes, CapacityBytes: r.CapacityBytes, Step: r.Step,
	}
}

// Document shows the use of HBM during each of the latest cells.
func (r Timeline) Document() *document.Document {
	d := new(document.Document)
	if len(r.Cells) == 0 {
		d.Sentence("No cell has used HBM yet.")
		return d
	}
	cells := r.Cells[max(len(r.Cells)-document.MaxRows, 0):]
	highest := slices.MaxFunc(cells, func(a, b Cell) int { return cmp.Compare(a.PeakBytes, b.PeakBytes) })
	top := max(highest.PeakBytes, 1)
	d.Paragraph(fmt.Sprintf("HBM on %s %s over time (modelled): ", r.Backend, r.Chip), "at most %s of %s in the last %s that ran ops",
		units.Bytes(highest.PeakBytes), units.Bytes(highest.CapacityBytes), units.Count(len(cells), "cell"))
	d.Figure(document.Figure{Description: "HBM in use during each cell", SVG: r.chart(cells)})
	t := &document.Table{Columns: []document.Column{
		{Heading: "cell"},
		{Heading: "mode", Drop: 2},
		{Heading: "launches", Kind: document.Number, Drop: 1},
		{Heading: "peak", Kind: document.Number},
		{Heading: "use", Kind: document.Chart},
	}}
	for _, c := range cells {
		t.Add(c.Name, c.Mode, countText(c.Launches), units.Bytes(c.PeakBytes), termtext.Sparkline(r.highestUse(c.Run, 24), float64(top)))
	}
	d.Table(t)
	for _, c := range cells {
		c.Refused.addTo(d, c.Name)
	}
	return d
}

// highestUse divides a cell's points into at most so many stretches, and returns the highest of each.
func (r Timeline) highestUse(run, stretches int) []float64 {
	own := slices.DeleteFunc(slices.Clone(r.Points), func(p Point) bool { return p.Run != run })
	heights := make([]float64, min(len(own), stretches))
	for i, p := range own {
		at := i * len(heights) / len(own)
		heights[at] = max(heights[at], float64(p.Bytes))
	}
	return heights
}

// chart returns an SVG that gives each cell the same width. A refusal is a red bar at the end of its cell.
func (r Timeline) chart(cells []Cell) string {
	const left, width, height, base = 56.0, 640.0, 110.0, 118.0
	top := int64(1)
	for _, c := range cells {
		top = max(top, c.PeakBytes)
		if c.Refused != nil {
			top = max(top, min(c.Refused.Bytes, 2*c.Refused.CapacityBytes))
		}
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" font-family="sans-serif" font-size="10" fill="#888">`+
		`<g text-anchor="end"><text x="50" y="12">%s</text><text x="50" y="%g">0</text></g>`, left+width, base+16, units.Bytes(top), base)
	band := width / float64(len(cells))
	for i, c := range cells {
		x := left + float64(i)*band
		fmt.Fprintf(&svg, `<text x="%.1f" y="%g" text-anchor="middle">%s</text><path fill="%s" d="M%.1f %g`,
			x+band/2, base+13, document.Escape(c.Name), display.Accent, x, base)
		use := r.highestUse(c.Run, int(band))
		for _, bytes := range use {
			fmt.Fprintf(&svg, "V%.1fh%.2f", base-height*bytes/float64(top), (band-3)/float64(len(use)))
		}
		fmt.Fprintf(&svg, `V%gz"/>`, base)
		if c.Refused != nil {
			tall := height * min(float64(c.Refused.Bytes)/float64(top), 1)
			fmt.Fprintf(&svg, `<rect fill="#cf2440" x="%.1f" y="%.1f" width="5" height="%.1f"/>`, x+band-8, base-tall, tall)
		}
	}
	return svg.String() + "</svg>"
}

// Document says what the shape takes, and where its padding comes from.
func (r Tiling) Document() *document.Document {
	d := new(document.Document)
	d.Paragraph(r.Shape, " takes %s on %s (modelled): %s of data, and %s padding",
		units.Bytes(r.PaddedBytes), r.Chip, units.Bytes(r.UnpaddedBytes), paddingShare(r.PaddedBytes, r.UnpaddedBytes))
	if r.PaddedDims != nil && r.PaddedBytes > r.UnpaddedBytes {
		d.Sentence("Whole tiles round it up to [%s].", joinSizes(r.PaddedDims, ","))
	}
	if r.RowMajorBytes > r.PaddedBytes {
		d.Sentence("That is with its dimensions in their most compact order. In their own, it would take %s.", units.Bytes(r.RowMajorBytes))
	}
	return d
}

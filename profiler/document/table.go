package document

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/termtext"
)

// MaxRows is how many rows of a table are shown by default. FewRows suits one that is among others.
const MaxRows, FewRows = 25, 8

// A Table is rows under headings. One with no rows is left out, with its caption.
type Table struct {
	Caption Paragraph
	Columns []Column
	Rows    []Row
	// Limit is how many rows a cell or the command line shows, or 0 for MaxRows. A browser shows all.
	Limit int

	// The rest is for browsers. Name is how one asks for the table.
	Name string
	// Summary is the lines above it there. By default they are the document's opening paragraphs.
	Summary []string
	// SortsBy says what the rows' weights measure, and Opens what their Open leads to.
	SortsBy, Opens string
	// BrowserOnly leaves it out everywhere else.
	BrowserOnly bool
}

// Column describes one of a table's columns. If no column has a heading, there is no row of them.
type Column struct {
	Heading string
	Kind    Kind
	// Drop ranks the columns that a narrow terminal can do without. The highest goes first, and 0 is kept.
	Drop int
	// BrowserOnly leaves it out everywhere else.
	BrowserOnly bool
}

// Kind says how a column's cells are laid out.
type Kind int

const (
	// Words are aligned left, and wrap when the terminal is narrow.
	Words Kind = iota
	// Excerpt is like Words, but is cut short and not wrapped, as suits a line of code.
	Excerpt
	// Number is aligned right, and never wraps.
	Number
	// Chart is drawn in characters, as by [Share], and never wraps.
	Chart
)

// Row has a cell for each column. Its other fields are for browsers, and may be left out.
type Row struct {
	Cells []string
	// Weight sorts it, the heaviest first.
	Weight float64
	// Details returns the lines that are shown while it is chosen.
	Details func() []string
	// Load returns details that are slow to get, which then replace those. It runs on another goroutine.
	Load func(context.Context) []string
	// Open returns the page that Enter opens.
	Open func() Page
}

// Add appends a row that has only cells.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, Row{Cells: cells}) }

// Table adds a table.
func (d *Document) Table(t *Table) { d.blocks = append(d.blocks, t) }

// Share returns a Chart cell for a part of a whole: a bar and a percentage.
func Share(part, whole float64) string {
	if whole <= 0 {
		return ""
	}
	return fmt.Sprintf("%-10s %3.0f%%", termtext.Bar(part/whole, 10), 100*part/whole)
}

// Facts makes a line of each pair of a name and a value, unless the value is empty.
func Facts(pairs ...string) (lines []string) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			lines = append(lines, pair[0]+": "+pair[1])
		}
	}
	return lines
}

// printed returns the part of the table that is shown outside a browser, or nil if there is none.
// The paragraph says how many rows are past the limit.
func (t *Table) printed() (g *Grid, more Paragraph) {
	if t.BrowserOnly || len(t.Rows) == 0 {
		return nil, more
	}
	shown := min(len(t.Rows), cmp.Or(t.Limit, MaxRows))
	if shown < len(t.Rows) {
		more.Rest = fmt.Sprintf("  and %d more; --json lists them", len(t.Rows)-shown)
	}
	return newGrid(t.Columns, t.Rows[:shown], false), more
}

func (t *Table) lines(width int) []string {
	g, more := t.printed()
	if g == nil {
		return nil
	}
	layout := g.Fit(width)
	lines := t.Caption.lines(width)
	if g.hasHeadings() {
		lines = append(lines, layout.wrapped(g.Headings)...)
	}
	for _, cells := range g.Cells {
		lines = append(lines, layout.wrapped(cells)...)
	}
	lines = append(lines, more.lines(width)...)
	if dropped := layout.dropped(); len(dropped) > 0 {
		lines = append(lines, Paragraph{Rest: "  (no room for: " + strings.Join(dropped, ", ") + ")"}.lines(width)...)
	}
	return lines
}

var cellStyles = map[Kind]string{
	Words:   "text-align:left",
	Excerpt: "text-align:left",
	Number:  "text-align:right;white-space:nowrap",
	Chart:   "text-align:left;font-family:monospace;white-space:pre;color:" + display.Accent,
}

func (t *Table) html() string {
	g, more := t.printed()
	if g == nil {
		return ""
	}
	var b strings.Builder
	writeRow := func(tag string, cells []string) {
		b.WriteString("<tr>")
		for i, cell := range cells {
			kind := g.columns[i].Kind
			if tag == "th" && kind == Chart {
				kind = Words
			}
			fmt.Fprintf(&b, `<%s style="%s">%s</%[1]s>`, tag, cellStyles[kind], Escape(cell))
		}
		b.WriteString("</tr>\n")
	}
	if g.hasHeadings() {
		writeRow("th", g.Headings)
	}
	for _, cells := range g.Cells {
		writeRow("td", cells)
	}
	return t.Caption.html() + `<table style="margin:6px 0">` + "\n" + b.String() + "</table>\n" + more.html()
}

// A Page is what a browser shows at one time: some lines, and below them a table to choose from.
type Page struct {
	Summary []string
	Table   *Table
}

// Page returns the table that has a name, or an empty one if the document has none.
func (d *Document) Page(name string) Page {
	p := Page{Table: new(Table)}
	for _, b := range d.blocks {
		if t, ok := b.(*Table); ok && t.Name == name {
			p.Table = t
		}
	}
	if p.Table.Summary != nil {
		p.Summary = p.Table.Summary
	} else {
		p.Summary = d.Opening()
	}
	return p
}

// Opening returns the paragraphs that come before any other kind of block.
func (d *Document) Opening() (lines []string) {
	for _, b := range d.blocks {
		p, ok := b.(Paragraph)
		if !ok {
			break
		}
		lines = append(lines, p.lines(0)...)
	}
	return lines
}

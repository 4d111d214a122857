package browse

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/repl/internal/style"
)

// A table shows a page of a document: rows to choose among, with more about the chosen one below them.
type table struct {
	summary []string
	grid    *document.Grid
	rows    []*row
	// sortsBy names what the rows can be sorted by, and opens what Enter shows.
	sortsBy, opens string

	filter         string
	typing, sorted bool
	// shown has the rows that pass the filter. chosen and top index it, and pageRows of it fit the screen.
	shown                 []*row
	chosen, top, pageRows int
	// loading is the row whose details were last asked for.
	loading         *row
	detailsScrolled int
}

// A row is a document's, with its cells made safe for the terminal.
type row struct {
	document.Row
	open func() view
}

func newTable(p document.Page) *table {
	t := &table{summary: p.Summary, grid: p.Table.Grid(), sortsBy: p.Table.SortsBy, opens: p.Table.Opens}
	for i, source := range p.Table.Rows {
		r := &row{Row: source}
		r.Cells = t.grid.Cells[i]
		if r.Open != nil {
			r.open = func() view { return newTable(r.Open()) }
		}
		t.rows = append(t.rows, r)
	}
	t.arrange()
	return t
}

// arrange filters and sorts the rows, and chooses the first.
func (t *table) arrange() {
	filter := strings.ToLower(t.filter)
	t.shown = slices.DeleteFunc(slices.Clone(t.rows), func(r *row) bool {
		return !strings.Contains(strings.ToLower(strings.Join(r.Cells, " ")), filter)
	})
	if t.sorted {
		slices.SortStableFunc(t.shown, func(a, b *row) int { return cmp.Compare(b.Weight, a.Weight) })
	}
	t.chosen = 0
}

func (t *table) current() *row {
	if len(t.shown) == 0 {
		return &row{}
	}
	return t.shown[t.chosen]
}

func (t *table) press(key, text string) (opened view, taken bool) {
	const far = 1 << 30
	steps := map[string]int{
		"up": -1, "k": -1, "ctrl+p": -1, "down": 1, "j": 1, "ctrl+n": 1,
		"pgup": -t.pageRows, "pgdown": t.pageRows, "home": -far, "g": -far, "end": far, "G": far,
	}
	switch step, moves := steps[key]; {
	case t.typing && text != "":
		t.filter += text
		t.arrange()
	case t.typing && key == "backspace":
		_, n := utf8.DecodeLastRuneInString(t.filter)
		t.filter = t.filter[:len(t.filter)-n]
		t.arrange()
	case t.typing && key == "enter":
		t.typing = false
	case key == "esc" && (t.typing || t.filter != ""):
		t.typing, t.filter = false, ""
		t.arrange()
	case key == "/":
		t.typing = true
	case key == "s" && t.sortsBy != "":
		t.sorted = !t.sorted
		t.arrange()
	case key == "space":
		t.detailsScrolled++
	case key == "enter" && t.current().open != nil:
		t.loading = nil // the other view's work may take the place of this one's
		return t.current().open(), true
	case moves:
		t.chosen = max(min(t.chosen+step, len(t.shown)-1), 0)
		t.detailsScrolled = 0
	default:
		return nil, false
	}
	return nil, true
}

func (t *table) keys() string {
	if t.typing {
		return "Enter keeps the filter, and Esc drops it"
	}
	keys := "↑↓ choose · / filter"
	if t.opens != "" {
		keys += " · Enter " + t.opens
	}
	if t.sortsBy != "" {
		keys += " · s by " + t.sortsBy
	}
	return keys + " · r reload"
}

func (t *table) wanted(int, int) func(context.Context) func() {
	r := t.current()
	if r.Load == nil || r == t.loading {
		return nil
	}
	t.loading = r
	load := r.Load
	return func(ctx context.Context) func() {
		details := load(ctx)
		return func() {
			r.Details = func() []string { return details }
			r.Load = nil
		}
	}
}

func wrapped(lines []string, width int) (rows []string) {
	for _, line := range lines {
		rows = append(rows, termtext.Wrap(termtext.Inert(line), width)...)
	}
	return rows
}

func (t *table) draw(width, height int, p style.Painter) []string {
	rows := wrapped(t.summary, width)
	if len(t.rows) == 0 {
		return rows
	}
	rows = append(rows[:min(len(rows), height/3)], "")
	if t.typing || t.filter != "" {
		rows[len(rows)-1] = p.Paint(style.Accent, "/") + style.Inert(t.filter)
	}
	layout := t.grid.Fit(width)
	rows = append(rows, p.Paint(style.Bold, "  "+layout.Line(t.grid.Headings)))

	// The rule stays where it is as the choice moves.
	room := height - len(rows) - 1
	t.pageRows = max(min(len(t.rows), room-min(room/2, 12)), 1)
	t.top = max(min(t.top, t.chosen, len(t.shown)-t.pageRows), t.chosen-t.pageRows+1, 0)
	for i := t.top; i < t.top+t.pageRows; i++ {
		switch {
		case i >= len(t.shown):
			rows = append(rows, "")
		case i == t.chosen:
			rows = append(rows, p.Paint(style.Selected, "> "+layout.Line(t.shown[i].Cells)))
		default:
			rows = append(rows, "  "+layout.Line(t.shown[i].Cells))
		}
	}
	details, more := t.details(width, max(room-t.pageRows, 1))
	return append(append(rows, p.Paint(style.Faint, t.rule(width, more))), details...)
}

// details returns the chosen row's from the screenful that Space has reached, and whether they take several.
func (t *table) details(width, height int) (rows []string, more bool) {
	if describe := t.current().Details; describe != nil {
		rows = wrapped(describe(), width)
	}
	screens := (len(rows) + height - 1) / height
	if screens < 2 {
		return rows, false
	}
	return rows[t.detailsScrolled%screens*height:], true
}

// rule divides the rows from the details, and says where the choice is.
func (t *table) rule(width int, moreDetails bool) string {
	place := "── " + units.Count(min(t.chosen+1, len(t.shown)), "") + " of " + units.Count(len(t.shown), "")
	if t.sorted {
		place += ", by " + t.sortsBy
	}
	if moreDetails {
		place += " ── Space shows more"
	}
	return place + " " + strings.Repeat("─", max(width-termtext.Width(place)-1, 0))
}

package repl

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/repl/internal/edit"
	"github.com/gotpu/gotpu/repl/internal/style"
	"github.com/gotpu/gotpu/repl/internal/syntax"
)

func (m *model) prompt() string { return cellName(m.transcript.count+1) + " " }

// prompted puts the prompt before the first row, and as much space before the others.
func (m *model) prompted(rows []string) []string {
	margin := strings.Repeat(" ", len(m.prompt()))
	for i := range rows[1:] {
		rows[i+1] = margin + rows[i+1]
	}
	rows[0] = m.paint.Paint(style.Accent, m.prompt()) + rows[0]
	return rows
}

// echo is the cell for the scrollback. The terminal wraps it, so that it is copied and resized whole.
func (m *model) echo() string {
	return strings.Join(m.prompted(edit.Lay(strings.TrimRight(m.buffer.Text(), "\n"), 0, math.MaxInt, m.paint, nil).Rows), "\n")
}

// marked is for what a search has found, or else the partner of the bracket before the cursor.
func (m *model) marked(r *syntax.Reading, at int) bool {
	if m.search != nil {
		return m.search.found[0] <= at && at < m.search.found[1]
	}
	partner, paired := r.Partner[m.buffer.Cursor()-1]
	return paired && at == partner
}

// footer returns at most so many rows, of which the last is the status line.
func (m *model) footer(room int) (rows []string) {
	width, note := m.width-1, m.note
	if note == "" && m.hint.text != "" && m.hint.subject == m.hintSubject() {
		note = m.hint.text
	}
	if m.search != nil {
		rows = append(rows, m.search.row(m.paint))
	} else if m.menu != nil {
		rows = m.menu.rows(max(room-2, 1), m.paint)
	}
	if note != "" {
		wrapped := termtext.Wrap(oneLine(note), width)
		if m.menu != nil { // one row, so that the menu keeps its height
			wrapped = []string{oneLine(note)}
		}
		for _, row := range wrapped[:min(len(wrapped), 3)] {
			rows = append(rows, m.paint.Paint(style.Builtin, row))
		}
	}
	rows = append(rows, m.paint.Paint(style.Faint, statusLine(m.gauges, width)))
	return rows[:min(len(rows), room)]
}

func (m *model) View() tea.View {
	if m.hidden {
		return tea.NewView("")
	}
	margin := len(m.prompt())
	// The last column is left for the cursor.
	width := max(m.width-margin-1, 2)
	l := edit.Lay(m.buffer.Text(), m.buffer.Cursor(), width, m.paint, m.marked)
	if rest := m.suggestion(); rest != "" && l.Column < width {
		l.Rows[l.Row] += m.paint.Paint(style.Faint, termtext.Cut(style.Inert(rest), width-l.Column))
	}
	footer := m.footer(max(m.height-2, 0))
	// Of a cell that is taller than the terminal, the rows around the cursor show.
	room := max(m.height-len(footer)-1, 1)
	m.top = max(min(m.top, l.Row, len(l.Rows)-room), l.Row-room+1, 0)
	rows := slices.Concat(m.prompted(l.Rows)[m.top:min(m.top+room, len(l.Rows))], footer)
	for i, row := range rows {
		rows[i] = termtext.Cut(row, m.width-1)
	}
	v := tea.NewView(strings.Join(rows, "\n"))
	v.Cursor = tea.NewCursor(min(margin+l.Column, m.width-1), l.Row-m.top)
	m.drawn = append(rows[:v.Cursor.Y], strings.Repeat(" ", v.Cursor.X+1))
	return v
}

// resize allows for a terminal that has wrapped the prompt's rows again. bubbletea goes up by as
// many rows as it drew, which would leave a copy of the first ones behind.
func (m *model) resize(width, height int) tea.Cmd {
	if width <= 0 || height <= 0 {
		return nil
	}
	m.width, m.height = width, height
	added := 0
	for _, row := range m.drawn {
		added += max(termtext.Width(row)-1, 0) / width
	}
	if added == 0 || m.hidden || !rewraps() {
		return nil
	}
	return m.away(func() { fmt.Fprint(screen{stdout}, ansi.CursorPreviousLine(added)+ansi.EraseScreenBelow) })
}

// rewraps is a guess, since a terminal cannot be asked. Nearly all do, but for xterm and Linux's console.
func rewraps() bool {
	name := os.Getenv("TERM")
	return strings.HasPrefix(name, "tmux") || strings.HasPrefix(name, "screen") ||
		name != "linux" && !strings.HasPrefix(name, "vt") && os.Getenv("XTERM_VERSION") == ""
}

// A screen is the terminal, for drawing the prompt on. When tmux is told to erase from the top
// left corner on, it first copies the screen to the scrollback. A prompt on the first row would
// leave a copy with each change of its height, so a screen erases from one column further.
type screen struct{ *os.File }

func (s screen) Write(p []byte) (int, error) {
	if os.Getenv("TMUX") == "" {
		return s.File.Write(p)
	}
	const inTwoSteps = ansi.EraseLineRight + ansi.SaveCursor + ansi.CUF1 + ansi.EraseScreenBelow + ansi.RestoreCursor
	if _, err := s.File.Write(bytes.ReplaceAll(p, []byte(ansi.EraseScreenBelow), []byte(inTwoSteps))); err != nil {
		return 0, err
	}
	return len(p), nil
}

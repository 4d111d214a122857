package repl

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/gotpu/gotpu/repl/internal/style"
)

// A recall goes through the cells of the history that begin with a draft.
type recall struct {
	draft string
	// at is the index of the cell that is shown. Once that is edited, it is a new draft.
	at    int
	shown string
}

// climb moves by a line, or past the first or last to another cell.
func (m *model) climb(step int) {
	if !m.buffer.Climb(step) {
		m.recallCell(step)
	}
}

func (m *model) recallCell(step int) {
	text, cells := m.buffer.Text(), m.history.Cells
	if m.recall == nil || m.recall.shown != text {
		m.recall = &recall{draft: text, at: len(cells), shown: text}
	}
	r := m.recall
	if i := m.history.Find(r.at+step, step, func(c string) bool { return c != text && strings.HasPrefix(c, r.draft) }); i >= 0 {
		r.at, r.shown = i, cells[i]
	} else if step > 0 && r.at < len(cells) {
		r.at, r.shown = len(cells), r.draft
	} else {
		return
	}
	m.buffer.Set(r.shown)
	r.shown = m.buffer.Text()
}

// suggestion is the rest of the line, as the latest cell that began this way had it. Without
// colour it could not be told from what is typed, so there is none.
func (m *model) suggestion() string {
	text := m.buffer.Text()
	if !bool(m.paint) || m.menu != nil || m.search != nil || m.buffer.After() != "" || m.buffer.AtIndent() {
		return ""
	}
	i := m.history.Find(len(m.history.Cells)-1, -1, func(c string) bool { return strings.HasPrefix(c, text) })
	if i < 0 {
		return ""
	}
	rest, _, _ := strings.Cut(m.history.Cells[i][len(text):], "\n")
	return rest
}

// A search is readline's incremental one. What it finds stands in the text.
type search struct {
	draft, query string
	at           int
	failing      bool
	// found is the range of the text that matches.
	found [2]int
}

// pressInSearch reports false for a key that ends the search and then has its usual meaning.
func (m *model) pressInSearch(key, text string) bool {
	s, newest := m.search, len(m.history.Cells)-1
	switch {
	case text != "":
		s.query += strings.ToValidUTF8(text, "")
		m.find(min(s.at, newest), -1, "")
	case key == "backspace" || key == "ctrl+h":
		_, n := utf8.DecodeLastRuneInString(s.query)
		s.query = s.query[:len(s.query)-n]
		m.find(newest, -1, "")
	case key == "ctrl+r":
		m.find(s.at-1, -1, m.buffer.Text())
	case key == "ctrl+s":
		m.find(s.at+1, 1, m.buffer.Text())
	case key == "ctrl+g" || key == "ctrl+c":
		m.buffer.Set(s.draft)
		m.search = nil
	default:
		m.search = nil
		return key == "enter" || key == "esc" || key == "tab"
	}
	return true
}

// find ignores case, unless the query has a capital.
func (m *model) find(from, step int, except string) {
	s := m.search
	expression := regexp.QuoteMeta(s.query)
	if s.query == strings.ToLower(s.query) {
		expression = "(?i)" + expression
	}
	i := -1
	pattern, err := regexp.Compile(expression)
	if err == nil {
		i = m.history.Find(from, step, func(c string) bool { return c != except && pattern.MatchString(c) })
	}
	s.failing = i < 0
	if !s.failing {
		m.buffer.Set(m.history.Cells[i])
		s.at, s.found = i, [2]int{}
		copy(s.found[:], pattern.FindStringIndex(m.buffer.Text()))
	}
}

func (s *search) row(p style.Painter) string {
	if s.failing {
		return p.Paint(style.Error, "no match for: ") + style.Inert(s.query)
	}
	return p.Paint(style.Accent, "search: ") + style.Inert(s.query)
}

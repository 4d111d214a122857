package repl

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/repl/internal/style"
	"github.com/gotpu/gotpu/repl/internal/syntax"
)

// A menu lists what could finish a word. The match that is chosen stands in the text.
type menu struct {
	matches []interp.Match
	// start is where the word begins, and typed what there is of it.
	start int
	typed string
	// chosen is -1 to begin with, so that Enter still runs the cell. top is the first that shows.
	chosen, top int
}

// newMenu returns nil if nothing matches.
func (m *model) newMenu() *menu {
	matches, word := m.session.Complete(m.buffer.Before())
	if len(matches) == 0 || !strings.HasSuffix(m.buffer.Before(), word) {
		return nil
	}
	return &menu{matches: matches, start: m.buffer.Cursor() - len(word), typed: word, chosen: -1}
}

// complete types what all matches share, and lists them if there are several.
func (m *model) complete() {
	u := m.newMenu()
	if u == nil {
		return
	}
	shared := u.matches[0].Text
	for _, match := range u.matches {
		for !strings.HasPrefix(match.Text, shared) {
			_, n := utf8.DecodeLastRuneInString(shared)
			shared = shared[:len(shared)-n]
		}
	}
	if len(shared) >= len(u.typed) {
		u.typed = shared
		m.buffer.Replace(u.start, m.buffer.Cursor(), shared)
	}
	if len(u.matches) > 1 {
		m.menu = u
	} else {
		m.note = u.matches[0].Signature
	}
}

func inName(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

// pressInMenu reports false for a key that closes the menu and then has its usual meaning.
func (m *model) pressInMenu(key, text string) bool {
	u, b := m.menu, &m.buffer
	choose := func(i int) {
		u.chosen = i
		b.Replace(u.start, b.Cursor(), u.matches[i].Text)
	}
	switch n := len(u.matches); {
	case key == "tab" || key == "down" || key == "ctrl+n":
		choose((u.chosen + 1) % n)
	case key == "shift+tab" || key == "alt+tab" || key == "up" || key == "ctrl+p":
		choose((max(u.chosen, 0) + n - 1) % n)
	case key == "pgdown":
		choose(min(u.chosen+menuRows, n-1))
	case key == "pgup":
		choose(max(u.chosen-menuRows, 0))
	case key == "esc" || key == "ctrl+g":
		b.Replace(u.start, b.Cursor(), u.typed)
		m.menu = nil
	case key == "enter" && u.chosen >= 0:
		m.menu, m.note = nil, u.matches[u.chosen].Signature
	case text != "" && strings.TrimFunc(text, inName) == "" || key == "backspace" && b.Cursor() > u.start:
		b.Press(key, text)
		m.menu = m.newMenu()
	default:
		m.menu = nil
		return false
	}
	return true
}

const menuRows = 8

// rows draws at most so many.
func (u *menu) rows(room int, p style.Painter) (rows []string) {
	shown := min(len(u.matches), menuRows, room)
	counted := shown < len(u.matches) && room > 1
	if counted {
		shown = min(shown, room-1)
	}
	u.top = max(min(u.top, u.chosen, len(u.matches)-shown), u.chosen-shown+1, 0)
	widest := 0
	for _, match := range u.matches {
		widest = min(max(widest, termtext.Width(match.Text)), 32)
	}
	for i, match := range u.matches[u.top : u.top+shown] {
		marker, s := "  ", style.Plain
		if u.top+i == u.chosen {
			marker, s = "> ", style.Selected
		}
		about := oneLine(match.Signature)
		if about == "" {
			about = match.Kind
		}
		rows = append(rows, p.Paint(s, marker+termtext.Pad(style.Inert(match.Text), widest)+" ")+" "+p.Paint(style.Faint, about))
	}
	if counted {
		rows = append(rows, p.Paint(style.Faint, fmt.Sprintf("  %d–%d of %d", u.top+1, u.top+shown, len(u.matches))))
	}
	return rows
}

func oneLine(text string) string { return style.Inert(strings.Join(strings.Fields(text), " ")) }

// A hint is the declaration of the call that the cursor is in, or what the menu's choice does.
type hint struct{ subject, text string }

// hintSubject returns the text up to what there could be a hint about, or "".
func (m *model) hintSubject() string {
	before := m.buffer.Before()
	if m.menu != nil && m.menu.chosen >= 0 {
		return before
	}
	if open := syntax.Read(before).Open; m.menu == nil && len(open) > 0 && before[open[len(open)-1]] == '(' {
		return before[:open[len(open)-1]+1]
	}
	return ""
}

// findHint checks code, so it waits for a pause in typing.
func (m *model) findHint() {
	subject := m.hintSubject()
	if subject == "" || subject == m.hint.subject {
		return
	}
	declaration, doc, _ := strings.Cut(m.session.Help(subject, len(subject)), "\n\n")
	m.hint = hint{subject: subject, text: declaration}
	if m.menu != nil {
		m.hint.text, _, _ = strings.Cut(doc, "\n\n")
	}
}

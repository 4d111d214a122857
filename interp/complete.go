package interp

import (
	"strings"

	"github.com/gotpu/gotpu/interp/internal/assist"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/magics"
)

// Match is a word that could be typed, with its kind and any signature.
type Match = assist.Match

// upToCursor returns the code of a cell that ends at the cursor, and the cursor's line if
// that is a magic's, with ? written out.
func (s *Session) upToCursor(text string) (code, magic string) {
	text = cell.Clean(text)
	// With a letter after it, even the start of a magic is one.
	parts := cell.Split("", text+"x", s.declared)
	for _, part := range parts {
		if part.Magic == "" {
			code += part.Text
		}
	}
	if parts[len(parts)-1].Magic == "" {
		return strings.TrimSuffix(code, "x"), ""
	}
	magic = strings.TrimLeft(text[strings.LastIndex(text, "\n")+1:], " \t")
	if name, ok := strings.CutPrefix(magic, "?"); ok {
		return code, "%help " + name
	}
	return code, magic
}

// asking runs f, which checks code that may be anything. If the checker gives up on that,
// there is only no answer.
func (s *Session) asking(text string, f func()) {
	defer func() { _ = recover() }()
	if len(text) <= cell.MaxBytes {
		s.locked(f)
	}
}

// Complete returns the words that could finish the one which text ends with, and that word so
// far. It knows what earlier cells declared, and what the text does.
func (s *Session) Complete(text string) (matches []Match, word string) {
	s.asking(text, func() {
		code, line := s.upToCursor(text)
		name, argument, started := strings.Cut(line, " ")
		switch {
		case line == "":
			matches, word = assist.Complete(s.scope, code)
		case strings.HasPrefix(line, cell.Command) && !started && !strings.Contains(line, "/"): // which may yet be Go
			matches, word = assist.Complete(s.scope, code+line)
		case name == "%help" && started && !strings.HasPrefix(strings.TrimSpace(argument), "%"):
			matches, word = assist.Complete(s.scope, argument)
		default:
			matches, word = magics.Complete(line)
		}
	})
	return matches, word
}

// Help returns the declaration and the doc comment of the name or the magic at a byte offset
// of text, or else of the function whose call that is inside. It returns "" if there is none.
func (s *Session) Help(text string, at int) (help string) {
	rest := strings.TrimLeftFunc(text[at:], assist.InName)
	s.asking(text, func() {
		code, line := s.upToCursor(text[:len(text)-len(rest)])
		if line == "" {
			help = assist.Help(s.scope, code)
		} else {
			name, _, _ := strings.Cut(line, " ")
			help = magics.Help(name)
		}
	})
	return help
}

func (s *Session) hint(name string) (hint string) {
	s.asking(name, func() { hint = assist.Hint(s.scope, name) })
	return hint
}

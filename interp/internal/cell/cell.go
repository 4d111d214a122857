// Package cell reads a cell's text: it sets magics apart from code, and parses
// code in which declarations and statements mix.
package cell

import (
	"fmt"
	"go/scanner"
	"go/token"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/source"
)

// Limits on a cell, past which it is refused unread.
const (
	MaxBytes   = 1 << 20
	MaxNesting = 200
	// MaxChain bounds what nests without brackets, such as a+b+c or a.f().g().
	MaxChain = 12_000
)

// Error is a mistake at a place in a cell or a file. Column starts at 1.
type Error struct {
	source.Pos
	Column  int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("%v:%d: %s", e.Pos, e.Column, e.Message) }

// Clean undoes what editors and web pages do to pasted code.
func Clean(text string) string {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	if !strings.ContainsFunc(text, isOddSpace) {
		return text
	}
	var b strings.Builder
	done := 0
	for _, t := range scan(text).tokens {
		if r, _ := utf8.DecodeRuneInString(t.text); t.kind == token.ILLEGAL && isOddSpace(r) {
			b.WriteString(text[done:t.offset] + " ")
			done = t.offset + len(t.text)
		}
	}
	return b.String() + text[done:]
}

// isOddSpace reports whether r looks like a space, or like nothing, and is not Go's.
func isOddSpace(r rune) bool {
	return r > unicode.MaxASCII && unicode.IsSpace(r) || r == '\u200b' || r == '\u2060' || r == '\ufeff'
}

type lexeme struct {
	kind   token.Token
	text   string
	offset int
	depth  int // of the brackets around it
}

type scanned struct {
	tokens []lexeme
	depth  int  // at the end
	open   bool // a raw string or a comment has no end
}

func scan(text string) (s scanned) {
	var sc scanner.Scanner
	file := token.NewFileSet().AddFile("", -1, len(text))
	sc.Init(file, []byte(text), func(_ token.Position, message string) {
		s.open = s.open || message == "raw string literal not terminated" || message == "comment not terminated"
	}, 0)
	for {
		pos, kind, literal := sc.Scan()
		switch kind {
		case token.EOF:
			return s
		case token.RPAREN, token.RBRACK, token.RBRACE:
			s.depth--
		}
		s.tokens = append(s.tokens, lexeme{kind, literal, file.Offset(pos), s.depth})
		if kind == token.LPAREN || kind == token.LBRACK || kind == token.LBRACE {
			s.depth++
		}
	}
}

func (s scanned) complete() bool {
	if s.open || s.depth > 0 {
		return false
	}
	if len(s.tokens) == 0 || s.depth < 0 {
		return true
	}
	last := s.tokens[len(s.tokens)-1].kind
	return last == token.SEMICOLON || last == token.ILLEGAL
}

// Part is a magic's line, or the code between two magics.
type Part struct {
	// Magic is the name with its percent signs, or "" for code.
	Magic string
	// Text is the code, or the rest of the magic's line.
	Text string
	// Pos is the cell's name, and the part's first line.
	source.Pos
}

// Split cuts a cell at its magics. A line that starts with % inside a string, a
// comment or an unfinished expression is code. A line that starts with ? is %help. One that starts
// with ! is a Command, unless it negates what is declared, here or before the cell. GoNB's line of
// two percent signs is blanked out, since statements need nothing to set them apart here.
func Split(name, text string, declared func(name string) bool) (parts []Part) {
	start, startLine, offset, line := 0, 1, 0, 1
	addCode := func() {
		if code := text[start:offset]; strings.TrimSpace(code) != "" {
			parts = append(parts, Part{Text: code, Pos: source.Pos{Unit: name, Line: startLine}})
		}
	}
	names := map[string]bool{}
	isMagic := func(magic, rest string) bool {
		code := scan(text[start:offset])
		code.addNames(names)
		return code.complete() && (magic != Command || !negates(rest, func(name string) bool { return names[name] || declared(name) }))
	}
	for l := range strings.Lines(text) {
		if mainLine.MatchString(l) && scan(text[start:offset]).complete() {
			text = text[:offset] + string(blank(l)) + text[offset+len(l):]
		} else if magic, rest := readMagic(l); magic != "" && isMagic(magic, rest) {
			addCode()
			parts = append(parts, Part{magic, strings.TrimSpace(rest), source.Pos{Unit: name, Line: line}})
			start, startLine = offset+len(l), line+1
		}
		offset, line = offset+len(l), line+1
	}
	addCode()
	return parts
}

// Complete reports whether a cell could be run as it is, or wants more lines.
// Depth is the number of brackets that are open.
func Complete(text string) (complete bool, depth int) {
	parts := Split("", Clean(text), func(string) bool { return false })
	if len(parts) == 0 {
		return true, 0
	}
	last := parts[len(parts)-1]
	if last.Magic != "" {
		return !strings.HasPrefix(last.Magic, "%%"), 0
	}
	s := scan(last.Text)
	return s.complete(), max(s.depth, 0)
}

// Open returns the offsets of the brackets that text leaves open, innermost first. It
// reports false if the text ends inside a string or a comment.
func Open(text string) (offsets []int, inCode bool) {
	tokens := scan(text + " " + Mark).tokens
	for _, t := range tokens {
		offsets = offsets[:min(max(t.depth, 0), len(offsets))]
		if t.kind == token.LPAREN || t.kind == token.LBRACK || t.kind == token.LBRACE {
			offsets = append(offsets, t.offset)
		}
	}
	slices.Reverse(offsets)
	return offsets, len(tokens) > 1 && tokens[len(tokens)-2].text == Mark
}

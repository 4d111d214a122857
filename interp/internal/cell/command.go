package cell

import (
	"go/parser"
	"go/token"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// The Magic of a line for the shell, and of a name with a question mark after it.
const (
	Command = "!"
	Query   = "?"
)

var (
	magicLine = regexp.MustCompile(`^[\s\pZ]*(%%?[A-Za-z]\w*|\?|!)(.*)`)
	// mainLine is what GoNB puts between a cell's declarations and its statements.
	mainLine  = regexp.MustCompile(`^[\s\pZ]*%%[\s\pZ]*(//.*\n?)?$`)
	queryLine = regexp.MustCompile(`^[\s\pZ]*(%{0,2}[\pL_][\pL\pN_.]*)\?\??[\s\pZ]*$`)
)

// readMagic returns the name and the text of a line that has the form of a magic.
func readMagic(line string) (magic, text string) {
	if m := queryLine.FindStringSubmatch(line); m != nil {
		return Query, m[1]
	}
	if m := magicLine.FindStringSubmatch(line); m != nil {
		return strings.Replace(m[1], "?", "%help", 1), m[2]
	}
	return "", ""
}

// negates reports whether the text after a line's ! is Go's operand, and no command. Both "ok"
// and "ls -l" parse, so it must also begin with something that Go knows.
func negates(text string, declared func(name string) bool) bool {
	if text == "" || unicode.IsSpace(rune(text[0])) {
		return false
	}
	s := scan(text)
	first := slices.IndexFunc(s.tokens, func(t lexeme) bool {
		return !slices.Contains([]token.Token{token.NOT, token.LPAREN, token.MUL, token.ARROW}, t.kind)
	})
	if first < 0 {
		return false
	}
	t := append(s.tokens[first:], lexeme{}, lexeme{})
	if t[0].kind == token.IDENT {
		qualifies := t[1].kind == token.PERIOD && token.IsExported(t[2].text)
		calls := t[1].kind == token.LPAREN && t[1].offset == t[0].offset+len(t[0].text)
		if !qualifies && !calls && t[0].text != "true" && t[0].text != "false" && !declared(t[0].text) {
			return false
		}
	} else if !t[0].kind.IsLiteral() {
		return false
	}
	if last := s.tokens[len(s.tokens)-1].kind; s.depth > 0 || last == token.LAND || last == token.LOR {
		return true
	}
	_, err := parser.ParseExpr(strings.TrimRight(text, "; \t"))
	return err == nil
}

// addNames adds those outside all brackets, among which are those that the code declares.
func (s scanned) addNames(names map[string]bool) {
	for i, t := range s.tokens {
		if t.kind == token.IDENT && t.depth == 0 && (i == 0 || s.tokens[i-1].kind != token.PERIOD) {
			names[t.text] = true
		}
	}
}

package sandbox

// This file cuts a template into tags and tokens. It trims the text between tags as Jinja does with
// trim_blocks and lstrip_blocks, which transformers sets.

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

type tagKind int

const (
	textTag      tagKind = iota
	outputTag            // {{ … }}
	statementTag         // {% … %}
)

type tag struct {
	kind   tagKind
	text   string
	tokens []token
}

type tokenKind int

// The kinds are in the order of the groups in the pattern of a token.
const (
	endToken tokenKind = iota
	floatToken
	integerToken
	nameToken
	stringToken
	symbolToken
)

type token struct {
	kind tokenKind
	// text is as it was written, except that a string's is its value.
	text string
}

type patternSet struct{ opening, token, raw, endRaw *regexp.Regexp }

var patterns = sync.OnceValue(func() patternSet {
	const digits = `\d+(?:_\d+)*`
	return patternSet{
		opening: regexp.MustCompile(`\{[{%#][-+]?`),
		token: regexp.MustCompile(`(?s)^(?:(` + digits + `(?:(?:\.` + digits + `)?[eE][-+]?` + digits + `|\.` + digits + `))` +
			`|(0[xX][\da-fA-F_]+|0[oObB][\d_]+|` + digits + `)|([A-Za-z_]\w*)` +
			`|('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(\*\*|//|[=!<>]=|[-+*/%~<>=.,:|()[\]{}]))`),
		raw:    regexp.MustCompile(`^\s*raw\s*(-?)%\}`),
		endRaw: regexp.MustCompile(`(\{%[-+]?)\s*endraw\s*([-+]?)%\}`),
	}
})

type scanner struct {
	rest        string
	atLineStart bool
	// newlines counts those before rest. The line on which the latest tag opens is put in line.
	newlines int
	line     *int
}

func newScanner(source string, line *int) *scanner {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	return &scanner{rest: strings.TrimSuffix(source, "\n"), atLineStart: true, line: line}
}

func (s *scanner) take(n int) string {
	taken := s.rest[:n]
	s.rest = s.rest[n:]
	s.newlines += strings.Count(taken, "\n")
	if n > 0 {
		s.atLineStart = taken[n-1] == '\n'
	}
	return taken
}

func (s *scanner) skipSpace() { s.take(len(s.rest) - len(strings.TrimLeftFunc(s.rest, isSpace))) }

// tags yields the template's parts in order, without its comments.
func (s *scanner) tags(yield func(tag) bool) {
	for s.rest != "" {
		at := patterns().opening.FindStringIndex(s.rest)
		if at == nil {
			yield(tag{kind: textTag, text: s.take(len(s.rest))})
			return
		}
		opening := s.rest[at[0]:at[1]]
		if !yield(s.textBefore(at[0], opening)) {
			return
		}
		s.take(len(opening))
		*s.line = s.newlines + 1
		if !yield(s.inside(opening[1])) {
			return
		}
	}
}

// textBefore takes the n bytes before a tag's opening, such as "{%-".
func (s *scanner) textBefore(n int, opening string) tag {
	startsLine := s.atLineStart
	text := s.take(n)
	lastLine := strings.LastIndexByte(text, '\n') + 1
	switch opening {
	case "{{-", "{%-", "{#-":
		text = strings.TrimRightFunc(text, isSpace)
	case "{%", "{#":
		if (lastLine > 0 || startsLine) && strings.TrimLeftFunc(text[lastLine:], isSpace) == "" {
			text = text[:lastLine]
		}
	}
	return tag{kind: textTag, text: text}
}

// inside takes the rest of a tag, whose opening has this second character.
func (s *scanner) inside(second byte) tag {
	switch second {
	case '{':
		tokens, sign := s.tokensUntil("}}")
		if sign == "-" {
			s.skipSpace()
		}
		return tag{kind: outputTag, tokens: tokens}
	case '#':
		end := strings.Index(s.rest, "#}")
		if end < 0 {
			failf("a comment does not end")
		}
		comment := s.take(end + 2)
		s.trimAfterBlock(comment[max(end-1, 0):end])
		return tag{kind: textTag}
	}
	if match := patterns().raw.FindStringSubmatch(s.rest); match != nil {
		s.take(len(match[0]))
		if match[1] == "-" {
			s.skipSpace()
		}
		return s.raw()
	}
	tokens, sign := s.tokensUntil("%}")
	s.trimAfterBlock(sign)
	return tag{kind: statementTag, tokens: tokens}
}

func (s *scanner) raw() tag {
	at := patterns().endRaw.FindStringSubmatchIndex(s.rest)
	if at == nil {
		failf("raw has no endraw")
	}
	opening, sign := s.rest[at[2]:at[3]], s.rest[at[4]:at[5]]
	text := s.textBefore(at[0], opening)
	s.take(at[1] - at[0])
	s.trimAfterBlock(sign)
	return text
}

func (s *scanner) trimAfterBlock(sign string) {
	if sign == "-" {
		s.skipSpace()
	} else if sign != "+" && strings.HasPrefix(s.rest, "\n") {
		s.take(1)
	}
}

// tokensUntil also returns the sign before the closing, or "".
func (s *scanner) tokensUntil(closing string) (tokens []token, sign string) {
	for braces := 0; len(tokens) <= maxTagTokens; {
		s.skipSpace()
		for _, sign := range []string{"", "-", "+"} {
			if braces == 0 && strings.HasPrefix(s.rest, sign+closing) {
				s.take(len(sign + closing))
				return tokens, sign
			}
		}
		t := s.token()
		switch t {
		case token{kind: symbolToken, text: "{"}:
			braces++
		case token{kind: symbolToken, text: "}"}:
			braces--
		}
		tokens = append(tokens, t)
	}
	failf("%w of %d tokens in a tag", ErrLimit, maxTagTokens)
	return nil, ""
}

func (s *scanner) token() token {
	groups := patterns().token.FindStringSubmatch(s.rest)
	switch {
	case s.rest == "":
		failf("a tag does not end")
	case groups == nil:
		failf("unexpected %.20q", s.rest)
	}
	t := token{kind: floatToken, text: s.take(len(groups[0]))}
	for groups[t.kind] == "" {
		t.kind++
	}
	if t.kind == stringToken {
		t.text = unescape(t.text[1 : len(t.text)-1])
	}
	return t
}

// unescape reads Python's escapes. A backslash that starts none stays.
func unescape(text string) string {
	var b strings.Builder
	for {
		before, after, found := strings.Cut(text, `\`)
		b.WriteString(before)
		if !found {
			return b.String()
		}
		text = after[1:]
		octal := min(len(after)-len(strings.TrimLeft(after, "01234567")), 3)
		switch c := after[0]; {
		case c == '\n':
		case c == '\'' || c == '"':
			b.WriteByte(c)
		case octal > 0:
			code, _ := strconv.ParseInt(after[:octal], 8, 32)
			b.WriteRune(rune(code))
			text = after[octal:]
		case strings.IndexByte(`\abfnrtvxuUN`, c) >= 0:
			escape := `\` + after[:min(len(after), 9)]
			r, _, tail, err := strconv.UnquoteChar(escape, 0)
			if err != nil || !utf8.ValidRune(r) {
				failf("the escape at %q is not supported", escape)
			}
			b.WriteRune(r)
			text = after[len(escape)-len(tail)-1:]
		default:
			b.WriteByte('\\')
			text = after
		}
	}
}

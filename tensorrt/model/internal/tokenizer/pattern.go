package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// A finder gives the bounds of the first match in a text, which is not empty, or -1.
type finder func(text string) (start, end int)

// A span is a match, or the text between two.
type span struct {
	start, end int
	match      bool
}

func spans(text string, find finder) (all []span) {
	for at := 0; at < len(text); {
		start, end := find(text[at:])
		if start < 0 {
			return append(all, span{at, len(text), false})
		}
		if start > 0 {
			all = append(all, span{at, at + start, false})
		}
		all, at = append(all, span{at + start, at + end, true}), at+end
	}
	return all
}

func (s *step) finder() (finder, error) {
	switch p := s.Pattern; {
	case p.Regex != nil:
		return compile(*p.Regex)
	case p.String != nil && *p.String != "":
		return literal(*p.String), nil
	}
	return nil, errors.New("it has no pattern")
}

func literal(sought string) finder {
	return func(text string) (start, end int) {
		start = strings.Index(text, sought)
		return start, start + len(sought)
	}
}

// spaceTail ends the patterns of GPT-2 and of those after it. It takes a run of white space, but for
// the last character, if there are several and a word follows. Package regexp, which takes linear
// time, has no lookahead, so the run is matched as a group and that character is given back.
const spaceTail = `|\s+(?!\S)|\s+`

const maxPatternBytes = 4 << 10

// compile takes a pattern in Oniguruma's syntax.
func compile(pattern string) (finder, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("its pattern is longer than %d bytes", maxPatternBytes)
	}
	source, tail := strings.CutSuffix(pattern, spaceTail)
	if tail {
		source += `|(\s+)`
	}
	source, err := translate(source)
	var re *regexp.Regexp
	if err == nil {
		re, err = regexp.Compile(source)
	}
	if err == nil {
		if tree, _ := syntax.Parse(source, syntax.Perl); looksBack(tree) || re.MatchString("") {
			err = errors.New("it has an anchor other than $, or matches the empty text")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the pattern %.200q is not supported: %w", pattern, err)
	}
	return func(text string) (start, end int) {
		m := re.FindStringSubmatchIndex(text)
		if m == nil {
			return -1, -1
		}
		start, end = m[0], m[1]
		if tail && m[len(m)-1] >= 0 && end < len(text) {
			if _, size := utf8.DecodeLastRuneInString(text[:end]); end-size > start {
				end -= size
			}
		}
		return start, end
	}, nil
}

// looksBack reports whether a match may depend on the text before it, which a finder is not given.
func looksBack(tree *syntax.Regexp) bool {
	isAnchor := tree.Op >= syntax.OpBeginLine && tree.Op <= syntax.OpNoWordBoundary
	return isAnchor && tree.Op != syntax.OpEndLine || slices.ContainsFunc(tree.Sub, looksBack)
}

// translate spells out the classes that are Unicode's to Oniguruma, and only ASCII's to Go.
// To Oniguruma, $ is the end of any line.
func translate(pattern string) (string, error) {
	classes := map[byte]string{'s': `\t-\r\x{85}\p{Z}`, 'd': `\p{Nd}`, 'D': `\P{Nd}`}
	var out strings.Builder
	inClass := false
	for i := 0; i < len(pattern); i++ {
		c := pattern[i]
		if c != '\\' || i+1 == len(pattern) {
			if inClass && (c == '[' || strings.HasPrefix(pattern[i:], "&&")) {
				return "", errors.New("it has a class within a class")
			}
			inClass = c == '[' || inClass && c != ']'
			if c == '$' && !inClass {
				out.WriteString("(?m:$)")
			} else {
				out.WriteByte(c)
			}
			continue
		}
		i++
		c = pattern[i]
		switch {
		case classes[c] != "" && inClass:
			out.WriteString(classes[c])
		case classes[c] != "":
			out.WriteString("[" + classes[c] + "]")
		case c == 'S' && !inClass:
			out.WriteString("[^" + classes['s'] + "]")
		case strings.IndexByte("SwWQ", c) >= 0:
			return "", fmt.Errorf(`it has \%c`, c)
		default:
			out.WriteString(pattern[i-1 : i+1])
		}
	}
	return out.String(), nil
}

// anyOf finds one character of a class.
func anyOf(class func(rune) bool) finder {
	return func(text string) (start, end int) {
		start = strings.IndexFunc(text, class)
		_, size := utf8.DecodeRuneInString(text[max(start, 0):])
		return start, start + size
	}
}

// firstCharacters finds so many characters at the start of a text, or all of a shorter one.
func firstCharacters(count int) finder {
	return func(text string) (start, end int) {
		seen := 0
		for at := range text {
			if seen == count {
				return 0, at
			}
			seen++
		}
		return 0, len(text)
	}
}

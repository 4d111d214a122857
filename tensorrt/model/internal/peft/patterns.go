package peft

// PEFT picks layers with Python's regular expressions, which often look ahead. Package regexp cannot, so they run on regexp2.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
)

// A pattern that backtracks may never end. These bound the time for one match, and for all of an adapter's.
const matchLimit, totalLimit = time.Second, 30 * time.Second

// A matcher runs regular expressions, and keeps the first error. After that, nothing matches.
type matcher struct {
	compiled map[string]*regexp2.Regexp
	deadline time.Time
	err      error
}

func newMatcher() *matcher {
	return &matcher{compiled: map[string]*regexp2.Regexp{}, deadline: time.Now().Add(totalLimit)}
}

// find returns nil if there is no match.
func (m *matcher) find(expression, text string) *regexp2.Match {
	if m.err != nil {
		return nil
	}
	compiled := m.compiled[expression]
	if compiled == nil {
		if compiled, m.err = regexp2.Compile(expression, regexp2.RE2); m.err != nil {
			return nil
		}
		compiled.MatchTimeout, m.compiled[expression] = matchLimit, compiled
	}
	found, err := compiled.FindStringMatch(text)
	if err != nil || time.Now().After(m.deadline) {
		m.err = fmt.Errorf("its patterns take longer than the limit of %v for one path, or %v in all, at %.200q", matchLimit, totalLimit, expression)
		return nil
	}
	return found
}

// endsWith reports whether a path ends with some whole names.
func endsWith(path, names string) bool { return path == names || strings.HasSuffix(path, "."+names) }

// isWithin reports whether a path has some whole names anywhere.
func isWithin(path, names string) bool { return strings.Contains("."+path+".", "."+names+".") }

// A selection is one regular expression for whole paths, or a list of their ends.
type selection struct {
	expression string
	names      []string
}

func (s *selection) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, &s.expression)
	}
	return json.Unmarshal(text, &s.names)
}

func (s *selection) isEmpty() bool { return s.expression == "" && len(s.names) == 0 }

func (s *selection) has(m *matcher, path string) bool {
	if s.expression != "" {
		return m.find(`^(?:`+s.expression+`)\z`, path) != nil
	}
	return slices.ContainsFunc(s.names, func(name string) bool { return endsWith(path, name) })
}

// byPattern is a JSON object in its order, whose names are regular expressions for the ends of paths.
type byPattern[T any] []patternValue[T]

type patternValue[T any] struct {
	pattern string
	value   T
}

func (b *byPattern[T]) UnmarshalJSON(text []byte) error {
	var values map[string]*T
	if err := json.Unmarshal(text, &values); err != nil || values == nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	_, _ = decoder.Token() // the brace; the text is known to be an object
	for decoder.More() {
		token, _ := decoder.Token()
		pattern, _ := token.(string)
		if values[pattern] == nil {
			return fmt.Errorf("the pattern %.200q has null for its rank or alpha", pattern)
		}
		*b = append(*b, patternValue[T]{pattern: pattern, value: *values[pattern]})
		if err := decoder.Decode(new(json.RawMessage)); err != nil {
			return err
		}
	}
	return nil
}

// valueOf returns that of the first pattern that matches a path, or else the usual one.
func (b byPattern[T]) valueOf(m *matcher, path string, usual T) T {
	for _, entry := range b {
		if m.find(`^(.*\.)?(`+entry.pattern+`)$`, path) != nil {
			return entry.value
		}
	}
	return usual
}

// Package sandbox runs an untrusted chat template within limits, to the text that transformers gets from it.
//
// The library ardanlabs/jinja runs the template's statements, scopes, macros and logic. It has no limits
// and no hooks, and its operators and filters differ from Python's: it prints None as nothing, for example,
// and sorts the keys of indented JSON. So a template is first lowered to one in which each tag, operator,
// filter and method is a call of a function of this package. Those follow Python, and count the steps
// that they take and the bytes that they build.
//
//	{{ 'Q: ' + m.content | trim }}
//	{{ __write(__at(1, 8) or "Q: "|__operate("+", m|__attribute("content")|__filter("trim"))) }}
//
// A template sees only JSON's kinds of value, so there is no file or Go method for it to reach.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// A Value is what a template computes with.
type Value = jinja.Value

// ErrLimit is in the chain of each error that says that a template is past a limit.
var ErrLimit = errors.New("it is past the limit")

const (
	maxSourceBytes = 256 << 10
	maxTagTokens   = 4000
	// maxDepth bounds the nesting of blocks, of brackets, of calls and of values, each by itself.
	maxDepth = 100
	// A step is one token of a tag that runs, one item of a list, or bytesPerStep of text that is read.
	maxSteps     = 10_000_000
	bytesPerStep = 64
	// maxTextBytes bounds the output, and any one text. maxBuiltBytes bounds all values of a run together.
	maxTextBytes  = 16 << 20
	maxBuiltBytes = 256 << 20
	// maxRange is the limit of Jinja's own sandbox.
	maxRange = 100_000
)

// A Template is safe for concurrent use.
type Template struct {
	lowered *jinja.Template
	// Literals has all of the template's texts and string constants, with a NUL between any two.
	Literals string
}

// Compile checks a template's syntax. An unknown filter or test is an error only when it is reached.
func Compile(source string) (t *Template, err error) {
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("%w of %d KiB for a template", ErrLimit, maxSourceBytes>>10)
	}
	if !utf8.ValidString(source) {
		return nil, errors.New("it is not UTF-8")
	}
	l := &lowering{mentioned: map[string]bool{}}
	defer catch(&err, &l.line)
	for tag := range newScanner(source, &l.line).tags {
		l.lowerTag(tag)
	}
	t = &Template{Literals: strings.Join(l.literals, "\x00")}
	t.lowered, err = jinja.Compile(l.finish())
	return t, err
}

// A Span is a range of bytes in the output.
type Span struct{ Start, End int }

// Output is what a template has written.
type Output struct {
	Text string
	// Generated has what each {% generation %} block wrote.
	Generated []Span
	// Watched has, for each watched dict, what was written while it was the item of the innermost loop over such dicts.
	Watched [][]Span
}

// Render runs the template until it ends, passes a limit, or ctx is done. It does not change the values.
func (t *Template) Render(ctx context.Context, variables map[string]Value, watched []Value) (out Output, err error) {
	r := newRun(ctx, watched)
	defer catch(&err, &r.line)
	scope := r.bind(globals)
	maps.Copy(scope, variables)
	maps.Copy(scope, r.bind(helpers))
	if _, err := t.lowered.RenderValues(scope); err != nil {
		return out, fmt.Errorf("line %d: %w", r.line, err)
	}
	r.output.Text = r.written.String()
	return r.output, nil
}

// failf ends a compile or a run. Every check in this package fails in this way, so no error passes through the library.
func failf(format string, args ...any) { panic(fmt.Errorf(format, args...)) }

// catch turns a failure, or a panic in the library, into an error that names the template's line.
func catch(err *error, line *int) {
	switch failure := recover().(type) {
	case nil:
	case error:
		*err = fmt.Errorf("line %d: %w", *line, failure)
	default:
		*err = fmt.Errorf("line %d: %v", *line, failure)
	}
}

func checkDepth(depth int, what string) {
	if depth > maxDepth {
		failf("%w of %d %s within each other", ErrLimit, maxDepth, what)
	}
}

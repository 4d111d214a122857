package interp

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/hooks"
)

// Error is why a cell failed.
type Error struct {
	// Kind is "CompileError", "TensorError", "Panic", "Interrupted", "Exit" or "MagicError". It is
	// "Error" if the cell's last expression is some other error.
	Kind string
	// Message starts with the cell and the line.
	Message string
	// Detail holds the lines that follow it: the source, and the callers.
	Detail []string
	// Status is the argument of os.Exit, for Kind "Exit".
	Status int
}

func (e *Error) Error() string { return strings.Join(append([]string{e.Message}, e.Detail...), "\n") }

// sourceLine returns a line of a cell or of a package, or "".
func (s *Session) sourceLine(at source.Pos) string {
	s.mu.Lock()
	text, isCell := s.sources[at.Unit]
	s.mu.Unlock()
	if !isCell && filepath.IsAbs(at.Unit) {
		file, _ := os.ReadFile(at.Unit)
		text = string(file)
	} else if !isCell {
		text = source.Quoted(at.Unit)
	}
	if lines := strings.Split(text, "\n"); at.Line >= 1 && at.Line <= len(lines) {
		return secret.Hide(strings.TrimSuffix(lines[at.Line-1], "\r"))
	}
	return ""
}

const maxQuoted = 160

func (s *Session) quote(at source.Pos) string {
	line := []rune(strings.TrimSpace(s.sourceLine(at)))
	if len(line) > maxQuoted {
		line = append(line[:maxQuoted], '…')
	}
	return string(line)
}

// point returns a line's text with a caret under a column, shortened around that if it is long.
func (s *Session) point(e *cell.Error) []string {
	text := s.sourceLine(e.Pos)
	if e.Column < 1 || e.Column > len(text)+1 {
		e.Column = len(text) + 1
	}
	untab := strings.NewReplacer("\t", " ")
	before, after := []rune(untab.Replace(strings.TrimLeft(text[:e.Column-1], " \t"))), []rune(untab.Replace(text[e.Column-1:]))
	if len(before) > maxQuoted/2 && len(before)+len(after) > maxQuoted {
		before = append([]rune("…"), before[len(before)-maxQuoted/2:]...)
	}
	if room := max(maxQuoted-len(before), 1); len(after) > room {
		after = append(after[:room], '…')
	}
	return []string{strings.TrimRight("    "+string(before)+string(after), " "), strings.Repeat(" ", 4+ansi.StringWidth(string(before))) + "^"}
}

// flatten lists the errors that have been joined into one.
func flatten(err error) (all []error) {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return []error{err}
	}
	for _, inner := range joined.Unwrap() {
		all = append(all, flatten(inner)...)
	}
	return all
}

func (s *Session) fromCompile(part cell.Part, err error) *Error {
	var lines []string
	for _, problem := range flatten(err) {
		var e *cell.Error
		if !errors.As(problem, &e) {
			lines = append(lines, fmt.Sprintf("%v: this is valid Go, but it cannot be run here: %v", part.Pos, problem))
			continue
		}
		pointer := s.point(e)
		lines = append(append(lines, strings.Split(e.Error(), "\n")...), pointer...)
	}
	return &Error{Kind: "CompileError", Message: lines[0], Detail: lines[1:]}
}

const maxCallers = 8

// fromPanic returns nil for nil. A panic without a line is put down to a cell as a whole.
func (s *Session) fromPanic(p *hooks.Panic, cell string) *Error {
	if p == nil {
		return nil
	}
	trace := slices.DeleteFunc(slices.Compact(slices.Clone(p.Trace)), func(p source.Pos) bool { return p.Line == 0 })
	at, callers := source.Pos{Unit: cell}, trace
	if len(trace) > 0 {
		at, callers = trace[0], trace[1:]
	}
	e := &Error{Kind: "Panic", Message: fmt.Sprintf("%v: %s: %s", at, p.Kind, secret.HideKnown(check.Plain(p.Message))), Status: p.Status}
	switch failed, isOp := p.Value.(*dispatch.Error); {
	case p.Kind == hooks.Interrupted || isOp && errors.Is(failed, dispatch.ErrInterrupted):
		e.Kind, e.Message = "Interrupted", fmt.Sprintf("%v: %s", at, cmp.Or(p.Message, "interrupted"))
	case isOp:
		// A fused op or a gradient fails later than the line that it came from.
		e.Kind, e.Message = "TensorError", inspect.NameOwners(failed.Error())
		if dispatch.PosOf(failed) == (source.Pos{}) {
			e.Message = fmt.Sprintf("%v: %s", at, e.Message)
		} else if made := dispatch.PosOf(failed); made != at {
			at, callers = made, trace
		}
	case p.Kind == hooks.Errored:
		e.Kind = "Error"
	case p.Kind == hooks.Exited:
		e.Kind, e.Message = "Exit", fmt.Sprintf("%v: %s", at, p.Message)
	}
	first, rest, more := strings.Cut(e.Message, "\n")
	e.Message = first
	if s.quote(at) != "" {
		e.Detail = append(e.Detail, "    "+s.quote(at))
	}
	if more {
		e.Detail = append(e.Detail, strings.Split(rest, "\n")...)
	}
	// Of a long list, both ends show: where it went wrong, and what the cell was doing.
	for i, caller := range callers {
		if left := len(callers) - maxCallers; left <= 1 || i < maxCallers-2 || i >= len(callers)-2 {
			e.Detail = append(e.Detail, fmt.Sprintf("  from %v: %s", caller, s.quote(caller)))
		} else if i == maxCallers-2 {
			e.Detail = append(e.Detail, fmt.Sprintf("  and %d more callers", left))
		}
	}
	if then := s.fromPanic(p.Then, cell); then != nil {
		e.Detail = append(append(e.Detail, "then, in a deferred call: "+then.Message), then.Detail...)
	}
	return e
}

package interp

// This file is the session's side of package magics: it runs a magic, and does what magics ask.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/export"
	"github.com/gotpu/gotpu/interp/internal/hooks"
	"github.com/gotpu/gotpu/interp/magics"
)

// runMagic runs one. A cell magic also runs rest, the parts below it.
func (s *Session) runMagic(ctx context.Context, part cell.Part, rest []cell.Part) *Error {
	s.mu.Lock()
	oneLine := !strings.Contains(strings.TrimSpace(s.sources[s.cell]), "\n")
	s.mu.Unlock()
	return fromMagic(s.magics.Run(ctx, magics.Call{Part: part, Rest: rest, WholeCell: oneLine}))
}

// fromMagic makes a magic's error into a cell's. It returns nil for nil.
func fromMagic(err error) *Error {
	if err == nil {
		return nil
	}
	if ofCode, ok := errors.AsType[*Error](err); ok {
		return ofCode
	}
	lines := strings.Split(err.Error(), "\n")
	failure := &Error{Kind: "MagicError", Message: lines[0], Detail: lines[1:]}
	if own, ok := errors.AsType[*magics.Error](err); ok && own.Interrupted {
		failure.Kind = "Interrupted"
	}
	return failure
}

// forMagic makes the failure of code into an error for the magic that ran it. It returns nil for nil.
func forMagic(failure *Error) error {
	if failure == nil {
		return nil
	}
	return &magics.CodeError{Err: failure, Interrupted: failure.Kind == "Interrupted", Exited: failure.Kind == "Exit"}
}

// A magicHost implements magics.Session, which describes its methods.
type magicHost struct{ s *Session }

func (h magicHost) Print(stream, text string) { h.s.streams.write(stream, text) }

func (h magicHost) Files() (stdin, stdout, stderr *os.File) {
	streams := h.s.streams
	streams.inTurn(func() { stdout, stderr = streams.stdout.file, streams.stderr.file })
	return streams.stdin, stdout, stderr
}

func (h magicHost) FrontEnd() (out any) {
	h.s.streams.inTurn(func() { out = h.s.streams.out })
	return out
}

func (h magicHost) Set(name, value string) error { return h.s.set(name, value) }

func (magicHost) InterruptDevice(ctx context.Context) (release func()) { return interruptDevice(ctx) }

func (h magicHost) Describe(name string) (string, error) {
	if text := h.s.Help(name, len(name)); text != "" {
		return text, nil
	}
	return "", fmt.Errorf("nothing is called %s%s", name, h.s.hint(name))
}

func (h magicHost) Variable(name string) (value any) {
	var v variable
	h.s.locked(func() { v = h.s.variables.all[h.s.scope.Lookup(name)] })
	if v.Entity != nil {
		h.s.linker.Alone(func() { value = v.value().Elem().Interface() })
	}
	return value
}

func (h magicHost) Inspect(address string) (inspector.Link, error) {
	if err := h.s.startInspector(address); err != nil {
		return inspector.Link{}, err
	}
	return h.s.inspector.Link(), nil
}

func (h magicHost) Get(ctx context.Context, queries []string) (err error) {
	h.s.locked(func() { err = h.s.scope.Workspace.Get(ctx, queries) })
	return err
}

func (h magicHost) Export(ctx context.Context, dir string) (notes []string, err error) {
	h.s.locked(func() { notes, err = export.Write(ctx, h.s.scope.Library, h.s.history, dir) })
	return notes, err
}

func (h magicHost) EnteredDir() {
	h.s.history = append(h.s.history, export.Step{Part: cell.Part{Magic: export.ChangeDir}})
	h.s.locked(func() { h.s.scope.Workspace.Dir = "" })
}

// Reset keeps the settings, the fetched modules and the executables.
func (h magicHost) Reset(ctx context.Context) {
	s := h.s
	s.linker.StopAll(&hooks.Panic{Kind: hooks.Exited})
	variables := inOrder(s.allVariables())
	// A goroutine that is inside a compiled function does not stop, and keeps what it has captured.
	_ = s.alone(ctx, func() error {
		for _, v := range variables {
			v.empty()
		}
		return nil
	})
	s.locked(func() {
		for _, v := range variables {
			s.discard(v.Entity)
		}
		s.scope = check.NewScope(s.scope.Library)
	})
	s.history = slices.DeleteFunc(s.history, func(step export.Step) bool { return step.Magic == "" })
}

func (h magicHost) Load(ctx context.Context, name, text string) error {
	return forMagic(h.s.runText(ctx, name, text))
}

func (h magicHost) Run(ctx context.Context, parts []cell.Part) (seconds float64, err error) {
	elapsed := h.s.stopwatch()
	err = forMagic(h.s.runInTurn(ctx, parts))
	return elapsed(), err
}

func (h magicHost) Compile(ctx context.Context, part cell.Part) (magics.Code, error) {
	c, failure := h.s.compile(ctx, part)
	if failure != nil {
		return nil, forMagic(failure)
	}
	return repeatable{s: h.s, code: c}, nil
}

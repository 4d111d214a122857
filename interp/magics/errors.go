package magics

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/interp/internal/cell"
)

// An Error is the failure of a magic itself, such as a wrong argument.
type Error struct {
	// Part is the magic's line.
	Part cell.Part
	Err  error
	// Interrupted is set if the cell had been interrupted, which is then taken to be the cause.
	Interrupted bool
}

func (e *Error) Error() string {
	if e.Interrupted {
		return fmt.Sprintf("%v: interrupted", e.Part.Pos)
	}
	lead := e.Part.Magic + ": "
	if e.Part.Magic == cell.Command || e.Part.Magic == cell.Query {
		lead = strings.TrimPrefix(e.Part.Magic, cell.Query)
	}
	return fmt.Sprintf("%v: %s%v", e.Part.Pos, lead, secret.HideKnown(e.Err.Error()))
}

// A CodeError is the failure of code that a magic had the session run. Magics pass it on unchanged.
type CodeError struct {
	Err error
	// Interrupted and Exited are set if the user or os.Exit stopped the code.
	Interrupted, Exited bool
}

func (e *CodeError) Error() string { return e.Err.Error() }
func (e *CodeError) Unwrap() error { return e.Err }

// locate puts an error down to a magic's line, unless it is nil or has a line already.
func locate(ctx context.Context, part cell.Part, err error) error {
	if err == nil || errors.As(err, new(*Error)) || errors.As(err, new(*CodeError)) {
		return err
	}
	return &Error{Part: part, Err: err, Interrupted: ctx.Err() != nil}
}

func isInterrupt(err error) bool {
	if own, ok := errors.AsType[*Error](err); ok {
		return own.Interrupted
	}
	code, ok := errors.AsType[*CodeError](err)
	return ok && code.Interrupted
}

func isExit(err error) bool {
	code, ok := errors.AsType[*CodeError](err)
	return ok && code.Exited
}

// Package fault is how ops report bad input.
//
// Code inside an op calls Fail or Must, which panic with a Failure. That says only what is wrong.
// The runtime recovers it where the user's call ends, and panics again with an *Error, which also
// names the op and the user's line.
package fault

import (
	"errors"
	"fmt"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/source"
)

// Error is a failed op. Users see its methods, so it has only one.
type Error struct {
	at      source.Pos
	op      string
	message string
}

// New returns the error of an op at a line. The op and the line may be empty.
func New(at source.Pos, op, message string) *Error {
	return &Error{at: at, op: op, message: message}
}

// Error gives the line, the op and the cause, as
// "[3]:2: MatMul: inner sizes differ: f32[32,64] × f32[128,10]".
func (e *Error) Error() string {
	text := e.message
	for _, prefix := range []string{e.op, e.at.String()} {
		if prefix != "" {
			text = prefix + ": " + text
		}
	}
	return text
}

// PosOf returns the line that an error names.
func PosOf(e *Error) source.Pos { return e.at }

// CauseOf returns an error's text without its line and op.
func CauseOf(e *Error) string { return e.message }

// ErrInterrupted is the error of every op that an interrupt ends. It is one value, with no line
// or op, so that errors.Is can find it.
var ErrInterrupted = &Error{message: "interrupted"}

// A Failure is a problem that has yet to be given its op and line.
type Failure struct{ Err error }

// Fail ends the running op with a message.
func Fail(format string, args ...any) { panic(Failure{Err: fmt.Errorf(format, args...)}) }

// Must ends the running op if there is an error.
func Must(err error) {
	if err != nil {
		panic(Failure{Err: err})
	}
}

// Locate gives an error its op and line, unless it already names a line of its own.
func Locate(err error, op string, at source.Pos) *Error {
	if errors.Is(err, backend.ErrInterrupted) || errors.Is(err, ErrInterrupted) {
		return ErrInterrupted
	}
	if full, ok := errors.AsType[*deferfuse.MemoryError](err); ok {
		return New(full.At, "", full.Message)
	}
	if located, ok := errors.AsType[*Error](err); ok {
		return located
	}
	return New(at, op, err.Error())
}

// InModule adds to an op's name the path of the module that it ran in, if any.
func InModule(op, path string) string {
	if path == "" {
		return op
	}
	return op + " in " + path
}

// Try runs f, and returns the *Error that it panics with, if any.
func Try(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *Error:
			err = r
		default:
			panic(r)
		}
	}()
	f()
	return nil
}

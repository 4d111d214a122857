package dispatch

import (
	"fmt"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/source"
)

// Error is a failed op. Its text gives the line, the op and the cause.
type Error = fault.Error

// ErrInterrupted is the *Error of every op, read and wait of a goroutine that has been stopped.
var ErrInterrupted error = fault.ErrInterrupted

// PosOf returns the line that an error names.
func PosOf(e *Error) source.Pos { return fault.PosOf(e) }

// Fail panics with an *Error for the line that is running.
func Fail(op, format string, args ...any) {
	panic(fault.New(Here(), op, fmt.Sprintf(format, args...)))
}

// Try runs f, and returns the *Error that it panics with, if any.
func Try(f func()) error { return fault.Try(f) }

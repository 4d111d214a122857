// Package backend declares what the runtime needs from whatever runs its executables.
//
// Every backend implements Backend. Whatever only some can do is declared in Capabilities, so
// no caller needs to know a backend's name or type. Package registry lists the backends.
package backend

import (
	"errors"
	"time"

	"github.com/gotpu/gotpu/internal/ir"
)

var (
	// ErrInterrupted is the result of work that was refused, or of a wait that was
	// cut short, because the device has been interrupted.
	ErrInterrupted = errors.New("interrupted")
	// ErrNoValues is the result of reading from a backend that is ShapesOnly.
	ErrNoValues = errors.New("the dry backend has shapes and no values; use the emulated backend to compute them")
	// ErrOnlyCompiled is that error from a backend that compiles for a topology.
	ErrOnlyCompiled error = onlyCompiled{}
	// ErrForeignBuffer is the result of giving a backend a buffer that it did not make. Values move
	// when the backend changes, so only a buffer that never had any is left behind.
	ErrForeignBuffer = errors.New("a tensor that was made on the dry backend has no values; make it again")
)

type onlyCompiled struct{}

func (onlyCompiled) Error() string {
	return "a session that compiles for a topology has shapes and no values; use the emulated backend to compute them"
}

func (onlyCompiled) Unwrap() error { return ErrNoValues }

// Backend holds buffers and runs work on them, in the order that it is asked
// for. Its methods queue the work and return, and must not be called at the same
// time as each other; a Future may be waited on at any time.
type Backend interface {
	// Name is the value of the backend setting that selects it. It may be called at any time.
	Name() string
	// Capabilities always gives the same answer, and must be quick. It may be called at any time.
	Capabilities() Capabilities
	// Load readies an executable that has passed its Check. It may be called at any time.
	Load(x *ir.Executable) (Program, error)
	// Write makes a buffer. It calls fill, if at all, before it returns.
	Write(t ir.Type, fill func(dst []byte)) (Buffer, error)
	// Read calls use with a buffer's bytes once they are ready. The caller
	// declares how many bytes of host memory it will take to hold them.
	Read(b Buffer, copied int64, use func(src []byte)) Future
	// Drain returns a Future for everything that is queued.
	Drain() Future
	// Mark is Drain, and calls reached, which must be quick, as that work ends. If an
	// interrupt comes first, it may never do so.
	Mark(reached func()) Future

	Viewer
}

// Viewer shows buffers without queueing anything, and so also while the backend is busy or
// interrupted. Its methods may be given another backend's buffer.
type Viewer interface {
	// Progress returns a function that says how far each buffer has got by now. It says Ready
	// of another backend's.
	Progress() func(Buffer) Progress
	// Pin keeps a buffer's values as they are until one more call of its Free. Work that would
	// have overwritten them takes other memory. It returns false for a buffer that has no values,
	// or is another backend's.
	Pin(Buffer) bool
	// Bytes returns the values of a buffer that is pinned and Ready. It returns nil for another
	// backend's, and for one whose launch has failed.
	Bytes(Buffer) []byte
}

// Progress says how far a buffer is from holding its values.
type Progress int

const (
	// Ready buffers hold their values.
	Ready Progress = iota
	// Running ones will, once the work that is queued has run.
	Running
	// Pending ones will only if something reads them.
	Pending
)

// String gives "ready", "running" or "pending".
func (p Progress) String() string { return [...]string{"ready", "running", "pending"}[p] }

// Program is a loaded executable.
type Program interface {
	// Run queues a launch and returns its outputs. It takes over the inputs that
	// the executable frees or reuses, unless it fails, when nothing has changed.
	Run(inputs []Buffer, scalars []ir.Number) ([]Buffer, error)
}

// Timed is a Program that can measure its kernels.
type Timed interface {
	// RunTimed is Run, and tells timer of each kernel that finishes without a pause.
	RunTimed(inputs []Buffer, scalars []ir.Number, timer Timer, launch int) ([]Buffer, error)
}

// Timer takes times on the clock of event.Now, from any goroutine.
type Timer interface {
	Ran(launch, kernel int, start, end time.Duration)
}

// Buffer is memory on a device. Work that is already queued may still use it
// after Free.
type Buffer interface{ Free() }

// Future waits for queued work and returns its error.
type Future func() error

// Finished returns a Future that has nothing to wait for.
func Finished(err error) Future { return func() error { return err } }

// KernelError says which of an executable's kernels could not be launched.
type KernelError struct {
	Kernel int
	Err    error
}

func (e *KernelError) Error() string { return e.Err.Error() }
func (e *KernelError) Unwrap() error { return e.Err }

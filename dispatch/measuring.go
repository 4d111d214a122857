package dispatch

// This file is for the tests and benchmarks of other packages.

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/hostmem"
)

// FailLaunch is for tests. After so many more launches, it has the next one refused as if memory
// had run out, or interrupted, unless stop has been called by then.
func FailLaunch(after int, interrupt bool) (stop func()) {
	With("", func(l *Locked) {
		l.Engine.BeforeLaunch(func() error {
			after--
			switch {
			case after != -1:
				return nil
			case interrupt:
				l.rt.Interrupt()
				return backend.ErrInterrupted
			}
			return &deferfuse.MemoryError{At: l.At, Message: "out of memory, as a test has asked"}
		})
	})
	return func() { With("", func(l *Locked) { l.Engine.BeforeLaunch(nil) }) }
}

// SetRecording is for benchmarks. It turns the logs that reports read off or on.
func SetRecording(on bool) {
	With("", func(l *Locked) {
		_ = l.Engine.CatchUp()
		l.Engine.SetRecording(on)
	})
}

// DropRecords is for benchmarks. It lets go of the logs, after which the runtime must be replaced.
func DropRecords() { With("", func(l *Locked) { l.Engine.DropRecords() }) }

// SetChecking is for benchmarks. It turns the checks of values off or on.
func SetChecking(on bool) { With("", func(l *Locked) { l.OmitChecks = !on }) }

// WithHostMemory is for tests. It calls f with the pool behind the emulator's buffers, while no op runs.
func WithHostMemory(f func(*hostmem.Pool)) {
	With("", func(l *Locked) {
		_ = l.Engine.CatchUp()
		f(l.rt.backends.HostMemory())
	})
}

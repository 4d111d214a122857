package dispatch

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/hostmem"
)

// FailLaunch is for tests. After so many more launches, it has the next one refused as if memory
// had run out, or interrupted, unless stop has been called by then.
func FailLaunch(after int, interrupt bool) (stop func()) {
	with("", func(rt *runtime) {
		rt.engine.BeforeLaunch(func() error {
			after--
			switch {
			case after != -1:
				return nil
			case interrupt:
				Interrupt()
				return backend.ErrInterrupted
			}
			return &deferfuse.MemoryError{At: rt.at, Message: "out of memory, as a test has asked"}
		})
	})
	return func() { with("", func(rt *runtime) { rt.engine.BeforeLaunch(nil) }) }
}

// SetRecording is for benchmarks. It turns the logs that reports read off or on.
func SetRecording(on bool) {
	with("", func(rt *runtime) {
		_ = rt.engine.CatchUp()
		rt.engine.SetRecording(on)
	})
}

// DropRecords is for benchmarks. It lets go of the logs, after which the runtime must be replaced.
func DropRecords() { with("", func(rt *runtime) { rt.engine.DropRecords() }) }

// SetChecking is for benchmarks. It turns the checks of values off or on.
func SetChecking(on bool) { with("", func(rt *runtime) { rt.omitChecks = !on }) }

// WithHostMemory is for tests. It calls f with the pool behind the emulator's buffers, while no op runs.
func WithHostMemory(f func(*hostmem.Pool)) {
	with("", func(rt *runtime) {
		_ = rt.engine.CatchUp()
		f(rt.backends.HostMemory())
	})
}

package dispatch

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend"
)

// FailLaunch is for tests. After so many more launches, it has the next one refused as if memory
// had run out, or interrupted, unless stop has been called by then.
func FailLaunch(after int, interrupt bool) (stop func()) {
	with("", func(rt *runtime) {
		rt.engine.BeforeLaunch = func() error {
			after--
			switch {
			case after != -1:
				return nil
			case interrupt:
				Interrupt()
				return backend.ErrInterrupted
			}
			return &deferfuse.MemoryError{At: rt.at, Message: "out of memory, as a test has asked"}
		}
	})
	return func() { with("", func(rt *runtime) { rt.engine.BeforeLaunch = nil }) }
}

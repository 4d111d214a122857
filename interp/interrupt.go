package interp

// An interrupt stops the running cell and its goroutines, and no others. Their deferred calls then
// run in full, until a second interrupt. Package hooks stops the code, and dispatch the device.

import (
	"context"
	"errors"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/hooks"
)

const (
	// grace is how long a cell that has been told to stop has, before it is left behind.
	// The time that its deferred calls take does not count.
	grace = 500 * time.Millisecond
	// cleanupTime is how long deferred calls may take when no second interrupt can come.
	cleanupTime = 2 * time.Second
	// cleanupNotice is how long they run before the user is told why the cell has not ended.
	cleanupNotice = time.Second
)

// Interruptible returns a context for one cell, and a function to call for each of the user's
// interrupts. The first call stops the cell, and lets its deferred calls take as long as they
// need. The second stops those too. When any other context ends, as parent does at shutdown,
// deferred calls get two seconds.
func Interruptible(parent context.Context) (ctx context.Context, interrupt func()) {
	first, endFirst := context.WithCancelCause(parent)
	second, endSecond := context.WithCancel(parent)
	return first, func() {
		if first.Err() != nil {
			endSecond()
		}
		endFirst(&interruption{second: second})
	}
}

// An interruption is the cause with which the first interrupt ends a cell's context.
type interruption struct{ second context.Context }

func (*interruption) Error() string { return "interrupted" }
func (*interruption) Unwrap() error { return context.Canceled }

// secondInterrupt returns a context that ends when the deferred calls of a stopped cell have to.
func secondInterrupt(ctx context.Context) (_ context.Context, release func()) {
	var first *interruption
	if errors.As(context.Cause(ctx), &first) {
		return context.WithCancel(first.second)
	}
	return context.WithTimeout(context.Background(), cleanupTime)
}

// interruptDevice has the end of ctx stop the tensor work of the calling goroutine, until that
// calls the function which it returns.
func interruptDevice(ctx context.Context) (release func()) {
	task := new(dispatch.Task)
	leave := task.Join()
	task.SetStopped(ctx.Err() != nil)
	done := make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		task.SetStopped(true)
		dispatch.Current().Preempt()
		close(done)
	})
	return func() {
		if !cancel() {
			<-done
		} else if dispatch.Current().Stops(task) {
			dispatch.Current().Preempt()
		}
		leave()
		task.SetStopped(false)
	}
}

// awaitDevice computes what a cell has left in variables. It returns how the cell ended, which
// is as its code did if that failed.
func awaitDevice(ctx context.Context, ended *hooks.Panic) *hooks.Panic {
	defer interruptDevice(ctx)()
	if err := dispatch.Current().EndCell(); err != nil && ended == nil {
		return &hooks.Panic{Kind: hooks.Panicked, Value: err, Message: err.Error()}
	}
	return ended
}

// settleDisplays draws live outputs for the last time in a cell. After an interrupt they still
// get a moment on the device, so that a loss curve shows the steps which were under way.
func settleDisplays(ctx context.Context) {
	if !display.Unsettled() {
		return
	}
	if ctx.Err() != nil {
		moment, release := context.WithTimeout(context.Background(), grace)
		defer release()
		ctx = moment
	}
	defer interruptDevice(ctx)()
	display.Settle()
}

// outcome waits for a run to end, and stops it if ctx does first.
func (s *Session) outcome(ctx context.Context, run *hooks.Run) *hooks.Panic {
	select {
	case ended := <-run.Ended:
		return ended
	case <-ctx.Done():
		// For a cell that was left behind earlier, this is the second interrupt.
		s.linker.AbortStopped()
		run.Stop(&hooks.Panic{Kind: hooks.Interrupted})
		dispatch.Current().Preempt()
	case <-run.Stopped:
	}
	s.awaitStopped(ctx, run)
	select {
	case ended := <-run.Ended:
		// A cell that finishes as it is interrupted has lost nothing, but a goroutine's failure stands.
		if ended == nil && run.Reason().Kind != hooks.Interrupted {
			return run.Reason()
		}
		return ended
	default:
	}
	reason := *run.Reason()
	if reason.Kind == hooks.Interrupted {
		reason.Message = "interrupted inside a compiled function; it runs no further statement"
		reason.Trace = []source.Pos{run.Here()}
	}
	return &reason
}

// awaitStopped returns when all the goroutines of a stopped run have ended, or when those that
// remain have been stuck in compiled functions for the length of grace.
func (s *Session) awaitStopped(ctx context.Context, run *hooks.Run) {
	second, release := secondInterrupt(ctx)
	defer release()
	defer func() { _ = s.streams.stdin.SetReadDeadline(time.Time{}) }()
	start := time.Now()
	lastProgress, abort, told := start, second.Done(), false
	for time.Since(lastProgress) < grace {
		alive, cleaningUp := run.Remaining()
		if !alive {
			return
		}
		if cleaningUp {
			lastProgress = time.Now()
		}
		if cleaningUp && !told && time.Since(start) > cleanupNotice {
			told = true
			s.streams.write("stderr", "The cell's deferred calls are still running. Interrupt again to stop them.\n")
		}
		// A read that was left behind would take what is typed at the prompt.
		_ = s.streams.stdin.SetReadDeadline(lastProgress.Add(grace / 2))
		select {
		case <-abort:
			abort = nil
			s.linker.AbortStopped()
			dispatch.Current().Preempt()
			lastProgress = time.Now()
		case <-time.After(2 * time.Millisecond):
		}
	}
}

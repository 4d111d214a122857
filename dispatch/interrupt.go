package dispatch

// All goroutines share one queue on the device, so an interrupt has two parts. The goroutines
// that are to end are marked as stopped (see Task), and fail at their next op. The device is then
// preempted: every wait on it ends, and its unfinished work is set aside. A goroutine that has not
// been stopped asks again for what it was waiting for, which revives only the work that it needs.
//
// No tensor loses its value. Work that was recorded and not finished is done when something
// reads its result, and is dropped when nothing can.

import (
	"errors"
	"sync"
	"time"

	"github.com/gotpu/gotpu/dispatch/internal/task"
	"github.com/gotpu/gotpu/internal/backend"
)

// A Task is the work of one goroutine, which can be stopped without disturbing any other.
// While it is stopped, its ops and reads fail with ErrInterrupted. Stopping it does not end a
// wait that has begun: Preempt does that.
type Task = task.Task

// CurrentTask returns the calling goroutine's task, or nil if it has joined none.
func CurrentTask() *Task { return task.Current() }

// Abandon undoes what a task has left of a training step that it will not finish. A stopped task
// calls it before it cleans up, so that what it saves is the state after a whole step.
func Abandon(t *Task) {
	With("", func(l *Locked) {
		if l.journal.Provisional.Task == t {
			l.journal.UndoProvisional()
		}
	})
}

// Interrupted reports whether the calling goroutine's work should end.
func Interrupted() bool {
	rt := existing()
	return task.CurrentIsStopped() || rt != nil && rt.stopsAll.Load()
}

// Interrupted implements core.Dispatcher.
func (l *Locked) Interrupted() bool { return task.CurrentIsStopped() || l.rt.stopsAll.Load() }

// Stops reports whether a task's work should end. Any goroutine may ask, and the task may be nil.
func (rt *Runtime) Stops(t *Task) bool { return t.Stopped() || rt.stopsAll.Load() }

func stopIfInterrupted() {
	if Interrupted() {
		panic(ErrInterrupted)
	}
}

// Interrupt stops the device within a tile, and with it every goroutine's tensor work. Any
// goroutine may call it at any time, and it does not wait. Until the next BeginCell, ops, reads
// and waits panic with ErrInterrupted, while reports and settings work.
func (rt *Runtime) Interrupt() {
	rt.stopsAll.Store(true)
	rt.backends.Interrupt()
}

// preemptEvery is how often Preempt interrupts the device while it waits for the lock.
const preemptEvery = 20 * time.Millisecond

// Preempt stops the device within a tile, sets its unfinished work aside, and leaves it ready
// for more. The waits of stopped tasks end with ErrInterrupted, and other goroutines go on.
func (rt *Runtime) Preempt() {
	// The lock's holder may be waiting for room on the device. If it has not been stopped it
	// resumes the device, and may then wait for a stopped task's work again.
	locked := make(chan struct{})
	var interrupter sync.WaitGroup
	interrupter.Go(func() {
		for {
			rt.backends.Interrupt()
			select {
			case <-locked:
				return
			case <-time.After(preemptEvery):
			}
		}
	})
	rt.Lock(func(l *Locked) {
		close(locked)
		interrupter.Wait()
		if !l.Closed() {
			rt.backends.Interrupt()
			l.setWorkAside()
		}
	})
}

// Interruptions counts the times that the device's work has been set aside.
func Interruptions() (count int) {
	With("", func(l *Locked) { count = l.interrupts })
	return count
}

// retry reports whether err comes from an interrupt that was meant
// for other goroutines, and if so makes the device ready for the caller to try again.
func (l *Locked) retry(err error) bool {
	if !errors.Is(err, backend.ErrInterrupted) || l.Interrupted() || l.Closed() {
		return false
	}
	l.park()
	return true
}

// setWorkAside resumes an interrupted device without the work that was queued or pending,
// so that the next flush neither runs that work nor waits for it.
func (l *Locked) setWorkAside() {
	if l.park() {
		for _, d := range l.Engine.Devices() {
			d.Shelve()
		}
	}
}

// park resumes the device, and reports whether it was interrupted. A launch that was
// waiting for its compile is parked like the rest, by interrupting it as it starts.
func (l *Locked) park() bool {
	if !l.rt.backends.Resume() {
		return false
	}
	l.interrupts++
	for l.Engine.Behind() {
		_ = l.Engine.StartNext() // if another interrupt refuses it, it is tried again
		l.rt.backends.Park()
	}
	return true
}

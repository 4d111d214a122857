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
	"sync/atomic"
	"time"

	"github.com/gotpu/gotpu/internal/backend"
)

// ErrInterrupted is the *Error of every op, read and wait of a goroutine that has been
// stopped. It is one value, with no line or op, because errors.Is would otherwise need
// a method on Error, whose methods are offered to users.
var ErrInterrupted error = interrupted

var interrupted = &Error{message: "interrupted"}

// device is the current runtime's backends, for use without the lock.
var device atomic.Pointer[backends]

// Interrupt stops the device within a tile, and with it every goroutine's tensor work. Any
// goroutine may call it at any time, and it does not wait. Until the next BeginCell, ops, reads
// and waits panic with ErrInterrupted, while reports and settings work.
func Interrupt() {
	if d := device.Load(); d != nil {
		d.stopsAll.Store(true)
		d.Interrupt()
	}
}

// preemptEvery is how often Preempt interrupts the device while it waits for the lock.
const preemptEvery = 20 * time.Millisecond

// Preempt stops the device within a tile, sets its unfinished work aside, and leaves it ready
// for more. The waits of stopped tasks end with ErrInterrupted, and other goroutines go on.
func Preempt() {
	d := device.Load()
	if d == nil {
		return
	}
	// The lock's holder may be waiting for the device. If it has not been stopped it resumes
	// the device, and may then wait for a stopped task's work again.
	locked := make(chan struct{})
	var interrupter sync.WaitGroup
	interrupter.Go(func() {
		for {
			d.Interrupt()
			select {
			case <-locked:
				return
			case <-time.After(preemptEvery):
			}
		}
	})
	lock.Lock()
	defer lock.Unlock()
	close(locked)
	interrupter.Wait()
	if d == &current.backends {
		d.Interrupt()
		current.setWorkAside()
	}
}

// Interruptions counts the times that the device's work has been set aside.
func Interruptions() (count int) {
	with("", func(rt *runtime) { count = rt.interrupts })
	return count
}

// stopIfInterrupted does not need the lock.
func stopIfInterrupted() {
	if Interrupted() {
		panic(interrupted)
	}
}

// retry reports whether err comes from an interrupt that was meant
// for other goroutines, and if so makes the device ready for the caller to try again.
func (rt *runtime) retry(err error) bool {
	if !errors.Is(err, backend.ErrInterrupted) || Interrupted() {
		return false
	}
	rt.park()
	return true
}

// endInterrupt undoes Interrupt.
func (rt *runtime) endInterrupt() {
	rt.backends.stopsAll.Store(false)
	rt.setWorkAside()
}

// setWorkAside resumes an interrupted device without the work that was queued or pending,
// so that the next flush neither runs that work nor waits for it.
func (rt *runtime) setWorkAside() {
	if rt.park() {
		for _, d := range rt.engine.Devices() {
			d.Shelve()
		}
	}
}

// park resumes the device, and reports whether it was interrupted. A launch that was
// waiting for its compile is parked like the rest, by interrupting it as it starts.
func (rt *runtime) park() bool {
	if !rt.backends.Resume() {
		return false
	}
	rt.interrupts++
	for rt.engine.Behind() {
		_ = rt.engine.StartNext() // if another interrupt refuses it, it is tried again
		rt.backends.Park()
	}
	return true
}

package emulated

import (
	"runtime"
	"sync/atomic"
	"time"
)

// A crew is one worker's scratch space per core. Only the running job uses it,
// and a job that is parked half way takes it along.
type crew []worker

// grain is the least work, in elementwise steps, that is worth calling on a core for.
const grain = 64 << 10

// each calls f for every task below n, spread over the cores if work, the cost
// of them all, is enough. It does not wait for a core that has yet to begin.
func (c crew) each(n, work int, f func(w *worker, task int)) {
	helpers := min(len(c), n, work/grain) - 1
	if helpers <= 0 {
		for task := range n {
			f(&c[0], task)
		}
		return
	}
	const closed = 1 << 32
	var next, joined atomic.Int64
	serve := func(w *worker) (fault any) {
		defer func() { fault = recover() }()
		for task := next.Add(1); task <= int64(n); task = next.Add(1) {
			f(w, int(task-1))
		}
		return nil
	}
	left := make(chan any, helpers)
	for range helpers {
		soon(func() {
			if seat := joined.Add(1); seat < closed {
				left <- serve(&c[seat])
			}
		})
	}
	fault := serve(&c[0])
	busy := int(joined.Swap(closed))
	spinUntil(func() bool { return len(left) == busy })
	for range busy {
		if r := <-left; r != nil {
			fault = r
		}
	}
	if fault != nil {
		panic(fault)
	}
}

// share returns how many of n pieces make a task: a multiple of least, up to most times that while each
// core still gets several tasks, since a long run of memory is read faster.
func (c crew) share(n, least, most int) int { return least * min(max(n/(8*len(c)*least), 1), most) }

// maxShare is that multiple of a chunk.
const maxShare = 16

// Waking a thread takes as long as a small kernel does, so a goroutine that
// has run out of work lingers for more, though it gives way to any other.
var (
	lingering atomic.Int32
	errands   = make(chan func(), 1<<10)
)

const patience = 500 * time.Microsecond

// soon is the statement go.
func soon(f func()) {
	if claim() {
		errands <- f
		return
	}
	go func() {
		for ; f != nil; f = linger() {
			f()
		}
	}()
}

// claim counts one goroutine fewer as lingering, if there is one.
func claim() bool {
	for n := lingering.Load(); n > 0; n = lingering.Load() {
		if lingering.CompareAndSwap(n, n-1) {
			return true
		}
	}
	return false
}

// linger returns the next errand, or nil if none comes.
func linger() (f func()) {
	if int(lingering.Add(1)) <= runtime.GOMAXPROCS(0) {
		runtime.Gosched() // to whoever was waiting for the last one
		spinUntil(func() bool {
			select {
			case f = <-errands:
			default:
			}
			return f != nil
		})
	}
	if f == nil && !claim() {
		return <-errands
	}
	return f
}

// spinUntil gives up after a while.
func spinUntil(done func() bool) {
	for start := time.Now(); time.Since(start) < patience; runtime.Gosched() {
		for range 500 {
			if done() {
				return
			}
		}
	}
}

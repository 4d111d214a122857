package emulated

import (
	"runtime"
	"sync/atomic"
	"time"
)

// A workerPool has a worker, with its scratch space, for each core. Only the running job uses it,
// and a job that is parked half way takes it along.
type workerPool []worker

// grain is the least work, in elementwise steps, that is worth calling on a core for.
const grain = 64 << 10

// each calls f for every task below n, spread over the cores if work, the cost
// of them all, is enough. It does not wait for a core that has yet to begin.
func (pool workerPool) each(n, work int, f func(w *worker, task int)) {
	helpers := min(len(pool), n, work/grain) - 1
	if helpers <= 0 {
		for task := range n {
			f(&pool[0], task)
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
		goWarm(func() {
			if seat := joined.Add(1); seat < closed {
				left <- serve(&pool[seat])
			}
		})
	}
	fault := serve(&pool[0])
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
func (pool workerPool) share(n, least, most int) int {
	return least * min(max(n/(8*len(pool)*least), 1), most)
}

// maxShare is that multiple of a chunk.
const maxShare = 16

// Waking a thread takes as long as a small kernel does, so a goroutine that
// has run out of work spins for more, though it gives way to any other.
var (
	spinning atomic.Int32
	handoffs = make(chan func(), 1<<10)
)

const spinLimit = 500 * time.Microsecond

// goWarm runs f on a goroutine that is spinning for work, or else on a new one.
func goWarm(f func()) {
	if claimSpinner() {
		handoffs <- f
		return
	}
	go func() {
		for ; f != nil; f = spinForWork() {
			f()
		}
	}()
}

// claimSpinner counts one goroutine fewer as spinning, if there is one.
func claimSpinner() bool {
	for n := spinning.Load(); n > 0; n = spinning.Load() {
		if spinning.CompareAndSwap(n, n-1) {
			return true
		}
	}
	return false
}

// spinForWork returns the next function that is handed off, or nil if none comes.
func spinForWork() (f func()) {
	if int(spinning.Add(1)) <= runtime.GOMAXPROCS(0) {
		runtime.Gosched() // to whoever was waiting for the last one
		spinUntil(func() bool {
			select {
			case f = <-handoffs:
			default:
			}
			return f != nil
		})
	}
	if f == nil && !claimSpinner() {
		return <-handoffs
	}
	return f
}

// spinUntil gives up after a while.
func spinUntil(done func() bool) {
	for start := time.Now(); time.Since(start) < spinLimit; runtime.Gosched() {
		for range 500 {
			if done() {
				return
			}
		}
	}
}

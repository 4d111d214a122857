package emulated

import (
	"sync"
	"sync/atomic"
)

// A crew is one worker's scratch space per core. Only the running job uses it,
// and a job that is parked half way takes it along.
type crew []worker

// grain is the least work, in elementwise steps, that is worth waking a core for.
const grain = 128 << 10

// each calls f for every task below n, spread over the cores if work, the cost
// of them all, is enough.
func (c crew) each(n, work int, f func(w *worker, task int)) {
	helpers := min(len(c), n, work/grain) - 1
	if helpers <= 0 {
		for task := range n {
			f(&c[0], task)
		}
		return
	}
	var next atomic.Int64
	var fault atomic.Pointer[any]
	var wg sync.WaitGroup
	serve := func(w *worker) {
		defer func() {
			if r := recover(); r != nil {
				fault.Store(&r)
			}
		}()
		for task := next.Add(1); task <= int64(n); task = next.Add(1) {
			f(w, int(task-1))
		}
	}
	for i := range helpers {
		wg.Go(func() { serve(&c[i+1]) })
	}
	serve(&c[0])
	wg.Wait()
	if r := fault.Load(); r != nil {
		panic(*r)
	}
}

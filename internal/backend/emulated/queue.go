package emulated

// The queue runs jobs in order, one at a time, and each job uses every core. A job can be paused at
// any tile, which is how an interrupt stops a long kernel without losing it: see park.go.

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/backend"
)

// The host may run ahead of the device by maxJobs, but by only two once they come
// to maxWork, so that a cell's lines keep pace with its work, and an interrupt
// leaves little of it to finish. A full queue takes one more job without waiting,
// so that its caller can wait outside the runtime's lock: see backend.Queue.
const (
	maxJobs = 32
	maxWork = 1 << 29
)

// A task is what a job does: a launch, an upload, a copy or a read.
type task interface{ step(pool workerPool, n int) }

// A read is a task that runs on the host.
type read func()

func (r read) step(workerPool, int) { r() }

// A job is a task's progress. The queue's lock guards it once it is submitted.
type job struct {
	task task
	work int // in elementwise steps
	// next is the step that is running, or else the first to run.
	next, steps int
	// pausable is false for a transfer, which finishes once it has begun.
	pausable bool

	workers workerPool // nil until it has begun
	// paused holds each of the job's goroutines at its next call of pause. Their
	// stacks are all the state that it takes to go on, even in a kernel that is
	// half way through overwriting its input.
	paused        atomic.Bool
	woken         sync.Cond
	dropped, done bool
	// slept is set once it has been paused, after which its time says nothing.
	slept bool
}

func (j *job) begun() bool { return j.workers != nil }

// testHookPause is called wherever a job could be paused.
var testHookPause func()

// pause is what kernels call between tiles.
func (j *job) pause() {
	if testHookPause != nil {
		testHookPause()
	}
	if j.paused.Load() {
		j.sleep()
	}
}

// abandoned is the panic that unwinds a dropped job.
type abandoned struct{}

func (j *job) sleep() {
	j.woken.L.Lock()
	defer j.woken.L.Unlock()
	j.slept = true
	if !j.awaitTurn() {
		panic(abandoned{})
	}
}

// awaitTurn needs the lock. It returns false if the job has been dropped.
func (j *job) awaitTurn() bool {
	for j.paused.Load() && !j.dropped {
		j.woken.Wait()
	}
	return !j.dropped
}

// A queue runs jobs one at a time, in order. Only one goroutine at a time may
// submit, wait for room, or empty it.
type queue struct {
	mu      sync.Mutex
	changed sync.Cond
	workers workerPool
	jobs    []*job // the first is running, unless interrupted
	work    int    // of them all
	fault   error
	// interrupts counts them, so that a wait sees one that has already been ended.
	interrupts int
	// These change only under the lock. overflowed is set once the queue has been over its limit,
	// until backpressure finds that it no longer is.
	interrupted, overflowed atomic.Bool
}

func (q *queue) idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.jobs) == 0
}

func (q *queue) waitIdle() error {
	return q.waitWhile(func() bool { return len(q.jobs) > 0 })
}

// waitForRoom comes before anything is changed for a new job, so that an
// interrupt leaves nothing to undo.
func (q *queue) waitForRoom() error { return q.waitWhile(q.overLimit) }

// overLimit reports whether the queue would be full without its newest job. It needs the lock.
func (q *queue) overLimit() bool {
	earlier := len(q.jobs) - 1
	return earlier >= maxJobs || earlier >= 2 && q.work-q.jobs[earlier].work > maxWork
}

// backpressure takes no lock unless the queue has overflowed, since it is asked after every op.
func (q *queue) backpressure() backend.Future {
	if !q.overflowed.Load() {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.overLimit() {
		q.overflowed.Store(false)
		return nil
	}
	return q.futureWhile(q.overLimit)
}

// drained returns a Future for the jobs that are queued now. Unlike a read, it takes no place in the queue.
func (q *queue) drained() backend.Future {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) == 0 {
		return backend.Finished(nil)
	}
	newest := q.jobs[len(q.jobs)-1]
	return q.futureWhile(func() bool { return !newest.done })
}

// futureWhile needs the lock. Any interrupt from now on ends its Future.
func (q *queue) futureWhile(busy func() bool) backend.Future {
	before := q.interrupts
	return func() error {
		q.mu.Lock()
		defer q.mu.Unlock()
		for !q.interrupted.Load() && q.interrupts == before {
			if !busy() {
				return nil
			}
			q.changed.Wait()
		}
		return backend.ErrInterrupted
	}
}

func (q *queue) waitWhile(busy func() bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.interrupted.Load() {
		if !busy() {
			return nil
		}
		q.changed.Wait()
	}
	return backend.ErrInterrupted
}

// submit queues a job. A small one runs at once if nothing is ahead of it, since
// waking another thread would take longer.
func (q *queue) submit(j *job) {
	q.mu.Lock()
	if j.work < 4*grain && len(q.jobs) == 0 && !j.begun() {
		j.workers = q.workers
		q.mu.Unlock()
		for ; j.next < j.steps; j.next++ {
			q.run(j)
		}
		j.done = true
		return
	}
	defer q.mu.Unlock()
	q.work += j.work
	q.jobs = append(q.jobs, j)
	if q.overLimit() {
		q.overflowed.Store(true)
	}
	if len(q.jobs) == 1 && q.startFirst() != nil {
		goWarm(func() { q.serve(j) })
	}
}

// startFirst gives the cores to the first job. It returns the job, unless that
// has a goroutine already or may not start.
func (q *queue) startFirst() *job {
	if len(q.jobs) == 0 || q.interrupted.Load() {
		return nil
	}
	j := q.jobs[0]
	if j.begun() {
		j.paused.Store(false)
		j.woken.Broadcast()
		return nil
	}
	j.workers, j.woken.L = q.workers, &q.mu
	return j
}

func (q *queue) serve(j *job) {
	for ; j != nil; j = q.advance(j) {
		q.run(j)
	}
}

// advance ends a job's step, and returns the job whose step comes next.
func (q *queue) advance(j *job) *job {
	q.mu.Lock()
	defer q.mu.Unlock()
	if j.awaitTurn() {
		j.next++
		if j.next < j.steps {
			return j
		}
	}
	j.done = true
	q.changed.Broadcast()
	if j.dropped {
		return nil
	}
	q.work -= j.work
	q.jobs[0], q.jobs = nil, q.jobs[1:]
	return q.startFirst()
}

// run keeps a fault in a kernel from ending the session. The next future reports it.
func (q *queue) run(j *job) {
	defer func() {
		if r := recover(); r != nil && r != (abandoned{}) {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.fault = fmt.Errorf("a kernel failed, which is a bug in gotpu: %v", r)
		}
	}()
	j.task.step(j.workers, j.next)
}

// future queues a call of f. If it gives ErrInterrupted, f is never called.
func (q *queue) future(f read) backend.Future {
	j := &job{task: f, steps: 1}
	q.submit(j)
	return func() error {
		q.mu.Lock()
		defer q.mu.Unlock()
		for !j.done {
			if j.dropped || q.interrupted.Load() && !j.begun() {
				return backend.ErrInterrupted
			}
			q.changed.Wait()
		}
		fault := q.fault
		q.fault = nil
		return fault
	}
}

// interrupt pauses the running job, starts no other, and ends every wait.
func (q *queue) interrupt() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.interrupted.Store(true)
	q.interrupts++
	if len(q.jobs) > 0 && q.jobs[0].pausable && q.jobs[0].begun() {
		q.jobs[0].paused.Store(true)
	}
	q.changed.Broadcast()
}

// empty ends an interrupt, and returns the jobs that it held up. Those that have
// begun stay paused until they are submitted again or dropped.
func (q *queue) empty() (jobs []*job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.jobs) > 0 && q.jobs[0].begun() && !q.jobs[0].pausable {
		q.changed.Wait()
	}
	for _, j := range q.jobs {
		_, j.dropped = j.task.(read)
		if j.begun() {
			q.workers = make(workerPool, len(q.workers))
		}
	}
	jobs, q.jobs, q.work = q.jobs, nil, 0
	q.interrupted.Store(false)
	return jobs
}

// drop ends a paused job, and returns once it has stopped touching memory.
func (q *queue) drop(j *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	j.dropped = true
	j.woken.Broadcast()
	for !j.done {
		q.changed.Wait()
	}
}

package xla

// PJRT runs work asynchronously, and gives an event for each piece of it. The queue waits for those
// events in order, which gives reads and marks the order that backend.Backend promises.

import (
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
)

// maxJobs is how far the host may run ahead, which bounds what an interrupt cannot stop.
const maxJobs = 32

// A job is work that the plugin has been given, and what to do on the host after it.
type job struct {
	number int64
	event  *pjrt.Event
	after  func()
	// The queue's lock guards the rest.
	begun, dropped, done bool
	err                  error
}

// A queue waits for jobs in the order that they were started.
type queue struct {
	mu                  sync.Mutex
	changed             sync.Cond
	jobs                []*job
	submitted, finished int64
	// fault is the error of a job that nobody waits for, until the next future reports it.
	fault error
	// interrupted changes only under the lock.
	interrupted atomic.Bool
}

// submit finishes a job at once if it can, since waking another thread would take longer.
func (q *queue) submit(event *pjrt.Event, after func()) *job {
	q.mu.Lock()
	q.submitted++
	j := &job{number: q.submitted, event: event, after: after}
	q.jobs = append(q.jobs, j)
	first := len(q.jobs) == 1
	q.mu.Unlock()
	switch {
	case first && (event == nil || event.Ready()):
		q.finish(j)
	case first:
		go func() {
			for next := j; next != nil; {
				next = q.finish(next)
			}
		}()
	}
	return j
}

// finish ends the first job, and returns the next.
func (q *queue) finish(j *job) *job {
	var err error
	if j.event != nil {
		if err = j.event.Await(); err != nil {
			err = explain(err)
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	j.begun = j.after != nil && err == nil && !j.dropped
	if j.begun {
		q.mu.Unlock()
		j.after()
		q.mu.Lock()
	}
	if j.after == nil && q.fault == nil {
		q.fault = err
	}
	j.done, j.err, q.finished = true, err, j.number
	q.jobs[0], q.jobs = nil, q.jobs[1:]
	q.changed.Broadcast()
	if len(q.jobs) == 0 {
		return nil
	}
	return q.jobs[0]
}

func (q *queue) future(j *job) backend.Future {
	return func() error {
		q.mu.Lock()
		defer q.mu.Unlock()
		for !j.done && !j.dropped {
			q.changed.Wait()
		}
		if j.dropped {
			return backend.ErrInterrupted
		}
		fault := q.fault
		q.fault = nil
		if fault == nil {
			return j.err
		}
		return fault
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

func (q *queue) waitForRoom() error {
	return q.waitWhile(func() bool { return len(q.jobs) > maxJobs })
}
func (q *queue) waitFor(n int64) error { return q.waitWhile(func() bool { return q.finished < n }) }

func (q *queue) lastFinished() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.finished
}

// Backpressure implements backend.Queue.
func (b *Backend) Backpressure() backend.Future {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	if len(b.queue.jobs) <= maxJobs {
		return nil
	}
	return b.queue.waitForRoom
}

// BeforeWrite implements backend.Queue. A write of any size needs only a place in the queue.
func (b *Backend) BeforeWrite(int64) backend.Future { return b.Backpressure() }

// Interrupt ends every wait, and until Resume refuses new work. What the plugin has
// been given runs on, since PJRT cannot stop it. It may be called at any time.
func (b *Backend) Interrupt() {
	q := &b.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.interrupted.Store(true)
	for _, j := range q.jobs {
		j.dropped = j.after != nil && !j.begun
	}
	q.changed.Broadcast()
}

// Interrupted reports whether Interrupt has been called since the last Resume.
func (b *Backend) Interrupted() bool { return b.queue.interrupted.Load() }

// Resume ends an interrupt, and reports whether there was one.
func (b *Backend) Resume() bool {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	return b.queue.interrupted.Swap(false)
}

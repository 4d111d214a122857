package deferfuse

// A launch that misses the cache's memory tier does not wait for its executable. Its outputs get
// their buffer records at once, so later ops are recorded, fused and keyed as if it had started.
//
// The launch itself joins a queue, the backlog, as does everything that is later done to any
// buffer: transfers, frees and the ledger's entries. The queue is worked off in order as compiles
// finish. So the backend, the ledger and the log see the same sequence however long a compile takes.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

const (
	// maxWaiting bounds the launches in the backlog, and so how far the caller runs ahead.
	maxWaiting = 64
	// maxEntries bounds its transfers and frees too.
	maxEntries = 1 << 16
	// hostFactor covers what the host needs beyond a value's bytes: a wider accumulator, and rounding to blocks.
	hostFactor = 8
)

type backlog struct {
	// entries is empty, or begins with a launch. waiting counts the launches.
	entries []backlogEntry
	waiting int
	// closed keeps launches from joining.
	closed bool
	// bytes is at least as much HBM as the entries can take.
	bytes int64
	// compiled is closed when the latest request has been answered.
	compiled <-chan struct{}
	// failure is that of a launch that had waited, until Drain reports it.
	failure error
}

// A backlogEntry is a launch, or something to do to a buffer.
type backlogEntry struct {
	launch *launch
	buffer *buffer
	do     func(*buffer)
	bytes  int64
}

// queueCompile answers requests one at a time, which leaves the other cores to
// the interpreter and the device.
func (e *Engine) queueCompile(ticket cache.Ticket[*executable], r *compileRequest) {
	previous := e.backlog.compiled
	e.backlog.compiled = ticket.Done()
	go func() {
		if previous != nil {
			<-previous
		}
		r.start = event.Now()
		ticket.Fetch(r)
		for {
			var wait backend.Future
			e.host.Locked(func() { wait = e.advance() })
			if wait == nil || wait() != nil {
				return
			}
		}
	}()
}

// afterBacklog calls do now, unless a launch that was asked for earlier is waiting.
func (b *buffer) afterBacklog(bytes int64, do func(*buffer)) {
	if q := &b.device.engine.backlog; len(q.entries) > 0 {
		q.entries = append(q.entries, backlogEntry{buffer: b, do: do, bytes: bytes})
		q.bytes += bytes
	} else {
		do(b)
	}
}

// leavesRoom reports whether n more bytes are sure to fit beside the backlog.
func (e *Engine) leavesRoom(n int64) bool {
	n += e.backlog.bytes
	return n <= e.tpu.freeBytes() && n <= e.host.Free()/hostFactor && len(e.backlog.entries) < maxEntries
}

func (l *launch) ready() bool {
	select {
	case <-l.ticket.Done():
		return true
	default:
		return false
	}
}

// postpone puts a launch in the backlog if it would have to wait, and could not
// fail for want of memory even if nothing in it were fused. One that might is
// started by its caller, so that the error comes at its line and loses nothing.
func (e *Engine) postpone(l *launch) bool {
	q := &e.backlog
	_ = e.advance() // the goroutine of the oldest launch's compile waits for room
	if len(q.entries) == 0 && l.ready() || q.waiting == maxWaiting || q.closed {
		return false
	}
	if l.mesh != nil || l.device.index > 0 { // the backlog counts only the first device's room
		return false
	}
	if slices.ContainsFunc(l.inputs, func(b *buffer) bool { return b.backend != l.device.backend() || b.lost != nil }) {
		return false
	}
	var most int64
	for _, n := range l.trace.graph.Nodes {
		if n.Prim == ir.Param && l.padded == nil {
			continue
		}
		most += e.chip.Size(n.Type)
		if most > e.chip.Capacity {
			return false
		}
	}
	if l.padded != nil { // for the copies that crop its outputs
		most *= 2
	}
	if !e.leavesRoom(most) {
		return false
	}
	l.reclaim()
	l.program = l.trace.describe()
	l.trace = nil
	l.End = e.now()
	q.entries = append(q.entries, backlogEntry{launch: l, bytes: most})
	q.bytes += most
	q.waiting++
	return true
}

// advance starts the launches that need wait neither for the compiler nor for room in a queue.
// If it stops for room, it returns the wait for that.
func (e *Engine) advance() backend.Future {
	for e.Behind() && e.backlog.entries[0].launch.ready() {
		if wait := e.Backpressure(); wait != nil {
			return wait
		}
		if e.StartNext() != nil {
			break
		}
	}
	return nil
}

// CatchUp starts every launch that has been asked for. Only an interrupt makes it fail.
func (e *Engine) CatchUp() error {
	for e.Behind() {
		if err := e.StartNext(); err != nil && !e.host.Retry(err) {
			return err
		}
	}
	return nil
}

// CatchUpUntilFull is CatchUp, but stops where it would have to wait for room in a queue, and
// returns that wait. It returns nil once it has caught up, or has been interrupted.
func (e *Engine) CatchUpUntilFull() backend.Future {
	for e.Behind() {
		if wait := e.Backpressure(); wait != nil {
			return wait
		}
		if e.StartNext() != nil {
			break
		}
	}
	return nil
}

// FarBehind reports whether the backlog is full, so that the next launch would have to catch up.
func (e *Engine) FarBehind() bool { return e.backlog.waiting == maxWaiting }

// Behind reports whether a launch has yet to be started.
func (e *Engine) Behind() bool { return len(e.backlog.entries) > 0 }

// StartNext starts the oldest such launch, and does what was queued between it and the next.
func (e *Engine) StartNext() error {
	q := &e.backlog
	l := q.entries[0].launch
	err := l.resolve()
	if err == nil {
		err = l.start()
	}
	if errors.Is(err, backend.ErrInterrupted) {
		return err
	}
	if err != nil {
		l.failLate(err)
	}
	q.waiting--
	q.pop()
	for len(q.entries) > 0 && q.entries[0].launch == nil {
		entry := q.pop()
		entry.do(entry.buffer)
	}
	return nil
}

func (q *backlog) pop() backlogEntry {
	oldest := q.entries[0]
	q.entries[0] = backlogEntry{}
	q.entries = q.entries[1:]
	q.bytes -= oldest.bytes
	return oldest
}

// failLate makes an error the value of a launch's outputs, when it is too late to refuse it.
func (l *launch) failLate(err error) {
	if !errors.As(err, new(*MemoryError)) { // which an input has already been given
		err = &MemoryError{At: l.At, Message: fmt.Sprintf("this line's result was lost: %v", err)}
	}
	l.device.engine.backlog.failure = err
	for _, b := range l.outputs {
		b.lost = err
	}
	g, input := l.program.Graph, 0
	for node := range g.Nodes {
		if l.program.Sites[node] != nil {
			continue
		}
		if slices.Contains(g.Donated, node) {
			l.inputs[input].free()
		}
		input++
	}
}

// Drain returns a Future for all that has been launched, compiles included.
func (e *Engine) Drain() backend.Future {
	start := e.now()
	err := e.CatchUp()
	if err == nil {
		err, e.backlog.failure = e.backlog.failure, nil
	}
	if err != nil {
		return backend.Finished(err)
	}
	return e.checked(e.logWait("the device", nil, start, e.drainAll()))
}

// Mark hands queued a Future for all that has been launched, as soon as the backend
// has all of that. The backend calls reached as that work ends.
func (e *Engine) Mark(reached func(), queued func(backend.Future)) {
	marker := &buffer{device: e.tpu, backend: e.backend} // which only takes a place in the backlog
	marker.afterBacklog(0, func(b *buffer) { queued(b.backend.Mark(reached)) })
}

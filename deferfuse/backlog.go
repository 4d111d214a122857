package deferfuse

// A launch that misses the memory tier does not wait for its executable. Its
// outputs get their buffer records at once, so what is recorded, fused and keyed
// next is as it would have been. What the backend, the ledger and the log are told
// joins a backlog, in order, so they too never see that anything waited.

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
	// maxTurns bounds its transfers and frees too.
	maxTurns = 1 << 16
	// hostFactor covers what the host needs beyond a value's bytes: a wider accumulator, and rounding to blocks.
	hostFactor = 8
)

type backlog struct {
	turns   []turn
	waiting int
	// closed keeps launches from joining.
	closed bool
	// bytes is at least as much HBM as the turns can take.
	bytes int64
	// compiled is closed when the latest request has been answered.
	compiled <-chan struct{}
	// failure is that of a launch that had waited, until Drain reports it.
	failure error
}

// A turn is a launch, or something to do to a buffer.
type turn struct {
	launch *launch
	buffer *buffer
	do     func(*buffer)
	bytes  int64
}

// compileInTurn answers requests one at a time, which leaves the other cores to
// the interpreter and the device.
func (e *Engine) compileInTurn(ticket cache.Ticket[*executable], r *request) {
	previous := e.backlog.compiled
	e.backlog.compiled = ticket.Done()
	go func() {
		if previous != nil {
			<-previous
		}
		r.start = event.Now()
		ticket.Fetch(r)
		e.host.Locked(e.advance)
	}()
}

// inTurn calls do now, unless a launch that was asked for earlier is waiting.
func (b *buffer) inTurn(bytes int64, do func(*buffer)) {
	if q := &b.device.engine.backlog; len(q.turns) > 0 {
		q.turns = append(q.turns, turn{buffer: b, do: do, bytes: bytes})
		q.bytes += bytes
	} else {
		do(b)
	}
}

// leavesRoom reports whether n more bytes are sure to fit beside the backlog.
func (e *Engine) leavesRoom(n int64) bool {
	n += e.backlog.bytes
	return n <= e.tpu.free() && n <= e.host.Free()/hostFactor && len(e.backlog.turns) < maxTurns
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
	e.advance()
	if len(q.turns) == 0 && l.ready() || q.waiting == maxWaiting || q.closed {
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
	l.program, l.trace, l.End = l.trace.describe(), nil, e.now()
	q.turns = append(q.turns, turn{launch: l, bytes: most})
	q.bytes += most
	q.waiting++
	return true
}

// advance takes the turns that need no waiting for the compiler.
func (e *Engine) advance() {
	for q := &e.backlog; len(q.turns) > 0 && q.turns[0].launch.ready() && e.StartNext() == nil; {
	}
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

// Behind reports whether a launch has yet to be started.
func (e *Engine) Behind() bool { return len(e.backlog.turns) > 0 }

// StartNext starts the oldest such launch, and takes the turns up to the next.
func (e *Engine) StartNext() error {
	q := &e.backlog
	l := q.turns[0].launch
	err := l.resolve()
	if err == nil {
		err = l.start()
	}
	if errors.Is(err, backend.ErrInterrupted) {
		return err
	} else if err != nil {
		l.lose(err)
	}
	q.waiting--
	for first := true; len(q.turns) > 0 && (first || q.turns[0].launch == nil); first = false {
		t := q.turns[0]
		q.turns[0], q.turns, q.bytes = (turn{}), q.turns[1:], q.bytes-t.bytes
		if !first {
			t.do(t.buffer)
		}
	}
	return nil
}

// lose makes an error the value of a launch's outputs, when it is too late to refuse it.
func (l *launch) lose(err error) {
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
	(&buffer{device: e.tpu, backend: e.backend}).inTurn(0, func(b *buffer) { queued(b.backend.Mark(reached)) })
}

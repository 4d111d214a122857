package dispatch

// A device has one queue, which keeps every order that streams and events can ask
// for. So they need only say how far along it their work ends.

import (
	"sync/atomic"
	"time"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/backend"
)

// Mark is a place in the device's queue. A nil one has been reached.
type Mark struct {
	l *Locked
	// order counts the runtime's marks, and interrupts its interrupts, when this was made.
	order, interrupts int
	wait              backend.Future
	reached           atomic.Pointer[time.Time]
}

// Stream is a sequence of work. A nil one is the default stream.
type Stream struct {
	// open counts the calls of WithStream that are running. With none, its work ends at last.
	open int
	last *Mark
}

func (l *Locked) mark() *Mark {
	l.flushHeld(reasonStream)
	m := &Mark{l: l, order: 1, interrupts: l.interrupts}
	if l.lastMark != nil {
		m.order += l.lastMark.order
	}
	l.lastMark = m
	l.Engine.Mark(func() { m.reached.Store(new(time.Now())) }, func(wait backend.Future) { m.wait = wait })
	return m
}

// passed takes a mark that an interrupt has dropped as reached, as Synchronize does parked work.
func (m *Mark) passed() bool {
	return m == nil || m.reached.Load() != nil || m.l.Closed() || m.interrupts != m.l.interrupts
}

// Reached does not wait.
func (m *Mark) Reached(op string) (reached bool) {
	With(op, func(*Locked) { reached = m.passed() })
	return reached
}

// Wait returns when the mark was reached, or the zero time if an interrupt came first.
func (m *Mark) Wait(op string) (at time.Time) {
	Await(op, func(l *Locked) backend.Future {
		l.BreakGraph("it waits for the device")
		if m.passed() {
			return backend.Finished(nil)
		}
		fault.Must(l.Engine.CatchUp())
		return m.wait
	})
	if m != nil && m.reached.Load() != nil {
		at = *m.reached.Load()
	}
	return at
}

func (s *Stream) isOpen() bool { return s == nil || s.open > 0 }

// Mark launches the stream's pending work, and returns the place where it ends.
func (s *Stream) Mark(op string) (m *Mark) {
	With(op, func(l *Locked) {
		switch {
		case s.isOpen():
			m = l.mark()
		case s.last.passed():
			m = new(Mark)
			m.reached.Store(new(time.Now()))
		default:
			m = s.last
		}
	})
	return m
}

// Idle reports whether the stream's work has ended. Asking often does not fill the queue with marks.
func (s *Stream) Idle(op string) (idle bool) {
	With(op, func(l *Locked) {
		if s.isOpen() {
			idle = l.lastMark.passed() && l.mark().passed()
		} else {
			idle = s.last.passed()
		}
	})
	return idle
}

// Follow makes the stream's work end no sooner than m.
func (s *Stream) Follow(op string, m *Mark) {
	With(op, func(*Locked) {
		if s != nil && !m.passed() && (s.last.passed() || s.last.order < m.order) {
			s.last = m
		}
	})
}

// WithStream runs f with s as this goroutine's stream.
func WithStream(s *Stream, f func()) {
	const op = "WithStream"
	if s != nil {
		With(op, func(*Locked) { s.open++ })
		defer With(op, func(*Locked) { s.open-- })
	}
	Within(op, func(_ *Locked, inner *Thread) { inner.stream = s }, f)
	With(op, func(l *Locked) {
		if s != nil && l.Tracer == nil { // a compiled call is one launch, on its caller's stream
			s.last = l.mark()
		}
	})
}

// CurrentStream returns this goroutine's.
func CurrentStream() (s *Stream) {
	With("", func(l *Locked) { s = l.stream })
	return s
}

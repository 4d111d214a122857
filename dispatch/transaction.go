package dispatch

// Transactions group the changes in the journal. There are three kinds.
//
//   - An atomic one, such as an optimiser's step, is recorded without a launch in every mode, and
//     then launched as one graph. Any failure undoes all of it.
//   - A compiled call is one graph already. What it has yet to launch is undone if it is refused
//     or interrupted.
//   - The provisional one holds the running statistics of a forward pass, which are small. They
//     are undone if memory runs out, or an interrupt comes, before the parameters follow them.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/debug"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/journal"
	"github.com/gotpu/gotpu/dispatch/internal/task"
	"github.com/gotpu/gotpu/dispatch/record"
)

// Step runs an optimiser's update as one launch, which happens whole or not at all. In
// DeferAndFuse that launch has all that is pending, so every step makes the same graphs.
func Step(update func()) {
	const op = "Step"
	With(op, func(l *Locked) { fault.Must(l.Engine.Failure()) })
	atomically(op, reasonStep, update)
}

// Load runs f, which copies saved state into tensors, as one launch. That happens whole or not at all.
func Load(op string, f func()) { atomically(op, reasonLoad, f) }

// Uninterrupted runs f, which cannot be undone, to its end even if the caller's task is stopped meanwhile.
func Uninterrupted(f func()) {
	stopIfInterrupted()
	defer new(Task).Join()()
	f()
}

// OnUndo has the caller's transaction, if it has one, call f if it is undone. It is for a
// change to Go state that goes with a write. Since f runs under the lock, it must use no tensor.
func OnUndo(f func()) {
	With("", func(l *Locked) {
		if l.transaction != nil {
			l.journal.Add(&journal.Change{Undo: f, At: l.At}, l.transaction)
		}
	})
}

func atomically(op, reason string, f func()) {
	rt := Current()
	var s *journal.Section
	var leave func()
	rt.with(op, func(l *Locked) {
		l.Note(record.BeginAtomic, reason == reasonStep)
		s = l.beginSection()
		leave = l.enter(l.Thread())
	})
	defer rt.with(op, func(l *Locked) {
		l.Note(record.EndAtomic)
		if !l.Closed() {
			s.Abandon()
		}
	})
	defer leave()
	f()
	rt.with(op, func(l *Locked) { l.finishSection(s, reason) })
}

// beginSection changes the caller's thread until its call ends.
func (l *Locked) beginSection() *journal.Section {
	l.cutIfRepeated()
	s := l.journal.BeginSection(l.transaction)
	l.transaction = s.Transaction
	if !s.Nested() && l.Debugging() {
		l.sectionWatch = &debug.Watch{}
	}
	return s
}

// finishSection launches a section, unless it is part of another, or of a compiled function. With no
// reason it launches only in the eager modes.
func (l *Locked) finishSection(s *journal.Section, reason string) {
	fault.Must(s.Err())
	if s.Nested() {
		s.End()
		return
	}
	if reason == "" && l.mode != fuse && l.Tracer == nil {
		reason = l.eagerReason()
	}
	launches := reason != "" && !l.Tracing() && l.Blocks == nil
	written := s.Loosen(launches)
	if launches {
		fault.Must(l.flush(reason))
		s.Commit()
	}
	s.End()
	if slices.ContainsFunc(written, func(s *core.Storage) bool { return s.Owner.Parameter }) {
		l.journal.ConfirmProvisional()
	}
	l.Pace()
	if l.sectionWatch != nil {
		fault.Must(l.waitFor(l.Engine.Drain))
		l.sectionWatch.CheckSection(&l.Context, written)
		l.sectionWatch.WarnOfSection(&l.Context, l.warnOfValues)
	}
}

// AsCompiledCall runs f, which traces a function or replays a trace, as a transaction. A replay
// that fails has changed nothing. A function that panics while it is traced keeps its earlier
// writes, as it would if it were not compiled, unless it was interrupted.
func AsCompiledCall(op string, isReplay bool, f func()) {
	transaction, returned := &journal.Transaction{Task: task.Current()}, false
	defer With(op, func(l *Locked) {
		if !returned && (isReplay || l.Interrupted()) {
			l.journal.Revert(transaction)
		}
		l.journal.Dissolve(transaction)
	})
	Within(op, func(_ *Locked, t *Thread) {
		if t.transaction == nil {
			t.transaction = transaction
		}
	}, f)
	returned = true
}

// Provisionally runs a forward pass that moves running statistics, and returns its result. If
// that has a gradient, the writes stay provisional until a parameter is written, the statistics
// are moved again, the result's graph is dropped without a Backward, or the cell ends.
func Provisionally(op string, statistics *Handle, forward func() *Handle) (result *Handle) {
	applies := false
	Within(op, func(l *Locked, t *Thread) {
		applies = !t.NoGrad && t.transaction == nil && t.Tracer == nil && t.Blocks == nil && statistics != nil
		if !applies {
			return
		}
		if l.journal.IsProvisional(l.Tensor(statistics).Store) && !l.Repeating() {
			l.journal.ConfirmProvisional()
		}
		t.transaction = &l.journal.Provisional
		t.transaction.Task = task.Current()
	}, func() { result = forward() })
	if applies {
		With(op, func(l *Locked) { l.awaitBackward(l.Tensor(result)) })
	}
	return result
}

// awaitBackward confirms the provisional writes once it is clear that no gradient will reach a result.
func (l *Locked) awaitBackward(result *core.Tensor) {
	switch n := autograd.NodeOf(result); {
	case n == nil:
		l.journal.ConfirmProvisional()
	case !l.Repeating():
		n.OnAbandon = func() {
			if !l.Interrupted() {
				l.journal.ConfirmProvisional()
			}
		}
	}
}

package dispatch

// Transactions group the journal's changes. There are three kinds.
//
//   - An atomic one, such as an optimiser's step, is recorded without a launch in every mode, and
//     then launched as one graph. Any failure undoes all of it.
//   - A compiled call is one graph already. What it has yet to launch is undone if it is refused
//     or interrupted.
//   - The provisional one holds the running statistics of a forward pass, which are small. They
//     are undone if memory runs out, or an interrupt comes, before the parameters follow them.

import "slices"

type transaction struct {
	// task is that of the goroutine whose changes it holds.
	task *Task
	// atomic counts the atomic sections that are open in it.
	atomic int
	// failure is set if a flush has undone it while one was open.
	failure error
	// launched is set once a flush has made any of its changes final.
	launched bool
	// watch is what Debug mode knows of an atomic section's inputs.
	watch *watch
}

func (t *transaction) fail(err error) {
	if t.atomic > 0 {
		t.failure = err
	}
}

// inAtomicSection reports whether the caller's ops must wait to be launched together.
func (rt *runtime) inAtomicSection() bool { return rt.transaction != nil && rt.transaction.atomic > 0 }

// holdsChanges reports whether the caller's changes must outlast a flush.
func (rt *runtime) holdsChanges() bool {
	return rt.inAtomicSection() || rt.transaction == rt.provisional
}

// Step runs an optimiser's update as one launch, which happens whole or not at all. In
// DeferAndFuse that launch has all that is pending, so every step makes the same graphs.
func Step(update func()) {
	const op = "Step"
	with(op, func(rt *runtime) { must(rt.engine.Failure()) })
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
	with("", func(rt *runtime) {
		if rt.transaction == nil {
			return
		}
		rt.transaction.launched = false
		if c := rt.note(&change{undo: f, grip: weakly}); rt.holdsChanges() {
			c.hold(strongly)
		}
	})
}

func atomically(op, reason string, f func()) {
	var s *section
	var leave func()
	with(op, func(rt *runtime) {
		s = rt.beginSection()
		leave = rt.enter(rt.scopes)
	})
	defer with(op, func(*runtime) { s.abandon() })
	defer leave()
	f()
	with(op, func(*runtime) { s.finish(reason) })
}

// A section is an atomic part of a transaction.
type section struct {
	rt          *runtime
	transaction *transaction
	// outermost is set if the transaction is the section's own.
	outermost bool
	// earlier holds the transaction's changes from before the section.
	earlier map[*change]bool
	ended   bool
}

// beginSection changes the caller's scopes until its call ends.
func (rt *runtime) beginSection() *section {
	rt.cutIfRepeated()
	s := &section{rt: rt, transaction: rt.transaction, earlier: map[*change]bool{}}
	if s.transaction == nil {
		s.transaction, s.outermost = &transaction{task: CurrentTask()}, true
	}
	for _, c := range rt.journal {
		if c.transaction == s.transaction {
			s.earlier[c] = true
		}
	}
	if s.transaction.atomic++; s.transaction.atomic == 1 && rt.debugging() {
		s.transaction.watch = &watch{rt: rt}
	}
	rt.transaction = s.transaction
	return s
}

// finish launches the section, unless it is part of another, or of a compiled function. With no
// reason it launches only in the eager modes.
func (s *section) finish(reason string) {
	rt, t := s.rt, s.transaction
	must(t.failure)
	if t.atomic > 1 {
		s.end()
		return
	}
	launches := !rt.tracer.whole() && rt.blocks == nil && (reason != "" || rt.mode != fuse && rt.tracer == nil)
	var written []*storage
	movesParameters := false
	for _, c := range rt.journal {
		if c.transaction != t || c.closed || s.earlier[c] {
			continue
		}
		if c.store != nil {
			written = append(written, c.store)
			movesParameters = movesParameters || c.store.owner.Parameter
		}
		if !launches {
			c.loosen()
		} else if !c.launched {
			c.hold(weakly)
		}
	}
	if launches {
		if reason == "" {
			reason = rt.eagerReason()
		}
		must(rt.flush(reason))
		for _, c := range rt.journal {
			if c.transaction == t {
				c.commit()
			}
		}
	}
	s.end()
	if movesParameters {
		rt.confirmProvisional()
	}
	if t.watch != nil {
		t.watch.checkWritten(written)
	}
}

// abandon undoes a section that has not finished.
func (s *section) abandon() {
	if s.ended || s.rt != current {
		return
	}
	s.rt.revertWhere(func(c *change) bool { return c.transaction == s.transaction && !s.earlier[c] })
	s.end()
}

func (s *section) end() {
	s.ended = true
	if s.transaction.atomic--; s.transaction.atomic == 0 {
		s.transaction.failure = nil
	}
	if s.outermost {
		s.rt.dissolve(s.transaction)
	}
}

// dissolve ends a transaction. Its writes that have yet to be launched become ordinary ones.
func (rt *runtime) dissolve(t *transaction) {
	for _, c := range rt.journal {
		if c.transaction != t {
			continue
		}
		if c.device == nil {
			c.commit()
		}
		c.transaction = nil
	}
	rt.trimJournal()
}

// asCompiledCall runs f, which traces a function or replays a trace, as a transaction. A replay
// that fails has changed nothing. A function that panics while it is traced keeps its earlier
// writes, as it would if it were not compiled, unless it was interrupted.
func asCompiledCall(op string, replay bool, f func()) {
	t, returned := &transaction{task: CurrentTask()}, false
	defer with(op, func(rt *runtime) {
		if !returned && (replay || Interrupted()) {
			rt.revertWhere(func(c *change) bool { return c.transaction == t })
		}
		rt.dissolve(t)
	})
	within(op, func(s *scopes) {
		if s.transaction == nil {
			s.transaction = t
		}
	}, f)
	returned = true
}

// Provisionally runs a forward pass that moves running statistics, and returns its result. If
// that has a gradient, the writes stay provisional until a parameter is written, the statistics
// are moved again, the result's graph is dropped without a Backward, or the cell ends.
func Provisionally(op string, statistics *Handle, forward func() *Handle) (result *Handle) {
	applies := false
	within(op, func(s *scopes) {
		applies = !s.noGrad && s.transaction == nil && s.tracer == nil && s.blocks == nil && statistics != nil
		if !applies {
			return
		}
		rt, store := current, statistics.tensor().store
		again := slices.ContainsFunc(rt.journal, func(c *change) bool { return c.transaction == rt.provisional && c.store == store })
		if again && !s.region.isRepeat() {
			rt.confirmProvisional()
		}
		s.transaction, rt.provisional.task = rt.provisional, CurrentTask()
	}, func() { result = forward() })
	if applies {
		with(op, func(rt *runtime) {
			if n := result.tensor().gradNode(); n == nil {
				rt.confirmProvisional()
			} else {
				n.awaitsBackward = !rt.region.isRepeat()
			}
		})
	}
	return result
}

// confirmProvisional makes the provisional writes ordinary ones.
func (rt *runtime) confirmProvisional() {
	for _, c := range rt.journal {
		if c.transaction == rt.provisional && c.grip == strongly {
			c.loosen()
			c.transaction = nil
		}
	}
	rt.trimJournal()
}

// undoProvisional is for a training step that memory or an interrupt has ended.
func (rt *runtime) undoProvisional() {
	rt.revertWhere(func(c *change) bool { return c.transaction == rt.provisional })
}

package dispatch

// The journal makes sure that a failure leaves no tensor half written, and none waiting for a
// launch that can never run.
//
// Every write to a tensor is entered in it, with the value that it replaced, until the write has
// been launched. If the launch is refused, as it is when memory runs out, its writes are undone.
// An entry refers to the old value weakly (see deferfuse's backup.go), so it costs no HBM.
//
// A transaction groups entries that must be undone together, and can also undo changes to Go
// state. While an atomic transaction is open, its entries hold their old values strongly, so it
// can be undone even if another goroutine has launched a part of it.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/units"
)

// A change is an entry of the journal.
type change struct {
	// undo puts things back. It runs under the lock.
	undo func()
	// device is the one whose launch makes the change final. It is nil for a change to Go state.
	device *deferfuse.Device
	at     source.Pos
	by     goid.ID
	// store is the storage that was written, if one was.
	store *storage
	// old is the value that undo needs, if any, and grip says how it is held.
	old  *deferfuse.Value
	grip grip

	transaction *transaction
	// launched is set once a flush has passed a change that is still held.
	launched bool
	// closed is set once the change is final, or has been undone.
	closed, undone bool
}

// A grip is how a change holds the old value.
type grip uint8

const (
	// byUnit is for a write of the unit that is open, whose storage has yet to drop the value.
	byUnit grip = iota
	strongly
	weakly
)

// note adds a change to the journal, in the caller's transaction.
func (rt *runtime) note(c *change) *change {
	c.transaction, c.at, c.by = rt.transaction, rt.at, goid.Get()
	rt.journal = append(rt.journal, c)
	return c
}

// hold changes how the old value is held.
func (c *change) hold(g grip) {
	switch {
	case c.closed:
		return
	case c.old == nil:
	case g == strongly:
		c.old.Keep()
	case g == weakly:
		c.old.Backup()
	}
	c.letGo()
	c.grip = g
}

func (c *change) letGo() {
	switch {
	case c.old == nil:
	case c.grip == byUnit:
		c.old.Drop()
	case c.grip == strongly:
		c.old.Unkeep()
	default:
		c.old.Unbackup()
	}
}

// loosen is for a change that nothing holds open any more. Unless its launch is still to come, it is final.
func (c *change) loosen() {
	switch {
	case c.closed:
	case c.launched:
		c.commit()
	default:
		c.hold(weakly)
	}
}

func (c *change) commit() {
	if !c.closed {
		c.closed = true
		c.letGo()
	}
}

func (c *change) revert() {
	if c.closed {
		return
	}
	c.closed, c.undone = true, true
	c.undo()
	if c.grip != byUnit || c.store.value != c.old { // or else the storage owns the value again
		c.letGo()
	}
}

// revertWhere undoes the changes that match, newest first.
func (rt *runtime) revertWhere(matches func(*change) bool) (undone []*change) {
	for _, c := range slices.Backward(slices.Clone(rt.journal)) {
		if !c.closed && matches(c) {
			c.revert()
			undone = append(undone, c)
		}
	}
	rt.trimJournal()
	return undone
}

func (rt *runtime) trimJournal() {
	rt.journal = slices.DeleteFunc(rt.journal, func(c *change) bool { return c.closed })
}

// noteWrite enters a write that is about to replace the value of t's storage.
func (rt *runtime) noteWrite(t *tensor) *change {
	root, s := t.root(), t.store
	old, hadHistory := s.value, root.node != nil
	return rt.note(&change{device: old.Device, store: s, old: old, grip: byUnit, undo: func() {
		made := s.value
		if made == nil || made.Device != old.Device || !made.Sharding.Equal(old.Sharding) {
			return // it has been freed, or moved to a mesh
		}
		old.Restore(&s.owner)
		s.value = old
		made.Drop()
		// A new version outdates what was saved from the value that goes.
		s.version++
		if root.refs > 0 && !hadHistory && !root.isLeaf() {
			root.setNode(nil)
		}
	}})
}

// noteGradient enters a change of the tensor that holds t's gradient.
func (rt *runtime) noteGradient(t *tensor) {
	c := &change{device: t.device(), grip: weakly}
	var was *storage
	if t.grad != nil {
		was = t.grad.store
		c.old = was.value
		c.old.Backup()
	}
	c.undo = func() {
		if t.refs == 0 || !t.isLeaf() {
			return
		}
		defer rt.releaseScratch(len(rt.scratch))
		if was == nil {
			t.replaceGrad(nil)
			return
		}
		if was.value == nil {
			was.value = c.old
			c.old.Restore(&was.owner)
		}
		was.owner.Gradient = true // already, so that a recipe is not asked for
		t.replaceGrad(rt.newTensor(was.Type, was, nil))
	}
	if rt.note(c); rt.holdsChanges() {
		c.hold(strongly)
	}
}

// Flushed implements deferfuse.Host. A launch makes its changes final, and a refusal undoes them.
// After an interrupt, only the transactions of stopped goroutines are undone. Any other change
// stands, and is computed when it is read.
func (rt *runtime) Flushed(devices []*deferfuse.Device, err error) error {
	if len(rt.journal) == 0 {
		return err
	}
	inLaunch := func(c *change) bool { return !c.closed && !c.launched && slices.Contains(devices, c.device) }
	if err != nil {
		err = rt.undoLaunch(inLaunch, err)
	}
	for _, c := range rt.journal {
		if inLaunch(c) && c.transaction != nil && c.grip == weakly {
			c.transaction.launched = true
		}
	}
	for _, c := range rt.journal {
		ofLaunchedWork := c.device == nil && c.grip == weakly && c.transaction.launched
		if inLaunch(c) || ofLaunchedWork {
			c.launched = true
			if c.grip == weakly {
				c.commit()
			}
		}
	}
	rt.trimJournal()
	return err
}

// undoLaunch undoes what a failed launch would have changed, with the whole of each transaction
// that has a part in it. It returns the error to report.
func (rt *runtime) undoLaunch(inLaunch func(*change) bool, err error) error {
	interrupted := errors.Is(err, backend.ErrInterrupted)
	ends := func(t *transaction) bool { return t != nil && (!interrupted || t.task.Interrupted()) }
	failed := map[*transaction]bool{rt.provisional: ends(rt.provisional)}
	for _, c := range rt.journal {
		if inLaunch(c) && ends(c.transaction) {
			failed[c.transaction] = true
			c.transaction.fail(err)
		}
	}
	ofOpenUnit := func(c *change) bool {
		return slices.ContainsFunc(rt.unit.writes, func(w write) bool { return w.change == c })
	}
	undone := rt.revertWhere(func(c *change) bool {
		return failed[c.transaction] || inLaunch(c) && (!interrupted || ofOpenUnit(c))
	})
	if interrupted {
		return err
	}
	undone = slices.DeleteFunc(undone, ofOpenUnit)
	if full := (*deferfuse.MemoryError)(nil); errors.As(err, &full) {
		err = &deferfuse.MemoryError{At: full.At, Message: full.Message + describeUndone(undone)}
	}
	// Goroutines share a pending graph, so others may have lost writes too.
	told := map[goid.ID]bool{goid.Get(): true}
	for _, c := range undone {
		if !told[c.by] {
			told[c.by] = true
			rt.engine.FailLater(c.by, err)
		}
	}
	return err
}

// describeUndone tells the user of writes that earlier lines had made.
func describeUndone(newestFirst []*change) string {
	stores := map[*storage]bool{}
	var first source.Pos
	for _, c := range newestFirst {
		if c.store != nil && c.store.value != nil {
			stores[c.store], first = true, c.at
		}
	}
	if len(stores) == 0 {
		return ""
	}
	return fmt.Sprintf("\nThe launch was refused whole, which undid its writes to %s, from %v on.", units.Count(len(stores), "tensor"), first)
}

// Package journal makes sure that a failure leaves no tensor half written, and none waiting for a
// launch that can never run.
//
// Every write to a tensor is entered in the journal, with the value that it replaced, until the write
// has been launched. If the launch is refused, as it is when memory runs out, its writes are undone.
// An entry refers to the old value weakly (see deferfuse's backup.go), so it costs no HBM.
//
// A transaction groups entries that must be undone together, and can also undo changes to Go
// state. While an atomic section of one is open, its entries hold their old values strongly, so it
// can be undone even if another goroutine has launched a part of it.
package journal

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/units"
)

// A Journal holds the changes that can still be undone. The runtime's lock guards it.
type Journal struct {
	// Provisional holds the running statistics of a forward pass, which are small. They are
	// undone if memory runs out, or an interrupt comes, before the parameters follow them.
	Provisional Transaction
	// changes has the oldest first.
	changes []*Change
}

// A Change is an entry of the journal.
type Change struct {
	// Undo puts things back.
	Undo func()
	// Device is the one whose launch makes the change final. It is nil for a change to Go state.
	Device *deferfuse.Device
	// Store is the storage that was written, if one was.
	Store *core.Storage
	// Old is the value that Undo needs, if any.
	Old *deferfuse.Value
	At  source.Pos

	by          goid.ID
	hold        hold
	transaction *Transaction
	// launched is set once a flush has passed a change that is still held.
	launched bool
	// closed is set once the change is final, or has been undone.
	closed, undone bool
}

// A hold is how a change keeps the old value.
type hold uint8

const (
	// byUnit is for a write of the unit that is open, whose storage has yet to drop the value.
	byUnit hold = iota
	strongly
	weakly
)

// AddWrite enters a write of the unit that is open. The caller must Settle or Revert it as the unit ends.
// The transaction may be nil.
func (j *Journal) AddWrite(c *Change, t *Transaction) {
	c.by, c.transaction = goid.Get(), t
	j.changes = append(j.changes, c)
}

// Add enters any other change.
func (j *Journal) Add(c *Change, t *Transaction) {
	if c.Old != nil {
		c.Old.Backup()
	}
	if c.Device == nil {
		t.launched = false
	}
	c.hold = weakly
	j.AddWrite(c, t)
	if j.outlastsFlush(t) {
		c.setHold(strongly)
	}
}

// Settle is called for each write of a unit that has been recorded.
func (j *Journal) Settle(c *Change) {
	switch {
	case c.Device.Blocks():
		c.commit() // A kernel's body is only recorded, so no launch would ever end the change.
	case j.outlastsFlush(c.transaction):
		c.setHold(strongly)
	default:
		c.loosen() // so that the launch may take over the old buffer
	}
}

// outlastsFlush reports whether a transaction's changes can be undone even after their launch.
func (j *Journal) outlastsFlush(t *Transaction) bool { return t.InSection() || t == &j.Provisional }

func (c *Change) setHold(h hold) {
	switch {
	case c.closed:
		return
	case c.Old == nil:
	case h == strongly:
		c.Old.Keep()
	case h == weakly:
		c.Old.Backup()
	}
	c.letGo()
	c.hold = h
}

func (c *Change) letGo() {
	switch {
	case c.Old == nil:
	case c.hold == byUnit:
		c.Old.Drop()
	case c.hold == strongly:
		c.Old.Unkeep()
	default:
		c.Old.Unbackup()
	}
}

// loosen is for a change that nothing holds open any more. Unless its launch is still to come, it is final.
func (c *Change) loosen() {
	if c.launched {
		c.commit()
	} else {
		c.setHold(weakly)
	}
}

func (c *Change) commit() {
	if !c.closed {
		c.closed = true
		c.letGo()
	}
}

// Revert undoes the change unless it is final, and reports whether it has been undone, now or before.
func (c *Change) Revert() bool {
	if c.closed {
		return c.undone
	}
	c.closed, c.undone = true, true
	c.Undo()
	ownedAgain := c.hold == byUnit && c.Store.Value == c.Old
	if !ownedAgain {
		c.letGo()
	}
	return true
}

// revertWhere undoes the changes that match, newest first.
func (j *Journal) revertWhere(matches func(*Change) bool) (undone []*Change) {
	for _, c := range slices.Backward(slices.Clone(j.changes)) {
		if !c.closed && matches(c) {
			c.Revert()
			undone = append(undone, c)
		}
	}
	j.Trim()
	return undone
}

// Trim forgets the changes that are final or undone.
func (j *Journal) Trim() {
	j.changes = slices.DeleteFunc(j.changes, func(c *Change) bool { return c.closed })
}

// A Flush is the end of some devices' pending graphs.
type Flush struct {
	Devices []*deferfuse.Device
	// Err is nil if they were launched.
	Err error
	// StopsAll is set if an interrupt is meant for every goroutine.
	StopsAll bool
	// OfOpenUnit reports whether a change belongs to the op that the caller is in.
	OfOpenUnit func(*Change) bool
	// Tell gives another goroutine an error at its next read.
	Tell func(goid.ID, error)
}

func (f *Flush) covers(c *Change) bool {
	return !c.closed && !c.launched && slices.Contains(f.Devices, c.Device)
}

// Empty reports whether there is nothing to undo.
func (j *Journal) Empty() bool { return len(j.changes) == 0 }

// Flushed makes a launch's changes final, or undoes those of one that was refused. It returns the
// error to report. After an interrupt, only the transactions of stopped goroutines are undone. Any
// other change stands, and is computed when it is read.
func (j *Journal) Flushed(f *Flush) (err error) {
	if f.Err != nil {
		err = j.undoLaunch(f)
	}
	for _, c := range j.changes {
		if f.covers(c) && c.transaction != nil && c.hold == weakly {
			c.transaction.launched = true
		}
	}
	for _, c := range j.changes {
		goesWithLaunch := c.Device == nil && c.hold == weakly && c.transaction.launched
		if f.covers(c) || goesWithLaunch {
			c.launched = true
			if c.hold == weakly {
				c.commit()
			}
		}
	}
	j.Trim()
	return err
}

// undoLaunch undoes what a failed launch would have changed, with the whole of each transaction
// that has a part in it.
func (j *Journal) undoLaunch(f *Flush) error {
	err := f.Err
	interrupted := errors.Is(err, backend.ErrInterrupted)
	ends := func(t *Transaction) bool { return t != nil && (!interrupted || f.StopsAll || t.Task.Stopped()) }
	failed := map[*Transaction]bool{&j.Provisional: ends(&j.Provisional)}
	for _, c := range j.changes {
		if f.covers(c) && ends(c.transaction) {
			failed[c.transaction] = true
			c.transaction.fail(err)
		}
	}
	undone := j.revertWhere(func(c *Change) bool {
		return failed[c.transaction] || f.covers(c) && (!interrupted || f.OfOpenUnit(c))
	})
	if interrupted {
		return err
	}
	undone = slices.DeleteFunc(undone, f.OfOpenUnit)
	if full, ok := errors.AsType[*deferfuse.MemoryError](err); ok {
		err = &deferfuse.MemoryError{At: full.At, Message: full.Message + describeUndone(undone)}
	}
	// Goroutines share a pending graph, so others may have lost writes too.
	told := map[goid.ID]bool{goid.Get(): true}
	for _, c := range undone {
		if !told[c.by] {
			told[c.by] = true
			f.Tell(c.by, err)
		}
	}
	return err
}

// describeUndone tells the user of writes that earlier lines had made.
func describeUndone(newestFirst []*Change) string {
	stores := map[*core.Storage]bool{}
	var first source.Pos
	for _, c := range newestFirst {
		if c.Store != nil && c.Store.Value != nil {
			stores[c.Store] = true
			first = c.At
		}
	}
	if len(stores) == 0 {
		return ""
	}
	text := "\nThe launch was refused whole, which undid its writes to " + units.Count(len(stores), "tensor")
	if first.String() == "" {
		return text + "."
	}
	return fmt.Sprintf("%s, from %v on.", text, first)
}

package journal

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/task"
)

// A Transaction groups changes that must be undone together.
type Transaction struct {
	// Task is that of the goroutine whose changes it holds.
	Task *task.Task

	// sections counts the atomic sections that are open in it.
	sections int
	// failure is set if a flush has undone it while one was open.
	failure error
	// launched is set once a flush has made any of its changes final.
	launched bool
}

// InSection reports whether the transaction, which may be nil, has an atomic section open.
func (t *Transaction) InSection() bool { return t != nil && t.sections > 0 }

func (t *Transaction) fail(err error) {
	if t.InSection() {
		t.failure = err
	}
}

// Revert undoes what it can of a transaction.
func (j *Journal) Revert(t *Transaction) {
	j.revertWhere(func(c *Change) bool { return c.transaction == t })
}

// Dissolve ends a transaction. Its writes that have yet to be launched become ordinary ones.
func (j *Journal) Dissolve(t *Transaction) {
	for _, c := range j.changes {
		if c.transaction != t {
			continue
		}
		if c.Device == nil {
			c.commit()
		}
		c.transaction = nil
	}
	j.Trim()
}

// IsProvisional reports whether a storage has a provisional write.
func (j *Journal) IsProvisional(s *core.Storage) bool {
	return slices.ContainsFunc(j.changes, func(c *Change) bool { return c.transaction == &j.Provisional && c.Store == s })
}

// ConfirmProvisional makes the provisional writes ordinary ones.
func (j *Journal) ConfirmProvisional() {
	for _, c := range j.changes {
		if c.transaction == &j.Provisional && c.hold == strongly {
			c.loosen()
			c.transaction = nil
		}
	}
	j.Trim()
}

// UndoProvisional is for a training step that memory or an interrupt has ended.
func (j *Journal) UndoProvisional() { j.Revert(&j.Provisional) }

// A Section is an atomic part of a transaction. Its ops are recorded without a launch, in every
// mode, and any failure undoes all of them.
type Section struct {
	Transaction *Transaction

	journal *Journal
	// ownsTransaction is set if the transaction ends with the section.
	ownsTransaction bool
	// earlier holds the transaction's changes from before the section.
	earlier map[*Change]bool
	ended   bool
}

// BeginSection opens a section in a transaction, or with nil, in a new one.
func (j *Journal) BeginSection(t *Transaction) *Section {
	s := &Section{Transaction: t, journal: j, earlier: map[*Change]bool{}}
	if t == nil {
		s.Transaction, s.ownsTransaction = &Transaction{Task: task.Current()}, true
	}
	for _, c := range j.changes {
		if c.transaction == s.Transaction {
			s.earlier[c] = true
		}
	}
	s.Transaction.sections++
	return s
}

// Nested reports whether the section is inside another.
func (s *Section) Nested() bool { return s.Transaction.sections > 1 }

// Err returns the error of a flush that has undone the section.
func (s *Section) Err() error { return s.Transaction.failure }

// Loosen lets a launch take over the old buffers of the section's writes, and returns the storages
// that those wrote. If the caller is about to launch the section, its changes can still all be undone.
func (s *Section) Loosen(aboutToLaunch bool) (written []*core.Storage) {
	for _, c := range s.journal.changes {
		if c.transaction != s.Transaction || c.closed || s.earlier[c] {
			continue
		}
		if c.Store != nil {
			written = append(written, c.Store)
		}
		if !aboutToLaunch {
			c.loosen()
		} else if !c.launched {
			c.setHold(weakly)
		}
	}
	return written
}

// Commit follows the section's launch, and makes all of the transaction's changes final.
func (s *Section) Commit() {
	for _, c := range s.journal.changes {
		if c.transaction == s.Transaction {
			c.commit()
		}
	}
}

// End closes a section that has succeeded.
func (s *Section) End() {
	s.ended = true
	t := s.Transaction
	t.sections--
	if t.sections == 0 {
		t.failure = nil
	}
	if s.ownsTransaction {
		s.journal.Dissolve(t)
	}
}

// Abandon undoes the section, unless it has ended.
func (s *Section) Abandon() {
	if s.ended {
		return
	}
	s.journal.revertWhere(func(c *Change) bool { return c.transaction == s.Transaction && !s.earlier[c] })
	s.End()
}

package dispatch

// A unit is one op that the user has called, or its gradient: see core.Unit. How a unit ends is all
// that sets the modes apart. Strict launches it. Debug launches it, waits, and checks its results.
// DeferAndFuse leaves it pending. If a unit fails, its writes are undone.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/debug"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/journal"
	"github.com/gotpu/gotpu/internal/ir"
)

// A write is a change to a storage that is older than the unit, with the history that it had.
type write struct {
	change  *journal.Change
	root    *core.Tensor
	node    *autograd.Node
	version int
}

func (l *Locked) beginUnit(u core.Unit) {
	l.cutIfRepeated()
	l.Unit = u
}

// cutIfRepeated is where DeferAndFuse cuts a graph whose ops repeat. That waits for the
// next op, so that the last one's operands have been released.
func (l *Locked) cutIfRepeated() {
	if l.mode != fuse || l.Tracer != nil || l.Blocks != nil || l.Deferred || l.transaction.InSection() {
		return
	}
	l.StopIfInterrupted()
	livenessIsExact := l.Host() != nil
	for _, d := range l.Engine.Devices() {
		fault.Must(d.CutIfRepeated(livenessIsExact))
	}
}

// Overwrite gives t's storage a new value, which has no owner yet.
func (l *Locked) Overwrite(t *core.Tensor, v *deferfuse.Value) {
	s := t.Store
	if l.Tracer != nil && s.TraceMark != l.TraceMark() {
		l.Tracer.Effect("changes an older tensor in place")
	}
	old := s.Value
	madeByUnit := s.Site == l.Unit.Site
	if !madeByUnit {
		root := autograd.Root(t)
		l.writes = append(l.writes, write{change: l.noteWrite(t), root: root.Retain(), node: autograd.NodeOf(root).Retain(), version: s.Version})
		s.Owner.Mutated = true
	}
	v.Hold(&s.Owner)
	s.Value = v
	s.Version++
	if madeByUnit {
		old.Drop()
	}
}

// noteWrite enters in the journal a write that is about to replace the value of t's storage.
func (l *Locked) noteWrite(t *core.Tensor) *journal.Change {
	root, s := autograd.Root(t), t.Store
	old, hadHistory := s.Value, autograd.NodeOf(root) != nil
	undo := func() {
		made := s.Value
		if made == nil || made.Device != old.Device || !made.Sharding.Equal(old.Sharding) {
			return // it has been freed, or moved to a mesh
		}
		old.Restore(&s.Owner)
		s.Value = old
		made.Drop()
		s.Version++ // which outdates what was saved from the value that goes
		if root.Refs() > 0 && !hadHistory && !autograd.IsLeaf(root) {
			autograd.SetNode(root, nil)
		}
	}
	change := &journal.Change{Undo: undo, Device: old.Device, Store: s, Old: old, At: l.At}
	l.journal.AddWrite(change, l.transaction)
	return change
}

// eagerReason says why Strict or Debug launches.
func (l *Locked) eagerReason() string {
	if l.DebugMode {
		return debug.Reason
	}
	return reasonStrict
}

// FinishUnit ends a unit that has succeeded, and that Debug mode does not check.
func (l *Locked) FinishUnit() { l.finishUnit(nil, nil) }

func (l *Locked) finishUnit(watch *debug.Watch, results []*core.Tensor) {
	movesParameters := false
	for _, w := range l.writes {
		movesParameters = movesParameters || w.change.Store.Owner.Parameter
		l.journal.Settle(w.change)
	}
	l.Unit.ForgetFailure()
	unit, inSection := l.Unit, l.transaction.InSection()
	switch {
	case !unit.Recorded || l.Tracer != nil || l.Blocks != nil || l.Deferred:
	case l.mode == fuse:
		unit.Device.NoteOp(ir.SplitMix(unit.Hash, 1))
	case !inSection:
		l.Launch(l.eagerReason(), results)
	}
	if movesParameters && !inSection {
		l.journal.ConfirmProvisional()
	}
	l.closeUnit()
	if watch != nil && unit.Recorded {
		l.checkUnit(unit, watch, results)
	}
}

// checkUnit is Debug mode's wait for a unit, and its look at the results.
func (l *Locked) checkUnit(unit core.Unit, watch *debug.Watch, results []*core.Tensor) {
	if err := l.waitFor(l.Engine.Drain); err != nil {
		for _, diagnose := range unit.Diagnoses {
			diagnose()
		}
		fault.Must(err)
	}
	watch.Check(&l.Context, unit.Site, results, l.warnOfValues)
}

// warnOfValues is a debug.Warner.
func (l *Locked) warnOfValues(message string, topics ...string) {
	l.WarnOnce(topics[0], "%s", message)
	for _, topic := range topics {
		l.warned[topic] = true
	}
}

// AbandonUnit is deferred. If the unit is still open it has failed, and its writes are undone.
func (l *Locked) AbandonUnit() {
	if l.Unit.Site == nil {
		return
	}
	for _, w := range slices.Backward(l.writes) {
		if w.change.Revert() {
			w.change.Store.Version = w.version // since nothing outside the unit has seen another
			autograd.SetNode(w.root, w.node)
		}
	}
	l.journal.Trim()
	for _, d := range l.Engine.Devices() {
		d.ForgetChecks(l.Unit.Site)
	}
	l.closeUnit()
}

func (l *Locked) closeUnit() {
	for _, w := range l.writes {
		w.node.Release()
		w.root.Release()
	}
	l.writes = nil
	l.CloseUnit()
}

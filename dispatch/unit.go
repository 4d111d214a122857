package dispatch

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A unit is what Strict mode launches at once, and Debug mode checks: one op that
// the user called, or its gradient, with all the ops that it is composed of.
type unit struct {
	site *event.Site // nil between units
	// device is where an op without operands puts its result.
	device *deferfuse.Device
	// recorded is unset as long as it has only made views.
	recorded bool
	// hash is of its primitives and their types.
	hash   uint64
	writes []write
	// checked lists the index tensors that it has checked. failed, if set, is a Bool that is
	// true if any check has failed, and makes the unit's writes change nothing.
	checked []checkedIndex
	failed  *tensor
}

// A write is a change to a storage that is older than the unit, with the history that it had.
type write struct {
	change  *change
	root    *tensor
	node    *node
	version int
}

func (c *call) runAsUnit() []*tensor {
	rt := c.rt
	rt.beginUnit(unit{site: &event.Site{Op: strings.TrimPrefix(c.op.name, private), At: rt.at, Module: rt.module.path}, device: c.device})
	defer rt.abandonUnit()
	var w *watch
	if rt.debugging() && c.op.View == nil {
		w = c.watchUnit()
	}
	mark, results := len(rt.scratch), c.run()
	if c.op.Lower == nil && c.op.View == nil && !c.op.Shares {
		for i, t := range results {
			if t != nil && (!t.isNew() || slices.ContainsFunc(results[:i], t.sharesWith)) {
				results[i] = t.do("clone")
			}
		}
		rt.releaseScratch(mark, results...)
	}
	rt.finishUnit(w, results)
	return results
}

// isNew reports whether t is a storage that the unit has made, and not a view of one.
func (t *tensor) isNew() bool { return t.store.site == t.rt.unit.site && len(t.views) == 0 }

func (t *tensor) sharesWith(other *tensor) bool { return other != nil && other.store == t.store }

// overwrite gives t's storage a new value.
func (rt *runtime) overwrite(t *tensor, x value) {
	if t.store.traced != rt.tracer.ident() {
		rt.tracer.refuseInCustomGradient("changes an older tensor in place")
	}
	s, v := t.store, x.fresh()
	if s.site == rt.unit.site {
		old := s.value
		v.Hold(&s.owner)
		s.value = v
		old.Drop()
	} else {
		root := t.root()
		rt.unit.writes = append(rt.unit.writes, write{change: rt.noteWrite(t), root: root.retain(), node: root.node.retain(), version: s.version})
		v.Hold(&s.owner)
		s.value = v
		s.owner.Mutated = true
	}
	s.version++
}

// eagerReason says why Strict or Debug launches.
func (rt *runtime) eagerReason() string {
	if rt.mode == debug {
		return reasonDebug
	}
	return reasonStrict
}

// finishUnit is all that sets the eager modes apart from DeferAndFuse.
func (rt *runtime) finishUnit(w *watch, results []*tensor) {
	u := &rt.unit
	movesParameters := false
	for _, write := range u.writes {
		movesParameters = movesParameters || write.change.store.owner.Parameter
		if rt.holdsChanges() {
			write.change.hold(strongly)
		} else {
			write.change.loosen() // so that the launch may take over the old buffer
		}
	}
	u.failed.release()
	u.failed = nil
	switch {
	case !u.recorded || rt.tracer != nil || rt.blocks != nil:
	case rt.mode == fuse:
		u.device.NoteOp(ir.SplitMix(u.hash, 1))
	case !rt.inAtomicSection():
		must(rt.eachDevice(func(d *deferfuse.Device) error { return rt.launch(d, rt.eagerReason(), results) }))
	}
	if movesParameters && !rt.inAtomicSection() {
		rt.confirmProvisional()
	}
	if w != nil && u.recorded {
		defer w.check(*u, results)
	}
	rt.closeUnit()
}

// launch computes a device's results, and with them whatever is flagged.
func (rt *runtime) launch(d *deferfuse.Device, reason string, results []*tensor) error {
	if d.Idle() {
		return nil
	}
	values := make([]*deferfuse.Value, 0, len(results))
	for _, t := range results {
		if t != nil && t.device() == d {
			values = append(values, t.store.value)
		}
	}
	return d.Flush(reason, values...)
}

// abandonUnit undoes the writes of a unit that has failed.
func (rt *runtime) abandonUnit() {
	if rt.unit.site == nil {
		return
	}
	for _, w := range slices.Backward(rt.unit.writes) {
		w.change.revert()
		if w.change.undone {
			w.change.store.version = w.version // since nothing outside the unit has seen another
			w.root.setNode(w.node)
		}
	}
	rt.trimJournal()
	for _, d := range rt.engine.Devices() {
		d.ForgetChecks(rt.unit.site)
	}
	rt.closeUnit()
}

func (rt *runtime) closeUnit() {
	for _, w := range rt.unit.writes {
		w.node.release()
		w.root.release()
	}
	rt.unit.failed.release()
	rt.unit = unit{}
}

package dispatch

import (
	"github.com/gotpu/gotpu/internal/ir"
)

func (rt *runtime) beginUnit(u unit) {
	rt.cutIfRepeated()
	rt.unit = u
}

// cutIfRepeated is where DeferAndFuse cuts a graph whose ops repeat. That waits for the
// next op, so that the last one's operands have been released.
func (rt *runtime) cutIfRepeated() {
	if rt.mode != fuse || rt.tracer != nil || rt.blocks != nil || rt.inAtomicSection() {
		return
	}
	stopIfInterrupted()
	exact := cells.Load() != nil
	for _, d := range rt.engine.Devices() {
		must(d.CutIfRepeated(exact))
	}
}

// noteShape adds a primitive to the unit's hash.
func (u *unit) noteShape(p ir.Prim, t ir.Type) {
	u.hash = u.hash*31 + uint64(p)<<8 + uint64(t.DType)
	for _, n := range t.Dims {
		u.hash = u.hash*1_000_003 + uint64(n)
	}
}

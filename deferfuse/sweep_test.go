package deferfuse

import (
	"runtime"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
)

func TestALeakedBufferIsRefundedFromItsLastUse(t *testing.T) {
	r := newRig(t, 8)
	for range 5 {
		r.tileOf(1)
	}
	runtime.GC() // which the engine must not notice
	r.wantTiles(5, 5)
	r.Collect()
	r.wantTiles(0, 1)
}

func TestGarbageIsCollectedBeforeMemoryRunsOut(t *testing.T) {
	r := newRig(t, 2)
	kept := r.tileOf(7)
	for range 4 {
		r.tileOf(1)
	}
	r.want(kept, 7)
	if got := r.Snapshot(snapshot.Query{}).Collections; got != 3 {
		t.Errorf("%d collections, want one for each transfer that lacked room", got)
	}
}

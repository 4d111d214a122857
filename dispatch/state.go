package dispatch

// Reports never see the engine. They get snapshots, from functions whose names say what they cost:
//
//	…Now            holds up a running cell only to copy, so a view may poll it
//	…AfterCompiles  first waits for the compiler, so that every launch asked for is included
//	…AfterGC        also forces a garbage collection, so that no figure depends on the collector
//
// None of them waits for the device. During an interrupt, launches that wait for the compiler are left out.

import (
	"slices"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// State is a snapshot of the runtime.
type State struct {
	snapshot.State
	Mode, Precision string
	// Meshes has the latest that have been made, oldest first.
	Meshes []*ir.Mesh
}

func (rt *runtime) state(q snapshot.Query) State {
	return State{State: rt.engine.Snapshot(q), Mode: rt.chosen["mode"], Precision: rt.chosen["precision"], Meshes: slices.Clone(rt.meshes)}
}

// StateNow neither waits nor collects.
func StateNow(q snapshot.Query) (s State) {
	with("", func(rt *runtime) { s = rt.state(q) })
	return s
}

// StateAfterCompiles waits for the compiler.
func StateAfterCompiles(q snapshot.Query) (s State) {
	with("", func(rt *runtime) {
		_ = rt.engine.CatchUp()
		s = rt.state(q)
	})
	return s
}

// StateAfterGC waits for the compiler, and forces a garbage collection.
func StateAfterGC(q snapshot.Query) (s State) {
	with("", func(rt *runtime) {
		rt.engine.Collect()
		s = rt.state(q)
	})
	return s
}

// LogNow copies a run's log, with so many of its newest launches and so many of each other
// kind of event. Run 0 is the latest, and a run that is no longer kept has an empty log.
func LogNow(run, launches, others int) *event.Snapshot {
	var copyLog func(launches, others int) *event.Snapshot
	with("", func(rt *runtime) { copyLog = rt.engine.LogOf(run) })
	return copyLog(launches, others)
}

// LogAfterCompiles is LogNow for the latest run, which a launch that waits for the compiler may begin.
func LogAfterCompiles(launches, others int) *event.Snapshot {
	StateAfterCompiles(snapshot.Query{})
	return LogNow(0, launches, others)
}

// CacheAfterCompiles returns the runtime's compile cache, which is safe for concurrent use.
func CacheAfterCompiles() (b cache.Browser) {
	with("", func(rt *runtime) {
		_ = rt.engine.CatchUp()
		b = rt.engine.Cache()
	})
	return b
}

// Preview compiles the work that the tensor is waiting for, outside the lock, and launches nothing.
// It returns false if the tensor is not pending, or has been freed.
func (h *Handle) Preview() (p snapshot.Preview, pending bool) {
	var compile func() snapshot.Preview
	h.ifLive(func() { compile = h.t.store.value.Preview() })
	if compile == nil {
		return p, false
	}
	return compile(), true
}

// PreviewListed is Preview for a tensor of the catalogue. It also returns false if none has that name.
func PreviewListed(name string) (p snapshot.Preview, pending bool) {
	var compile func() snapshot.Preview
	withListed(name, func(_ *runtime, _ string, t *tensor) { compile = t.store.value.Preview() })
	if compile == nil {
		return p, false
	}
	return compile(), true
}

// ShapesOnly reports whether the backend computes no values, so that every read fails.
func ShapesOnly() bool { return StateNow(snapshot.Query{}).Backend.ShapesOnly }

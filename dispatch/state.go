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

func (l *Locked) state(q snapshot.Query) State {
	return State{State: l.Engine.Snapshot(q), Mode: l.chosen["mode"], Precision: l.chosen["precision"], Meshes: slices.Clone(l.Meshes)}
}

// StateNow neither waits nor collects.
func StateNow(q snapshot.Query) (s State) {
	With("", func(l *Locked) { s = l.state(q) })
	return s
}

// StateAfterCompiles waits for the compiler.
func StateAfterCompiles(q snapshot.Query) (s State) {
	With("", func(l *Locked) {
		_ = l.Engine.CatchUp()
		s = l.state(q)
	})
	return s
}

// StateAfterGC waits for the compiler, and forces a garbage collection.
func StateAfterGC(q snapshot.Query) (s State) {
	With("", func(l *Locked) {
		l.Engine.Collect()
		s = l.state(q)
	})
	return s
}

// LogNow copies a run's log, with so many of its newest launches and so many of each other
// kind of event. Run 0 is the latest, and a run that is no longer kept has an empty log.
func LogNow(run, launches, others int) *event.Snapshot {
	var copyLog func(launches, others int) *event.Snapshot
	With("", func(l *Locked) { copyLog = l.Engine.LogOf(run) })
	return copyLog(launches, others)
}

// LogAfterCompiles is LogNow for the latest run, which a launch that waits for the compiler may begin.
func LogAfterCompiles(launches, others int) *event.Snapshot {
	StateAfterCompiles(snapshot.Query{})
	return LogNow(0, launches, others)
}

// CacheAfterCompiles returns the runtime's compile cache, which is safe for concurrent use.
func CacheAfterCompiles() (b cache.Browser) {
	With("", func(l *Locked) {
		_ = l.Engine.CatchUp()
		b = l.Engine.Cache()
	})
	return b
}

// ShapesOnly reports whether the backend computes no values, so that every read fails.
func ShapesOnly() bool { return StateNow(snapshot.Query{}).Backend.ShapesOnly }

package goid

import (
	"context"
	"runtime/pprof"
	"unsafe"
)

// A Lineage is a mark that a goroutine passes on to every goroutine that it starts, even from
// inside a library. Goroutines that the runtime starts, as for a timer, have the zero Lineage.
//
// It is the address of a set of profiler labels, which is all that Go lets a goroutine inherit.
// Nothing here looks inside that set. A goroutine that sets labels of its own leaves its lineage.
type Lineage struct{ labels unsafe.Pointer }

// The runtime keeps these two for use from outside: see go.dev/issue/67401.

//go:linkname getLabels runtime/pprof.runtime_getProfLabel
func getLabels() unsafe.Pointer

//go:linkname setLabels runtime/pprof.runtime_setProfLabel
func setLabels(unsafe.Pointer)

// NewLineage returns a Lineage that differs from every other.
func NewLineage() Lineage {
	defer setLabels(getLabels())
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels()))
	return CurrentLineage()
}

// CurrentLineage returns the calling goroutine's.
func CurrentLineage() Lineage { return Lineage{labels: getLabels()} }

// Join gives the calling goroutine this Lineage, and returns the one that it had.
func (l Lineage) Join() (previous Lineage) {
	previous = CurrentLineage()
	setLabels(l.labels)
	return previous
}

// Package snapshot declares what the engine publishes for reports.
//
// A State is a copy. Nothing that runs later changes it, it holds no buffer, and any goroutine
// may read it without a lock. What it points to is shared, and must not be written. Taking one
// changes no key or figure. The caller asks for the larger parts by a Query, so a view that
// polls pays only for what it shows.
package snapshot

import (
	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// Query chooses the optional parts of a State. The zero Query asks for none, and takes constant time.
type Query struct {
	// Usage asks for the first TPU's buffers, and UsageOfAll for those of every TPU that can be named.
	Usage, UsageOfAll bool
	Cache             bool
	Timeline          bool
	// Detail chooses the points of the timeline whose buffers are listed. Step is for AtStep.
	Detail Detail
	Step   int64
	// Run is for AtPeak and for the State's Outcome. It is 0 for the latest.
	Run int
}

// Detail chooses points of a Timeline.
type Detail int

const (
	// NoPoints lists no buffers.
	NoPoints Detail = iota
	// AtStep is the point that covers a step, or else the last.
	AtStep
	// AtPeak is the first point at which a run used most.
	AtPeak
	// AllPoints is every point.
	AllPoints
)

// State is the engine at one moment.
type State struct {
	Backend Backend
	Chip    hbm.Chip
	// Devices counts the TPUs.
	Devices int
	// Cell is the last that ran ops, or "", and Run its number.
	Cell string
	Run  int
	// LiveBytes is the HBM in use on the first TPU.
	LiveBytes int64
	// Buffers counts those of all devices, and Collections the garbage collections that were forced.
	Buffers, Collections int
	// Refusal is the latest allocation that did not fit, until the next cell begins.
	Refusal *event.Refusal

	// These are filled only if the Query asks. Outcome comes with Usage.
	Usage    []Usage
	Outcome  Outcome
	Cache    Cache
	Timeline Timeline
}

// Backend describes what runs the kernels.
type Backend struct {
	Name string
	// ShapesOnly is set if tensors have no values.
	ShapesOnly bool
	// Unopened is set while it stands in for one whose devices have yet to be opened.
	Unopened bool
	// Hardware is nil if the devices are modelled.
	Hardware *backend.Hardware
	// Module prints a graph as the backend's own compiler is given it. It is nil if there is none.
	Module func(g *ir.Graph, sites []*event.Site) string
}

// Usage is one TPU's ledger.
type Usage struct {
	Name    string
	Buffers []event.Buffer
	// PeakBytes is the most that was in use during the last cell that ran ops.
	LiveBytes, PeakBytes int64
}

// Outcome is what a run has made of the devices' memory.
type Outcome struct {
	// Devices counts the TPUs that there were, and Uses has one for each that could be named.
	Devices int
	Uses    []Use
	// Refusal is its last allocation that did not fit, or nil.
	Refusal *event.Refusal
}

// Use is the most HBM that a TPU had in use during a run, and what it had at the end.
type Use struct{ PeakBytes, EndBytes int64 }

// Cache is the state of the compile cache.
type Cache struct {
	// Stats has each entry's count of kernels as its value.
	cache.Stats[int]
	// Misses has the latest, newest first.
	Misses []Miss
}

// Miss explains one compile.
type Miss struct {
	ID string
	// Nearest is the ID that it was compared with, or "" if nothing was like it.
	Nearest string
	// Part is the part of the key that differs: "structure", "dims" or "options".
	// It is "entry" if the key itself is not new, and "new" if there is no Nearest.
	Part    string
	Change  string
	Summary string
	At      source.Pos
}

// Timeline is the first TPU's use of HBM over the session. Its lists are oldest first.
type Timeline struct {
	Runs   []Run
	Points []Point
	// Lifetimes has the buffers on record that were in HBM at any Detailed point.
	Lifetimes []event.Lifetime
}

// Run is one run of a cell that launched something, or was refused.
type Run struct {
	event.Heading
	Outcome
	Launches int
	// Kept is set while its log can still be read.
	Kept bool
}

// Point is one of the ledger's.
type Point struct {
	hbm.Point
	// Run is an index into Runs.
	Run int
	// Launched is the program of its Step. It is nil for a transfer, or if the run is not Kept.
	Launched *event.Program
	// Detailed is set if the Query's Detail chose it.
	Detailed bool
}

// Preview is the work that a pending value is waiting for, compiled and not launched.
type Preview struct {
	Program *event.Program
	Chip    hbm.Chip
}

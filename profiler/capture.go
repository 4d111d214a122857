package profiler

import (
	"slices"
	"time"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/version"
	"github.com/gotpu/gotpu/profiler/advice"
	"github.com/gotpu/gotpu/profiler/numerics"
	"github.com/gotpu/gotpu/profiler/serving"
)

// CaptureVersion is the version of the capture files that this release writes. A new
// field does not change it; a field that goes, or means something else, does.
const CaptureVersion = 1

// CaptureFormat is what a capture calls itself.
const CaptureFormat = "gotpu capture"

// Capture holds every report of a session, so that views can show it later. Package formats
// writes it to a file, and opens one.
type Capture struct {
	// Format is "gotpu capture".
	Format  string `json:"format"`
	Version int    `json:"version"`
	// Release is the version of gotpu that made it, and Made the time, in RFC 3339.
	Release  string   `json:"release"`
	Made     string   `json:"made"`
	Status   Status   `json:"status"`
	HBM      HBM      `json:"hbm"`
	Timeline Timeline `json:"timeline"`
	Cache    Cache    `json:"cache"`
	// Tensors has no values.
	Tensors Tensors `json:"tensors"`
	// Mesh is nil if no cell had more than one device.
	Mesh *Mesh `json:"mesh,omitempty"`
	// Numerics is nil if they were never on.
	Numerics *numerics.Report `json:"numerics,omitempty"`
	// Servers is empty if no model was served.
	Servers []serving.Server `json:"servers,omitempty"`
	// Fit is set in a capture of gotpu fit.
	Fit *Fit `json:"fit,omitempty"`
	// Advice is on the latest few runs, oldest first. Package formats adds it for the files that show it.
	Advice []advice.Report `json:"advice,omitempty"`
	// Graphs and Profiles have an entry for each of Timeline's Cells that is Kept, oldest first.
	Graphs   []Graph   `json:"graphs"`
	Profiles []Profile `json:"profiles"`
}

// The newest cells share captureSpans spans on each track. Every older cell keeps fewSpans.
const (
	captureSpans = 40_000
	fewSpans     = 500
)

// CaptureAfterGC takes every report but advice. It forces a collection.
func CaptureAfterGC() *Capture {
	c := &Capture{
		Format: CaptureFormat, Version: CaptureVersion, Release: version.String(), Made: time.Now().UTC().Format(time.RFC3339),
		Status: StatusNow(), HBM: HBMAfterGC(), Timeline: DetailedTimelineNow(),
		Cache: CacheAfterCompiles(), Tensors: TensorsNow(), Mesh: DetailedMeshNow(), Graphs: []Graph{}, Profiles: []Profile{},
		Numerics: numerics.RecordedNow(), Servers: serving.Now(),
	}
	room := captureSpans
	for _, cell := range slices.Backward(c.Timeline.Cells) {
		if cell.Kept {
			spans := max(room, fewSpans)
			log := logOf(cell.Run, spans, spans)
			c.Graphs = append(c.Graphs, graphOf(log))
			c.Profiles = append(c.Profiles, profileOf(log, spans))
			room -= min(log.Kernels, event.MaxKernels)
		}
	}
	slices.Reverse(c.Graphs)
	slices.Reverse(c.Profiles)
	return c
}

package profiler

import (
	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
)

// Gauges is the figures of HBM and Cache that fit on a status line.
type Gauges struct {
	Status
	// ShapesOnly is set if tensors have no values.
	ShapesOnly bool
	// Platform and DeviceKind describe real devices, as "tpu" and "TPU v6 lite". They are empty for modelled ones.
	Platform, DeviceKind string

	// Unopened is set until the first op has opened those.
	Unopened bool

	LiveBytes, CapacityBytes int64
	Hits, Compiles           int
}

// GaugesAfterGC agrees with HBMAfterGC, and like it forces a collection.
func GaugesAfterGC() Gauges { return gaugesOf(dispatch.StateAfterGC(snapshot.Query{Cache: true})) }

// GaugesNow may still count buffers that nothing can reach.
func GaugesNow() Gauges { return gaugesOf(dispatch.StateNow(snapshot.Query{Cache: true})) }

func gaugesOf(s dispatch.State) Gauges {
	answers := s.Cache.Answers
	g := Gauges{
		Status:        statusOf(s),
		ShapesOnly:    s.Backend.ShapesOnly,
		Unopened:      s.Backend.Unopened,
		LiveBytes:     s.LiveBytes,
		CapacityBytes: s.Chip.Capacity,
		Hits:          answers[cache.Memory] + answers[cache.Shared] + answers[cache.Remote],
		Compiles:      answers[cache.Compiled],
	}
	if hardware := s.Backend.Hardware; hardware != nil {
		g.Platform, g.DeviceKind = hardware.Platform, hardware.DeviceKind
	}
	return g
}

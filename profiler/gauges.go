package profiler

import (
	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/backend/xla"
)

// Gauges is the figures of HBM and Cache that fit on a status line.
type Gauges struct {
	Status
	// Platform is the plugin's on the xla backend, as "cpu" or "tpu".
	Platform                 string
	LiveBytes, CapacityBytes int64
	Hits, Compiles           int
}

// ReadGauges agrees with ReadHBM, and like it forces a collection.
func ReadGauges() Gauges {
	dispatch.Inspect(func(e *deferfuse.Engine, _ map[string]string) { e.TPU.HBM() })
	return PeekGauges()
}

// PeekGauges may still count buffers that nothing can reach.
func PeekGauges() Gauges {
	g := Gauges{Status: ReadStatus()}
	dispatch.Glance(func(e *deferfuse.Engine, _ map[string]string) {
		if b, ok := e.Backend.(*xla.Backend); ok {
			g.Platform = b.Describe().Platform
		}
		_, g.LiveBytes, _ = e.TPU.Usage()
		s, _ := e.CacheStats()
		g.CapacityBytes, g.Compiles = e.Chip().Capacity, s.Answers[cache.Compiled]
		g.Hits = s.Answers[cache.Memory] + s.Answers[cache.Shared] + s.Answers[cache.Remote]
	})
	return g
}

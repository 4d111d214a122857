package profiler_test

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func transformerStep() func() {
	return stepOf(nn.Sequential{nn.NewTransformerBlock(128, 4, 512), nn.NewTransformerBlock(128, 4, 512)}, tensor.Randn(8, 64, 128))
}

func tinyOps() func() {
	x := tensor.Ones(2, 2)
	return func() {
		for range 100 {
			x.Neg().Free()
		}
	}
}

// BenchmarkRecording runs work with recording on and off by turns, and reports the median
// of their ratios. Training steps must stay under 1.05.
func BenchmarkRecording(b *testing.B) {
	for _, c := range []struct {
		name, mode string
		work       func() func()
		limit      float64
	}{
		{"transformer", "strict", transformerStep, 1.05},
		{"transformer", "fuse", transformerStep, 1.05},
		{"perceptron", "strict", func() func() { return trainer(64, 128) }, 1.05},
		{"perceptron", "fuse", func() func() { return trainer(64, 128) }, 1.05},
		{"tiny ops", "strict", tinyOps, 1.25},
	} {
		b.Run(c.name+"/"+c.mode, func(b *testing.B) {
			newSession(b, "mode", c.mode)
			work := c.work()
			timed := func(recorded bool) float64 {
				dispatch.SetRecording(recorded)
				start := time.Now()
				work()
				tpu.Synchronize()
				return time.Since(start).Seconds()
			}
			for range 4 {
				timed(true)
			}
			var ratios []float64
			for b.Loop() {
				first, off, off2, last := timed(true), timed(false), timed(false), timed(true)
				ratios = append(ratios, (first+last)/(off+off2))
			}
			slices.Sort(ratios)
			median := ratios[len(ratios)/2]
			b.ReportMetric(median, "on/off")
			if median > c.limit && len(ratios) >= 100 {
				b.Errorf("recording costs %.1f%%", 100*(median-1))
			}
		})
	}
}

func heapMiB() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / mib
}

// BenchmarkMillionEvents trains until a million launches and kernels have been recorded.
// What they keep must stay under 16 MiB, and every span must be kept or counted.
func BenchmarkMillionEvents(b *testing.B) {
	for b.Loop() {
		newSession(b)
		step := trainer(8, 8)
		runCell(b, "[1]", func() { step(); step() })
		before, events := heapMiB(), 0
		runCell(b, "[2]", func() {
			for events < 1_000_000 {
				step()
				log := dispatch.LogAfterCompiles(0, 0)
				events = log.Launches + log.Kernels
			}
		})
		grown, tracks := heapMiB()-before, profiler.ProfileOfRun(0, profiler.AllSpans).Measured.Tracks
		host, device := tracks[0], tracks[2]
		b.ReportMetric(grown, "MiB")
		b.ReportMetric(float64(host.Dropped+device.Dropped), "dropped")
		if counted := len(host.Spans) + host.Dropped + len(device.Spans) + device.Dropped; grown > 16 || counted != events+1 { // and one wait
			b.Errorf("%d events, of which %d are counted, keep %.1f MiB", events, counted, grown)
		}
	}
}

// BenchmarkEverNewGraphs is the worst for the record: three cells in which no graph comes
// twice. What it keeps beyond the compile cache must stay under 96 MiB.
func BenchmarkEverNewGraphs(b *testing.B) {
	for b.Loop() {
		newSession(b, "mode", "fuse", "backend", "dry")
		for cell := range 3 {
			runCell(b, "[1]", func() {
				for i := range 250 {
					tensor.Scope(func() {
						stepOf(nn.Sequential{nn.NewTransformerBlock(8, 2, 8)}, tensor.Ones(1, 1+250*cell+i, 8))()
					})
				}
			})
		}
		p := profiler.ProfileOfRun(0, 0)
		b.ReportMetric(float64(p.Unattributed), "unattributed")
		compiled := dispatch.CacheAfterCompiles()
		if _, err := compiled.Remove(compiled.List(cache.Query{}).Items); err != nil {
			b.Fatal(err)
		}
		before := heapMiB()
		dispatch.DropRecords()
		kept := before - heapMiB()
		b.ReportMetric(kept, "MiB")
		if kept > 96 {
			b.Errorf("the record keeps %.0f MiB", kept)
		}
	}
}

// BenchmarkPoll is what a live page asks for each time, after a long cell.
func BenchmarkPoll(b *testing.B) {
	newSession(b)
	step := transformerStep()
	runCell(b, "[1]", func() {
		for range 100 {
			step()
		}
	})
	for b.Loop() {
		profiler.HBMNow()
		profiler.TimelineNow()
		profiler.ProfileOfRun(1, 2000)
	}
}

package fit

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// onV7x is the question whose answer the manual sets beside a published one.
func onV7x(devices int) Question {
	return Question{
		Model: qwen3, Settings: map[string]string{"chip": "v7x", "devices": strconv.Itoa(devices)},
		Train: true, Length: 8192, Attention: "flash", OptimizerDType: tensor.Float32,
	}
}

// BenchmarkQwen3 times whole answers, from an empty cache. Each must take at most 10 s and 1 GB.
func BenchmarkQwen3(b *testing.B) {
	for _, c := range []struct {
		name string
		Question
	}{
		{"train", Question{Train: true}},
		{"train-v5p", Question{Train: true, Settings: on("v5p")}},
		{"train-v5p-flash-checkpoint", Question{Train: true, Settings: on("v5p"), Attention: "flash", Checkpoint: true}},
		{"infer", Question{}},
		{"train-8192-v7x-chips", onV7x(16384)},
	} {
		b.Run(c.name, func(b *testing.B) {
			c.Model = qwen3
			for b.Loop() {
				answer(b, c.Question)
			}
			// All that Go has ever taken from the system, which is no less than its peak.
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/1e6, "MB")
			if each := b.Elapsed() / time.Duration(b.N); each > 10*time.Second || memory.Sys > 1e9 {
				b.Errorf("it took %v and %d MB", each, memory.Sys/1e6)
			}
		})
	}
}

// BenchmarkDeviceCount compares 8,192 chips with 64, in turn.
func BenchmarkDeviceCount(b *testing.B) {
	var took [2]time.Duration
	for b.Loop() {
		for i, devices := range []int{128, 16384} {
			start := time.Now()
			answer(b, onV7x(devices))
			took[i] += time.Since(start)
		}
	}
	ratio := float64(took[1]) / float64(took[0])
	b.ReportMetric(ratio, "many/few")
	if ratio > 1.5 {
		b.Errorf("128 times the devices took %.2f times as long", ratio)
	}
}

package interp

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/probe"
)

var numericsModels = []struct{ name, text string }{
	{name: "perceptron", text: `
		net := nn.Sequential{nn.NewLinear(64, 256), nn.GELU{}, nn.NewLinear(256, 10)}
		x, y := tensor.Randn(479, 64), tensor.RandInt(0, 10, 479)`},
	{name: "convolutional", text: `
		net := nn.Sequential{
			nn.NewConv2d(3, 16, 3, nn.ConvOptions{Padding: 1}), nn.NewBatchNorm(16), nn.ReLU{}, nn.MaxPool2d{Size: 2},
			nn.NewConv2d(16, 32, 3, nn.ConvOptions{Padding: 1}), nn.NewBatchNorm(32), nn.ReLU{}, nn.Flatten{}, nn.NewLinear(2048, 10),
		}
		x, y := tensor.Randn(32, 3, 16, 16), tensor.RandInt(0, 10, 32)`},
	{name: "transformer", text: `
		net := nn.Sequential{
			nn.NewEmbedding(256, 128), nn.NewTransformerBlock(128, 4, 512), nn.NewTransformerBlock(128, 4, 512),
			nn.Flatten{}, nn.NewLinear(32*128, 10),
		}
		x, y := tensor.RandInt(0, 256, 8, 32), tensor.RandInt(0, 10, 8)`},
	{name: "tiny", text: `
		net := nn.Sequential{nn.NewLinear(16, 16), nn.ReLU{}, nn.NewLinear(16, 10)}
		x, y := tensor.Randn(8, 16), tensor.RandInt(0, 10, 8)`},
}

const numericsStep = `
opt := optim.NewAdamW(nn.Parameters(net), 1e-4)
func step() {
	opt.ZeroGrad()
	nn.CrossEntropy(net.Forward(x), y).Backward()
	opt.Step()
}
compiled := tensor.Compile(func([]*tensor.Tensor) []*tensor.Tensor { step(); return nil })`

// BenchmarkNumerics times a whole interval of steps, of which one is sampled, with numerics on and off in turn. It
// reports the median of the ratios, and fails if numerics cost 5% or more.
func BenchmarkNumerics(b *testing.B) {
	for _, model := range numericsModels {
		for _, way := range []struct{ name, mode, step string }{
			{name: "strict", mode: "strict", step: "step()"},
			{name: "fuse", mode: "fuse", step: "step()"},
			{name: "compiled", mode: "strict", step: "compiled.Call()"},
		} {
			b.Run(model.name+"/"+way.name, func(b *testing.B) {
				n := open(b, "mode", way.mode)
				n.run(model.text + numericsStep + fmt.Sprintf("\nfunc run() { for range %d { %s } }", probe.DefaultInterval, way.step))
				timed := func(on bool) float64 {
					if on {
						probe.Start(probe.DefaultInterval)
					} else {
						probe.Stop()
					}
					began := time.Now()
					n.run("run()")
					dispatch.Synchronize()
					return time.Since(began).Seconds()
				}
				timed(true) // which compiles
				timed(false)
				var ratios, times []float64
				for b.Loop() {
					with, without := timed(true), timed(false)
					without += timed(false)
					with += timed(true)
					ratios, times = append(ratios, with/without), append(times, without/2/probe.DefaultInterval)
				}
				median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
				b.ReportMetric(1e3*median(times), "ms/step")
				b.ReportMetric(median(ratios), "on/off")
				if median(ratios) >= 1.05 {
					b.Errorf("numerics make a step of %.2f ms take %.3f times as long", 1e3*median(times), median(ratios))
				}
			})
		}
	}
}

package emulated_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// trainer returns a step of Adam, which gives its loss.
func trainer(net nn.Sequential) func(x *tensor.Tensor) *tensor.Tensor {
	opt := optim.NewAdam(nn.Parameters(net), 1e-4)
	return func(x *tensor.Tensor) (loss *tensor.Tensor) {
		tensor.Scope(func() {
			opt.ZeroGrad()
			loss = net.Forward(x).Square().Mean().Keep()
			loss.Backward()
			opt.Step()
		})
		return loss
	}
}

func training(x func() *tensor.Tensor) func() func() {
	return func() func() {
		block := func() *nn.TransformerBlock { return nn.NewTransformerBlock(128, 4, 512) }
		step, x := trainer(nn.Sequential{block(), block()}), x()
		return func() { step(x).Free() }
	}
}

// repeated returns work that applies f to a tensor of some shape, often enough to be timed.
func repeated(times int, f func(x *tensor.Tensor) *tensor.Tensor, dims ...int) func() func() {
	return func() func() {
		x := random(dims...)
		return func() {
			for range times {
				variable(func() *tensor.Tensor { return f(x) }).Free()
			}
		}
	}
}

// BenchmarkWatching reports the time of some work, over its time on kernels that look for no NaNs. The two take
// turns, and the figure is the median of their ratios. Only the last kind of work has any NaN.
func BenchmarkWatching(b *testing.B) {
	add := func(x *tensor.Tensor) *tensor.Tensor { return x.Add(1) }
	batch := func() *tensor.Tensor { return random(8, 64, 128) }
	for _, c := range []struct {
		name, mode string
		prepare    func() func()
	}{
		{name: "TinyOps", mode: "strict", prepare: repeated(2000, add, 8)},
		{name: "SmallOps", mode: "strict", prepare: repeated(2000, add, 2048)},
		{name: "AddInCache", mode: "strict", prepare: repeated(500, add, 1<<15)},
		{name: "AddInMemory", mode: "strict", prepare: repeated(2, add, 1<<23)},
		{name: "MatMul", mode: "strict", prepare: repeated(10, func(x *tensor.Tensor) *tensor.Tensor { return x.MatMul(x) }, 16, 128, 128)},
		{name: "MaskedSoftmax", mode: "strict", prepare: repeated(10, func(x *tensor.Tensor) *tensor.Tensor {
			return x.MaskedFill(x.Lt(0), math.Inf(-1)).Softmax(1)
		}, 1024, 256)},
		{name: "TrainingInStrict", mode: "strict", prepare: training(batch)},
		{name: "TrainingInFuse", mode: "fuse", prepare: training(batch)},
		{name: "TrainingOnNaNs", mode: "fuse", prepare: training(func() *tensor.Tensor { return batch().Log() })},
	} {
		b.Run(c.name, func(b *testing.B) {
			emulated.OnTile(func() {})
			timer := func() func() float64 {
				rt, err := dispatch.New(dispatch.Options{Settings: map[string]string{"mode": c.mode}})
				if err != nil {
					b.Fatal(err)
				}
				b.Cleanup(rt.Close)
				defer rt.Bind()()
				work := c.prepare()
				return func() float64 {
					defer rt.Bind()()
					start := time.Now()
					work()
					tpu.Synchronize()
					return time.Since(start).Seconds()
				}
			}
			watched := timer()
			var unwatched func() float64
			emulated.Unwatched(func() { unwatched = timer() })
			var ratios []float64
			ratio := func() {
				var base float64
				emulated.Unwatched(func() { base = unwatched() })
				ratios = append(ratios, watched()/base)
			}
			for range 6 {
				ratio()
			}
			ratios = nil
			for b.Loop() {
				ratio()
			}
			slices.Sort(ratios)
			b.ReportMetric(ratios[len(ratios)/2], "×unwatched")
		})
	}
}

package optim_test

import (
	"slices"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A checkedModel has every check that a usual step has: of the batch's rows, of its labels, and
// of its tokens if it takes any.
type checkedModel struct {
	net            nn.Module
	inputs, labels *tensor.Tensor
	batch          int
}

var checkedModels = map[string]func() checkedModel{
	"perceptron": func() checkedModel {
		net := nn.Sequential{nn.NewLinear(64, 128), nn.GELU{}, nn.NewLinear(128, 10)}
		return checkedModel{net: net, inputs: tensor.Randn(1024, 64), labels: tensor.RandInt(0, 10, 1024), batch: 128}
	},
	"wide perceptron": func() checkedModel {
		net := nn.Sequential{nn.NewLinear(784, 512), nn.GELU{}, nn.NewLinear(512, 10)}
		return checkedModel{net: net, inputs: tensor.Randn(1024, 784), labels: tensor.RandInt(0, 10, 1024), batch: 128}
	},
	"transformer": func() checkedModel {
		net := nn.Sequential{nn.NewEmbedding(256, 64), nn.NewTransformerBlock(64, 4, 256), nn.Flatten{}, nn.NewLinear(32*64, 10)}
		return checkedModel{net: net, inputs: tensor.RandInt(0, 256, 1024, 32), labels: tensor.RandInt(0, 10, 1024), batch: 8}
	},
}

// BenchmarkChecks times a training step with and without its checks of values, in turn, and
// reports the median of the ratios. It fails if the checks cost 3% or more.
func BenchmarkChecks(b *testing.B) {
	for name, fresh := range checkedModels {
		for _, mode := range []string{"strict", "fuse"} {
			b.Run(name+"/"+mode, func(b *testing.B) {
				start(b, mode)
				step := fresh().stepper()
				timed := func(checked bool) float64 {
					dispatch.SetChecking(checked)
					began := time.Now()
					step()
					return time.Since(began).Seconds()
				}
				var ratios, times []float64
				for b.Loop() {
					for range 100 {
						with, without := timed(true), timed(false)
						without, with = without+timed(false), with+timed(true)
						ratios, times = append(ratios, with/without), append(times, without/2)
					}
				}
				median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
				b.ReportMetric(1e3*median(times), "ms/step")
				b.ReportMetric(median(ratios), "checked/unchecked")
				if median(ratios) >= 1.03 {
					b.Errorf("the checks make a step of %.2f ms take %.3f times as long", 1e3*median(times), median(ratios))
				}
			})
		}
	}
}

func (m checkedModel) stepper() func() {
	opt, rows := optim.NewAdamW(nn.Parameters(m.net), 1e-3), tensor.RandInt(0, 1024, m.batch)
	return func() {
		tensor.Scope(func() {
			opt.ZeroGrad()
			loss := nn.CrossEntropy(m.net.Forward(m.inputs.IndexSelect(0, rows)), m.labels.IndexSelect(0, rows))
			loss.Backward()
			opt.Step()
			loss.Item()
		})
	}
}

package dist_test

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

func mixture() *transformer.Mixture {
	tensor.Seed(1)
	m := transformer.NewMixture(8, 3, 6, 4)
	m.Experts.GateUpBias, m.Experts.DownBias = tensor.Randn(8, 8).RequireGrad(), tensor.Randn(8, 6).RequireGrad()
	return m
}

func byBothAxes(x *tensor.Tensor) *tensor.Tensor {
	return square().Distribute(x, dist.Shard(0), dist.Shard(0))
}

// expertStrategies has the collectives of each one's forward pass through the experts. The all-to-alls are of
// choices, tokens and results. The check of sharded choices takes an all-reduce of one number along each axis.
var expertStrategies = map[string]struct {
	spread strategy
	sent   string
}{
	"by expert": {func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		line(4).ExpertParallel(net, "x")
		return byBatch(line(4))
	}, "map[all-reduce:1 all-to-all:3]"},
	"by expert, with one batch": {func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		line(4).ExpertParallel(net, "x")
		return alone(net)
	}, "map[all-reduce:1]"},
	"DDP":  {strategies["DDP"], "map[all-reduce:1]"},
	"FSDP": {strategies["FSDP"], "map[all-gather:4 all-reduce:1]"},
	"data and expert": {func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		square().ExpertParallel(net, "y")
		return byBothAxes
	}, "map[all-reduce:2 all-to-all:3]"},
	"FSDP and expert": {func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		square().FSDP(net, "x")
		square().ExpertParallel(net, "y")
		return byBothAxes
	}, "map[all-gather:4 all-reduce:2 all-to-all:3]"},
	"tensor parallel and expert": {func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		square().TensorParallel(net, "y", nil)
		square().ExpertParallel(net, "x")
		return byBatch(square())
	}, "map[all-reduce:2 all-to-all:3]"},
	"each expert split": {func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		square().TensorParallel(net, "y", dist.Plan{"*gate_up_proj": dist.Shard(2), "*down_proj": dist.Shard(1)})
		square().ExpertParallel(net, "x")
		return byBatch(square())
	}, ""},
}

// mixed returns a mixture's result, and every gradient.
func mixed(m *transformer.Mixture, x *tensor.Tensor) (all []float64) {
	y := m.Forward(x.RequireGrad())
	y.Square().Sum().Backward()
	for _, t := range append(tensors{x}, nn.Parameters(m)...) {
		all = append(all, t.Grad().Float64s()...)
	}
	return append(all, y.Float64s()...)
}

func TestExpertsFollowOneDevice(t *testing.T) {
	inputs := map[string]func() *tensor.Tensor{
		"various tokens":           func() *tensor.Tensor { return tensor.Randn(4, 3, 6) },
		"all choose the same ones": func() *tensor.Tensor { return tensor.Randn(6).Expand(4, 3, 6).Clone() },
		"an uneven batch":          func() *tensor.Tensor { return tensor.Randn(5, 6) },
	}
	for what, input := range inputs {
		start(t)
		single := mixed(mixture(), input())
		for name, c := range expertStrategies {
			for _, backend := range backends {
				if backend == "xla" && what != "various tokens" {
					continue
				}
				t.Run(fmt.Sprint(what, ", ", name, ", ", backend), func(t *testing.T) {
					start(t, "mode", map[bool]string{true: "debug", false: "fuse"}[what == "an uneven batch"])
					m := mixture()
					x := c.spread(m)(input())
					if err := tpu.Set("backend", backend); err != nil {
						t.Fatal(err)
					}
					stderrOf(t, func() { wantClose(t, name, mixed(m, x), single, 1e-5) })
				})
			}
		}
	}
}

func TestTokensTravelAndExpertsStay(t *testing.T) {
	for name, c := range expertStrategies {
		if c.sent == "" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			start(t, "mode", "fuse")
			m := mixture()
			place := c.spread(m)
			x, chosen, weights := place(tensor.Randn(8, 6)), place(tensor.RandInt(0, 8, 8, 3)), place(tensor.Rand(8, 3))
			tpu.Synchronize()
			dispatch.Current().BeginCell("mix")
			want(t, stderrOf(t, func() { m.Experts.Mix(x, chosen, weights).Tanh().Float64s() }), "")
			want(t, collectives(), c.sent)
		})
	}
}

func TestExpertParallelRefuses(t *testing.T) {
	start(t)
	wantError(t, func() { line(4).ExpertParallel(nn.NewLinear(4, 4), "x") }, "has no experts")
	m := mixture()
	wantError(t, func() { line(3).ExpertParallel(m, "x") }, "3 devices cannot have equal shares of the 8 experts of experts.gate_up_proj")
	want(t, dist.MeshOf(nn.Parameters(m)[0]) == nil, "true")
}

// Exported mixtures call the grouped matmul themselves.
func TestAGroupedMatMulLeavesShardedMatricesWhereTheyAre(t *testing.T) {
	product := program{run: func(in tensors) *tensor.Tensor {
		return in[0].GroupedMatMul(in[1], tensor.From([]int{0, 2, 3, 3, 3, 3, 7, 9})).Tanh()
	}}
	onEachBackend(t, func(t *testing.T) {
		rows, matrices := tensor.Randn(10, 5), tensor.Randn(8, 5, 6)
		single := product.results(tensors{rows.Clone(), matrices.Clone()})
		sharded := tensors{rows, line(4).Distribute(matrices, dist.Shard(0))}
		want(t, stderrOf(t, func() { wantClose(t, "results", product.results(sharded), single, 1e-5) }), "")
		want(t, dist.Placements(sharded[1].Grad()), "[Shard(0)]")
	}, "mode", "fuse")
}

func TestACapacityHoldsEvenChoicesAndRefusesToDropOthers(t *testing.T) {
	const tokens = 4 * 256
	onEachBackend(t, func(t *testing.T) {
		m := mixture()
		x, weights := tensor.Randn(tokens, 6), tensor.Rand(tokens, 3)
		even, skewed := tensor.RandInt(0, 8, tokens, 3), tensor.RandInt(0, 3, tokens, 3)
		mix := func(x, chosen *tensor.Tensor) []float64 {
			y := m.Experts.Mix(x.RequireGrad(), chosen, weights)
			y.Square().Sum().Backward()
			return append(y.Float64s(), x.Grad().Float64s()...)
		}
		alone := [][]float64{mix(x.Clone(), even), mix(x.Clone(), skewed)}

		mesh := meshOf("expert=4")
		mesh.Spread(m, dist.SpreadOptions{ExpertCapacity: 1.5})
		want(t, tensor.RouteWithin(mesh.Batch(even), m.Experts.GateUp, 1.5).Dispatch(mesh.Batch(x)).Shape(), "[1 4 1152 6]") // 1.5 × 768
		wantClose(t, "even choices", mix(mesh.Batch(x), mesh.Batch(even)), alone[0], 1e-5)
		wantError(t, func() { mix(mesh.Batch(x), mesh.Batch(skewed)) }, "of one device's 768 choices", "has room for 288", "raise ExpertCapacity")
		mesh.Spread(m)
		wantClose(t, "skewed choices", mix(mesh.Batch(x), mesh.Batch(skewed)), alone[1], 1e-5)
	}, "mode", "fuse")
}

func TestSwiGLUIsItsFormulaAndKeepsItsStripes(t *testing.T) {
	start(t, "mode", "fuse")
	fused := program{run: func(in tensors) *tensor.Tensor { return in[0].SwiGLU() }}
	apart := program{run: func(in tensors) *tensor.Tensor { return in[0].Narrow(1, 0, 8).SiLU().Mul(in[0].Narrow(1, 8, 8)) }}
	x := tensor.Randn(3, 16)
	expected := apart.results(tensors{x.Clone()})
	wantClose(t, "on one device", fused.results(tensors{x.Clone()}), expected, 0)
	striped := tensors{line(4).Distribute(x, dist.StridedShard(1, 2))}
	want(t, stderrOf(t, func() { wantClose(t, "on four", fused.results(striped), expected, 1e-6) }), "")
	wantError(t, func() { tensor.Zeros(3).SwiGLU() }, "must be even")
}

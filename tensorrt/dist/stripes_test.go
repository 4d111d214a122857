package dist_test

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func TestEachDeviceHasAPartOfEveryStripe(t *testing.T) {
	onEachBackend(t, func(t *testing.T) {
		for _, device := range []string{"cpu", "tpu:0"} {
			x := square().Distribute(tensor.Arange(12).To(device), dist.StridedShard(0, 2), dist.Shard(0))
			locals := tensors{dist.Local(x, 0), dist.Local(x, 1), dist.Local(x, 2), dist.Local(x, 3)}
			want(t, fmt.Sprint(locals[0].Int64s(), locals[1].Int64s(), locals[2].Int64s()), "[0 1 2] [6 7 8] [3 4 5]")
			want(t, x.Int64s(), "[0 1 2 3 4 5 6 7 8 9 10 11]")
			want(t, square().FromLocal(locals, dist.Placements(x)...).Int64s(), "[0 1 2 3 4 5 6 7 8 9 10 11]")
		}
		wantError(t, func() { line(4).Distribute(tensor.Arange(18), dist.StridedShard(0, 3)) }, "equal stripes")
	}, "mode", "fuse")
}

func TestOpsOnStripesFollowOneDevice(t *testing.T) {
	programs := map[string]func(in tensors) *tensor.Tensor{
		"product":   func(in tensors) *tensor.Tensor { return in[0].MatMul(in[1].T()).Tanh() },
		"sum":       func(in tensors) *tensor.Tensor { return in[0].Mul(in[1]).Add(tensor.Arange(24)).Softmax(-1) },
		"reshapes":  func(in tensors) *tensor.Tensor { return in[0].Reshape(-1).Sin().Reshape(6, 16).T().Reshape(8, 12) },
		"stripes":   func(in tensors) *tensor.Tensor { return tensor.Cat(1, in[0].Narrow(1, 8, 16), in[1].Narrow(1, 12, 12)) },
		"by index":  func(in tensors) *tensor.Tensor { return in[0].Gather(1, in[1].ArgMax(1).Unsqueeze(1)).Mul(in[1]) },
		"at random": func(in tensors) *tensor.Tensor { return tensor.Call("dropout", in[0].Add(in[1]), 0.5, true)[0] },
	}
	by := dist.StridedShard
	placements := [][]dist.Placement{
		{dist.Shard(0), by(1, 3)}, {by(1, 12), dist.Shard(1)}, {by(1, 2), by(1, 4)}, {by(0, 2), by(1, 6)}, {dist.Shard(1), dist.Partial()},
	}
	onEachBackend(t, func(t *testing.T) {
		x, y := tensor.Randn(4, 24), tensor.Randn(4, 24)
		all := program{run: func(in tensors) *tensor.Tensor {
			tensor.Seed(1)
			var sums tensors
			for _, name := range []string{"product", "sum", "reshapes", "stripes", "by index", "at random"} {
				result := programs[name](in)
				weights := tensor.Arange(float64(result.NumElements())).Cos().Reshape(result.Shape()...)
				sums = append(sums, result.Mul(weights).Sum())
			}
			return tensor.Stack(0, sums...)
		}}
		alone := all.results(tensors{x.Clone(), y.Clone()})
		for i, p := range placements {
			other := placements[(i+1)%len(placements)]
			in := tensors{square().Distribute(x, p...), square().Distribute(y, other...)}
			stderrOf(t, func() { wantClose(t, fmt.Sprint(p, other), all.results(in), alone, 1e-5) })
		}
	}, "mode", "fuse")
}

func TestFlatteningAndCuttingStripesMovesNothing(t *testing.T) {
	start(t, "mode", "fuse")
	tokens := square().Distribute(tensor.Randn(4, 6, 2), dist.Shard(0), dist.Shard(1))
	fused := line(4).Distribute(tensor.Randn(2, 24), dist.StridedShard(1, 3)).RequireGrad()
	tpu.Synchronize()
	dispatch.Current().BeginCell("step")
	rows := tokens.Reshape(24, 2).Tanh()
	want(t, dist.Placements(rows), "[Shard(0) StridedShard(0, 4)]")
	want(t, dist.Placements(rows.Reshape(4, 6, 2)), "[Shard(0) Shard(1)]")
	tpu.Synchronize()
	product := fused.Narrow(1, 0, 8).Mul(fused.Narrow(1, 16, 8))
	product.BackwardWith(product.Detach())
	want(t, dist.Placements(product), "[Shard(1)]")
	tpu.Synchronize()
	want(t, collectives(), "map[]")
}

func TestUpdatesByIndexLeaveATableInItsShards(t *testing.T) {
	updates := map[string]func(table, index, rows *tensor.Tensor) *tensor.Tensor{
		"add": func(table, index, rows *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("index_add", table, 0, index, rows)[0]
		},
		"set": func(table, index, rows *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("index_copy", table, 0, index, rows)[0]
		},
		"max": func(table, index, rows *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("scatter_reduce.two", table, 0, index.Unsqueeze(1).Expand(4, 3), rows, "amax")[0]
		},
	}
	onEachBackend(t, func(t *testing.T) {
		table, index, rows := tensor.Randn(9, 3), tensor.From([]int{8, 0, 4, 3}), tensor.Randn(4, 3)
		for name, update := range updates {
			split := byBatch(line(4))
			want(t, stderrOf(t, func() {
				got := update(split(table), split(index), split(rows))
				want(t, dist.Placements(got), "[Shard(0)]")
				wantClose(t, name, got.Float64s(), update(table, index, rows).Float64s(), 0)
			}), "")
		}
	}, "mode", "fuse")
}

func TestTheGradientOfALookupIsMadeInTheTablesShards(t *testing.T) {
	const rows, width = 1 << 20, 128
	for name, lookUp := range map[string]func(table, index *tensor.Tensor) *tensor.Tensor{
		"embedding": func(table, index *tensor.Tensor) *tensor.Tensor { return tensor.Call("embedding", table, index)[0] },
		"index_select": func(table, index *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("index_select", table, 0, index)[0]
		},
	} {
		start(t, "backend", "dry", "devices", "16")
		split := byBatch(line(16))
		table := split(tensor.Zeros().Expand(rows, width)).RequireGrad()
		split(lookUp(table, split(tensor.RandInt(0, rows, 4096)))).Tanh().Sum().Backward()
		if peak, whole := profiler.HBMAfterGC().PeakBytes, int64(4*rows*width); peak > whole/4 {
			t.Errorf("%s: a device takes %d bytes, for a table of %d", name, peak, whole)
		}
	}
}

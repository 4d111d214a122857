package selfcheck

// Each op here must bear on a result. So no check sums a softmax along its own dimension, or the like.

import (
	"fmt"
	"math"

	"github.com/gotpu/gotpu/internal/backend/xla"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Checks lists them in the order to run them.
var Checks = []Check{
	{Name: "transfers of each dtype", mode: "strict", precision: "medium", compute: transfers},
	{Name: "random numbers", mode: "strict", precision: "medium", compute: uniform},
	{Name: "normal random numbers", mode: "fuse", precision: "medium", limit: 1e-4, compute: normal},
	{Name: "elementwise ops and reductions", mode: "debug", precision: "medium", limit: 1e-5, compute: elementwise},
	{Name: "NaNs in max and min", mode: "strict", precision: "medium", compute: extremes},
	{Name: "sort, gather and scatter", mode: "fuse", precision: "medium", limit: 1e-6, compute: indexing},
	{Name: "embedding, pooling and top-k", mode: "fuse", precision: "highest", limit: 1e-5, compute: rowsAndWindows},
	// At medium, a matrix unit that did not round to bf16 would differ by 1e-3 or more.
	{Name: "matmul at medium", mode: "strict", precision: "medium", limit: 2e-5, compute: product},
	{Name: "matmul at high", mode: "strict", precision: "high", limit: 1e-4, compute: product},
	{Name: "matmul at highest", mode: "strict", precision: "highest", limit: 2e-5, compute: product},
	{Name: "matmul in bf16", mode: "fuse", precision: "medium", limit: 8e-3, compute: narrowProduct},
	{Name: "convolution and its gradient", mode: "fuse", precision: "highest", limit: 2e-5, compute: convolution},
	{Name: "products by expert", mode: "fuse", precision: "highest", limit: 2e-5, compute: byExpert},
	{Name: "bounded lengths", mode: "fuse", precision: "highest", limit: 1e-5, compute: bounded},
	{Name: "a custom kernel", mode: "fuse", precision: "highest", limit: 2e-5, compute: raggedAttention},
	{Name: "Mosaic kernels", mode: "fuse", precision: "highest", limit: 1e-4, compute: attention, examine: examineKernels},
	{Name: "a compiled training step", mode: "strict", precision: "highest", limit: 1e-4, compute: training},
	{Name: "a mesh", mode: "fuse", precision: "highest", limit: 2e-5, compute: sharded, onMesh: true, examine: noteDevices},
	{Name: "a restore from the cache", mode: "fuse", precision: "highest", limit: 1e-5, compute: elementwise, restores: true, examine: examineRestore},
	{Name: "a matmul's time", mode: "strict", precision: "medium", limit: 8e-3, compute: narrowProduct, examine: timeMatMul},
}

// wave is input that owes nothing to either backend.
func wave(phase float64, shape ...int) *tensor.Tensor {
	values := make([]float32, ir.Count(shape))
	for i := range values {
		values[i] = float32(math.Sin(phase + 0.7*float64(i) + 1e-3*float64(i*i%977)))
	}
	return tensor.From(values).Reshape(shape...)
}

func list(tensors ...*tensor.Tensor) []*tensor.Tensor { return tensors }

func transfers() (parts []*tensor.Tensor) {
	for d := tensor.Bool; d <= tensor.Float8E5M2; d++ {
		parts = append(parts, tensor.Call("clone", tensor.FromAs(d, [][]float64{{0, 1, 2}, {3, 0, 96}}).T())[0])
	}
	return parts
}

func uniform() []*tensor.Tensor {
	return list(tensor.RandInt(0, 1000, 300), tensor.Rand(7, 130), tensor.Rand(7, 130))
}

func normal() []*tensor.Tensor { return list(tensor.Randn(7, 130)) }

func elementwise() []*tensor.Tensor {
	shares := wave(0, 33, 129).Mul(3).Tanh().Softmax(-1)
	return list(shares, shares.CumSum(0), shares.Sqrt().Sum(0))
}

func extremes() []*tensor.Tensor {
	nan := float32(math.NaN())
	x, y := tensor.From([][]float32{{nan, 1, 2}, {3, nan, 4}, {5, 6, nan}, {7, 9, 8}}), tensor.Arange(12.0).Reshape(4, 3)
	var results []*tensor.Tensor
	for _, op := range []string{"maximum", "minimum"} {
		results = append(results, tensor.Call(op, x, y)[0], tensor.Call(op, y, x)[0])
	}
	return append(results, tensor.Call("amax", x, []int{1})[0], tensor.Call("amin", x, []int{1})[0])
}

func indexing() []*tensor.Tensor {
	x := wave(0, 5, 300)
	values, order := x.Sort(1, true)
	return list(values, wave(1, 5, 300).Gather(1, order), x.ScatterAdd(1, order, wave(2, 5, 300)))
}

func rowsAndWindows() []*tensor.Tensor {
	table, image := wave(0, 50, 130).RequireGrad(), wave(1, 2, 3, 11, 9).RequireGrad()
	rows := tensor.Call("embedding", table, tensor.From([][]int64{{3, 49, 3}, {0, 17, 8}}))[0]
	pooled := tensor.Call("max_pool2d", image, []int{3, 3}, []int{2, 2}, []int{1, 1})[0]
	rows.Square().Sum().Add(pooled.Square().Sum()).Backward()
	return append(tensor.Call("topk", wave(2, 4, 200), 5), rows, pooled, table.Grad(), image.Grad())
}

func product() []*tensor.Tensor { return list(wave(1, 130, 200).MatMul(wave(2, 200, 70))) }

func narrowProduct() []*tensor.Tensor {
	return list(wave(1, 64, 96).Cast(tensor.BFloat16).MatMul(wave(2, 96, 32).Cast(tensor.BFloat16)))
}

func convolution() []*tensor.Tensor {
	x, w := wave(0, 2, 4, 11, 9).RequireGrad(), wave(1, 6, 2, 3, 3).RequireGrad()
	y := tensor.Call("conv2d", x, w, nil, 2, 1, 1, 2)[0]
	y.Square().Sum().Backward()
	return list(y, x.Grad(), w.Grad())
}

// byExpert has an empty group, and rows past the last group.
func byExpert() []*tensor.Tensor {
	rows, matrices := wave(0, 300, 130).RequireGrad(), wave(1, 4, 130, 70).RequireGrad()
	y := rows.GroupedMatMul(matrices, tensor.From([]int32{37, 37, 200, 290}))
	y.Mul(wave(2, 300, 70)).Sum().Backward()
	return list(y, rows.Grad(), matrices.Grad())
}

func bounded() []*tensor.Tensor {
	shares := func(n int) *tensor.Tensor { return wave(0, 3, n).Bound(1, 256).Softmax(1) }
	return list(shares(7), shares(90))
}

// raggedAttention has blocks that overhang.
func raggedAttention() []*tensor.Tensor {
	return list(nn.FlashAttention(wave(0, 2, 300, 16), wave(1, 2, 300, 16), wave(2, 2, 300, 16), true))
}

func attention() []*tensor.Tensor {
	input := func(phase float64) *tensor.Tensor { return wave(phase, 2, 512, 128).RequireGrad() }
	q, k, v := input(0), input(1), input(2)
	y := nn.FlashAttention(q, k, v, true)
	y.Mul(wave(3, 2, 512, 128)).Sum().Backward()
	return list(y, q.Grad(), k.Grad(), v.Grad())
}

// examineKernels fails if a kernel has fallen back to its plain loop, which gives the right numbers.
func examineKernels(r *Result) {
	if platform() != "tpu" {
		r.Note = "this is no TPU, so the kernels ran as plain loops"
		return
	}
	checked := xla.KernelChecks()
	if len(checked) == 0 {
		r.Problem = "no kernel was given to Mosaic"
	}
	for _, k := range checked {
		if k.Problem != "" {
			r.Problem = fmt.Sprintf("the kernel %s fell back to its plain loop: %s", k.Name, k.Problem)
			return
		}
	}
}

func training() (losses []*tensor.Tensor) {
	net := nn.Sequential{nn.NewLinear(16, 32), nn.GELU{}, nn.NewLayerNorm(32), nn.NewLinear(32, 4)}
	opt := optim.NewAdamW(nn.Parameters(net), 1e-2)
	step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		opt.ZeroGrad()
		loss := nn.MSE(net.Forward(in[0]), in[1])
		loss.Backward()
		opt.Step()
		return list(loss)
	})
	for range 5 {
		losses = append(losses, step.Call(wave(0, 24, 16), wave(1, 24, 4))[0].Detach())
	}
	return losses
}

// sharded uses every device. Its sizes are prime, so that shards are uneven.
func sharded() []*tensor.Tensor {
	columns := 2 - dist.Devices()%2
	mesh := dist.NewMesh(dist.Axis{Name: "rows", Size: dist.Devices() / columns}, dist.Axis{Name: "columns", Size: columns})
	x := mesh.Distribute(wave(0, 67, 131), dist.Shard(0), dist.Shard(1))
	w := mesh.Distribute(wave(1, 131, 37), dist.Replicate(), dist.Shard(0))
	y := x.MatMul(w).Mul(0.1).Tanh()
	return list(y, y.Sum(0), mesh.Distribute(y, dist.Shard(1), dist.Replicate()))
}

func noteDevices(r *Result) { r.Note = "on " + units.Count(dist.Devices(), "device") }

func examineRestore(r *Result) {
	c := profiler.CacheAfterCompiles()
	if len(c.Misses) > 0 {
		r.Problem = fmt.Sprintf("a second runtime made %s: %s", units.Count(c.Compiles, "compile"), c.Misses[0].Reason)
	}
}

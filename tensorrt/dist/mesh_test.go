package dist_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

type tensors = []*tensor.Tensor

// A program takes f32 tensors of some shapes.
type program struct {
	shapes [][]int
	run    func(in tensors) *tensor.Tensor
}

var programs = map[string]program{
	"broadcast": {[][]int{{5, 6}, {6}, {5, 1}}, func(in tensors) *tensor.Tensor { return in[0].Add(in[1]).Mul(in[2]).Tanh().Sub(in[0].Div(4)) }},
	"matmul":    {[][]int{{3, 5, 6}, {6, 7}}, func(in tensors) *tensor.Tensor { return in[0].MatMul(in[1]).Mul(0.5) }},
	"reduce":    {[][]int{{5, 2, 6}}, func(in tensors) *tensor.Tensor { return in[0].Sum(0).Add(in[0].Max(0)).Add(in[0].Min()).Mean(1) }},
	"softmax":   {[][]int{{4, 7}}, func(in tensors) *tensor.Tensor { return in[0].Softmax(1).CumSum(0) }},
	"views": {[][]int{{8, 6}, {4, 12}}, func(in tensors) *tensor.Tensor {
		return tensor.Cat(0, in[0].Reshape(4, 12).Add(in[1]), in[0].T().Reshape(4, 12).Narrow(0, 1, 2))
	}},
	"in place": {[][]int{{6, 5}, {5}}, func(in tensors) *tensor.Tensor {
		x := in[0].Clone()
		x.Narrow(0, 1, 3).MulInPlace(in[1])
		return x.AddInPlace(in[1])
	}},
	"embedding": {[][]int{{7, 5}}, func(in tensors) *tensor.Tensor {
		return tensor.Call("embedding", in[0], tensor.From([][]int{{6, 0, 3}, {3, 3, 1}}))[0]
	}},
	"convolution": {[][]int{{3, 4, 5, 5}, {6, 2, 3, 3}}, func(in tensors) *tensor.Tensor {
		return tensor.Call("conv2d", in[0], in[1], tensor.Kw{"groups": 2})[0]
	}},
	"grouped matmul": {[][]int{{7, 5}, {3, 5, 6}}, func(in tensors) *tensor.Tensor {
		return in[0].GroupedMatMul(in[1], tensor.From([]int{2, 2, 6}))
	}},
	"dropout": {[][]int{{6, 5}}, func(in tensors) *tensor.Tensor { return tensor.Call("dropout", in[0], 0.5, true)[0] }},
	"flash":   {[][]int{{3, 2, 4, 8}, {3, 2, 4, 8}}, func(in tensors) *tensor.Tensor { return nn.FlashAttention(in[0], in[1], in[1], true) }},
}

// scatter places x at random. A partial sum gets terms that are not 0.
func scatter(r *rand.Rand, mesh *dist.Mesh, x *tensor.Tensor) (*tensor.Tensor, []dist.Placement) {
	var placements []dist.Placement
	for range mesh.Axes() {
		placements = append(placements, append(slices.Repeat([]dist.Placement{dist.Shard(r.IntN(len(x.Shape())))}, 3), dist.Replicate(), dist.Partial())[r.IntN(5)])
	}
	placed, locals := mesh.Distribute(x, placements...), make(tensors, mesh.Size())
	for rank := range locals {
		locals[rank] = dist.Local(placed, rank)
		if size := mesh.Axes()[len(placements)-1].Size; placements[len(placements)-1] == dist.Partial() {
			locals[rank] = locals[rank].Add(float64(rank%size) - float64(size-1)/2)
		}
	}
	return mesh.FromLocal(locals, placements...), placements
}

func (p program) results(in tensors) (all []float64) {
	tensor.Seed(1)
	for _, x := range in {
		x.RequireGrad()
	}
	y := p.run(in)
	y.Mul(tensor.Arange(float64(y.NumElements())).Sin().Reshape(y.Shape()...)).Sum().Backward()
	(*dispatch.Handle)(y).Bind("y") // so that one launch makes them all
	for _, x := range in {
		all = append(all, x.Grad().Float64s()...)
	}
	return append(all, y.Float64s()...)
}

func TestAnyPlacementGivesTheUnshardedResult(t *testing.T) {
	onEachBackend(t, func(t *testing.T) {
		tries, modes, backend := 12, []string{"fuse", "strict", "debug"}, dispatch.Current().Get("backend")
		if backend == "xla" { // where each costs compiles
			tries, modes = 1, modes[:1]
		}
		r, meshes := rand.New(rand.NewPCG(1, 2)), []*dist.Mesh{square(), line(4), line(3)}
		for _, name := range slices.Sorted(maps.Keys(programs)) {
			for try := range tries {
				mesh, mode := meshes[r.IntN(len(meshes))], modes[try%len(modes)]
				start(t, "mode", mode)
				var plain, placed tensors
				what := fmt.Sprint(name, " in ", mode, " on ", mesh)
				for _, shape := range programs[name].shapes {
					x := tensor.Randn(shape...)
					sharded, placements := scatter(r, mesh, x)
					plain, placed, what = append(plain, x), append(placed, sharded), fmt.Sprint(what, " ", placements)
				}
				unsharded := programs[name].results(plain)
				if err := tpu.Set("backend", backend); err != nil {
					t.Fatal(err)
				}
				stderrOf(t, func() { wantClose(t, what, programs[name].results(placed), unsharded, 1e-5) })
			}
		}
	})
}

// The shards are those of torch.chunk, with empty ones at the end.
func TestUnevenShards(t *testing.T) {
	onEachBackend(t, func(t *testing.T) {
		mesh := line(4)
		x := mesh.Distribute(tensor.Arange(5), dist.Shard(-1)).Mul(2)
		for rank, shard := range []string{"[0 2]", "[4 6]", "[8]", "[]"} {
			want(t, dist.Local(x, rank).Int64s(), shard)
			want(t, dist.Local(x, rank).Device(), mesh.Device(rank))
		}
		want(t, x, "s64[5] [0 2 4 6 8]")
		want(t, []any{dist.MeshOf(x), dist.Placements(x), dist.MeshOf(dist.Full(x)) == nil}, "[mesh(x=4) [Shard(0)] true]")
	})
}

// collectives counts those of the last cell, by kind.
func collectives() map[string]int {
	counts := map[string]int{}
	for _, c := range profiler.MeshAfterGC().Collectives {
		counts[c.Kind] += c.Count
	}
	return counts
}

// Placements and collectives are those that DTensor has for the same ops.
func TestPropagation(t *testing.T) {
	start(t)
	mesh := line(4)
	S0, S1, R, P := dist.Shard(0), dist.Shard(1), dist.Replicate(), dist.Partial()
	matmul := func(a, b *tensor.Tensor) *tensor.Tensor { return a.MatMul(b) }
	add := func(a, b *tensor.Tensor) *tensor.Tensor { return a.Add(b) }
	moved := func(to dist.Placement) func(a, _ *tensor.Tensor) *tensor.Tensor {
		return func(a, _ *tensor.Tensor) *tensor.Tensor { return mesh.Distribute(a, to) }
	}
	for i, c := range []struct {
		a, b       dist.Placement
		op         func(a, b *tensor.Tensor) *tensor.Tensor
		result     dist.Placement
		collective string
	}{
		{S0, R, matmul, S0, ""}, {R, S1, matmul, S1, ""}, {S1, S0, matmul, P, ""},
		{S0, R, add, S0, ""}, {P, P, add, P, ""}, {S0, P, add, S0, "reduce-scatter:1"}, {S0, S1, add, S0, "all-to-all:1"},
		{P, R, func(a, _ *tensor.Tensor) *tensor.Tensor { return a.Exp() }, R, "all-reduce:1"},
		{S0, R, func(a, _ *tensor.Tensor) *tensor.Tensor { return a.Mean() }, P, ""},
		{S0, R, func(a, _ *tensor.Tensor) *tensor.Tensor { return a.T() }, S1, ""},
		{S1, R, func(a, _ *tensor.Tensor) *tensor.Tensor { return a.Reshape(8, 4, 2) }, S1, ""},
		{S1, R, func(a, _ *tensor.Tensor) *tensor.Tensor { return tensor.ZerosLike(a) }, S1, ""},
		{S1, P, func(a, b *tensor.Tensor) *tensor.Tensor { return a.CopyInPlace(b) }, S1, "reduce-scatter:1"},
		{S0, R, moved(R), R, "all-gather:1"}, {R, R, moved(S1), S1, ""}, {P, R, moved(R), R, "all-reduce:1"},
	} {
		a, b := mesh.Distribute(tensor.Ones(8, 8), c.a), mesh.Distribute(tensor.Ones(8, 8), c.b)
		dispatch.Current().BeginCell("op")
		y := c.op(a, b)
		tensor.Ones(1)
		if got := fmt.Sprint(dist.Placements(y), collectives()); got != fmt.Sprintf("[%v] map[%s]", c.result, c.collective) {
			t.Errorf("case %d: got %s", i, got)
		}
	}
}

func TestAnOpWithNoRuleGathersAndSaysSo(t *testing.T) {
	start(t)
	x := line(4).Distribute(tensor.Arange(1024.0).Neg(), dist.Shard(0))
	warning := stderrOf(t, func() {
		for range 2 {
			want(t, tensor.Call("sort", x)[0].Float64s()[:2], "[-1023 -1022]")
		}
	})
	if strings.Count(warning, "\n") != 1 || !strings.Contains(warning, `sort: it cannot work on the shards of f32[1024], so they are gathered along "x": each device receives 3.0 KiB`) {
		t.Errorf("the warning is %q", warning)
	}
}

func TestEachDeviceHasItsOwnHBM(t *testing.T) {
	start(t, "capacity", "1MiB")
	live := func() (kibibytes []int64) {
		for _, d := range profiler.MeshAfterGC().Devices {
			kibibytes = append(kibibytes, d.LiveBytes>>10)
		}
		return kibibytes
	}
	var large, far *tensor.Tensor
	tensor.OnDevice("cpu", func() { large = tensor.Ones(512, 1024) })
	wantError(t, func() { large.To("tpu:1") }, "out of HBM on tpu:1")
	sharded := line(4).Distribute(large, dist.Shard(0))
	tensor.OnDevice("tpu:2", func() { far = tensor.Ones(8, 1024) })
	want(t, live(), "[512 512 544 512]")
	wantError(t, func() { sharded.Mul(2) }, "out of HBM on tpu:2")
	wantError(t, func() { far.Add(sharded) }, "the operands are on tpu:0 and on tpu:2")
	if err := tpu.Set("devices", "2"); err == nil || !strings.Contains(err.Error(), "is on a device that would go") {
		t.Errorf("got %v", err)
	}
	far.Free()
	want(t, sharded.MulInPlace(2).Sum().Item(), "1.048576e+06")
	sharded.Free()
	want(t, live(), "[0 0 0 0]")
}

func TestAGradientCrossesDevices(t *testing.T) {
	onEachBackend(t, func(t *testing.T) {
		x := tensor.Arange(3.0).RequireGrad()
		y := x.To("tpu:3").Mul(2)
		line(4).Distribute(y.Mul(y), dist.Shard(0)).Sum().Backward()
		want(t, []any{y.Device(), x.Grad().Device(), x.Grad()}, "[tpu:3 tpu:0 f32[3] [0 8 16]]")
	})
}

func TestBadInput(t *testing.T) {
	start(t)
	mesh, x := line(2), tensor.Ones(4)
	for text, f := range map[string]func(){
		"needs 8 devices, and there are 4; ask for more with %devices 8": func() { line(8) },
		`axis "x" cannot have 0 devices`:                                 func() { line(0) },
		"needs a name of its own":                                        func() { dist.NewMesh(dist.Axis{Name: "x", Size: 1}, dist.Axis{Name: "x", Size: 2}) },
		"from 1 to 6 axes":                                               func() { dist.NewMesh() },
		"dimension 1 is out of range for f32[4]":                         func() { mesh.Distribute(x, dist.Shard(1)) },
		"takes one placement for each axis":                              func() { mesh.Distribute(x, dist.Shard(0), dist.Shard(0)) },
		"the mesh is nil":                                                func() { (*dist.Mesh)(nil).Distribute(x) },
		"the tensor is nil":                                              func() { mesh.Distribute(nil) },
		"cannot be a partial sum":                                        func() { mesh.Distribute(x.Gt(0), dist.Partial()) },
		"is not on a mesh":                                               func() { dist.Local(x, 0) },
		"has no rank 2":                                                  func() { dist.Local(mesh.Distribute(x), 2) },
		"needs 2 tensors, and was given 1":                               func() { mesh.FromLocal(tensors{x}) },
		"rank 0 has f32[1], where its shard of f32[5] would be f32[3]":   func() { mesh.FromLocal(tensors{tensor.Ones(1), x}, dist.Shard(0)) },
		"on the meshes x=2 and x=4":                                      func() { mesh.Distribute(x).Add(line(4).Distribute(x)) },
		`choose "tpu:0" to "tpu:3"`:                                      func() { x.To("tpu:4") },
		`has no axis "y"`:                                                func() { mesh.DDP(nn.NewLinear(2, 2), "y") },
		"has no tensors":                                                 func() { mesh.FSDP(nn.ReLU{}, "x") },
		`"wieght" matches none`:                                          func() { mesh.TensorParallel(nn.NewLinear(2, 2), "x", dist.Plan{"wieght": dist.Shard(0)}) },
	} {
		wantError(t, f, text)
	}
	for value, text := range map[string]string{"0": "is not a number of devices", "four": "is not a number of devices", "65": `"dry" models any number`} {
		if err := tpu.Set("devices", value); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: got %v", value, err)
		}
	}
}

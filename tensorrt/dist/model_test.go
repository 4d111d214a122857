package dist_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

const steps = 8

func smallTransformer() nn.Sequential {
	tensor.Seed(1)
	return nn.Sequential{nn.NewEmbedding(11, 16), nn.NewTransformerBlock(16, 4, 32), &nn.Dropout{P: 0.1}, nn.NewLinear(16, 11)}
}

func batch(step int) (tokens, labels *tensor.Tensor) {
	tokens = tensor.Call("remainder.Scalar", tensor.Arange(40).Mul(step+3), 11)[0].Reshape(8, 5)
	return tokens, tensor.Call("remainder.Scalar", tokens.Add(1), 11)[0]
}

func lossOf(scores, labels *tensor.Tensor) *tensor.Tensor {
	return nn.CrossEntropy(scores.Reshape(-1, 11), labels.Reshape(-1))
}

// A strategy spreads a model, and returns what places its batches.
type strategy func(net nn.Module) (place func(*tensor.Tensor) *tensor.Tensor)

func alone(nn.Module) func(*tensor.Tensor) *tensor.Tensor { return (*tensor.Tensor).Clone }

func byBatch(mesh *dist.Mesh) func(*tensor.Tensor) *tensor.Tensor {
	return func(x *tensor.Tensor) *tensor.Tensor { return mesh.Distribute(x, dist.Shard(0)) }
}

var strategies = map[string]strategy{
	"DDP": func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		line(4).DDP(net, "x")
		return byBatch(line(4))
	},
	"FSDP": func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		line(4).FSDP(net, "x")
		return byBatch(line(4))
	},
	"tensor parallel": func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		line(4).TensorParallel(net, "x", nil)
		return alone(net)
	},
	"both": func(net nn.Module) func(*tensor.Tensor) *tensor.Tensor {
		square().TensorParallel(net, "y", nil)
		square().FSDP(net, "x")
		return byBatch(square())
	},
}

type training struct {
	net   nn.Sequential
	opt   *optim.Adam
	place func(*tensor.Tensor) *tensor.Tensor
	step  func(in tensors) tensors
}

func newTraining(net nn.Sequential, spread strategy, compiled bool) *training {
	x := &training{net: net, place: spread(net), opt: optim.NewAdamW(nn.Parameters(net), 0.01)}
	x.opt.Eps = 1e-4 // or Adam would make steps of the rounding errors of the key's bias, which has no true gradient
	x.step = func(in tensors) tensors {
		x.opt.ZeroGrad()
		loss := lossOf(net.Forward(in[0]), in[1])
		loss.Backward()
		optim.ClipNorm(nn.Parameters(net), 0.5)
		x.opt.Step()
		return tensors{loss}
	}
	if f := tensor.Compile(x.step); compiled {
		x.step = func(in tensors) tensors { return f.Call(in...) }
	}
	return x
}

func (x *training) losses(from, to int) (curve []float64) {
	for step := from; step < to; step++ {
		tensor.Scope(func() {
			tensor.Seed(step)
			tokens, labels := batch(step)
			curve = append(curve, x.step(tensors{x.place(tokens), x.place(labels)})[0].Item())
		})
	}
	return curve
}

func perceptron() nn.Sequential {
	tensor.Seed(1)
	return nn.Sequential{&nn.Embedding{Weight: tensor.Randn(11, 16)}, nn.NewLinear(16, 32), nn.ReLU{}, &nn.Linear{Weight: tensor.Randn(11, 32).Div(8).RequireGrad()}}
}

func TestEachStrategyFollowsOneDevice(t *testing.T) {
	for _, c := range []struct {
		backend, mode string
		compiled      bool
		model         func() nn.Sequential
	}{
		{"emulated", "strict", false, smallTransformer}, {"emulated", "fuse", true, smallTransformer},
		{backends[len(backends)-1], "fuse", true, perceptron}, // XLA takes long to compile a transformer
	} {
		start(t)
		single := newTraining(c.model(), alone, false).losses(0, steps)
		if single[steps-1] > 0.8*single[0] {
			t.Fatalf("it does not learn: %v", single)
		}
		for name, spread := range strategies {
			t.Run(fmt.Sprint(name, " ", c.mode, " ", c.backend), func(t *testing.T) {
				start(t, "mode", c.mode)
				x := newTraining(c.model(), spread, c.compiled)
				if err := tpu.Set("backend", c.backend); err != nil { // after the first weights, which are not worth XLA's time
					t.Fatal(err)
				}
				want(t, stderrOf(t, func() { wantClose(t, "losses", x.losses(0, steps), single, 1e-5) }), "")
			})
		}
	}
}

func TestAnExportedProgramUnderEachStrategy(t *testing.T) {
	curve := func(spread strategy) (losses []float64) {
		start(t, "mode", "fuse")
		program, err := model.LoadExported("../../notebooks/digits.pt2")
		if err != nil {
			t.Fatal(err)
		}
		pixels, labels := tensor.Rand(8, 64).Mul(16), tensor.Arange(8)
		pixels = spread(program)(pixels)
		for opt := optim.NewSGD(nn.Parameters(program), 1e-3); len(losses) < 3; opt.ZeroGrad() {
			loss := nn.CrossEntropy(program.Call(pixels)[0], labels)
			loss.Backward()
			opt.Step()
			losses = append(losses, loss.Item())
		}
		if sharded := len(profiler.MeshAfterGC().Collectives) > 0; sharded != (dist.MeshOf(nn.Parameters(program)[0]) != nil) {
			t.Errorf("collectives ran: %v", sharded)
		}
		return losses
	}
	single := curve(alone)
	for name, spread := range strategies {
		stderrOf(t, func() { wantClose(t, name, curve(spread), single, 1e-5) })
	}
}

func wide() nn.Sequential {
	return nn.Sequential{nn.NewEmbedding(512, 512), nn.NewLinear(512, 2048), nn.GELU{}, nn.NewLinear(2048, 512), nn.NewLinear(512, 11)}
}

func TestFSDPHoldsAQuarter(t *testing.T) {
	for _, backend := range append([]string{"dry"}, backends...) {
		live := map[string][]profiler.DeviceHBM{}
		for name, spread := range map[string]strategy{"alone": alone, "FSDP": strategies["FSDP"]} {
			start(t, "backend", backend, "mode", "fuse", "precision", "medium")
			x := newTraining(wide(), spread, false)
			tensor.Scope(func() {
				tokens, labels := batch(0)
				x.step(tensors{x.place(tokens), x.place(labels)})
				x.opt.ZeroGrad()
			})
			live[name] = profiler.MeshAfterGC().Devices
			x.opt.ZeroGrad() // which keeps it all alive until here
		}
		for _, d := range live["FSDP"] {
			if share := float64(d.LiveBytes) / float64(live["alone"][0].LiveBytes); share < 0.25 || share > 0.26 {
				t.Errorf("%s: %s holds %.3f", backend, d.Name, share)
			}
		}
	}
}

// The counts are those of PyTorch's FSDP that reshards after forward, of DDP without buckets, and of Megatron-LM.
func TestCollectivesOfAStep(t *testing.T) {
	for name, counts := range map[string]string{
		"DDP": "map[all-reduce:2]", "FSDP": "map[all-gather:4 reduce-scatter:2]", "tensor parallel": "map[all-reduce:2]",
	} {
		start(t, "mode", "fuse")
		net := nn.Sequential{&nn.Linear{Weight: tensor.Randn(32, 8).RequireGrad()}, nn.ReLU{}, &nn.Linear{Weight: tensor.Randn(8, 32).RequireGrad()}}
		x := strategies[name](net)(tensor.Randn(4, 8)).RequireGrad()
		_ = dispatch.Current().EndCell()
		dispatch.Current().BeginCell("step")
		net.Forward(x).Tanh().Sum().Backward()
		_ = dispatch.Current().EndCell()
		want(t, collectives(), counts)
	}
}

func TestAWeightThatScalesIsGatheredBeforeItIsBroadcast(t *testing.T) {
	start(t, "mode", "fuse")
	mesh, scale := line(4), tensors{tensor.Ones(64).Cast(tensor.BFloat16)}
	mesh.FSDP(scale, "x")
	x := mesh.Distribute(tensor.Ones(4, 8, 64).Cast(tensor.BFloat16), dist.Shard(0))
	tpu.Synchronize()
	dispatch.Current().BeginCell("step")
	want(t, scale[0].Mul(x).Float64s()[100], "1")
	want(t, collectives(), "map[all-gather:1]")
}

func TestWhatAStateDictLeavesOutFollowsAModelFromTheHost(t *testing.T) {
	start(t, "mode", "fuse")
	var net struct {
		Weight *tensor.Tensor
		Table  *tensor.Tensor `nn:"-"`
	}
	tensor.OnDevice("cpu", func() { net.Weight, net.Table = tensor.Ones(8), tensor.Ones(8) })
	line(4).FSDP(&net, "x")
	want(t, net.Weight.Mul(net.Table).Sum().Item(), "8")
}

func TestAModelThatFitsOnlyFour(t *testing.T) {
	start(t, "mode", "fuse", "capacity", "24MiB")
	wantError(t, func() { newTraining(wide(), alone, false).losses(0, 1) }, "out of HBM on tpu:0")
	start(t, "mode", "fuse", "capacity", "24MiB")
	var net nn.Sequential
	tensor.OnDevice("cpu", func() { net = wide() })
	if curve := newTraining(net, strategies["FSDP"], false).losses(0, 3); !(curve[0] > 0) {
		t.Errorf("the losses are %v", curve)
	}
}

func TestACheckpointLoadsOnAnotherMesh(t *testing.T) {
	start(t, "mode", "fuse")
	single, folder := newTraining(smallTransformer(), alone, false).losses(0, steps), t.TempDir()
	first, second := newTraining(smallTransformer(), strategies["FSDP"], false), newTraining(smallTransformer(), strategies["both"], false)
	first.losses(0, steps/2)
	through := func(name string, state map[string]*tensor.Tensor) map[string]*tensor.Tensor {
		err := checkpoint.Save(filepath.Join(folder, name), state)
		if err == nil {
			tensor.OnDevice("cpu", func() { state, err = checkpoint.Load(filepath.Join(folder, name)) })
		}
		if err != nil {
			t.Fatal(err)
		}
		return state
	}
	want(t, nn.LoadStateDict(second.net, through("model.safetensors", nn.StateDict(first.net))), "<nil>")
	want(t, second.opt.LoadStateDict(through("optimiser.safetensors", first.opt.StateDict())), "<nil>")
	for name, x := range second.opt.StateDict() {
		if len(x.Shape()) > 0 && dist.MeshOf(x) == nil {
			t.Errorf("%s is on no mesh", name)
		}
	}
	want(t, dist.Placements(nn.StateDict(second.net)["1.linear1.weight"]), "[Shard(1) Shard(0)]")
	wantClose(t, "losses", second.losses(steps/2, steps), single[steps/2:], 1e-5)
}

func TestManyDevicesCostNoMoreThanFew(t *testing.T) {
	kernels := map[int]int{}
	for _, size := range []int{128, 16384} {
		start(t, "backend", "dry", "chip", "v7x", "mode", "fuse", "devices", fmt.Sprint(size))
		mesh, net := line(size), wide()
		mesh.FSDP(net, "x")
		var tokens *tensor.Tensor
		tensor.OnDevice("cpu", func() { tokens = tensor.Zeros(size, 64).Cast(tensor.Int64) })
		dispatch.Current().BeginCell("step")
		tokens = mesh.Distribute(tokens, dist.Shard(0))
		lossOf(net.Forward(tokens), tokens).Backward()
		tpu.Synchronize()
		kernels[size] = profiler.GraphAfterCompiles().Kernels
		if profiler.HBMAfterGC().PeakBytes > 16<<20 {
			t.Errorf("one of %d devices takes %d bytes", size, profiler.HBMAfterGC().PeakBytes)
		}
	}
	want(t, kernels[16384], fmt.Sprint(kernels[128]))
}

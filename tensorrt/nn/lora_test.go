package nn_test

// test/test_lora.py compares adapters with PEFT's. These tests are of what PEFT cannot judge.

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func ExampleAttachLoRA() {
	net := nn.Sequential{nn.NewLinear(64, 32), nn.ReLU{}, nn.NewLinear(32, 10)}
	nn.AttachLoRA(net, nn.LoRAOptions{Rank: 4, Targets: []string{"0"}})
	for _, p := range nn.Parameters(net) {
		fmt.Println(p.Shape())
	}
	// Output:
	// [4 64]
	// [32 4]
}

// A tunable has its layers in unexported fields of several kinds, and a tied head.
type tunable struct {
	embed *nn.Embedding
	up    *nn.Linear
	down  nn.Linear
	head  nn.Module `nn:"lm_head"`
}

func newTunable() *tunable {
	tensor.Seed(1)
	n := &tunable{embed: nn.NewEmbedding(12, 8), up: nn.NewLinear(8, 16)}
	n.down = nn.Linear{Weight: nn.NewParameter(nn.FanInUniform(16), 16, 8), Transposed: true}
	n.head = &nn.Linear{Weight: n.embed.Weight}
	return n
}

func (n *tunable) Forward(x *tensor.Tensor) *tensor.Tensor {
	return tensor.Pipe(x, n.embed.Forward, n.up.Forward, (*tensor.Tensor).Tanh, n.down.Forward, n.head.Forward)
}

func tunableTokens() *tensor.Tensor { return tensor.Arange(8) }

// tune returns the loss of each of some steps. It gives around the function that makes one.
func tune(net nn.Module, tokens *tensor.Tensor, around func(step func([]*tensor.Tensor) []*tensor.Tensor) func(...*tensor.Tensor) []*tensor.Tensor) (losses []float64) {
	opt := optim.NewAdamW(nn.Parameters(net), 0.02)
	body := func(in []*tensor.Tensor) []*tensor.Tensor {
		opt.ZeroGrad()
		loss := nn.CrossEntropy(net.Forward(in[0]).Cast(tensor.Float32), in[0].Add(3))
		loss.Backward()
		opt.Step()
		return []*tensor.Tensor{loss}
	}
	call := func(in ...*tensor.Tensor) []*tensor.Tensor { return body(in) }
	if around != nil {
		call = around(body)
	}
	for range 6 {
		losses = append(losses, call(tokens)[0].Item())
	}
	return losses
}

func describeState(net any) string {
	var lines []string
	for path, p := range nn.NamedParameters(net) {
		lines = append(lines, fmt.Sprint(path, p.RequiresGrad(), p.Float32s()))
	}
	return strings.Join(lines, "\n")
}

func wantNear(t *testing.T, got, want *tensor.Tensor, tolerance float64) {
	t.Helper()
	if worst := got.Sub(want).Abs().Max().Item(); !(worst <= tolerance) {
		t.Errorf("they differ by %v:\n%v\n%v", worst, got, want)
	}
}

func TestAnAdapterTrainsAndIsRemovedWithoutATrace(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		net := newTunable()
		net.up.Bias.Freeze()
		before, first := describeState(net), net.Forward(tunableTokens())
		dispatchtest.Want(t, nn.AttachLoRA(net, nn.LoRAOptions{Rank: 2, Ranks: map[string]int{"d*": 3}, TrainFully: []string{"lm_head"}}), "2")
		wantNear(t, net.Forward(tunableTokens()), first, 0)
		dispatchtest.Want(t, slices.Sorted(maps.Keys(nn.LoRAState(net))),
			"[down.lora_A.weight down.lora_B.weight lm_head.weight up.lora_A.weight up.lora_B.weight]")
		dispatchtest.Want(t, []any{len(nn.Parameters(net)), net.down.LoRA.A.Shape(), net.down.LoRA.B.Shape()}, "[5 [3 16] [8 3]]")
		if losses := tune(net, tunableTokens(), nil); losses[5] > 0.9*losses[0] {
			t.Errorf("the losses are %v", losses)
		}
		nn.RemoveLoRA(net)
		dispatchtest.Want(t, describeState(net), before)
	})
}

func TestMergingKeepsTheResultsAndUntiesTheHead(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		for _, quantized := range []bool{false, true} {
			net := newTunable()
			if quantized {
				nn.Quantize(net, tensor.Int8)
			}
			embedding := net.embed.Weight.Detach().Clone()
			nn.AttachLoRA(net, nn.LoRAOptions{Rank: 4, Alpha: 3, RankStabilized: true, Targets: []string{"*"}})
			tune(net, tunableTokens(), nil)
			tuned := net.Forward(tunableTokens())
			nn.MergeLoRA(net)
			wantNear(t, net.Forward(tunableTokens()), tuned, 1e-5)
			wantNear(t, net.embed.Weight, embedding, 0)
			dispatchtest.Want(t, len(nn.Parameters(net)), "5")
			dispatchtest.WantError(t, func() { nn.MergeLoRA(net) }, "the model has no adapter")
		}
	}, "precision", "highest")
}

func TestTuningIsTheSameCompiledCheckpointedAndOnAMesh(t *testing.T) {
	dispatchtest.Bind(t, "mode", "fuse", "devices", "2", "precision", "highest")
	mesh := dist.NewMesh(dist.Axis{Name: "data", Size: 2})
	attach := func(net any) { nn.AttachLoRA(net, nn.LoRAOptions{Rank: 4, Dropout: 0.25}) }
	adapted := func() *tunable {
		net := newTunable()
		attach(net)
		return net
	}
	want := tensor.From(tune(adapted(), tunableTokens(), nil))
	compile := func(step func([]*tensor.Tensor) []*tensor.Tensor) func(...*tensor.Tensor) []*tensor.Tensor {
		return tensor.Compile(step).Call
	}
	wantNear(t, tensor.From(tune(adapted(), tunableTokens(), compile)), want, 0)
	wantNear(t, tensor.From(tune(nn.Checkpointed{Module: adapted()}, tunableTokens(), nil)), want, 0)

	net := adapted()
	mesh.FSDP(net, "data")
	wantNear(t, tensor.From(tune(net, mesh.Distribute(tunableTokens(), dist.Shard(0)), nil)), want, 1e-5)
	net = newTunable()
	mesh.FSDP(net, "data")
	attach(net)
	wantNear(t, tensor.From(tune(net, mesh.Distribute(tunableTokens(), dist.Shard(0)), nil)), want, 1e-5)
	tuned := func() (y *tensor.Tensor) {
		nn.Eval(net)
		return dist.Full(net.Forward(tunableTokens()))
	}
	before, placements := tuned(), fmt.Sprint(dist.Placements(net.up.Weight))
	nn.MergeLoRA(net)
	wantNear(t, tuned(), before, 1e-5)
	dispatchtest.Want(t, dist.Placements(net.up.Weight), placements)
}

func TestMergingDoesNotRoundTheAdapter(t *testing.T) {
	dispatchtest.Bind(t)
	layer := &nn.Linear{Weight: tensor.Zeros(1, 1)}
	// A BFloat16 has no room for the 1 in 257.
	layer.LoRA = &nn.LoRA{A: tensor.Full(257.0, 1, 1), B: tensor.Full(257.0, 1, 1), Alpha: 1}
	tensor.Autocast(tensor.BFloat16, func() { nn.MergeLoRA(layer) })
	dispatchtest.Want(t, layer.Weight.Item(), "66049")
}

func TestACompiledFunctionSeesEachChangeOfTheLayers(t *testing.T) {
	dispatchtest.Bind(t, "mode", "fuse")
	net := newTunable()
	compiled := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{net.Forward(in[0])} })
	for _, change := range []func(){
		func() {},
		func() { nn.Quantize(net, tensor.Float8E4M3FN) },
		func() { nn.AttachLoRA(net, nn.LoRAOptions{}); nn.Initialize(net.up.LoRA.B, nn.Normal(0, 1)) },
		func() { net.up.LoRA.Alpha = 1 },
		func() { nn.Cast(net, tensor.BFloat16) },
		func() { nn.MergeLoRA(net) },
	} {
		change()
		for range 3 {
			wantNear(t, compiled.Call(tunableTokens())[0], net.Forward(tunableTokens()), 0)
		}
	}
}

func TestAttachingFailsWithoutChangingAnything(t *testing.T) {
	dispatchtest.Bind(t)
	net := newTunable()
	before := describeState(net)
	for want, options := range map[string]nn.LoRAOptions{
		`"dwon" matches none of the linear layers, which are "up", "down", "lm_head"; did you mean`: {Targets: []string{"up", "dwon"}},
		`"p" matches none`:                    {Targets: []string{"p"}},
		`none of the linear layers is chosen`: {Match: func(string) bool { return false }},
		`none of the adapted layers`:          {Targets: []string{"up"}, Ranks: map[string]int{"down": 2}},
		`none of the modules with tensors`:    {TrainFully: []string{"classifier"}},
		`TrainFully takes every layer`:        {TrainFully: []string{"up", "down"}},
		`a rank must be from 1 to 65536`:      {Rank: -1},
		`the dropout must be from 0 to 1`:     {Dropout: 2},
		`missing "up.lora_B.weight"`:          {Targets: []string{"up"}, State: map[string]*tensor.Tensor{"up.lora_A.weight": tensor.Ones(8, 8)}},
		`"up.lora_A.weight" is [1] and not `:  {State: map[string]*tensor.Tensor{"up.lora_A.weight": tensor.Ones(1)}},
	} {
		dispatchtest.WantError(t, func() { nn.AttachLoRA(net, options) }, want)
		dispatchtest.Want(t, describeState(net), before)
	}
	dispatchtest.WantError(t, func() { nn.AttachLoRA(*net, nn.LoRAOptions{}) }, `"down" is held by value`)
	dispatchtest.WantError(t, func() { nn.AttachLoRA(nn.ReLU{}, nn.LoRAOptions{}) }, "has no nn.Linear")
	nn.AttachLoRA(net, nn.LoRAOptions{})
	dispatchtest.WantError(t, func() { nn.AttachLoRA(net, nn.LoRAOptions{}) }, `"up" already has an adapter`)
}

func liveBytes() int64 {
	dispatch.Synchronize()
	return dispatch.StateAfterGC(snapshot.Query{}).LiveBytes
}

func TestQuantizingShrinksHBM(t *testing.T) {
	const size = 1024
	for _, settings := range [][]string{{"mode", "strict"}, {"mode", "fuse"}, {"backend", "dry"}} {
		t.Run(fmt.Sprint(settings), func(t *testing.T) {
			dispatchtest.Bind(t, settings...)
			net := nn.Sequential{nn.NewLinear(size, size), &nn.Linear{Weight: nn.NewParameter(nn.Normal(0, 1), size, size), Transposed: true}}
			before := liveBytes()
			dispatchtest.Want(t, nn.Quantize(net, tensor.Int8), "2")
			// Each weight has a byte for each element and a scale for each output, and one has a bias.
			dispatchtest.Want(t, []int64{before, liveBytes()}, fmt.Sprint([]int{8*size*size + 4*size, 2*size*size + 12*size}))
			dispatchtest.Want(t, nn.Quantize(net, tensor.Int8), "0")
			dispatchtest.Want(t, nn.Unfreeze(net, func(string) bool { return true }), "0")
		})
	}
}

func TestAQuantizedModelIsMovedAndLoaded(t *testing.T) {
	dispatchtest.Bind(t, "devices", "2")
	net, other := newTunable(), newTunable()
	nn.Initialize(other.up.Weight, nn.Constant(0))
	dispatchtest.WantError(t, func() { nn.Quantize(net, tensor.Int16) }, "not to s16")
	dispatchtest.WantError(t, func() { nn.Quantize(net, tensor.Int8, "lm_head") }, "is tied to another layer's")
	nn.Quantize(net, tensor.Int8)
	dispatchtest.WantError(t, func() { panic(nn.LoadStateDict(net, nn.StateDict(other))) }, "is quantised in the model and not in the state")
	nn.Quantize(other, tensor.Float8E4M3FN)
	dispatchtest.Want(t, other.up.Weight.Abs().Max().Item(), "0")
	nn.To(other, "tpu:1")
	dispatchtest.Want(t, nn.LoadStateDict(other, nn.StateDict(net)), "<nil>")
	dispatchtest.Want(t, other.up.Weight.Device(), "tpu:1")
	wantNear(t, other.Forward(tunableTokens().To("tpu:1")).To("tpu:0"), net.Forward(tunableTokens()), 0)
}

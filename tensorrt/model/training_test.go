package model_test

// test/test_frugal.py holds the loss and the 8-bit products to PyTorch. Here each way of saving memory
// is held to plain training, and the dry backend shows what it saves.

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// A recipe is one way to train.
type recipe struct {
	policy                          tensor.Policy
	chunks                          int
	flash, compiled, spread, narrow bool
	wideLogits                      bool
	autocast                        tensor.DType
}

var (
	savingAll     = tensor.Policy{Save: transformer.CheckpointNames()}
	offloadingAll = tensor.Policy{Offload: transformer.CheckpointNames()}
	mixedPolicy   = tensor.Policy{Save: []string{"q", "attention", "mlp-out"}, Offload: []string{"input", "k", "out"}}
)

// trainer returns a function that takes a step, and returns its loss.
func (r recipe) trainer(m *model.LanguageModel, ids *tensor.Tensor) func() *tensor.Tensor {
	m.CheckpointPolicy, m.LossChunks, m.FlashAttention = r.policy, r.chunks, r.flash
	m.NarrowActivations, m.WideLogits = r.narrow, r.wideLogits
	if r.spread {
		mesh := dist.NewMesh(dist.Axis{Name: "fsdp", Size: 2}, dist.Axis{Name: "tp", Size: 2})
		mesh.TensorParallel(m, "tp", nil)
		mesh.FSDP(m, "fsdp")
		ids = mesh.Distribute(ids, dist.Shard(0), dist.Replicate())
	}
	opt := optim.NewSGD(nn.Parameters(m), 0.1) // whose steps, unlike Adam's, show a gradient of the wrong size
	opt.Momentum = 0.9
	step := func(in []*tensor.Tensor) []*tensor.Tensor {
		var loss *tensor.Tensor
		tensor.Autocast(cmp.Or(r.autocast, tensor.Float32), func() { loss = m.Loss(in[0], in[0]) })
		loss.Backward()
		opt.Step()
		opt.ZeroGrad()
		return []*tensor.Tensor{loss}
	}
	if r.compiled {
		compiled := tensor.Compile(step)
		return func() *tensor.Tensor { return compiled.Call(ids)[0] }
	}
	return func() *tensor.Tensor { return step([]*tensor.Tensor{ids})[0] }
}

func (r recipe) losses(t *testing.T, family string, settings ...string) (losses []float64) {
	newRuntime(t, append([]string{"devices", "4", "mode", "fuse"}, settings...)...)
	tensor.Seed(1)
	m := randomModel(t, strings.Replace(tinyConfigs[family], `"initializer_range": 0.3`, `"initializer_range": 0.1`, 1))
	nn.Train(m)
	step := r.trainer(m, tensor.Arange(48).Mul(37).Remainder(300).Reshape(4, 12))
	for range 4 {
		losses = append(losses, step().Item())
	}
	return losses
}

func wantLosses(t *testing.T, got, want []float64, tolerance float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= tolerance*b }) || want[3] > 0.9*want[0] {
		t.Errorf("the losses are %v, and plain training's %v", got, want)
	}
}

func TestPoliciesAndChunksFollowPlainTraining(t *testing.T) {
	for _, c := range []struct {
		family, mode string
		recipe
	}{
		{family: "llama", mode: "strict", recipe: recipe{policy: savingAll, flash: true, chunks: 3}},
		{family: "llama", mode: "debug", recipe: recipe{policy: offloadingAll, chunks: 5}},
		{family: "llama", mode: "fuse", recipe: recipe{policy: mixedPolicy, flash: true, chunks: 16}},
		{family: "llama", mode: "fuse", recipe: recipe{policy: offloadingAll, flash: true, chunks: 2, compiled: true}},
		{family: "llama", mode: "fuse", recipe: recipe{policy: mixedPolicy, flash: true, chunks: 4, spread: true}},
		{family: "llama", mode: "strict", recipe: recipe{policy: offloadingAll, spread: true}},
		{family: "gpt2", mode: "fuse", recipe: recipe{policy: offloadingAll, chunks: 2}}, // which drops out
		{family: "phi3", mode: "fuse", recipe: recipe{policy: savingAll}},
		{family: "gemma2", mode: "fuse", recipe: recipe{policy: mixedPolicy, chunks: 2}},
		{family: "gemma2", mode: "fuse", recipe: recipe{policy: savingAll, compiled: true}}, // which caps its scores
		{family: "gpt_oss", mode: "fuse", recipe: recipe{policy: mixedPolicy, flash: true, chunks: 2}},
		{family: "deepseek_v3", mode: "fuse", recipe: recipe{policy: offloadingAll, flash: true}},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			wantLosses(t, c.losses(t, c.family, "mode", c.mode), recipe{}.losses(t, c.family), 1e-4)
		})
	}
}

func TestNarrowProductsFollowPlainTraining(t *testing.T) {
	for _, family := range []string{"llama", "mixtral", "gpt2"} {
		plain := recipe{}.losses(t, family)
		for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Float8E4M3FN, tensor.Int8} {
			t.Run(fmt.Sprint(family, " ", dtype), func(t *testing.T) {
				alone := recipe{autocast: dtype, flash: family != "gpt2"}.losses(t, family)
				wantLosses(t, alone, plain, 0.02)
				wantLosses(t, recipe{autocast: dtype, flash: family != "gpt2", policy: mixedPolicy, chunks: 2, spread: true, narrow: true}.losses(t, family), alone, 0.02)
			})
		}
	}
}

// A plan is what the dry backend makes of one step.
type plan struct {
	// peak is the most HBM in use, beyond what stays after the step.
	peak int64
	// kernels counts them by kind, products the matmuls by their operands' dtype, and sent the bytes that are offloaded.
	kernels  map[string]int
	products map[ir.DType]int
	sent     int64
}

const (
	plannedLayers, plannedTokens, plannedSize = 8, 8192, 256
	// activation is the bytes of one vector for each token.
	activation = 2 * plannedTokens * plannedSize
)

func (r recipe) plan(t *testing.T, mode string, vocabulary int) plan {
	newRuntime(t, "backend", "dry", "mode", mode, "precision", "medium", "devices", "4")
	m := randomModel(t, fmt.Sprintf(`{"model_type": "llama", "vocab_size": %d, "hidden_size": %d, "intermediate_size": 512,
		"num_hidden_layers": %d, "num_attention_heads": 2, "max_position_embeddings": 1024}`, vocabulary, plannedSize, plannedLayers))
	nn.Train(m)
	nn.Cast(m, tensor.BFloat16)
	rt, step := dispatch.Current(), r.trainer(m, tensor.Full(1, plannedTokens/1024, 1024))
	for range 3 { // by the last, the optimiser has its state, and the runtime knows what to keep
		rt.BeginCell("step")
		step().Free()
		if err := rt.EndCell(); err != nil {
			t.Fatal(err)
		}
	}
	hbm := profiler.HBMAfterGC()
	runtime.KeepAlive(step)
	p := plan{peak: hbm.PeakBytes - hbm.LiveBytes, kernels: map[string]int{}, products: map[ir.DType]int{}}
	for _, tally := range dispatch.LogAfterCompiles(0, 0).Tallies {
		x := tally.Executable
		for k, kernel := range x.Kernels {
			p.kernels[kernel.Kind()] += tally.Count
			switch kernel.Kind() {
			case "matmul":
				p.products[x.Buffers[kernel.Stages[0].Loads[0].Buffer].DType] += tally.Count
			case "offload":
				p.sent += int64(tally.Count) * x.Buffers[x.Result(k)].Bytes()
			}
		}
	}
	return p
}

func TestWhatAPolicyKeepsIsNotRecomputed(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		plain := recipe{flash: true}.plan(t, mode, 256)
		for _, c := range []struct {
			save []string
			// These count a block's second runs.
			matmuls, attentions int
		}{
			{save: []string{"input"}, matmuls: 6, attentions: 1},
			{save: []string{"attention"}, matmuls: 6},
			{save: []string{"q", "k", "v"}, matmuls: 3, attentions: 1},
			{save: []string{"out", "mlp-in"}, matmuls: 3, attentions: 1},
			{save: transformer.CheckpointNames()},
		} {
			for _, policy := range []tensor.Policy{{Save: c.save}, {Offload: c.save}} {
				p := recipe{flash: true, policy: policy}.plan(t, mode, 256)
				got := []int{p.kernels["matmul"] - plain.kernels["matmul"], p.kernels["custom"] - plain.kernels["custom"]}
				if want := []int{plannedLayers * c.matmuls, plannedLayers * c.attentions}; !slices.Equal(got, want) {
					t.Errorf("in %s, %+v adds %v matmuls and attention kernels, not %v", mode, policy, got, want)
				}
			}
		}
	}
}

func TestKeptAttentionWeightsTakeTwoBytesEachAndSpareTheScores(t *testing.T) {
	const weights = plannedLayers * 2 * plannedTokens * 1024 // of 2 heads
	names := []string{"q", "k", "v", "attention"}
	without := recipe{policy: tensor.Policy{Save: names}}.plan(t, "fuse", 256)
	with := recipe{policy: tensor.Policy{Save: append(names, "softmax")}}.plan(t, "fuse", 256)
	if each := float64(with.peak-without.peak) / weights; each < 1.5 || each > 2.2 {
		t.Errorf("each weight adds %.2f bytes", each)
	}
	if spared := without.kernels["matmul"] - with.kernels["matmul"]; spared != plannedLayers {
		t.Errorf("it spares %d matmuls", spared)
	}
}

func TestKeptAttentionWeightsChangeNoLossUnderAutocast(t *testing.T) {
	r := recipe{autocast: tensor.BFloat16}
	plain := r.losses(t, "llama", "precision", "medium")
	r.policy = savingAll
	wantLosses(t, r.losses(t, "llama", "precision", "medium"), plain, 1e-4)
}

func TestWideLogitsTakeMoreRoomAndGiveTheSameLosses(t *testing.T) {
	const vocabulary = 128 << 10
	for _, chunks := range []int{1, 4} {
		wide := recipe{flash: true, chunks: chunks, wideLogits: true}
		if each := float64(wide.plan(t, "fuse", vocabulary).peak) / plannedTokens / vocabulary; each < 4/float64(chunks) {
			t.Errorf("with %d chunks, the step holds only %.2f bytes for each logit", chunks, each)
		}
		wide.autocast = tensor.BFloat16
		narrow := wide
		narrow.wideLogits = false
		wantLosses(t, wide.losses(t, "llama"), narrow.losses(t, "llama"), 1e-3)
	}
}

func TestOffloadedTensorsLeaveHBM(t *testing.T) {
	names := []string{"input", "q", "k", "v", "out", "mlp-out"} // of which no gradient needs the last
	const kept = 5
	for _, r := range []recipe{{flash: true}, {flash: true, compiled: true}} {
		r.policy = tensor.Policy{Save: names}
		saved := r.plan(t, "fuse", 256)
		r.policy = tensor.Policy{Offload: names}
		offloaded := r.plan(t, "fuse", 256)
		if spared := saved.peak - offloaded.peak; spared < (plannedLayers-3)*kept*activation {
			t.Errorf("%+v spares only %.1f activations", r, float64(spared)/activation)
		}
		if offloaded.sent != plannedLayers*kept*activation || offloaded.kernels["reload"] != plannedLayers*kept || saved.sent != 0 {
			t.Errorf("%+v sends %.1f activations, and reloads %d", r, float64(offloaded.sent)/activation, offloaded.kernels["reload"])
		}
	}
}

func TestTheLossHoldsFewBytesForEachLogit(t *testing.T) {
	const vocabulary = 128 << 10
	for _, mode := range []string{"strict", "fuse"} {
		for chunks, most := range map[int]float64{0: 3, 8: 0.6} {
			p := recipe{flash: true, chunks: chunks, policy: tensor.Policy{Save: []string{"input"}}}.plan(t, mode, vocabulary)
			if each := float64(p.peak) / plannedTokens / vocabulary; each > most {
				t.Errorf("in %s, with %d chunks, the whole step holds %.2f bytes for each logit", mode, chunks, each)
			}
		}
	}
}

func TestEightBitAutocastLeavesAttentionAndTheHeadIn16Bits(t *testing.T) {
	for _, d := range []ir.DType{ir.Float8E4M3FN, ir.Int8} {
		p := recipe{flash: true, autocast: tensor.DType(d)}.plan(t, "fuse", 256)
		if p.products[d] != plannedLayers*7*3 || p.products[ir.BFloat16] != 3 || len(p.products) != 2 {
			t.Errorf("with %v, the products are %v", d, p.products)
		}
	}
}

func TestPackedWeightsAreMultipliedWithNoCopyInHBM(t *testing.T) {
	const size = 4096
	for _, packed := range []tensor.DType{tensor.Int8, tensor.Float8E4M3FN} {
		for _, autocast := range []tensor.DType{tensor.Float32, packed} {
			newRuntime(t, "backend", "dry")
			rt, layer, x := dispatch.Current(), nn.NewLinear(size, size), tensor.Ones(8, size).Cast(tensor.BFloat16)
			nn.Cast(layer, tensor.BFloat16)
			nn.Quantize(layer, packed)
			rt.BeginCell("product")
			tensor.Autocast(autocast, func() { layer.Forward(x) })
			for _, b := range profiler.PeakAfterGC().Buffers {
				if b.PaddedBytes < b.UnpaddedBytes {
					t.Errorf("%s is listed at the peak, and is not in HBM", b.Shape)
				}
			}
			if hbm := profiler.HBMAfterGC(); float64(hbm.PeakBytes) > 1.1*size*size {
				t.Errorf("a weight in %v under Autocast(%v) takes %d bytes for %d elements", packed, autocast, hbm.PeakBytes, size*size)
			}
		}
	}
}

func TestNarrowActivationsStayNarrowBetweenBlocks(t *testing.T) {
	newRuntime(t, "backend", "dry")
	for family, config := range tinyConfigs {
		m := randomModel(t, config)
		m.NarrowActivations = true
		m.Head = nil // so that Forward gives what the head would get
		var dtype tensor.DType
		tensor.Autocast(tensor.BFloat16, func() { dtype = m.Forward(tensor.Full(1, 1, 4)).DType() })
		if dtype != tensor.BFloat16 {
			t.Errorf("%s gives its head %v", family, dtype)
		}
	}
}

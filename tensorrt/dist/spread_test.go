package dist_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

const tinySizes = `"vocab_size": 37, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 4,
	"max_position_embeddings": 64, "initializer_range": 0.2, "pad_token_id": 20`

// tiny has a small model of each shape of layer. No number of devices divides the vocabulary.
var tiny = map[string]string{
	"llama":   `{"model_type": "llama", "num_key_value_heads": 2, "attention_bias": true, ` + tinySizes + `}`,
	"gemma2":  `{"model_type": "gemma2", "num_key_value_heads": 4, "head_dim": 4, "sliding_window": 5, ` + tinySizes + `}`,
	"phi3":    `{"model_type": "phi3", "num_key_value_heads": 4, ` + tinySizes + `}`,
	"phi4":    `{"model_type": "phi3", "num_key_value_heads": 2, ` + tinySizes + `}`,
	"mixtral": `{"model_type": "mixtral", "num_key_value_heads": 4, "num_local_experts": 4, "num_experts_per_tok": 2, "output_router_logits": true, ` + tinySizes + `}`,
	"gpt_oss": `{"model_type": "gpt_oss", "num_key_value_heads": 2, "head_dim": 4, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 5, ` + tinySizes + `}`,
	"deepseek": `{"model_type": "deepseek_v3", "num_key_value_heads": 4, "first_k_dense_replace": 0, "n_routed_experts": 4, "num_experts_per_tok": 2,
		"n_group": 1, "topk_group": 1, "moe_intermediate_size": 8, "kv_lora_rank": 6, "q_lora_rank": 6, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4,
		"v_head_dim": 6, ` + tinySizes + `}`,
	"gpt2": `{"model_type": "gpt2", "vocab_size": 37, "n_embd": 16, "n_layer": 1, "n_head": 4, "n_positions": 64, "initializer_range": 0.2, "attn_pdrop": 0}`,
}

func configOf(t testing.TB, text string) model.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := model.ReadConfig(path)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// meshOf takes axes as "fsdp=2,tp=2". For none it returns nil.
func meshOf(text string) *dist.Mesh {
	var axes []dist.Axis
	for axis := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		name, size, _ := strings.Cut(axis, "=")
		n, _ := strconv.Atoi(size)
		axes = append(axes, dist.Axis{Name: name, Size: n})
	}
	if axes == nil {
		return nil
	}
	return dist.NewMesh(axes...)
}

// A recipe is a way to train a tiny model.
type recipe struct {
	model, mesh                    string
	options                        dist.SpreadOptions
	flash, checkpointing, compiled bool
	policy                         tensor.Policy
	lossChunks                     int
	// warns is set if some shards have to be gathered.
	warns bool
}

func (r recipe) build(t testing.TB, config string, dtype tensor.DType) (*model.LanguageModel, *dist.Mesh) {
	t.Helper()
	tensor.Seed(1)
	mesh := meshOf(r.mesh)
	lm, err := model.NewLanguageModelOn(mesh, configOf(t, config), dtype, r.options)
	if err != nil {
		t.Fatal(err)
	}
	lm.FlashAttention, lm.Checkpointing = r.flash, r.checkpointing
	lm.CheckpointPolicy, lm.LossChunks = r.policy, r.lossChunks
	return lm, mesh
}

// losses gives those of three steps on one batch. Plain SGD lets a gradient of the wrong size show.
func (r recipe) losses(t *testing.T, backend string) (curve []float64) {
	lm, mesh := r.build(t, tiny[r.model], tensor.Float32)
	tokens := tensor.RandInt(0, 37, 8, 12)
	if mesh != nil {
		tokens = mesh.Batch(tokens)
	}
	if err := tpu.Set("backend", backend); err != nil { // after the first weights, which are not worth XLA's time
		t.Fatal(err)
	}
	opt := optim.NewSGD(nn.Parameters(lm), 0.3)
	step := func(in tensors) tensors {
		opt.ZeroGrad()
		loss := lm.Loss(in[0], in[0])
		loss.Backward()
		opt.Step()
		return tensors{loss}
	}
	if f := tensor.Compile(step); r.compiled {
		step = func(in tensors) tensors { return f.Call(in...) }
	}
	for range 3 {
		tensor.Scope(func() { curve = append(curve, step(tensors{tokens})[0].Item()) })
	}
	return curve
}

func (r recipe) followsOneDevice(t *testing.T, backend, mode string) {
	t.Run(fmt.Sprint(r.model, " ", r.mesh, " ", backend, " ", mode), func(t *testing.T) {
		start(t, "mode", "fuse")
		alone := recipe{model: r.model}.losses(t, "emulated")
		if alone[2] > 0.97*alone[0] {
			t.Fatalf("it does not learn: %v", alone)
		}
		start(t, "mode", mode)
		warnings := stderrOf(t, func() { wantClose(t, "losses", r.losses(t, backend), alone, 1e-5) })
		if (warnings != "") != r.warns {
			t.Errorf("the warnings are %q", warnings)
		}
	})
}

func TestSpreadModelsFollowOneDevice(t *testing.T) {
	keep, bounded := dist.SpreadOptions{KeepGathered: true}, dist.SpreadOptions{ExpertCapacity: 2}
	policy := tensor.Policy{Save: []string{"attention", "out"}, Offload: []string{"input", "q", "k", "v", "mlp-in"}}
	for i, r := range []recipe{
		{model: "llama", mesh: "data=2,fsdp=2", options: keep},
		{model: "llama", mesh: "fsdp=4", checkpointing: true, compiled: true},
		{model: "llama", mesh: "tp=4", flash: true},
		{model: "llama", mesh: "fsdp=2,tp=2", options: keep, checkpointing: true},
		{model: "llama", mesh: "context=4", flash: true, lossChunks: 3},
		{model: "llama", mesh: "fsdp=2,tp=2", options: keep, flash: true, policy: policy, lossChunks: 2},
		{model: "mixtral", mesh: "context=2,tp=2", options: keep, flash: true, policy: policy},
		{model: "llama", mesh: "tp=2,context=2", flash: true, checkpointing: true, compiled: true},
		{model: "llama", mesh: "context=2,fsdp=2", warns: true},
		{model: "gemma2", mesh: "context=2,tp=2", flash: true},
		{model: "gpt2", mesh: "tp=4"},
		{model: "gpt2", mesh: "context=2,tp=2", flash: true},
		{model: "phi3", mesh: "fsdp=2,tp=2", compiled: true},
		{model: "phi4", mesh: "tp=4", flash: true, warns: true},
		{model: "mixtral", mesh: "fsdp=4"},
		{model: "mixtral", mesh: "expert=4", options: bounded, checkpointing: true},
		{model: "mixtral", mesh: "tp=4"},
		{model: "mixtral", mesh: "expert=2,context=2", flash: true},
		{model: "gpt_oss", mesh: "expert=2,tp=2", flash: true},
		{model: "gpt_oss", mesh: "fsdp=2,context=2", flash: true},
		{model: "deepseek", mesh: "expert=2,tp=2", compiled: true},
		{model: "deepseek", mesh: "fsdp=2,expert=2", flash: true},
	} {
		r.followsOneDevice(t, "emulated", []string{"fuse", "strict", "fuse", "debug", "fuse"}[i%5])
	}
}

func TestSpreadUnderAutocast(t *testing.T) {
	gradient := func(mesh string) []float64 {
		start(t, "mode", "fuse")
		lm, _ := recipe{mesh: mesh, flash: true}.build(t, tiny["mixtral"], tensor.Float32)
		tokens := tensor.RandInt(0, 37, 8, 12)
		if mesh != "" {
			tokens = meshOf(mesh).Batch(tokens)
		}
		var loss *tensor.Tensor
		tensor.Autocast(tensor.BFloat16, func() { loss = lm.Loss(tokens, tokens) })
		loss.Backward()
		return append(nn.Parameters(lm)[0].Grad().Float64s(), loss.Item()/4)
	}
	// Each device's term is rounded to 8 bits before the sum.
	wantClose(t, "the embedding's gradient", gradient("fsdp=2,tp=2"), gradient(""), 1.0/128)
}

func TestAModelIsLoadedIntoItsShardsAndGenerates(t *testing.T) {
	for name, mesh := range map[string]string{"llama": "tp=4", "gpt2": "tp=4", "gpt_oss": "expert=2,tp=2", "deepseek": "tp=2", "phi3": "fsdp=2,tp=2"} {
		start(t, "mode", "fuse")
		saved, _ := recipe{}.build(t, tiny[name], tensor.Float32)
		nn.Eval(saved)
		folder := t.TempDir()
		if err := saved.Save(folder); err != nil {
			t.Fatal(err)
		}
		lm, err := model.LoadLanguageModel(folder, model.LoadOptions{Mesh: meshOf(mesh)})
		if err != nil {
			t.Fatal(err)
		}
		weights := nn.StateDict(saved)
		for key, w := range nn.StateDict(lm) {
			if dist.MeshOf(w) == nil || !slices.Equal(w.Float64s(), weights[key].Float64s()) {
				t.Errorf("%s: %s is on %v, or differs", name, key, dist.MeshOf(w))
			}
		}
		logits := func(lm *model.LanguageModel) (all []float64) {
			cache := lm.NewCache(2, 8)
			for _, length := range []int{4, 1, 1} {
				all = append(all, lm.Next(tensor.Arange(2*length).Reshape(2, length), cache).Float64s()...)
			}
			return all
		}
		stderrOf(t, func() { wantClose(t, name, logits(lm), logits(saved), 1e-5) })
	}
}

func TestSpreadPlacesWeightsAndOptimiserState(t *testing.T) {
	start(t, "mode", "fuse")
	var lm *model.LanguageModel
	tensor.OnDevice("cpu", func() { lm, _ = recipe{}.build(t, tiny["gpt2"], tensor.Float32) })
	mesh := meshOf("data=2,tp=2")
	mesh.Spread(lm)
	mesh.Spread(lm)
	opt, tokens := optim.NewAdamW(nn.Parameters(lm), 1e-3), mesh.Batch(tensor.RandInt(0, 37, 2, 4))
	lm.Loss(tokens, tokens).Backward()
	opt.Step()
	for name, placements := range map[string]string{
		"transformer.wte.weight":             "[Replicate Shard(0)]",
		"transformer.wpe.weight":             "[Replicate Replicate]",
		"transformer.h.0.attn.c_attn.weight": "[Replicate StridedShard(1, 3)]",
		"transformer.h.0.attn.c_attn.bias":   "[Replicate StridedShard(0, 3)]",
		"transformer.h.0.attn.c_proj.weight": "[Replicate Shard(0)]",
	} {
		want(t, dist.Placements(nn.StateDict(lm)[name]), placements)
	}
	striped := 0
	for _, x := range opt.StateDict() {
		if strings.Contains(fmt.Sprint(dist.Placements(x)), "Strided") {
			striped++
		}
	}
	want(t, striped, "4") // two moments of a weight and of a bias
	want(t, dist.Placements(lm.Forward(tokens)), "[Shard(0) Shard(2)]")
}

func TestSpreadRefuses(t *testing.T) {
	start(t)
	layer := nn.NewLinear(4, 4)
	wantError(t, func() { meshOf("fspd=4").Spread(layer) }, `has the axis "fspd"`, "data, fsdp, expert, context, tp")
	wantError(t, func() { meshOf("context=4").Spread(layer) }, "the model has neither")
	wantError(t, func() { meshOf("expert=4").Spread(layer) }, "has no experts")
	wantError(t, func() { meshOf("fsdp=4").Spread(layer, dist.SpreadOptions{ExpertCapacity: 0.5}) }, "at least 1")
	wantError(t, func() { meshOf("data=2,fsdp=2").Batch(tensor.Zeros(6, 3)) }, "splits a batch 4 ways", "f32[6,3]")
	wantError(t, func() { dist.NewMeshOfSlices(3, dist.Axis{Name: "data", Size: 4}) }, `3 slices cannot share the 4 places along "data"`)
	want(t, dist.MeshOf(layer.Weight) == nil, "true")
	_, err := model.NewLanguageModelOn(meshOf("expert=3"), configOf(t, tiny["mixtral"]), 0)
	want(t, strings.Contains(fmt.Sprint(err), "3 devices cannot have equal shares of the 4 experts"), "true")
}

func TestSpreadSaysWhatItCannotSplit(t *testing.T) {
	start(t, "backend", "dry")
	net := map[string]*tensor.Tensor{"bank": tensor.Zeros(64, 1024, 1024)}
	warning := stderrOf(t, func() { meshOf("tp=4").Spread(net) })
	want(t, strings.Contains(warning, `no way to split bank along "tp"`) && strings.Contains(warning, "256 MiB"), "true")

	lm, mesh := recipe{mesh: "context=4", flash: true}.build(t, tiny["llama"], tensor.Float32)
	warning = stderrOf(t, func() { lm.Forward(mesh.Batch(tensor.RandInt(0, 37, 1, 7))) })
	want(t, strings.Contains(warning, "do not divide the length of a sequence"), "true")
}

func TestStrategiesLeaveShardedTablesAlone(t *testing.T) {
	start(t)
	mesh, table := meshOf("data=4"), nn.NewEmbedding(8, 4)
	net := nn.Sequential{mesh.ShardTables("data", dist.ByRow, table)[0], nn.NewLinear(4, 4)}
	mesh.DDP(net, "data")
	mesh.Spread(net)
	want(t, dist.Placements(table.Weight), "[Shard(0)]")
}

func TestAQuantisedModelWithAdaptersIsSpreadWithItsScales(t *testing.T) {
	const config = `{"model_type": "phi3", "vocab_size": 37, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1,
		"num_attention_heads": 4, "pad_token_id": 0, "initializer_range": 0.2}`
	for format, quantize := range map[string]func(lm any){
		"int8":  func(lm any) { nn.Quantize(lm, tensor.Int8) },
		"mxfp4": func(lm any) { nn.QuantizeFP4(lm, nn.MXFP4) },
		"nvfp4": func(lm any) { nn.QuantizeFP4(lm, nn.NVFP4) },
	} {
		start(t, "mode", "fuse")
		saved, _ := recipe{}.build(t, config, tensor.Float32)
		quantize(saved)
		folder, mesh := t.TempDir(), meshOf("fsdp=2,tp=2")
		if err := saved.Save(folder); err != nil {
			t.Fatal(err)
		}
		lm, err := model.LoadLanguageModel(folder, model.LoadOptions{Mesh: mesh})
		if err != nil {
			t.Fatal(err)
		}
		tokens := tensor.RandInt(0, 37, 2, 4)
		gradients := func(lm *model.LanguageModel, place func(*tensor.Tensor) *tensor.Tensor) (all []float64) {
			tensor.Seed(2)
			nn.AttachLoRA(lm, nn.LoRAOptions{Rank: 2})
			in := place(tokens)
			lm.Loss(in, in).Backward()
			for _, p := range nn.Parameters(lm) {
				all = append(all, p.Grad().Float64s()...)
			}
			return all
		}
		spread := func(x *tensor.Tensor) *tensor.Tensor {
			mesh.Spread(lm)
			return mesh.Batch(x)
		}
		want(t, stderrOf(t, func() { wantClose(t, format, gradients(lm, spread), gradients(saved, (*tensor.Tensor).Clone), 1e-5) }), "")
		if format == "mxfp4" {
			parts, _ := (*dispatch.Handle)(nn.StateDict(lm)["model.layers.0.mlp.gate_up_proj.weight"]).PackedParts("test")
			want(t, dist.Placements((*tensor.Tensor)(parts.Scale)), "[Shard(1) StridedShard(0, 2)]")
		}
	}
}

package dist_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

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
		if strings.Contains(warnings, "gathered") != r.warns {
			t.Errorf("the warnings are %q", warnings)
		}
	})
}

func TestSpreadModelsFollowOneDevice(t *testing.T) {
	keep, roomy := dist.SpreadOptions{KeepGathered: true}, dist.SpreadOptions{ExpertCapacity: math.Inf(1)}
	for i, r := range []recipe{
		{model: "llama", mesh: "data=2,fsdp=2", options: keep},
		{model: "llama", mesh: "fsdp=4", checkpointing: true, compiled: true},
		{model: "llama", mesh: "tp=4", flash: true},
		{model: "llama", mesh: "fsdp=2,tp=2", options: keep, checkpointing: true},
		{model: "llama", mesh: "context=4", flash: true, warns: true},
		{model: "llama", mesh: "tp=2,context=2", flash: true, warns: true, checkpointing: true, compiled: true},
		{model: "llama", mesh: "context=2,fsdp=2", warns: true},
		{model: "gemma2", mesh: "context=2,tp=2", flash: true, warns: true},
		{model: "gpt2", mesh: "tp=4"},
		{model: "gpt2", mesh: "context=2,tp=2", flash: true, warns: true},
		{model: "phi3", mesh: "fsdp=2,tp=2", compiled: true},
		{model: "phi4", mesh: "tp=4", flash: true, warns: true},
		{model: "mixtral", mesh: "fsdp=4"},
		{model: "mixtral", mesh: "expert=4", options: roomy, checkpointing: true},
		{model: "mixtral", mesh: "tp=4"},
		{model: "mixtral", mesh: "expert=2,context=2", flash: true, warns: true},
		{model: "gpt_oss", mesh: "expert=2,tp=2", flash: true},
		{model: "gpt_oss", mesh: "fsdp=2,context=2", flash: true, warns: true},
		{model: "deepseek", mesh: "expert=2,tp=2", compiled: true},
		{model: "deepseek", mesh: "fsdp=2,expert=2", flash: true},
	} {
		r.followsOneDevice(t, "emulated", []string{"fuse", "strict", "fuse", "debug", "fuse"}[i%5])
	}
}

package model_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// test/test_language_models.py compares these models with transformers. Here each way
// of running one is compared with the others.

const llamaSizes = `"vocab_size": 300, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2,
	"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 400, "initializer_range": 0.3`

var tinyConfigs = map[string]string{
	"gpt2":    `{"model_type": "gpt2", "vocab_size": 300, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 400, "initializer_range": 0.3}`,
	"llama":   `{"model_type": "llama", "tie_word_embeddings": true, ` + llamaSizes + `}`,
	"mistral": `{"model_type": "mistral", "sliding_window": 9, ` + llamaSizes + `}`,
	"qwen3":   `{"model_type": "qwen3", "head_dim": 16, ` + llamaSizes + `}`,
	"gemma2":  `{"model_type": "gemma2", "head_dim": 8, "sliding_window": 5, "query_pre_attn_scalar": 9, "attn_logit_softcapping": 2, ` + llamaSizes + `}`,
	"phi3": `{"model_type": "phi3", "partial_rotary_factor": 0.5, "original_max_position_embeddings": 200,
		"rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [3, 4]}, ` + llamaSizes + `}`,
	"qwen2":       `{"model_type": "qwen2", ` + llamaSizes + `}`,
	"gemma3_text": `{"model_type": "gemma3_text", "head_dim": 8, "sliding_window": 5, "sliding_window_pattern": 2, ` + llamaSizes + `}`,
	"mixtral":     `{"model_type": "mixtral", "num_local_experts": 4, ` + llamaSizes + `}`,
	"qwen3_moe":   `{"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, ` + llamaSizes + `}`,
	"deepseek_v2": `{"model_type": "deepseek_v2", ` + llamaSizes + `, "num_key_value_heads": 4, "kv_lora_rank": 12, "q_lora_rank": null,
		"qk_nope_head_dim": 6, "qk_rope_head_dim": 4, "v_head_dim": 8, "moe_intermediate_size": 16, "n_routed_experts": 4, "num_experts_per_tok": 2}`,
	"gpt_oss": `{"model_type": "gpt_oss", "head_dim": 8, "sliding_window": 5, "num_local_experts": 4, "num_experts_per_tok": 2,
		"output_router_logits": true, ` + llamaSizes + `}`,
	"deepseek_v3": `{"model_type": "deepseek_v3", ` + llamaSizes + `, "num_key_value_heads": 4, "kv_lora_rank": 12, "q_lora_rank": 10,
		"qk_nope_head_dim": 6, "qk_rope_head_dim": 4, "v_head_dim": 8, "first_k_dense_replace": 1, "moe_intermediate_size": 16,
		"n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 4, "topk_group": 2}`,
}

// newRuntime takes settings in pairs of name and value.
func newRuntime(t testing.TB, settings ...string) {
	t.Helper()
	choices := map[string]string{"precision": "highest"}
	for pair := range slices.Chunk(settings, 2) {
		choices[pair[0]] = pair[1]
	}
	if _, err := dispatch.Start(dispatch.Options{Settings: choices}); err != nil {
		t.Fatal(err)
	}
	dispatch.Current().BeginCell(t.Name())
	t.Cleanup(func() { dispatch.Current().Close() })
}

func putFile(t testing.TB, folder, name, text string) string {
	t.Helper()
	if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return folder
}

func randomModel(t testing.TB, config string) *model.LanguageModel {
	t.Helper()
	c, err := model.ReadConfig(putFile(t, t.TempDir(), "config.json", config))
	if err != nil {
		t.Fatal(err)
	}
	m, err := model.NewLanguageModel(c, 0)
	if err != nil {
		t.Fatal(err)
	}
	nn.Eval(m)
	return m
}

func forEachTinyModel(t *testing.T, f func(t *testing.T, m *model.LanguageModel), settings ...string) {
	for name, config := range tinyConfigs {
		t.Run(name, func(t *testing.T) {
			newRuntime(t, settings...)
			f(t, randomModel(t, config))
		})
	}
}

func wantNear(t *testing.T, what string, got, want *tensor.Tensor) {
	t.Helper()
	if off := got.Sub(want).Norm(2).Item() / want.Norm(2).Item(); !(off < 1e-4) {
		t.Errorf("%s is off by %g", what, off)
	}
}

func wantRefusal(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func TestACacheGivesTheLogitsOfTheWholeSequence(t *testing.T) {
	forEachTinyModel(t, func(t *testing.T, m *model.LanguageModel) {
		ids := tensor.RandInt(0, 300, 2, 14)
		whole := m.Forward(ids)
		for _, m.FlashAttention = range []bool{false, true} {
			cache := m.NewCache(2, 14)
			next := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{m.Next(in[0], cache)} })
			for _, n := range []int{4, 4, 1, 1, 1, 3} {
				logits := next.Call(ids.Narrow(1, cache.Len(), n))[0]
				wantNear(t, fmt.Sprint("after ", cache.Len(), " tokens, the logits"), logits, whole.Select(1, cache.Len()-1))
			}
			wantRefusal(t, tensor.Try(func() { next.Call(ids.Narrow(1, 0, 1)) }), "holds 14 of 14 tokens")
		}
	})
}

func TestCheckpointingAndFlashAttentionKeepTheGradients(t *testing.T) {
	forEachTinyModel(t, func(t *testing.T, m *model.LanguageModel) {
		ids := tensor.RandInt(0, 300, 2, 9)
		gradient := func() *tensor.Tensor {
			nn.ZeroGrad(m)
			m.Loss(ids, ids).Backward()
			var all []*tensor.Tensor
			for _, p := range nn.Parameters(m) {
				all = append(all, p.Grad().Reshape(-1))
			}
			return tensor.Cat(0, all...)
		}
		plain := gradient()
		for _, ways := range [][2]bool{{true, false}, {false, true}, {true, true}} {
			m.Checkpointing, m.FlashAttention = ways[0], ways[1]
			wantNear(t, fmt.Sprint("with ", ways, " the gradient"), gradient(), plain)
		}
	}, "mode", "fuse")
}

func TestAPassLeavesNoHandleToTheCollector(t *testing.T) {
	forEachTinyModel(t, func(t *testing.T, m *model.LanguageModel) {
		ids := tensor.RandInt(0, 300, 2, 9)
		live := func() (bytes int64) {
			tpu.Synchronize()
			return profiler.HBMNow().LiveBytes
		}
		before := live()
		for _, m.Checkpointing = range []bool{false, true} {
			loss, cache := m.Loss(ids, ids), m.NewCache(2, 20)
			loss.Backward()
			loss.Free()
			nn.ZeroGrad(m)
			m.Next(ids, cache).Free()
			cache.Free()
		}
		if after := live(); after != before {
			t.Errorf("%d bytes were live, and now %d are", before, after)
		}
	})
}

func TestQwen3With8BillionParametersTrainsOnTheDryBackend(t *testing.T) {
	newRuntime(t, "backend", "dry", "chip", "v5p", "mode", "fuse")
	c, err := model.ReadConfig("testdata/qwen3-8b/config.json")
	if err != nil {
		t.Fatal(err)
	}
	m, err := model.NewLanguageModel(c, 0)
	if err != nil {
		t.Fatal(err)
	}
	count := 0
	for _, p := range nn.Parameters(m) {
		count += p.NumElements()
	}
	// Its model card says 8.2B, and 6.95B without the embedding and the output layer.
	if got := fmt.Sprintf("%.1f %.2f", float64(count)/1e9, float64(count-2*151936*4096)/1e9); got != "8.2 6.95" {
		t.Errorf("it has %s billion parameters", got)
	}
	ids := tensor.RandInt(0, c.Vocabulary, 1, 2048)
	m.Checkpointing = true
	m.Loss(ids, ids).Backward()
	opt := optim.NewAdamW(nn.Parameters(m), 1e-5)
	opt.NoMaster = true // with f32 copies it does not fit one chip
	opt.Step()
	if logits := m.Next(ids, m.NewCache(1, 4096)); !slices.Equal(logits.Shape(), []int{1, 151936}) || logits.DType() != tensor.BFloat16 {
		t.Errorf("the logits are %v%v", logits.DType(), logits.Shape())
	}
	tpu.Synchronize()
}

func TestBadTokensAndCachesAreRefused(t *testing.T) {
	newRuntime(t)
	m, other, ids := randomModel(t, tinyConfigs["mistral"]), randomModel(t, tinyConfigs["gpt2"]), tensor.Full(1, 2, 12)
	for want, f := range map[string]func(){
		"[batch, length], not f32[2,3]": func() { m.Forward(tensor.Zeros(2, 3)) },
		"[batch, length], not s64[3]":   func() { m.Forward(tensor.Arange(3)) },
		"has 400 positions, not 401":    func() { other.Forward(tensor.Full(1, 1, 401)) },
		"has 400 positions, not 402":    func() { other.Next(tensor.Full(1, 1, 402), other.NewCache(1, 500)) },
		"and the labels [2 3]":          func() { m.Loss(ids, tensor.Full(1, 2, 3)) },
		"from this model's NewCache":    func() { m.Next(ids, other.NewCache(2, 20)) },
		"for a batch of 1, not 2":       func() { m.Next(ids, m.NewCache(1, 20)) },
		"at least 1, not 0 and 5":       func() { m.NewCache(0, 5) },
		"nil or a zero value":           func() { new(model.LanguageModel).Forward(ids) },
	} {
		wantRefusal(t, tensor.Try(f), want)
	}
	_, err := model.NewLanguageModel(m.Config(), tensor.Int8)
	wantRefusal(t, err, "not s8")
	_, err = model.NewLanguageModel(model.Config{Type: "llama"}, tensor.Float32)
	wantRefusal(t, err, "not from ReadConfig")
}

func TestAModelThatIsCastAndMovedStillGenerates(t *testing.T) {
	forEachTinyModel(t, func(t *testing.T, m *model.LanguageModel) {
		prompts, options := [][]int{{5, 6, 7}, {8}}, model.GenerateOptions{MaxTokens: 4, RepetitionPenalty: 1.5}
		ids := tensor.From(prompts[:1])
		logits, tokens := m.Forward(ids), fmt.Sprint(m.GenerateTokens(prompts, options))
		nn.Cast(m, tensor.Float64)
		nn.To(m, "cpu")
		hooked := 0
		nn.RegisterForwardHook(m, "lm_head", func(_, _ *tensor.Tensor) *tensor.Tensor {
			hooked++
			return nil
		})
		wantNear(t, "the logits", m.Forward(ids.To("cpu")).Cast(tensor.Float32).To("tpu"), logits)
		if hooked != 1 || !strings.Contains(m.String(), "in f64") {
			t.Errorf("the head ran %d times, in %v", hooked, m)
		}
		if got := fmt.Sprint(m.GenerateTokens(prompts, options)); got != tokens {
			t.Errorf("it generates %s, not %s", got, tokens)
		}
	})
}

package model_test

// test/test_lora.py has PEFT and transformers judge what is saved. These tests are of failures, and of memory.

import (
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const tunableConfig = `{"model_type": "llama", "vocab_size": 16, "hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}`

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failWith(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error with %q", err, cause)
	}
}

func modelToTune(t *testing.T, config string) *model.LanguageModel {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.json")
	succeed(t, os.WriteFile(path, []byte(config), 0o600))
	c, err := model.ReadConfig(path)
	succeed(t, err)
	lm, err := model.NewLanguageModel(c, 0)
	succeed(t, err)
	return lm
}

func contentsOf(t *testing.T, folder string) string {
	t.Helper()
	entries, err := os.ReadDir(folder)
	succeed(t, err)
	contents := map[string][]byte{}
	for _, entry := range entries {
		contents[entry.Name()], _ = os.ReadFile(filepath.Join(folder, entry.Name()))
	}
	return fmt.Sprint(contents)
}

func parametersOf(net any) (text string) {
	for path, p := range nn.NamedParameters(net) {
		text += fmt.Sprint(path, p.RequiresGrad(), p.Float32s())
	}
	return text
}

func TestASaveThatFailsLeavesTheFolderAsItWas(t *testing.T) {
	dispatchtest.Bind(t)
	folder := t.TempDir()
	succeed(t, modelToTune(t, tunableConfig).Save(folder))
	before := contentsOf(t, folder)
	for cause, spoil := range map[string]func(lm *model.LanguageModel){
		"call nn.MergeLoRA first":   func(lm *model.LanguageModel) { nn.AttachLoRA(lm, nn.LoRAOptions{}) },
		`unexpected "lm_head.bias"`: func(lm *model.LanguageModel) { lm.Head = nn.NewLinear(8, 16) },
		"safetensors has no dtype": func(lm *model.LanguageModel) {
			lm.Head = &nn.Linear{Weight: tensor.Ones(16, 8).Cast(tensor.Complex128)}
		},
		"the model is nil or a zero ": func(lm *model.LanguageModel) { *lm = model.LanguageModel{} },
	} {
		for _, shardBytes := range []int64{0, 600} {
			lm := modelToTune(t, strings.Replace(tunableConfig, "12", "20", 1))
			spoil(lm)
			failWith(t, lm.Save(folder, model.SaveOptions{ShardBytes: shardBytes}), cause)
			dispatchtest.Want(t, contentsOf(t, folder), before)
		}
	}
}

func TestSavingRefusesWhatWouldBeLostOrMisread(t *testing.T) {
	dispatchtest.Bind(t)
	lm, folder := modelToTune(t, tunableConfig), t.TempDir()
	failWith(t, lm.Save(filepath.Join(folder, "models--a--b/snapshots/0123")), "in Hugging Face's cache")

	nn.AttachLoRA(lm, nn.LoRAOptions{})
	succeed(t, model.SaveAdapter(folder, lm))
	nn.MergeLoRA(lm)
	failWith(t, lm.Save(folder), "the folder holds an adapter")
	failWith(t, model.SaveAdapter(folder, lm), "the model has no adapter")

	gemma, folder := modelToTune(t, strings.Replace(tunableConfig, `"llama"`, `"gemma3_text", "num_key_value_heads": 1, "head_dim": 4`, 1)), t.TempDir()
	succeed(t, checkpoint.SaveFolder(folder, map[string]*tensor.Tensor{"vision_tower.weight": tensor.Ones(1)}, 100))
	failWith(t, gemma.Save(folder), `"vision_tower.weight", which is no part of this model`)

	windowed := lm.Config()
	windowed.Window = 4
	lm, err := model.NewLanguageModel(windowed, 0)
	succeed(t, err)
	failWith(t, lm.Save(t.TempDir()), "a llama model cannot describe its changed sizes or window")
}

func TestADecodedSaveHasNoQuantization(t *testing.T) {
	dispatchtest.Bind(t)
	lm, folder := modelToTune(t, tunableConfig), t.TempDir()
	nn.Quantize(lm, tensor.Int8)
	lm.Model.Blocks = lm.Model.Blocks[:1]
	for _, decode := range []bool{false, true} {
		succeed(t, lm.Save(folder, model.SaveOptions{Decode: decode}))
		again, err := model.LoadLanguageModel(folder)
		succeed(t, err)
		weight := nn.StateDict(again)["model.layers.0.mlp.up_proj.weight"]
		dispatchtest.Want(t, []bool{again.Config().Quantization == "", !checkpoint.IsPacked(weight)}, fmt.Sprint([]bool{decode, decode}))
		ids := tensor.From([][]int{{1, 2}})
		dispatchtest.Want(t, again.Forward(ids).Float32s(), fmt.Sprint(lm.Forward(ids).Float32s()))
		lm = again
	}
}

func TestAnAdapterThatCannotBeLoadedChangesNothing(t *testing.T) {
	dispatchtest.Bind(t)
	tuned, lm, folder := modelToTune(t, tunableConfig), modelToTune(t, tunableConfig), t.TempDir()
	nn.AttachLoRA(tuned, nn.LoRAOptions{Rank: 2, Targets: []string{"q_proj"}})
	succeed(t, model.SaveAdapter(folder, tuned))
	before := parametersOf(lm)
	load := func(settings string) error {
		config := `{"peft_type": "LORA", "r": 2, "target_modules": ["q_proj"], ` + settings + "}"
		succeed(t, os.WriteFile(filepath.Join(folder, "adapter_config.json"), []byte(config), 0o600))
		return model.LoadAdapter(folder, lm)
	}
	for settings, cause := range map[string]string{
		`"r": 3`:                               `is [2 8] and not [3 8]`,
		`"lora_alpha": null`:                   "lora_alpha cannot be null",
		`"alpha_pattern": {"q_proj": null}`:    "has null for its rank or alpha",
		`"r": 0`:                               "r must be at least 1",
		`"r": "2"`:                             "r cannot be a JSON string",
		`"peft_type": "IA3"`:                   `the peft_type "IA3" is not supported`,
		`"next_years_setting": 1`:              `"next_years_setting" is not supported`,
		`"target_modules": null`:               "it has no target_modules",
		`"target_modules": ["query"]`:          `they are "model.layers.*.self_attn.q_proj"`,
		`"target_modules": ".*[qk]_proj"`:      `missing "model.layers.0.self_attn.k_proj.lora_A.weight"`,
		`"target_modules": "("`:                "missing closing )",
		`"layers_to_transform": [0]`:           `unexpected "model.layers.1.self_attn.q_proj.lora_A.weight"`,
		`"modules_to_save": ["lm_head"]`:       `missing "lm_head.weight"`,
		`"lora_dropout": 2`:                    "the dropout must be from 0 to 1",
		`"target_modules": "(.*)*(.*)*(.*)*!"`: "take longer than the limit",
	} {
		failWith(t, load(settings), cause)
		dispatchtest.Want(t, parametersOf(lm), before)
	}
	succeed(t, load(`"next_years_setting": null`))
	failWith(t, load(`"r": 2`), "already has an adapter")
}

func TestAnAdapterIsFetchedFromTheHub(t *testing.T) {
	dispatchtest.Bind(t)
	tuned, lm, folder := modelToTune(t, tunableConfig), modelToTune(t, tunableConfig), t.TempDir()
	nn.AttachLoRA(tuned, nn.LoRAOptions{Dropout: 0.5})
	succeed(t, model.SaveAdapter(folder, tuned))
	serveHub(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", path.Base(r.URL.Path))
		http.ServeFile(w, r, filepath.Join(folder, path.Base(r.URL.Path)))
	})
	succeed(t, model.LoadAdapter("some/adapter", lm))
	dispatchtest.Want(t, nn.LoRAState(lm), fmt.Sprint(nn.LoRAState(tuned)))
	for layer, adapter := range nn.NamedLoRAs(lm) {
		if adapter.Dropout.Training() || adapter.Dropout.P != 0.5 {
			t.Errorf("%s has the dropout %v", layer, adapter.Dropout)
		}
	}
}

// The sizes are SmolLM2-135M's, in two layers.
func TestOnlyTheAdapterHasGradientsAndOptimiserState(t *testing.T) {
	for _, quantized := range []bool{false, true} {
		t.Run(fmt.Sprint("quantized=", quantized), func(t *testing.T) {
			dispatchtest.Bind(t, "backend", "dry", "mode", "fuse")
			lm := modelToTune(t, `{"model_type": "llama", "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536,
				"num_hidden_layers": 2, "num_attention_heads": 9, "num_key_value_heads": 3, "dtype": "bfloat16"}`)
			if quantized {
				nn.Quantize(lm, tensor.Int8)
			}
			live := func() int64 {
				dispatch.Synchronize()
				return dispatch.StateAfterGC(snapshot.Query{}).LiveBytes
			}
			bare := live()
			nn.AttachLoRA(lm, nn.LoRAOptions{Rank: 16})
			adapter := live() - bare
			// The inputs and outputs of q, k, v, o, gate, up and down. Padding adds to what their elements take.
			const elements = 2 * 16 * (2*(576+576) + 2*(576+192) + 3*(576+1536))
			if adapter < 4*elements || adapter > 5*elements {
				t.Errorf("an adapter of %d elements takes %d bytes", elements, adapter)
			}
			opt := optim.NewAdamW(nn.Parameters(lm), 1e-3)
			tensor.Scope(func() {
				ids := tensor.RandInt(0, 100, 2, 32)
				lm.Loss(ids, ids).Backward()
			})
			gradients := live() - bare - adapter
			opt.Step()
			dispatchtest.Want(t, []int64{gradients, live() - bare - adapter - gradients}, fmt.Sprint([]int64{adapter, 2 * adapter}))
			runtime.KeepAlive([]any{lm, opt})
		})
	}
}

package model_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func savedModel(t *testing.T, config string, state map[string]*tensor.Tensor) string {
	t.Helper()
	folder := putFile(t, t.TempDir(), "config.json", config)
	if err := checkpoint.Save(filepath.Join(folder, "model.safetensors"), state); err != nil {
		t.Fatal(err)
	}
	return folder
}

func TestASavedStateLoadsInAnyDType(t *testing.T) {
	newRuntime(t)
	for name, config := range tinyConfigs {
		m, ids := randomModel(t, config), tensor.RandInt(0, 300, 1, 5)
		folder := savedModel(t, config, nn.StateDict(m))
		loaded, err := model.LoadLanguageModel(folder)
		if err != nil {
			t.Fatal(err)
		}
		if !loaded.Forward(ids).AllClose(m.Forward(ids), 0, 0) || len(nn.Parameters(loaded)) != len(nn.Parameters(m)) || loaded.Tokenizer != nil {
			t.Errorf("%s came back otherwise", name)
		}
		narrow, err := model.LoadLanguageModel(folder, model.LoadOptions{DType: tensor.BFloat16})
		if err != nil || narrow.Forward(ids).DType() != tensor.BFloat16 || len(narrow.GenerateTokens([][]int{{1}}, model.GenerateOptions{MaxTokens: 3})[0]) != 3 {
			t.Errorf("%s in bf16: %v", name, err)
		}
	}
}

func TestQuantisedWeightsStayPackedAndGiveTheLogitsOfTheirValues(t *testing.T) {
	newRuntime(t)
	config := strings.NewReplacer(`"hidden_size": 32`, `"hidden_size": 256`, "48", "256", `"num_hidden_layers": 2`, `"num_hidden_layers": 1`).Replace(tinyConfigs["llama"])
	plain := nn.StateDict(randomModel(t, config))
	packed := maps.Clone(plain)
	// Package checkpoint tests every layout. Here each FP4 byte is 0x9A, which is the pair -1, -0.5.
	const fp8, fp4 = "model.layers.0.mlp.up_proj.weight", "model.layers.0.mlp.down_proj.weight"
	packed[fp8], packed[fp8+"_scale_inv"] = plain[fp8].Cast(tensor.Float8E4M3FN), tensor.Full(0.5, 2, 2)
	plain[fp8] = packed[fp8].Cast(tensor.Float32).Mul(0.5)
	scales := tensor.Randn(256, 16).Abs().Cast(tensor.Float8E4M3FN)
	delete(packed, fp4)
	packed[fp4+"_packed"], packed[fp4+"_scale"], packed[fp4+"_global_scale"] = tensor.Full(0x9A, 256, 128).Cast(tensor.Uint8), scales, tensor.Full(4.0, 1)
	plain[fp4] = tensor.From([]float32{-1, -0.5}).Repeat(256, 128).Mul(scales.Cast(tensor.Float32).RepeatInterleave(1, 16)).Div(4)
	packed["model.layers.0.self_attn.k_scale"] = tensor.Ones(1)

	load := func(config string, state map[string]*tensor.Tensor) (*model.LanguageModel, int64) {
		folder := savedModel(t, config, state)
		before := profiler.HBMAfterGC().LiveBytes
		m, err := model.LoadLanguageModel(folder)
		if err != nil {
			t.Fatal(err)
		}
		return m, profiler.HBMNow().LiveBytes - before
	}
	want, whole := load(config, plain)
	got, narrow := load(`{"quantization_config": {"quant_method": "compressed-tensors"},`+config[1:], packed)
	if saved := whole - narrow; saved < 6*256*256 || len(nn.Parameters(got)) != len(nn.Parameters(want))-2 {
		t.Errorf("packing saved %d bytes, and left %d parameters", saved, len(nn.Parameters(got)))
	}
	ids := tensor.RandInt(0, 300, 1, 5)
	wantNear(t, "Forward", got.Forward(ids), want.Forward(ids))
	prompts, options := [][]int{{1, 2}}, model.GenerateOptions{MaxTokens: 4}
	if a, b := got.GenerateTokens(prompts, options), want.GenerateTokens(prompts, options); !reflect.DeepEqual(a, b) {
		t.Errorf("it generates %v, want %v", a, b)
	}
	got.Loss(ids, ids).Backward()
	want.Loss(ids, ids).Backward()
	wantNear(t, "the embedding's gradient", nn.Parameters(got)[0].Grad(), nn.Parameters(want)[0].Grad())
}

func TestAFolderThatDoesNotFitIsRefusedAndTakesNoMemory(t *testing.T) {
	newRuntime(t)
	config := tinyConfigs["qwen3"]
	state := nn.StateDict(randomModel(t, config))
	changed := maps.Clone(state)
	changed["extra"] = changed["lm_head.weight"]
	delete(changed, "lm_head.weight")
	integers := maps.Clone(state)
	integers["model.norm.weight"] = tensor.Ones(32).Cast(tensor.Int8)
	without := putFile(t, t.TempDir(), "config.json", config)
	index := func(text string) string {
		return putFile(t, putFile(t, t.TempDir(), "config.json", config), "model.safetensors.index.json", text)
	}
	with := func(setting string) string { return savedModel(t, "{"+setting+","+config[1:], state) }
	tokenizerWith := func(settings string) string {
		folder := putFile(t, savedModel(t, config, state), "tokenizer.json", `{"model": {"vocab": {}, "merges": []}}`)
		return putFile(t, folder, "tokenizer_config.json", settings)
	}
	unknownDType := savedModel(t, config, integers)
	weights, err := os.ReadFile(filepath.Join(unknownDType, "model.safetensors"))
	if err != nil {
		t.Fatal(err)
	}
	putFile(t, unknownDType, "model.safetensors", strings.Replace(string(weights), `"I8"`, `"Q8"`, 1))
	for want, folder := range map[string]string{
		`"model.norm.weight": the dtype "Q8"`:                unknownDType,
		"has no tuned.safetensors":                           with(`"transformers_weights": "tuned.safetensors"`),
		`transformers_weights is "a.bin"`:                    with(`"transformers_weights": "a.bin"`),
		`"../a.safetensors", which is outside`:               with(`"transformers_weights": "../a.safetensors"`),
		"transform_config":                                   with(`"quantization_config": {"transform_config": {"u": 1}}`),
		"weight_block_size [32 32]":                          with(`"quantization_config": {"weight_block_size": [32, 32]}`),
		`the tokenizer_class "PegasusTokenizer"`:             tokenizerWith(`{"tokenizer_class": "PegasusTokenizerFast"}`),
		"fast_tokenizer_files":                               tokenizerWith(`{"fast_tokenizer_files": ["tokenizer.4.0.json"]}`),
		"tokenizer_config.json: eos_token: 2 is not":         tokenizerWith(`{"eos_token": 2}`),
		`missing "lm_head.weight"; unexpected "model.extra"`: savedModel(t, config, changed),
		`down_proj.weight" is [32 48] and not [32 64]`:       savedModel(t, strings.Replace(config, "48", "64", 1), state),
		`the quant_method "gptq" is not supported`:           savedModel(t, `{"quantization_config": {"quant_method": "gptq"},`+config[1:], state),
		"tokenizer.json: line 2 is not valid JSON":           putFile(t, savedModel(t, config, state), "tokenizer.json", "{\n\"model\": "),
		`"end" is not a token's id`:                          putFile(t, savedModel(t, config, state), "generation_config.json", `{"eos_token_id": "end"}`),
		"has no model.safetensors; weights are read only":    putFile(t, without, "pytorch_model.bin", ""),
		"outside its folder":                                 index(`{"weight_map": {"a": "../model.safetensors"}}`),
		"has no 2.safetensors":                               index(`{"weight_map": {"a": "2.safetensors"}}`),
		"is s8, and has no scales":                           savedModel(t, config, integers),
		"has no config.json":                                 t.TempDir(),
		"is a file; give the folder":                         filepath.Join(without, "config.json"),
	} {
		before := profiler.HBMNow().LiveBytes
		_, err := model.LoadLanguageModel(folder)
		wantRefusal(t, err, want)
		if profiler.HBMNow().LiveBytes != before {
			t.Errorf("%s: memory was kept", want)
		}
	}
}

func TestUnsupportedSettingsForGeneratingAreRefusedByName(t *testing.T) {
	newRuntime(t)
	config, prompts := tinyConfigs["llama"], [][]int{{1, 2, 3}}
	plain := randomModel(t, config)
	state, want := nn.StateDict(plain), plain.GenerateTokens(prompts, model.GenerateOptions{MaxTokens: 3})
	for refusal, folder := range map[string]string{
		"forced_bos_token_id and num_beams": putFile(t, savedModel(t, config, state), "generation_config.json",
			`{"num_beams": 4, "forced_bos_token_id": 0, "min_length": 0, "suppress_tokens": [], "repetition_penalty": 50}`),
		"a sliding_window or": savedModel(t, `{"sliding_window": 4,`+config[1:], state),
	} {
		m, err := model.LoadLanguageModel(folder)
		if err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, tensor.Try(func() { m.GenerateTokens(prompts) }), refusal)
		if got := m.GenerateTokens(prompts, model.GenerateOptions{MaxTokens: 3, IgnoreConfig: true}); !reflect.DeepEqual(got, want) {
			t.Errorf("ignoring %s gives %v, want %v", refusal, got, want)
		}
	}
}

// serveHub has a handler on loopback stand for the Hub.
func serveHub(t *testing.T, handle http.HandlerFunc) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
		w.Header().Set("ETag", filepath.Base(r.URL.Path))
		handle(w, r)
	}))
	t.Cleanup(server.Close)
	for name, value := range map[string]string{"HF_ENDPOINT": server.URL, "HF_HUB_CACHE": t.TempDir(), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"} {
		t.Setenv(name, value)
	}
}

func TestAnOptionalFileThatTheHubCannotGiveIsAnError(t *testing.T) {
	newRuntime(t)
	config := tinyConfigs["llama"]
	folder := putFile(t, savedModel(t, config, nn.StateDict(randomModel(t, config))), "tokenizer.json", `{"model": {"vocab": {}, "merges": []}}`)
	for _, name := range []string{"generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"} {
		serveHub(t, func(w http.ResponseWriter, r *http.Request) {
			if filepath.Base(r.URL.Path) == name {
				w.Header().Set("Retry-After", "86400")
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			http.ServeFile(w, r, filepath.Join(folder, filepath.Base(r.URL.Path)))
		})
		_, err := model.LoadLanguageModel("some/model")
		wantRefusal(t, err, name, "503")
	}
}

func TestAConfigurationByNameFetchesNothingElseAndCanBeInterrupted(t *testing.T) {
	newRuntime(t)
	serveHub(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/config.json") {
			dispatch.Current().Interrupt()
			<-r.Context().Done()
			return
		}
		http.ServeFile(w, r, "testdata/qwen3-8b/config.json")
	})
	if c, err := model.ReadConfig("some/model"); err != nil || c.Layers != 36 || c.DType != tensor.BFloat16 || dispatch.Interrupted() {
		t.Errorf("got %+v, %v", c, err)
	}
	_, err := model.LoadLanguageModel("some/model")
	wantRefusal(t, err, "interrupted")
}

func TestAConfigurationReadsAlikeHoweverItWasSaved(t *testing.T) {
	text := tinyConfigs["mistral"]
	want, err := model.ReadConfig(putFile(t, t.TempDir(), "config.json", text))
	for _, variant := range []string{"\ufeff" + text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") + "\r\n"} {
		if got, problem := model.ReadConfig(putFile(t, t.TempDir(), "config.json", variant)); err != nil || problem != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v, %v", got, err, problem)
		}
	}
}

var badConfigs = map[string]string{
	`{"model_type": "olmo2"}`:          `the model_type "olmo2" is not supported`,
	`{"hidden_size": 8}`:               "it has no model_type",
	`[]`:                               "holds a JSON array",
	"{\n\"model_type\": \"llama\",\n}": "line 3 is not valid JSON",
	`{"model_type": "llama", "hidden_size": "8"}`:                                                       "hidden_size cannot be a JSON string",
	`{"model_type": "llama", "num_attention_heads": 0}`:                                                 "the number of heads must be from 1",
	`{"model_type": "llama", "num_hidden_layers": 1000000000}`:                                          "layers must be from 1 to 1024",
	`{"model_type": "llama", "num_key_value_heads": 5}`:                                                 "32 heads cannot share 5",
	`{"model_type": "llama", "hidden_act": "xielu"}`:                                                    `the activation "xielu" is not supported`,
	`{"model_type": "llama", "rope_scaling": {"type": "longrope"}}`:                                     "needs a short_factor and a long_factor, each of 64 numbers",
	`{"model_type": "llama", "rope_scaling": {"type": "axial"}}`:                                        `the rope_type "axial" is not supported`,
	`{"model_type": "bert"}`:                                                                            "model.LoadEncoder(",
	`{"model_type": "vit", "architectures": ["ViTModel"]}`:                                              "an example of its inputs",
	`{"model_type": "t5", "architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": true}`: "AutoModelForSeq2SeqLM.from_pretrained(",
	`{"model_type": "gemma3", "text_config": {"use_bidirectional_attention": true}}`:                    "use_bidirectional_attention is not supported",
	`{"model_type": "gemma3_text", "sliding_window_pattern": 0}`:                                        "sliding_window_pattern must be from 1",
	`{"model_type": "gemma2", "layer_types": ["full_attention"]}`:                                       "1 entries, for 26 layers",
	`{"model_type": "phi3", "partial_rotary_factor": 2}`:                                                "must be from 0 to 1",
	`{"model_type": "mixtral", "num_experts_per_tok": 9}`:                                               "experts for each token must be from 1 to 8",
	`{"model_type": "qwen3_moe", "decoder_sparse_step": 0}`:                                             "decoder_sparse_step must be from 1",
	`{"model_type": "deepseek_v2", "norm_topk_prob": true}`:                                             "norm_topk_prob is not supported",
	`{"model_type": "deepseek_v3", "scoring_func": "softmax"}`:                                          `the scoring_func "softmax" is not supported`,
	`{"model_type": "deepseek_v3", "n_group": 7}`:                                                       "256 experts do not make 7 groups",
	`{"model_type": "llama", "rope_scaling": {"type": "linear"}}`:                                       "needs a factor",
	`{"model_type": "llama", "partial_rotary_factor": 0.5}`:                                             "partial_rotary_factor is not supported",
	`{"model_type": "qwen2", "layer_types": ["linear_attention"]}`:                                      `layer_types has "linear_attention"`,
	`{"model_type": "qwen3", "layer_types": ["sliding_attention"]}`:                                     `layer_types has "sliding_attention"`,
	`{"model_type": "gpt2", "add_cross_attention": true}`:                                               "add_cross_attention is not supported",
	`{"model_type": "llama", "is_causal": false}`:                                                       "is_causal is off",
	`{"model_type": "gpt2", "is_causal": null}`:                                                         "is_causal is off",
	`{"model_type": "llama", "per_layer_config": {"0": {}}}`:                                            "per_layer_config is not supported",
	`{"model_type": "llama", "configuration_files": ["a"]}`:                                             "configuration_files",
	`{"model_type": "llama", "dtype": "int8"}`:                                                          `the dtype "int8" is not supported`,
	`{"model_type": "llama", "rope_theta": Infinity}`:                                                   "rope_theta cannot be a JSON number Infinity",
	`{"model_type": "qwen3", "rope_parameters": {"full_attention": {}}}`:                                "for each type of layer",
	`{"model_type": "gpt2", "n_head": 7}`:                                                               "768 does not make 7 heads",
	`{"model_type": "gpt2", "x": "` + strings.Repeat("x", 4<<20) + `"}`:                                 "larger than the limit of 4.0 MiB",
}

func TestABadConfigurationIsRefusedByName(t *testing.T) {
	for text, want := range badConfigs {
		_, err := model.ReadConfig(putFile(t, t.TempDir(), "config.json", text))
		wantRefusal(t, err, "config.json", want)
	}
}

// Whatever is accepted makes a model that runs, or an error.
func FuzzReadConfig(f *testing.F) {
	for _, text := range tinyConfigs {
		f.Add(text)
	}
	f.Add(`{"model_type": "qwen2", "num_hidden_layers": 1, "eos_token_id": [1], "rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": 8}}`)
	newRuntime(f, "backend", "dry")
	path := filepath.Join(f.TempDir(), "config.json")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
		c, err := model.ReadConfig(path)
		if err != nil {
			return
		}
		c.Layers = 1
		tensor.Scope(func() {
			m, err := model.NewLanguageModel(c, 0)
			if err == nil {
				err = tensor.Try(func() { m.Forward(tensor.Full(0, 1, 1)) })
			}
			if err != nil && !strings.Contains(err.Error(), "out of HBM") && !strings.Contains(err.Error(), "elements") {
				t.Error(err)
			}
		})
	})
}

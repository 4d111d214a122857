package model_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// halved is a user's block, around one of the model's.
type halved struct {
	Inner transformer.SequenceModule `nn:""`
}

func (h *halved) Forward(x *tensor.Tensor) *tensor.Tensor {
	return h.ForwardWith(x, new(transformer.Sequence))
}

func (h *halved) ForwardWith(x *tensor.Tensor, s *transformer.Sequence) *tensor.Tensor {
	return h.Inner.ForwardWith(x, s).Lerp(x, 0.5)
}

func TestACompiledModelAndACacheFollowEachReplacement(t *testing.T) {
	newRuntime(t)
	m, ids := randomModel(t, tinyConfigs["deepseek_v3"]), tensor.RandInt(0, 300, 2, 6)
	compiled := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{m.Forward(in[0])} })
	compiled.Call(ids)
	before, block := compiled.Call(ids)[0], m.Model.Blocks[1].(*transformer.DecoderBlock)
	attention := block.Attention.(*transformer.LatentAttention)
	for i, replace := range []func(){
		func() { attention.KVUp = nn.Sequential{attention.KVUp, nn.Tanh{}} },
		func() { block.MLP = transformer.NewGatedMLP(32, 8) },
		func() { block.Attention = transformer.NewGroupedAttention(32, 4, 1) },
		func() { m.Model.Blocks[0] = &halved{Inner: m.Model.Blocks[0]} },
		func() { m.Model.Blocks = append(m.Model.Blocks, block) },
		func() { m.Model.Norm = nn.NewLayerNorm(32) },
		func() { m.Head = nn.NewLinear(32, 3) },
	} {
		replace()
		now := m.Forward(ids)
		if slices.Equal(now.Shape(), before.Shape()) && now.AllClose(before, 1e-3, 1e-3) {
			t.Errorf("replacement %d changed nothing", i)
		}
		wantNear(t, fmt.Sprint("compiled, after replacement ", i), compiled.Call(ids)[0], now)
		cache := m.NewCache(2, 6)
		m.Next(ids.Narrow(1, 0, 5), cache)
		wantNear(t, fmt.Sprint("with a cache, after replacement ", i), m.Next(ids.Narrow(1, 5, 1), cache), now.Select(1, 5))
		before = now
	}

	cache := m.NewCache(2, 6)
	m.Model.Blocks = append(m.Model.Blocks, block)
	wantRefusal(t, tensor.Try(func() { m.Next(ids, cache) }), "slots for 3 layers")
	block.Attention = attention
	wantRefusal(t, tensor.Try(func() { m.Next(ids, cache) }), "make a new one after changing the model")
	wantRefusal(t, tensor.Try(func() { m.ForwardMasked(ids, tensor.Ones(2, 5)) }), "and the mask [2 5]")
	block.MLP = nil
	wantRefusal(t, tensor.Try(func() { m.Forward(ids) }), "mlp is nil")
}

func TestEachLayerWithAWeightIsAModuleThatRunsUnderItsPath(t *testing.T) {
	forEachTinyModel(t, func(t *testing.T, m *model.LanguageModel) {
		ran := map[string]bool{}
		for name := range nn.StateDict(m) {
			path := name[:strings.LastIndexByte(name, '.')]
			ran[path] = false
			nn.RegisterForwardHook(m, path, func(_, _ *tensor.Tensor) *tensor.Tensor {
				ran[path] = true
				return nil
			})
		}
		m.Forward(tensor.Full(1, 1, 2))
		for path, hasRun := range ran {
			if !hasRun {
				t.Errorf("the hook on %s did not run", path)
			}
		}
	})
}

func TestACacheIsReadAgainWhenTheRotaryFrequenciesChange(t *testing.T) {
	newRuntime(t, "mode", "fuse")
	// The length is past one of the chunks in which the cache is read again.
	m := randomModel(t, strings.Replace(tinyConfigs["phi3"], `"original_max_position_embeddings": 200`, `"original_max_position_embeddings": 260`, 1))
	ids, cache := tensor.RandInt(0, 300, 1, 263), m.NewCache(1, 263)
	next := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{m.Next(in[0], cache)} })
	for _, n := range []int{257, 1, 1, 1, 1, 1, 1} {
		logits := next.Call(ids.Narrow(1, cache.Len(), n))[0]
		wantNear(t, fmt.Sprint("after ", cache.Len(), " tokens, the logits"), logits, m.Forward(ids.Narrow(1, 0, cache.Len())).Select(1, -1))
	}
}

func TestJitterAndDropoutActOnlyInTraining(t *testing.T) {
	newRuntime(t)
	for _, settings := range []string{
		`"mixtral", "router_jitter_noise": 0.3`, `"phi3", "resid_pdrop": 0.3`, `"gemma2", "head_dim": 8, "attention_dropout": 0.3`,
	} {
		m, ids := randomModel(t, `{"model_type": `+settings+", "+llamaSizes+"}"), tensor.RandInt(0, 300, 1, 4)
		evaluated := m.Forward(ids)
		nn.Train(m)
		if m.Forward(ids).AllClose(evaluated, 1e-3, 1e-3) {
			t.Errorf("%s changes nothing in training", settings)
		}
		wantNear(t, settings+" with a cache", m.Next(ids, m.NewCache(1, 4)), evaluated.Select(1, -1))
	}
}

func TestAnUnsupportedModelIsRefusedByItsConfigurationAlone(t *testing.T) {
	newRuntime(t)
	for config, want := range map[string]string{
		`{"model_type": "olmo2"}`: `AutoModelForCausalLM.from_pretrained("some/model", revision="v2")`,
		`{"model_type": "llama", "architectures": ["LlamaForSequenceClassification"]}`: "AutoModelForSequenceClassification.from_pretrained(",
		`{"model_type": "llama", "hidden_act": "xielu"}`:                               "torch.export.export(",
		`{"model_type": "roberta"}`:                                                    `model.LoadEncoder("some/model@v2")`,
	} {
		serveHub(t, func(w http.ResponseWriter, r *http.Request) {
			if !strings.HasSuffix(r.URL.Path, "/config.json") {
				t.Errorf("%s was asked for", r.URL.Path)
			}
			w.Header().Set("Content-Length", fmt.Sprint(len(config)))
			fmt.Fprint(w, config)
		})
		_, err := model.LoadLanguageModel("some/model@v2")
		wantRefusal(t, err, want)
	}
}

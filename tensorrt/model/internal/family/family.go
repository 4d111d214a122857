// Package family knows the architectures of language models. Each family has a file, which reads its
// config.json as transformers does and builds it from package transformer's layers, and a row in the table below.
package family

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/model/internal/weights"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

type family struct {
	// read fills in a Config from config.json, and the family's defaults.
	read func(c *Config, text []byte) error
	// build returns the model without its output layer.
	build func(b builder) transformer.SequenceModule
	// check, if there is one, refuses sizes that do not go together.
	check func(c *Config) error
	// rename, if there is one, takes a name in a checkpoint to the model's, or to "" for a tensor that is not used.
	rename func(c *Config, stored string) string
	// body and embedding are the names of those parts, if they are not Llama's.
	body, embedding string
}

// families has transformers' model_types.
var families = map[string]family{
	"deepseek_v2": {read: readDeepSeekV2, build: buildDeepSeek, check: checkDeepSeek},
	"deepseek_v3": {read: readDeepSeekV3, build: buildDeepSeek, check: checkDeepSeek, rename: renameDeepSeek},
	"gemma2":      {read: readGemma2, build: buildGemma},
	"gemma3_text": {read: readGemma3, build: buildGemma, rename: renameGemma3},
	"gpt2":        {read: readGPT2, build: buildGPT2, check: checkGPT2, body: "transformer", embedding: "wte"},
	"gpt_oss":     {read: readGPTOSS, build: buildGPTOSS},
	"llama":       {read: readLlama, build: buildLlama},
	"mistral":     {read: readMistral, build: buildLlama},
	"mixtral":     {read: readMixtral, build: buildLlama, rename: renameMixtral},
	"phi3":        {read: readPhi3, build: buildPhi3},
	"qwen2":       {read: readQwen2, build: buildLlama},
	"qwen3":       {read: readQwen3, build: buildLlama},
	"qwen3_moe":   {read: readQwen3MoE, build: buildLlama},
}

// Types lists the model_types that are supported.
func Types() []string { return slices.Sorted(maps.Keys(families)) }

// Read takes the text of a config.json, whose model_type is one of [Types].
func Read(modelType string, text []byte, spread float64) (Config, error) {
	c := Config{Type: modelType, spread: spread}
	err := families[modelType].read(&c, text)
	return c, err
}

// Head is the name of the output layer.
const Head = "lm_head"

func (c *Config) body() string { return cmp.Or(families[c.Type].body, "model") }

// Embedding returns the name of the weight that the output layer may share.
func (c *Config) Embedding() string {
	return c.body() + "." + cmp.Or(families[c.Type].embedding, "embed_tokens") + ".weight"
}

// unused matches what older versions of transformers saved and the model computes, and the scales of a quantised cache.
var unused = regexp.MustCompile(`\.attn\.(masked_)?bias$|\.rotary_emb\.inv_freq$|\.(k|v|kv)_scale$`)

// Rename takes a name in a checkpoint to the model's, or to "" for a tensor that is not used.
func (c *Config) Rename(stored string) string {
	name := stored
	if rename := families[c.Type].rename; rename != nil {
		name = rename(c, stored)
	}
	switch {
	case name == "" || unused.MatchString(name):
		return ""
	case strings.HasPrefix(name, c.body()+".") || strings.HasPrefix(name, Head+"."):
		return name
	}
	// A model that was saved without its output layer has no prefix either.
	return c.body() + "." + name
}

// Build returns a model's two parts. The configuration must have passed its Check.
func (c *Config) Build(w *weights.Source) (body transformer.SequenceModule, head nn.Module, err error) {
	err = w.Build(func() {
		b := builder{Config: c, weights: w, path: c.body(), shared: &shared{rotaries: map[*ropeSettings]*transformer.Rotary{}}}
		body = families[c.Type].build(b)
		head = &nn.Linear{Weight: b.shared.embedding}
		if !c.Tied {
			head = w.Linear(Head, c.spread, c.Hidden, c.Vocabulary, false)
		}
	})
	return body, head, err
}

// A builder makes the parts that lie under one path of a model.
type builder struct {
	*Config
	weights *weights.Source
	path    string
	// layer is the number of the block that the path is in.
	layer  int
	shared *shared
}

// shared is what several parts of one model hold.
type shared struct {
	embedding *tensor.Tensor
	rotaries  map[*ropeSettings]*transformer.Rotary
}

// name returns the full name of something under the builder's path.
func (b builder) name(part string) string { return b.path + "." + part }

// in returns a builder for a part.
func (b builder) in(part string) builder {
	b.path = b.name(part)
	return b
}

func (b builder) linear(name string, in, out int, bias bool) *nn.Linear {
	return b.weights.Linear(b.name(name), b.spread, in, out, bias)
}

// blocks makes one for each layer.
func (b builder) blocks(name string, block func(b builder) transformer.SequenceModule) (blocks transformer.Blocks) {
	for i := range b.Layers {
		b.layer = i
		blocks = append(blocks, block(b.in(name).in(strconv.Itoa(i))))
	}
	return blocks
}

// activations has transformers' names.
var activations = map[string]nn.Module{
	"silu": nn.SiLU{}, "swish": nn.SiLU{}, "relu": nn.ReLU{}, "gelu": nn.GELU{},
	"gelu_new": nn.TanhGELU{}, "gelu_fast": nn.TanhGELU{}, "gelu_pytorch_tanh": nn.TanhGELU{},
}

// Activation returns the module that transformers has under a name, or nil if that is not supported.
func Activation(name string) nn.Module { return activations[name] }

package family

// Gemma 2 has four norms in a block, a window in every other layer, and caps on its scores and logits.
// Gemma 3 normalises the query and the key in place of the cap on scores, and its sliding layers have their own rotary settings.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"

	"github.com/gotpu/gotpu/tensorrt/transformer"
)

type gemmaFile struct {
	Activation    string   `json:"hidden_activation"`
	QueryScalar   float64  `json:"query_pre_attn_scalar"`
	LogitCap      *float64 `json:"final_logit_softcapping"`
	ScoreCap      *float64 `json:"attn_logit_softcapping"`
	Bidirectional bool     `json:"use_bidirectional_attention"`
	// In Gemma 3, the last of each Period layers has no window.
	Period     int     `json:"sliding_window_pattern"`
	LocalTheta float64 `json:"rope_local_base_freq"`
}

func (c *Config) readGemma(text []byte, file *llamaFile, own *gemmaFile) error {
	file.Hidden, file.Intermediate, file.Layers = 2304, 9216, 26
	file.Heads, file.KVHeads, file.HeadSize = 8, new(4), new(256)
	file.Eps, file.Window, file.Tied, file.PadToken = 1e-6, new(4096), true, new(0)
	own.Activation, own.QueryScalar = "gelu_pytorch_tanh", 256
	switch err := c.readShared(text, file, own); {
	case err != nil:
		return err
	case own.Bidirectional:
		return notSupported("use_bidirectional_attention is not supported")
	case own.QueryScalar <= 0:
		return fmt.Errorf("query_pre_attn_scalar must be above 0, not %v", own.QueryScalar)
	}
	c.activation, c.normOffset = own.Activation, 1
	c.qkvBias, c.outBias = file.AttentionBias, file.AttentionBias
	c.scale, c.scoreCap, c.LogitCap = 1/math.Sqrt(own.QueryScalar), orZero(own.ScoreCap), orZero(own.LogitCap)
	return nil
}

func readGemma2(c *Config, text []byte) error {
	file := llamaFile{Vocabulary: 256000, Context: 8192}
	if err := c.readGemma(text, &file, &gemmaFile{LogitCap: new(30.0), ScoreCap: new(50.0)}); err != nil {
		return err
	}
	return cmp.Or(c.readWindows(&file, orZero(file.Window), true, false), c.readRope(text, usualTheta))
}

func readGemma3(c *Config, text []byte) error {
	file, own := llamaFile{Vocabulary: 262208, Context: 131072}, gemmaFile{Period: 6, LocalTheta: usualTheta}
	if err := c.readGemma(text, &file, &own); err != nil {
		return err
	}
	if own.ScoreCap != nil {
		return notSupported("attn_logit_softcapping is not supported for Gemma 3, in which transformers reads it and does not apply it")
	}
	if err := checkSizes(size{what: "sliding_window_pattern", n: own.Period, limit: maxLayers}); err != nil {
		return err
	}
	c.headNorms = true
	pattern := append(slices.Repeat([]bool{true}, own.Period-1), false)
	return cmp.Or(c.readRopeByLayerType(text, 1e6, own.LocalTheta), c.readWindows(&file, orZero(file.Window), pattern...))
}

// Multimodal is the model_type of Gemma 3 with an image encoder.
const Multimodal = "gemma3"

// TextPart takes the config.json of a [Multimodal] model to that of the language model inside it.
func TextPart(text []byte) ([]byte, error) {
	var outer map[string]json.RawMessage
	var file struct {
		Inner map[string]json.RawMessage `json:"text_config"`
	}
	if err := cmp.Or(pyjson.Unmarshal(text, &outer), pyjson.Unmarshal(text, &file)); err != nil {
		return nil, err
	}
	inner := file.Inner
	if inner == nil {
		inner = map[string]json.RawMessage{}
	}
	// The outer model has the output layer, so it decides whether that is tied, and it has no cap.
	delete(inner, "tie_word_embeddings")
	delete(inner, "final_logit_softcapping")
	for _, key := range []string{"dtype", "torch_dtype", "tie_word_embeddings", "quantization_config", "transformers_weights", "bos_token_id", "eos_token_id"} {
		if isGiven(outer[key]) {
			inner[key] = outer[key]
		}
	}
	if isGiven(outer["torch_dtype"]) && !isGiven(outer["dtype"]) {
		delete(inner, "dtype")
	}
	inner["model_type"], inner["architectures"] = []byte(`"gemma3_text"`), []byte(`["Gemma3ForCausalLM"]`)
	return json.MarshalIndent(inner, "", "  ")
}

// renameGemma3 takes the language model out of a multimodal checkpoint.
func renameGemma3(_ *Config, stored string) string {
	name := strings.TrimPrefix(stored, "model.")
	if strings.HasPrefix(name, "vision_tower.") || strings.HasPrefix(name, "multi_modal_projector.") {
		return ""
	}
	if inner, isInner := strings.CutPrefix(name, "language_model."); isInner {
		return inner
	}
	return stored
}

func buildGemma(b builder) transformer.SequenceModule {
	tokens := b.embedding()
	tokens.Scale = float64(float32(math.Sqrt(float64(b.Hidden))))
	return b.decoder(tokens, func(b builder) transformer.SequenceModule {
		return &transformer.SandwichBlock{
			Attention:        b.in("self_attn").attention(),
			MLP:              b.in("mlp").gatedMLP(b.Intermediate),
			AttentionNorm:    b.norm("input_layernorm", b.Hidden),
			AttentionOutNorm: b.norm("post_attention_layernorm", b.Hidden),
			MLPNorm:          b.norm("pre_feedforward_layernorm", b.Hidden),
			MLPOutNorm:       b.norm("post_feedforward_layernorm", b.Hidden),
		}
	})
}

package family

// This file has Llama, and the settings and parts that the families which descend from it share.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// llamaFile has pointers where null means something other than a field that is left out.
type llamaFile struct {
	Vocabulary    int      `json:"vocab_size"`
	Context       int      `json:"max_position_embeddings"`
	Hidden        int      `json:"hidden_size"`
	Intermediate  int      `json:"intermediate_size"`
	Layers        int      `json:"num_hidden_layers"`
	Heads         int      `json:"num_attention_heads"`
	KVHeads       *int     `json:"num_key_value_heads"`
	HeadSize      *int     `json:"head_dim"`
	Activation    string   `json:"hidden_act"`
	Eps           float64  `json:"rms_norm_eps"`
	Tied          bool     `json:"tie_word_embeddings"`
	AttentionBias bool     `json:"attention_bias"`
	MLPBias       bool     `json:"mlp_bias"`
	DropAttention float64  `json:"attention_dropout"`
	Window        *int     `json:"sliding_window"`
	LayerTypes    []string `json:"layer_types"`
	PadToken      *int     `json:"pad_token_id"`
}

// orZero reads a setting that may be null.
func orZero[T any](p *T) (value T) {
	if p == nil {
		return value
	}
	return *p
}

// readShared reads the text over a family's defaults: those in file, and any in more. It takes what all families read alike.
func (c *Config) readShared(text []byte, file *llamaFile, more ...any) error {
	file.Activation = cmp.Or(file.Activation, "silu")
	for _, into := range append(more, file) {
		if err := pyjson.Unmarshal(text, into); err != nil {
			return err
		}
	}
	c.Vocabulary, c.Context, c.Tied = file.Vocabulary, file.Context, file.Tied
	c.Layers, c.Hidden, c.Intermediate = file.Layers, file.Hidden, file.Intermediate
	c.Heads, c.KVHeads = file.Heads, *cmp.Or(file.KVHeads, &file.Heads)
	c.HeadSize = cmp.Or(orZero(file.HeadSize), file.Hidden/max(file.Heads, 1))
	c.activation, c.eps, c.dropAttention, c.padToken = file.Activation, file.Eps, file.DropAttention, file.PadToken
	return nil
}

const fullAttention, slidingAttention = "full_attention", "sliding_attention"

// readWindows gives a window to the layers that layer_types names, or without that to those of a pattern, as in Config.sliding.
func (c *Config) readWindows(file *llamaFile, window int, pattern ...bool) error {
	c.OwnsWindow = true
	if file.LayerTypes != nil {
		pattern = nil
		for _, kind := range file.LayerTypes {
			if kind != fullAttention && kind != slidingAttention {
				return notSupported("layer_types has %q, which is not supported, as %s and %s are", kind, fullAttention, slidingAttention)
			}
			pattern = append(pattern, kind == slidingAttention)
		}
	}
	anySlides := slices.Contains(pattern, true)
	switch {
	case anySlides && window == 0:
		return fmt.Errorf("layer_types has %q, and this %s model has no sliding window", slidingAttention, c.Type)
	case file.LayerTypes != nil && len(pattern) != c.Layers:
		return fmt.Errorf("layer_types has %d entries, for %d layers", len(pattern), c.Layers)
	case anySlides || len(pattern) == 0:
		c.Window, c.sliding = window, pattern
	default: // no layer slides
		c.slidingRope = nil
	}
	return nil
}

// readOneWindow is readWindows for a family whose layers are all alike. There transformers applies layer_types to its cache alone.
func (c *Config) readOneWindow(file *llamaFile, window int) error {
	if window != 0 && slices.Contains(file.LayerTypes, fullAttention) {
		return notSupported("layer_types is not supported for a model that has its sliding_window in every layer")
	}
	return c.readWindows(file, window)
}

// readNoWindow is readWindows for a family that has none.
func (c *Config) readNoWindow(file *llamaFile) error {
	if file.LayerTypes == nil {
		return nil
	}
	return c.readWindows(file, 0)
}

func readLlama(c *Config, text []byte) error {
	file := llamaFile{Vocabulary: 32000, Context: 2048, Hidden: 4096, Intermediate: 11008, Layers: 32, Heads: 32, Eps: 1e-6}
	if err := c.readShared(text, &file); err != nil {
		return err
	}
	c.qkvBias, c.outBias, c.mlpBias = file.AttentionBias, file.AttentionBias, file.MLPBias
	return cmp.Or(c.readNoWindow(&file), c.readRope(text, usualTheta))
}

func buildLlama(b builder) transformer.SequenceModule {
	return b.decoder(b.embedding(), func(b builder) transformer.SequenceModule {
		attention := b.in("self_attn").attention()
		if b.isMixture() {
			return b.block(attention, b.in("mlp").sparseMLP())
		}
		return b.block(attention, b.in("mlp").gatedMLP(b.Intermediate))
	})
}

func (b builder) decoder(tokens *transformer.TokenEmbedding, block func(b builder) transformer.SequenceModule) *transformer.Decoder {
	return &transformer.Decoder{Tokens: tokens, Blocks: b.blocks("layers", block), Norm: b.norm("norm", b.Hidden)}
}

func (b builder) embedding() *transformer.TokenEmbedding {
	e := &transformer.TokenEmbedding{Weight: b.weights.Drawn(b.name("embed_tokens.weight"), b.spread, b.Vocabulary, b.Hidden)}
	b.shared.embedding = e.Weight
	if b.padToken == nil || *b.padToken < -b.Vocabulary || *b.padToken >= b.Vocabulary {
		return e
	}
	e.Padding = new((*b.padToken + b.Vocabulary) % b.Vocabulary)
	if b.weights.IsRandom() {
		// A write by index leaves a table's shards where they are, and a write to a slice would gather them.
		row := func() *tensor.Tensor {
			return tensor.Call("new_full", e.Weight, []int{1}, *e.Padding, tensor.Kw{"dtype": tensor.Int64})[0]
		}
		tensor.NoGrad(func() { tensor.Scope(func() { tensor.Call("index_fill_.int_Scalar", e.Weight, 0, row(), 0) }) })
	}
	return e
}

func (b builder) norm(name string, size int) *nn.RMSNorm {
	return &nn.RMSNorm{Weight: b.weights.Filled(b.name(name+".weight"), 1-b.normOffset, size), Eps: b.eps, Offset: b.normOffset}
}

func (b builder) block(attention transformer.SequenceModule, mlp nn.Module) *transformer.DecoderBlock {
	return &transformer.DecoderBlock{
		Attention:     attention,
		MLP:           mlp,
		AttentionNorm: b.norm("input_layernorm", b.Hidden),
		MLPNorm:       b.norm("post_attention_layernorm", b.Hidden),
		Dropout:       nn.Dropout{P: b.dropResidual},
	}
}

func (b builder) attention() *transformer.GroupedAttention {
	a, queries, keys := b.bareAttention(), b.Heads*b.HeadSize, b.KVHeads*b.HeadSize
	a.Query = b.linear("q_proj", b.Hidden, queries, b.qkvBias)
	a.Key = b.linear("k_proj", b.Hidden, keys, b.qkvBias)
	a.Value = b.linear("v_proj", b.Hidden, keys, b.qkvBias)
	a.Out = b.linear("o_proj", queries, b.Hidden, b.outBias)
	if b.headNorms {
		a.QueryNorm, a.KeyNorm = b.norm("q_norm", b.HeadSize), b.norm("k_norm", b.HeadSize)
	}
	return a
}

// bareAttention has no parameters yet.
func (b builder) bareAttention() *transformer.GroupedAttention {
	a := &transformer.GroupedAttention{
		Heads: b.Heads, KVHeads: b.KVHeads, HeadSize: b.HeadSize,
		Rotary: b.rotary(), Scale: b.scale, SoftCap: b.scoreCap, Dropout: nn.Dropout{P: b.dropAttention},
	}
	if b.slides(b.layer) {
		a.Window = b.Window
	}
	return a
}

func (b builder) gatedMLP(hidden int) *transformer.GatedMLP {
	return &transformer.GatedMLP{
		Gate:       b.linear("gate_proj", b.Hidden, hidden, b.mlpBias),
		Up:         b.linear("up_proj", b.Hidden, hidden, b.mlpBias),
		Down:       b.linear("down_proj", hidden, b.Hidden, b.mlpBias),
		Activation: activations[b.activation],
	}
}

package family

import (
	"cmp"
	"fmt"
	"math"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// GPT-2 can leave its scores unscaled, and divide them by the layer's number.
type gpt2Settings struct{ unscaled, scaleByLayer bool }

type gpt2File struct {
	Vocabulary    int     `json:"vocab_size"`
	Context       int     `json:"n_positions"`
	Hidden        int     `json:"n_embd"`
	Layers        int     `json:"n_layer"`
	Heads         int     `json:"n_head"`
	Intermediate  int     `json:"n_inner"`
	Activation    string  `json:"activation_function"`
	Eps           float64 `json:"layer_norm_epsilon"`
	DropEmbedding float64 `json:"embd_pdrop"`
	DropAttention float64 `json:"attn_pdrop"`
	DropResidual  float64 `json:"resid_pdrop"`
	Scaled        bool    `json:"scale_attn_weights"`
	Tied          bool    `json:"tie_word_embeddings"`
	ScaleByLayer  bool    `json:"scale_attn_by_inverse_layer_idx"`
	Cross         bool    `json:"add_cross_attention"`
	// The names that other models use take the place of GPT-2's own.
	OtherContext int `json:"max_position_embeddings"`
	OtherHidden  int `json:"hidden_size"`
	OtherLayers  int `json:"num_hidden_layers"`
	OtherHeads   int `json:"num_attention_heads"`
}

func readGPT2(c *Config, text []byte) error {
	file := gpt2File{
		Vocabulary: 50257, Context: 1024, Hidden: 768, Layers: 12, Heads: 12, Activation: "gelu_new", Eps: 1e-5,
		DropEmbedding: 0.1, DropAttention: 0.1, DropResidual: 0.1, Scaled: true, Tied: true,
	}
	if err := pyjson.Unmarshal(text, &file); err != nil {
		return err
	}
	if file.Cross {
		return notSupported("add_cross_attention is not supported")
	}
	c.Vocabulary, c.Tied = file.Vocabulary, file.Tied
	c.Context, c.Layers = cmp.Or(file.OtherContext, file.Context), cmp.Or(file.OtherLayers, file.Layers)
	c.Hidden, c.Heads = cmp.Or(file.OtherHidden, file.Hidden), cmp.Or(file.OtherHeads, file.Heads)
	c.Intermediate, c.KVHeads, c.HeadSize = cmp.Or(file.Intermediate, 4*c.Hidden), c.Heads, c.Hidden/max(c.Heads, 1)
	c.activation, c.eps = file.Activation, file.Eps
	c.gpt2 = gpt2Settings{unscaled: !file.Scaled, scaleByLayer: file.ScaleByLayer}
	c.dropEmbedding, c.dropAttention, c.dropResidual = file.DropEmbedding, file.DropAttention, file.DropResidual
	return nil
}

func checkGPT2(c *Config) error {
	switch {
	case c.Heads != c.KVHeads:
		return fmt.Errorf("%d heads cannot share %d key-value heads", c.Heads, c.KVHeads)
	case c.Heads*c.HeadSize != c.Hidden:
		return fmt.Errorf("a hidden size of %d does not make %d heads of %d", c.Hidden, c.Heads, c.HeadSize)
	}
	return nil
}

func buildGPT2(b builder) transformer.SequenceModule {
	b.shared.embedding = b.weights.Drawn(b.name("wte.weight"), b.spread, b.Vocabulary, b.Hidden)
	return &transformer.GPT2Decoder{
		Tokens:    &nn.Embedding{Weight: b.shared.embedding},
		Positions: &nn.Embedding{Weight: b.weights.Drawn(b.name("wpe.weight"), b.spread, b.Context, b.Hidden)},
		Dropout:   nn.Dropout{P: b.dropEmbedding},
		Blocks:    b.blocks("h", builder.gpt2Block),
		Norm:      b.layerNorm("ln_f"),
	}
}

func (b builder) gpt2Block() transformer.SequenceModule {
	// What is added to the residual stream starts smaller, the more of it there is.
	small := b.spread / math.Sqrt(2*float64(b.Layers))
	return &transformer.GPT2Block{
		AttentionNorm: b.layerNorm("ln_1"),
		Attention: &transformer.GPT2Attention{
			QKV:     b.conv1D("attn.c_attn", b.spread, b.Hidden, 3*b.Hidden),
			Out:     b.conv1D("attn.c_proj", small, b.Hidden, b.Hidden),
			Dropout: nn.Dropout{P: b.dropAttention},
			Heads:   b.Heads, HeadSize: b.HeadSize, Window: b.Window, Scale: b.gpt2Scale(),
		},
		MLPNorm: b.layerNorm("ln_2"),
		MLP: &transformer.GPT2MLP{
			Up:         b.conv1D("mlp.c_fc", b.spread, b.Hidden, b.Intermediate),
			Down:       b.conv1D("mlp.c_proj", small, b.Intermediate, b.Hidden),
			Activation: activations[b.activation],
		},
		Dropout: nn.Dropout{P: b.dropResidual},
	}
}

// gpt2Scale returns 0 for the usual one.
func (b builder) gpt2Scale() float64 {
	if b.gpt2 == (gpt2Settings{}) {
		return 0
	}
	scale := 1.0
	if !b.gpt2.unscaled {
		scale /= math.Sqrt(float64(b.HeadSize))
	}
	if b.gpt2.scaleByLayer {
		scale /= float64(b.layer + 1)
	}
	return scale
}

func (b builder) layerNorm(name string) *nn.LayerNorm {
	name = b.name(name)
	return &nn.LayerNorm{Weight: b.weights.Filled(name+".weight", 1, b.Hidden), Bias: b.weights.Filled(name+".bias", 0, b.Hidden), Eps: b.eps}
}

// conv1D is transformers' name for a linear layer whose weight is [in, out].
func (b builder) conv1D(name string, spread float64, in, out int) *nn.Linear {
	name = b.name(name)
	return &nn.Linear{Weight: b.weights.Drawn(name+".weight", spread, in, out), Bias: b.weights.Filled(name+".bias", 0, out), Transposed: true}
}

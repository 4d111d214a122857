package family

// gpt-oss has a window in every other layer, a sink for each head, and experts with biases and a clamped activation.

import (
	"cmp"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

type gptOSSSettings struct {
	Alpha float64 `json:"swiglu_alpha"`
	Limit float64 `json:"swiglu_limit"`
}

func readGPTOSS(c *Config, text []byte) error {
	file := llamaFile{
		Vocabulary: 201088, Context: 131072, Hidden: 2880, Intermediate: 2880, Layers: 36, Heads: 64, KVHeads: new(8), HeadSize: new(64),
		Eps: 1e-5, Window: new(128), AttentionBias: true,
	}
	c.gptOSS = gptOSSSettings{Alpha: 1.702, Limit: 7}
	if err := cmp.Or(c.readShared(text, &file, &c.gptOSS), c.readMixture(text, mixtureFile{Experts: 128, Active: 4})); err != nil {
		return err
	}
	c.qkvBias, c.outBias = file.AttentionBias, file.AttentionBias
	const usual = `{"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}`
	return cmp.Or(c.readWindows(&file, orZero(file.Window), true, false), c.readRopeOver(text, ropeFile{Theta: 150000, Parameters: []byte(usual)}))
}

func buildGPTOSS(b builder) transformer.SequenceModule {
	return b.decoder(b.embedding(), func(b builder) transformer.SequenceModule {
		attention := b.in("self_attn").attention()
		attention.Sinks = b.weights.Drawn(b.name("self_attn.sinks"), b.spread, b.Heads)
		return b.block(attention, b.in("mlp").clampedMixture())
	})
}

func (b builder) clampedMixture() *transformer.Mixture {
	w, hidden := b.weights, b.expertIntermediate()
	router := &nn.Linear{
		Weight: w.Drawn(b.name("router.weight"), b.spread, b.Experts, b.Hidden),
		Bias:   w.Drawn(b.name("router.bias"), b.spread, b.Experts),
	}
	experts := &nn.Experts{
		GateUp:     w.Transposed(b.name("experts.gate_up_proj"), b.spread, b.Experts, b.Hidden, 2*hidden),
		GateUpBias: w.Filled(b.name("experts.gate_up_proj_bias"), 0, b.Experts, 2*hidden),
		Down:       w.Transposed(b.name("experts.down_proj"), b.spread, b.Experts, hidden, b.Hidden),
		DownBias:   w.Filled(b.name("experts.down_proj_bias"), 0, b.Experts, b.Hidden),
		Transposed: true,
		Gate:       nn.ClampedSwiGLU{Alpha: b.gptOSS.Alpha, Limit: b.gptOSS.Limit},
	}
	// transformers takes a softmax of the chosen logits alone, which is the same as normalising their shares of the whole.
	return &transformer.Mixture{Router: router, Experts: experts, K: b.ActiveExperts, Normalize: true}
}

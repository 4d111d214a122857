package family

// Phi-3 is Llama with fused projections. It may turn only a part of each head, and stretches its positions by longrope.

import (
	"cmp"

	"github.com/gotpu/gotpu/tensorrt/transformer"
)

func readPhi3(c *Config, text []byte) error {
	file := llamaFile{Vocabulary: 32064, Context: 4096, Hidden: 3072, Intermediate: 8192, Layers: 32, Heads: 32, Eps: 1e-5, PadToken: new(32000)}
	// transformers reads embd_pdrop too, and never applies it.
	var own struct {
		DropResidual float64 `json:"resid_pdrop"`
	}
	if err := c.readShared(text, &file, &own); err != nil {
		return err
	}
	c.dropResidual = own.DropResidual
	rope := ropeFile{Theta: usualTheta, Original: 4096, allowsPart: true, aliases: map[string]string{"su": "longrope", "yarn": "longrope"}}
	return cmp.Or(c.readOneWindow(&file, orZero(file.Window)), c.readRopeOver(text, rope))
}

func buildPhi3(b builder) transformer.SequenceModule {
	return b.decoder(b.embedding(), func(b builder) transformer.SequenceModule {
		attention := b.bareAttention()
		attention.QKV = b.linear("self_attn.qkv_proj", b.Hidden, (b.Heads+2*b.KVHeads)*b.HeadSize, false)
		attention.Out = b.linear("self_attn.o_proj", b.Heads*b.HeadSize, b.Hidden, false)
		return b.block(attention, &transformer.GatedMLP{
			GateUp:     b.linear("mlp.gate_up_proj", b.Hidden, 2*b.Intermediate, false),
			Down:       b.linear("mlp.down_proj", b.Intermediate, b.Hidden, false),
			Activation: activations[b.activation],
		})
	})
}

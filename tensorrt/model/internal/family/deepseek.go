package family

// DeepSeek V2 has latent attention, and after its first layers, many small experts beside some that every token
// takes. A token may be kept to a few groups of experts. V3 scores them by a sigmoid, and chooses with a bias.

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

type deepSeekSettings struct {
	// queryRank is 0 if the query has one projection.
	queryRank, latentSize int
	// rotarySize counts the features at the end of a head that have positions.
	rotarySize  int
	interleaved bool

	sharedExperts int
	// These are as in transformer.Mixture.
	groups, activeGroups int
	routedScale          float64
	sigmoid              bool
}

type deepSeekFile struct {
	QueryRank    *int    `json:"q_lora_rank"`
	LatentSize   int     `json:"kv_lora_rank"`
	PlainSize    int     `json:"qk_nope_head_dim"`
	RotarySize   int     `json:"qk_rope_head_dim"`
	ValueSize    int     `json:"v_head_dim"`
	Interleaved  *bool   `json:"rope_interleave"`
	Experts      int     `json:"n_routed_experts"`
	Active       int     `json:"num_experts_per_tok"`
	Shared       int     `json:"n_shared_experts"`
	Intermediate int     `json:"moe_intermediate_size"`
	DenseLayers  int     `json:"first_k_dense_replace"`
	Groups       int     `json:"n_group"`
	ActiveGroups int     `json:"topk_group"`
	RoutedScale  float64 `json:"routed_scaling_factor"`
	Normalize    *bool   `json:"norm_topk_prob"`
	Method       string  `json:"topk_method"`
	// DeepSeek's own code follows these two, and transformers does not.
	Scoring   string `json:"scoring_func"`
	Frequency int    `json:"moe_layer_freq"`
}

func (c *Config) readDeepSeek(text []byte, file *llamaFile, own *deepSeekFile) error {
	own.QueryRank, own.LatentSize, own.Frequency = new(1536), 512, 1
	own.PlainSize, own.RotarySize, own.ValueSize = 128, 64, 128
	scoring := own.Scoring
	switch err := c.readShared(text, file, own); {
	case err != nil:
		return err
	case own.Scoring != scoring:
		return notSupported("the scoring_func %q is not supported; a %s model's is %s", own.Scoring, c.Type, scoring)
	case own.Frequency != 1:
		return notSupported("a moe_layer_freq other than 1 is not supported")
	}
	c.HeadSize, c.ValueSize = own.PlainSize+own.RotarySize, own.ValueSize
	c.qkvBias, c.outBias = file.AttentionBias, file.AttentionBias
	c.Experts, c.ActiveExperts, c.ExpertIntermediate = own.Experts, own.Active, own.Intermediate
	c.mixture = mixtureSettings{exists: true, first: own.DenseLayers, step: 1, normalize: orZero(own.Normalize)}
	c.deepSeek = deepSeekSettings{
		queryRank: orZero(own.QueryRank), latentSize: own.LatentSize, rotarySize: own.RotarySize, interleaved: true,
		sharedExperts: own.Shared, groups: own.Groups, activeGroups: own.ActiveGroups, routedScale: own.RoutedScale,
	}
	return cmp.Or(
		checkSizes(size{what: "kv_lora_rank", n: own.LatentSize, limit: maxModelSize}),
		c.readNoWindow(file),
		c.readRope(text, usualTheta),
	)
}

func readDeepSeekV2(c *Config, text []byte) error {
	file := llamaFile{Vocabulary: 102400, Context: 2048, Hidden: 4096, Intermediate: 11008, Layers: 32, Heads: 32, Eps: 1e-6}
	own := deepSeekFile{Experts: 64, Shared: 2, Intermediate: 1407, RoutedScale: 1, Method: "greedy", Scoring: "softmax"}
	switch err := c.readDeepSeek(text, &file, &own); {
	case err != nil:
		return err
	case c.mixture.normalize:
		return notSupported("norm_topk_prob is not supported for DeepSeek V2, in which transformers reads it and does not apply it")
	case own.Method == "greedy":
		c.deepSeek.groups, c.deepSeek.activeGroups = 1, 1
	case own.Method != "group_limited_greedy":
		return notSupported("the topk_method %q is not supported, as greedy and group_limited_greedy are", own.Method)
	}
	c.mlpBias = file.MLPBias
	return nil
}

func readDeepSeekV3(c *Config, text []byte) error {
	file := llamaFile{Vocabulary: 129280, Context: 4096, Hidden: 7168, Intermediate: 18432, Layers: 61, Heads: 128, KVHeads: new(128), Eps: 1e-6}
	own := deepSeekFile{
		Experts: 256, Active: 8, Shared: 1, Intermediate: 2048, DenseLayers: 3, Groups: 8, ActiveGroups: 4, RoutedScale: 2.5,
		Normalize: new(true), Interleaved: new(true), Method: "noaux_tc", Scoring: "sigmoid",
	}
	if err := c.readDeepSeek(text, &file, &own); err != nil {
		return err
	}
	if own.Method != "noaux_tc" {
		return notSupported("the topk_method %q is not supported; a %s model's is noaux_tc", own.Method, c.Type)
	}
	c.deepSeek.sigmoid, c.deepSeek.interleaved = true, orZero(own.Interleaved)
	return nil
}

func checkDeepSeek(c *Config) error {
	d := c.deepSeek
	err := checkSizes(
		size{what: "qk_rope_head_dim", n: d.rotarySize, limit: c.HeadSize - 1},
		size{what: "the size of a value", n: cmp.Or(c.ValueSize, c.HeadSize), limit: maxHeadSize},
		size{what: "q_lora_rank", n: cmp.Or(d.queryRank, 1), limit: maxModelSize},
		size{what: "n_shared_experts", n: d.sharedExperts, limit: maxExperts},
		size{what: "n_group", n: d.groups, limit: maxExperts},
		size{what: "topk_group", n: d.activeGroups, limit: d.groups},
	)
	switch {
	case err != nil:
		return err
	case c.KVHeads != c.Heads:
		return fmt.Errorf("latent attention has a key and a value for each of its %d heads, not %d", c.Heads, c.KVHeads)
	case c.Window != 0:
		return errors.New("latent attention has no sliding window")
	case d.routedScale <= 0:
		return fmt.Errorf("routed_scaling_factor must be above 0, not %v", d.routedScale)
	case c.Experts%d.groups != 0 || d.sigmoid && c.Experts < 2*d.groups:
		return fmt.Errorf("%d experts do not make %d groups", c.Experts, d.groups)
	case c.ActiveExperts > c.Experts/d.groups*d.activeGroups:
		return fmt.Errorf("%d of %d groups do not hold the %d experts of a token", d.activeGroups, d.groups, c.ActiveExperts)
	}
	return nil
}

// renameDeepSeek leaves out the block that follows the last, with which V3 predicts a second token.
func renameDeepSeek(c *Config, stored string) string {
	if strings.HasPrefix(stored, "model.layers."+strconv.Itoa(c.Layers)+".") {
		return ""
	}
	return stored
}

func buildDeepSeek(b builder) transformer.SequenceModule {
	return b.decoder(b.embedding(), func(b builder) transformer.SequenceModule {
		attention := b.in("self_attn").latentAttention()
		if b.isMixture() {
			return b.block(attention, b.in("mlp").groupedMixture())
		}
		return b.block(attention, b.in("mlp").gatedMLP(b.Intermediate))
	})
}

func (b builder) latentAttention() *transformer.LatentAttention {
	d := b.deepSeek
	a := &transformer.LatentAttention{
		Heads: b.Heads, LatentSize: d.latentSize,
		PlainSize: b.HeadSize - d.rotarySize, RotarySize: d.rotarySize, ValueSize: cmp.Or(b.ValueSize, b.HeadSize),
		Rotary: b.rotary(), Dropout: nn.Dropout{P: b.dropAttention},
	}
	a.Rotary.Interleaved = d.interleaved
	if b.rope.Type != "default" && b.rope.MScaleAllDim != 0 {
		a.Scale = math.Pow(b.rope.sharpening(b.rope.MScaleAllDim), 2) / math.Sqrt(float64(b.HeadSize))
	}
	// transformers does not give these norms the configuration's epsilon.
	norm := func(name string, size int) *nn.RMSNorm {
		n := b.norm(name, size)
		n.Eps = 1e-6
		return n
	}
	if d.queryRank == 0 {
		a.Query = b.linear("q_proj", b.Hidden, b.Heads*b.HeadSize, false)
	} else {
		a.QueryDown = b.linear("q_a_proj", b.Hidden, d.queryRank, b.qkvBias)
		a.QueryNorm = norm("q_a_layernorm", d.queryRank)
		a.QueryUp = b.linear("q_b_proj", d.queryRank, b.Heads*b.HeadSize, false)
	}
	a.KVDown = b.linear("kv_a_proj_with_mqa", b.Hidden, d.latentSize+d.rotarySize, b.qkvBias)
	a.KVNorm = norm("kv_a_layernorm", d.latentSize)
	a.KVUp = b.linear("kv_b_proj", d.latentSize, b.Heads*(a.PlainSize+a.ValueSize), false)
	a.Out = b.linear("o_proj", b.Heads*a.ValueSize, b.Hidden, b.outBias)
	return a
}

func (b builder) groupedMixture() *transformer.Mixture {
	d := b.deepSeek
	m := &transformer.Mixture{
		Experts: b.gatedExperts(),
		Shared:  b.in("shared_experts").gatedMLP(b.expertIntermediate() * d.sharedExperts),
		K:       b.ActiveExperts, Normalize: b.mixture.normalize, Scale: d.routedScale,
		Sigmoid: d.sigmoid, Groups: d.groups, ActiveGroups: d.activeGroups,
	}
	// As in transformers, the router keeps its precision in a model of 16 bits.
	b.weights.In(max(b.weights.DType(), tensor.Float32), func() {
		m.Gate = b.linear("gate", b.Hidden, b.Experts, false)
		if d.sigmoid {
			m.ChoiceBias = b.weights.Buffer(b.name("gate.e_score_correction_bias"), b.Experts)
		}
	})
	return m
}

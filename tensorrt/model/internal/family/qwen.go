package family

// Qwen2 is Llama with biases on the query, the key and the value. Qwen3 has norms of the query and
// the key instead, and Qwen3-MoE adds mixtures of experts to that.

import "cmp"

type qwenFile struct {
	UseWindow bool `json:"use_sliding_window"`
	// FullLayers counts the first layers, which have no window.
	FullLayers int `json:"max_window_layers"`
}

func (q qwenFile) window(file *llamaFile) int {
	if !q.UseWindow {
		return 0
	}
	return orZero(file.Window)
}

func qwenDefaults() llamaFile {
	return llamaFile{
		Vocabulary: 151936, Context: 32768, Hidden: 4096, Intermediate: 22016, Layers: 32, Heads: 32, KVHeads: new(32),
		Eps: 1e-6, Window: new(4096),
	}
}

func readQwen2(c *Config, text []byte) error {
	file := qwenDefaults()
	c.qkvBias = true
	return c.readDenseQwen(text, &file)
}

func readQwen3(c *Config, text []byte) error {
	file := qwenDefaults()
	file.HeadSize = new(128)
	err := c.readDenseQwen(text, &file)
	c.headNorms, c.qkvBias, c.outBias = true, file.AttentionBias, file.AttentionBias
	return err
}

func (c *Config) readDenseQwen(text []byte, file *llamaFile) error {
	own := qwenFile{FullLayers: 28}
	if err := c.readShared(text, file, &own); err != nil {
		return err
	}
	var pattern []bool
	for i := range min(c.Layers, maxLayers) {
		pattern = append(pattern, own.window(file) != 0 && i >= own.FullLayers)
	}
	return cmp.Or(c.readWindows(file, own.window(file), pattern...), c.readRope(text, usualTheta))
}

func readQwen3MoE(c *Config, text []byte) error {
	file := qwenDefaults()
	file.Hidden, file.Intermediate, file.Layers, file.KVHeads = 2048, 6144, 24, new(4)
	experts := mixtureFile{Experts: 128, Active: 8}
	own := struct {
		qwenFile
		Intermediate int   `json:"moe_intermediate_size"`
		Normalize    bool  `json:"norm_topk_prob"`
		Step         int   `json:"decoder_sparse_step"`
		Dense        []int `json:"mlp_only_layers"`
	}{Intermediate: 768, Step: 1}
	if err := cmp.Or(c.readShared(text, &file, &own), c.readMixture(text, experts)); err != nil {
		return err
	}
	c.headNorms, c.qkvBias, c.outBias = true, file.AttentionBias, file.AttentionBias
	c.ExpertIntermediate = own.Intermediate
	c.mixture.normalize, c.mixture.step, c.mixture.dense = own.Normalize, own.Step, own.Dense
	return cmp.Or(c.readOneWindow(&file, own.window(&file)), c.readRope(text, usualTheta))
}

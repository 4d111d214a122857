package family

import "cmp"

// Mistral is Llama with a sliding window. With layer_types, transformers loads it as Ministral, which follows them.
func readMistral(c *Config, text []byte) error {
	file := llamaFile{
		Vocabulary: 32000, Context: 131072, Hidden: 4096, Intermediate: 14336, Layers: 32, Heads: 32, KVHeads: new(8),
		Eps: 1e-6, Window: new(4096),
	}
	if err := c.readShared(text, &file); err != nil {
		return err
	}
	return cmp.Or(c.readWindows(&file, orZero(file.Window)), c.readRope(text, usualTheta))
}

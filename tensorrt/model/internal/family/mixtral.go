package family

// Mixtral is Mistral with a mixture of experts in place of each perceptron.

import (
	"cmp"
	"strings"
)

func readMixtral(c *Config, text []byte) error {
	file := llamaFile{Vocabulary: 32000, Context: 131072, Hidden: 4096, Intermediate: 14336, Layers: 32, Heads: 32, KVHeads: new(8), Eps: 1e-5}
	var own struct {
		Jitter float64 `json:"router_jitter_noise"`
	}
	if err := cmp.Or(c.readShared(text, &file, &own), c.readMixture(text, mixtureFile{Experts: 8, Active: 2})); err != nil {
		return err
	}
	c.mixture.normalize, c.mixture.jitter = true, own.Jitter
	return cmp.Or(c.readOneWindow(&file, orZero(file.Window)), c.readRope(text, 1e6))
}

var mixtralNames = strings.NewReplacer(".block_sparse_moe.", ".mlp.", ".w1.", ".gate_proj.", ".w3.", ".up_proj.", ".w2.", ".down_proj.")

func renameMixtral(_ *Config, stored string) string { return mixtralNames.Replace(stored) }

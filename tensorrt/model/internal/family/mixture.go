package family

// This file has what the families with mixtures of experts share.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

type mixtureSettings struct {
	// exists is set for a family that has experts.
	exists bool
	// The layers with experts are each step-th from first on, but for those in dense.
	first, step int
	dense       []int
	// normalize and jitter are as in transformer.Mixture.
	normalize bool
	jitter    float64
}

type mixtureFile struct {
	Experts int `json:"num_local_experts"`
	// OtherExperts is another name for that.
	OtherExperts  *int    `json:"num_experts"`
	Active        int     `json:"num_experts_per_tok"`
	Balanced      bool    `json:"output_router_logits"`
	BalanceWeight float64 `json:"router_aux_loss_coef"`
}

// readMixture reads the text over a family's defaults, for experts in every layer.
func (c *Config) readMixture(text []byte, file mixtureFile) error {
	file.BalanceWeight = 0.001
	if err := pyjson.Unmarshal(text, &file); err != nil {
		return err
	}
	c.Experts, c.ActiveExperts = *cmp.Or(file.OtherExperts, &file.Experts), file.Active
	c.mixture = mixtureSettings{exists: true, step: 1}
	if file.Balanced {
		c.BalanceWeight = file.BalanceWeight
	}
	return nil
}

func (c *Config) checkMixture() error {
	m := c.mixture
	switch {
	case !m.exists && c.Experts != 0:
		return fmt.Errorf("a %s model has no experts", c.Type)
	case !m.exists:
		return nil
	case m.jitter < 0:
		return errors.New("router_jitter_noise cannot be negative")
	}
	return checkSizes(
		size{what: "the number of experts", n: c.Experts, limit: maxExperts},
		size{what: "the number of experts for each token", n: c.ActiveExperts, limit: c.Experts},
		size{what: "an expert's intermediate size", n: c.expertIntermediate(), limit: maxModelSize},
		size{what: "decoder_sparse_step", n: m.step, limit: maxLayers},
	)
}

func (c *Config) expertIntermediate() int { return cmp.Or(c.ExpertIntermediate, c.Intermediate) }

// isMixture reports whether the builder's layer has experts.
func (b builder) isMixture() bool {
	m := b.mixture
	return m.exists && b.layer >= m.first && (b.layer+1)%m.step == 0 && !slices.Contains(m.dense, b.layer)
}

func (b builder) sparseMLP() *transformer.Mixture {
	return &transformer.Mixture{
		Gate:      b.linear("gate", b.Hidden, b.Experts, false),
		Experts:   b.gatedExperts(),
		K:         b.ActiveExperts,
		Normalize: b.mixture.normalize,
		Jitter:    b.mixture.jitter,
	}
}

func (b builder) gatedExperts() *nn.Experts {
	layer, hidden := b.name("experts"), b.expertIntermediate()
	return &nn.Experts{
		GateUp: b.weights.Stacked(layer, "gate_up_proj", []string{"gate_proj", "up_proj"}, b.spread, b.Experts, 2*hidden, b.Hidden),
		Down:   b.weights.Stacked(layer, "down_proj", []string{"down_proj"}, b.spread, b.Experts, b.Hidden, hidden),
		Gate:   nn.GLU{Activation: activations[b.activation]},
	}
}

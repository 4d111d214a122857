package family

// This file is the inverse of Read, for the sizes that a user may change, and of Rename.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Settings is a config.json whose values are kept as they were written.
type Settings map[string]json.RawMessage

// Set gives a setting a value that JSON can hold.
func (s Settings) Set(name string, value any) { s[name], _ = json.Marshal(value) }

// update sets each of a setting's names that the file has, or else the first.
func (s Settings) update(value any, names ...string) {
	present := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return s[name] == nil })
	if len(present) == 0 {
		present = names[:1]
	}
	for _, name := range present {
		s.Set(name, value)
	}
}

// Write returns the settings from which Read gives c. The text is the one that c was first read from.
// It is an error if the family's configuration cannot express c's sizes.
func (c *Config) Write(text []byte) (Settings, error) {
	var s Settings
	old, err := Read(c.Type, text, c.spread)
	if err := cmp.Or(err, pyjson.Unmarshal(text, &s)); err != nil {
		return nil, err
	}
	s.Set("tie_word_embeddings", c.Tied)
	if old.Tied = c.Tied; c.isSameModel(&old) {
		return s, nil
	}
	c.writeSizes(s, &old)
	c.writeWindows(s, &old)
	c.writeExperts(s)
	if c.padToken != nil && c.effective().padToken == nil {
		s.Set("pad_token_id", nil)
	}

	written, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	again, err := Read(c.Type, written, c.spread)
	// A stretched model is read as having all the positions of its stretch. More of them change no result.
	again.Context = min(again.Context, c.Context)
	if err == nil && !c.isSameModel(&again) {
		err = errors.New("it would be read as another model")
	}
	if err != nil {
		return nil, fmt.Errorf("the config.json of a %s model cannot describe its changed sizes or window: %w", c.Type, err)
	}
	return s, nil
}

func (c *Config) writeSizes(s Settings, old *Config) {
	s.Set("vocab_size", c.Vocabulary)
	context, hidden := []string{"max_position_embeddings"}, []string{"hidden_size"}
	layers, heads := []string{"num_hidden_layers"}, []string{"num_attention_heads"}
	switch {
	case c.Type == "gpt2":
		context, hidden = append(context, "n_positions"), append(hidden, "n_embd")
		layers, heads = append(layers, "n_layer"), append(heads, "n_head")
		s.Set("n_inner", c.Intermediate)
	case c.deepSeek.latentSize != 0:
		s.Set("qk_nope_head_dim", c.HeadSize-c.deepSeek.rotarySize)
		s.Set("v_head_dim", cmp.Or(c.ValueSize, c.HeadSize))
		delete(s, "qk_head_dim") // which transformers works out
	default:
		s.Set("head_dim", c.HeadSize)
	}
	if c.Type != "gpt2" {
		s.Set("intermediate_size", c.Intermediate)
		s.Set("num_key_value_heads", c.KVHeads)
	}
	if c.Context != old.Context {
		s.update(c.Context, context...)
	}
	s.update(c.Hidden, hidden...)
	s.update(c.Layers, layers...)
	s.update(c.Heads, heads...)
}

func (c *Config) writeWindows(s Settings, old *Config) {
	isQwen := strings.HasPrefix(c.Type, "qwen")
	byLayer := s["layer_types"] != nil || len(old.sliding) > 0 || isQwen && !c.mixture.exists
	if c.Window != old.Window {
		if c.Window != 0 {
			s.Set("sliding_window", c.Window)
		} else if !byLayer {
			s.Set("sliding_window", nil)
		}
		if isQwen {
			s.Set("use_sliding_window", c.Window != 0)
		}
	}
	if !byLayer {
		return
	}
	kinds := slices.Repeat([]string{fullAttention}, c.Layers)
	for layer, slides := range c.effective().sliding {
		if slides {
			kinds[layer] = slidingAttention
		}
	}
	s.Set("layer_types", kinds)
}

func (c *Config) writeExperts(s Settings) {
	if !c.mixture.exists {
		return
	}
	s.update(c.ActiveExperts, "num_experts_per_tok", "experts_per_token")
	s.Set("num_experts_per_tok", c.ActiveExperts)
	switch {
	case c.deepSeek.latentSize != 0:
		s.Set("n_routed_experts", c.Experts)
		s.Set("moe_intermediate_size", c.expertIntermediate())
	case c.Type == "qwen3_moe":
		s.update(c.Experts, "num_experts", "num_local_experts")
		s.Set("moe_intermediate_size", c.expertIntermediate())
	default: // every layer has experts
		s.update(c.Experts, "num_local_experts", "num_experts")
		s.Set("intermediate_size", c.expertIntermediate())
	}
}

var publishedMixtralNames = strings.NewReplacer(".mlp.", ".block_sparse_moe.", ".gate_proj.", ".w1.", ".up_proj.", ".w3.", ".down_proj.", ".w2.")

// Published returns a model's state as checkpoints have it, and as transformers saves it. That is with
// each expert's matrices apart, as views that the caller's Scope frees, but for gpt-oss.
func (c *Config) Published(state map[string]*tensor.Tensor) map[string]*tensor.Tensor {
	published := map[string]*tensor.Tensor{}
	add := func(name string, t *tensor.Tensor) {
		if c.Type == "mixtral" {
			name = publishedMixtralNames.Replace(name)
		}
		published[name] = t
	}
	for name, t := range state {
		layer, stack, _ := strings.Cut(name, ".experts.")
		parts := map[string][]string{"gate_up_proj": {"gate_proj", "up_proj"}, "down_proj": {"down_proj"}}[stack]
		if parts == nil || c.Type == "gpt_oss" {
			add(name, t)
			continue
		}
		rows := t.Size(1) / len(parts)
		for expert := range t.Size(0) {
			for i, part := range parts {
				add(fmt.Sprintf("%s.experts.%d.%s.weight", layer, expert, part), t.Select(0, expert).Narrow(0, i*rows, rows))
			}
		}
	}
	return published
}

// LeavesOut reports whether a checkpoint's tensor belongs to a part that is not loaded, and so is not saved.
func (c *Config) LeavesOut(stored string) bool {
	return c.Rename(stored) == "" && !unused.MatchString(stored)
}

func (c *Config) isSameModel(other *Config) bool {
	return reflect.DeepEqual(c.effective(), other.effective())
}

// effective returns c in a standard form, without what has no effect on the model.
func (c *Config) effective() Config {
	e := *c
	e.sliding, e.OwnsWindow = make([]bool, c.Layers), false
	for layer := range e.sliding {
		e.sliding[layer] = c.Window != 0 && c.slides(layer)
	}
	if !slices.Contains(e.sliding, true) {
		e.Window, e.slidingRope = 0, nil
	}
	if c.padToken != nil && (*c.padToken < -c.Vocabulary || *c.padToken >= c.Vocabulary) {
		e.padToken = nil
	}
	if c.deepSeek.latentSize != 0 {
		e.ValueSize = cmp.Or(c.ValueSize, c.HeadSize)
	}
	if c.mixture.exists {
		e.ExpertIntermediate = c.expertIntermediate()
	}
	if c.mixture.exists && c.deepSeek.latentSize == 0 && c.Type != "qwen3_moe" {
		e.Intermediate = 0
	}
	for _, rope := range []**ropeSettings{&e.rope, &e.slidingRope} {
		if r := *rope; r != nil && slices.Contains([]string{"default", "linear", "dynamic"}, r.Type) {
			*rope = new(*r)
			(*rope).Original = 0
		}
	}
	return e
}

// Package peft translates between a model's LoRA adapters and the two files in which PEFT keeps them.
package peft

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
)

// The names of an adapter's files.
const (
	ConfigName  = "adapter_config.json"
	WeightsName = "adapter_model.safetensors"
)

// Config has the settings of adapter_config.json that are followed.
type Config struct {
	Type string `json:"peft_type"`
	Task string `json:"task_type"`
	// Version is that of the PEFT which saved the adapter. It is empty before 0.18.
	Version string `json:"peft_version"`

	Rank           int      `json:"r"`
	Alpha          *float64 `json:"lora_alpha"`
	Dropout        float64  `json:"lora_dropout"`
	RankStabilized bool     `json:"use_rslora"`
	// In each of these, the first pattern that matches a layer counts.
	Ranks  byPattern[int]     `json:"rank_pattern"`
	Alphas byPattern[float64] `json:"alpha_pattern"`

	Targets  selection `json:"target_modules"`
	Excluded selection `json:"exclude_modules"`
	// Parameters names weights, where Targets names modules. PEFT reaches experts and routers so.
	Parameters []string `json:"target_parameters"`
	// Blocks keeps a list of Targets to the blocks of some numbers, and BlockLists names what holds those blocks.
	Blocks     oneOrMore[int]    `json:"layers_to_transform"`
	BlockLists oneOrMore[string] `json:"layers_pattern"`

	TrainedFully []string `json:"modules_to_save"`

	// Only some values of these are followed.
	Bias  string `json:"bias"`
	Start any    `json:"init_lora_weights"`
}

// harmless lists the other settings that change no result. PEFT corrects fan_in_fan_out by each layer's type,
// and the rest describe the adapter, or act only together with a setting that is refused.
var harmless = []string{
	"auto_mapping", "base_model_name_or_path", "revision", "inference_mode", "runtime_config", "fan_in_fan_out",
	"megatron_core", "qalora_group_size", "eva_config", "loftq_config", "corda_config", "astra_config", "lora_ga_config",
}

// plainStarts are the values of init_lora_weights that leave the model's own weights alone.
var plainStarts = []any{nil, true, false, "gaussian", "eva", "orthogonal", "nora"}

// ParseConfig refuses by name any setting that it does not follow, unless that is off.
func ParseConfig(text []byte) (*Config, error) {
	var all map[string]pyjson.Truth
	var kind struct {
		Type string `json:"peft_type"`
	}
	switch err := cmp.Or(pyjson.Unmarshal(text, &all), pyjson.Unmarshal(text, &kind)); {
	case err != nil:
		return nil, err
	case kind.Type == "":
		return nil, errors.New("it has no peft_type, so it is not PEFT's configuration")
	case kind.Type != "LORA":
		return nil, fmt.Errorf("the peft_type %.80q is not supported, as LORA is", kind.Type)
	}
	known := slices.Clone(harmless)
	for field := range reflect.TypeFor[Config]().Fields() {
		known = append(known, field.Tag.Get("json"))
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if bool(all[name]) && !slices.Contains(known, name) {
			return nil, fmt.Errorf("the setting %.80q is not supported", name)
		}
	}
	c := &Config{Rank: 8, Alpha: new(8.0), Bias: "none"}
	if err := pyjson.Unmarshal(text, c); err != nil {
		return nil, err
	}
	switch {
	case c.Bias != "none":
		return nil, fmt.Errorf("the bias %.80q is not supported, as \"none\" is", c.Bias)
	case !slices.ContainsFunc(plainStarts, func(start any) bool { return reflect.DeepEqual(start, c.Start) }):
		return nil, fmt.Errorf("the init_lora_weights %.80q is not supported, since it changes the model's own weights or how they train", fmt.Sprint(c.Start))
	case c.Alpha == nil:
		return nil, errors.New("lora_alpha cannot be null")
	case c.Rank < 1:
		return nil, fmt.Errorf("r must be at least 1, not %d", c.Rank)
	case c.Targets.isEmpty() && len(c.Parameters) == 0:
		return nil, errors.New("it has no target_modules")
	}
	return c, nil
}

// doublesOutputLayers reports whether the adapter is from before PEFT 0.22, which applied that of an attention's output layer twice.
func (c *Config) doublesOutputLayers() bool {
	release := make([]int, 3)
	_, _ = fmt.Sscanf(c.Version, "%d.%d.%d", &release[0], &release[1], &release[2]) // what is missing stays 0
	fixed := []int{0, 22, 0}
	if strings.Contains(c.Version, "dev") {
		fixed = []int{0, 21, 1}
	}
	return slices.Compare(release, fixed) < 0
}

// isTarget reports whether PEFT would adapt a layer.
func (c *Config) isTarget(m *matcher, l layer) bool {
	switch {
	case c.Excluded.has(m, l.module()):
		return false
	case slices.ContainsFunc(c.TrainedFully, func(name string) bool { return isWithin(l.path, name) }):
		return false
	case c.namesWeight(l):
		return true
	case l.kind == experts:
		return false
	case strings.EqualFold(c.Targets.expression, "all-linear"):
		return l.kind == linear && !endsWith(l.path, "lm_head")
	case c.Targets.expression != "" || len(c.Blocks) == 0 || slices.Contains(c.Targets.names, l.path):
		return c.Targets.has(m, l.path)
	}
	return c.Targets.has(m, l.path) && slices.Contains(c.Blocks, c.blockOf(m, l.path))
}

func (c *Config) namesWeight(l layer) bool {
	return slices.ContainsFunc(c.Parameters, func(name string) bool { return endsWith(l.weight(), name) })
}

// blockOf returns the number of the block that a path lies in, or -1.
func (c *Config) blockOf(m *matcher, path string) int {
	expressions := []string{`^.*?\.[^.]*\.(?P<block>\d+)\.`}
	if lists := slices.DeleteFunc(slices.Clone(c.BlockLists), func(list string) bool { return list == "" }); len(lists) > 0 {
		expressions = nil
		for _, list := range lists {
			expressions = append(expressions, `^(?:^|.*?\.)`+list+`\.(?P<block>\d+)\.`)
		}
	}
	for _, expression := range expressions {
		if found := m.find(expression, path); found != nil {
			if block, err := strconv.Atoi(found.GroupByName("block").String()); err == nil {
				return block
			}
		}
	}
	return -1
}

// oneOrMore is a list, which a file may give as its only element.
type oneOrMore[T any] []T

func (list *oneOrMore[T]) UnmarshalJSON(text []byte) error {
	if text[0] != '[' && string(text) != "null" {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]T)(list))
}

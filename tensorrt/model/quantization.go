package model

// This file reads and writes the quantization_config of a config.json. Package checkpoint tells the schemes
// of the weights apart by their own names and shapes, so little of it matters for loading.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model/internal/family"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// quantizationConfig has the parts of quantization_config that the weights' own shapes cannot tell,
// and those that show before the weights are fetched that they could not be read.
type quantizationConfig struct {
	Method     string       `json:"quant_method"`
	Block      []int        `json:"weight_block_size"`
	Transforms pyjson.Truth `json:"transform_config"`
	// Algorithm is modelopt's.
	Algorithm string `json:"quant_algo"`
	// EightBits is bitsandbytes', and Groups compressed-tensors'.
	EightBits bool `json:"load_in_8bit"`
	Groups    map[string]struct {
		Weights *compressedScheme `json:"weights"`
	} `json:"config_groups"`
}

// A compressedScheme is how compressed-tensors has quantised some weights.
type compressedScheme struct {
	Type      string `json:"type"`
	Bits      int    `json:"num_bits"`
	Symmetric *bool  `json:"symmetric"`
	Strategy  string `json:"strategy"`
	GroupSize int    `json:"group_size,omitempty"`
}

// PackedAs returns "int8", "fp8", "mxfp4" or "nvfp4" if the configuration says that the published weights have that form.
// It returns "" for weights that are not packed, or that cannot be loaded.
func (c *Config) PackedAs() string {
	if c.checkQuantization() != nil {
		return ""
	}
	q := c.quantization
	switch c.Quantization {
	case "fp8", "fbgemm_fp8":
		return "fp8"
	case "mxfp4":
		return "mxfp4"
	case "bitsandbytes":
		return "int8"
	}
	for _, form := range []string{"nvfp4", "mxfp4", "fp8", "int8"} {
		if strings.Contains(strings.ToLower(q.Algorithm), form) {
			return form
		}
	}
	for _, name := range slices.Sorted(maps.Keys(q.Groups)) {
		switch scheme := q.Groups[name].Weights; {
		case scheme == nil:
		case scheme.Type == "int":
			return "int8"
		case scheme.Bits == 8:
			return "fp8"
		case scheme.GroupSize == 32:
			return "mxfp4"
		default:
			return "nvfp4"
		}
	}
	return ""
}

const supportedSchemes = "weights may be int8, FP8, MXFP4 or NVFP4"

// checkQuantization goes by the method's name. Some have several schemes, which only their weights tell apart.
func (c *Config) checkQuantization() error {
	q := c.quantization
	switch {
	case c.Quantization == "bitsandbytes" && !q.EightBits:
		return errors.New("bitsandbytes' 4-bit weights are not supported; " + supportedSchemes)
	case !slices.Contains([]string{"", "unnamed", "fp8", "fbgemm_fp8", "mxfp4", "modelopt", "compressed-tensors", "bitsandbytes"}, c.Quantization):
		return fmt.Errorf("the quant_method %q is not supported; %s", c.Quantization, supportedSchemes)
	case bool(q.Transforms):
		return errors.New("the transform_config of its quantization_config is not supported")
	}
	for _, name := range slices.Sorted(maps.Keys(q.Groups)) {
		switch scheme := q.Groups[name].Weights; {
		case scheme == nil:
		case scheme.Type == "int" && scheme.Bits != 8:
			return fmt.Errorf("its quantization_config has integers of %d bits, which are not supported; %s", scheme.Bits, supportedSchemes)
		case scheme.Symmetric != nil && !*scheme.Symmetric:
			return errors.New("its quantization_config has weights that are not symmetric, which are not supported")
		}
	}
	// A block's size is worked out from the number of scales, which takes whole blocks or the usual size.
	const usual = 128
	sides := []int{c.Hidden, c.Intermediate, c.ExpertIntermediate, c.Heads * c.HeadSize, c.KVHeads * c.HeadSize}
	for _, block := range q.Block {
		isPowerOfTwo := block > 0 && block&(block-1) == 0
		if block != usual && (!isPowerOfTwo || slices.ContainsFunc(sides, func(side int) bool { return side%block != 0 })) {
			return fmt.Errorf("the weight_block_size %v is not supported; each must be %d, or a power of two that divides the model's sizes", q.Block, usual)
		}
	}
	return nil
}

// describeQuantization changes the settings' quantization_config to fit the tensors that are saved for a state.
// Those have each packed weight's parts in its place, or else are decoded.
func describeQuantization(settings family.Settings, state, saved map[string]*tensor.Tensor) {
	const key = "quantization_config"
	var old family.Settings
	_ = pyjson.Unmarshal(settings[key], &old) // it was checked when the model was loaded
	forms, ordinary := quantizedForms(state, saved)
	switch form := strings.Join(forms, " "); {
	case form == "":
		delete(settings, key)
	case form == "mxfp4" && old != nil:
	case form == "fp8" && old != nil:
		old.Set("activation_scheme", "dynamic") // since scales for activations are not kept
		old.Set("modules_to_not_convert", ordinary)
		settings.Set(key, old)
	case form == "int" || form == "float":
		scheme := compressedScheme{Type: form, Bits: 8, Symmetric: new(true), Strategy: "channel"}
		settings.Set(key, map[string]any{
			"quant_method": "compressed-tensors", "format": form + "-quantized", "quantization_status": "compressed", "ignore": ordinary,
			"config_groups": map[string]any{"group_0": map[string]any{"targets": []string{"Linear"}, "weights": scheme}},
		})
	default:
		// transformers would pass over a quant_method that it does not know, and misread the weights. Without one it stops.
		settings.Set(key, map[string]any{"format": "gotpu"})
	}
}

// quantizedForms lists the forms in which a state's weights are saved packed, and the layers whose matrices are not.
// A form is "fp8" or "mxfp4" for those quant_methods, "int" or "float" for a scale on each row of a matrix, or "other".
func quantizedForms(state, saved map[string]*tensor.Tensor) (forms, ordinary []string) {
	rowForms := map[tensor.DType]string{tensor.Int8: "int", tensor.Float8E4M3FN: "float"}
	if state[family.Head+".weight"] == nil {
		ordinary = []string{family.Head}
	}
	for _, name := range slices.Sorted(maps.Keys(state)) {
		elements, shape := saved[name], state[name].Shape()
		switch {
		case !checkpoint.IsPacked(state[name]) || checkpoint.IsPacked(elements): // the second is decoded as it is written
			if layer, isWeight := strings.CutSuffix(name, ".weight"); isWeight && len(shape) == 2 {
				ordinary = append(ordinary, layer)
			}
		case saved[name+"_blocks"] != nil:
			forms = append(forms, "mxfp4")
		case saved[name+"_scale_inv"] != nil && len(shape) == 2:
			forms = append(forms, "fp8")
		case elements != nil && saved[name+"_scale"] != nil && slices.Equal(saved[name+"_scale"].Shape(), []int{shape[0], 1}):
			forms = append(forms, cmp.Or(rowForms[elements.DType()], "other"))
		default:
			forms = append(forms, "other")
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(forms))), ordinary
}

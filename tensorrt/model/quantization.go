package model

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/pyjson"
)

// quantizationConfig has the parts of quantization_config that the weights' own shapes cannot tell.
type quantizationConfig struct {
	Method     string       `json:"quant_method"`
	Block      []int        `json:"weight_block_size"`
	Transforms pyjson.Truth `json:"transform_config"`
}

// checkQuantization goes by the method's name. Some have several schemes, which only their weights tell apart.
func (c *Config) checkQuantization() error {
	if !slices.Contains([]string{"", "unnamed", "fp8", "fbgemm_fp8", "mxfp4", "modelopt", "compressed-tensors"}, c.Quantization) {
		return fmt.Errorf("the quant_method %q is not supported; weights may be FP8, MXFP4 or NVFP4", c.Quantization)
	}
	if c.quantization.Transforms {
		return errors.New("the transform_config of its quantization_config is not supported")
	}
	// A block's size is worked out from the number of scales, which takes whole blocks or the usual size.
	const usual = 128
	sides := []int{c.Hidden, c.Intermediate, c.Heads * c.HeadSize, c.KVHeads * c.HeadSize}
	for _, block := range c.quantization.Block {
		isPowerOfTwo := block > 0 && block&(block-1) == 0
		if block != usual && (!isPowerOfTwo || slices.ContainsFunc(sides, func(side int) bool { return side%block != 0 })) {
			return fmt.Errorf("the weight_block_size %v is not supported; each must be %d, or a power of two that divides the model's sizes", c.quantization.Block, usual)
		}
	}
	return nil
}

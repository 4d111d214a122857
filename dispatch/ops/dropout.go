package ops

// This file has dropout, which zeroes elements or whole channels at random, and scales the rest to keep
// the mean. It draws a mask and multiplies by that, so the gradient saves only the mask.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func dropoutOps() []Op {
	return []Op{
		{
			Schema:  "dropout(Tensor input, float p, bool train)",
			Shares:  true,
			Compose: dropElements,
		},
		{
			Schema:  "dropout_(Tensor self, float p, bool train)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return assignIfChanged(c.Self(), dropElements(c)) },
		},
		{
			Schema:  "feature_dropout(Tensor input, float p, bool train)",
			Shares:  true,
			Compose: dropChannels,
		},
		{
			Schema:  "feature_dropout_(Tensor self, float p, bool train)",
			Shares:  true,
			Compose: func(c *Call) Tensor { return assignIfChanged(c.Self(), dropChannels(c)) },
		},
		{
			Schema: "native_dropout(Tensor input, float p, bool? train)",
			Several: func(c *Call) []Tensor {
				x := c.Self()
				if !core.Or(c, "train", true) {
					return []Tensor{x, c.Constant(1, ir.Bool, x.Dims).Stored()}
				}
				result, kept := dropWithMask(c, x.Dims)
				return []Tensor{result, kept}
			},
		},
		{
			Schema: "native_dropout_backward(Tensor grad_output, Tensor mask, float scale)",
			Compose: func(c *Call) Tensor {
				g := c.Self()
				return g.Wide().Mul(c.Tensor("mask")).Mul(c.Real("scale")).To(dtype.Floating(g.DType))
			},
		},
	}
}

// maskAndScale is the same map forwards and backwards.
func maskAndScale(x, mask Tensor, scale float64) Tensor {
	return x.Call("native_dropout_backward", mask, scale)
}

func dropsNothing(c *Call) bool { return probabilityArgument(c, "p") == 0 || !c.Bool("train") }

func dropElements(c *Call) Tensor {
	if dropsNothing(c) {
		return c.Self()
	}
	result, _ := dropWithMask(c, c.Self().Dims)
	return result
}

func dropChannels(c *Call) Tensor {
	if dropsNothing(c) {
		return c.Self()
	}
	x := c.Self()
	need.Rank("the input", x.Type, 2, ir.MaxRank)
	result, _ := dropWithMask(c, shape.Collapsed(x.Dims, shape.Range(2, x.Rank())))
	return result
}

// dropWithMask draws a mask of some shape, which broadcasts to self, and applies it.
func dropWithMask(c *Call, maskDims []int) (result, kept Tensor) {
	x, p := c.Self(), probabilityArgument(c, "p")
	u := drawFineUniform(c, ir.Type{DType: dtype.OnlyFloat(x.DType), Dims: maskDims})
	kept = u.Ge(u.Scalar(p)).Stored()
	scale := 0.0
	if p < 1 {
		scale = 1 / (1 - p)
	}
	return maskAndScale(x, kept, scale), kept
}

func assignIfChanged(self, result Tensor) Tensor {
	if result != self {
		self.Assign(result)
	}
	return self
}

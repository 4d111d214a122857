package nn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Conv is a convolution over 1, 2 or 3 dimensions, as its weight's shape says.
type Conv struct {
	// Weight is [out, in/groups, kernel...], or if transposed, [in, out/groups, kernel...].
	Weight *tensor.Tensor `nn:"weight"`
	// Bias is [out], or nil.
	Bias *tensor.Tensor `nn:"bias"`
	ConvOptions
}

// ConvOptions are a [Conv]'s. Each applies to every dimension, and 0 stands for PyTorch's default.
type ConvOptions struct {
	Stride, Padding, Dilation, Groups int
	// NoBias makes a Conv whose Bias is nil.
	NoBias bool
	// Transposed makes PyTorch's ConvTranspose, whose result OutputPadding lengthens.
	Transposed    bool
	OutputPadding int
}

// NewConv1d returns a convolution of [batch, in, length]. It takes at most one set of options.
func NewConv1d(in, out, kernel int, options ...ConvOptions) *Conv {
	return newConv(1, in, out, kernel, options)
}

// NewConv2d returns a convolution of [batch, in, height, width], with a square kernel.
func NewConv2d(in, out, kernel int, options ...ConvOptions) *Conv {
	return newConv(2, in, out, kernel, options)
}

// NewConv3d returns a convolution of [batch, in, depth, height, width], with a cubic kernel.
func NewConv3d(in, out, kernel int, options ...ConvOptions) *Conv {
	return newConv(3, in, out, kernel, options)
}

func newConv(rank, in, out, kernel int, options []ConvOptions) *Conv {
	label := fmt.Sprintf("NewConv%dd", rank)
	checkSizes(label, in, out, kernel)
	if len(options) > 1 {
		tensor.Fail(label, "it takes one set of options, not %d", len(options))
	}
	c := new(Conv)
	if len(options) == 1 {
		c.ConvOptions = options[0]
	}
	groups := cmp.Or(c.Groups, 1)
	if groups < 0 || in%groups != 0 || out%groups != 0 {
		tensor.Fail(label, "%d and %d channels do not make %d groups", in, out, groups)
	}
	shape := append([]int{out, in / groups}, slices.Repeat([]int{kernel}, rank)...)
	if c.Transposed {
		shape[0], shape[1] = in, out/groups
	}
	initializer := FanInUniform(product(shape[1:]))
	c.Weight = NewParameter(initializer, shape...)
	if !c.NoBias {
		c.Bias = NewParameter(initializer, out)
	}
	return c
}

// The names of the ops, by how many dimensions they slide along.
var (
	convolutions           = [...]string{1: "conv1d", 2: "conv2d", 3: "conv3d"}
	transposedConvolutions = [...]string{1: "conv_transpose1d", 2: "conv_transpose2d.input", 3: "conv_transpose3d.input"}
)

// Forward takes [batch, in, ...] to [batch, out, ...]. The batch may be left out.
func (c *Conv) Forward(x *tensor.Tensor) *tensor.Tensor { return Run(c, x, c.convolve) }

func (c *Conv) convolve(x *tensor.Tensor) *tensor.Tensor {
	if c.Weight == nil {
		tensor.Fail("Conv", "the tensor is nil")
	}
	rank := min(max(len(c.Weight.Shape())-2, 1), 3) // the op refuses a weight of any other
	name := convolutions[rank]
	options := tensor.Kw{"stride": cmp.Or(c.Stride, 1), "padding": c.Padding, "dilation": cmp.Or(c.Dilation, 1), "groups": cmp.Or(c.Groups, 1)}
	if c.Transposed {
		name = transposedConvolutions[rank]
		options["output_padding"] = c.OutputPadding
	}
	return tensor.CallAs("Conv", name, x, c.Weight, c.Bias, options)[0]
}

// MaxPool2d takes the greatest element of each square window. A Stride of 0 is the Size.
type MaxPool2d struct{ Size, Stride, Padding int }

// Forward pools the last two dimensions.
func (p MaxPool2d) Forward(x *tensor.Tensor) *tensor.Tensor {
	return tensor.CallAs("MaxPool2d", "max_pool2d", x, p.Size, cmp.Or(p.Stride, p.Size), p.Padding)[0]
}

// AvgPool2d takes the mean of each square window. A Stride of 0 is the Size.
type AvgPool2d struct{ Size, Stride, Padding int }

// Forward pools the last two dimensions.
func (p AvgPool2d) Forward(x *tensor.Tensor) *tensor.Tensor {
	return tensor.CallAs("AvgPool2d", "avg_pool2d", x, p.Size, cmp.Or(p.Stride, p.Size), p.Padding)[0]
}

// AdaptiveAvgPool2d averages over windows that leave Size × Size elements.
type AdaptiveAvgPool2d struct{ Size int }

// Forward pools the last two dimensions.
func (p AdaptiveAvgPool2d) Forward(x *tensor.Tensor) *tensor.Tensor {
	if p.Size < 1 {
		tensor.Fail("AdaptiveAvgPool2d", "Size must be positive, not %d", p.Size)
	}
	return tensor.CallAs("AdaptiveAvgPool2d", "adaptive_avg_pool2d", x, p.Size)[0]
}

package ops

// This file has convolution. Every form of it, grouped, dilated or transposed, comes down to one private
// op, which is the primitive Conv. That takes its input as [group, batch, feature, spatial...] and its
// kernel as [group, output feature, input feature, spatial...], and gives [batch, group, output feature,
// spatial...]. Both its gradients are the same op, with other windows and permuted operands.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func convolutionOps() []Op {
	const (
		geometry   = "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups"
		operands   = "(Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, "
		padded     = operands + "int[] padding=0, int[] dilation=1, int groups=1)"
		named      = operands + "str padding='valid', int[] dilation=1, int groups=1)"
		transposed = operands + "int[] padding=0, int[] output_padding=0, int groups=1, int[] dilation=1)"
	)
	return []Op{
		{Schema: "conv1d" + padded, Autocast: core.ToNarrow, Compose: convolveIn(1, false)},
		{Schema: "conv2d" + padded, Autocast: core.ToNarrow, Compose: convolveIn(2, false)},
		{Schema: "conv3d" + padded, Autocast: core.ToNarrow, Compose: convolveIn(3, false)},
		{Schema: "conv1d.padding" + named, Autocast: core.ToNarrow, Compose: convolveIn(1, false)},
		{Schema: "conv2d.padding" + named, Autocast: core.ToNarrow, Compose: convolveIn(2, false)},
		{Schema: "conv3d.padding" + named, Autocast: core.ToNarrow, Compose: convolveIn(3, false)},
		{Schema: "conv_transpose1d" + transposed, Autocast: core.ToNarrow, Compose: convolveIn(1, true)},
		{Schema: "conv_transpose2d.input" + transposed, Autocast: core.ToNarrow, Compose: convolveIn(2, true)},
		{Schema: "conv_transpose3d.input" + transposed, Autocast: core.ToNarrow, Compose: convolveIn(3, true)},
		{
			Schema:  "convolution(Tensor input, Tensor weight, Tensor? bias, " + geometry + ")",
			Compose: func(c *Call) Tensor { return convolve(c, c.Self(), c.Bool("transposed")) },
		},
		{
			Schema: "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, " + geometry +
				", bool[] output_mask)",
			Several: convolutionBackward,
		},
		{
			Schema: core.Private + "convolution(Tensor input, Tensor kernel, int[] size, int[] window)",
			Lower: func(c *Call) Tensor {
				x, kernel := c.Lowered("input"), c.Lowered("kernel")
				groups, batch, features := x.Dims[0], x.Dims[1], kernel.Dims[1]
				dims := append([]int{batch, groups, features}, c.Ints("size")...)
				attr := append([]int{int(c.Precision())}, c.Ints("window")...)
				return c.Record(ir.Conv, ir.Wide(dtype.Numeric(x.DType)), dims, attr, x, kernel)
			},
			Grads: []Formula{wrt("input", "kernel", convInputGrad), wrt("kernel", "input", convKernelGrad)},
		},
		{
			Schema: "im2col(Tensor self, int[] kernel_size, int[] dilation, int[] padding, int[] stride)",
			Compose: func(c *Call) Tensor {
				need.Rank("self", c.Self().Type, 3, 4)
				return imageColumns(c, c.Self())
			},
		},
		{
			// This is the transpose of im2col, and so is its gradient.
			Schema: "col2im(Tensor self, int[] output_size, int[] kernel_size, int[] dilation, int[] padding, int[] stride)",
			Compose: func(c *Call) Tensor {
				columns := c.Self()
				need.Rank("self", columns.Type, 2, 3)
				rowDim := columns.Rank() - 2
				channels := columns.Dims[rowDim] / ir.Count(c.PerDim("kernel_size", 2, 1))
				dims := slices.Concat(columns.Dims[:rowDim], []int{channels}, c.PerDim("output_size", 2, 1))
				zeros := columns.Zeros(dims).To(dtype.Floating(columns.DType)).Wide()
				return autograd.PullBack(zeros, columns, func(image Tensor) Tensor { return imageColumns(c, image) }).To(columns.DType)
			},
		},
	}
}

// groupedConv calls the private op, for a result whose spatial dimensions have some size.
func groupedConv(x, kernel Tensor, size []int, w ir.Window) Tensor {
	return x.Call(core.Private+"convolution", kernel, size, w.Attr())
}

// permuteLeading reorders the first three dimensions.
func permuteLeading(t Tensor, a, b, c int) Tensor {
	return t.Permute(append([]int{a, b, c}, shape.Range(3, t.Rank())...)...)
}

// transposedWindow is the window that takes w's result back to its input.
func transposedWindow(w ir.Window, kernelSize []int) ir.Window {
	padding := make([]int, len(kernelSize))
	for d, n := range kernelSize {
		padding[d] = shape.Product(n-1, w.Dilation[d]) - w.Padding[d]
	}
	return ir.Window{Stride: w.Spread, Dilation: w.Dilation, Padding: padding, Spread: w.Stride, Reversed: !w.Reversed}
}

// convInputGrad is the transposed convolution of the cotangent, with the kernel's two features swapped.
func convInputGrad(g Tensor, s *Saved) Tensor {
	kernel := s.Tensor("kernel")
	w := transposedWindow(*ir.WindowOf(s.Ints("window"), nil, nil), kernel.Dims[3:])
	g = permuteLeading(g.To(kernel.DType), 1, 0, 2)
	grad := groupedConv(g, permuteLeading(kernel, 0, 2, 1), s.Type("input").Dims[3:], w)
	return permuteLeading(grad, 1, 0, 2)
}

// convKernelGrad convolves the input with the cotangent. The batch is then the feature that is summed
// over, and the stride and the dilation change places.
func convKernelGrad(g Tensor, s *Saved) Tensor {
	x, forward := s.Tensor("input"), ir.WindowOf(s.Ints("window"), nil, nil)
	w := ir.Window{Stride: forward.Dilation, Dilation: forward.Stride, Padding: forward.Padding, Spread: forward.Spread}
	grad := groupedConv(permuteLeading(x, 0, 2, 1), permuteLeading(g.To(x.DType), 1, 2, 0), s.Type("kernel").Dims[3:], w)
	grad = permuteLeading(grad, 1, 2, 0)
	if forward.Reversed {
		return grad.Flip(shape.Range(3, g.Rank())...)
	}
	return grad
}

// convolveIn composes a convolution in n spatial dimensions, whose input may lack the batch.
func convolveIn(n int, transposed bool) func(*Call) Tensor {
	return func(c *Call) Tensor {
		need.Rank("the weight", c.Tensor("weight").Type, n+2, n+2)
		x := c.Self()
		if x.Rank() == n+1 {
			return convolve(c, x.Unsqueeze(0), transposed).Squeeze(0)
		}
		return convolve(c, x, transposed)
	}
}

// convolve takes x as [batch, channel, spatial...], and the rest from the call.
func convolve(c *Call, x Tensor, transposed bool) Tensor {
	weight, groups := c.Tensor("weight"), c.Count("groups", 1)
	need.Rank("the weight", weight.Type, 3, 2+ir.MaxSpatial)
	need.Rank("the input", x.Type, weight.Rank(), weight.Rank())
	need.SameDType(x.Type, weight.Type)
	channels := shape.Product(weight.Dims[1], groups)
	if transposed {
		channels = weight.Dims[0]
	}
	if x.Dims[1] != channels || weight.Dims[0]%groups != 0 || slices.Contains(weight.Dims[2:], 0) {
		fault.Fail("the weight %v, in %d groups, does not fit the %d channels of %v", weight.Type, groups, x.Dims[1], x.Type)
	}
	w, size := convGeometry(c, x.Type, weight.Type, transposed)

	kernel := weight.SplitDim(0, groups, weight.Dims[0]/groups)
	if transposed {
		kernel = permuteLeading(kernel, 0, 2, 1)
		w = transposedWindow(w, weight.Dims[2:])
	}
	grouped := permuteLeading(x.SplitDim(1, groups, channels/groups), 1, 0, 2)
	y := groupedConv(grouped, kernel, size, w).MergeDims(1, 3)
	if bias := c.Optional("bias"); bias != nil {
		need.SameDType(x.Type, bias.Type)
		y = y.Add(perChannel("the bias", bias, y.Type))
	}
	return y.To(x.DType)
}

// convGeometry returns the window that a call's arguments describe, and the spatial size of its result.
func convGeometry(c *Call, input, weight ir.Type, transposed bool) (w ir.Window, size []int) {
	n := len(weight.Dims) - 2
	w = ir.Window{
		Stride:   c.PerDim("stride", n, 1),
		Dilation: c.PerDim("dilation", n, 1),
		Padding:  make([]int, n),
		Spread:   slices.Repeat([]int{1}, n),
	}
	same := false
	if _, isNamed := c.Get("padding").(string); isNamed {
		same = c.Choice("padding", "valid", "same") == "same"
	} else {
		w.Padding = c.PerDim("padding", n, 0)
	}

	size = make([]int, n)
	for d, length := range input.Dims[2:] {
		// This is the distance from the kernel's first element to its last.
		reach := shape.Product(weight.Dims[2+d]-1, w.Dilation[d])
		switch {
		case same && w.Stride[d] != 1:
			fault.Fail(`the padding "same" needs a stride of 1, not %v`, w.Stride)
		case same:
			w.Padding[d] = reach / 2
			size[d] = length
		case transposed:
			size[d] = shape.Product(max(length-1, 0), w.Stride[d]) - 2*w.Padding[d] + reach + c.PerDim("output_padding", n, 0)[d] + 1
		default:
			size[d] = shape.CeilDiv(length+2*w.Padding[d]-reach, w.Stride[d])
		}
		if size[d] < 1 {
			fault.Fail("the weight %v leaves no result from %v with padding %v and dilation %v", weight, input, w.Padding, w.Dilation)
		}
	}
	return w, size
}

// perChannel shapes a vector to broadcast along dimension 1.
func perChannel(name string, vector Tensor, over ir.Type) Tensor {
	need.Rank("the input", over, 2, ir.MaxRank)
	if !slices.Equal(vector.Dims, over.Dims[1:2]) {
		fault.Fail("%s, %v, is not one number for each channel of %v", name, vector.Type, over)
	}
	return withTrailingDims(vector, len(over.Dims)-1)
}

// convolutionWithoutBias calls the op convolution, with the geometry among c's arguments.
func convolutionWithoutBias(c *Call, x, weight Tensor) Tensor {
	return x.Call("convolution", weight, nil, c.Ints("stride"), c.Ints("padding"), c.Ints("dilation"),
		c.Bool("transposed"), c.Ints("output_padding"), c.Int("groups"))
}

// convolutionBackward returns the gradients of the input, the weight and the bias. One that is not wanted is nil.
func convolutionBackward(c *Call) []Tensor {
	g, x, weight := c.Self(), c.Tensor("input"), c.Tensor("weight")
	if autograd.NeedsGrad(c) { // so that the gradients of the three results are added before they are rounded
		g, x, weight = g.Wide(), x.Wide(), weight.Wide()
	}
	grads, wanted := make([]Tensor, 3), c.OutputMask(3)
	if wanted[0] {
		grads[0] = autograd.PullBack(x.Detach(), g, func(x Tensor) Tensor { return convolutionWithoutBias(c, x, weight) })
	}
	if wanted[1] {
		grads[1] = autograd.PullBack(weight.Detach(), g, func(weight Tensor) Tensor { return convolutionWithoutBias(c, x, weight) })
	}
	if wanted[2] {
		need.Rank("the gradient", g.Type, 3, ir.MaxRank)
		grads[2] = g.Sum(ir.Others(g.Rank(), []int{1})...)
	}
	for i, grad := range grads {
		if grad != nil {
			grads[i] = grad.To(c.Self().DType)
		}
	}
	return grads
}

// imageColumns lays out each patch of an image as a column.
func imageColumns(c *Call, x Tensor) Tensor {
	kernel, dilation := c.PerDim("kernel_size", 2, 1), c.PerDim("dilation", 2, 1)
	padding, stride := c.PerDim("padding", 2, 0), c.PerDim("stride", 2, 1)
	first := x.Rank() - 2
	x = x.Pad([]int{padding[1], padding[1], padding[0], padding[0]}, 0)
	for d := range 2 {
		x = x.Unfold(first+d, (kernel[d]-1)*dilation[d]+1, stride[d]).Every(-1, dilation[d])
	}
	// This gives [channel, kernel row, kernel column, patch row, patch column].
	x = x.MoveDims([]int{-2, -1}, []int{first, first + 1})
	return x.MergeDims(first+2, first+4).MergeDims(first-1, first+2)
}

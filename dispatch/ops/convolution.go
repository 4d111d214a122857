package ops

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// slide is the primitive Conv as an op. Its gradients are slides too.
const slide = core.Private + "convolution"

func conv(x Tensor, kernel Tensor, size []int, w ir.Window) Tensor {
	return x.Call(slide, kernel, size, w.Attr())
}

// permuteLeading reorders the first three dimensions.
func permuteLeading(t Tensor, a, b, c int) Tensor {
	return t.Permute(append([]int{a, b, c}, shape.Range(3, t.Rank())...)...)
}

// transposed is the window that takes w's result back to its input.
func transposed(w ir.Window, kernel []int) ir.Window {
	padding := make([]int, len(kernel))
	for d, n := range kernel {
		padding[d] = shape.Product(n-1, w.Dilation[d]) - w.Padding[d]
	}
	return ir.Window{Stride: w.Spread, Dilation: w.Dilation, Padding: padding, Spread: w.Stride, Reversed: !w.Reversed}
}

func slideOp() Op {
	window := func(s *Saved) ir.Window { return *ir.WindowOf(s.Ints("window"), nil, nil) }
	return Op{
		Schema: slide + "(Tensor input, Tensor kernel, int[] size, int[] window)",
		Lower: func(c *Call) Tensor {
			x, k := c.Lowered("input"), c.Lowered("kernel")
			dims := append([]int{x.Dims[1], x.Dims[0], k.Dims[1]}, c.Ints("size")...)
			return c.Record(ir.Conv, ir.Wide(dtype.Numeric(x.DType)), dims, append([]int{int(c.Precision())}, c.Ints("window")...), x, k)
		},
		Grads: []Formula{
			wrt("input", "kernel", func(g Tensor, s *Saved) Tensor {
				k := s.Tensor("kernel")
				back := transposed(window(s), k.Dims[3:])
				return permuteLeading(conv(permuteLeading(g.To(k.DType), 1, 0, 2), permuteLeading(k, 0, 2, 1), s.Type("input").Dims[3:], back), 1, 0, 2)
			}),
			wrt("kernel", "input", func(g Tensor, s *Saved) Tensor {
				x, w := s.Tensor("input"), window(s)
				over := ir.Window{Stride: w.Dilation, Dilation: w.Stride, Padding: w.Padding, Spread: w.Spread}
				slope := permuteLeading(conv(permuteLeading(x, 0, 2, 1), permuteLeading(g.To(x.DType), 1, 2, 0), s.Type("kernel").Dims[3:], over), 1, 2, 0)
				if w.Reversed {
					return slope.Flip(shape.Range(3, g.Rank())...)
				}
				return slope
			}),
		},
	}
}

func convolutionOps() []Op {
	const operands = "(Tensor input, Tensor weight, Tensor? bias"
	const geometry = "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups"
	all := []Op{slideOp(), {
		Schema:  "convolution" + operands + ", " + geometry + ")",
		Compose: func(c *Call) Tensor { return convolve(c, c.Self(), c.Bool("transposed")) },
	}, {
		Schema:  "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, " + geometry + ", bool[] output_mask)",
		Several: convolutionBackward,
	}, {
		Schema: "im2col(Tensor self, int[] kernel_size, int[] dilation, int[] padding, int[] stride)",
		Compose: func(c *Call) Tensor {
			need.Rank("self", c.Self().Type, 3, 4)
			return imageColumns(c, c.Self())
		},
	}, {
		Schema: "col2im(Tensor self, int[] output_size, int[] kernel_size, int[] dilation, int[] padding, int[] stride)",
		Compose: func(c *Call) Tensor {
			x := c.Self()
			need.Rank("self", x.Type, 2, 3)
			image := slices.Concat(x.Dims[:x.Rank()-2], []int{x.Dims[x.Rank()-2] / ir.Count(c.PerDim("kernel_size", 2, 1))}, c.PerDim("output_size", 2, 1))
			return autograd.PullBack(x.Zeros(image).To(dtype.Floating(x.DType)).Wide(), x, func(x Tensor) Tensor { return imageColumns(c, x) }).To(x.DType)
		},
	}}
	for n := 1; n <= ir.MaxSpatial; n++ {
		batched := func(transposed bool) func(*Call) Tensor {
			return func(c *Call) Tensor {
				need.Rank("the weight", c.Tensor("weight").Type, n+2, n+2)
				if x := c.Self(); x.Rank() == n+1 {
					return convolve(c, x.Unsqueeze(0), transposed).Squeeze(0)
				}
				return convolve(c, c.Self(), transposed)
			}
		}
		forward := Op{Schema: fmt.Sprintf("conv%dd%s=None, int[] stride=1, int[] padding=0, int[] dilation=1, int groups=1)", n, operands), Compose: batched(false)}
		all = append(all, forward, variant(forward, "(", ".padding(", "int[] padding=0", "str padding='valid'"), Op{
			Schema: fmt.Sprintf("conv_transpose%dd%s%s=None, int[] stride=1, int[] padding=0, int[] output_padding=0, int groups=1, int[] dilation=1)",
				n, []string{1: "", ".input", ".input"}[n], operands),
			Compose: batched(true),
		})
	}
	return all
}

func convolve(c *Call, x Tensor, isTransposed bool) Tensor {
	k, groups := c.Tensor("weight"), c.Count("groups", 1)
	need.Rank("the weight", k.Type, 3, 2+ir.MaxSpatial)
	need.Rank("the input", x.Type, k.Rank(), k.Rank())
	need.SameDType(x.Type, k.Type)
	features, n := shape.Product(k.Dims[1], groups), k.Rank()-2
	if isTransposed {
		features = k.Dims[0]
	}
	if x.Dims[1] != features || k.Dims[0]%groups != 0 || slices.Contains(k.Dims[2:], 0) {
		fault.Fail("the weight %v, in %d groups, does not fit the %d channels of %v", k.Type, groups, x.Dims[1], x.Type)
	}
	w := ir.Window{Stride: c.PerDim("stride", n, 1), Dilation: c.PerDim("dilation", n, 1), Padding: make([]int, n), Spread: slices.Repeat([]int{1}, n)}
	_, named := c.Get("padding").(string)
	same, size := named && c.Choice("padding", "valid", "same") == "same", make([]int, n)
	if !named {
		w.Padding = c.PerDim("padding", n, 0)
	}
	for d, length := range x.Dims[2:] {
		reach := shape.Product(k.Dims[2+d]-1, w.Dilation[d])
		switch {
		case same && w.Stride[d] != 1:
			fault.Fail(`the padding "same" needs a stride of 1, not %v`, w.Stride)
		case same:
			w.Padding[d], size[d] = reach/2, length
		case isTransposed:
			size[d] = shape.Product(max(length-1, 0), w.Stride[d]) - 2*w.Padding[d] + reach + c.PerDim("output_padding", n, 0)[d] + 1
		default:
			size[d] = shape.CeilDiv(length+2*w.Padding[d]-reach, w.Stride[d])
		}
		if size[d] < 1 {
			fault.Fail("the weight %v leaves no result from %v with padding %v and dilation %v", k.Type, x.Type, w.Padding, w.Dilation)
		}
	}
	kernel := k.SplitDim(0, groups, k.Dims[0]/groups)
	if isTransposed {
		kernel, w = permuteLeading(kernel, 0, 2, 1), transposed(w, k.Dims[2:])
	}
	y := conv(permuteLeading(x.SplitDim(1, groups, features/groups), 1, 0, 2), kernel, size, w).MergeDims(1, 3)
	if bias := c.Optional("bias"); bias != nil {
		need.SameDType(x.Type, bias.Type)
		y = y.Add(perChannel("the bias", bias, y.Type))
	}
	return y.To(x.DType)
}

// perChannel shapes a vector to broadcast along dimension 1.
func perChannel(name string, vector Tensor, over ir.Type) Tensor {
	need.Rank("the input", over, 2, ir.MaxRank)
	if !slices.Equal(vector.Dims, over.Dims[1:2]) {
		fault.Fail("%s, %v, is not one number for each channel of %v", name, vector.Type, over)
	}
	return vector.Reshape(shape.Collapsed(over.Dims[1:], shape.Range(1, len(over.Dims)-1)))
}

func convolutionBackward(c *Call) []Tensor {
	g, x, k, geometry := c.Self(), c.Tensor("input"), c.Tensor("weight"), c.Args[4:10]
	if autograd.NeedsGrad(c) { // so that the gradients of the three results are added before they are rounded
		g, x, k = g.Wide(), x.Wide(), k.Wide()
	}
	convolve := func(x, k Tensor) Tensor { return x.Call("convolution", append([]any{k, nil}, geometry...)...) }
	grads, wanted := make([]Tensor, 3), c.OutputMask(3)
	if wanted[0] {
		grads[0] = autograd.PullBack(x.Detach(), g, func(x Tensor) Tensor { return convolve(x, k) })
	}
	if wanted[1] {
		grads[1] = autograd.PullBack(k.Detach(), g, func(k Tensor) Tensor { return convolve(x, k) })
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
	kernel, dilation, padding, stride := c.PerDim("kernel_size", 2, 1), c.PerDim("dilation", 2, 1), c.PerDim("padding", 2, 0), c.PerDim("stride", 2, 1)
	first := x.Rank() - 2
	x = x.Pad([]int{padding[1], padding[1], padding[0], padding[0]}, 0)
	for d := range 2 {
		x = x.Unfold(first+d, (kernel[d]-1)*dilation[d]+1, stride[d]).Every(-1, dilation[d])
	}
	return x.MoveDims([]int{-2, -1}, []int{first, first + 1}).MergeDims(first+2, first+4).MergeDims(first-1, first+2)
}

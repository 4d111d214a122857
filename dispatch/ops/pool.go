package ops

// This file has pooling, over fixed windows or adaptive ones. Either kind is described, along each
// dimension, by a table of where each tap of each window reads. An average is separable, so it resamples
// one dimension at a time. A maximum gathers whole windows, since it must also say which element won.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// These are parts of the schemas of both kinds of pooling.
const (
	poolParams         = "(Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, "
	poolBackwardParams = "(Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, "
	adaptivePoolParams = "(Tensor self, int[] output_size)"
)

func poolOps() []Op { return slices.Concat(maxPoolOps(), averagePoolOps()) }

func maxPoolOps() []Op {
	const (
		params         = poolParams + "int[] dilation=1, bool ceil_mode=False)"
		backwardParams = poolBackwardParams + "int[] dilation, bool ceil_mode, Tensor indices)"
	)
	return []Op{
		{Schema: "max_pool1d" + params, Several: maxPool(1)},
		{Schema: "max_pool2d" + params, Several: maxPool(2)},
		{Schema: "max_pool3d" + params, Autocast: core.ToFloat32, Several: maxPool(3)},
		{Schema: "max_pool1d_with_indices" + params, Several: maxPoolWithIndices(1)},
		{Schema: "max_pool2d_with_indices" + params, Several: maxPoolWithIndices(2)},
		{Schema: "max_pool3d_with_indices" + params, Several: maxPoolWithIndices(3)},
		{Schema: "adaptive_max_pool1d" + adaptivePoolParams, Several: maxPoolWithIndices(1)},
		{Schema: "adaptive_max_pool2d" + adaptivePoolParams, Several: maxPoolWithIndices(2)},
		{Schema: "adaptive_max_pool3d" + adaptivePoolParams, Autocast: core.ToFloat32, Several: maxPoolWithIndices(3)},
		{Schema: "max_pool2d_with_indices_backward" + backwardParams, Several: maxPoolBackward(2)},
		{Schema: "max_pool3d_with_indices_backward" + backwardParams, Several: maxPoolBackward(3)},
		{Schema: "adaptive_max_pool2d_backward(Tensor grad_output, Tensor self, Tensor indices)", Several: maxPoolBackward(2)},
		{Schema: "adaptive_max_pool3d_backward(Tensor grad_output, Tensor self, Tensor indices)", Several: maxPoolBackward(3)},
	}
}

func averagePoolOps() []Op {
	const (
		params         = poolParams + "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None)"
		backwardParams = poolBackwardParams + "bool ceil_mode, bool count_include_pad, int? divisor_override)"
	)
	return []Op{
		{Schema: "avg_pool1d" + poolParams + "bool ceil_mode=False, bool count_include_pad=True)", Several: averagePool(1)},
		{Schema: "avg_pool2d" + params, Several: averagePool(2)},
		{Schema: "avg_pool3d" + params, Autocast: core.ToFloat32, Several: averagePool(3)},
		{Schema: "adaptive_avg_pool1d" + adaptivePoolParams, Several: averagePool(1)},
		{Schema: "adaptive_avg_pool2d" + adaptivePoolParams, Several: averagePool(2)},
		{Schema: "adaptive_avg_pool3d" + adaptivePoolParams, Autocast: core.ToFloat32, Several: averagePool(3)},
		{Schema: "_adaptive_avg_pool2d" + adaptivePoolParams, Several: averagePool(2)},
		{Schema: "_adaptive_avg_pool3d" + adaptivePoolParams, Several: averagePool(3)},
		backwardOf("avg_pool2d", "avg_pool2d_backward"+backwardParams),
		backwardOf("avg_pool3d", "avg_pool3d_backward"+backwardParams),
		{
			Schema:  "_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self)",
			Several: adaptivePoolBackward("adaptive_avg_pool2d", 2),
		},
		{
			Schema:  "_adaptive_avg_pool3d_backward(Tensor grad_output, Tensor self)",
			Several: adaptivePoolBackward("adaptive_avg_pool3d", 3),
		},
	}
}

// poolTaps describes the windows along one dimension. Its tensors are lowered, and are [tap, window].
type poolTaps struct {
	// index is where a tap reads.
	index Tensor
	// inInput is false in the padding and past it. inPadded is false only past it.
	inInput, inPadded Tensor
}

// poolWindows returns the taps for each of self's last n dimensions.
func poolWindows(c *Call, n int) []poolTaps {
	x := c.Self()
	need.Rank("self", x.Type, n+1, n+2)
	windows := make([]poolTaps, n)
	for d, length := range x.Dims[x.Rank()-n:] {
		if length == 0 {
			fault.Fail("%v has nothing to pool", x.Type)
		}
		if c.Has("output_size") {
			windows[d] = adaptiveTaps(c, length, c.PerDim("output_size", n, 0)[d])
		} else {
			windows[d] = slidingTaps(c, length, n, d)
		}
	}
	return windows
}

// slidingTaps gives those of a window of fixed size, along the dth of n dimensions.
func slidingTaps(c *Call, length, n, d int) poolTaps {
	size, padding := c.PerDim("kernel_size", n, 1)[d], c.PerDim("padding", n, 0)[d]
	stride, dilation := size, 1
	if len(c.Ints("stride")) > 0 {
		stride = c.PerDim("stride", n, 1)[d]
	}
	if c.Has("dilation") {
		dilation = c.PerDim("dilation", n, 1)[d]
	}
	span := (size-1)*dilation + 1
	slack := length + 2*padding - span
	count := shape.CeilDiv(slack+1, stride)
	if c.Bool("ceil_mode") && slack > -stride { // a last window may hang over, if it starts inside
		count = min(shape.CeilDiv(slack, stride)+1, shape.CeilDiv(length+padding, stride))
	}
	if count < 1 || padding > span/2 {
		fault.Fail("a window of %d with padding %d does not fit %v", span, padding, c.Self().Type)
	}

	dims := []int{size, count}
	tap, window := c.Iota(dims, 0), c.Iota(dims, 1)
	index := window.Mul(window.Integer(stride)).Add(tap.Mul(tap.Integer(dilation))).Sub(tap.Integer(padding))
	return poolTaps{
		index:    index,
		inInput:  index.Eq(clampIndex(index, length)),
		inPadded: index.Lt(index.Integer(length + padding)),
	}
}

// adaptiveTaps gives those of count windows. Window i runs from ⌊i length / count⌋ up to ⌈(i + 1) length / count⌉.
func adaptiveTaps(c *Call, length, count int) poolTaps {
	divisor := max(count, 1)
	widest := shape.CeilDiv(length, divisor) + min(length%divisor, 1)
	dims := []int{widest, count}
	window := c.Iota(dims, 1)
	scaledStart := window.Mul(window.Integer(length))
	index := scaledStart.Div(window.Integer(divisor)).Add(c.Iota(dims, 0))
	inside := index.Mul(index.Integer(divisor)).Lt(scaledStart.Add(window.Integer(length)))
	return poolTaps{index: index, inInput: inside, inPadded: inside}
}

func averagePool(n int) func(*Call) []Tensor {
	return func(c *Call) []Tensor { return []Tensor{averageOver(c, poolWindows(c, n))} }
}

func averageOver(c *Call, windows []poolTaps) Tensor {
	self := c.Self()
	first := self.Rank() - len(windows)
	if size := c.Ints("output_size"); len(size) > 0 && slices.Min(size) == 1 && slices.Max(size) == 1 {
		return self.MeanKeepDims(shape.Range(first, self.Rank())...)
	}
	sum := self.To(dtype.Numeric(self.DType))
	for d, w := range slices.Backward(windows) {
		sum = resample(sum, first+d, w.index.Stored(), w.inInput.To(ir.Wide(self.DType)).Stored())
	}
	divisor := poolDivisor(c, windows, sum.Dims[first:]).Stored()
	if self.DType.IsInt() {
		return sum.DivRounding(divisor, "trunc").To(self.DType)
	}
	return sum.Div(divisor).To(self.DType)
}

// poolDivisor gives the number of elements that each window is taken to have.
func poolDivisor(c *Call, windows []poolTaps, dims []int) Tensor {
	if c.Has("divisor_override") {
		if c.Int("divisor_override") == 0 {
			fault.Fail("divisor_override must not be 0")
		}
		return c.Integer(c.Int("divisor_override"), dims)
	}
	divisor := c.Integer(1, dims)
	for d, w := range windows {
		counted := w.inInput
		if c.Bool("count_include_pad") {
			counted = w.inPadded
		}
		counts := counted.To(ir.Int64).Reduce(ir.ReduceSum, []int{0}, false)
		divisor = divisor.Mul(counts.BroadcastInDim(dims, []int{d}))
	}
	return divisor
}

func adaptivePoolBackward(forward string, n int) func(*Call) []Tensor {
	return func(c *Call) []Tensor {
		g := c.Self()
		need.Rank("the gradient", g.Type, n+1, n+2)
		size := g.Dims[g.Rank()-n:]
		return []Tensor{autograd.PullBack(c.Tensor("self").Detach(), g, func(x Tensor) Tensor { return x.Call(forward, size) })}
	}
}

// A maxPooling has every window of every image of a call.
type maxPooling struct {
	// images is stored, and is [image, element].
	images Tensor
	// indices is lowered, and gives the element that each of [image, tap, window] reads.
	indices    Tensor
	resultDims []int
}

func newMaxPooling(c *Call, n int) maxPooling {
	self, windows := c.Self(), poolWindows(c, n)
	first := self.Rank() - n
	tapCounts, windowCounts := make([]int, n), make([]int, n)
	for d, w := range windows {
		tapCounts[d], windowCounts[d] = w.index.Dims[0], w.index.Dims[1]
	}
	flat := c.Constant(0, ir.Int64, slices.Concat(tapCounts, windowCounts))
	for d, w := range windows {
		// A tap in the padding reads the window's first real element again, which changes no maximum.
		length := self.Dims[first+d]
		firstReal := w.inInput.Where(w.index, w.index.Integer(length).Add(-1)).Reduce(ir.ReduceMin, []int{0}, true)
		index := w.inInput.Where(w.index, firstReal)
		flat = flat.Mul(flat.Integer(length)).Add(index.BroadcastInDim(flat.Dims, []int{d, n + d}))
	}
	images := self.MergeDims(first, self.Rank()).MergeDims(0, first)
	dims := []int{images.Dims[0], ir.Count(tapCounts), ir.Count(windowCounts)}
	return maxPooling{
		images:     images,
		indices:    flat.Reshape(dims[1:]).Expand(dims),
		resultDims: slices.Concat(self.Dims[:first], windowCounts),
	}
}

// gather reads each tap. Each reduction gathers for itself, which is cheaper than a buffer of every window.
func (p maxPooling) gather() Tensor {
	dims := shape.Resized(p.indices.Dims, 2, p.images.Dims[1])
	return p.indices.LoweredBy().Read(p.images).BroadcastInDim(dims, []int{0, 2}).Gather(2, p.indices).Wide()
}

func (p maxPooling) greatest() Tensor { return p.gather().Reduce(ir.ReduceMax, []int{1}, true) }

// winners gives the greatest element of each window, through which a gradient flows, and its index in the image.
func (p maxPooling) winners() (values, indices Tensor) {
	greatest := p.greatest()
	x := p.gather()
	// As in PyTorch, the last of NaNs wins, or else the first of equals. So a NaN's rank is the
	// complement of its index, which is negative and falls as that rises, and the least rank wins.
	complement := func(index Tensor) Tensor { return index.Neg().Add(-1) }
	ranks := x.IsNaN().Where(complement(p.indices), x.Eq(greatest).Where(p.indices, p.indices.Integer(math.MaxInt64)))
	least := ranks.Reduce(ir.ReduceMin, []int{1}, false)
	indices = least.Maximum(complement(least)).Stored()
	return p.images.Gather(1, indices).Reshape(p.resultDims), indices.Reshape(p.resultDims)
}

func maxPool(n int) func(*Call) []Tensor {
	return func(c *Call) []Tensor {
		p := newMaxPooling(c, n)
		if !autograd.NeedsGrad(c) {
			return []Tensor{p.greatest().Reshape(p.resultDims).To(dtype.Numeric(c.Self().DType)).Stored()}
		}
		values, _ := p.winners()
		return []Tensor{values}
	}
}

func maxPoolWithIndices(n int) func(*Call) []Tensor {
	return func(c *Call) []Tensor {
		values, indices := newMaxPooling(c, n).winners()
		return []Tensor{values, indices}
	}
}

// maxPoolBackward sends each window's cotangent to the element that won it.
func maxPoolBackward(n int) func(*Call) []Tensor {
	flatten := func(t Tensor) Tensor { return t.MergeDims(t.Rank()-n, t.Rank()) }
	return func(c *Call) []Tensor {
		g, x, indices := c.Self(), c.Tensor("self"), c.Tensor("indices")
		need.Rank("self", x.Type, n+1, n+2)
		need.Rank("the gradient", g.Type, x.Rank(), x.Rank())
		need.Shape("the indices", indices.Type, g.Dims)
		checkIndices(c, "indices", indices, 0, ir.Count(x.Dims[x.Rank()-n:]))
		return []Tensor{flatten(g.Zeros(x.Dims)).ScatterAdd(-1, flatten(indices), flatten(g)).Reshape(x.Dims)}
	}
}

package ops

// This file has pooling. Windows of one size are a primitive, by way of window.go. Adaptive windows that
// differ in size are described, along each dimension, by a table of where each tap of each window reads.
// Their average is separable, so it resamples one dimension at a time, and their maximum gathers them whole.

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

// These are parts of the schemas of both kinds of pooling.
const (
	poolParams         = "(Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, "
	poolBackwardParams = "(Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, "
	adaptivePoolParams = "(Tensor self, int[] output_size)"
)

func poolOps() []Op { return slices.Concat(maxPoolOps(), averagePoolOps(), windowOps()) }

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

// poolWindows returns the windows over self's last n dimensions. It returns nil if they are adaptive, and differ in size.
func poolWindows(c *Call, n int) *ir.Pool {
	x := c.Self()
	need.Rank("self", x.Type, n+1, n+2)
	first, ones := x.Rank()-n, slices.Repeat([]int{1}, n)
	if slices.Contains(x.Dims[first:], 0) {
		fault.Fail("%v has nothing to pool", x.Type)
	}
	p := &ir.Pool{Input: x.Dims, Windows: slices.Clone(x.Dims), Dilation: ones, Padding: make([]int, n), Spread: ones}
	if c.Has("output_size") {
		for d, count := range c.PerDim("output_size", n, 0) {
			length := x.Dims[first+d]
			if count == 0 || length%count != 0 || length/count > ir.MaxWindowStep {
				return nil
			}
			p.Size, p.Windows[first+d] = append(p.Size, length/count), count
		}
		p.Stride = p.Size
		return p
	}
	p.Size, p.Padding = c.PerDim("kernel_size", n, 1), c.PerDim("padding", n, 0)
	p.Stride = p.Size
	if len(c.Ints("stride")) > 0 {
		p.Stride = c.PerDim("stride", n, 1)
	}
	if c.Has("dilation") {
		p.Dilation = c.PerDim("dilation", n, 1)
	}
	for d := range n {
		p.Windows[first+d] = countWindows(c, p, d)
	}
	return p
}

// countWindows returns how many windows there are along the dth dimension of a plane.
func countWindows(c *Call, p *ir.Pool, d int) int {
	length, stride, padding, span := p.Input[p.Leading()+d], p.Stride[d], p.Padding[d], ir.Span(p.Size[d], p.Dilation[d])
	slack := length + 2*padding - span
	count := shape.CeilDiv(slack+1, stride)
	if c.Bool("ceil_mode") && slack > -stride { // a last window may hang over, if it starts inside
		count = min(shape.CeilDiv(slack, stride)+1, shape.CeilDiv(length+padding, stride))
	}
	if count < 1 || padding > span/2 {
		fault.Fail("a window of %d with padding %d does not fit %v", span, padding, c.Self().Type)
	}
	return count
}

// poolTaps describes adaptive windows along one dimension. Its tensors are lowered, and are [tap, window].
type poolTaps struct {
	// index is where a tap reads, and inside is false if that is past its window.
	index, inside Tensor
}

// adaptiveTaps gives those for each of self's last n dimensions. Of count windows, window i runs
// from ⌊i length / count⌋ up to ⌈(i + 1) length / count⌉.
func adaptiveTaps(c *Call, n int) (taps []poolTaps) {
	x := c.Self()
	for d, count := range c.PerDim("output_size", n, 0) {
		length, divisor := x.Dims[x.Rank()-n+d], max(count, 1)
		widest := shape.CeilDiv(length, divisor) + min(length%divisor, 1)
		dims := []int{widest, count}
		whole := positionDType(int(min(4*float64(length)*float64(divisor), ir.MaxElements)))
		window := c.Iota(dims, 1).To(whole)
		scaledStart := window.Mul(window.Integer(length))
		index := scaledStart.Div(window.Integer(divisor)).Add(c.Iota(dims, 0).To(whole))
		inside := index.Mul(index.Integer(divisor)).Lt(scaledStart.Add(window.Integer(length)))
		taps = append(taps, poolTaps{index: index, inside: inside})
	}
	return taps
}

func averagePool(n int) func(*Call) []Tensor {
	return func(c *Call) []Tensor {
		self, windows := c.Self(), poolWindows(c, n)
		if size := c.Ints("output_size"); len(size) > 0 && slices.Min(size) == 1 && slices.Max(size) == 1 {
			return []Tensor{self.MeanKeepDims(shape.Range(self.Rank()-n, self.Rank())...)}
		}
		var sum, divisor Tensor
		if windows != nil {
			sum = windowSum(self, windows)
			divisor = poolDivisor(c, windows, sum.DType)
		} else {
			sum, divisor = adaptiveSums(c, n)
		}
		if self.DType.IsInt() {
			return []Tensor{sum.DivRounding(divisor.Stored(), "trunc").To(self.DType)}
		}
		return []Tensor{sum.Div(divisor.Stored()).To(self.DType)}
	}
}

// adaptiveSums gives the sum of each window, and lowered, the count of its elements.
func adaptiveSums(c *Call, n int) (sum, counts Tensor) {
	self, taps := c.Self(), adaptiveTaps(c, n)
	first, wide := self.Rank()-n, ir.Wide(dtype.Numeric(self.DType))
	sum = self
	for d, t := range slices.Backward(taps) {
		sum = resample(sum, first+d, t.index.Stored(), t.inside.To(wide).Stored())
	}
	counts = c.Constant(1, wide, sum.Dims[first:])
	for d, t := range taps {
		counts = counts.Mul(t.inside.To(wide).Reduce(ir.ReduceSum, []int{0}, false).BroadcastInDim(counts.Dims, []int{d}))
	}
	return sum, counts
}

// poolDivisor gives the number of elements that each window is taken to have, lowered.
func poolDivisor(c *Call, p *ir.Pool, d ir.DType) Tensor {
	divisor := c.Constant(1, d, p.Windows[p.Leading():])
	if c.Has("divisor_override") {
		if c.Int("divisor_override") == 0 {
			fault.Fail("divisor_override must not be 0")
		}
		return divisor.Integer(c.Int("divisor_override"))
	}
	for i, size := range p.Size {
		padding := p.Padding[i]
		if !c.Bool("ceil_mode") && (padding == 0 || c.Bool("count_include_pad")) {
			divisor = divisor.Mul(size)
			continue
		}
		first, end := 0, p.Input[p.Leading()+i]
		if c.Bool("count_include_pad") {
			first, end = -padding, end+padding
		}
		starts := c.Arange(divisor.Dims[i]).Mul(p.Stride[i]).Sub(padding)
		counts := starts.Add(size).Minimum(starts.Integer(end)).Sub(starts.Maximum(first))
		divisor = divisor.Mul(counts.To(d).BroadcastInDim(divisor.Dims, []int{i}))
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

// A maxPooling has every window of every image of an adaptive call.
type maxPooling struct {
	// images is stored, and is [image, element].
	images Tensor
	// indices is lowered, and gives the element that each of [image, tap, window] reads.
	indices    Tensor
	resultDims []int
}

func newMaxPooling(c *Call, n int) maxPooling {
	self, windows := c.Self(), adaptiveTaps(c, n)
	first := self.Rank() - n
	tapCounts, windowCounts := make([]int, n), make([]int, n)
	for d, w := range windows {
		tapCounts[d], windowCounts[d] = w.index.Dims[0], w.index.Dims[1]
	}
	flat := c.Constant(0, ir.Int64, slices.Concat(tapCounts, windowCounts))
	for d, w := range windows {
		// A tap past its window reads the window's first element again, which changes no maximum.
		length := self.Dims[first+d]
		index := w.index.To(ir.Int64).Sub(w.inside.Where(0, c.Iota(w.index.Dims, 0)))
		flat = flat.Mul(flat.Integer(length)).Add(index.BroadcastInDim(flat.Dims, []int{d, n + d}))
	}
	images := self.MergeDims(first, self.Rank()).MergeDims(0, first)
	dims := []int{images.Dims[0], ir.Count(tapCounts), ir.Count(windowCounts)}
	return maxPooling{
		images:     images,
		indices:    asPositions(flat, images.Dims[1]).Reshape(dims[1:]).Expand(dims),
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
	d := positionDType(p.images.Dims[1])
	positions := p.indices.To(d)
	ranks := x.IsNaN().Where(complement(positions), x.Eq(greatest).Where(positions, positions.Integer(p.images.Dims[1])))
	least := ranks.Reduce(ir.ReduceMin, []int{1}, false).To(d)
	indices = least.Maximum(complement(least)).To(ir.Int64).Stored()
	return p.images.Gather(1, indices).Reshape(p.resultDims), indices.Reshape(p.resultDims)
}

func maxPool(n int) func(*Call) []Tensor {
	return func(c *Call) []Tensor { return []Tensor{windowMax(c.Self(), poolWindows(c, n))} }
}

func maxPoolWithIndices(n int) func(*Call) []Tensor {
	return func(c *Call) []Tensor {
		if windows := poolWindows(c, n); windows != nil {
			return []Tensor{windowMax(c.Self(), windows), windowWinners(c.Lowered("self"), windows).Stored()}
		}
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

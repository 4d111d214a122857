package ops

import (
	"fmt"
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

// taps says, as [tap, result], where along one dimension each result reads.
type taps struct {
	place Tensor
	// real is false in the padding and past it. counted is false only past it.
	real, counted Tensor
}

func poolOps() (all []Op) {
	for n := 1; n <= ir.MaxSpatial; n++ {
		add := func(schema string, several func(c *Call) []Tensor) {
			all = append(all, Op{Schema: fmt.Sprintf(schema, n), Several: several})
		}
		greatest := func(results int) func(c *Call) []Tensor {
			return func(c *Call) []Tensor { return maxPool(c, n, results) }
		}
		average := func(c *Call) []Tensor { return []Tensor{averagePool(c, n)} }
		const window = "(Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, "
		const adaptive = "(Tensor self, int[] output_size)"
		add("max_pool%dd"+window+"int[] dilation=1, bool ceil_mode=False)", greatest(1))
		add("max_pool%dd_with_indices"+window+"int[] dilation=1, bool ceil_mode=False)", greatest(2))
		add("adaptive_max_pool%dd"+adaptive, greatest(2))
		add("adaptive_avg_pool%dd"+adaptive, average)
		if n == 1 {
			add("avg_pool%dd"+window+"bool ceil_mode=False, bool count_include_pad=True)", average)
			continue
		}
		add("avg_pool%dd"+window+"bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None)", average)
		add("_adaptive_avg_pool%dd"+adaptive, average)

		const backward = "_backward(Tensor grad_output, Tensor self"
		const given = backward + ", int[] kernel_size, int[] stride, int[] padding, "
		scatter := func(c *Call) []Tensor { return []Tensor{unpool(c, n)} }
		add("max_pool%dd_with_indices"+given+"int[] dilation, bool ceil_mode, Tensor indices)", scatter)
		add("adaptive_max_pool%dd"+backward+", Tensor indices)", scatter)
		add("_adaptive_avg_pool%dd"+backward+")", func(c *Call) []Tensor {
			g := c.Self()
			need.Rank("the gradient", g.Type, n+1, n+2)
			return []Tensor{autograd.PullBack(c.Tensor("self").Detach(), g, func(x Tensor) Tensor {
				return x.Call(fmt.Sprintf("adaptive_avg_pool%dd", n), g.Dims[g.Rank()-n:])
			})}
		})
		name := fmt.Sprintf("avg_pool%dd", n)
		all = append(all, backwardOf(name, name+given+"bool ceil_mode, bool count_include_pad, int? divisor_override)"))
	}
	return all
}

// poolWindows returns the taps for each of self's last n dimensions.
func poolWindows(c *Call, n int) (all []taps) {
	x := c.Self()
	need.Rank("self", x.Type, n+1, n+2)
	for d, length := range x.Dims[x.Rank()-n:] {
		if length == 0 {
			fault.Fail("%v has nothing to pool", x.Type)
		}
		if c.Has("output_size") {
			all = append(all, adaptiveTaps(c, length, c.PerDim("output_size", n, 0)[d]))
			continue
		}
		size, padding := c.PerDim("kernel_size", n, 1)[d], c.PerDim("padding", n, 0)[d]
		stride, dilation := size, 1
		if len(c.Ints("stride")) > 0 {
			stride = c.PerDim("stride", n, 1)[d]
		}
		if c.Has("dilation") {
			dilation = c.PerDim("dilation", n, 1)[d]
		}
		reach := (size-1)*dilation + 1
		count := shape.CeilDiv(length+2*padding-reach+1, stride)
		if c.Bool("ceil_mode") && length+2*padding-reach > -stride { // a last window may hang over, if it starts inside
			count = min(shape.CeilDiv(length+2*padding-reach, stride)+1, shape.CeilDiv(length+padding, stride))
		}
		if count < 1 || padding > reach/2 {
			fault.Fail("a window of %d with padding %d does not fit %v", reach, padding, x.Type)
		}
		dims := []int{size, count}
		tap, result := c.Iota(dims, 0), c.Iota(dims, 1)
		place := result.Mul(result.Integer(stride)).Add(tap.Mul(tap.Integer(dilation))).Sub(tap.Integer(padding))
		all = append(all, taps{place, place.Eq(clampIndex(place, length)), place.Lt(place.Integer(length + padding))})
	}
	return all
}

func adaptiveTaps(c *Call, length, count int) taps {
	parts := max(count, 1)
	dims := []int{shape.CeilDiv(length, parts) + min(length%parts, 1), count}
	result := c.Iota(dims, 1)
	start := result.Mul(result.Integer(length))
	place := start.Div(start.Integer(parts)).Add(c.Iota(dims, 0))
	inside := place.Mul(place.Integer(parts)).Lt(start.Add(start.Integer(length)))
	return taps{place, inside, inside}
}

func averagePool(c *Call, n int) Tensor {
	self, windows := c.Self(), poolWindows(c, n)
	first := self.Rank() - n
	if c.Has("output_size") && slices.Max(c.Ints("output_size")) == 1 && slices.Min(c.Ints("output_size")) == 1 {
		return self.MeanKeepDims(shape.Range(first, self.Rank())...)
	}
	sum := self.To(dtype.Numeric(self.DType))
	for d, w := range slices.Backward(windows) {
		sum = sum.Call(resample, first+d, w.place.Stored(), w.real.To(ir.Wide(self.DType)).Stored())
	}
	divisor := c.Integer(c.IntOr("divisor_override", 1), sum.Dims[first:])
	if c.IntOr("divisor_override", 1) == 0 {
		fault.Fail("divisor_override must not be 0")
	}
	for d, w := range windows {
		if !c.Bool("count_include_pad") {
			w.counted = w.real
		}
		if !c.Has("divisor_override") {
			divisor = divisor.Mul(w.counted.To(ir.Int64).Reduce(ir.ReduceSum, []int{0}, false).BroadcastInDim(divisor.Dims, []int{d}))
		}
	}
	if self.DType.IsInt() {
		return sum.Call("div.Tensor_mode", divisor.Stored(), core.Keywords{"rounding_mode": "trunc"}).To(self.DType)
	}
	return sum.Div(divisor.Stored()).To(self.DType)
}

// maxPool returns the greatest element of each window, and its place in the image.
func maxPool(c *Call, n, results int) []Tensor {
	self, windows := c.Self(), poolWindows(c, n)
	first := self.Rank() - n
	var sizes, counts []int
	for _, w := range windows {
		sizes, counts = append(sizes, w.place.Dims[0]), append(counts, w.place.Dims[1])
	}
	table := c.Constant(0, ir.Int64, slices.Concat(sizes, counts))
	for d, w := range windows { // a tap in the padding repeats a real one
		length := w.place.Integer(self.Dims[first+d])
		place := w.real.Where(w.place, w.real.Where(w.place, length.Add(-1)).Reduce(ir.ReduceMin, []int{0}, true))
		table = table.Mul(table.Integer(self.Dims[first+d])).Add(place.BroadcastInDim(table.Dims, []int{d, n + d}))
	}
	images := self.MergeDims(first, self.Rank()).MergeDims(0, first)
	dims := []int{images.Dims[0], ir.Count(sizes), ir.Count(counts)}
	places := table.Reshape(dims[1:]).Expand(dims)
	// Each reduction gathers for itself, which is cheaper than a buffer of every window.
	seen := func() Tensor {
		return c.Read(images).BroadcastInDim(shape.Resized(dims, 2, images.Dims[1]), []int{0, 2}).Gather(2, places).Wide()
	}
	greatest, sizes := seen().Reduce(ir.ReduceMax, []int{1}, true), slices.Concat(self.Dims[:first], counts)
	if results == 1 && !autograd.NeedsGrad(c) {
		return []Tensor{greatest.Reshape(sizes).To(dtype.Numeric(self.DType)).Stored()}
	}
	// As in PyTorch, the first of equals wins, and the last of NaNs.
	x, flip := seen(), func(place Tensor) Tensor { return place.Neg().Add(-1) }
	ranks := x.IsNaN().Where(flip(places), x.Eq(greatest).Where(places, places.Integer(math.MaxInt64)))
	best := ranks.Reduce(ir.ReduceMin, []int{1}, false)
	place := best.Maximum(flip(best)).Stored()
	return []Tensor{images.Gather(1, place).Reshape(sizes), place.Reshape(sizes)}[:results]
}

// unpool sends each gradient to the place that won its window.
func unpool(c *Call, n int) Tensor {
	g, x, places := c.Self(), c.Tensor("self"), c.Tensor("indices")
	need.Rank("self", x.Type, n+1, n+2)
	need.Rank("the gradient", g.Type, x.Rank(), x.Rank())
	need.Shape("the indices", places.Type, g.Dims)
	images := func(t Tensor) Tensor { return t.MergeDims(t.Rank()-n, t.Rank()) }
	checkIndices(c, "indices", places, 0, ir.Count(x.Dims[x.Rank()-n:]))
	return images(g.Zeros(x.Dims)).ScatterAdd(-1, images(places), images(g)).Reshape(x.Dims)
}

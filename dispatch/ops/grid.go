package ops

// This file has grid sampling, which reads an image at points that another tensor gives. Along each
// dimension a point has one, two or four taps, and the result sums over every combination of them. It is
// composed of differentiable ops, so gradients reach both the image and the points.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func gridOps() []Op {
	return []Op{
		{
			Schema:    "grid_sampler_2d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)",
			Aliases:   "grid_sampler grid_sampler_3d",
			Autocast:  core.ToFloat32,
			Recompute: true,
			Compose:   sampleGrid,
		},
	}
}

// A gridAxis is one spatial dimension of an image that is being sampled.
type gridAxis struct {
	size         float64
	padding      string
	alignCorners bool
}

// unnormalise turns a grid's coordinates, which run from −1 to 1, into those in which each element is at its index.
func (a gridAxis) unnormalise(x Tensor) Tensor {
	if a.alignCorners {
		return x.Add(1).Mul((a.size - 1) / 2)
	}
	return x.Add(1).Mul(a.size / 2).Sub(0.5)
}

// pad brings coordinates into the image, unless what lies outside is zeros.
func (a gridAxis) pad(x Tensor) Tensor {
	if a.padding == "reflection" {
		edge, length := -0.5, a.size
		if a.alignCorners {
			edge, length = 0, max(a.size-1, 1)
		}
		folded := x.Sub(edge).Abs().Fmod(2 * length)
		x = folded.Minimum(folded.RSub(2 * length)).Add(edge)
	}
	if a.padding != "zeros" {
		x = x.HardTanh(0, a.size-1)
	}
	return x
}

// A gridTap is an index that each point reads along one axis, as a float, and its weight.
type gridTap struct{ index, weight Tensor }

func (a gridAxis) taps(coordinates Tensor, mode string) []gridTap {
	x := a.unnormalise(coordinates)
	if mode != "bicubic" { // which pads each tap instead
		x = a.pad(x)
	}
	before := x.Detach().Floor()
	fraction := x.Sub(before)
	switch mode {
	case "nearest":
		// The weight is 1, computed from x so that the grid has a gradient, of zeros.
		return []gridTap{{index: x.Detach().Round(), weight: x.Floor().Mul(0).NanToNum().Add(1)}}
	case "bilinear":
		return []gridTap{
			{index: before, weight: fraction.OneMinus()},
			{index: before.Add(1), weight: fraction},
		}
	}
	var taps []gridTap
	for i, weight := range bicubicWeights(fraction) {
		taps = append(taps, gridTap{index: a.pad(before.Add(i - 1)), weight: weight})
	}
	return taps
}

// bicubicWeights gives cubicFilter(−0.75) at the four elements around a point, which lies at t past the second.
func bicubicWeights(t Tensor) []Tensor {
	const a = -0.75
	near := func(x Tensor) Tensor { return x.Mul(a + 2).Sub(a + 3).Mul(x).Mul(x).Add(1) }
	far := func(x Tensor) Tensor { return x.Mul(a).Sub(5 * a).Mul(x).Add(8 * a).Mul(x).Sub(4 * a) }
	return []Tensor{far(t.Add(1)), near(t), near(t.OneMinus()), far(t.RSub(2))}
}

func sampleGrid(c *Call) Tensor {
	x, grid := c.Self(), c.Tensor("grid")
	need.Rank("the input", x.Type, 4, 5)
	need.Rank("the grid", grid.Type, x.Rank(), x.Rank())
	batch, sizes := x.Dims[0], x.Dims[2:]
	n := len(sizes)
	need.Shape("the grid", grid.Type, shape.Resized(shape.Resized(grid.Dims, 0, batch), n+1, n))
	mode := c.Enum("interpolation_mode", "bilinear", "nearest", "bicubic")
	padding := c.Enum("padding_mode", "zeros", "border", "reflection")

	images := x.WideFloat().MergeDims(2, n+2)                 // [batch, channel, element]
	points := grid.WideFloat().MergeDims(1, n+1).Unsqueeze(1) // [batch, 1, point, coordinate]
	sampledDims := shape.Resized(images.Dims, 2, points.Dims[2])
	taps := make([][]gridTap, n)
	for d, size := range sizes {
		axis := gridAxis{size: float64(size), padding: padding, alignCorners: c.Bool("align_corners")}
		taps[d] = axis.taps(points.Select(3, n-1-d), mode) // a point lists the last dimension first
	}

	// sumFrom sums over the taps along dimension d and those after it. The earlier
	// ones have chosen a flat index, and say whether that is inside the image.
	var sumFrom func(d int, flat, inside Tensor) Tensor
	sumFrom = func(d int, flat, inside Tensor) Tensor {
		if d == n {
			return inside.Where(images.Gather(2, flat.Expand(sampledDims)), 0)
		}
		sum := images.Zeros(nil)
		for _, tap := range taps[d] {
			inRange := tap.index.Ge(0).And(tap.index.Lt(sizes[d]))
			next := flat.Mul(sizes[d]).Add(tap.index.To(flat.DType))
			sum = sum.Add(sumFrom(d+1, next, inside.And(inRange)).Mul(tap.weight))
		}
		return sum
	}
	sampled := sumFrom(0, c.Constant(0, positionDType(images.Dims[2]), nil).Stored(), c.Constant(1, ir.Bool, nil).Stored())
	return sampled.SplitDim(2, grid.Dims[1:n+1]...).To(x.DType)
}

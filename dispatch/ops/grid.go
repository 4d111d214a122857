package ops

import (
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func gridOps() []Op {
	return []Op{{
		Schema:  "grid_sampler_2d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)",
		Aliases: "grid_sampler grid_sampler_3d", Recompute: true, Compose: sampleGrid,
	}}
}

// A ruler turns a grid's coordinates along one side of an image into elements' indices.
type ruler struct {
	size         float64
	padding      string
	alignCorners bool
}

func (r ruler) unnormalised(x Tensor) Tensor {
	if r.alignCorners {
		return x.Add(1).Mul((r.size - 1) / 2)
	}
	return x.Add(1).Mul(r.size / 2).Sub(0.5)
}

func (r ruler) padded(x Tensor) Tensor {
	if r.padding == "reflection" {
		low, length := -0.5, r.size
		if r.alignCorners {
			low, length = 0, max(r.size-1, 1)
		}
		folded := x.Sub(low).Abs().Fmod(2 * length)
		x = folded.Minimum(folded.RSub(2 * length)).Add(low)
	}
	if r.padding != "zeros" {
		x = x.HardTanh(0, r.size-1)
	}
	return x
}

// A stop is a place that a sample reads along one side, and its weight.
type stop struct{ place, weight Tensor }

func (r ruler) stops(x Tensor, mode string) []stop {
	x = r.unnormalised(x)
	if mode != "bicubic" {
		x = r.padded(x)
	}
	low := x.Detach().Floor()
	t := x.Sub(low)
	switch mode {
	case "nearest":
		return []stop{{x.Detach().Round(), x.Floor().Mul(0).NanToNum().Add(1)}}
	case "bilinear":
		return []stop{{low, t.OneMinus()}, {low.Add(1), t}}
	}
	const a = -0.75
	near := func(x Tensor) Tensor { return x.Mul(a + 2).Sub(a + 3).Mul(x).Mul(x).Add(1) }
	far := func(x Tensor) Tensor { return x.Mul(a).Sub(5 * a).Mul(x).Add(8 * a).Mul(x).Sub(4 * a) }
	var stops []stop
	for i, weight := range []Tensor{far(t.Add(1)), near(t), near(t.OneMinus()), far(t.RSub(2))} {
		stops = append(stops, stop{r.padded(low.Add(i - 1)), weight})
	}
	return stops
}

func sampleGrid(c *Call) Tensor {
	x, grid := c.Self(), c.Tensor("grid")
	need.Rank("the input", x.Type, 4, 5)
	need.Rank("the grid", grid.Type, x.Rank(), x.Rank())
	n := x.Rank() - 2
	need.Shape("the grid", grid.Type, shape.Resized(shape.Resized(grid.Dims, 0, x.Dims[0]), n+1, n))
	mode, padding := c.Enum("interpolation_mode", "bilinear", "nearest", "bicubic"), c.Enum("padding_mode", "zeros", "border", "reflection")
	images, points := x.WideFloat().MergeDims(2, n+2), grid.WideFloat().MergeDims(1, n+1).Unsqueeze(1)
	dims := shape.Resized(images.Dims, 2, points.Dims[2])

	// sample sums over the stops along dimension d and those after it.
	var sample func(d int, place, inside Tensor) Tensor
	var stops [][]stop
	for d := range n {
		stops = append(stops, ruler{float64(x.Dims[2+d]), padding, c.Bool("align_corners")}.stops(points.Select(3, n-1-d), mode))
	}
	sample = func(d int, place, inside Tensor) Tensor {
		if d == n {
			return inside.Where(images.Gather(2, place.Expand(dims)), 0)
		}
		sum := images.Zeros(nil)
		for _, s := range stops[d] {
			holds := s.place.Ge(0).And(s.place.Lt(x.Dims[2+d]))
			sum = sum.Add(sample(d+1, place.Mul(x.Dims[2+d]).Add(s.place.To(ir.Int64)), inside.And(holds)).Mul(s.weight))
		}
		return sum
	}
	return sample(0, c.Constant(0, ir.Int64, nil).Stored(), c.Constant(1, ir.Bool, nil).Stored()).SplitDim(2, grid.Dims[1:n+1]...).To(x.DType)
}

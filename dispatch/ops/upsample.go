package ops

// This file has the ops that resize an image. Every filter is separable, so an image is resized along
// one dimension at a time. A sampler says where along that dimension each result reads, and with what
// weights, and resample.go does the reading, by whole rows or columns. Doubling an image only repeats its elements.

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

// A resizer is one way of resizing, in some number of dimensions. It has three ops.
type resizer struct {
	name string
	// scales names the argument that may give each dimension's factor.
	scales []string
	// aligns is set if the ops have the argument align_corners.
	aligns bool
	sample sampler
}

// A sampler gives an axis's places and weights, lowered, as [tap, result]. With one tap it gives a vector of places, and no weights.
type sampler func(a resizedAxis) (places, weights Tensor)

func upsampleOps() []Op {
	scales1D := []string{"scales"}
	scales2D := []string{"scales_h", "scales_w"}
	scales3D := []string{"scales_d", "scales_h", "scales_w"}
	resizers := []resizer{
		{name: "upsample_nearest1d", scales: scales1D, sample: nearestSampler(0)},
		{name: "upsample_nearest2d", scales: scales2D, sample: nearestSampler(0)},
		{name: "upsample_nearest3d", scales: scales3D, sample: nearestSampler(0)},
		{name: "_upsample_nearest_exact1d", scales: scales1D, sample: nearestSampler(0.5)},
		{name: "_upsample_nearest_exact2d", scales: scales2D, sample: nearestSampler(0.5)},
		{name: "_upsample_nearest_exact3d", scales: scales3D, sample: nearestSampler(0.5)},
		{name: "upsample_linear1d", scales: scales1D, aligns: true, sample: sampleLinear},
		{name: "upsample_bilinear2d", scales: scales2D, aligns: true, sample: sampleLinear},
		{name: "upsample_trilinear3d", scales: scales3D, aligns: true, sample: sampleLinear},
		{name: "upsample_bicubic2d", scales: scales2D, aligns: true, sample: sampleCubic},
		{name: "_upsample_bilinear2d_aa", scales: scales2D, aligns: true, sample: antialiasedSampler(1, triangleFilter)},
		{name: "_upsample_bicubic2d_aa", scales: scales2D, aligns: true, sample: antialiasedSampler(2, cubicFilter(-0.5))},
	}
	all := resampleOps()
	for _, r := range resizers {
		all = append(all, r.ops()...)
	}
	return all
}

func (r resizer) ops() []Op {
	var corners, scales string
	if r.aligns {
		corners = ", bool align_corners"
	}
	for _, name := range r.scales {
		scales += ", float? " + name + "=None"
	}
	return []Op{
		{
			Schema:  r.name + "(Tensor self, int[] output_size" + corners + scales + ")",
			Compose: r.resize,
		},
		{
			Schema:  r.name + ".vec(Tensor input, int[]? output_size" + corners + ", float[]? scale_factors)",
			Compose: r.resize,
		},
		{
			Schema:  r.name + "_backward(Tensor grad_output, int[] output_size, int[] input_size" + corners + scales + ")",
			Compose: linearBackward(r.name, "input_size"),
		},
	}
}

func (r resizer) resize(c *Call) Tensor {
	self, n := c.Self(), len(r.scales)
	need.Rank("the input", self.Type, n+2, n+2)
	if c.Has("output_size") == c.Has("scale_factors") || c.Has("scale_factors") && len(scaleFactors(c)) != n {
		fault.Fail("it needs either a size or a factor for each of %d dimensions", n)
	}
	x := self
	for d := n - 1; d >= 0; d-- {
		axis := r.axis(c, d)
		if !r.aligns && axis.repeatsEach() {
			x = x.RepeatInterleave(axis.to/axis.from, 2+d)
			continue
		}
		places, weights := r.sample(axis)
		if weights == nil {
			x = x.IndexSelect(2+d, places.Stored())
		} else {
			need.Float(self.Type)
			x = resample(x, 2+d, places.Stored(), weights.Stored())
		}
	}
	return x.To(self.DType)
}

func scaleFactors(c *Call) []float64 { return core.Or[[]float64](c, "scale_factors", nil) }

// A resizedAxis is one dimension of an image that is being resized.
type resizedAxis struct {
	call     *Call
	from, to int
	// step is how many elements of the input there are to one of the result.
	step         float64
	alignCorners bool
	// dtype is that of coordinates.
	dtype ir.DType
}

// axis describes self's dth spatial dimension.
func (r resizer) axis(c *Call, d int) resizedAxis {
	self := c.Self()
	a := resizedAxis{
		call:         c,
		from:         self.Dims[2+d],
		alignCorners: c.Bool("align_corners"),
		dtype:        ir.Wide(dtype.Floating(self.DType.Part())),
	}
	var factor float64
	if c.Has("scale_factors") {
		factor = scaleFactors(c)[d]
		if size := factor * float64(a.from); size < ir.MaxWindowStep {
			a.to = int(size)
		}
	} else {
		factor = c.Real(r.scales[d])
		a.to = c.PerDim("output_size", len(r.scales), 1)[d]
	}
	switch {
	case a.from < 1 || a.to < 1:
		fault.Fail("dimension %d of %v cannot be resized to that", 2+d, self.Type)
	case a.alignCorners && a.to == 1:
		a.step = 0
	case a.alignCorners:
		a.step = float64(a.from-1) / float64(a.to-1)
	case factor > 0:
		a.step = 1 / factor
	default:
		a.step = float64(a.from) / float64(a.to)
	}
	return a
}

// repeatsEach reports whether taking the nearest element only repeats each one. With another
// factor than a power of two, rounding may pick a neighbour, as it does in PyTorch.
func (a resizedAxis) repeatsEach() bool {
	const exact = 1 << 22 // the coordinates that a Float32 holds, with their halves
	factor := a.to / a.from
	return factor > 1 && factor&(factor-1) == 0 && a.to == factor*a.from && a.step*float64(factor) == 1 && a.to <= exact
}

// places converts whole coordinates to indices, which may lie a little outside the input.
func (a resizedAxis) places(coordinates Tensor) Tensor {
	return coordinates.To(positionDType(int(min(2*a.step*float64(a.to), ir.MaxElements)) + 2*a.from))
}

// coordinates returns each result's coordinate in the input, when an element's own is its index plus
// offset. It also returns each tap's number. Both are [tap, result].
func (a resizedAxis) coordinates(taps int, offset float64) (coordinate, tap Tensor) {
	dims := []int{taps, a.to}
	result := a.call.Iota(dims, 1).To(a.dtype)
	coordinate = result.Add(offset).Mul(result.Scalar(a.step))
	return coordinate, a.call.Iota(dims, 0).To(a.dtype)
}

// centres is coordinates for the centre of each result, when that of each element of the input is its index.
func (a resizedAxis) centres(taps int) (centre, tap Tensor) {
	if a.alignCorners {
		return a.coordinates(taps, 0)
	}
	coordinate, tap := a.coordinates(taps, 0.5)
	return coordinate.Add(-0.5), tap
}

func nearestSampler(offset float64) sampler {
	return func(a resizedAxis) (places, weights Tensor) {
		coordinate, _ := a.coordinates(1, offset)
		return a.places(coordinate.Floor()).Flatten(), nil
	}
}

func sampleLinear(a resizedAxis) (places, weights Tensor) {
	if a.from == a.to {
		a.step = 1
	}
	centre, tap := a.centres(2)
	return a.tapsAround(centre.Maximum(0), tap, triangleFilter)
}

func sampleCubic(a resizedAxis) (places, weights Tensor) {
	centre, tap := a.centres(4)
	return a.tapsAround(centre, tap.Add(-1), cubicFilter(-0.75))
}

// tapsAround reads at some offsets from the element at or before each centre, and weights each by its distance from that.
func (a resizedAxis) tapsAround(centre, offset Tensor, filter func(distance Tensor) Tensor) (places, weights Tensor) {
	before := centre.Floor()
	places = a.places(before.Add(offset))
	return places, filter(centre.Sub(before).Sub(offset))
}

// antialiasedSampler widens a filter of some radius by as much as the image shrinks, and scales its weights to add up to 1.
func antialiasedSampler(radius float64, filter func(distance Tensor) Tensor) sampler {
	return func(a resizedAxis) (places, weights Tensor) {
		widening := max(a.step, 1)
		support := radius * widening
		taps := int(min(2*math.Ceil(support)+1, float64(a.from)))
		centre, tap := a.coordinates(taps, 0.5)
		first := centre.Sub(centre.Scalar(support)).Add(0.5).Floor().Maximum(0)
		place := first.Add(tap)
		weights = filter(place.Sub(centre).Add(0.5).Div(centre.Scalar(widening)))
		weights = place.Lt(place.Integer(a.from)).Where(weights, 0)
		return a.places(place), weights.Div(weights.Reduce(ir.ReduceSum, []int{0}, true))
	}
}

func triangleFilter(distance Tensor) Tensor {
	return distance.Constant(1).Sub(distance.Abs()).Maximum(0)
}

// cubicFilter is the cubic convolution kernel of Keys (1981), with its parameter a.
func cubicFilter(a float64) func(distance Tensor) Tensor {
	return func(distance Tensor) Tensor {
		x := distance.Abs()
		near := x.Mul(a + 2).Add(-a - 3).Mul(x).Mul(x).Add(1)
		far := x.Mul(a).Add(-5 * a).Mul(x).Add(8 * a).Mul(x).Add(-4 * a)
		return x.Lt(1).Where(near, x.Lt(2).Where(far, 0))
	}
}

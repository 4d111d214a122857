package ops

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// resample makes each result along dim a weighted sum of some elements, in the Wide
// dtype. Its places and weights are [tap, result]. unsample is its transpose.
const resample, unsample = core.Private + "resample", core.Private + "unsample"

func resampleOps() []Op {
	const table = "(Tensor self, int dim, Tensor places, Tensor weights"
	// weighted takes x with the taps as its dimension at, and the results as dim + 1.
	weighted := func(x Tensor, at int) Tensor {
		w := x.LoweredBy().Lowered("weights").BroadcastInDim(x.Dims, []int{at, x.LoweredBy().Int("dim") + 1})
		return w.Not().Where(w, x.Wide().Mul(w))
	}
	return []Op{{
		Schema: resample + table + ")",
		Lower: func(c *Call) Tensor {
			x, dim, places := c.Lowered("self"), c.Int("dim"), c.Lowered("places")
			x = x.Expand(append([]int{places.Dims[0]}, x.Dims...))
			places = places.BroadcastInDim(shape.Resized(x.Dims, dim+1, places.Dims[1]), []int{0, dim + 1})
			return weighted(x.Gather(dim+1, places), 0).Reduce(ir.ReduceSum, []int{0}, false)
		},
		Grads: []Formula{wrt("self", "places weights", func(g Tensor, s *Saved) Tensor {
			return g.Call(unsample, s.Int("dim"), s.Tensor("places"), s.Tensor("weights"), s.Type("self").Dims[s.Int("dim")])
		})},
	}, {
		Schema: unsample + table + ", int size)",
		Lower: func(c *Call) Tensor {
			x, dim, places := c.Lowered("self"), c.Int("dim"), c.Lowered("places")
			each := x.BroadcastInDim(slices.Insert(slices.Clone(x.Dims), dim, places.Dims[0]), ir.Others(len(x.Dims)+1, []int{dim}))
			updates := weighted(each, dim).Reshape(shape.Resized(x.Dims, dim, ir.Count(places.Dims)))
			zeros := c.Constant(0, updates.DType, shape.Resized(x.Dims, dim, c.Int("size")))
			return scatter(zeros, ir.ScatterAdd, dim, places.Flatten().BroadcastInDim(updates.Dims, []int{dim}), updates)
		},
		Grads: []Formula{wrt("self", "places weights", func(g Tensor, s *Saved) Tensor {
			return g.Call(resample, s.Int("dim"), s.Tensor("places"), s.Tensor("weights"))
		})},
	}}
}

// An axis is one dimension of an image that is being resized.
type axis struct {
	c            *Call
	from, to     int
	scale        float64 // elements of the input to one of the result
	alignCorners bool
	dtype        ir.DType // of coordinates
}

// A sampler gives an axis's places and weights. One place needs no weight.
type sampler func(a axis) (places, weights Tensor)

func upsampleOps() []Op {
	all := resampleOps()
	for _, kind := range []struct {
		name string
		f    sampler
	}{
		{"upsample_nearest1d", nearest(0)}, {"upsample_nearest2d", nearest(0)}, {"upsample_nearest3d", nearest(0)},
		{"_upsample_nearest_exact1d", nearest(0.5)}, {"_upsample_nearest_exact2d", nearest(0.5)}, {"_upsample_nearest_exact3d", nearest(0.5)},
		{"upsample_linear1d", linear}, {"upsample_bilinear2d", linear}, {"upsample_trilinear3d", linear}, {"upsample_bicubic2d", cubic},
		{"_upsample_bilinear2d_aa", antialiased(1, tent)}, {"_upsample_bicubic2d_aa", antialiased(2, func(x Tensor) Tensor { return keys(x, -0.5) })},
	} {
		n, corners := int(kind.name[strings.IndexAny(kind.name, "123")]-'0'), "bool align_corners, "
		if strings.Contains(kind.name, "nearest") {
			corners = ""
		}
		scales := [][]string{1: {"scales"}, {"scales_h", "scales_w"}, {"scales_d", "scales_h", "scales_w"}}[n]
		rest := fmt.Sprintf("%sfloat? %s=None)", corners, strings.Join(scales, "=None, float? "))
		resize := func(c *Call) Tensor { return resizeImage(c, kind.f, scales) }
		all = append(all,
			Op{Schema: kind.name + "(Tensor self, int[] output_size, " + rest, Compose: resize},
			Op{Schema: kind.name + ".vec(Tensor input, int[]? output_size, " + corners + "float[]? scale_factors)", Compose: resize},
			Op{Schema: kind.name + "_backward(Tensor grad_output, int[] output_size, int[] input_size, " + rest, Compose: func(c *Call) Tensor {
				return autograd.PullBack(c.Self().Zeros(c.Ints("input_size")), c.Self(), func(x Tensor) Tensor { return x.Call(kind.name, c.PassedTo(kind.name)) })
			}})
	}
	return all
}

func resizeImage(c *Call, f sampler, scales []string) Tensor {
	self, n, factors := c.Self(), len(scales), core.Or[[]float64](c, "scale_factors", nil)
	need.Rank("the input", self.Type, n+2, n+2)
	if c.Has("output_size") == c.Has("scale_factors") || c.Has("scale_factors") && len(factors) != n {
		fault.Fail("it needs either a size or a factor for each of %d dimensions", n)
	}
	x := self
	for d := n - 1; d >= 0; d-- {
		a := axis{c: c, from: self.Dims[2+d], alignCorners: c.Bool("align_corners"), dtype: ir.Wide(dtype.Floating(self.DType.Part()))}
		factor := c.Real(scales[d])
		if factors == nil {
			a.to = c.PerDim("output_size", n, 1)[d]
		} else if factor = factors[d]; factor*float64(a.from) < ir.MaxWindowStep {
			a.to = int(factor * float64(a.from))
		}
		switch {
		case a.from < 1 || a.to < 1:
			fault.Fail("dimension %d of %v cannot be resized to that", 2+d, self.Type)
		case a.alignCorners:
			a.scale = float64(a.from-1) / float64(max(a.to-1, 1)) * float64(min(a.to-1, 1))
		case factor > 0:
			a.scale = 1 / factor
		default:
			a.scale = float64(a.from) / float64(a.to)
		}
		if places, weights := f(a); weights == nil {
			x = x.IndexSelect(2+d, places.Stored())
		} else {
			need.Float(self.Type)
			x = x.Call(resample, 2+d, places.Stored(), weights.Stored())
		}
	}
	return x.To(self.DType)
}

// source returns, as [tap, result], each result's coordinate in the input, when
// an element's own is its index plus offset.
func (a axis) source(taps int, offset float64) (coordinate, tap Tensor) {
	dims := []int{taps, a.to}
	result := a.c.Iota(dims, 1).To(a.dtype)
	return result.Add(offset).Mul(result.Scalar(a.scale)), a.c.Iota(dims, 0).To(a.dtype)
}

func (a axis) centres(taps int) (coordinate, tap Tensor) {
	if a.alignCorners {
		return a.source(taps, 0)
	}
	coordinate, tap = a.source(taps, 0.5)
	return coordinate.Add(-0.5), tap
}

func nearest(offset float64) sampler {
	return func(a axis) (places, _ Tensor) {
		coordinate, _ := a.source(1, offset)
		return coordinate.Floor().To(ir.Int64).Flatten(), nil
	}
}

func tent(x Tensor) Tensor { return x.Constant(1).Sub(x.Abs()).Maximum(x.Constant(0)) }

// keys is the cubic convolution kernel of Keys (1981).
func keys(x Tensor, a float64) Tensor {
	x = x.Abs()
	near, far := x.Mul(a+2).Add(-a-3).Mul(x).Mul(x).Add(1), x.Mul(a).Add(-5*a).Mul(x).Add(8*a).Mul(x).Add(-4*a)
	return x.Lt(1).Where(near, x.Lt(2).Where(far, x.Constant(0)))
}

func linear(a axis) (places, weights Tensor) {
	if a.from == a.to {
		a.scale = 1
	}
	coordinate, tap := a.centres(2)
	coordinate = coordinate.Maximum(0)
	return coordinate.Floor().Add(tap).To(ir.Int64), tent(coordinate.Sub(coordinate.Floor()).Sub(tap))
}

func cubic(a axis) (places, weights Tensor) {
	coordinate, tap := a.centres(4)
	tap = tap.Add(-1)
	return coordinate.Floor().Add(tap).To(ir.Int64), keys(coordinate.Sub(coordinate.Floor()).Sub(tap), -0.75)
}

// antialiased widens a filter by as much as the image shrinks.
func antialiased(radius float64, filter func(Tensor) Tensor) sampler {
	return func(a axis) (places, weights Tensor) {
		widening := max(a.scale, 1)
		centre, tap := a.source(int(min(2*math.Ceil(radius*widening)+1, float64(a.from))), 0.5)
		place := centre.Sub(centre.Scalar(radius * widening)).Add(0.5).Floor().Maximum(centre.Constant(0)).Add(tap)
		weights = filter(place.Sub(centre).Add(0.5).Div(centre.Scalar(widening)))
		weights = place.Lt(place.Integer(a.from)).Where(weights, 0)
		return place.To(ir.Int64), weights.Div(weights.Reduce(ir.ReduceSum, []int{0}, true))
	}
}

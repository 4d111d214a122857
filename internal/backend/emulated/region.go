package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// A region is the input that a box of results sees, for some features at a time.
type region struct {
	input elements[float32]
	data  []float32
	// plane is the elements of each feature, and runs what goes there from the input. The rest is zeros.
	plane int
	runs  []run
	// starts is by result, and offsets by feature and tap.
	starts, offsets        []int32
	taps, features, spread int
	// covered is what all that is for, since the next task often has the same.
	covered box
}

type box struct {
	window                        *ir.Window
	images, lines, line, together int
}

type run struct{ to, from, count int }

// cover is given the images and the results of each, which begin at a line.
func (r *region) cover(input elements[float32], w *ir.Window, size []int, line, together int) {
	wanted := box{window: w, images: size[0], lines: size[1], line: line, together: together}
	r.input = input
	if r.covered == wanted {
		return
	}
	dims := append([]int{size[0]}, receptiveField(w, size[1:])...)
	strides, last := ir.Strides(dims), len(dims)-1
	r.covered = wanted
	r.plane = ir.Count(dims)
	r.taps = ir.Count(w.Kernel[3:])
	r.features = w.Kernel[2]
	r.spread = w.Spread[last-1]
	r.data = slices.Grow(r.data[:0], together*r.plane+simd.FilterUnit)[:together*r.plane+simd.FilterUnit]
	clear(r.data)
	r.starts = lattice(r.starts[:0], size[0], strides[0])
	r.offsets = lattice(r.offsets[:0], together, r.plane)
	r.runs = r.runs[:0]
	for image := range size[0] {
		r.runs = append(r.runs, run{to: image * strides[0], from: image * input.strides[1], count: 1})
	}
	for d := 1; d <= last; d++ {
		r.starts = lattice(r.starts, size[d], w.Stride[d-1]*strides[d])
		r.offsets = lattice(r.offsets, w.Kernel[2+d], w.Dilation[d-1]*strides[d])
		corner, spread := -w.Padding[d-1], w.Spread[d-1]
		if d == 1 {
			corner += line * w.Stride[0]
		}
		// The input's elements from lo up to hi fall inside.
		lo := ceilDiv(max(corner, 0), spread)
		hi := min(ceilDiv(max(corner+dims[d], 0), spread), w.Input[2+d])
		outer := len(r.runs)
		for _, o := range r.runs {
			for at := lo; at < hi && (d < last || at == lo); at++ {
				r.runs = append(r.runs, run{to: o.to + (at*spread-corner)*strides[d], from: o.from + at*input.strides[2+d], count: hi - lo})
			}
		}
		r.runs = slices.Delete(r.runs, 0, outer)
	}
	for i := 0; w.Reversed && i < len(r.offsets); i += r.taps {
		slices.Reverse(r.offsets[i : i+r.taps])
	}
}

// lattice replaces each of some places, or 0 if there are none, with count that are a step apart.
func lattice(places []int32, count, step int) []int32 {
	if len(places) == 0 {
		places = append(places, 0)
	}
	n := len(places)
	places = slices.Grow(places, n*count-n)[:n*count]
	for i := n - 1; i >= 0; i-- {
		for j, first := 0, places[i]; j < count; j++ {
			places[i*count+j] = first + int32(j*step)
		}
	}
	return places
}

// Columns implements simd.Patches.
func (r *region) Columns(from, most int) (data []float32, offsets []int32, fresh bool) {
	feature, at := from/len(r.offsets)*len(r.offsets)/r.taps, from%len(r.offsets)
	count, in := min(len(r.offsets)/r.taps, r.features-feature), &r.input
	floats, stride := ir.As[float32](in.data), in.strides[len(in.strides)-1]
	for i := 0; at == 0 && i < count; i++ {
		plane, first := r.data[i*r.plane:], in.first+(feature+i)*in.strides[2]
		for _, run := range r.runs {
			switch {
			case r.spread == 1 && in.dtype == ir.Float32 && stride == 1:
				copy(plane[run.to:][:run.count], floats[first+run.from:])
			case r.spread == 1:
				simd.Decode(plane[run.to:][:run.count], in.dtype, in.data, first+run.from, stride)
			default:
				for j := range run.count {
					if to, from := run.to+j*r.spread, first+run.from+j*stride; in.dtype == ir.Float32 {
						plane[to] = floats[from]
					} else {
						ir.Decode(plane[to:to+1], in.dtype, in.data, from, 0)
					}
				}
			}
		}
	}
	return r.data[:count*r.plane+simd.FilterUnit], r.offsets[at:min(at+most, count*r.taps)], at == 0
}

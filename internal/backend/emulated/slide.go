package emulated

// Most convolutions need no patches at all. A task copies the part of the input that its results
// see, a few features at a time, with the padding written out. An element of a patch then lies at
// its result's start plus its tap's offset, and the matrix kernel reads it there. The depth runs
// over the input features and, faster, the kernel's elements.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

const (
	// With fewer output features in a group, most of the kernel's lanes would be idle.
	minSlideFeatures = 12
	// A task aims at no more results, output features, and elements of the input at once, than these.
	slideResults, slideFeatures, slideCopy = 800, 256, 96 << 10
	// maxSlideLine bounds the input that one line of results sees, of one feature.
	maxSlideLine = 1 << 20
)

// seen returns the size of the input that a box of results sees, with its padding.
func seen(w *ir.Window, results []int) []int {
	dims := make([]int, len(results))
	for d, n := range results {
		dims[d] = min(n-1, maxSlideLine)*w.Stride[d] + min(w.Kernel[3+d]-1, maxSlideLine)*w.Dilation[d] + 1
	}
	return dims
}

// slides reports whether a Conv stage runs this way. That depends only on its shapes, as the order of its sums must.
func (s *stage) slides() bool {
	w, line := s.Window, 1
	for _, n := range seen(w, append([]int{1}, s.Loops[4:]...)) {
		line = min(line*min(n, maxSlideLine), maxSlideLine)
	}
	return ir.Wide(s.DType) == ir.Float32 && w.Kernel[1] >= minSlideFeatures && line < maxSlideLine &&
		ir.Count(s.Loops[4:]) <= 8*slideResults && ir.Count(w.Input) > 0 && ir.Count(w.Kernel) > 0
}

// slide runs such a stage and its epilogue. A task has whole images, or a band of the lines of one.
func (c crew) slide(l *launch, s *stage, epilogue []*stage) {
	w := s.Window
	batch, groups, features, lines := s.Loops[0], s.Loops[1], s.Loops[2], s.Loops[3]
	taps, lineLength, images, band := ir.Count(w.Kernel[3:]), ir.Count(s.Loops[4:]), batch, lines
	together := min(max(simd.BlockDepth/taps, 1), w.Kernel[2])
	copied := func() int { return images * ir.Count(seen(w, append([]int{band}, s.Loops[4:]...))) }
	fewer := func() bool {
		if images > 1 {
			images = ceilDiv(images, 2)
		} else if band > 1 {
			band = ceilDiv(band, 2)
		} else {
			return false
		}
		return true
	}
	results := func() int { return images * band * lineLength }
	for (results() > slideResults || copied() > maxSlideLine || results() > slideResults/8 && copied()*together > slideCopy) && fewer() {
	}
	together = min(together, max(slideCopy/copied(), 1))
	across, threads := ceilDiv(features, slideFeatures), min(len(c), max(s.work/grain, 1))
	boxes := func() int { return ceilDiv(batch, images) * ceilDiv(lines, band) }
	for tasks := groups * boxes() * across; tasks%threads != 0 && tasks < 4*threads; tasks = groups * boxes() * across {
		if features/across > results() || !fewer() {
			across++
		}
	}
	width, bands, positions := roundUp(ceilDiv(features, across), simd.ColUnit()), ceilDiv(lines, band), lines*lineLength
	across = ceilDiv(features, width)
	result, pause, perGroup := ir.As[float32](l.accumulator), l.pause, boxes()

	c.each(groups*perGroup*across, s.work*max(len(s.Precision.Passes()), 1), func(worker *worker, task int) {
		group, box, feature := task/across/perGroup, task/across%perGroup, task%across*width
		image, line, cols := box/bands*images, box%bands*band, min(width, features-feature)
		operand := func(a *ir.Access) elements[float32] {
			return elements[float32]{l.buffers[a.Buffer], s.DType, origin(a, l) + group*a.Strides[0], a.Strides}
		}
		input, kernel := operand(&s.Loads[0]), operand(&s.Loads[1])
		input.first += image * input.strides[1]
		kernel.first += feature * kernel.strides[1]
		size := append([]int{min(images, batch-image), min(band, lines-line)}, s.Loops[4:]...)
		worker.region.cover(input, w, size, line, together)
		worker.matmul.Pause = pause
		sums, stride := worker.matmul.Convolve(&worker.region, worker.region.starts, filterColumns(kernel, w), cols, w.Kernel[2]*taps, s.Precision)
		worker.region.input.data = nil

		count := ir.Count(size[1:])
		turned := simd.Matrix{Data: bytesOf(sums), DType: ir.Float32, RowStride: 1, ColStride: stride}
		for i := range size[0] {
			for from := 0; from < cols; from += 16 { // so that the epilogue finds them in the first-level cache
				first, rows := (((image+i)*groups+group)*features+feature+from)*positions+line*lineLength, min(16, cols-from)
				turned.Pack(result[first:], positions, from, i*count, rows, count)
				for _, e := range epilogue {
					e.begin(worker, l)
					e.storeBlock(worker, first, rows, count, positions)
				}
			}
		}
	})
}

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
}

type run struct{ to, from, count int }

// cover is given the images and the results of each, which begin at a line.
func (r *region) cover(input elements[float32], w *ir.Window, size []int, line, together int) {
	dims := append([]int{size[0]}, seen(w, size[1:])...)
	strides, last := ir.Strides(dims), len(dims)-1
	r.input, r.plane, r.taps, r.features, r.spread = input, ir.Count(dims), ir.Count(w.Kernel[3:]), w.Kernel[2], w.Spread[last-1]
	r.data = slices.Grow(r.data[:0], together*r.plane)[:together*r.plane]
	clear(r.data)
	r.starts, r.offsets, r.runs = lattice(r.starts[:0], size[0], strides[0]), lattice(r.offsets[:0], together, r.plane), r.runs[:0]
	for image := range size[0] {
		r.runs = append(r.runs, run{image * strides[0], image * input.strides[1], 1})
	}
	for d := 1; d <= last; d++ {
		r.starts = lattice(r.starts, size[d], w.Stride[d-1]*strides[d])
		r.offsets = lattice(r.offsets, w.Kernel[2+d], w.Dilation[d-1]*strides[d])
		corner, spread := -w.Padding[d-1], w.Spread[d-1]
		if d == 1 {
			corner += line * w.Stride[0]
		}
		// The input's elements from lo up to hi fall inside.
		lo, hi := ceilDiv(max(corner, 0), spread), min(ceilDiv(max(corner+dims[d], 0), spread), w.Input[2+d])
		outer := len(r.runs)
		for _, o := range r.runs {
			for at := lo; at < hi && (d < last || at == lo); at++ {
				r.runs = append(r.runs, run{o.to + (at*spread-corner)*strides[d], o.from + at*input.strides[2+d], hi - lo})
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
	return r.data[:count*r.plane], r.offsets[at:min(at+most, count*r.taps)], at == 0
}

// filterColumns returns a kernel as depth × output features.
func filterColumns(kernel elements[float32], w *ir.Window) simd.Operand {
	depth := newAccess(ir.Access{Strides: kernel.strides[2:]}, w.Kernel[2:])
	if len(depth.sizes) == 1 {
		return &simd.Matrix{Data: kernel.data, DType: kernel.dtype, First: kernel.first, RowStride: depth.stride(), ColStride: kernel.strides[1]}
	}
	return &gatheredFilters{elements: kernel, depth: depth, from: -1}
}

// gatheredFilters is a kernel whose depth is not evenly spaced.
type gatheredFilters struct {
	elements[float32]
	depth *access
	// offsets holds those of the rows that were last packed, which begin at from.
	offsets []int
	from    int
	scratch []float32
}

func (f *gatheredFilters) Pack(dst []float32, stride, row, col, rows, cols int) {
	if f.from != row {
		f.from, f.offsets = row, f.offsets[:0]
		for k := range rows {
			f.offsets = append(f.offsets, f.depth.offset(row+k))
		}
	}
	f.scratch = slices.Grow(f.scratch[:0], rows*cols)[:rows*cols]
	f.gather(f.scratch, rows, col*f.strides[1], f.strides[1], cols, f.offsets)
	turned := simd.Matrix{Data: bytesOf(f.scratch), DType: ir.Float32, RowStride: 1, ColStride: rows}
	turned.Pack(dst, stride, 0, 0, rows, cols)
}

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
	// With fewer output features in a group, as a depthwise convolution has, vectors lie along the input's lines.
	minSlideFeatures = 12
	// That computes every place that a window could have, so at most maxIdle times too many.
	maxIdle = 16
	// A task aims at no more results, output features, and elements of the input at once, than these.
	slideResults, slideFeatures, slideCopy = 800, 256, 96 << 10
	// maxSlideLine bounds the input that one line of results sees, of one feature.
	maxSlideLine = 1 << 20
)

// receptiveField returns the size of the input that a box of results sees, with its padding.
func receptiveField(w *ir.Window, results []int) []int {
	dims := make([]int, len(results))
	for d, n := range results {
		dims[d] = min(n-1, maxSlideLine)*w.Stride[d] + min(w.Kernel[3+d]-1, maxSlideLine)*w.Dilation[d] + 1
	}
	return dims
}

// slides reports whether a Conv stage runs this way. That depends only on its shapes, as the order of its sums must.
func (s *stage) slides() bool {
	w, line := s.Window, 1
	for _, n := range receptiveField(w, append([]int{1}, s.Loops[4:]...)) {
		line = min(line*min(n, maxSlideLine), maxSlideLine)
	}
	idle := 1
	for _, stride := range w.Stride {
		idle = min(idle*stride, maxIdle+1)
	}
	return ir.Wide(s.DType) == ir.Float32 && (w.Kernel[1] >= minSlideFeatures || idle <= maxIdle) && line < maxSlideLine &&
		ir.Count(s.Loops[4:]) <= 8*slideResults && ir.Count(w.Input) > 0 && ir.Count(w.Kernel) > 0
}

// slide runs such a stage and its epilogue. A task has whole images, or a band of the lines of one.
func (pool workerPool) slide(l *launch, s *stage, epilogue []*stage) {
	w := s.Window
	batch, groups, features, lines := s.Loops[0], s.Loops[1], s.Loops[2], s.Loops[3]
	taps := ir.Count(w.Kernel[3:])
	lineLength := ir.Count(s.Loops[4:])
	images := batch
	band := lines
	together := min(max(simd.BlockDepth/taps, 1), w.Kernel[2])
	copied := func() int { return images * ir.Count(receptiveField(w, append([]int{band}, s.Loops[4:]...))) }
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
	few, most := features < minSlideFeatures, slideResults
	if few {
		most *= 8
		if ir.Count(w.Input[3:]) > maxIdle*lines*lineLength {
			images = 1
		}
	}
	for (results() > most || copied() > maxSlideLine || results() > slideResults/8 && copied()*together > slideCopy) && fewer() {
	}
	together = min(together, max(slideCopy/copied(), 1))
	across := ceilDiv(features, slideFeatures)
	threads := min(len(pool), max(s.work/grain, 1))
	boxes := func() int { return ceilDiv(batch, images) * ceilDiv(lines, band) }
	for tasks := groups * boxes() * across; tasks%threads != 0 && tasks < 4*threads; tasks = groups * boxes() * across {
		if !few && features/across > results() || !fewer() {
			across++
		}
	}
	width := simd.RoundUp(ceilDiv(features, across), simd.ColUnit())
	bands := ceilDiv(lines, band)
	positions := lines * lineLength
	across = ceilDiv(features, width)
	result, pause, perGroup := ir.As[float32](l.accumulator), l.pause, boxes()

	pool.each(groups*perGroup*across, s.work*max(len(s.Precision.Passes()), 1), func(worker *worker, task int) {
		group, box, feature := task/across/perGroup, task/across%perGroup, task%across*width
		image, line, cols := box/bands*images, box%bands*band, min(width, features-feature)
		input, kernel := groupOf[float32](l, s, 0, group), groupOf[float32](l, s, 1, group)
		input.first += image * input.strides[1]
		kernel.first += feature * kernel.strides[1]
		size := append([]int{min(images, batch-image), min(band, lines-line)}, s.Loops[4:]...)
		worker.region.cover(input, w, size, line, together)
		worker.matmul.Pause = pause
		starts := worker.region.starts
		filters := filterColumns(kernel, w)
		depth := w.Kernel[2] * taps
		var sums []float32
		var stride int
		if few {
			sums, stride = worker.matmul.Filter(&worker.region, int(starts[len(starts)-1])+1, filters, cols, depth, s.Precision)
		} else {
			sums, stride = worker.matmul.Convolve(&worker.region, starts, filters, cols, depth, s.Precision)
		}
		worker.region.input.data = nil

		count := ir.Count(size[1:])
		transposed := simd.Matrix{Data: bytesOf(sums), DType: ir.Float32, RowStride: 1, ColStride: stride}
		for i := range size[0] {
			for from := 0; from < cols; from += 16 { // so that the epilogue finds them in the first-level cache
				first := (((image+i)*groups+group)*features+feature+from)*positions + line*lineLength
				rows := min(16, cols-from)
				for j := 0; few && j < rows; j++ {
					pickLines(result[first+j*positions:][:count], sums[j*stride:], starts[i*count:], size[len(size)-1], w.Stride[len(w.Stride)-1])
				}
				if !few {
					transposed.Pack(result[first:], positions, from, i*count, rows, count)
				}
				for _, e := range epilogue {
					e.begin(worker, l)
					e.storeBlock(worker, first, rows, count, positions)
				}
			}
		}
	})
}

// pickLines fills dst with the sums at some starts, which come in lines whose places are a step apart.
func pickLines(dst, sums []float32, starts []int32, length, step int) {
	for at := 0; at < len(dst); at += length {
		line, from := dst[at:at+length], sums[starts[at]:]
		if step == 1 {
			copy(line, from)
			continue
		}
		for i := range line {
			line[i] = from[i*step]
		}
	}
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
	transposed := simd.Matrix{Data: bytesOf(f.scratch), DType: ir.Float32, RowStride: 1, ColStride: rows}
	transposed.Pack(dst, stride, 0, 0, rows, cols)
}

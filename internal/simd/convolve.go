package simd

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// slideRows is the height of the kernel that reads patches.
const slideRows = 6

// Patches is a matrix whose element at a row and column lies at that row's start plus that column's offset.
type Patches interface {
	// Columns returns where a run of up to most columns lies, from one on. Unless data is
	// fresh, it is the last call's, as the caller left it. The first column's is always fresh.
	Columns(from, most int) (data []float32, offsets []int32, fresh bool)
}

// Convolve is MatMul for an A that is read where it lies, with a row for each of starts, which ascend.
// It writes whole tiles, so it returns the product in memory of its own, and the stride of its rows.
func (w *Workspace) Convolve(a Patches, starts []int32, b Operand, n, k int, level ir.Precision) (c []float32, stride int) {
	return w.convolve(best, a, starts, b, n, k, level)
}

func (w *Workspace) convolve(r *routines, a Patches, starts []int32, b Operand, n, k int, level ir.Precision) (c []float32, stride int) {
	m, stride := len(starts), RoundUp(n, r.cols)
	c = reserve(&w.product, (m+slideRows)*stride)
	w.eachBlock(r, a, b, c, stride, n, k, level, func(data []float32, offsets []int32, add bool) {
		_, _ = data[starts[0]+slices.Min(offsets)], data[starts[m-1]+slices.Max(offsets)] // which checks the bounds that the assembly does not
		for i := 0; i < m; i += slideRows {
			w.pause()
			for row := range w.starts {
				w.starts[row] = int(starts[min(i+row, m-1)])
			}
			r.slide(c[i*stride:], stride, data, w.b, len(offsets), add, &w.starts, offsets, stride/r.cols, r.cols*len(offsets))
		}
	})
	return c, stride
}

// FilterUnit is the places that Filter takes at once. The data of its Patches must go on for as many more.
const FilterUnit = 32

// Filter is Convolve for few columns, and a row that starts at each of the first m places. Its
// vectors lie along those, so it returns the product's transpose.
func (w *Workspace) Filter(a Patches, m int, b Operand, n, k int, level ir.Precision) (c []float32, stride int) {
	return w.filter(best, a, m, b, n, k, level)
}

func (w *Workspace) filter(r *routines, a Patches, m int, b Operand, n, k int, level ir.Precision) (c []float32, stride int) {
	stride = RoundUp(m, FilterUnit)
	c = reserve(&w.product, n*stride)
	clear(c)
	w.eachBlock(r, a, b, c, stride, n, k, level, func(data []float32, offsets []int32, _ bool) {
		_, _ = data[slices.Min(offsets)], data[int(slices.Max(offsets))+stride-1] // which checks the bounds that the assembly does not
		for j := range n {
			w.pause()
			r.filter(c[j*stride:][:stride], data, offsets, w.b[j/r.cols*r.cols*len(offsets)+j%r.cols:], r.cols)
		}
	})
	return c, stride
}

// eachBlock packs each block of B in each pass, and calls f with the columns of A that go with it.
func (w *Workspace) eachBlock(r *routines, a Patches, b Operand, c []float32, stride, n, k int, level ir.Precision, f func(data []float32, offsets []int32, add bool)) {
	passes, rows := passesOf(level), len(c)/stride
	if k > Stretch {
		w.totals.reset(rows, stride)
	}
	for pass, parts := range passes {
		if pass > 0 && pass == len(passes)-1 {
			dropNonFinite(c, stride, rows, stride)
			if k > Stretch {
				dropNonFinite(w.totals.sums, stride, rows, stride)
			}
		}
		for from := 0; from < k; {
			data, offsets, fresh := a.Columns(from, min(BlockDepth, Stretch-from%Stretch))
			if fresh {
				w.keepPart(r, data, parts[0])
			}
			w.packPanels(r, b, from, len(offsets), n, parts[1])
			f(data, offsets, pass > 0 || from > 0)
			from += len(offsets)
			if from < k && from%Stretch == 0 {
				w.totals.carry(c, stride, 0, rows)
			}
		}
	}
	if k > Stretch {
		w.totals.settle(c, stride, 0, rows)
	}
}

func portableFilter(dst, a []float32, offsets []int32, weights []float32, step int) {
	for k, offset := range offsets {
		weight := weights[k*step]
		for i, x := range a[offset:][:len(dst)] {
			dst[i] += x * weight
		}
	}
}

func portableSlide(c []float32, stride int, a, b []float32, depth int, add bool, starts *[slideRows]int, offsets []int32) {
	for i, start := range starts {
		sums := (*[4]float32)(c[i*stride:])
		if !add {
			*sums = [4]float32{}
		}
		s0, s1, s2, s3 := sums[0], sums[1], sums[2], sums[3]
		for k, offset := range offsets[:depth] {
			x, row := a[start+int(offset)], (*[4]float32)(b[4*k:])
			s0, s1, s2, s3 = s0+x*row[0], s1+x*row[1], s2+x*row[2], s3+x*row[3]
		}
		*sums = [4]float32{s0, s1, s2, s3}
	}
}

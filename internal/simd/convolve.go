package simd

import "github.com/gotpu/gotpu/internal/ir"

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
	m, stride := len(starts), (n+r.cols-1)/r.cols*r.cols
	c = reserve(&w.product, (m+slideRows)*stride)
	passes := passesOf(level)
	for pass, parts := range passes {
		if pass > 0 && pass == len(passes)-1 {
			dropNonFinite(c, stride, m, n)
		}
		for from := 0; from < k; {
			data, offsets, fresh := a.Columns(from, BlockDepth)
			if fresh {
				w.keepPart(r, data, parts[0])
			}
			depth, farthest := len(offsets), int32(0)
			for _, offset := range offsets {
				_, farthest = data[starts[0]+offset], max(farthest, offset)
			}
			_ = data[starts[m-1]+farthest] // indexing checks the bounds that the assembly does not
			w.packPanels(r, b, from, depth, n, parts[1])
			for i := 0; i < m; i += slideRows {
				w.pause()
				for row := range w.starts {
					w.starts[row] = int(starts[min(i+row, m-1)])
				}
				r.slide(c[i*stride:], stride, data, w.b, depth, pass > 0 || from > 0, &w.starts, offsets, stride/r.cols, r.cols*depth)
			}
			from += depth
		}
	}
	return c, stride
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

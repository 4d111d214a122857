package simd

import "github.com/gotpu/gotpu/internal/ir"

// Weights is a right operand that has been rounded to bf16, and laid out for products of few rows,
// which then read half the bytes and in order. It is panels of 16 columns. For each k a panel
// has eight words, whose high halves are its first eight columns, and low halves the rest.
// The four panels of a WeightsUnit lie side by side for one Stretch of k, and then for the next.
type Weights []uint32

// WeightsUnit is the columns that Weights come in, and MaxWeightsRows the most rows for which they are quicker.
const WeightsUnit, MaxWeightsRows = 64, 32

// HasWeights reports whether this machine can multiply by Weights.
func HasWeights() bool { return best.byWeights != nil }

// A weightsKernel sets c, of so many rows and columns, to the product of a with the panels from b on.
type weightsKernel struct {
	run        func(c, a []float32, b []uint32, k int)
	rows, cols int
	// interleaved is set if a has the rows' elements for each k side by side, and not one row after another.
	interleaved bool
}

// weightsKernelFor returns the least that has so many rows, or else the greatest.
func (r *routines) weightsKernelFor(rows int) (kernel weightsKernel) {
	for _, kernel = range r.byWeights {
		if kernel.rows >= rows {
			break
		}
	}
	return kernel
}

// panel returns the words from a column's panel on, for the Stretch of k that begins at from.
func (b Weights) panel(col, from, k int) Weights {
	unit := col / WeightsUnit * WeightsUnit
	return b[(unit*k+WeightsUnit*from+(col-unit)*min(Stretch, k-from))/2:]
}

// PackWeights fills dst with n columns of b, and zeros up to the next WeightsUnit.
func (w *Workspace) PackWeights(dst Weights, b *Matrix, n, k int) {
	clear(dst[n/WeightsUnit*WeightsUnit/2*k:])
	for from := 0; from < k; from += BlockDepth {
		depth := min(BlockDepth, k-from)
		panel := reserve(&w.b, 16*depth)
		for j := 0; j < n; j += 16 {
			w.pause()
			if n-j < 16 {
				clear(panel)
			}
			w.packPart(best, panel, 16, b, from, j, depth, min(16, n-j), 0)
			best.pairUp(dst.panel(j, from-from%Stretch, k)[from%Stretch*8:][:8*depth], panel)
		}
	}
}

// ByWeights is MatMul at ir.Medium. Its sums are in the same order, so it gives the same bits.
func (w *Workspace) ByWeights(c []float32, stride int, a *Matrix, b Weights, m, n, k int) {
	w.byWeights(best, c, stride, a, b, m, n, k)
}

func (w *Workspace) byWeights(r *routines, c []float32, stride int, a *Matrix, b Weights, m, n, k int) {
	kernel := r.weightsKernelFor(m)
	rows, cols := kernel.rows, kernel.cols
	height := RoundUp(m, rows)
	left, sums := reserve(&w.thin, height*k), reserve(&w.edge, maxRows*maxCols)
	for from := 0; from < k; from += Stretch {
		depth := min(Stretch, k-from)
		part := left[height*from:][:height*depth]
		clear(part[m/rows*rows*depth:])
		if !kernel.interleaved {
			r.pack(part, depth, a.From(0, from), m, depth, true)
			continue
		}
		for i := 0; i < m; i += rows {
			w.interleave(r, part[i*depth:], rows, a.From(i, from), min(rows, m-i), depth)
		}
	}
	for j := 0; j < n; j += cols {
		w.pause()
		for i := 0; i < m; i += rows {
			w.inStretches(sums, cols, rows, cols, k, func(from, depth int) {
				kernel.run(sums, left[height*from+i*depth:][:rows*depth], b.panel(j, from, k)[:cols/2*depth], depth)
			})
			for row := range min(rows, m-i) {
				copy(c[(i+row)*stride+j:], sums[row*cols:][:min(cols, n-j)])
			}
		}
	}
}

// interleave rounds some rows of a, and puts their elements for each k side by side, a stride apart.
func (w *Workspace) interleave(r *routines, dst []float32, stride int, a Matrix, rows, depth int) {
	if rows >= 8 { // which pack transposes in blocks
		a.RowStride, a.ColStride = a.ColStride, a.RowStride
		r.pack(dst, stride, a, depth, rows, true)
		return
	}
	row := reserve(&w.high, depth)
	for i := range rows {
		r.pack(row, depth, a.From(i, 0), 1, depth, true)
		for at, x := range row {
			dst[at*stride+i] = x
		}
	}
}

// WeightsType is the memory that Weights take.
func WeightsType(n, k int) ir.Type {
	return ir.Type{DType: ir.BFloat16, Dims: []int{RoundUp(n, WeightsUnit), k}}
}

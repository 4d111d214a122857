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
func HasWeights() bool { return best.byWeights[0] != nil }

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
	kernel, rows, cols := best.byWeights[0], 1, WeightsUnit
	if m > 1 {
		kernel, rows, cols = best.byWeights[1], 4, 16
	}
	height := RoundUp(m, rows)
	left, sums := reserve(&w.thin, height*k), reserve(&w.edge, maxRows*maxCols)
	for from := 0; from < k; from += Stretch {
		depth := min(Stretch, k-from)
		part := left[height*from:][:height*depth]
		clear(part[m*depth:])
		w.packPart(best, part, depth, a, 0, from, m, depth, 0)
	}
	for j := 0; j < n; j += cols {
		w.pause()
		for i := 0; i < m; i += rows {
			w.inStretches(sums, cols, rows, cols, k, func(from, depth int) {
				kernel(sums, left[height*from+i*depth:][:rows*depth], b.panel(j, from, k)[:cols/2*depth], depth)
			})
			for row := range min(rows, m-i) {
				copy(c[(i+row)*stride+j:], sums[row*cols:][:min(cols, n-j)])
			}
		}
	}
}

// WeightsType is the memory that Weights take.
func WeightsType(n, k int) ir.Type {
	return ir.Type{DType: ir.BFloat16, Dims: []int{RoundUp(n, WeightsUnit), k}}
}

package simd

import "slices"

// Stretch is the most terms of a product that are summed one after another in f32. A longer sum would
// lose its last terms: 2^24 + 1 is 2^24. So each stretch starts again from zero, and the stretches are
// added up in f64. They begin at the same places in every kernel, which therefore all give the same bits.
const Stretch = 16 * BlockDepth

// totals holds the sums of the stretches so far, for each element of a product.
type totals struct {
	sums []float64
	cols int
}

func (t *totals) reset(rows, cols int) {
	t.sums, t.cols = slices.Grow(t.sums[:0], rows*cols)[:rows*cols], cols
	clear(t.sums)
}

// carry moves the rows of c from lo up to hi into the totals, and leaves zeros.
func (t *totals) carry(c []float32, stride, lo, hi int) {
	for i := lo; i < hi; i++ {
		sums := t.sums[i*t.cols:][:t.cols]
		row := c[i*stride:][:len(sums)]
		for j, x := range row {
			sums[j] += float64(x)
		}
		clear(row)
	}
}

// settle adds the totals to the rows of c from lo up to hi, which hold the last stretch.
func (t *totals) settle(c []float32, stride, lo, hi int) {
	for i := lo; i < hi; i++ {
		sums := t.sums[i*t.cols:][:t.cols]
		row := c[i*stride:][:len(sums)]
		for j, x := range row {
			row[j] = float32(sums[j] + float64(x))
		}
	}
}

// inStretches makes c a product of depth k, by calling multiply to put each stretch of it there.
func (w *Workspace) inStretches(c []float32, stride, m, n, k int, multiply func(from, depth int)) {
	if k <= Stretch {
		multiply(0, k)
		return
	}
	w.totals.reset(m, n)
	from := 0
	for ; k-from > Stretch; from += Stretch {
		multiply(from, Stretch)
		w.totals.carry(c, stride, 0, m)
	}
	multiply(from, k-from)
	w.totals.settle(c, stride, 0, m)
}

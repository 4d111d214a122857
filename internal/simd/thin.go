package simd

import (
	"github.com/gotpu/gotpu/internal/ir"
)

// A thinKernel multiplies one row, or four, by part of a matrix where that lies. See gen/thin.go.
type thinKernel func(c []float32, cStride int, a []float32, b []byte, bStride, count int)

type thinKind struct {
	dtype ir.DType
	rows  int
	// down is set if a column of B is contiguous, and not a row.
	down bool
}

func thinKindOf(b *Matrix, m int) thinKind {
	return thinKind{b.DType, []int{1, 4}[min(m-1, 1)], b.ColStride != 1}
}

// IsThin reports whether a product has so few rows that packing b would take most of its time, and
// can be done without. MatMul then takes any number of columns.
func IsThin(b *Matrix, m, n, k int, level ir.Precision) bool { return best.isThin(b, m, n, k, level) }

func (r *routines) isThin(b *Matrix, m, n, k int, level ir.Precision) bool {
	return m >= 1 && m <= 4 && n >= 8 && k >= 8 && k%8 == 0 && (b.ColStride == 1 || b.RowStride == 1) &&
		(level == ir.Medium || level == ir.PlainFloat && b.DType == ir.BFloat16) && r.thin[thinKindOf(b, m)] != nil
}

// thinProduct is matMul for a multiple of 8 columns. Its sums are in the same order, so it gives the same bits.
func (w *Workspace) thinProduct(r *routines, c []float32, stride int, a Operand, b *Matrix, m, n, k int) {
	kind, size := thinKindOf(b, m), b.DType.Size()
	kernel, rows := r.thin[kind], kind.rows
	scratch := reserve(&w.thin, 2*rows*k+rows*n)
	clear(scratch)
	packed, left, sums := scratch[:rows*k], scratch[rows*k:2*rows*k], scratch[2*rows*k:]
	w.packPart(r, packed, k, a, 0, 0, m, k, 0)
	for i := range m {
		for at, x := range packed[i*k:][:k] {
			left[at*rows+i] = x
		}
	}
	// Slicing checks the bounds that the assembly does not.
	data := b.Data[b.First*size:][:((k-1)*b.RowStride+(n-1)*b.ColStride+1)*size]
	w.inStretches(sums, n, m, n, k, func(from, depth int) {
		for j := 0; kind.down && j < n; j += 8 {
			w.pause()
			kernel(sums[j:], n, left[from*rows:], data[(j*b.ColStride+from*b.RowStride)*size:], b.ColStride*size, depth/8)
		}
		for at := from; !kind.down && at < from+depth; at += 4 {
			w.pause()
			kernel(sums, n, left[at*rows:], data[at*b.RowStride*size:], b.RowStride*size, n/8)
		}
	})
	for i := range m {
		copy(c[i*stride:][:n], sums[i*n:])
	}
}

func (w *Workspace) pause() {
	if w.Pause != nil {
		w.Pause()
	}
}

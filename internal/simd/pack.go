package simd

import (
	"slices"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
)

// Matrix is a strided view of floats of up to 32 bits.
type Matrix struct {
	Data                 []byte
	DType                ir.DType
	First                int
	RowStride, ColStride int
}

// From returns the part of m that starts at a row and column.
func (m Matrix) From(row, col int) Matrix {
	m.First += row*m.RowStride + col*m.ColStride
	return m
}

// An Operand is a matrix that copies parts of itself, so that it need not lie in memory.
type Operand interface {
	// Pack copies rows×cols from a row and column on, to rows of dst that are stride apart.
	Pack(dst []float32, stride, row, col, rows, cols int)
}

// Pack implements Operand.
func (m *Matrix) Pack(dst []float32, stride, row, col, rows, cols int) {
	best.pack(dst, stride, m.From(row, col), rows, cols, false)
}

// packPanels packs some rows of B.
func (w *Workspace) packPanels(r *routines, b Operand, from, depth, n, part int) []float32 {
	packed := reserve(&w.b, depth*RoundUp(n, r.cols))
	for j := 0; j < n; j += r.cols {
		if n-j < r.cols {
			clear(packed[j*depth:])
		}
		w.packPart(r, packed[j*depth:], r.cols, b, from, j, depth, min(r.cols, n-j), part)
	}
	return packed
}

// packPart is Pack and keepPart, in one pass if it can be.
func (w *Workspace) packPart(r *routines, dst []float32, stride int, from Operand, row, col, rows, cols, part int) {
	if m, lies := from.(*Matrix); lies && part == 0 {
		r.pack(dst, stride, m.From(row, col), rows, cols, true)
		return
	}
	from.Pack(dst, stride, row, col, rows, cols)
	if stride <= maxCols {
		rows, cols = 1, rows*stride
	}
	for i := range rows {
		w.keepPart(r, dst[i*stride:][:cols], part)
	}
}

// keepPart replaces each value with its high, middle or low bf16 part.
func (w *Workspace) keepPart(r *routines, x []float32, part int) {
	if part == whole {
		return
	}
	for x := range slices.Chunk(x, 4096) {
		for range part {
			r.roundBF16(reserve(&w.high, len(x)), x)
			r.prims[ir.Sub](x, x, w.high, nil)
		}
		r.roundBF16(x, x)
	}
}

// pack copies rows×cols of src to rows of dst that are stride apart, and may round them to bf16.
func (r *routines) pack(dst []float32, stride int, src Matrix, rows, cols int, round bool) {
	if rows == 0 || cols == 0 {
		return
	}
	// Slicing checks the bounds that the assembly does not.
	size, quick := src.DType.Size(), r.packers[src.DType]
	from := src.Data[src.First*size:][:((rows-1)*src.RowStride+(cols-1)*src.ColStride+1)*size]
	to, doneCols, rounds := dst[:(rows-1)*stride+cols], 0, round && src.DType == ir.Float32 && r.rounding.copy16 != nil
	if rounds {
		quick = r.rounding
	}
	switch {
	case src.DType == ir.Float32 && src.ColStride == 1 && (cols > maxCols || quick.copy16 == nil):
		for i := range rows {
			if row := ir.As[float32](from)[i*src.RowStride:][:cols]; round {
				r.roundBF16(to[i*stride:][:cols], row)
			} else {
				copy(to[i*stride:], row)
			}
		}
		return
	case quick.copy16 == nil:
	case src.ColStride == 1 && cols <= maxCols:
		for ; doneCols+16 <= cols; doneCols += 16 {
			quick.copy16(to[doneCols:], stride, from[doneCols*size:], src.RowStride*size, rows)
		}
	case src.RowStride == 1 && rows >= 8 && cols >= 8:
		for col := 0; doneCols < cols; col, doneCols = min(col+8, cols-8), col+8 { // the last block may overlap
			column := from[col*src.ColStride*size:]
			quick.transpose8(to[col:], stride, column, src.ColStride*size, rows/8)
			if last := rows - 8; rows%8 != 0 {
				quick.transpose8(to[last*stride+col:], stride, column[last*size:], src.ColStride*size, 1)
			}
		}
	}
	for i := 0; i < rows && doneCols < cols; i++ {
		r.decode(dst[i*stride:][doneCols:cols], src.DType, src.Data, src.From(i, doneCols).First, src.ColStride)
	}
	for i := 0; i < rows && round && (!rounds || doneCols < cols); i++ {
		row := dst[i*stride:][:cols]
		r.roundBF16(row, row)
	}
}

// Aligned returns n zeros that start on a cache line.
func Aligned[T ir.Element](n int) []T {
	const line = 64
	all := make([]T, n+line)
	skip := -uintptr(unsafe.Pointer(&all[0])) % line / unsafe.Sizeof(all[0])
	return all[skip:][:n:n]
}

package simd

import (
	"math"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
)

func halves(data []byte) []uint16 {
	return unsafe.Slice((*uint16)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/2)
}

// Decode is ir.Decode, and is quick for bf16 and Bool elements that are neighbours.
func Decode(dst []float32, d ir.DType, src []byte, first, stride int) {
	best.decode(dst, d, src, first, stride)
}

func (r *routines) decode(dst []float32, d ir.DType, src []byte, first, stride int) {
	if n := len(dst) &^ 7; n > 0 && d == ir.BFloat16 && stride == 1 && r.widen != nil {
		r.widen(dst[:n], halves(src)[first:first+n])
		dst, first = dst[n:], first+n
	} else if n > 0 && d == ir.Bool && stride == 1 && r.widenBytes != nil {
		r.widenBytes(dst[:n], src[first:first+n])
		dst, first = dst[n:], first+n
	}
	ir.Decode(dst, d, src, first, stride)
}

// Encode is the same for ir.Encode.
func Encode(dst []byte, d ir.DType, first, stride int, src []float32) {
	if n := len(src) &^ 7; n > 0 && d == ir.BFloat16 && stride == 1 && best.narrow != nil {
		best.narrow(halves(dst)[first:first+n], src)
		src, first = src[n:], first+n
	}
	ir.Encode(dst, d, first, stride, src)
}

// Gather fills rows of dst, a stride apart, with the elements that are offsets past each of as many
// places in src. A negative offset gives a zero.
func Gather(dst []float32, dstStride int, src []float32, srcStride, rows int, offsets []int) {
	best.gather(dst, dstStride, src, srcStride, rows, offsets)
}

func (r *routines) gather(dst []float32, dstStride int, src []float32, srcStride, rows int, offsets []int) {
	for ; rows > 0 && len(offsets) >= 8 && r.gather8 != nil && len(src) <= math.MaxInt32; dst, offsets = dst[8:], offsets[8:] {
		var lanes [8]int32
		first, last, even := 0, -1, true
		for j, at := range offsets[:8] {
			lanes[j] = int32(max(at, -1))
			if at >= 0 && last < 0 {
				first = at - j
			}
			last, even = max(last, at), even && (at < 0 || at == first+j)
		}
		// Indexing checks the bounds that the assembly does not.
		_ = dst[(rows-1)*dstStride+7]
		if last >= 0 {
			_ = src[(rows-1)*srcStride+last]
		}
		r.gather8(dst, dstStride, src, srcStride, rows, lanes, first, even)
	}
	for i := 0; i < rows && len(offsets) > 0; i++ {
		row := dst[i*dstStride:][:len(offsets)]
		for j, at := range offsets {
			row[j] = 0
			if at >= 0 {
				row[j] = src[i*srcStride+at]
			}
		}
	}
}

// Prefetch asks for memory that will soon be needed, and does not wait for it.
func Prefetch(data []byte) {
	if best.prefetch != nil {
		best.prefetch(data)
	}
}

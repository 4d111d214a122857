package ir

import (
	"math"
	"unsafe"
)

// Element is a Go type in which elements are stored or computed.
type Element interface {
	~uint8 | ~int8 | ~uint16 | ~int16 | ~int32 | ~int64 | ~float32 | ~float64
}

// NewBytes returns zeroed room on Go's heap for a value of type t, aligned for every dtype.
func (t Type) NewBytes() []byte {
	return make([]byte, t.Bytes(), t.Bytes()+16) // Go aligns only what has 16 bytes or more
}

// As views bytes as elements. The bytes must be aligned for T.
func As[T Element](b []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(zero)))
}

// Decode fills dst from the elements of dtype d at first, first+stride, ... in src.
// Of a complex element it takes the real part.
func Decode[T Element](dst []T, d DType, src []byte, first, stride int) {
	switch d {
	case Bool, Uint8:
		gather(dst, src, first, stride)
	case Int8:
		gather(dst, As[int8](src), first, stride)
	case Int16:
		gather(dst, As[int16](src), first, stride)
	case Int32:
		gather(dst, As[int32](src), first, stride)
	case Int64:
		gather(dst, As[int64](src), first, stride)
	case Float32:
		gather(dst, As[float32](src), first, stride)
	case Float64:
		gather(dst, As[float64](src), first, stride)
	case BFloat16:
		bits := As[uint16](src)
		for i := range dst {
			dst[i] = T(math.Float32frombits(uint32(bits[first+i*stride]) << 16))
		}
	case Float16:
		bits := As[uint16](src)
		for i := range dst {
			dst[i] = T(FromFloat16(bits[first+i*stride]))
		}
	case Float8E4M3FN, Float8E5M2:
		for i := range dst {
			dst[i] = T(FromFloat8(d, src[first+i*stride]))
		}
	case Complex64, Complex128:
		Decode(dst, d.Part(), src, 2*first, 2*stride)
	}
}

func gather[T, S Element](dst []T, src []S, at, stride int) {
	if same, ok := any(&src).(*[]T); ok && stride == 1 {
		copy(dst, (*same)[at:at+len(dst)])
		return
	}
	for i := range dst {
		dst[i] = T(src[at])
		at += stride
	}
}

// Encode stores src as the elements of dtype d at first, first+stride, ... in dst.
func Encode[T Element](dst []byte, d DType, first, stride int, src []T) {
	switch d {
	case Bool:
		for i, x := range src {
			dst[first+i*stride] = 0
			if x != 0 {
				dst[first+i*stride] = 1
			}
		}
	case Uint8:
		scatter(dst, first, stride, src)
	case Int8:
		scatter(As[int8](dst), first, stride, src)
	case Int16:
		scatter(As[int16](dst), first, stride, src)
	case Int32:
		scatter(As[int32](dst), first, stride, src)
	case Int64:
		scatter(As[int64](dst), first, stride, src)
	case Float32:
		scatter(As[float32](dst), first, stride, src)
	case Float64:
		scatter(As[float64](dst), first, stride, src)
	case BFloat16:
		bits := As[uint16](dst)
		for i, x := range src {
			bits[first+i*stride] = ToBFloat16(float32(x))
		}
	case Float16:
		bits := As[uint16](dst)
		for i, x := range src {
			bits[first+i*stride] = ToFloat16(float32(x))
		}
	case Float8E4M3FN, Float8E5M2:
		for i, x := range src {
			dst[first+i*stride] = ToFloat8(d, float32(x))
		}
	case Complex64, Complex128:
		Encode(dst, d.Part(), 2*first, 2*stride, src)
		Encode(dst, d.Part(), 2*first+1, 2*stride, make([]T, len(src)))
	}
}

func scatter[T, S Element](dst []T, at, stride int, src []S) {
	for _, x := range src {
		dst[at] = T(x)
		at += stride
	}
}

// ToBFloat16 rounds to the nearest bfloat16, ties to even.
func ToBFloat16(x float32) uint16 {
	if x != x {
		return 0x7fc0
	}
	bits := math.Float32bits(x)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// ToFloat16 rounds to the nearest IEEE half, ties to even.
func ToFloat16(x float32) uint16 {
	bits := math.Float32bits(x)
	sign, abs := uint16(bits>>16&0x8000), bits&0x7fffffff
	switch size := math.Float32frombits(abs); {
	case size != size:
		return 0x7e00
	case size >= 65520:
		return sign | 0x7c00
	case size < 0x1p-14:
		return sign | uint16(math.RoundToEven(float64(size)*0x1p24))
	}
	return sign | uint16((abs-(127-15)<<23+0xfff+abs>>13&1)>>13)
}

// FromFloat16 widens an IEEE half.
func FromFloat16(h uint16) float32 {
	sign, abs := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case abs >= 0x7c00:
		return math.Float32frombits(sign | 0x7f800000 | abs<<13)
	case abs < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(abs)*0x1p-24))
	}
	return math.Float32frombits(sign | (abs<<13 + (127-15)<<23))
}

// ToFloat8 rounds to the nearest value of an 8-bit float type, ties to even. Past
// its range Float8E5M2 has an infinity, and Float8E4M3FN only a NaN.
func ToFloat8(d DType, x float32) uint8 {
	mantissa, bias, overflow := 3, 7, uint32(0x7f)
	if d == Float8E5M2 {
		mantissa, bias, overflow = 2, 15, 0x7c
	}
	bits := math.Float32bits(x)
	sign, abs, dropped := uint8(bits>>24&0x80), bits&0x7fffffff, 23-mantissa
	switch {
	case x != x:
		return sign | 0x7f
	case int(abs>>23) <= 127-bias:
		return sign | uint8(math.RoundToEven(math.Ldexp(float64(math.Float32frombits(abs)), bias-1+mantissa)))
	}
	return sign | uint8(min((abs-uint32(127-bias)<<23+1<<(dropped-1)-1+abs>>dropped&1)>>dropped, overflow))
}

// FromFloat8 widens an 8-bit float.
func FromFloat8(d DType, b uint8) float32 {
	switch sign, abs := uint16(b&0x80)<<8, uint16(b&0x7f); {
	case d == Float8E5M2:
		return FromFloat16(uint16(b) << 8)
	case abs == 0x7f:
		return float32(math.NaN())
	default: // as a half, whose exponent's bias is 8 more
		return FromFloat16(sign|abs<<7) * 0x1p8
	}
}

// Package widen describes the dtypes that files have and gotpu lacks, each with a wider
// dtype that holds its values exactly.
package widen

import (
	"encoding/binary"
	"fmt"

	"github.com/gotpu/gotpu/internal/ir"
)

// A DType is one that gotpu lacks.
type DType struct {
	// Name is PyTorch's.
	Name string
	// Size is the number of bytes of an element in a file.
	Size int
	// Into is the dtype of the tensor that holds it.
	Into ir.DType
	// Convert fills dst from the little-endian elements in src.
	Convert func(dst, src []byte) error
}

// The dtypes. Only Uint64 has values that cannot be converted: those from 2^63 up.
var (
	Uint16 = &DType{Name: "uint16", Size: 2, Into: ir.Int32, Convert: fromUint16}
	Uint32 = &DType{Name: "uint32", Size: 4, Into: ir.Int64, Convert: fromUint32}
	Uint64 = &DType{Name: "uint64", Size: 8, Into: ir.Int64, Convert: fromUint64}
	E8M0   = &DType{Name: "float8_e8m0fnu", Size: 1, Into: ir.BFloat16, Convert: fromE8M0}
)

func fromUint16(dst, src []byte) error {
	for i := range len(src) / 2 {
		binary.LittleEndian.PutUint32(dst[4*i:], uint32(binary.LittleEndian.Uint16(src[2*i:])))
	}
	return nil
}

func fromUint32(dst, src []byte) error {
	for i := range len(src) / 4 {
		binary.LittleEndian.PutUint64(dst[8*i:], uint64(binary.LittleEndian.Uint32(src[4*i:])))
	}
	return nil
}

func fromUint64(dst, src []byte) error {
	for i := 0; i < len(src); i += 8 {
		if src[i+7] >= 0x80 {
			return fmt.Errorf("%d does not fit an Int64, and there is no dtype of 64 unsigned bits", binary.LittleEndian.Uint64(src[i:]))
		}
	}
	copy(dst, src)
	return nil
}

// An e8m0 number is a bf16's exponent. Its least value and its NaN also need the top bit of the mantissa.
func fromE8M0(dst, src []byte) error {
	for i, e := range src {
		bits := uint16(e) << 7
		if e == 0 || e == 0xFF {
			bits |= 0x40
		}
		binary.LittleEndian.PutUint16(dst[2*i:], bits)
	}
	return nil
}

package ir_test

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

// The expected bits follow from IEEE 754, and from the OCP's specification of 8-bit floats.
func TestNarrowFloatsRoundToNearestEven(t *testing.T) {
	inf := float32(math.Inf(1))
	for _, c := range []struct {
		dtype ir.DType
		want  map[float32]uint16
	}{
		{dtype: ir.BFloat16, want: map[float32]uint16{1: 0x3f80, -2: 0xc000, 257: 0x4380, 259: 0x4382, math.MaxFloat32: 0x7f80}},
		{dtype: ir.Float16, want: map[float32]uint16{1: 0x3c00, 2049: 0x6800, 2051: 0x6802, 65519: 0x7bff, 65520: 0x7c00, 0x1p-24: 1, 0x1p-25: 0, -inf: 0xfc00}},
		{dtype: ir.Float8E4M3FN, want: map[float32]uint16{1: 0x38, 17: 0x58, 19: 0x5a, 448: 0x7e, 464: 0x7e, 465: 0x7f, 0x1p-9: 1, inf: 0x7f}},
		{dtype: ir.Float8E5M2, want: map[float32]uint16{1: 0x3c, 9: 0x48, 11: 0x4a, 57344: 0x7b, 61440: 0x7c, 0x1p-16: 1, -inf: 0xfc}},
	} {
		for x, want := range c.want {
			data := ir.Type{DType: ir.Int16}.NewBytes()
			ir.Encode(data, c.dtype, 0, 1, []float32{x})
			if got := binary.LittleEndian.Uint16(data); got != want {
				t.Errorf("%g as %v is %#x, want %#x", x, c.dtype, got, want)
			}
		}
	}
}

func TestEveryNarrowFloatSurvivesWidening(t *testing.T) {
	for _, d := range []ir.DType{ir.BFloat16, ir.Float16, ir.Float8E4M3FN, ir.Float8E5M2} {
		data, wide := ir.Type{DType: ir.Int16}.NewBytes(), make([]float32, 1)
		for bits := range 1 << (8 * d.Size()) {
			binary.LittleEndian.PutUint16(data, uint16(bits))
			ir.Decode(wide, d, data, 0, 1)
			ir.Encode(data, d, 0, 1, wide)
			if got := binary.LittleEndian.Uint16(data); got != uint16(bits) && wide[0] == wide[0] {
				t.Fatalf("%v: %#x became %g, and then %#x", d, bits, wide[0], got)
			}
		}
	}
}

func TestEncodeAndDecodeTakeStrides(t *testing.T) {
	for d := ir.Uint8; d <= ir.Complex128; d++ {
		data, got := ir.Type{DType: d, Dims: []int{5}}.NewBytes(), make([]float64, 5)
		ir.Encode(data, d, 1, 2, []float64{3, 4})
		ir.Decode(got, d, data, 4, -1)
		if !slices.Equal(got, []float64{0, 4, 0, 3, 0}) {
			t.Errorf("%v: got %v", d, got)
		}
	}
}

// These are the first outputs of Vigna's splitmix64.c for that seed.
func TestSplitMixIsTheReferenceGenerator(t *testing.T) {
	for i, want := range []uint64{6457827717110365317, 3203168211198807973, 9817491932198370423} {
		if got := ir.SplitMix(1234567, uint64(i+1)); got != want {
			t.Errorf("output %d is %d, want %d", i, got, want)
		}
	}
}

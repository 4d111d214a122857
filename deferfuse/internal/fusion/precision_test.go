package fusion

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func typed(d ir.DType, dims ...int) ir.Type { return ir.Type{DType: d, Dims: dims} }

func convert(b *irtest.Builder, x int, to ir.DType) int {
	return b.Add(ir.Convert, typed(to, b.Type(x).Dims...), nil, x)
}

func narrowDot(b *irtest.Builder, x, y int) int {
	return convert(b, b.Add(ir.Dot, f32(b.Type(x).Dims[0], b.Type(y).Dims[1]), []int{int(ir.Medium)}, x, y), ir.BFloat16)
}

// wantStored checks the types of the kernels' results that are in HBM, and returns the executable.
func wantStored(t *testing.T, g *ir.Graph, want ...string) *ir.Executable {
	t.Helper()
	x := Compile(g)
	if err := x.Check(); err != nil {
		t.Fatal(err)
	}
	var stored []string
	for _, result := range x.Buffers[x.Params:] {
		if result.Space == ir.InHBM {
			stored = append(stored, result.String())
		}
	}
	if !slices.Equal(stored, want) {
		t.Errorf("HBM gets %v, want %v", stored, want)
	}
	return x
}

func TestAPackedWeightIsDecodedInsideItsProduct(t *testing.T) {
	var b irtest.Builder
	x, packed := b.Param(typed(ir.BFloat16, 2, 8)), b.Donate(typed(ir.Int8, 8, 4))
	compiled := wantStored(t, b.Return(t, narrowDot(&b, x, convert(&b, packed, ir.BFloat16))), "bf16[2,4]")
	if frees := compiled.Kernels[1].Frees; !slices.Contains(frees, packed) {
		t.Errorf("the product frees %v, and the packed weight must last until then", frees)
	}
}

func TestAnOperandThatIsAlsoReadElsewhereIsStored(t *testing.T) {
	var b irtest.Builder
	x, weight := b.Param(typed(ir.BFloat16, 2, 8)), convert(&b, b.Param(f32(8, 4)), ir.BFloat16)
	wantStored(t, b.Return(t, narrowDot(&b, x, weight), b.Map(ir.Neg, weight)), "bf16[8,4]", "bf16[2,4]", "bf16[8,4]")
}

func TestCastsOfOneValueShareANarrowBuffer(t *testing.T) {
	var b irtest.Builder
	x := b.Map(ir.Tanh, b.Param(f32(2, 3, 8)))
	cast := func() int { return convert(&b, b.Reshape(x, 6, 8), ir.BFloat16) }
	first, second := b.Map(ir.Neg, cast()), b.Map(ir.Abs, cast())
	wantStored(t, b.Return(t, first, second), "bf16[2,3,8]", "bf16[6,8]", "bf16[6,8]")
}

func TestAProductThatIsNoEpiloguesHeadIsStoredNarrow(t *testing.T) {
	var b irtest.Builder
	x := b.Param(typed(ir.BFloat16, 2, 8))
	gate, up := narrowDot(&b, x, b.Param(typed(ir.BFloat16, 8, 4))), narrowDot(&b, x, b.Param(typed(ir.BFloat16, 8, 4)))
	wantStored(t, b.Return(t, b.Map(ir.Mul, gate, up)), "bf16[2,4]", "bf16[2,4]")
}

func TestALargeSumOfProductsGrowsInOneBuffer(t *testing.T) {
	var b irtest.Builder
	term := func() int { return b.Dot(b.Param(f32(4096, 2)), b.Param(f32(2, 4096))) }
	sum := term()
	for range 3 {
		sum = b.Map(ir.Add, sum, term())
	}
	x := Compile(b.Return(t, sum))
	for k, kernel := range x.Kernels[1:] {
		if kernel.Reuses != x.Result(k) {
			t.Errorf("product %d does not add itself to the sum so far", k+1)
		}
	}
}

func TestAProductDoesNotHoldLargeOperandsForADistantReader(t *testing.T) {
	for size, merges := range map[int]bool{8: true, 1 << 20: false} {
		var b irtest.Builder
		gradient := b.Dot(b.Donate(f32(2, size)), b.Donate(f32(size, 2)))
		var outputs []int
		for range maxOvertakers + 1 {
			outputs = append(outputs, b.Map(ir.Neg, b.Param(f32(3))))
		}
		x := Compile(b.Return(t, append(outputs, b.Map(ir.Neg, gradient))...))
		if merged := x.Kernels[0].Kind() != "matmul"; merged != merges {
			t.Errorf("with %d terms, that the product waits is %v", size, merged)
		}
	}
}

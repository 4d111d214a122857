package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

func TestBoolsDecodeToZerosAndOnes(t *testing.T) {
	r := rand.New(rand.NewPCG(11, 12))
	for n := range 40 {
		src, got, want := make([]byte, n+1), slices.Repeat([]float32{7}, n+1), slices.Repeat([]float32{7}, n+1)
		for i := range n {
			src[i+1] = byte(r.IntN(2))
			want[i] = float32(src[i+1])
		}
		Decode(got[:n], ir.Bool, src, 1, 1)
		if !slices.Equal(got, want) {
			t.Fatalf("%v, not %v", got, want)
		}
	}
}

func TestExtremeSeesEveryElement(t *testing.T) {
	const n = 53
	for p, most := range map[ir.Prim]float32{ir.Max: 3, ir.Min: -3} {
		for at := range n {
			x := slices.Repeat([]float32{1}, n)
			x[at] = most
			if got := Extreme(p, x); got != most {
				t.Fatalf("%v with %g at %d gives %g", p, most, at, got)
			}
			x[at] = float32(math.NaN())
			if got := Extreme(p, x); got == got {
				t.Fatalf("%v with a NaN at %d gives %g", p, at, got)
			}
			x = slices.Repeat([]float32{0 * -most}, n)
			x[at] = 0 * most
			if !sameBits(Extreme(p, x), x[at]) {
				t.Fatalf("%v with %g at %d gives the other zero", p, x[at], at)
			}
		}
	}
}

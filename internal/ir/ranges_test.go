package ir_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
	"github.com/gotpu/gotpu/internal/simd"
)

// The judge is the arithmetic that the emulator runs, on each end of the operands' ranges and on numbers between.
func TestARangeHoldsWhatItsPrimitiveComputes(t *testing.T) {
	edges := []int{math.MinInt64, -1<<53 - 1, math.MinInt32, -70, -1, 0, 1, 3, 31, 64, 1 << 20, math.MaxInt32, 1<<53 + 1, math.MaxInt64}
	prims := []ir.Prim{ir.Neg, ir.Abs, ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Rem, ir.Max, ir.Min, ir.And, ir.Or, ir.Xor, ir.ShiftLeft, ir.ShiftRight}
	r := rand.New(rand.NewPCG(1, 2))
	narrow := 0
	for range 20000 {
		var b irtest.Builder
		var args []int
		var values [2][]int64
		p := prims[r.IntN(len(prims))]
		for i := range p.Arity() {
			lo := r.IntN(len(edges))
			hi := lo + r.IntN(len(edges)-lo)
			args = append(args, b.Add(ir.Scalar, irtest.S64(), []int{edges[lo], edges[hi]}))
			values[i] = []int64{int64(edges[lo+r.IntN(hi-lo+1)])}
		}
		result := b.Map(p, args...)
		got := b.Ranges()[result]
		computed := []int64{0}
		simd.Portable[int64](p)(computed, values[0], values[1], nil)
		if x := float64(computed[0]); x < got.Least || x > got.Greatest {
			t.Fatalf("%v of %v is %d, which is outside %v, in\n%s", p, values, computed[0], got, irtest.FormatGraph(&b.Graph))
		}
		if got.Fits(ir.Int32) {
			narrow++
		}
	}
	if narrow < 2000 {
		t.Errorf("only %d results were proved to fit 32 bits", narrow)
	}
}

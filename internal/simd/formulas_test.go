package simd

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/simd/internal/vector"
	"github.com/gotpu/gotpu/internal/simd/internal/vector/vectortest"
)

// Every processor's assembly is held to one reading of the formulas, so all give the same bits.
func TestAssemblyGivesItsFormulasBits(t *testing.T) {
	const n = 20_007
	r := rand.New(rand.NewPCG(9, 10))
	inputs := [3][]float32{samples(r, n), samples(r, n), samples(r, n)}
	all := supported()
	for _, impl := range all[:len(all)-1] {
		for _, prim := range vector.Primitives {
			formula, got := vectortest.Primitive(prim), slices.Clone(inputs[0])
			impl.prims[prim](got, got, inputs[1], inputs[2])
			for e := range got {
				if want := formula(inputs[0][e], inputs[1][e], inputs[2][e]); !sameBits(got[e], want) {
					t.Fatalf("%s %v(%g, %g, %g) = %g, want %g", impl.name, prim, inputs[0][e], inputs[1][e], inputs[2][e], got[e], want)
				}
			}
		}
	}
}

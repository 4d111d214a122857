package vector_test

import (
	"math"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd/internal/vector"
	"github.com/gotpu/gotpu/internal/simd/internal/vector/vectortest"
)

// samples has the special values, and numbers of both signs at every scale.
func samples() []float32 {
	inf := float32(math.Inf(1))
	all := []float32{0, 0.5, 1, 1.5, 2.5, math.MaxFloat32, math.SmallestNonzeroFloat32, inf, inf - inf}
	for bits := uint32(1); bits < 0x7f800000; bits += 0x80021 {
		all = append(all, math.Float32frombits(bits))
	}
	for _, x := range all {
		all = append(all, -x)
	}
	return all
}

// ulps is the distance between two numbers, in floats. It is 0 for two NaNs.
func ulps(a, b float32) float64 {
	if a == b || a != a && b != b {
		return 0
	}
	if a != a || b != b || math.Signbit(float64(a)) != math.Signbit(float64(b)) {
		return math.Inf(1)
	}
	return math.Abs(float64(math.Float32bits(a)) - float64(math.Float32bits(b)))
}

func TestFormulasAgreeWithPackageMath(t *testing.T) {
	for prim, c := range map[ir.Prim]struct {
		exact func(float64) float64
		ulps  float64
	}{
		ir.Abs: {exact: math.Abs}, ir.Floor: {exact: math.Floor}, ir.Round: {exact: math.RoundToEven}, ir.Sqrt: {exact: math.Sqrt},
		ir.Exp: {exact: math.Exp, ulps: 2}, ir.Expm1: {exact: math.Expm1, ulps: 2}, ir.Log: {exact: math.Log, ulps: 2},
		ir.Log1p: {exact: math.Log1p, ulps: 2}, ir.Tanh: {exact: math.Tanh, ulps: 2}, ir.Erf: {exact: math.Erf, ulps: 2},
		ir.Sin: {exact: math.Sin, ulps: 2}, ir.Cos: {exact: math.Cos, ulps: 2},
	} {
		formula := vectortest.Primitive(prim)
		for _, x := range samples() {
			want := float32(c.exact(float64(x)))
			if slices.Contains(vector.Waves, prim) && math.Abs(float64(x)) >= 1<<16 {
				want = x // which is left to the caller
			}
			if got := formula(x); ulps(got, want) > c.ulps {
				t.Errorf("%v(%g) = %g, want %g", prim, x, got, want)
				break
			}
		}
	}
}

func TestExtremesKeepANaNFromEitherSide(t *testing.T) {
	nan := float32(math.NaN())
	for _, prim := range []ir.Prim{ir.Max, ir.Min} {
		formula := vectortest.Primitive(prim)
		if left, right := formula(nan, 1), formula(1, nan); left == left || right == right {
			t.Errorf("%v gives %g and %g", prim, left, right)
		}
	}
}

func TestRoundBF16BreaksTiesToEven(t *testing.T) {
	var p vector.Program
	p.RoundBF16(p.Emit(vector.Input, 0))
	for x, want := range map[float32]float32{257: 256, 259: 260, 257.5: 258, -257: -256, math.MaxFloat32: float32(math.Inf(1))} {
		if got := vectortest.Evaluate(p, x); got != want {
			t.Errorf("%g is rounded to %g, want %g", x, got, want)
		}
	}
}

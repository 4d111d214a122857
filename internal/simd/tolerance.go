package simd

// The emulator looks for NaNs and infinities in all that it stores. The test is of a sum, which is
// finite only if every term is, and so takes one addition for each vector. It never misses one, but
// numbers near the end of the range may overflow and raise a false alarm.

import (
	"math"

	"github.com/gotpu/gotpu/internal/simd/internal/vector"
)

// Tolerance says which of the numbers that are not finite raise no alarm. Each allows all that the one before does.
type Tolerance int

// The tolerances.
const (
	OnlyFinite Tolerance = iota
	MinusInf
	Infinities
	Anything
)

// Allows reports whether a number, or a RoughSum, raises no alarm.
func (t Tolerance) Allows(x float64) bool {
	switch t {
	case OnlyFinite:
		return math.Abs(x) <= math.MaxFloat64
	case MinusInf:
		return x <= math.MaxFloat64
	}
	return x == x || t == Anything
}

var guards = [...]vector.Guard{
	OnlyFinite: vector.NewGuard(math.MaxInt32, math.MaxFloat32),
	MinusInf:   vector.NewGuard(math.MaxUint32, math.MaxFloat32),
	Infinities: vector.NewGuard(math.MaxUint32, float32(math.Inf(1))),
	Anything:   vector.NewGuard(0, 0),
}

// Tolerate sets what a guarded Loop stores without stopping. A new Frame tolerates Anything.
func Tolerate(f *Frame, t Tolerance) { f.Guard = guards[t] }

// RoughSum adds up some floats in whatever order is quickest.
func RoughSum(a []float32) (sum float32) {
	if len(a) >= 16 {
		return best.roughSum(a)
	}
	for _, x := range a {
		sum += x
	}
	return sum
}

func portableRoughSum(a []float32) float32 {
	var s0, s1, s2, s3 float32
	for ; len(a) >= 8; a = a[8:] {
		s0, s1, s2, s3 = s0+(a[0]+a[4]), s1+(a[1]+a[5]), s2+(a[2]+a[6]), s3+(a[3]+a[7])
	}
	for _, x := range a {
		s0 += x
	}
	return (s0 + s1) + (s2 + s3)
}

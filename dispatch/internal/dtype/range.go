package dtype

// A Go number that a dtype cannot hold is an error wherever it would be stored, as in PyTorch. Rounding
// is no error, and nor is dropping a fraction. NaN and the infinities fit every floating-point dtype.

import (
	"math"

	"github.com/gotpu/gotpu/internal/ir"
)

// overflows gives the least magnitude that rounds to no finite number of a dtype.
var overflows = map[ir.DType]float64{
	ir.Float8E4M3FN: math.Nextafter(464, math.Inf(1)),
	ir.Float8E5M2:   61440,
	ir.Float16:      65520,
	ir.BFloat16:     0x1.ffp127,
	ir.Float32:      0x1.ffffffp127,
}

// bounds returns the interval of the finite numbers that fit a dtype. Its ends are outside it.
func bounds(d ir.DType) (below, above float64) {
	switch limit, narrow := overflows[d.Part()]; {
	case narrow:
		return -limit, limit
	case d == ir.Uint8:
		return -1, 256
	case d == ir.Int64:
		return math.Nextafter(math.MinInt64, math.Inf(-1)), -math.MinInt64
	case d.IsInt():
		half := math.Ldexp(1, 8*d.Size()-1)
		return -half - 1, half
	}
	return math.Inf(-1), math.Inf(1)
}

// Misfit returns the index of the first value that a dtype cannot hold, or -1.
func Misfit[T ir.Element](d ir.DType, values []T) int {
	if _, isInteger := any(values).([]int64); isInteger && d == ir.Int64 {
		return -1 // the greatest would round to a float64 that does not fit
	}
	below, above := bounds(d)
	for i, v := range values {
		x := float64(v)
		inRange, finite := below < x && x < above, x-x == 0
		if !inRange && (d.IsInt() || finite) {
			return i
		}
	}
	return -1
}

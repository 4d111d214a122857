package dispatch

// A Go number that its dtype cannot hold is an error wherever it would be stored, as in PyTorch. Rounding
// is no error, and nor is dropping a fraction. NaN and the infinities fit every floating-point dtype.

import (
	"math"
	"slices"
	"strings"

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
		if x := float64(v); !(below < x && x < above) && (d.IsInt() || x-x == 0) {
			return i
		}
	}
	return -1
}

// checkFits fails if a number cannot be stored as d. As in PyTorch, Uint8 also takes a number down to −255, and wraps it round.
func (c *call) checkFits(name string, n number, d ir.DType) {
	var given any = n.real
	fits := Misfit(d, []float64{n.real, n.imag}) < 0
	if n.kind == ir.Int64 {
		given, fits = n.whole, Misfit(d, []int64{n.whole}) < 0 || d == ir.Uint8 && Misfit(d, []int64{-n.whole}) < 0
	} else if n.imag != 0 {
		given = complex(n.real, n.imag)
	}
	if !fits && !c.rt.unit.site.Backward {
		fail("%s is %v, which %v cannot hold; Cast to a wider dtype first", name, given, d)
	}
}

var (
	// wrappingOps give a result that is right modulo the range of an integer dtype, whatever the number.
	wrappingOps = strings.Fields("add sub subtract rsub mul multiply bitwise_and bitwise_or bitwise_xor and or xor")
	// choosingOps may give a number as it is. In the others a float that is too large can only overflow, as a result may.
	choosingOps = strings.Fields("clamp clip clamp_min clamp_max hardtanh threshold where copy")
)

// checkOperand is checkFits for a number that an op computes with as d.
func (c *call) checkOperand(name string, n number, d ir.DType) {
	if math.Abs(n.real) < math.MaxInt8 && n.imag == 0 {
		return
	}
	op, _, _ := strings.Cut(c.op.name, ".")
	op = strings.Trim(op, "_")
	switch {
	case op == "where" && d.IsFloat(): // models mask 16-bit scores with −1e9, and PyTorch allows that
		c.checkFits(name, n, ir.Wide(d))
	case slices.Contains(choosingOps, op), d.IsInt() && !slices.Contains(wrappingOps, op):
		c.checkFits(name, n, d)
	}
}

// filling is operand for one number, or a tensor of one, that is to be stored as it is.
func (c *call) filling(name string, d ir.DType, dims []int) value {
	switch x := c.get(name).(type) {
	case *tensor:
		needRank(name, x.Type, 0, 0)
	case number:
		if x.imag != 0 && !d.IsComplex() && d != ir.Bool {
			fail("%s cannot be stored as %v", name, d)
		}
		// Exported programs make the numbers for where with these ops, so they take what where does.
		if d.IsFloat() && len(dims) == 0 && (c.op.name == "scalar_tensor" || c.op.name == "full") {
			c.checkFits(name, x, ir.Wide(d))
		} else {
			c.checkFits(name, x, d)
		}
	}
	return c.operand(name, d, dims)
}

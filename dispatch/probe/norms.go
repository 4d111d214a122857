package probe

// A norm divides by the root of a sum of squares. If that sum overflows, the result is zeros, which are finite, so
// nothing downstream shows the fault. A built-in norm sums in its input's wide dtype, and its input tells whether that
// overflows. One that the user has written, perhaps in f16, takes a root in the end, whose operand is then infinite.

import (
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/probe/series"
	"github.com/gotpu/gotpu/internal/ir"
)

func (r *recorder) measureNorm(c *core.Call) {
	if len(c.Args) == 0 {
		return
	}
	x, _ := c.Args[0].(*core.Tensor)
	if !measurable(x) {
		return
	}
	subject := series.Subject{Module: r.runningModule(), At: r.l.At}
	name, _, _ := strings.Cut(c.Op.Name, ".")
	if takesRoot(name, c) {
		subject.Quantity = series.RootOperand
		r.record(r.sourceOf(x), x, subject)
	} else if terms := squaresSummed(name, c, x); terms > 0 && x.DType != ir.Float64 {
		subject.Quantity, subject.Terms = series.NormInput, terms
		r.measure(x, subject)
	}
}

func takesRoot(name string, c *core.Call) bool {
	switch strings.TrimSuffix(name, "_") {
	case "sqrt", "rsqrt":
		return true
	case "pow":
		exponent, isNumber := c.Args[1].(core.Number)
		return isNumber && math.Abs(exponent.Real) == 0.5
	}
	return false
}

// squaresSummed returns how many squares, at least, go into each sum of a built-in norm. For any other op it
// returns 0. The op has yet to check its arguments.
func squaresSummed(name string, c *core.Call, x *core.Tensor) int {
	count := ir.Count(x.Dims)
	switch name = strings.TrimPrefix(name, "native_"); {
	case name == "layer_norm" || name == "rms_norm":
		sizes := c.Ints("normalized_shape")
		if len(sizes) <= x.Rank() && slices.Equal(sizes, x.Dims[x.Rank()-len(sizes):]) {
			return ir.Count(sizes)
		}
	case name == "linalg_vector_norm" || name == "std" || name == "var":
		return 1
	case x.Rank() < 2:
	case name == "batch_norm" && c.Bool("training"):
		return count / x.Dims[1]
	case name == "group_norm" || name == "instance_norm":
		return count / x.Dims[0] / x.Dims[1]
	}
	return 0
}

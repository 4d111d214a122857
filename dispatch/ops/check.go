package ops

// This file has the checks of values that several families share. A check does not wait for its tensor.
// It is recorded with the op's other primitives, and core.Call.Expect says how its failure is reported.

import (
	"fmt"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/debug"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// checkIndices is checkRange for an argument, unless a composition around the call has checked that already.
func checkIndices(c *Call, name string, index Tensor, lo, size int, allowed ...int) {
	if index.DType.IsInt() && c.ClaimCheck(index) {
		checkRange(c, name, index, lo, size, allowed...)
	}
}

// checkRange checks that each element of a tensor of integers is in [lo, size), or is allowed.
func checkRange(c *Call, name string, index Tensor, lo, size int, allowed ...int) {
	if c.OmitsChecks() {
		return
	}
	debug.DiagnoseIndices(name, index, lo, size, allowed)
	x := c.Read(index).To(ir.Int64)
	bad := x.Lt(x.Integer(lo)).Or(x.Integer(size).Le(x))
	for _, n := range allowed {
		bad = bad.And(x.Ne(x.Integer(n)))
	}
	d := max(index.DType, ir.Int32)
	least := int(ir.Identity(ir.ReduceMax, d)) + 1
	witness := c.Read(index).To(d).Maximum(c.Literal(ir.Const, core.Int(least), d, x.Dims))
	c.Expect(bad, witness, func(value int64) string {
		return fmt.Sprintf("%s holds %d, which is out of bounds for size %d", name, value, size)
	})
}

// checkDivisor checks the argument by which integers of some type are divided. A Go zero fails at once.
func checkDivisor(c *Call, name string, as ir.Type) {
	switch divisor := c.Get(name).(type) {
	case core.Number:
		if divisor.Real == 0 {
			fault.Fail("integer division by zero")
		}
	case Tensor:
		if c.IsGiven(divisor) && ir.Count(as.Dims) > 0 && !c.OmitsChecks() {
			debug.DiagnoseDivisor(name, divisor)
			c.Require(c.Read(divisor).To(as.DType).To(ir.Bool), "integer division by zero")
		}
	}
}

// checkProbabilities checks that each element is from 0 to 1.
func checkProbabilities(c *Call, name string, t Tensor) {
	x := c.Read(t).Wide()
	c.Require(x.Ge(0).And(x.Le(1)), name+" holds a NaN or a number outside 0 to 1, which is no probability")
}

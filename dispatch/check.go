package dispatch

// Checks of values run on the device, in every mode, and nothing waits for them. One that fails
// is an error at the next read or at the end of the cell, and names its op's line: see
// deferfuse's check.go. Debug mode waits for each op, so there the error comes at the op.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/ir"
)

// A checkedIndex is an index tensor's storage, and the call that has checked it.
type checkedIndex struct {
	store *storage
	by    *call
}

// omitsChecks reports whether the call records no checks. A gradient, and a function that is run
// again for one, see only values that have been checked. A kernel's body has no way to report one.
func (c *call) omitsChecks() bool {
	rt := c.rt
	return rt.unit.site.Backward || rt.region.isRepeat() || rt.blocks != nil || rt.omitChecks
}

// expect records a check that no element of bad is true. Otherwise explain is given the greatest
// element of witness, an Int64 of the same shape, that belongs to a bad one.
func (c *call) expect(bad, witness value, explain func(witness int64) string) {
	rt := c.rt
	if c.omitsChecks() || ir.Count(bad.Dims) == 0 {
		return
	}
	passed := func(dims []int) value { return c.literal(ir.Const, whole(deferfuse.Passed), ir.Int64, dims) }
	verdicts := bad.choose(witness, passed(bad.Dims)).atLeast1D()
	verdict := verdicts.reduce(ir.ReduceMax, span(0, len(verdicts.Dims)), false)

	if name, _, _ := strings.Cut(rt.unit.site.Op, "."); strings.HasSuffix(name, "_") {
		failed := verdict.ne(passed(nil))
		if earlier := rt.unit.failed; earlier != nil {
			failed = failed.or(c.read(earlier))
			defer earlier.release()
		}
		rt.unit.failed = failed.tensor().retain()
	}

	at, op := rt.at, inModule(rt.label, rt.module.path)
	toError := func(witness int64) error { return &Error{at: at, op: op, message: explain(witness)} }
	c.device.Check(verdict.v, toError)
	rt.tracer.check(toError)
}

// require records a check that every element of ok is true.
func (c *call) require(ok value, message string) {
	c.expect(ok.not(), c.constant(0, ir.Int64, ok.Dims), func(int64) string { return message })
}

// unlessFailed returns x, or if the unit writes in place and one of its checks fails, otherwise.
// An op uses it so that a bad value overwrites nothing.
func (x value) unlessFailed(otherwise value) value {
	failed := x.c.rt.unit.failed
	if failed == nil {
		return x
	}
	return x.c.read(failed).expand(x.Dims).choose(otherwise, x)
}

// isGiven reports whether t comes from outside the unit. A tensor that the unit has made comes
// from others that were checked.
func (c *call) isGiven(t *tensor) bool { return t.store.site != c.rt.unit.site }

// checkIndexes checks that each index is in [lo, size), or is allowed.
func (c *call) checkIndexes(name string, index *tensor, lo, size int, allowed ...int) {
	u := &c.rt.unit
	byOuterOp := func(done checkedIndex) bool { return done.store == index.store && done.by != c }
	if c.isGiven(index) && index.DType.IsInt() && !slices.ContainsFunc(u.checked, byOuterOp) {
		u.checked = append(u.checked, checkedIndex{store: index.store, by: c})
		c.checkRange(name, index, lo, size, allowed...)
	}
}

// checkRange is checkIndexes for any tensor of integers.
func (c *call) checkRange(name string, index *tensor, lo, size int, allowed ...int) {
	if c.omitsChecks() {
		return
	}
	c.findBadIndex(name, index, lo, size, allowed)
	x := c.read(index).to(ir.Int64)
	bad := x.lt(x.integer(lo)).or(x.integer(size).le(x))
	for _, n := range allowed {
		bad = bad.and(x.ne(x.integer(n)))
	}
	witness := x.max(c.literal(ir.Const, whole(deferfuse.Passed+1), ir.Int64, x.Dims))
	c.expect(bad, witness, func(bad int64) string {
		return fmt.Sprintf("%s holds %d, which is out of bounds for size %d", name, bad, size)
	})
}

// checkDivisor checks the argument by which integers of some type are divided. A Go zero fails at once.
func (c *call) checkDivisor(name string, as ir.Type) {
	switch divisor := c.get(name).(type) {
	case number:
		if divisor.real == 0 {
			fail("integer division by zero")
		}
	case *tensor:
		if c.isGiven(divisor) && ir.Count(as.Dims) > 0 && !c.omitsChecks() {
			c.findZeroDivisor(name, divisor)
			c.require(c.read(divisor).to(as.DType).to(ir.Bool), "integer division by zero")
		}
	}
}

// checkProbabilities checks that each element is from 0 to 1.
func (c *call) checkProbabilities(name string, t *tensor) {
	x := c.read(t).wide()
	c.require(x.like(0).le(x).and(x.le(x.like(1))), name+" holds a NaN or a number outside 0 to 1, which is no probability")
}

// launchChecks comes before the user reads t. It launches the checks that the read itself would not.
func (rt *runtime) launchChecks(t *tensor) {
	for _, d := range rt.engine.Devices() {
		if d.Unchecked() && (d != t.device() || t.store.value.Launched()) {
			stopIfInterrupted()
			must(d.Flush(reasonRead))
		}
	}
}

package core

// Some mistakes show only in a tensor's values, such as an index that is out of range. Checks for them
// run on the device, in every mode, and nothing waits for them. Each records one more scalar, its
// verdict. A bad verdict is an error at the next read or at the end of the cell, and names its op's
// line: see deferfuse's check.go. Debug mode waits for each op, so there the error comes at the op.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// OmitsChecks reports whether the call records no checks. A gradient, and a function that is run
// again for one, see only values that have been checked. A kernel's body has no way to report one.
func (c *Call) OmitsChecks() bool {
	ctx := c.ctx
	return ctx.Unit.Site.Backward || ctx.Repeating() || ctx.Blocks != nil || ctx.OmitChecks
}

// Expect records a check that no element of bad is true. Otherwise explain is given the greatest
// element of witness, an Int32 or Int64 of the same shape, that belongs to a bad one. Both are lowered.
// No witness is the least number of its dtype.
func (c *Call) Expect(bad, witness *Tensor, explain func(witness int64) string) {
	ctx := c.ctx
	if c.OmitsChecks() || ir.Count(bad.Dims) == 0 {
		return
	}
	none := Int(int(ir.Identity(ir.ReduceMax, witness.DType)))
	verdicts := bad.Where(witness, c.Literal(ir.Const, none, witness.DType, bad.Dims)).AtLeast1D()
	verdict := verdicts.Reduce(ir.ReduceMax, shape.Range(0, verdicts.Rank()), false)
	if witness.DType != ir.Int64 {
		verdict = verdict.Eq(c.Literal(ir.Const, none, ir.Int64, nil)).Where(c.passed(nil), verdict)
	}

	at, op := ctx.At, fault.InModule(ctx.Label, ctx.Module)
	toError := func(witness int64) error { return fault.New(at, op, explain(witness)) }
	c.Device.Check(verdict.value, toError)
	if ctx.Tracing() {
		ctx.Tracer.IsVerdict(toError)
	}
	// This comes last, since a trace takes the newest primitive for the verdict.
	if isInPlace(ctx.Unit.Site.Op) {
		c.noteFailure(verdict.Ne(c.passed(nil)))
	}
}

// Require records a check that every element of a lowered tensor is true.
func (c *Call) Require(ok *Tensor, message string) {
	c.Expect(ok.Not(), c.Constant(0, ir.Int32, ok.Dims), func(int64) string { return message })
}

func (c *Call) passed(dims []int) *Tensor {
	return c.Literal(ir.Const, Int(deferfuse.Passed), ir.Int64, dims)
}

// noteFailure adds a lowered Bool to what UnlessFailed looks at.
func (c *Call) noteFailure(failed *Tensor) {
	unit := &c.ctx.Unit
	earlier := unit.failed
	if earlier != nil {
		failed = failed.Or(earlier)
	}
	unit.failed = failed.Stored().Retain()
	earlier.Release()
}

// MayFail reports whether the unit writes in place, and has recorded a check.
func (u *Unit) MayFail() bool { return u.failed != nil }

// ForgetFailure is called once the unit has recorded its writes, so that its launch does not keep the flag.
func (u *Unit) ForgetFailure() {
	u.failed.Release()
	u.failed = nil
}

// UnlessFailed returns a lowered x. If the unit writes in place and one of its checks fails, the
// result is otherwise instead. An op uses it so that a bad value overwrites nothing.
func (x *Tensor) UnlessFailed(otherwise *Tensor) *Tensor {
	unit := &x.ctx.Unit
	if !unit.MayFail() {
		return x
	}
	return x.call.Read(unit.failed).Expand(x.Dims).Where(otherwise, x)
}

// IsGiven reports whether a stored tensor comes from outside the unit. One that the unit has made
// comes from others that were checked.
func (c *Call) IsGiven(t *Tensor) bool { return t.Store.Site != c.ctx.Unit.Site }

// A checkedIndex is an index tensor's storage, and the call that has checked it.
type checkedIndex struct {
	store *Storage
	by    *Call
}

// ClaimCheck reports whether it falls to this call to check an index tensor. It does not if
// a composition around the call has checked that already, by its own rules.
func (c *Call) ClaimCheck(index *Tensor) bool {
	unit := &c.ctx.Unit
	byAnother := func(done checkedIndex) bool { return done.store == index.Store && done.by != c }
	if !c.IsGiven(index) || slices.ContainsFunc(unit.checked, byAnother) {
		return false
	}
	unit.checked = append(unit.checked, checkedIndex{store: index.Store, by: c})
	return true
}

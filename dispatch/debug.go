package dispatch

import (
	"errors"
	"math"

	"github.com/gotpu/gotpu/internal/backend/dry"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// scan passes a tensor's elements to f, some at a time. It reads them on the
// host, so that Debug launches the same kernels as Strict.
func scan[T ir.Element](t *tensor, f func([]T)) {
	var chunk [512]T
	wait := t.read(0, func(l Layout, storage []byte) {
		l.Runs(func(lo, hi, first, stride int) {
			for at := 0; at < hi-lo; at += len(chunk) {
				stopIfInterrupted()
				part := chunk[:min(len(chunk), hi-lo-at)]
				ir.Decode(part, l.DType, storage, first+at*stride, stride)
				f(part)
			}
		})
	})
	mustUnlessDry(wait())
}

// mustUnlessDry is for reads whose values are not missed on the dry backend.
func mustUnlessDry(err error) {
	if !errors.Is(err, dry.ErrNoValues) {
		must(err)
	}
}

// nonFinite returns how many of a tensor's elements are NaNs, and infinities.
func nonFinite(t *tensor) (nans, infinities int) {
	if v := t.store.value; t.DType.IsFloat() && !v.Finite {
		count := func(x float64) {
			if x != x {
				nans++
			} else if x-x != 0 {
				infinities++
			}
		}
		if t.DType == ir.Float64 {
			scan(t, func(part []float64) {
				for _, x := range part {
					count(x)
				}
			})
		} else {
			scan(t, func(part []float32) {
				if sum := simd.Sum(part); sum-sum != 0 {
					for _, x := range part {
						count(float64(x))
					}
				}
			})
		}
		v.Finite = len(t.views) == 0 && nans+infinities == 0
	}
	return nans, infinities
}

// checkInputs stops at a bad index, and reports whether every input is finite.
func (c *call) checkInputs() (finite bool) {
	if c.op.Indexes != nil {
		c.op.Indexes(c)
	}
	finite = true
	c.eachTensor(func(_, _ int, t *tensor) {
		nans, infinities := nonFinite(t)
		finite = finite && nans+infinities == 0
	})
	for _, arg := range c.args {
		if n, ok := arg.(number); ok && (math.IsInf(n.real, 0) || math.IsNaN(n.real)) {
			finite = false
		}
	}
	return finite
}

// checkResults waits for the op. If its inputs were finite, its results must be.
func (c *call) checkResults(results []*tensor, finiteInputs bool) {
	must(c.rt.engine.Backend.Drain()())
	if !finiteInputs {
		return
	}
	for _, t := range results {
		if nans, infinities := nonFinite(t); nans+infinities > 0 {
			where := ""
			if c.rt.backward {
				where = ", in this line's gradient,"
			}
			fail("aten.%s%s made %d NaN and %d Inf in %v from finite inputs", c.op.name, where, nans, infinities, t.Type)
		}
	}
}

// checkIndexes fails at the first element of the argument name that is not in
// [0, size), nor allowed.
func (c *call) checkIndexes(name string, size int, allowed ...int) {
	index, bad, at, seen := c.tensor(name), int64(0), -1, 0
	if !index.DType.IsInt() {
		return // Lower says so
	}
	scan(index, func(part []int64) {
		for i, n := range part {
			if at < 0 && (n < 0 || n >= int64(size)) && (len(allowed) == 0 || n != int64(allowed[0])) {
				bad, at = n, seen+i
			}
		}
		seen += len(part)
	})
	if at >= 0 {
		fail("element %d of %s is %d, which is out of bounds for size %d", at, name, bad, size)
	}
}

package deferfuse

// Some mistakes show only in a tensor's values, such as an index that is out of range. An op
// that can make one also records a scalar, its verdict, which the next flush computes with the
// rest. The verdict is copied to the host in the queue's own order, so nothing waits for it.
// The next read, which waits anyway, reports a bad verdict as an error at the op's line.

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"weak"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/goid"
	"github.com/gotpu/gotpu/internal/ir"
)

// Passed is the verdict of a check that has found nothing wrong. It is also the greatest of no
// integers, so a verdict can be the maximum of the bad elements.
const Passed = math.MinInt64

// maxUnclaimed bounds the bad verdicts that are kept for goroutines which may never read again.
const maxUnclaimed = 64

// A check is one verdict on its way to the host.
type check struct {
	explain func(verdict int64) error
	// by is the goroutine whose op it checks.
	by goid.ID

	// value is the verdict until it is launched.
	value *Value
	// results is set if a flush has ended without launching it. It has the values of its op.
	results []weak.Pointer[Value]

	// memory holds the verdict from its launch until it has arrived, so that it can be asked
	// for again after an interrupt. The ledger has let go of it.
	memory  backend.Buffer
	backend backend.Backend
	arrival backend.Future
	// dropped is set if an interrupt has cancelled the copy, and resent once it has been asked for again.
	dropped atomic.Bool
	resent  bool

	// The backend's goroutine sets verdict, and then arrived.
	verdict atomic.Int64
	arrived atomic.Bool
	// reported is set once any goroutine has had its error, and claimed once its own has.
	reported, claimed atomic.Bool
}

// Check has the next flush compute a verdict, which is an Int64 scalar that has no owner yet.
// Unless the verdict is Passed, explain gives its error.
func (d *Device) Check(verdict *Value, explain func(verdict int64) error) {
	verdict.Hold(&Owner{verdict: true})
	d.checks = append(d.checks, &check{explain: explain, by: goid.Get(), value: verdict})
}

// ForgetChecks drops the pending checks of an op that has failed for another reason.
func (d *Device) ForgetChecks(site *event.Site) {
	for len(d.checks) > 0 && d.checks[len(d.checks)-1].value.site == site {
		last := len(d.checks) - 1
		d.checks[last].value.Drop()
		d.checks = d.checks[:last]
	}
}

// Unchecked reports whether a verdict is waiting for a flush.
func (d *Device) Unchecked() bool { return len(d.checks) > 0 }

// sendChecks starts to copy the verdicts that a flush has just launched.
func (d *Device) sendChecks() {
	e := d.engine
	for _, c := range d.checks {
		c.value.buffer.afterBacklog(0, func(b *buffer) {
			if b.lost != nil || b.backend.Capabilities().ShapesOnly {
				return
			}
			// It is pinned and not taken, since the recipe of an in-place write may read it too.
			for _, piece := range backend.Each(b.memory) {
				b.backend.Pin(piece)
			}
			c.memory, c.backend = b.memory, b.backend
			c.send()
			e.checks = append(e.checks, c)
		})
		c.value.Drop()
		c.value = nil
	}
	if len(d.checks) > 0 {
		e.pruneChecks()
	}
	clear(d.checks)
	d.checks = d.checks[:0]
}

func (c *check) send() {
	c.arrival = backend.Read(c.backend, c.memory, 0, func(data []byte) {
		c.verdict.Store(ir.As[int64](data)[0])
		c.arrived.Store(true)
	})
}

// shelveChecks sets aside the checks of a graph that will not be launched. Its values keep their
// recipes, so a check must still run if one of its op's values is ever computed.
func (d *Device) shelveChecks(graph []*Value) {
	if len(d.checks) == 0 {
		return
	}
	bySite := map[*event.Site][]weak.Pointer[Value]{}
	for _, c := range d.checks {
		bySite[c.value.site] = nil
	}
	ofVerdicts := map[*Value]bool{}
	for _, c := range d.checks {
		c.value.Reach(ofVerdicts, nil)
	}
	for _, v := range graph {
		if results, checked := bySite[v.site]; checked && !ofVerdicts[v] {
			bySite[v.site] = append(results, weak.Make(v))
		}
	}
	for _, c := range d.checks {
		if c.results == nil { // or else it has been shelved before
			c.results = slices.Clone(bySite[c.value.site])
		}
	}
	d.shelved = append(d.shelved, d.checks...)
	d.checks = nil
}

// unshelveChecks adds to some recipes that are about to run the verdicts of their ops. It drops
// the shelved checks that nothing can need any more.
func (d *Device) unshelveChecks(recipes []*Value) []*Value {
	needed := map[*Value]bool{}
	for _, v := range recipes {
		v.Reach(needed, nil)
	}
	d.shelved = slices.DeleteFunc(d.shelved, func(c *check) bool {
		c.results = slices.DeleteFunc(c.results, func(p weak.Pointer[Value]) bool {
			v := p.Value()
			return v == nil || v.dead || v.buffer != nil
		})
		switch {
		case len(c.results) == 0:
			c.value.Drop()
		case slices.ContainsFunc(c.results, func(p weak.Pointer[Value]) bool { return needed[p.Value()] }):
			d.checks = append(d.checks, c)
			if c.value.buffer == nil {
				recipes = append(recipes, c.value)
			}
		default:
			return false
		}
		return true
	})
	return recipes
}

// pruneChecks forgets the checks that have nothing more to say.
func (e *Engine) pruneChecks() {
	failed := 0
	e.checks = slices.DeleteFunc(e.checks, func(c *check) bool {
		if !c.arrived.Load() {
			return false
		}
		c.free()
		if c.verdict.Load() == Passed || c.claimed.Load() {
			return true
		}
		failed++
		return failed > maxUnclaimed
	})
}

func (c *check) free() {
	if c.memory != nil {
		c.memory.Free()
		c.memory = nil
	}
}

// checked extends a wait to the checks that have been launched. Its error is then that of the
// first one that has failed. A failure is given to the first goroutine that waits, and also to
// the goroutine whose op it was.
func (e *Engine) checked(wait backend.Future) backend.Future {
	if len(e.checks) == 0 {
		return wait
	}
	e.pruneChecks()
	checks, asker := slices.Clone(e.checks), goid.Get()
	arrivals := make([]backend.Future, len(checks))
	for i, c := range checks {
		arrivals[i] = c.arrival
	}
	return func() error {
		if err := wait(); err != nil {
			return err
		}
		for i, c := range checks {
			if c.arrived.Load() || c.dropped.Load() {
				continue
			}
			switch err := arrivals[i](); {
			case errors.Is(err, backend.ErrInterrupted):
				c.dropped.Store(true)
			case err != nil: // the launch has failed, so there is no verdict
				c.verdict.Store(Passed)
				c.arrived.Store(true)
				return err
			}
		}
		return firstFailure(checks, asker)
	}
}

// Failure returns the error of the first failed check that has already arrived. It does not wait.
func (e *Engine) Failure() error {
	e.pruneChecks()
	return firstFailure(e.checks, goid.Get())
}

func firstFailure(checks []*check, asker goid.ID) (err error) {
	for _, c := range checks {
		if !c.arrived.Load() || c.verdict.Load() == Passed {
			continue
		}
		news := !c.reported.Swap(true)
		if c.by == asker {
			news = !c.claimed.Swap(true)
		}
		if news && err == nil {
			err = c.explain(c.verdict.Load())
		}
	}
	return err
}

// FailLater gives a goroutine an error at its next read, as a check of its own would.
func (e *Engine) FailLater(goroutine goid.ID, err error) {
	c := &check{explain: func(int64) error { return err }, by: goroutine}
	c.arrived.Store(true)
	c.reported.Store(true)
	e.checks = append(e.checks, c)
}

// ForgetFailures drops the failed checks that some goroutine has been told of.
func (e *Engine) ForgetFailures() {
	for _, c := range e.checks {
		if c.reported.Load() {
			c.claimed.Store(true)
		}
	}
	e.pruneChecks()
}

// noteDroppedChecks is called when an interrupt has ended.
func (e *Engine) noteDroppedChecks() {
	for _, c := range e.checks {
		c.dropped.Store(!c.arrived.Load())
	}
}

// resendChecks asks again for the verdicts that an interrupt has kept from arriving. That
// resumes the work which they depend on, so a second interrupt gives them up.
func (e *Engine) resendChecks() {
	e.checks = slices.DeleteFunc(e.checks, func(c *check) bool {
		switch {
		case c.arrived.Load() || !c.dropped.Load():
		case c.resent:
			c.free()
			return true
		default:
			c.resent = true
			c.dropped.Store(false)
			c.send()
		}
		return false
	})
}

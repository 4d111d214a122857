package deferfuse

// A buffer that only the collector finds dead is refunded from its last use on. That must not reach into
// a cell that has ended while the buffer was still alive, or dropping a variable would change the past.
//
// So a cell is settled as it ends: every buffer that is alive then counts as used, and every other is refunded.
// The host says which values it can reach. Only if a buffer is left over, which is garbage or is held where
// the host cannot look, does it take a collection to tell. Either way the figures are the same.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
)

// maxListedRefusals is how many of the latest runs that were refused keep their lists of buffers.
const maxListedRefusals = 8

// An ending is how a run ended.
type ending struct {
	run     int
	refusal *event.Refusal
	// devices is the number of TPUs. Once it is settled, uses and steps have the figures and the last step of each that has a ledger.
	devices int
	uses    []snapshot.Use
	steps   []int64
}

// endingOf returns nil for a run that is still open.
func (e *Engine) endingOf(run int) *ending {
	if len(e.endings) == 0 {
		return nil
	}
	if i := run - e.endings[0].run; i >= 0 && i < len(e.endings) {
		return &e.endings[i]
	}
	return nil
}

// CloseRun keeps what the latest run was refused. It comes before BeginCell, which forgets that.
func (e *Engine) CloseRun() {
	e.quoted = nil
	if e.log.Run == 0 {
		return
	}
	if e.endingOf(e.log.Run) == nil {
		if e.endingOf(e.log.Run-1) == nil { // the list has no gaps
			e.endings = nil
		}
		e.endings = append(e.endings, ending{run: e.log.Run, devices: e.deviceCount})
		e.endings = e.endings[max(len(e.endings)-hbm.MaxPeriods, 0):]
	}
	if last := e.endingOf(e.log.Run); e.refusal != nil && e.refusal != last.refusal {
		last.refusal = e.refusal
		e.shortenRefusals()
	}
}

func (e *Engine) shortenRefusals() {
	listed := 0
	for i := range slices.Backward(e.endings) {
		r := e.endings[i].refusal
		if r == nil || r.Buffers == nil {
			continue
		}
		listed++
		if listed > maxListedRefusals {
			short := *r // since snapshots share it
			short.Buffers = nil
			e.endings[i].refusal = &short
		}
	}
}

// Settled reports whether the figures of the latest run are final.
func (e *Engine) Settled() bool {
	if e.Behind() {
		return false
	}
	last := e.endingOf(e.log.Run)
	if last == nil || last.steps == nil {
		return e.log.Run == 0
	}
	for i, d := range e.TPUs() {
		if now := d.ledger.Now(); now > 0 && (i >= len(last.steps) || now > last.steps[i]) {
			return false
		}
	}
	return e.refusal == nil || e.refusal == last.refusal
}

// Settle makes the figures of the latest run final. The values in reached must be alive.
func (e *Engine) Settle(reached map[*Value]bool) {
	if e.Behind() { // after an interrupt, which must not wait for the compiler
		for v := range reached {
			v.Touch()
		}
		return
	}
	if slices.ContainsFunc(e.buffers, func(b *buffer) bool { return b.device.ledger != nil && !reached[b.value] }) {
		e.sweep()
	}
	e.touchAll()
	if e.refusal != nil {
		named := *e.refusal
		named.Buffers = e.renamed(named.Buffers)
		e.refusal = &named
	}
	if !e.unrecorded {
		e.nameByStorage(e.freed.List)
		for _, a := range e.tpu.ledger.Accounts() {
			a.Of.(*buffer).settleRole()
		}
	}
	e.settledStep = e.tpu.ledger.Now()
	e.CloseRun()
	last := e.endingOf(e.log.Run)
	last.devices, last.uses, last.steps = e.deviceCount, e.usesAt(0), nil
	for _, d := range e.TPUs() {
		last.steps = append(last.steps, d.ledger.Now())
	}
}

// touchAll counts every buffer as in use now. They must all be known to be alive.
func (e *Engine) touchAll() {
	for _, b := range e.buffers {
		b.touchNow()
	}
}

// usesAt asks the ledgers about the run that so many others have followed.
func (e *Engine) usesAt(age int) []snapshot.Use {
	uses := make([]snapshot.Use, len(e.TPUs()))
	for i, d := range e.TPUs() {
		uses[i].PeakBytes, uses[i].EndBytes = d.ledger.Period(age)
	}
	return uses
}

// outcomeOf gives what is known of how a run ended, or of the latest so far.
func (e *Engine) outcomeOf(run int) snapshot.Outcome {
	o, latest := snapshot.Outcome{Devices: e.deviceCount}, run == e.log.Run
	if end := e.endingOf(run); end != nil {
		o = snapshot.Outcome{Devices: end.devices, Uses: end.uses, Refusal: end.refusal}
	}
	if latest && e.refusal != nil {
		o.Refusal = e.refusal
	}
	if o.Uses == nil || latest && !e.Settled() {
		o.Uses = e.usesAt(e.log.Run - run)
	}
	return o
}

package deferfuse

// The engine logs each launch, transfer and wait, and what each buffer was to the user. Snapshots
// copy these records. None of them changes what is launched.

import (
	"cmp"
	"time"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// records is the part of an Engine that snapshots copy.
type records struct {
	// log is of the last cell that launched anything, which is also the last of runs.
	log  *event.Log
	runs event.History
	// refusal is the latest allocation that did not fit in HBM, until the next cell.
	refusal *event.Refusal
	// unrecorded turns off all but the ledger.
	unrecorded bool

	epoch time.Duration
	// next is of a cell that has begun, and has yet to launch anything.
	next  *event.Log
	freed event.Lifetimes
	// storages counts those that have been written in place.
	storages int32
	flow     flowState
}

func newRecords() records {
	now := event.Now()
	return records{log: new(event.Log), epoch: now, next: &event.Log{Heading: event.Heading{Start: now}}}
}

// SetRecording turns the logs off or on, so that a benchmark can tell what they cost. The ledger stays on.
func (e *Engine) SetRecording(on bool) { e.unrecorded = !on }

// DropRecords lets go of the logs, so that a benchmark can tell what memory they take. No snapshot
// may be taken afterwards.
func (e *Engine) DropRecords() { e.records = records{} }

// BeginCell makes the next launch or transfer start a new log and a new peak.
func (e *Engine) BeginCell(cell, mode string) {
	e.next = &event.Log{Heading: event.Heading{Cell: cell, Mode: mode, Start: event.Now()}}
	e.refusal = nil
	e.flow = flowState{begun: e.recorded}
}

// noteActivity starts the log of a cell that has begun, when it first launches or transfers.
func (e *Engine) noteActivity() {
	h := e.next
	if h == nil {
		return
	}
	for _, d := range e.TPUs() {
		d.ledger.Restart(hbm.Cause{Time: h.Start})
	}
	h.Backend = e.backend.Name()
	h.Chip = e.chip
	h.Run = e.log.Run + 1
	h.Epoch = e.epoch
	h.FirstStep = e.tpu.ledger.Now()
	e.log, e.next = h, nil
	e.runs.Begin(e.log)
}

func (e *Engine) now() time.Duration {
	if e.unrecorded {
		return 0
	}
	return event.Now()
}

// sites hashes where a trace's ops were called. It also logs the names of the inputs.
func (t *trace) sites() (hash uint64) {
	var last *event.Site
	for i, v := range t.values {
		if v.buffer != nil {
			v.logName()
		} else if v.site != last {
			hash = ir.SplitMix(hash^v.site.Hash(), uint64(i))
			last = v.site
		}
	}
	return hash
}

// describe gives what a Program has of the trace.
func (t *trace) describe() event.Program {
	p := event.Program{Graph: t.graph, Padded: t.padded != nil, Scalars: t.scalars, Sites: make([]*event.Site, len(t.values)), Names: make([]string, len(t.values))}
	for i, v := range t.values {
		p.Names[i] = cmp.Or(v.owner.name(), v.formerName)
		if v.buffer == nil {
			p.Sites[i] = v.site
		}
	}
	return p
}

// run hands a launch to the backend and logs it. It returns what the ledger keeps of it.
func (l *launch) run(inputs []backend.Buffer) (results []backend.Buffer, cause hbm.Cause, err error) {
	e, x, onHost := l.device.engine, l.x, l.device.ledger == nil
	if e.unrecorded {
		e.noteActivity()
		results, err = x.program.Run(inputs, l.scalars)
		return results, cause, err
	}
	timer, number := e.currentLog().Timer(l.Key, l.sites, onHost, func() event.Program {
		p := l.program
		if l.trace != nil {
			p = l.trace.describe()
		}
		p.Executable, p.Plan, p.OnHost, p.First = x.Executable, x.Plan, onHost, l.Launch
		return p
	})
	if timed, ok := x.program.(backend.Timed); ok {
		results, err = timed.RunTimed(inputs, l.scalars, timer, number)
	} else {
		results, err = x.program.Run(inputs, l.scalars)
	}
	if err != nil {
		return nil, cause, err
	}
	e.noteActivity()
	if l.trace != nil { // or else the caller has long gone on
		l.End = event.Now()
	}
	e.log.CountRows(timer, l.scalars)
	e.log.Add(&l.Launch, timer, l.wiring())
	if l.request != nil {
		e.log.AddSpan(l.request.span(l.Key))
	}
	cause = hbm.Cause{Time: l.End, At: &l.site.At, Node: int32(x.PeakNode)}
	if timer.Program != nil {
		cause.Program = int32(timer.Index + 1)
	}
	return results, cause, nil
}

// LastWithTables returns this cell's newest launch that has a kernel with a table of steps, or the zero value.
func (e *Engine) LastWithTables() event.TableLaunch {
	if e.log == nil {
		return event.TableLaunch{}
	}
	return e.log.LastWithTables()
}

func (r *compileRequest) span(key string) event.Span {
	name := r.meta.Summary
	if r.missed == nil {
		name = "load from the cache: " + name
	}
	return event.Span{Kind: event.Compile, Name: name, Key: key, Site: r.site, Start: r.start, End: max(r.end, r.start)}
}

// logTransfer is called from the backlog.
func (b *buffer) logTransfer(start, end time.Duration) {
	e := b.device.engine
	e.noteActivity()
	for ledger := range b.accounts {
		ledger.Step(b.account.Size, hbm.Cause{Time: end, At: &b.site.At})
	}
	if !e.unrecorded {
		e.log.AddSpan(event.Span{Kind: event.Transfer, Name: "to " + b.device.name, Site: b.site, Start: start, End: end})
	}
}

// logWait logs the time from start, when the caller began to catch up, until a future is done.
func (e *Engine) logWait(name string, site *event.Site, start time.Duration, wait backend.Future) backend.Future {
	log := e.log
	if e.unrecorded || e.next != nil || !log.BeginWait() {
		return wait
	}
	return func() error {
		err := wait()
		log.AddSpan(event.Span{Kind: event.Wait, Name: name, Site: site, Start: start, End: event.Now()})
		return err
	}
}

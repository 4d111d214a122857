package deferfuse

// What the engine records for the profiler. None of it changes what is launched.

import (
	"cmp"
	"time"

	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// Records is the part of an Engine that reports read.
type Records struct {
	// Log is of the last cell that launched anything, which is also the last of History.
	Log     *event.Log
	History event.History
	// Refusal is the latest allocation that did not fit in HBM, until the next cell.
	Refusal *event.Refusal
	// Unrecorded turns off all but the ledger, so that a benchmark can tell what the rest costs.
	Unrecorded bool

	epoch time.Duration
	// next is of a cell that has begun, and has yet to launch anything.
	next  *event.Log
	freed event.Lifetimes
	// storages counts those that have been written in place.
	storages int32
}

func newRecords() Records {
	now := event.Now()
	return Records{Log: new(event.Log), epoch: now, next: &event.Log{Heading: event.Heading{Start: now}}}
}

// BeginCell makes the next launch or transfer start a new log and a new peak.
func (e *Engine) BeginCell(cell, mode string) {
	e.next, e.Refusal = &event.Log{Heading: event.Heading{Cell: cell, Mode: mode, Start: event.Now()}}, nil
}

func (e *Engine) noteActivity() {
	h := e.next
	if h == nil {
		return
	}
	for _, d := range e.TPUs() {
		d.ledger.Restart(hbm.Cause{Time: h.Start})
	}
	h.Backend, h.Chip, h.Run, h.Epoch, h.FirstStep = e.Backend.Name(), e.chip, e.Log.Run+1, e.epoch, e.TPU.ledger.Now()
	e.Log, e.next = h, nil
	e.History.Begin(e.Log)
}

func (e *Engine) now() time.Duration {
	if e.Unrecorded {
		return 0
	}
	return event.Now()
}

// sites hashes where a trace's ops were called.
func (t *trace) sites() (hash uint64) {
	var last *event.Site
	for i, v := range t.values {
		if v.buffer == nil && v.site != last {
			hash, last = ir.SplitMix(hash^v.site.Hash(), uint64(i)), v.site
		}
	}
	return hash
}

// describe gives what a Program has of the trace.
func (t *trace) describe() event.Program {
	p := event.Program{Graph: t.graph, Padded: t.padded != nil, Scalars: t.scalars, Sites: make([]*event.Site, len(t.values)), Names: make([]string, len(t.values))}
	for i, v := range t.values {
		if p.Names[i] = cmp.Or(v.owner.name(), v.formerName); v.buffer == nil {
			p.Sites[i] = v.site
		}
	}
	return p
}

// run hands a launch to the backend and logs it. It returns what the ledger keeps of it.
func (l *launch) run(inputs []backend.Buffer) (results []backend.Buffer, cause hbm.Cause, err error) {
	e, x, onHost := l.device.engine, l.x, l.device.ledger == nil
	if e.Unrecorded {
		e.noteActivity()
		results, err = x.program.Run(inputs, l.scalars)
		return results, cause, err
	}
	timer, number := cmp.Or(e.next, e.Log).Timer(l.Key, l.sites, onHost, func() event.Program {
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
	if e.noteActivity(); l.trace != nil { // or else the caller has long gone on
		l.End = event.Now()
	}
	if e.Log.Add(&l.Launch, timer, onHost); l.request != nil {
		e.Log.AddSpan(l.request.span(l.Key))
	}
	cause = hbm.Cause{Time: l.End, At: &l.site.At, Node: int32(x.PeakNode)}
	if timer.Program != nil {
		cause.Program = int32(timer.Index + 1)
	}
	return results, cause, nil
}

func (r *request) span(key string) event.Span {
	name := r.meta.Summary
	if r.missed == nil {
		name = "load from the cache: " + name
	}
	return event.Span{Kind: event.Compile, Name: name, Key: key, Site: r.site, Start: r.start, End: max(r.end, r.start)}
}

// logTransfer is called in b's turn.
func (b *buffer) logTransfer(start, end time.Duration) {
	e := b.device.engine
	e.noteActivity()
	for ledger := range b.accounts {
		ledger.Step(b.account.Size, hbm.Cause{Time: end, At: &b.site.At})
	}
	if !e.Unrecorded {
		e.Log.AddSpan(event.Span{Kind: event.Transfer, Name: "to " + b.device.Name, Site: b.site, Start: start, End: end})
	}
}

// logWait logs the time from start, when the caller began to catch up, until a future is done.
func (e *Engine) logWait(name string, site *event.Site, start time.Duration, wait backend.Future) backend.Future {
	log := e.Log
	if e.Unrecorded || e.next != nil || !log.BeginWait() {
		return wait
	}
	return func() error {
		err := wait()
		log.AddSpan(event.Span{Kind: event.Wait, Name: name, Site: site, Start: start, End: event.Now()})
		return err
	}
}

// noteRole remembers what a buffer was to its owner, as that lets go.
func (b *buffer) noteRole() {
	e, o := b.device.engine, b.value.owner
	if e.Unrecorded {
		return
	}
	if o != nil && o.Mutated && o.storage == 0 {
		e.storages++
		o.storage = e.storages
	}
	b.role = b.lastRole()
}

// noteUse catches the roles that an owner has lost by then.
func (b *buffer) noteUse() {
	if o := b.value.owner; o != nil && (o.Saved > 0 && b.role.Kind < event.Saved || o.GradientOf != nil && b.role.Kind < event.Gradient) {
		b.noteRole()
	}
}

func (b *buffer) lastRole() event.Role {
	now := b.value.owner.role()
	switch {
	case now.Kind == event.Temporary && b.value.owner != nil && b.value.owner.FormerName != "" && b.role.Kind < event.Variable:
		return event.Role{Name: b.value.owner.FormerName, Kind: event.Variable}
	case now.Kind < b.role.Kind:
		return b.role
	}
	return now
}

func (b *buffer) describe(role event.Role) event.Buffer {
	return event.Buffer{ID: int64(b.order), Role: role, Type: b.typ, Padded: max(b.account.Size, b.typ.Bytes()), Site: b.site, Key: b.key, Node: b.node}
}

// logFreed is called once b's account is closed.
func (b *buffer) logFreed() {
	e := b.device.engine
	if from, to := b.account.Steps(); !e.Unrecorded && b.device == e.TPU && b.device.ledger.MayShow(from) {
		e.freed.Add(event.Lifetime{Buffer: b.describe(b.role), From: from, To: to, ToNode: b.until}, b.device.ledger)
	}
}

// Points returns the TPU's use of HBM over the cells of History, and now.
func (e *Engine) Points() (points []hbm.Point, live int64) {
	return e.TPU.ledger.Points(), e.TPU.ledger.Live()
}

// forever is a step that JSON's readers still hold exactly.
const forever = 1<<53 - 1

// Lifetimes returns the buffers on record that were in HBM at any of the ascending steps.
func (e *Engine) Lifetimes(steps []int64) (lifetimes []event.Lifetime) {
	if len(steps) == 0 {
		return nil
	}
	for i := range e.freed.List {
		if l := &e.freed.List[i]; l.Covers(steps) {
			lifetimes = append(lifetimes, *l)
		}
	}
	named := map[int32]event.Role{}
	for _, a := range e.TPU.ledger.Accounts() {
		b := a.Of.(*buffer)
		l := event.Lifetime{Buffer: b.describe(b.lastRole()), To: forever, ToNode: event.Forever}
		if l.From, _ = a.Steps(); l.Covers(steps) {
			lifetimes = append(lifetimes, l)
		}
		if l.Storage != 0 && l.Name != "" {
			named[l.Storage] = l.Role
		}
	}
	// An optimiser's state is first named when its cell ends, after most of its buffers have gone.
	for i := range lifetimes {
		if role, known := named[lifetimes[i].Storage]; known && lifetimes[i].Name == "" {
			lifetimes[i].Role = role
		}
	}
	return lifetimes
}

// Touch counts v as in use now, as when a variable is found to lead to it. Should only the
// collector find it dead, it is charged at least until then.
func (v *Value) Touch() {
	if v.buffer != nil {
		v.buffer.touch()
	}
}

// Reach appends the IDs of the buffers that v has or that its recipe reads, but for those
// of the values in seen, to which it adds.
func (v *Value) Reach(seen map[*Value]bool, ids []int64) []int64 {
	for work := []*Value{v}; len(work) > 0; {
		if v, work = work[len(work)-1], work[:len(work)-1]; seen[v] {
			continue
		}
		if seen[v], work = true, append(work, v.args...); v.buffer != nil {
			ids = append(ids, int64(v.buffer.order))
		}
	}
	return ids
}

// Preview returns a function that compiles what reading v alone would launch, or nil if v
// is not pending. That function needs no lock, and tells neither the cache nor the ledger.
func (v *Value) Preview() func() *event.Program {
	if v.buffer != nil || v.dead {
		return nil
	}
	e, t := v.Device.engine, newTrace([]*Value{v}, true)
	p, chip := t.describe(), e.chip
	p.First, p.OnHost = event.Launch{Key: v.Device.key(t.graph).ID(), Reason: "pending", Ops: t.ops, At: v.site.At}, v.Device.ledger == nil
	return func() *event.Program {
		p.Executable = fusion.Compile(p.Graph.OnOneDevice())
		p.Plan, p.First.Kernels = event.NewPlan(p.Executable, chip.Size), len(p.Executable.Kernels)
		return &p
	}
}

package deferfuse

// This file is all that reports see of the engine. Nothing in it waits, forces a collection,
// or counts as a use of a buffer, so looking changes no key or figure.

import (
	"cmp"
	"slices"
	"sort"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// Snapshot copies the engine's state. It leaves out launches that are waiting for the compiler,
// unless CatchUp comes first, and counts unreachable buffers, unless Collect does.
func (e *Engine) Snapshot(q snapshot.Query) snapshot.State {
	s := snapshot.State{
		Backend:     snapshot.Backend{Name: e.backend.Name(), ShapesOnly: e.can.ShapesOnly, Unopened: e.can.Opener != nil, Hardware: e.can.Hardware},
		Chip:        e.chip,
		Devices:     e.deviceCount,
		Cell:        e.log.Cell,
		LiveBytes:   e.tpu.ledger.Live(),
		Buffers:     len(e.buffers),
		Collections: e.collections,
		Refusal:     e.refusal,
		Run:         e.log.Run,
	}
	if q.Usage || q.UsageOfAll {
		s.Outcome = e.outcomeOf(cmp.Or(q.Run, e.log.Run))
	}
	if e.can.Compiler != nil {
		s.Backend.Module = e.can.Compiler.Module
	}
	for i, d := range e.TPUs() {
		if !q.UsageOfAll && (!q.Usage || i > 0) {
			break
		}
		s.Usage = append(s.Usage, d.usage())
	}
	if q.Cache {
		s.Cache = e.cacheState()
	}
	if q.Timeline {
		s.Timeline = e.timeline(q)
	}
	return s
}

func (d *Device) usage() snapshot.Usage {
	accounts := d.ledger.Accounts()
	buffers := make([]event.Buffer, 0, len(accounts))
	for _, a := range accounts {
		if b := a.Of.(*buffer); b.typ.Space == ir.InHBM {
			buffers = append(buffers, b.describe(b.roleNow()))
		}
	}
	return snapshot.Usage{Name: d.name, Buffers: buffers, LiveBytes: d.ledger.Live(), PeakBytes: d.ledger.Peak()}
}

func (e *Engine) cacheState() snapshot.Cache {
	stats := e.cache.Stats()
	s := snapshot.Cache{
		Stats:  cache.Stats[int]{Answers: stats.Answers, Saved: stats.Saved, Tiers: stats.Tiers},
		Misses: slices.Clone(e.history.misses),
	}
	slices.Reverse(s.Misses)
	for _, x := range stats.Entries {
		s.Entries = append(s.Entries, cache.Entry[int]{
			ID: x.ID, Meta: x.Meta, Origin: x.Origin, Bytes: x.Bytes, Hits: x.Hits, Value: len(x.Value.Kernels),
		})
	}
	return s
}

func (e *Engine) timeline(q snapshot.Query) snapshot.Timeline {
	points := e.tpu.ledger.Points()
	t := snapshot.Timeline{Runs: make([]snapshot.Run, len(e.runs)), Points: make([]snapshot.Point, len(points))}
	for i, r := range e.runs {
		t.Runs[i] = snapshot.Run{Heading: r.Heading, Outcome: e.outcomeOf(r.Run), Launches: r.Launches, Kept: r.Log != nil}
		if r.Log != nil {
			t.Runs[i].Launches = r.Log.Totals().Launches
		}
	}
	run := 0
	for i, p := range points {
		for run+1 < len(e.runs) && e.runs[run+1].FirstStep <= p.Step {
			run++
		}
		t.Points[i] = snapshot.Point{Point: p, Run: run}
		if log := e.runs[run].Log; log != nil {
			t.Points[i].Launched = log.Program(int(p.Program) - 1)
		}
	}
	chosen := choosePoints(t, q)
	steps := make([]int64, len(chosen))
	for i := range chosen {
		chosen[i].Detailed = true
		steps[i] = chosen[i].Step
	}
	t.Lifetimes = e.lifetimes(steps)
	return t
}

// choosePoints returns a part of the timeline's points itself, not a copy.
func choosePoints(t snapshot.Timeline, q snapshot.Query) []snapshot.Point {
	points := t.Points
	if len(points) == 0 || q.Detail == snapshot.NoPoints {
		return nil
	}
	last := len(points) - 1
	switch q.Detail {
	case snapshot.AtStep:
		i := sort.Search(last, func(i int) bool { return points[i].Last >= q.Step })
		return points[i : i+1]
	case snapshot.AtPeak:
		run, peak := cmp.Or(q.Run, t.Runs[points[last].Run].Run), -1
		for i, p := range points {
			if t.Runs[p.Run].Run == run && (peak < 0 || p.High > points[peak].High) {
				peak = i
			}
		}
		return points[max(peak, 0) : peak+1]
	}
	return points
}

// forever is a step that JSON's readers still hold exactly.
const forever = 1<<53 - 1

// lifetimes returns the buffers on record that were in HBM at any of the ascending steps.
func (e *Engine) lifetimes(steps []int64) (lifetimes []event.Lifetime) {
	if len(steps) == 0 {
		return nil
	}
	for i := range e.freed.List {
		if l := &e.freed.List[i]; l.Covers(steps) {
			lifetimes = append(lifetimes, *l)
		}
	}
	for _, a := range e.tpu.ledger.Accounts() {
		b := a.Of.(*buffer)
		b.lifetimes(b.lastRole(), forever, event.Forever, func(l event.Lifetime) {
			if l.Covers(steps) {
				lifetimes = append(lifetimes, l)
			}
		})
	}
	e.nameByStorage(lifetimes)
	return lifetimes
}

// LogOf returns a function that copies the log of a run, with so many of its newest launches and so
// many of each other kind of event. That function needs no lock. Run 0 is the latest, and a run
// that is no longer kept has an empty log.
func (e *Engine) LogOf(run int) func(launches, others int) *event.Snapshot {
	log := e.runs.Find(cmp.Or(run, e.log.Run))
	if log == nil {
		log = &event.Log{Heading: event.Heading{Backend: e.backend.Name(), Chip: e.chip, Run: run}}
	}
	return log.Newest
}

// Preview returns a function that compiles what reading v alone would launch, or nil if v
// is not pending. That function needs no lock, and tells neither the cache nor the ledger.
func (v *Value) Preview() func() snapshot.Preview {
	if v.buffer != nil || v.dead {
		return nil
	}
	t := newTrace([]*Value{v}, true)
	p := t.describe()
	p.First = event.Launch{Key: v.Device.key(t.graph, v.Device.options(t.graph, "")).ID(), Reason: "pending", Ops: t.ops, At: v.site.At}
	p.OnHost = v.Device.ledger == nil
	chip := v.Device.engine.chip
	return func() snapshot.Preview {
		p.Executable = fusion.Compile(p.Graph.OnOneDevice())
		p.Plan = event.NewPlan(p.Executable, chip.Size)
		p.First.Kernels = len(p.Executable.Kernels)
		return snapshot.Preview{Program: &p, Chip: chip}
	}
}

package advice

// This file is one replay: how its steps are changed, and how its figures are read.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/cost"
)

// A draft is a program that is being changed. Its steps keep their indices, so that several changes can be made.
type draft struct {
	replay.Program
	// before and after have the steps to be added around each, and last those for the end of the cell.
	before, after map[int][]replay.Step
	last          []replay.Step
	dropped       map[int]bool
	// freed is the part of the ballast that the change gives back.
	freed int64
	// waits counts those that the change leaves in the whole cell, and that no step makes.
	waits int
	// measure, if it is set, is called at the end, in the replay's runtime.
	measure func()
}

// changeSites gives each call a copy of its site that f has changed.
func (d *draft) changeSites(f func(site *record.Site)) {
	changed := map[*record.Site]*record.Site{}
	for i, step := range d.Steps {
		if changed[step.Site] == nil {
			changed[step.Site] = new(*step.Site)
			f(changed[step.Site])
		}
		d.Steps[i].Site = changed[step.Site]
	}
}

// custom returns a step that calls f, with the scopes of the call that is at an index or before it.
func (d *draft) custom(near int, args []any, results []record.Ref, f func(args []any) []*dispatch.Handle) replay.Step {
	site := record.Site{}
	for _, step := range slices.Backward(d.Steps[:near+1]) {
		if step.Kind.IsCall() {
			site = *step.Site
			break
		}
	}
	site.Kind, site.Op = record.Share, nil
	return replay.Step{Entry: record.Entry{Site: &site, Args: args, Results: results}, Instead: f}
}

// replaceAfter has what f makes of a handle take its place, after a step.
func (d *draft) replaceAfter(i int, ref record.Ref, f func(h *dispatch.Handle) *dispatch.Handle) {
	d.after[i] = append(d.after[i], d.custom(i, []any{ref}, []record.Ref{ref}, func(args []any) []*dispatch.Handle {
		old := replay.Handle(args[0])
		defer old.Free()
		return []*dispatch.Handle{f(old)}
	}))
}

// call applies an op of one result.
func call(name string, args ...any) *dispatch.Handle { return dispatch.Call(name, name, args...)[0] }

// A trial is the outcome of one replay.
type trial struct {
	Figures
	replay.Outcome
	// startBytes is the HBM of the older tensors that it has made, and growth what each step of its loop adds to the peak.
	startBytes int64
	growth     float64
	// isSteady is set if each step launches something. If not, growth depends on where the graph was cut.
	isSteady bool
}

// A reading is the figures of a replay so far.
type reading struct {
	Figures
	liveBytes int64
}

// try replays the excerpt with some changes. Its figures are for the whole cell.
func (s *study) try(changes ...func(*draft)) (t trial, err error) {
	d := &draft{Program: s.Program, before: map[int][]replay.Step{}, after: map[int][]replay.Step{}, dropped: map[int]bool{}}
	d.Steps, d.Storages, d.Tensors = slices.Clone(d.Steps), slices.Clone(d.Storages), slices.Clone(d.Tensors)
	for _, change := range changes {
		if fault := contained(func() { change(d) }); fault != nil {
			return t, fault
		}
	}
	var from, to, end reading
	collects := len(d.Lost) > 0
	readInto := func(r *reading) replay.Step {
		return d.custom(-1, nil, nil, func([]any) []*dispatch.Handle {
			*r = readNow(collects)
			return nil
		})
	}
	var steps []replay.Step
	for i := 0; i <= len(d.Steps); i++ {
		if s.stride.steps > 0 && i == s.stride.from {
			steps = append(steps, readInto(&from))
		} else if s.stride.steps > 0 && i == s.stride.to {
			steps = append(steps, readInto(&to))
		}
		steps = append(steps, d.before[i]...)
		if i < len(d.Steps) && !d.dropped[i] {
			steps = append(steps, d.Steps[i])
		}
		steps = append(steps, d.after[i]...)
	}
	d.Steps = slices.Concat(steps, d.last)
	t.Outcome, err = replay.Run(s.ctx, d.Program, func() {
		end = readNow(collects)
		if d.measure != nil {
			d.measure()
		}
		t.startBytes, _, _ = hbmOfRun(dispatch.StateNow(snapshot.Query{Timeline: true}), 0)
	})
	t.Figures = end.Figures
	if s.stride.steps > 0 {
		t.extend(from, to, s.stride)
	}
	t.PeakBytes += s.ballast - d.freed
	t.BlockingCalls += d.waits
	t.BlockingSeconds = float64(t.BlockingCalls) * cost.BlockingSeconds
	return t, err
}

// extend adds the part of the cell that was not replayed, as more of the stride between two readings.
func (t *trial) extend(from, to reading, stride stride) {
	growth := float64(max(min(to.liveBytes-from.liveBytes, to.PeakBytes-from.PeakBytes), 0))
	t.growth = growth / float64(stride.steps)
	t.isSteady = to.Launches-from.Launches >= stride.steps
	more := func(to, from int) int { return int(math.Round(stride.repeats * float64(to-from))) }
	t.PeakBytes += int64(stride.repeats * growth)
	t.ModelledSeconds += stride.repeats * (to.ModelledSeconds - from.ModelledSeconds)
	t.Launches += more(to.Launches, from.Launches)
	t.BlockingCalls += more(to.BlockingCalls, from.BlockingCalls)
}

// readNow reads the current runtime, which is a replay's.
func readNow(collect bool) (r reading) {
	read := dispatch.StateAfterCompiles
	if collect {
		read = dispatch.StateAfterGC
	}
	state := read(snapshot.Query{UsageOfAll: true})
	started := state.Cell == replay.Cell
	if started {
		r.Figures = figuresOf(dispatch.LogNow(0, 0, 0))
	}
	for _, u := range state.Usage {
		r.liveBytes = max(r.liveBytes, u.LiveBytes)
		if started {
			r.PeakBytes = max(r.PeakBytes, u.PeakBytes)
		}
	}
	r.PeakBytes = max(r.PeakBytes, r.liveBytes)
	return r
}

// figuresOf gives all but the peak.
func figuresOf(log *event.Snapshot) Figures {
	f := Figures{Launches: log.Launches, BlockingCalls: log.Blocking, BlockingSeconds: float64(log.Blocking) * cost.BlockingSeconds}
	keys := map[string]bool{}
	for _, t := range log.Tallies {
		if t.Count == 0 {
			continue
		}
		keys[t.First.Key] = true
		for _, kernel := range cost.OfProgram(t.Program, log.Chip) {
			f.ModelledSeconds += float64(t.Count) * kernel.ModelledSeconds
		}
	}
	f.Compiles = len(keys)
	return f
}

// hbmOfRun returns what the first TPU had in use as a run began, and the most that any had. Run 0 is the latest.
func hbmOfRun(state dispatch.State, run int) (start, peak int64, found bool) {
	runs := state.Timeline.Runs
	index := slices.IndexFunc(runs, func(r snapshot.Run) bool { return r.Run == run })
	if run == 0 {
		index = len(runs) - 1
	}
	for _, p := range state.Timeline.Points {
		if p.Run != index {
			continue
		}
		if !found {
			start, found = p.Low, true
		}
		peak = max(peak, p.High)
	}
	return start, peak, found
}

// tolerance is how far a replay's figure may be from the cell's own before a note says so. Past five times that, it is not used.
const tolerance = 0.05

// compareWithCell adds the ballast, and checks the replay against what the cell really took.
func (s *study) compareWithCell() {
	r, state := s.recording, dispatch.StateAfterGC(snapshot.Query{Timeline: true})
	start, peak, found := hbmOfRun(state, r.Run)
	if r.Run == 0 || !found {
		start, found = r.LiveBytes, false
	}
	s.ballast = max(start-s.base.startBytes, 0)
	s.base.PeakBytes += s.ballast
	log := dispatch.LogNow(r.Run, 0, 0)
	switch {
	case log.Backend == state.Backend.Name && state.Backend.Module != nil:
		s.note("The replay has gotpu's kernels. This backend compiles its own, so its figures will differ.")
		return
	case r.Refused && s.base.PeakBytes < r.Capacity:
		s.check(Peak, float64(s.base.PeakBytes), float64(r.Capacity), "at least "+units.Bytes(r.Capacity))
	case !r.Refused && found:
		s.check(Peak, float64(s.base.PeakBytes), float64(peak), units.Bytes(peak))
	}
	// Debug mode's own waits and launches are not replayed.
	if actual := figuresOf(log); !r.Refused && log.Launches > 0 && log.Unattributed == 0 && log.Mode != "debug" {
		s.check(Time, s.base.Seconds(), actual.Seconds(), units.Duration(actual.Seconds()))
		s.base.Compiles = max(s.base.Compiles, actual.Compiles)
	}
}

func (s *study) check(m Measure, replayed, actual float64, spelt string) {
	switch miss := math.Abs(replayed - actual); {
	case miss > 5*tolerance*actual:
		s.unreliable = append(s.unreliable, m)
		s.note("The cell's own %s was %s, which the replay does not match. So there is no advice on that.", m, spelt)
	case miss > tolerance*actual:
		s.note("The cell's own %s was %s, so the figures for that are rough.", m, spelt)
	}
}

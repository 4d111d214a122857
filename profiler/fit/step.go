package fit

// This file plans a session's own step. None of the user's code runs: the record of a cell's ops is replayed on the dry backend.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/advice"
	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A step is a cell that is planned.
type step struct {
	*advice.Cell
	study     *study
	recording *dispatch.Recording
	// isSpread is set if the cell has devices of its own, which a question cannot change.
	isSpread bool
}

// stepFlags has those that a replay can follow.
var stepFlags = []string{"batch", "global-batch", "autocast", "attention", "train", "checkpoint", "mesh", "strategy", "slices", "verdict-only"}

func (s *study) openStep(q Question, recording *dispatch.Recording) error {
	for _, o := range options {
		if !slices.Contains(stepFlags, o.name) {
			if err := q.refuse("cannot change a cell's own step; it is for a language model, as in %fit lm --train", o.name); err != nil {
				return err
			}
		}
	}
	cell, err := advice.Open(s.ctx, recording)
	if err != nil {
		return err
	}
	if q.Train && !cell.Trains {
		return fmt.Errorf("--train: %s takes no gradient", recording.Cell)
	}
	q.Train = cell.Trains
	if len(q.Mesh) == 0 && !cell.Trains {
		q.Strategy = cmp.Or(q.Strategy, "fsdp")
	}
	if err := s.ask(q); err != nil {
		return err
	}
	s.step = &step{Cell: cell, study: s, recording: recording}
	s.step.isSpread = slices.ContainsFunc(recording.Storages, func(held record.Storage) bool { return held.Sharding != nil })
	s.sizes = s.step
	return s.step.check(&s.asked)
}

func (p *step) check(q *Question) error {
	switch m := q.mesh(); {
	case q.XLA:
		return errors.New("--topology is not for a cell's own step; run the cell under %topology")
	case q.Attention == "plain":
		return errors.New("--attention plain cannot change a cell's own step, which is planned as it is written unless this is flash")
	case p.isSpread && (q.Settings["devices"] != p.recording.Settings["devices"] || len(q.Mesh) > 0 || q.Slices > 0):
		return fmt.Errorf("%s has a mesh of its own, so its devices cannot be changed", p.recording.Cell)
	case m.devices() != m.size(dataAxis)*m.size(fsdpAxis):
		return errors.New("a cell's own step can be spread only along data and fsdp; for other axes, name a language model")
	}
	return nil
}

// groups counts the sets of devices among which a question shares the batch.
func (p *step) groups(q *Question) int {
	if p.isSpread {
		return 1
	}
	return q.groups()
}

func (p *step) shape(q *Question) []int { return []int{cmp.Or(q.Batch, p.Batch)} }

func (p *step) batches() (least, most int, err error) {
	if p.Batch == 0 || p.isSpread {
		return 0, 0, errors.New("the cell has no batch that a replay can change")
	}
	return 1, MaxSize, nil
}

func (p *step) variation(q *Question) advice.Variation {
	v := advice.Variation{
		Settings: map[string]string{"chip": q.Settings["chip"], "precision": cmp.Or(q.Settings["precision"], "medium")},
		Batch:    p.shape(q)[0] * p.groups(q), Autocast: ir.DType(q.Autocast), Checkpoint: q.Checkpoint, Flash: q.Attention == "flash",
	}
	if p.groups(q) == 1 {
		return v
	}
	var axes []ir.Axis
	for i, a := range q.mesh() {
		axes = append(axes, ir.Axis{Name: a.Name, Size: a.Size})
		if a.Name == fsdpAxis {
			v.Shards = append(v.Shards, i)
		}
	}
	v.Mesh = q.chip().Slices(q.devices(), q.slices()).Lay(axes)
	return v
}

// verdict replays the cell as a question says.
func (p *step) verdict(q Question) (r profiler.Fit, err error) {
	if err := cmp.Or(q.checkMesh(), p.check(&q)); err != nil {
		return r, err
	}
	if p.isSpread {
		q.Batch, q.GlobalBatch = cmp.Or(q.GlobalBatch, q.Batch), 0
	}
	q.Accumulate = 1
	if err := q.followGlobalBatch(); err != nil {
		return r, err
	}
	run := Run{Capacity: p.study.capacityOf(&q), work: map[int]cost.Run{}}
	afterFirst := func() { run.work[latestRun()] = profiler.WorkOf(latestRun(), q.chip()) }
	beside, err := p.Replay(p.variation(&q), afterFirst, func() {
		run.Repeats = map[int]float64{latestRun(): 1 / float64(p.Steps)}
		r = ReadVerdict(run)
	})
	if err != nil {
		return r, err
	}
	p.describe(&q, &r)
	addToPeak(&r, beside)
	return r, nil
}

func (p *step) describe(q *Question, r *profiler.Fit) {
	r.Model, r.Description = p.recording.Cell, "a replay of its ops"
	if p.Steps > 1 {
		r.Description = fmt.Sprintf("a replay of %s, of which one is timed", units.Count(p.Steps, "step"))
	}
	for _, held := range p.recording.Storages {
		if held.Parameter {
			r.Parameters += int64(ir.Count(held.Dims))
		}
	}
	for _, t := range p.recording.Tensors {
		if t.Leaf && p.Trains {
			r.TrainedParameters += int64(ir.Count(t.Dims))
		}
	}
	rename := func(stage string) string {
		if stage == replay.Cell {
			return "step"
		}
		return "load"
	}
	for i := range r.Stages {
		r.Stages[i].Name = rename(r.Stages[i].Name)
	}
	r.PeakStage = rename(r.PeakStage)
	a := &r.Assumptions
	a.Task, a.Spread, a.Batch, a.GlobalBatch = "inference", q.spread(), p.shape(q)[0], p.shape(q)[0]*p.groups(q)
	a.Autocast, a.Attention, a.Checkpointing = dtypeName(q.Autocast), q.Attention, q.Checkpoint
	if p.Trains {
		a.Task = "training"
	}
	if p.isSpread {
		a.Strategy, a.Mesh = "its own mesh", ""
	}
	r.Slice, r.Notes = a.Slice, append(r.Notes, p.Notes...)
}

// addToPeak counts HBM that is in use throughout.
func addToPeak(r *profiler.Fit, bytes int64) {
	if bytes == 0 {
		return
	}
	other := profiler.Usage{Kind: "the session's other tensors", PaddedBytes: bytes, UnpaddedBytes: bytes}
	r.Kinds = append(r.Kinds, other)
	slices.SortFunc(r.Kinds, largestKind)
	r.Modules = append(r.Modules, profiler.ModuleUsage{Module: "(not in the cell)", PaddedBytes: bytes, Kinds: []profiler.Usage{other}})
	for i := range r.Stages {
		r.Stages[i].PeakBytes += bytes
	}
	r.PeakBytes += bytes
	r.Fits, r.PeakRange = r.PeakBytes <= r.CapacityBytes, cost.RangeOf(cost.Memory, float64(r.PeakBytes))
}

// plans tries what leaves the results alone. If that is not enough, it tries 16-bit products too, and then a smaller batch.
func (p *step) plans(asked *profiler.Fit) (plans []profiler.FitPlan) {
	s := p.study
	tried := map[string]bool{s.command(s.asked): true}
	try := func(q Question, changesResults bool) {
		if tried[s.command(q)] {
			return
		}
		tried[s.command(q)] = true
		if plan, err := s.planOf(q); err == nil && plan.Fits {
			plan.ChangesResults = changesResults
			plans = append(plans, plan)
		}
	}
	for _, autocast := range []tensor.DType{s.asked.Autocast, cmp.Or(s.asked.Autocast, tensor.BFloat16)} {
		if len(plans) > 0 {
			break
		}
		for _, attention := range []string{s.asked.Attention, "flash"} {
			for _, checkpoint := range []bool{s.asked.Checkpoint, p.Trains} {
				q := s.asked
				q.Autocast, q.Attention, q.Checkpoint = autocast, attention, checkpoint
				try(q, autocast != s.asked.Autocast)
			}
		}
	}
	slices.SortStableFunc(plans, func(a, b profiler.FitPlan) int { return cmp.Compare(a.StepSeconds, b.StepSeconds) })
	if l := asked.LargestBatch; l != nil && l.Value > 0 {
		try(s.byGroup().with(func(q *Question) { q.Batch = l.Value }), true)
	}
	asked.Notes = append(asked.Notes, "%advise gives the lines to change.")
	return plans[:min(len(plans), mostPlans)]
}

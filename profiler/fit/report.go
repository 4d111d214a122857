package fit

// This file adds to a verdict what only a trial knows: the model, and all that was assumed.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/cost"
)

// notableGather is the size below which a gather costs only latency.
const notableGather = 1 << 20

func (t *trial) record() Run { return Run{Capacity: t.study.capacity, Repeats: t.repeats} }

// report reads the runtime that the trial has run in.
func (t *trial) report() profiler.Fit {
	r := ReadVerdict(t.record())
	r.Model, r.Parameters, r.TrainedParameters = t.Model, t.count, t.trainedCount
	t.addAssumptions(&r.Assumptions)
	r.Slice = r.Assumptions.Slice
	kind := cost.Serving
	if t.Train {
		kind = cost.Training
	}
	r.StepRange = cost.RangeOf(kind, r.StepSeconds)
	t.subject.describe(t, &r)
	if t.gatheredBytes >= notableGather {
		r.Notes = append(r.Notes, t.gathered)
	}
	if t.mesh().size(expertAxis) > 1 {
		r.Notes = append(r.Notes, fmt.Sprintf("Each device has room for %d times an even share of the tokens' choices, as ExpertCapacity: %[1]d gives a notebook.", expertCapacity))
	}
	if each := t.devices() / t.slices(); each > 1 && r.Slice == "" && len(t.chip().Offers()) > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("No slice of %s is on offer.", units.Count(each, r.Chip+" device")))
	}
	return r
}

func (t *trial) addAssumptions(a *profiler.FitAssumptions) {
	a.Task, a.Spread, a.DType = "inference", t.spread(), t.dtypeList()
	a.Autocast, a.LoRARank = dtypeName(t.Autocast), t.LoRA
	shape := t.whole(t.shape())
	if len(shape) > 0 {
		shares := t.groups() * t.passes()
		a.GlobalBatch, a.Batch = shape[0], (shape[0]+shares-1)/shares
	}
	for _, in := range t.subject.inputs(t, shape) {
		a.Inputs = append(a.Inputs, fmt.Sprint(in.name, " ", in.Type))
	}
	if !t.Train {
		return
	}
	a.Task, a.Frozen, a.Accumulate, a.KeepGathered = "training", t.frozen, t.passes(), t.KeepGathered
	a.Checkpointing, a.Save, a.Offload = t.checkpoints(), t.Save, t.Offload
	a.Optimizer = cmp.Or(t.Optimizer, Optimizers[0])
	a.MasterWeights = slices.ContainsFunc(t.trained, func(p parameter) bool { return t.stateDType(p) != p.DType() })
	a.OptimizerDType = append(getOptimizerDTypes(&t.Question), "f32")[0]
}

// Package fit answers whether a model fits a chip. It has no formula for memory: it runs the
// model on the dry backend, and reads the ledger and the time model that every report reads.
// It exports only what the command needs.
package fit

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A study is the trials that answer one Question.
type study struct {
	*Question
	subject subject
	// target is the one that was asked about, and capacity that of each of its devices.
	target
	capacity int64
	// latest keeps its tensors from the collector, which would have the ledger refund them.
	latest *trial
	// runtime is that trial's, and unbind takes the goroutine off it.
	runtime *dispatch.Runtime
	unbind  func()
	host    counted
}

// Answer runs many trials, each in a runtime of its own, and leaves the caller's alone. The capture is nil unless it was asked for.
func Answer(q Question) (r profiler.Fit, capture *profiler.Capture, err error) {
	s := &study{Question: &q}
	defer s.stop()
	if err := cmp.Or(q.check(), q.followTopology(), s.start(nil)); err != nil {
		return r, nil, err
	}
	defer runtime.KeepAlive(s)
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // trials keep little, and make much garbage
	device := profiler.HBMNow()
	s.target = target{chip: device.Chip, devices: dist.Devices()}
	s.capacity = device.CapacityBytes
	if err := q.checkDevices(s.devices); err != nil {
		return r, nil, err
	}
	if q.XLA {
		if err := s.openCompiler(); err != nil {
			return r, nil, err
		}
	}
	if s.subject, err = open(&q); err != nil {
		return r, nil, err
	}
	t, err := s.try(s.target, (*trial).runAsked)
	if err != nil {
		return r, nil, err
	}
	r = t.report()
	if q.Capture {
		capture = s.capture()
	}
	s.compareChips(&r)
	if len(q.Shapes) > 0 {
		if r.Compiles, err = s.countCompiles(); err != nil {
			return r, nil, err
		}
	}
	s.findLargestBatch(&r)
	s.findSmallestSlice(&r)
	s.advise(&r)
	if q.XLA {
		err = s.askCompiler(&r)
	}
	return r, capture, err
}

// notableGather is the size below which a gather costs only latency.
const notableGather = 1 << 20

// report reads the session that the trial has left.
func (t *trial) report() profiler.Fit {
	cells, status, shape := stages(), profiler.StatusNow(), t.whole(t.subject.shape())
	top, step := highest(cells), timed(cells)
	r := profiler.Fit{
		Modelled: true, Backend: status.Backend, Model: t.Model, Parameters: t.count, TrainedParameters: t.trainedCount,
		Assumptions: t.assumptions(status), PeakStage: top.Name, Padding: worstPadding(cells), Notes: []string{},
		Verdict: profiler.Verdict{Chip: t.chip, Fits: top.PeakBytes <= t.capacity, CapacityBytes: t.capacity, PeakBytes: top.PeakBytes},
	}
	t.subject.describe(&r)
	r.Collectives = exchanges()
	if t.gatheredBytes >= notableGather {
		r.Notes = append(r.Notes, t.gathered)
	}
	r.Kinds, r.Modules = breakDown(profiler.MomentNow(top.PeakStep, profiler.PeakNode))
	for _, c := range cells {
		p := profiler.ProfileOfRun(c.Run, 0)
		r.Stages = append(r.Stages, profiler.Stage{Name: c.Name, PeakBytes: c.PeakBytes, Launches: c.Launches, Cost: p.Modelled.Cost})
		if c != step {
			continue
		}
		r.StepSeconds, r.MFU = p.Modelled.ModelledSeconds, p.Modelled.MFU
		if m, ok := t.subject.(*languageModel); ok && t.trainedCount == t.count {
			r.NominalMFU = m.nominalFLOPs(t.model, shape) / (r.StepSeconds * p.Modelled.Roofline.PeakFLOPs * float64(t.devices))
		}
		if p.Unattributed > 0 || !c.Kept {
			r.Notes = append(r.Notes, "The step's time is too low: it has more executables than a profile keeps.")
		}
	}
	return r
}

func (t *trial) assumptions(status profiler.Status) profiler.FitAssumptions {
	a := profiler.FitAssumptions{Task: "inference", Mode: status.Mode, Precision: status.Precision, Inputs: []string{}, DType: t.dtypeList()}
	shape := t.whole(t.subject.shape())
	a.Spread = t.slice(t.devices)
	if len(shape) > 0 {
		data, _ := t.ways(t.devices)
		a.Batch = (shape[0] + data - 1) / data
	}
	for _, in := range t.subject.inputs(shape) {
		a.Inputs = append(a.Inputs, fmt.Sprint(in.name, " ", in.Type))
	}
	if t.Autocast != 0 {
		a.Autocast = t.Autocast.String()
	}
	if t.Train {
		a.Task, a.Checkpointing, a.Frozen = "training", t.Checkpoint, t.frozen
		a.Optimizer = cmp.Or(t.Optimizer, Optimizers[0])
		a.OptimizerDType = a.DType
		a.MasterWeights = len(t.masters) > 0 || t.hasFloat32Masters
	}
	if t.hasFloat32Masters {
		a.OptimizerDType = tensor.Float32.String()
	}
	if t.OptimizerDType != 0 {
		a.OptimizerDType = t.OptimizerDType.String()
	}
	return a
}

// capture has the chip's capacity, and not the trial's.
func (s *study) capture() *profiler.Capture {
	c := profiler.CaptureAfterGC()
	c.SetCapacity(s.capacity)
	return c
}

func (s *study) findLargestBatch(r *profiler.Fit) {
	least, most, err := s.subject.batches()
	if err != nil {
		r.Notes = append(r.Notes, fmt.Sprintf("There is no largest batch: %v.", err))
		return
	}
	data, _ := s.ways(s.devices)
	shape, limit := slices.Clone(s.subject.shape()), most
	least, most = (least+data-1)/data, most/data
	found := largest(point{size: shape[0], peak: r.PeakBytes}, least, most, s.capacity, func(batch int) (int64, error) {
		shape[0] = batch
		_, err := s.try(s.target, func(t *trial) { t.run(shape) })
		return highest(stages()).PeakBytes, err
	})
	r.LargestBatch = &found
	if found.Value == most && limit == MaxSize {
		found.Stopped = "no larger one is tried"
	} else if found.Value == most {
		found.Stopped = "the export allows no more; export it again with a wider Dim"
	}
}

// advise names the flags that bear on what takes most.
func (s *study) advise(r *profiler.Fit) {
	// A 16 GiB device has been seen to offer 15.48.
	if r.Fits && float64(r.PeakBytes) > 0.95*float64(r.CapacityBytes) {
		r.Notes = append(r.Notes, "That is within 5% of the capacity. A real device reserves some HBM, so it may not fit there.")
	}
	if r.Fits {
		return
	}
	_, built := s.subject.(*languageModel)
	share := func(kinds ...string) (share float64) {
		for _, u := range r.Kinds {
			if slices.Contains(kinds, u.Kind) {
				share += float64(u.PaddedBytes) / float64(r.PeakBytes)
			}
		}
		return share
	}
	for _, remedy := range []struct {
		applies bool
		text    string
	}{
		{applies: built && !s.Checkpoint && share("saved for backward") > 0.1, text: "--checkpoint saves only each block's input for the backward pass."},
		{applies: built && s.Attention != "flash" && share("temporary") > 0.1, text: "--attention flash keeps the attention scores out of HBM."},
		{applies: built && r.Assumptions.DType == "f32", text: "--dtype bf16 halves the parameters."},
		{applies: share("KV cache") > 0.1, text: "--kv-length sets the size of the KV cache."},
		{applies: share("optimiser state") > 0.1, text: "--freeze and --only leave parameters without gradients or optimiser state."},
	} {
		if remedy.applies {
			r.Notes = append(r.Notes, remedy.text)
		}
	}
}

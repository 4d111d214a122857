package probe

// Nothing in a user's loop says where a step ends, so that is decided when a module is next called:
//
//   - After a backward pass the step has ended, unless an optimiser has yet to apply the gradients. So
//     the passes that accumulate one gradient are one step, and so are two optimisers' updates in a row.
//   - With no backward pass it has ended if a model is called a second time, unless a gradient is still
//     expected of the first call, as in a recurrent or a siamese network.
//
// In a cell that trains, a step with no backward pass is an evaluation, and is left out. A replay of a compiled
// function calls no module, so it counts as one call of a model, and tells again the facts that its trace noted.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/probe/series"
)

// DefaultInterval is the steps from one sample to the next, once a run is under way. It is prime, so that the
// samples do not all fall on one phase of a loop that takes turns, as a GAN's does.
const DefaultInterval = 97

const (
	// maxCalls bounds the calls of models in one step, and maxProbes its measurements.
	maxCalls  = 1024
	maxProbes = 1 << 14
	// maxModels bounds those whose names are remembered.
	maxModels = 256
)

// A detail says how much of a step is measured.
type detail int

const (
	unmeasured detail = iota
	lossOnly
	checked
	sampled
	sampledWithWeights
)

// facts are what has happened in a step.
type facts uint8

const (
	ranModule facts = 1 << iota
	// tracked is set if a gradient could flow from some module's output.
	tracked
	differentiated
	// optimised is set if one of the step's parameters is an optimiser's, and updated once any is written.
	optimised
	updated
)

func (f facts) has(fact facts) bool { return f&fact != 0 }

type step struct {
	number int
	cell   string
	detail detail
	facts
	// models has a key for each call of one so far. firstGraph is the node of the first one's output.
	models     []any
	firstGraph *autograd.Node
	// input is the root of the latest model's input, which is no weight even if it collects a gradient.
	input *core.Tensor

	measurements
}

// A schedule picks the steps that are sampled.
type schedule struct {
	// every is the user's interval, or 0.
	every int
	// steps counts those that have ended, and due is the number of the next to be sampled.
	steps, due int
	// alarmed is set from when a check has asked for a sample until one is next due.
	alarmed, asked bool

	cell string
	// newCell is set until the cell's first step has ended, which is always sampled.
	newCell bool
	// trained is set once there has been a backward pass, and evaluating from an evaluation until the next.
	trained, trainedInCell, evaluating bool
	// models has the key that each model's name last had.
	models map[string]any
}

func (s *schedule) interval() int {
	if s.every > 0 {
		return s.every
	}
	return DefaultInterval
}

func (s *schedule) nextDetail(noGrad, tracksOrigins bool) detail {
	isDue := s.newCell || s.asked || s.steps+1 >= s.due
	switch {
	case s.evaluating && noGrad:
		return unmeasured
	case !isDue && s.trainedInCell && tracksOrigins:
		return lossOnly
	case !isDue:
		return checked
	case !s.newCell && !s.trainedInCell: // so the weights are as they were
		return sampled
	}
	return sampledWithWeights
}

// count numbers a step that has ended. By default the gaps between samples double, up to the interval.
func (s *schedule) count(ended *step) {
	s.steps++
	ended.number, ended.cell = s.steps, s.cell
	s.newCell = false
	if ended.detail < sampled {
		return
	}
	s.asked = false
	if s.steps >= s.due {
		gap := s.interval()
		if s.every == 0 {
			gap = min(gap, s.steps)
		}
		s.due, s.alarmed = s.steps+gap, false
	}
}

// alarm has the next step sampled, unless that has been done since a sample was last due.
func (s *schedule) alarm() {
	s.asked = s.asked || !s.alarmed
	s.alarmed = true
}

// advance is called before a module runs, and leaves a step open. The key is nil unless that module is a model.
// A trace has one detail, so a step never ends inside one.
func (r *recorder) advance(model any) {
	if r.step != nil && !r.l.Tracing() && r.hasEnded(r.step, model) {
		r.closeStep()
		r.send()
	}
	if r.step == nil {
		r.serial++
		tracksOrigins := r.l.Engine.Backend().Capabilities().Tracker != nil
		r.step = &step{detail: r.nextDetail(r.l.NoGrad, tracksOrigins)}
	}
	if model != nil && len(r.step.models) < maxCalls {
		r.step.models = append(r.step.models, model)
	}
}

func (r *recorder) hasEnded(s *step, model any) bool {
	switch {
	case model != nil && len(s.models) == maxCalls:
		return true
	case s.has(differentiated):
		return s.has(updated) || !s.has(optimised)
	case model == nil || !slices.Contains(s.models, model):
		return false
	}
	dropped := s.firstGraph != nil && s.firstGraph.Freed()
	expectsGradient := s.has(tracked) && !dropped && (r.trained || s.has(optimised))
	return !expectsGradient
}

// closeStep ends the open step, if there is one.
func (r *recorder) closeStep() {
	s := r.step
	if s == nil {
		return
	}
	r.EndUpdate()
	r.step = nil
	s.models, s.firstGraph, s.input, s.last = nil, nil, nil, lastProbe{}
	switch {
	case !s.has(ranModule):
		s.discard()
		return
	case s.has(differentiated):
		r.trained, r.trainedInCell, r.evaluating = true, true, false
	case r.trainedInCell:
		r.evaluating = true
		s.discard()
		return
	}
	r.count(s)
	r.launchReady(s)
	r.sent = append(r.sent, s)
}

// note adds a fact to the open step, now and at each replay of the function that is being traced.
func (r *recorder) note(fact facts) {
	r.step.facts |= fact
	if !r.l.Tracing() {
		return
	}
	if id := r.l.TraceMark(); r.traced.id != id {
		r.traced.id, r.traced.facts = id, 0
	}
	if r.traced.facts.has(fact) {
		return
	}
	r.traced.facts |= fact
	r.l.OwnTracer().OnReplay(func() {
		if r.step != nil {
			r.step.facts |= fact
		}
	})
}

// detail is how much is measured of the caller's work. There must be a step.
func (r *recorder) detail() detail {
	if r.l.Tracing() {
		return detail(r.l.OwnTracer().Detail())
	}
	return r.step.detail
}

// noteModel begins the history again if a cell starts with a new model under an old one's name.
func (r *recorder) noteModel(call dispatch.MonitoredCall) {
	if call.Input != nil {
		r.step.input = autograd.Root(call.Input)
	}
	old, known := r.models[call.Path]
	if known && old != call.Model && r.newCell {
		r.dropSent()
		r.history = series.History{}
		r.schedule = schedule{every: r.every, cell: r.cell, newCell: true}
	}
	if r.models == nil {
		r.models = map[string]any{}
	}
	if known || len(r.models) < maxModels {
		r.models[call.Path] = call.Model
	}
}

// abandon drops all that has yet to arrive.
func (r *recorder) abandon() {
	if r.update != nil {
		r.update.release()
		r.update = nil
	}
	if r.step != nil {
		r.step.discard()
		r.step = nil
	}
	r.dropSent()
}

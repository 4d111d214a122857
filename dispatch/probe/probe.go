// Package probe is %numerics: it measures a model's activations, gradients, weights and updates as it runs.
//
// A few steps are sampled. In those, each tensor is reduced to four numbers on its device, by ordinary primitives
// that no op of the user's reads. The other steps need only tell where a NaN began. If the backend tracks origins,
// a training step's loss is enough for that. Otherwise the step is checked: each activation and gradient is reduced to
// its largest size. A step's numbers are joined into one vector, and copied to the host in the queue's order. So
// nothing waits, and no result changes.
//
//	probe.go     what the runtime tells the recorder
//	step.go      where a step ends, and which steps are sampled
//	weights.go   parameters, their gradients and their updates
//	norms.go     sums of squares that may overflow
//	reduce.go    the primitives, and where they are recorded
//	transfer.go  the way to the host
//
// Package series keeps what arrives, and finds the faults in it.
package probe

import (
	"slices"
	"weak"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/probe/series"
)

// A recorder is a runtime's dispatch.Monitor. It lasts as long as the runtime, since traces refer to it.
type recorder struct {
	l *dispatch.Locked
	schedule
	history series.History

	// step is nil between steps, and serial counts those that have been opened.
	step   *step
	serial int
	// sent has the steps that have ended and have yet to arrive, oldest first.
	sent []*step
	// traced has the facts that the newest trace will tell again.
	traced struct {
		id    int
		facts facts
	}

	parameters map[weak.Pointer[core.Tensor]]*parameter
	// numbered counts the parameters that have been met.
	numbered int
	// update is nil unless a parameter has been written, and that has yet to be measured.
	update *update
}

func recorderOf(l *dispatch.Locked) *recorder {
	r := dispatch.Local[recorder](l)
	r.l = l
	return r
}

// Start forgets what has been recorded, and records from now on. It samples one step in every so many.
// With 0 it samples the first few, and then one in DefaultInterval.
func Start(every int) {
	dispatch.With("", func(l *dispatch.Locked) {
		r := recorderOf(l)
		r.abandon()
		r.schedule = schedule{every: every, cell: r.cell, newCell: true}
		r.history = series.History{}
		l.SetMonitor(r)
	})
}

// Stop ends the recording, and keeps what has been recorded.
func Stop() {
	dispatch.With("", func(l *dispatch.Locked) {
		r := recorderOf(l)
		r.receive()
		r.abandon()
		l.SetMonitor(nil)
	})
}

// A Recording is what has arrived so far.
type Recording struct {
	series.Snapshot
	On bool
	// Interval is the steps from one sample to the next, in a long run.
	Interval int
}

// Now waits for nothing, so a view may poll it while a cell runs.
func Now() (now Recording) {
	dispatch.Current().Lock(func(l *dispatch.Locked) {
		r := recorderOf(l)
		r.receive()
		now = Recording{Snapshot: r.history.Snapshot(), On: l.Monitor() != nil, Interval: r.interval()}
	})
	return now
}

func (r *recorder) BeginCell(name string) {
	r.receive()
	if r.step == nil { // or else a goroutine has outlived its cell, and goes on
		r.abandon()
	}
	r.cell, r.newCell, r.trainedInCell, r.evaluating = name, true, false, false
}

func (r *recorder) EndCell() {
	r.closeStep()
	r.send()
}

// ignores reports whether the caller's work is not the model's own. What a checkpointed function
// computes again has been measured already, and a kernel's body has no values.
func (r *recorder) ignores() bool {
	return r.l.Repeating() || r.l.Blocks != nil || r.l.Engine.Backend().Capabilities().ShapesOnly
}

func (r *recorder) EnterModule(call dispatch.MonitoredCall) (returns func(*core.Tensor)) {
	if r.ignores() {
		return nil
	}
	r.advance(call.Model)
	s := r.step
	r.note(ranModule)
	if call.Model == nil && r.detail() < checked && s.has(tracked) {
		return nil
	}
	module := series.Module{Path: call.Path, Types: call.Types}
	input := series.Subject{Module: module, Quantity: series.Input, Caller: r.runningModule(), At: r.l.At}
	switch {
	case call.Model != nil:
		r.noteModel(call)
		input.Quantity = series.ModelInput
		r.measure(call.Input, input)
	case r.detail() >= sampled:
		r.measure(call.Input, input)
	}
	output := series.Subject{Module: module, Quantity: series.Activation, At: r.l.At}
	return func(y *core.Tensor) {
		if r.step == s && y != nil { // or else the call has held a whole loop of steps
			r.noteOutput(y, output, call.Model != nil)
		}
	}
}

func (r *recorder) runningModule() series.Module {
	return series.Module{Path: r.l.Module, Types: r.l.ModuleTypes}
}

// maxTags bounds the modules that one tensor is the output of.
const maxTags = 16

// A tag lists the modules whose output a node's is, the innermost first.
type tag []series.Subject

func (r *recorder) noteOutput(y *core.Tensor, output series.Subject, ofModel bool) {
	r.measure(y, output)
	if r.l.NoGrad {
		return
	}
	n := autograd.NodeOf(y)
	if n == nil || n.Leaf != nil {
		return
	}
	r.note(tracked)
	if ofModel && r.step.firstGraph == nil {
		r.step.firstGraph = n
	}
	if r.detail() < checked {
		return
	}
	output.Quantity = series.Gradient
	if earlier, _ := n.Tag.(tag); len(earlier) < maxTags && !slices.Contains(earlier, output) {
		n.Tag = append(earlier, output)
	}
}

func (r *recorder) BeforeOp(c *core.Call) {
	if r.step == nil || !c.Op.Mutates && r.detail() < sampled || r.ignores() {
		return
	}
	if c.Op.Mutates {
		r.noteWrite(c.Self())
	}
	isUpdating := r.l.NoGrad && r.step.has(differentiated)
	if r.l.Module == "" || isUpdating || r.detail() < sampled {
		return
	}
	r.measureNorm(c)
	if r.detail() == sampledWithWeights {
		r.measureWeights(c)
	}
}

func (r *recorder) BeginPass(output *core.Tensor, inputs []*core.Tensor) (trains bool) {
	isWeight := func(t *core.Tensor) bool { return r.parameterOf(t) != nil }
	if r.step == nil || r.ignores() || inputs != nil && !slices.ContainsFunc(inputs, isWeight) {
		return false
	}
	r.measure(output, series.Subject{Quantity: series.Loss, At: r.l.At})
	return true
}

func (r *recorder) Reached(nodeTag any, gradient *core.Tensor) {
	if r.step == nil {
		return
	}
	for _, subject := range slices.Backward(nodeTag.(tag)) {
		r.measure(gradient, subject)
	}
}

func (r *recorder) BeginCompiled(key any) int {
	if r.ignores() {
		return int(unmeasured)
	}
	r.EndUpdate()
	if key != nil && r.l.Module == "" {
		r.advance(key)
	} else if key != nil {
		r.advance(nil)
	}
	if r.step == nil {
		return int(unmeasured)
	}
	return int(r.step.detail)
}

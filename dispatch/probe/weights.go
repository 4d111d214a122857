package probe

// A parameter belongs to the module whose op first reads it in a step, so nothing has to search a model. Its update
// is its value after the writes of one step less its value before them, whoever makes those writes. The old value
// is kept only until the next parameter is written, so at most one weight is held twice.

import (
	"maps"
	"weak"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/probe/series"
	"github.com/gotpu/gotpu/internal/ir"
)

type parameter struct {
	// subject has its module and its number.
	subject series.Subject
	// measured says in which step and trace its value was last measured.
	measured occasion
}

type occasion struct{ serial, trace int }

func (p *parameter) as(q series.Quantity) series.Subject {
	subject := p.subject
	subject.Quantity = q
	return subject
}

// An update is the writes to one parameter.
type update struct {
	*parameter
	// tensor has a reference, and the value of before is kept.
	tensor *core.Tensor
	before source
	trace  int
	// isCopy is set if that value is a copy, which is held too.
	isCopy bool
}

func (u *update) release() {
	if u.isCopy {
		u.before.value.Drop()
	}
	u.before.value.Unkeep()
	u.tensor.Release()
}

// parameterOf returns nil unless some module has read t as a weight.
func (r *recorder) parameterOf(t *core.Tensor) *parameter { return r.parameters[weak.Make(t)] }

// traceID is 0 unless the caller is being traced.
func (r *recorder) traceID() int {
	if r.l.Tracing() {
		return r.l.TraceMark()
	}
	return 0
}

func (r *recorder) measureWeights(c *core.Call) {
	for _, arg := range c.Args {
		switch arg := arg.(type) {
		case *core.Tensor:
			r.measureWeight(arg)
		case []*core.Tensor:
			for _, t := range arg {
				r.measureWeight(t)
			}
		}
	}
}

func (r *recorder) measureWeight(operand *core.Tensor) {
	if operand == nil {
		return
	}
	t := autograd.Root(operand)
	if !autograd.IsParameter(t) || t == r.step.input {
		return
	}
	p, now := r.parameterOf(t), occasion{serial: r.serial, trace: r.traceID()}
	if p == nil {
		p = r.addParameter(t)
	}
	if p.measured == now {
		return
	}
	p.measured = now
	p.subject.Module, p.subject.At = r.runningModule(), r.l.At
	if autograd.IsOptimised(t) {
		r.note(optimised)
	}
	r.measure(t, p.as(series.Weight))
}

func (r *recorder) addParameter(t *core.Tensor) *parameter {
	const pruneEvery = 1024
	r.numbered++
	if r.parameters == nil {
		r.parameters = map[weak.Pointer[core.Tensor]]*parameter{}
	} else if r.numbered%pruneEvery == 0 {
		maps.DeleteFunc(r.parameters, func(key weak.Pointer[core.Tensor], _ *parameter) bool { return key.Value() == nil })
	}
	p := &parameter{subject: series.Subject{Parameter: r.numbered}}
	r.parameters[weak.Make(t)] = p
	return p
}

func (r *recorder) Collected(leaf, gradient *core.Tensor) {
	if r.step == nil {
		return
	}
	r.note(differentiated)
	if autograd.IsOptimised(leaf) {
		r.note(optimised)
	}
	if r.detail() < sampledWithWeights {
		return
	}
	if p := r.parameterOf(leaf); p != nil {
		r.measure(gradient, p.as(series.WeightGradient))
	}
}

// noteWrite is called before an op changes a tensor in place.
func (r *recorder) noteWrite(target *core.Tensor) {
	if !target.Store.Owner.Parameter {
		return
	}
	if r.step.has(differentiated) || r.l.Tracing() {
		r.note(updated)
	}
	t := autograd.Root(target)
	if r.detail() < sampledWithWeights || r.update != nil && r.update.tensor.SharesWith(t) {
		return
	}
	r.EndUpdate()
	p := r.parameterOf(t)
	if p == nil || !measurable(t) {
		return
	}
	u := &update{parameter: p, tensor: t.Retain(), before: r.sourceOf(t), trace: r.traceID()}
	// A pending value loses its owner to the write, so a flush before the update's end would fuse it away.
	if old := u.before.value; old.Pending() && u.trace == 0 {
		r.recordAt(r.l.NewSite(Op), old.Device, func(c *core.Call) { u.before.value = c.FromValue(old).Unary(ir.Copy).Value() })
		u.before.value.HoldAsResult()
		u.isCopy = true
	}
	u.before.value.Keep()
	r.update = u
}

func (r *recorder) EndUpdate() {
	u := r.update
	if u == nil {
		return
	}
	r.update = nil
	defer u.release()
	before, now := u.before.value, u.tensor.Store.Value
	alike := before.Equal(now.Type) && before.Device == now.Device && before.Sharding.Equal(now.Sharding)
	isRecipe := func(v *deferfuse.Value) bool { return !v.Launched() && !v.Pending() }
	if r.step == nil || !alike || isRecipe(before) || isRecipe(now) || u.trace != r.traceID() {
		return
	}
	after := r.sourceOf(u.tensor)
	after.less = before
	r.record(after, u.tensor, u.as(series.Update))
}

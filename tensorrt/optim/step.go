package optim

// A compiled function replays the primitives of a step, and does not run its Go code. So the code that must run
// at every step is handed to the trace as functions, which each replay calls in order before it records anything:
// one that checks the settings and finds the rate, one for each number that varies, and one that counts the step.
// A choice between formulas is a guard instead, which is asked before any of those.
//
// A step is one transaction. If it fails, its writes are undone, and so are the counts.

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A Rule is what sets one optimiser's step apart from another's.
type Rule struct {
	// Check, if not nil, is called before each step, in a compiled function too. It may call [tensor.Fail].
	Check func()
	// Update changes one parameter in place. It runs inside [tensor.NoGrad] and a [tensor.Scope].
	// A compiled function calls it only while it is traced, so it reads settings through Vary and Guard.
	Update func(u Update)
	// Sparse, if not nil, reports whether Update can take a sparse gradient with the settings as they are.
	// Otherwise it is given a dense one, as it is with a master copy or with StateDTypes.
	Sparse func() bool
}

// Update is one parameter's part in a step.
type Update struct {
	// Param is the tensor to change in place: the parameter, or its Float32 master copy. Grad has the same dtype.
	Param, Grad *tensor.Tensor
	// Rows is nil unless the gradient is sparse. It then has an index for each row of Grad, as [tensor.Tensor.SparseGrad] gives them.
	Rows *tensor.Tensor

	base *Base
	slot *slot
	// ahead counts the parameter's earlier steps in the compiled function that is being traced.
	ahead int
	// widened has the copies in Param's dtype of the states that are stored in another.
	widened map[string]*tensor.Tensor
}

// Step is what a number that varies may depend on, besides the optimiser's fields.
type Step struct {
	// Rate is the learning rate, as the schedule has scaled it.
	Rate float64
	// Count is how many times the parameter has been updated, with this one. It starts at 1.
	Count int
}

// Vary returns an operand for the number that f gives. A compiled function calls f again at each step,
// so the number may change without a new trace.
//
// It is for arithmetic, comparisons, Lerp, Clamp, Minimum, Maximum, Where, Full, and ATen's addcmul and addcdiv.
// With any other op, such as Pow, it is a graph break; make it a tensor first, with [tensor.Full].
func (u Update) Vary(f func(s Step) float64) any {
	u.mustBeGiven("Vary")
	base, slot := u.base, u.slot
	return trace.VaryOne(func() float64 { return f(Step{Rate: base.stepRate, Count: slot.steps + 1}) })
}

// Guard returns what f says, for a choice between formulas. A compiled function asks f again before each
// call, and is traced again if the answer has changed. The argument of f is [Step.Count].
func (u Update) Guard(f func(count int) bool) bool {
	u.mustBeGiven("Guard")
	slot, ahead := u.slot, u.ahead
	return trace.Condition(func() bool { return f(slot.steps + 1) }, func() bool { return f(slot.steps + 1 + ahead) })
}

// State returns the parameter's tensor of a name that was declared to [NewBase]. Change it in place.
func (u Update) State(name string) *tensor.Tensor {
	u.mustBeGiven("State")
	i := slices.IndexFunc(u.base.declared, func(s State) bool { return s.Name == name })
	if i < 0 {
		tensor.Fail("State", "the optimiser has no state %q; declare it to NewBase", name)
	}
	state := u.slot.tensor(u.base.declared[i], u.Param)
	if state.DType() == u.Param.DType() {
		return handleOf(state)
	}
	if u.widened[name] == nil {
		u.widened[name] = state.Cast(u.Param.DType()).Keep()
	}
	return handleOf(u.widened[name])
}

// handleOf returns a new handle, since a cell releases the results of its calls.
func handleOf(t *tensor.Tensor) *tensor.Tensor { return (*tensor.Tensor)(handle(t).Share("State")) }

func (u Update) mustBeGiven(label string) {
	if u.slot == nil {
		tensor.Fail(label, "the update is a zero value; use the one that the rule is given")
	}
}

// Apply takes a step: it applies a rule to each parameter that has a gradient. The step is one launch, and happens
// whole or not at all. Under [tensor.Compile] it is traced once, whatever the rate and the schedule do.
func (b *Base) Apply(rule Rule) {
	parameters := b.checkedParameters("Step")
	if rule.Update == nil {
		tensor.Fail("Step", "the rule has no Update")
	}
	type outline struct {
		loads    int
		noMaster bool
		dtypes   string
	}
	b.checkStateDTypes()
	trace.Guard(func() outline {
		return outline{loads: b.loads, noMaster: b.NoMaster, dtypes: fmt.Sprint(b.StateDTypes)}
	})
	for i, p := range parameters {
		b.state[i].follow(p, b)
	}
	takesSparse := rule.Sparse != nil && trace.Condition(rule.Sparse, rule.Sparse)
	trace := trace.ID()
	dispatch.Step(func() {
		atEachStep(func() { b.begin(rule) })
		var updated []*slot
		tensor.NoGrad(func() {
			for i, p := range parameters {
				s := &b.state[i]
				tensor.Scope(func() {
					if rows, grad := gradientOf(p, takesSparse && !s.hasMaster && len(s.otherDTypes) == 0); grad != nil {
						rule.apply(Update{Param: p, Grad: grad, Rows: rows, base: b, slot: s, ahead: s.noteTraced(trace)})
						updated = append(updated, s)
					}
				})
			}
		})
		dispatch.EndUpdate()
		atEachStep(func() { b.count(updated) })
	})
}

// gradientOf returns nil for the rows of a dense gradient, and makes a sparse one dense unless it may stay so.
func gradientOf(p *tensor.Tensor, maySparse bool) (rows, grad *tensor.Tensor) {
	if maySparse {
		rows, grad = p.SparseGrad()
	}
	if rows == nil {
		grad = p.Grad()
	}
	return rows, grad
}

// atEachStep calls f now, and again at each replay of the function that is being compiled.
func atEachStep(f func()) {
	trace.Vary(func() []float64 {
		f()
		return nil
	})
}

// begin finds the step's rate, and checks the settings.
func (b *Base) begin(rule Rule) {
	b.stepRate = b.Rate()
	CheckSetting("the learning rate", b.stepRate, math.Inf(1))
	if rule.Check != nil {
		rule.Check()
	}
}

// count adds a step to the counts, until the step is undone.
func (b *Base) count(updated []*slot) {
	add := func(steps int) {
		b.steps += steps
		for _, s := range updated {
			s.steps += steps
		}
	}
	dispatch.OnUndo(func() { add(-1) })
	add(1)
}

// apply gives the rule the master copy in place of the parameter, if it has one.
func (r Rule) apply(u Update) {
	p, s := u.Param, u.slot
	if !s.hasMaster {
		r.updateWidened(u)
		return
	}
	// The parameter is its master copy, rounded. Wherever it is not, the copy is new, or
	// something else has changed the parameter, so the copy starts again from there.
	master := s.tensor(State{Name: masterName}, p)
	master.CopyInPlace(tensor.Where(master.Cast(p.DType()).Eq(p), master, p.Cast(s.dtype)))
	u.Param, u.Grad = master, u.Grad.Cast(s.dtype)
	r.updateWidened(u)
	p.CopyInPlace(master)
}

// updateWidened gives the rule tensors of one dtype. If states have dtypes of their own, those are copies, which it then stores.
func (r Rule) updateWidened(u Update) {
	p := u.Param
	u.Param = handleOf(p) // which the rule may free
	if len(u.slot.otherDTypes) == 0 {
		r.Update(u)
		return
	}
	refuseComplex("an optimiser with StateDTypes", p)
	wide := p.Cast(max(p.DType(), tensor.Float32)).Clone()
	u.Param, u.Grad, u.widened = handleOf(wide), u.Grad.Cast(wide.DType()), map[string]*tensor.Tensor{}
	defer func() {
		for _, state := range u.widened {
			state.Free()
		}
	}()
	r.Update(u)
	p.CopyInPlace(wide)
	for _, name := range slices.Sorted(maps.Keys(u.widened)) {
		u.slot.tensors[name].CopyInPlace(u.widened[name])
	}
}

func (b *Base) checkStateDTypes() {
	floats := []tensor.DType{tensor.BFloat16, tensor.Float16, tensor.Float32, tensor.Float64}
	for name, dtype := range b.StateDTypes {
		if !slices.ContainsFunc(b.declared, func(s State) bool { return s.Name == name }) {
			tensor.Fail("Step", "StateDTypes names %q, and the optimiser has no such state", name)
		}
		if !slices.Contains(floats, dtype) {
			tensor.Fail("Step", "a state's dtype must be one of %v, and StateDTypes gives %q %v", floats, name, dtype)
		}
	}
}

// CheckSetting is for [Rule.Check]. It fails unless a setting is at least 0 and below a limit.
func CheckSetting(name string, value, limit float64) {
	if !(value >= 0 && value < limit) {
		tensor.Fail("Step", "%s must be at least 0 and below %v, not %v", name, limit, value)
	}
}

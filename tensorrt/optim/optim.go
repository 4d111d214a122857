// Package optim updates parameters from their gradients, by PyTorch's formulas.
//
// An optimiser's fields may be changed between steps, and no change of a rate
// compiles anything. Parameters that need other settings get another optimiser.
//
// Most updates are too small to change a 16-bit number. So an optimiser updates a Float32
// master copy of each BFloat16 or Float16 parameter, and rounds that into the parameter.
package optim

import (
	"maps"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Optimizer is what [SGD] and [Adam] have in common.
type Optimizer interface {
	// Step updates each parameter that has a gradient. It happens whole or not at all.
	Step()
	// ZeroGrad drops the parameters' gradients.
	ZeroGrad()
	// Rate returns the learning rate of the next step.
	Rate() float64
	// StateDict returns what a run needs to go on exactly, but for the parameters and the fields.
	StateDict() map[string]*tensor.Tensor
	// LoadStateDict undoes StateDict. If a name or a shape differs, it changes nothing.
	LoadStateDict(state map[string]*tensor.Tensor) error
}

// core is an optimiser's parameters and its memory of them.
type core struct {
	// parameters is a function so that reports name its tensors after the model, not the optimiser.
	parameters func() []*tensor.Tensor
	state      []slot
	// loads counts the times that the state has been replaced.
	steps, loads int
}

// A slot is what is remembered of one parameter, once it has had a gradient.
type slot struct {
	steps   int
	tensors map[string]*tensor.Tensor `nn:""`
}

func newCore(label string, parameters []*tensor.Tensor) core {
	if len(parameters) == 0 {
		dispatch.Fail(label, "there are no parameters; nn.Parameters finds a model's")
	}
	dispatch.BreakGraph("it makes an optimiser")
	var own []*tensor.Tensor
	seen := map[any]bool{}
	for i, p := range parameters {
		info, id := (*dispatch.Handle)(p).Info(label), (*dispatch.Handle)(p).Leaf()
		if id == nil {
			dispatch.Fail(label, "parameter %d, %v, collects no gradient; it must come from RequireGrad", i, info.Type)
		}
		if !seen[id] {
			own, seen[id] = append(own, p.Keep()), true
			(*dispatch.Handle)(own[len(own)-1]).Optimised()
		}
	}
	return core{parameters: func() []*tensor.Tensor { return own }, state: make([]slot, len(own))}
}

func (c *core) all(label string) []*tensor.Tensor {
	if c.parameters == nil {
		dispatch.Fail(label, "the optimiser is a zero value; make one with NewSGD, NewAdam or NewAdamW")
	}
	return c.parameters()
}

// ZeroGrad drops the parameters' gradients.
func (c *core) ZeroGrad() {
	for _, p := range c.all("ZeroGrad") {
		p.ZeroGrad()
	}
}

func (c *core) rate(base float64, schedule Schedule) float64 {
	dispatch.BreakGraph("it asks for an optimiser's rate") // which does nothing during a step
	if schedule == nil {
		return base
	}
	return base * schedule(c.steps)
}

// A rule is what sets one optimiser's step apart from another's. A compiled function calls begin
// and numbers at each step, and update only while it is traced.
type rule struct {
	// begin checks the optimiser's fields, before the step is counted.
	begin func()
	// numbers gives the operands of update for a parameter that has had so many steps.
	numbers func(steps int) []float64
	// update changes a parameter in place. What it makes is freed.
	update func(p, grad *tensor.Tensor, s *slot, numbers []any)
	// noMaster has update work on a 16-bit parameter itself.
	noMaster bool
}

// step applies a rule to each parameter that has a gradient, whole or not at all.
func (c *core) step(r rule) {
	parameters := c.all("Step")
	dispatch.Guard(func() int { return c.loads })
	dispatch.Step(func() {
		dispatch.Vary(func() []float64 {
			r.begin()
			c.keepCounts()
			c.steps++
			return nil
		})
		for i, p := range parameters {
			tensor.Scope(func() {
				tensor.NoGrad(func() { r.apply(p, &c.state[i]) })
			})
		}
	})
}

// keepCounts has the counts of steps put back if the step is undone.
func (c *core) keepCounts() {
	steps, state := c.steps, slices.Clone(c.state)
	dispatch.OnUndo(func() {
		c.steps = steps
		for i, s := range state {
			c.state[i].steps = s.steps
		}
	})
}

func (r rule) apply(p *tensor.Tensor, s *slot) {
	grad := p.Grad()
	if grad == nil {
		return
	}
	numbers := dispatch.Vary(func() []float64 {
		s.steps++
		return r.numbers(s.steps)
	})
	dtype := stateDType(p, r.noMaster)
	if dtype == p.DType() {
		r.update(p, grad, s, numbers)
		return
	}
	// The parameter is its master copy, rounded. Wherever it is not, the copy is new, or
	// something else has changed the parameter, so the copy starts again from there.
	master := s.tensor(masterName, p, dtype)
	master.CopyInPlace(tensor.Where(master.Cast(p.DType()).Eq(p), master, p.Cast(dtype)))
	r.update(master, grad.Cast(dtype), s, numbers)
	p.CopyInPlace(master)
}

// masterName is the name of a 16-bit parameter's Float32 copy in a state dict.
const masterName = "master"

// stateDType is the dtype in which a parameter is updated, and its running means are kept.
func stateDType(p *tensor.Tensor, noMaster bool) tensor.DType {
	dtype := p.DType()
	if !noMaster && (dtype == tensor.BFloat16 || dtype == tensor.Float16) {
		return tensor.Float32
	}
	return dtype
}

// tensor returns one of the slot's, which starts as zeros in a parameter's shape.
func (s *slot) tensor(name string, like *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	if s.tensors[name] == nil {
		if s.tensors == nil {
			s.tensors = map[string]*tensor.Tensor{}
		}
		dispatch.Untraced(func() { s.tensors[name] = call("zeros_like", like, tensor.Kw{"dtype": dtype}).Keep() })
	}
	return s.tensors[name]
}

func call(name string, args ...any) *tensor.Tensor { return tensor.Call(name, args...)[0] }

// mustBeWithin fails unless a setting is at least 0 and below a limit.
func mustBeWithin(limit float64, settings map[string]float64) {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if x := settings[name]; !(x >= 0 && x < limit) {
			dispatch.Fail("Step", "%s must be at least 0 and below %v, not %v", name, limit, x)
		}
	}
}

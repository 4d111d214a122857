// Package optim updates parameters from their gradients, by PyTorch's formulas.
//
// An optimiser's fields may be changed between steps, and no change of a rate
// compiles anything. Parameters that need other settings get another optimiser.
//
// Most updates are too small to change a 16-bit number. So an optimiser updates a Float32
// master copy of each BFloat16 or Float16 parameter, and rounds that into the parameter.
//
// [SGD] and [Adam] are written with public names alone, so they are examples of how to write an
// optimiser: a struct that embeds [Base], and whose Step calls [Base.Apply].
package optim

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Optimizer is what all optimisers have in common. [Base] gives all of it but Step.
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

// Base is the part that every optimiser has: its parameters, its rate, and its state for each parameter.
type Base struct {
	// LR is the learning rate, which Schedule scales unless it is nil.
	LR       float64
	Schedule Schedule
	// NoMaster updates 16-bit parameters in their own dtype, with no Float32 copy. That takes
	// less memory, and loses each update that is below half of a parameter's last place.
	NoMaster bool
	// StateDTypes stores some states, by name, in other dtypes than the rest, such as Adam's "exp_avg" in BFloat16.
	// A step computes in Float32 or wider, and rounds those as it stores them.
	StateDTypes map[string]tensor.DType

	// parameters is a function so that reports name its tensors after the model, not the optimiser.
	// Its tag lets them name after the optimiser those that no model holds any more.
	parameters func() []*tensor.Tensor `walk:"borrowed"`
	declared   []State
	// state has a slot for each parameter.
	state []slot
	// loads counts the times that the state has been replaced.
	steps, loads int
	// stepRate is the learning rate of the step that is being taken.
	stepRate float64
}

// State declares a tensor that an optimiser keeps for each parameter, such as a running mean.
// It is made when [Update.State] first asks for it, with the dtype and the device of [Update.Param].
type State struct {
	// Name is what Update.State and the state dict call it.
	Name string
	// Shape, if not nil, gives its shape from the parameter's. Otherwise they are the same.
	Shape func(parameter []int) []int
	// Reduces, in place of Shape, lists the parameter's dimensions along which the state has a size of 1.
	// On a mesh its other dimensions are sharded as the parameter's are. One that the parameter lacks is ignored.
	Reduces []int
	// Fill is its first value.
	Fill float64
	// Optional is set if only some settings use it, so that a saved state may lack it.
	Optional bool
}

// NewBase returns the base of an optimiser that keeps some states. Errors give the label as the constructor's name.
func NewBase(label string, parameters []*tensor.Tensor, rate float64, states ...State) Base {
	if len(parameters) == 0 {
		tensor.Fail(label, "there are no parameters; nn.Parameters finds a model's")
	}
	taken := []string{"", stepName, masterName}
	for _, s := range states {
		if slices.Contains(taken, s.Name) {
			tensor.Fail(label, "a state needs a name of its own, and cannot be called %q", s.Name)
		}
		taken = append(taken, s.Name)
	}
	trace.BreakGraph("it makes an optimiser")
	own := keepParameters(label, parameters)
	return Base{LR: rate, parameters: func() []*tensor.Tensor { return own }, declared: slices.Clone(states), state: make([]slot, len(own))}
}

// keepParameters returns a handle of the optimiser's own to each distinct parameter.
func keepParameters(label string, parameters []*tensor.Tensor) (own []*tensor.Tensor) {
	seen := map[any]bool{}
	for i, p := range parameters {
		info, id := handle(p).Type(label), handle(p).Parameter()
		if id == nil {
			tensor.Fail(label, "parameter %d, %v, collects no gradient; it must come from RequireGrad", i, info)
		}
		if seen[id] {
			continue
		}
		seen[id] = true
		handle(p).MarkOptimised()
		kept := p.Keep()
		inspect.Optimised(handle(kept))
		own = append(own, kept)
	}
	return own
}

func handle(t *tensor.Tensor) *dispatch.Handle { return (*dispatch.Handle)(t) }

func (b *Base) checkedParameters(label string) []*tensor.Tensor {
	if b.parameters == nil {
		tensor.Fail(label, "the optimiser is a zero value; make one with NewSGD, NewAdam or NewAdamW, or its Base with NewBase")
	}
	return b.parameters()
}

// ZeroGrad drops the parameters' gradients.
func (b *Base) ZeroGrad() {
	for _, p := range b.checkedParameters("ZeroGrad") {
		p.ZeroGrad()
	}
}

// Rate returns the learning rate of the next step.
func (b *Base) Rate() float64 {
	trace.BreakGraph("it asks for an optimiser's rate") // which does nothing in code that each replay runs again
	if b.Schedule == nil {
		return b.LR
	}
	return b.LR * b.Schedule(b.steps)
}

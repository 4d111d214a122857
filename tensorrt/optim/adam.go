package optim

import (
	"math"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Adam scales each element's step by running means of its gradient and of that one's square.
// LR, Schedule and NoMaster are fields of its [Base].
type Adam struct {
	Base
	// Beta1 and Beta2 are how much of each running mean is kept at a step.
	Beta1, Beta2 float64
	// Eps is added to the divisor.
	Eps float64
	// WeightDecay adds that much of each parameter to its gradient. If it is Decoupled,
	// it shrinks the parameter instead, by that times the learning rate.
	WeightDecay float64
	Decoupled   bool
}

// NewAdam returns Adam with PyTorch's defaults: betas of 0.9 and 0.999, and no weight decay.
func NewAdam(parameters []*tensor.Tensor, rate float64) *Adam {
	return newAdam("NewAdam", parameters, rate)
}

// NewAdamW returns Adam with a decoupled weight decay of 0.01.
func NewAdamW(parameters []*tensor.Tensor, rate float64) *Adam {
	o := newAdam("NewAdamW", parameters, rate)
	o.WeightDecay, o.Decoupled = 0.01, true
	return o
}

func newAdam(label string, parameters []*tensor.Tensor, rate float64) *Adam {
	base := NewBase(label, parameters, rate, State{Name: "exp_avg"}, State{Name: "exp_avg_sq"})
	return &Adam{Base: base, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8}
}

// Step updates each parameter that has a gradient. It happens whole or not at all.
func (o *Adam) Step() { o.Apply(Rule{Check: o.check, Update: o.update}) }

func (o *Adam) check() {
	CheckSetting("Eps", o.Eps, math.Inf(1))
	CheckSetting("WeightDecay", o.WeightDecay, math.Inf(1))
	CheckSetting("Beta1", o.Beta1, 1)
	CheckSetting("Beta2", o.Beta2, 1)
}

func (o *Adam) update(u Update) {
	p, grad, mean, squares := u.Param, u.Grad, u.State("exp_avg"), u.State("exp_avg_sq")
	if dtype := p.DType(); dtype == tensor.Complex64 || dtype == tensor.Complex128 {
		p, grad, mean, squares = asReal(p), asReal(grad), asReal(mean), asReal(squares)
	}

	switch {
	case u.Guard(func(int) bool { return o.WeightDecay == 0 }):
	case u.Guard(func(int) bool { return o.Decoupled }):
		p.MulInPlace(u.Vary(func(s Step) float64 { return 1 - s.Rate*o.WeightDecay }))
	default:
		decay := u.Vary(func(Step) float64 { return o.WeightDecay })
		grad = tensor.Call("add.Tensor", grad, p, tensor.Kw{"alpha": decay})[0]
	}

	tensor.Call("lerp_.Scalar", mean, grad, u.Vary(func(Step) float64 { return 1 - o.Beta1 }))
	squares.MulInPlace(u.Vary(func(Step) float64 { return o.Beta2 }))
	tensor.Call("addcmul_", squares, grad, grad, tensor.Kw{"value": u.Vary(func(Step) float64 { return 1 - o.Beta2 })})

	// Both means start at zero, so each is divided by the weight that the gradients have in it so far.
	correction := u.Vary(func(s Step) float64 { return math.Sqrt(1 - math.Pow(o.Beta2, float64(s.Count))) })
	eps := u.Vary(func(Step) float64 { return o.Eps })
	descent := u.Vary(func(s Step) float64 { return -s.Rate / (1 - math.Pow(o.Beta1, float64(s.Count))) })
	tensor.Call("addcdiv_", p, mean, squares.Sqrt().Div(correction).Add(eps), tensor.Kw{"value": descent})
}

// asReal returns a view of a complex tensor in which the real and the imaginary parts are elements.
func asReal(t *tensor.Tensor) *tensor.Tensor { return tensor.Call("view_as_real", t)[0] }

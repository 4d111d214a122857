package optim

import (
	"math"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Adam scales each element's step by running means of its gradient and of that one's square.
type Adam struct {
	// LR is the learning rate, which Schedule scales unless it is nil.
	LR       float64
	Schedule Schedule
	// Beta1 and Beta2 are how much of each running mean is kept at a step.
	Beta1, Beta2 float64
	// Eps is added to the divisor.
	Eps float64
	// WeightDecay adds that much of each parameter to its gradient. If it is Decoupled,
	// it shrinks the parameter instead, by that times the learning rate.
	WeightDecay float64
	Decoupled   bool
	// NoMaster updates 16-bit parameters in their own dtype, with no Float32 copy. That takes
	// less memory, and loses each update that is below half of a parameter's last place.
	NoMaster bool
	core
}

// NewAdam returns Adam with PyTorch's defaults: betas of 0.9 and 0.999, and no weight decay.
func NewAdam(parameters []*tensor.Tensor, rate float64) *Adam {
	return &Adam{LR: rate, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, core: newCore("NewAdam", parameters)}
}

// NewAdamW returns Adam with a decoupled weight decay of 0.01.
func NewAdamW(parameters []*tensor.Tensor, rate float64) *Adam {
	return &Adam{LR: rate, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, WeightDecay: 0.01, Decoupled: true, core: newCore("NewAdamW", parameters)}
}

// Rate returns the learning rate of the next step.
func (o *Adam) Rate() float64 { return o.rate(o.LR, o.Schedule) }

// Step updates each parameter that has a gradient. It happens whole or not at all.
func (o *Adam) Step() {
	dispatch.Guard(func() [3]bool { return [3]bool{o.WeightDecay != 0, o.Decoupled, o.NoMaster} })
	var rate float64
	o.step(rule{
		begin: func() {
			rate = o.Rate()
			mustBeWithin(math.Inf(1), map[string]float64{"the learning rate": rate, "Eps": o.Eps, "WeightDecay": o.WeightDecay})
			mustBeWithin(1, map[string]float64{"Beta1": o.Beta1, "Beta2": o.Beta2})
		},
		numbers: func(steps int) []float64 {
			decay, n := o.WeightDecay, float64(steps)
			if o.Decoupled {
				decay = 1 - rate*decay
			}
			return []float64{decay, 1 - o.Beta1, o.Beta2, 1 - o.Beta2, math.Sqrt(1 - math.Pow(o.Beta2, n)), o.Eps, -rate / (1 - math.Pow(o.Beta1, n))}
		},
		update:   o.update,
		noMaster: o.NoMaster,
	})
}

func (o *Adam) update(p, grad *tensor.Tensor, s *slot, n []any) {
	decay, toMean, ofSquares, toSquares, correction, eps, descent := n[0], n[1], n[2], n[3], n[4], n[5], n[6]
	dtype := p.DType()
	mean, squares := s.tensor("exp_avg", p, dtype), s.tensor("exp_avg_sq", p, dtype)
	if dtype == tensor.Complex64 || dtype == tensor.Complex128 {
		p, grad, mean, squares = call("view_as_real", p), call("view_as_real", grad), call("view_as_real", mean), call("view_as_real", squares)
	}
	if o.WeightDecay != 0 && o.Decoupled {
		p.MulInPlace(decay)
	} else if o.WeightDecay != 0 {
		grad = call("add.Tensor", grad, p, tensor.Kw{"alpha": decay})
	}
	if kept := mean.DType(); kept != grad.DType() { // as it is if NoMaster has changed since the first step
		grad = grad.Cast(kept)
	}
	call("lerp_.Scalar", mean, grad, toMean)
	call("addcmul_", squares.MulInPlace(ofSquares), grad, grad, tensor.Kw{"value": toSquares})
	divisor := squares.Sqrt().Div(correction).Add(eps)
	call("addcdiv_", p, mean, divisor, tensor.Kw{"value": descent})
}

// LoadStateDict undoes StateDict. If a name or a shape differs, it changes nothing.
func (o *Adam) LoadStateDict(state map[string]*tensor.Tensor) error {
	return o.load(state, o.NoMaster, "exp_avg", "exp_avg_sq")
}

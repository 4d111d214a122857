package optim

import (
	"math"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// SGD is stochastic gradient descent.
type SGD struct {
	// LR is the learning rate, which Schedule scales unless it is nil.
	LR       float64
	Schedule Schedule
	// Momentum is the share of the last update that is carried into the next.
	Momentum float64
	Nesterov bool
	// WeightDecay adds that much of each parameter to its gradient.
	WeightDecay float64
	// NoMaster updates 16-bit parameters in their own dtype, with no Float32 copy. That takes
	// less memory, and loses each update that is below half of a parameter's last place.
	NoMaster bool
	core
}

// NewSGD returns plain gradient descent at a learning rate.
func NewSGD(parameters []*tensor.Tensor, rate float64) *SGD {
	return &SGD{LR: rate, core: newCore("NewSGD", parameters)}
}

// Rate returns the learning rate of the next step.
func (o *SGD) Rate() float64 { return o.rate(o.LR, o.Schedule) }

// Step updates each parameter that has a gradient. It happens whole or not at all.
func (o *SGD) Step() {
	dispatch.Guard(func() [4]bool { return [4]bool{o.WeightDecay != 0, o.Momentum != 0, o.Nesterov, o.NoMaster} })
	var rate float64
	o.step(rule{
		begin: func() {
			rate = o.Rate()
			mustBeWithin(math.Inf(1), map[string]float64{"the learning rate": rate, "Momentum": o.Momentum, "WeightDecay": o.WeightDecay})
		},
		numbers:  func(int) []float64 { return []float64{o.WeightDecay, o.Momentum, -rate} },
		update:   o.update,
		noMaster: o.NoMaster,
	})
}

const momentumName = "momentum_buffer"

func (o *SGD) update(p, grad *tensor.Tensor, s *slot, numbers []any) {
	decay, momentum, descent := numbers[0], numbers[1], numbers[2]
	if o.WeightDecay != 0 {
		grad = call("add.Tensor", grad, p, tensor.Kw{"alpha": decay})
	}
	if o.Momentum != 0 {
		velocity := s.tensor(momentumName, p, p.DType()).MulInPlace(momentum).AddInPlace(grad)
		if o.Nesterov {
			velocity = call("add.Tensor", grad, velocity, tensor.Kw{"alpha": momentum})
		}
		grad = velocity
	}
	call("add_.Tensor", p, grad, tensor.Kw{"alpha": descent})
}

// LoadStateDict undoes StateDict. If a name or a shape differs, it changes nothing.
func (o *SGD) LoadStateDict(state map[string]*tensor.Tensor) error {
	return o.load(state, o.NoMaster, momentumName)
}

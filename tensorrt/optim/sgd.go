package optim

import (
	"math"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// SGD is stochastic gradient descent. LR, Schedule and NoMaster are fields of its [Base].
type SGD struct {
	Base
	// Momentum is the share of the last update that is carried into the next.
	Momentum float64
	Nesterov bool
	// WeightDecay adds that much of each parameter to its gradient.
	WeightDecay float64
}

// NewSGD returns plain gradient descent at a learning rate.
func NewSGD(parameters []*tensor.Tensor, rate float64) *SGD {
	return &SGD{Base: NewBase("NewSGD", parameters, rate, State{Name: "momentum_buffer", Optional: true})}
}

// Step updates each parameter that has a gradient. It happens whole or not at all.
func (o *SGD) Step() { o.Apply(Rule{Check: o.check, Update: o.update, Sparse: o.skipsUnreadRows}) }

// skipsUnreadRows reports whether a row whose gradient is zero stays as it is.
func (o *SGD) skipsUnreadRows() bool { return o.Momentum == 0 && o.WeightDecay == 0 }

func (o *SGD) check() {
	CheckSetting("Momentum", o.Momentum, math.Inf(1))
	CheckSetting("WeightDecay", o.WeightDecay, math.Inf(1))
}

func (o *SGD) update(u Update) {
	direction := u.Grad
	if u.Guard(func(int) bool { return o.WeightDecay != 0 }) {
		decay := u.Vary(func(Step) float64 { return o.WeightDecay })
		direction = tensor.Call("add.Tensor", direction, u.Param, tensor.Kw{"alpha": decay})[0]
	}
	if u.Guard(func(int) bool { return o.Momentum != 0 }) {
		momentum := u.Vary(func(Step) float64 { return o.Momentum })
		velocity := u.State("momentum_buffer").MulInPlace(momentum).AddInPlace(direction)
		if u.Guard(func(int) bool { return o.Nesterov }) {
			direction = tensor.Call("add.Tensor", direction, velocity, tensor.Kw{"alpha": momentum})[0]
		} else {
			direction = velocity
		}
	}
	descent := u.Vary(func(s Step) float64 { return -s.Rate })
	if u.Rows != nil {
		tensor.Call("index_add_", u.Param, 0, u.Rows, direction.Mul(descent))
		return
	}
	tensor.Call("add_.Tensor", u.Param, direction, tensor.Kw{"alpha": descent})
}

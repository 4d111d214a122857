package optim

import (
	"math"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Adagrad divides each element's step by the root of the sum of its squared gradients. Without weight decay it
// changes only the rows that a sparse gradient has. LR, Schedule and NoMaster are fields of its [Base].
type Adagrad struct {
	Base
	// Eps is added to the divisor.
	Eps float64
	// WeightDecay adds that much of each parameter to its gradient.
	WeightDecay float64

	rowWise bool
}

// NewAdagrad returns Adagrad with PyTorch's defaults.
func NewAdagrad(parameters []*tensor.Tensor, rate float64) *Adagrad {
	return &Adagrad{Base: NewBase("NewAdagrad", parameters, rate, State{Name: "sum"}), Eps: 1e-10}
}

// NewRowWiseAdagrad returns TorchRec's Adagrad for embedding tables. It keeps one sum for each row, of the mean of the row's squares.
func NewRowWiseAdagrad(parameters []*tensor.Tensor, rate float64) *Adagrad {
	sums := State{Name: "sum", Reduces: []int{-1}}
	return &Adagrad{Base: NewBase("NewRowWiseAdagrad", parameters, rate, sums), Eps: 1e-10, rowWise: true}
}

// Step updates each parameter that has a gradient. It happens whole or not at all.
func (o *Adagrad) Step() {
	o.Apply(Rule{Check: o.check, Update: o.update, Sparse: func() bool { return o.WeightDecay == 0 }})
}

func (o *Adagrad) check() {
	CheckSetting("Eps", o.Eps, math.Inf(1))
	CheckSetting("WeightDecay", o.WeightDecay, math.Inf(1))
}

func (o *Adagrad) update(u Update) {
	refuseComplex("Adagrad", u.Param)
	grad, sums := u.Grad, u.State("sum")
	if u.Guard(func(int) bool { return o.WeightDecay != 0 }) {
		grad = grad.Add(u.Param.Mul(u.Vary(func(Step) float64 { return o.WeightDecay })))
	}
	squares := grad.Mul(grad)
	if o.rowWise && len(grad.Shape()) > 0 {
		squares = squares.Mean(-1).Unsqueeze(-1)
	}
	eps := u.Vary(func(Step) float64 { return o.Eps })
	descent := u.Vary(func(s Step) float64 { return -s.Rate })
	if u.Rows == nil {
		sums.AddInPlace(squares)
		u.Param.AddInPlace(grad.Div(sums.Sqrt().Add(eps)).Mul(descent))
		return
	}
	tensor.Call("index_add_", sums, 0, u.Rows, squares)
	divisors := sums.IndexSelect(0, u.Rows).Sqrt().Add(eps)
	tensor.Call("index_add_", u.Param, 0, u.Rows, grad.Div(divisors).Mul(descent))
}

func refuseComplex(optimiser string, p *tensor.Tensor) {
	if dtype := p.DType(); dtype == tensor.Complex64 || dtype == tensor.Complex128 {
		tensor.Fail("Step", "%s takes real parameters, and one is %s", optimiser, p.Type())
	}
}

package optim

import (
	"cmp"
	"math"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Adafactor (Shazeer and Stern, 2018) scales steps as Adam does, with far less state. For a matrix it keeps a running
// mean of the squared gradient for each row and each column, and estimates each element's from those.
// LR is the largest step as a share of the parameter's own size. LR, Schedule and NoMaster are fields of its [Base].
type Adafactor struct {
	Base
	// Beta2Decay is at most 0. Step n has a weight of n to that power in the running means.
	Beta2Decay float64
	// Eps1 is the least divisor. If it is 0, the machine epsilon of the parameter's dtype is used.
	Eps1 float64
	// Eps2 is the least size that a parameter is taken to have.
	Eps2 float64
	// D is the most that an update's root mean square may be, before the learning rate scales it. It is at least 1.
	D float64
	// WeightDecay shrinks each parameter by that times the learning rate.
	WeightDecay float64
}

// NewAdafactor returns Adafactor with PyTorch's defaults, of which the usual rate is 0.01.
func NewAdafactor(parameters []*tensor.Tensor, rate float64) *Adafactor {
	base := NewBase("NewAdafactor", parameters, rate,
		State{Name: "row_var", Reduces: []int{-1}, Optional: true},
		State{Name: "col_var", Reduces: []int{-2}, Optional: true},
		State{Name: "variance", Optional: true})
	return &Adafactor{Base: base, Beta2Decay: -0.8, Eps2: 1e-3, D: 1}
}

// Step updates each parameter that has a gradient. It happens whole or not at all.
func (o *Adafactor) Step() { o.Apply(Rule{Check: o.check, Update: o.update}) }

func (o *Adafactor) check() {
	CheckSetting("Eps1", o.Eps1, math.Inf(1))
	CheckSetting("Eps2", o.Eps2, math.Inf(1))
	CheckSetting("WeightDecay", o.WeightDecay, math.Inf(1))
	if !(o.Beta2Decay <= 0) {
		tensor.Fail("Step", "Beta2Decay must be at most 0, not %v", o.Beta2Decay)
	}
	if !(o.D >= 1) {
		tensor.Fail("Step", "D must be at least 1, not %v", o.D)
	}
}

var machineEpsilon = map[tensor.DType]float64{
	tensor.BFloat16: 0x1p-7, tensor.Float16: 0x1p-10, tensor.Float32: 0x1p-23, tensor.Float64: 0x1p-52,
}

func (o *Adafactor) update(u Update) {
	p := u.Param
	refuseComplex("Adafactor", p)
	epsilon := machineEpsilon[p.DType()]
	floor := u.Vary(func(Step) float64 { return cmp.Or(o.Eps1, epsilon) })
	direction := u.Grad.Div(o.estimateSquares(u, floor).Sqrt().Maximum(floor))

	size := rootMeanSquare(p).Maximum(u.Vary(func(Step) float64 { return o.Eps2 }))
	excess := rootMeanSquare(direction).Div(u.Vary(func(Step) float64 { return o.D })).Maximum(1)
	rate := u.Vary(func(s Step) float64 { return min(s.Rate, 1/math.Sqrt(float64(s.Count))) })
	step := direction.Mul(size.Mul(rate).Div(excess))

	if u.Guard(func(int) bool { return o.WeightDecay != 0 }) {
		p.MulInPlace(u.Vary(func(s Step) float64 { return 1 - s.Rate*o.WeightDecay }))
	}
	p.SubInPlace(step)
}

// estimateSquares moves the running means, and returns the one that they give for each element.
func (o *Adafactor) estimateSquares(u Update, floor any) *tensor.Tensor {
	weight := u.Vary(func(s Step) float64 { return math.Pow(float64(s.Count), o.Beta2Decay) })
	follow := func(state string, now *tensor.Tensor) *tensor.Tensor {
		return tensor.Call("lerp_.Scalar", u.State(state), now, weight)[0]
	}
	squares := u.Grad.Mul(u.Grad)
	if len(squares.Shape()) < 2 {
		return follow("variance", squares)
	}
	rows, columns := follow("row_var", squares.Mean(-1).Unsqueeze(-1)), follow("col_var", squares.Mean(-2).Unsqueeze(-2))
	return rows.Mul(columns).Div(rows.Mean(-2).Unsqueeze(-2).Maximum(floor))
}

// rootMeanSquare is computed in Float32 or wider, where the squares of 16-bit numbers do not vanish.
func rootMeanSquare(t *tensor.Tensor) *tensor.Tensor {
	wide := t.Cast(max(t.DType(), tensor.Float32))
	return wide.Mul(wide).Mean().Sqrt()
}

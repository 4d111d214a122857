package nn

import (
	"slices"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Experts is a stack of gated MLPs, of which each token goes through a few. Its tensors have the names
// and the shapes that they have in transformers.
type Experts struct {
	// GateUp is [experts, 2 × hidden, size].
	GateUp *tensor.Tensor `nn:"gate_up_proj"`
	// GateUpBias is [experts, 2 × hidden], or nil.
	GateUpBias *tensor.Tensor `nn:"gate_up_proj_bias"`
	// Down is [experts, size, hidden].
	Down *tensor.Tensor `nn:"down_proj"`
	// DownBias is [experts, size], or nil.
	DownBias *tensor.Tensor `nn:"down_proj_bias"`
	// Transposed says that each matrix is [in, out], as in gpt-oss, and not [out, in].
	Transposed bool
	// Gate takes [..., 2 × hidden] to [..., hidden], row by row. Nil means a [GLU] with [SiLU].
	Gate Module `nn:"act_fn"`
	// Capacity matters only if the experts are shared out on a mesh: see [tensor.RouteWithin]. With 0 there is room for any choices.
	Capacity float64
	// Each of these is nil, or an adapter with matrices for each expert.
	GateUpLoRA *LoRA `nn:"gate_up_proj"`
	DownLoRA   *LoRA `nn:"down_proj"`
}

// NewExperts returns so many experts without biases. Each starts as two [Linear] layers would.
func NewExperts(count, size, hidden int) *Experts {
	checkSizes("NewExperts", size, hidden)
	if count < 1 {
		tensor.Fail("NewExperts", "there must be at least one expert, not %d", count)
	}
	return &Experts{
		GateUp: NewParameter(FanInUniform(size), count, 2*hidden, size),
		Down:   NewParameter(FanInUniform(hidden), count, size, hidden),
	}
}

// Mix gives each token of [..., size] to the experts that it chose, and returns the weighted sum of their results.
// Chosen is integers of [..., k], and weights is floats of the same shape. Only the chosen experts compute.
func (e *Experts) Mix(x, chosen, weights *tensor.Tensor) *tensor.Tensor {
	mix := func(x *tensor.Tensor) *tensor.Tensor {
		e.check(x, chosen, weights)
		routing := tensor.RouteWithin(chosen, e.GateUp, e.Capacity)
		linear := func(matrices, bias *tensor.Tensor, lora *LoRA) func(*tensor.Tensor) *tensor.Tensor {
			return func(rows *tensor.Tensor) *tensor.Tensor {
				if e.Transposed {
					return lora.adaptRouted(routing, rows, routing.Linear(rows, matrices, bias))
				}
				return lora.adaptRouted(routing, rows, routing.Linear(rows, matrices.Transpose(1, 2), bias))
			}
		}
		gate := e.Gate
		if gate == nil {
			gate = GLU{Activation: SiLU{}}
		}
		combine := func(rows *tensor.Tensor) *tensor.Tensor { return routing.Combine(rows, weights).Cast(x.DType()) }
		up, down := linear(e.GateUp, e.GateUpBias, e.GateUpLoRA), linear(e.Down, e.DownBias, e.DownLoRA)
		return tensor.Pipe(x, routing.Dispatch, up, Named("mlp-in"), gate.Forward, down, combine)
	}
	return Run(e, x, func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, mix) })
}

func (e *Experts) checkStacks() {
	if e.GateUp == nil || e.Down == nil || len(e.GateUp.Shape()) != 3 || len(e.Down.Shape()) != 3 {
		tensor.Fail("Experts", "GateUp and Down must each be a stack of matrices, of 3 dimensions")
	}
}

func (e *Experts) check(x, chosen, weights *tensor.Tensor) {
	e.checkStacks()
	if x == nil || chosen == nil || weights == nil {
		tensor.Fail("Experts", "the tokens, their choices or their weights are nil")
	}
	in, choices := x.Shape(), chosen.Shape()
	if len(in) == 0 || len(in) != len(choices) || !slices.Equal(in[:len(in)-1], choices[:len(in)-1]) || !slices.Equal(choices, weights.Shape()) {
		tensor.Fail("Experts", "tokens [..., size] need choices and weights of [..., k], and these are %s, %s and %s", x.Type(), chosen.Type(), weights.Type())
	}
}

// Forward returns the mean of every expert's result. A router calls [Experts.Mix] instead.
func (e *Experts) Forward(x *tensor.Tensor) *tensor.Tensor {
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
		GuardFields(e)
		e.checkStacks()
		count, shape := e.GateUp.Size(0), x.Shape()
		shape = append(shape[:max(len(shape)-1, 0)], count)
		weights := tensor.CallAs("Experts", "new_full", x, shape, 1/float64(count))[0]
		return e.Mix(x, tensor.Arange(count).To(x.Device()).Expand(shape...), weights)
	})
}

// GLU is a gated linear unit. With [SiLU] it is SwiGLU.
type GLU struct{ Activation Module }

// Forward multiplies the activation of the first half of the last dimension by the second half.
func (g GLU) Forward(x *tensor.Tensor) *tensor.Tensor {
	if g.Activation == nil {
		tensor.Fail("GLU", "its Activation is nil")
	}
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
		half := halfOfLast("GLU", x)
		if _, isSiLU := g.Activation.(SiLU); isSiLU {
			return x.SwiGLU()
		}
		halves := x.Split(-1, half, half)
		return g.Activation.Forward(halves[0]).Mul(halves[1])
	})
}

func halfOfLast(label string, x *tensor.Tensor) int {
	if x.Size(-1)%2 != 0 {
		tensor.Fail(label, "the last size must be even, and the input is %s", x.Type())
	}
	return x.Size(-1) / 2
}

// ClampedSwiGLU is gpt-oss's gate. Along the last dimension a gate and its linear term alternate.
type ClampedSwiGLU struct {
	// Alpha scales the sigmoid's argument.
	Alpha float64
	// Limit bounds the gate from above, and the linear term on both sides.
	Limit float64
}

// Forward returns (linear + 1) × gate × sigmoid(Alpha × gate).
func (g ClampedSwiGLU) Forward(x *tensor.Tensor) *tensor.Tensor {
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
		pairs := tensor.CallAs("ClampedSwiGLU", "unflatten.int", x, -1, []int{halfOfLast("ClampedSwiGLU", x), 2})[0].Unbind(-1)
		gate, linear := pairs[0].Clamp(nil, g.Limit), pairs[1].Clamp(-g.Limit, g.Limit)
		return linear.Add(1).Mul(gate.Mul(gate.Mul(g.Alpha).Sigmoid()))
	})
}

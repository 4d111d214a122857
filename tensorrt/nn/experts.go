package nn

import (
	"cmp"
	"math"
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
		routing := tensor.Route(chosen, e.GateUp)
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
		return tensor.Pipe(x, routing.Dispatch, linear(e.GateUp, e.GateUpBias, e.GateUpLoRA), gate.Forward, linear(e.Down, e.DownBias, e.DownLoRA), combine)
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

// Mixture is a sparse mixture of experts (Shazeer et al., 2017). A router scores the experts for each token,
// and the token goes through the best K, whose results are weighted by those scores. Its parts have transformers' names.
type Mixture struct {
	// Gate is the router, from [tokens, size] to a logit for each expert. A [Linear] is given its input in its weight's dtype.
	Gate Module `nn:"gate"`
	// Router, unless it is nil, takes the Gate's place under gpt-oss's name.
	Router Module `nn:"router"`
	// ChoiceBias is nil, or [experts]. It is added to the scores to choose experts, and not to weight them.
	ChoiceBias *tensor.Tensor `nn:"gate.e_score_correction_bias"`
	Experts    *Experts       `nn:"experts"`
	// Shared is nil, or a perceptron that every token goes through as well.
	Shared Module `nn:"shared_experts"`

	K int
	// Sigmoid makes each score the sigmoid of its logit. Otherwise they are the logits' softmax.
	Sigmoid bool
	// Normalize divides the chosen scores by their sum. Scale, unless it is 0, then multiplies them.
	Normalize bool
	Scale     float64
	// If the experts lie in several Groups, a token chooses only within its best ActiveGroups.
	// As in DeepSeek's models, a group counts by its best score, or with Sigmoid by the sum of its best two.
	Groups, ActiveGroups int
	// Jitter, in training, multiplies each feature of the input by a random number within so much of 1.
	Jitter float64
	Mode
}

// NewMixture returns Mixtral's: count experts with hidden features, of which each token takes k.
func NewMixture(count, k, size, hidden int) *Mixture {
	if k < 1 || k > count {
		tensor.Fail("NewMixture", "a token can take from 1 to %d experts, not %d", count, k)
	}
	checkSizes("NewMixture", size, hidden)
	return &Mixture{Gate: newUnbiased(size, count), Experts: NewExperts(count, size, hidden), K: k, Normalize: true}
}

// Forward keeps the shape [..., size].
func (m *Mixture) Forward(x *tensor.Tensor) *tensor.Tensor { return m.ForwardWith(x, new(Sequence)) }

// ForwardWith implements [SequenceModule]. It shows its router's logits to the sequence's Routes.
func (m *Mixture) ForwardWith(x *tensor.Tensor, s *Sequence) *tensor.Tensor {
	mix := func(rows *tensor.Tensor) *tensor.Tensor {
		if m.Experts == nil {
			tensor.Fail("Mixture", "the Experts are nil")
		}
		if m.Jitter > 0 && s.Cache == nil && m.Training() {
			rows = rows.Mul(tensor.Call("rand_like", rows)[0].Mul(2 * m.Jitter).Add(1 - m.Jitter))
		}
		logits := m.logits(rows)
		if s.Routes != nil {
			s.Routes.Routed(logits, m.K)
		}
		chosen, weights := m.choose(logits)
		mixed := PartFunc("experts", m.Experts, func(rows *tensor.Tensor) *tensor.Tensor { return m.Experts.Mix(rows, chosen, weights) })(rows)
		if m.Shared == nil {
			return mixed
		}
		return mixed.Add(Part("shared_experts", m.Shared)(rows))
	}
	return Run(m, x, func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, asRows, mix, shapedAs(x)) })
}

// Route returns the experts that each token of [..., size] takes, and their weights, each as [..., K].
func (m *Mixture) Route(x *tensor.Tensor) (chosen, weights *tensor.Tensor) {
	GuardFields(m)
	return m.choose(m.logits(x))
}

func (m *Mixture) logits(x *tensor.Tensor) *tensor.Tensor {
	name, router := "gate", m.Gate
	if m.Router != nil {
		name, router = "router", m.Router
	}
	if router == nil {
		tensor.Fail("Mixture", "it has neither a Gate nor a Router")
	}
	converted := func(x *tensor.Tensor) *tensor.Tensor {
		if l, isLinear := router.(*Linear); isLinear && l.Weight.DType() != x.DType() {
			return x.Cast(l.Weight.DType())
		}
		return x
	}
	return tensor.Pipe(x, converted, Part(name, router))
}

// choose computes in Float32 or wider.
func (m *Mixture) choose(logits *tensor.Tensor) (chosen, weights *tensor.Tensor) {
	if count := logits.Size(-1); m.K < 1 || m.K > count {
		tensor.Fail("Mixture", "a token can take from 1 to %d experts, not %d", count, m.K)
	}
	scores := tensor.Pipe(logits, func(logits *tensor.Tensor) *tensor.Tensor {
		wide := logits.Cast(max(logits.DType(), tensor.Float32))
		if m.Sigmoid {
			return wide.Sigmoid()
		}
		return wide.Softmax(-1)
	})
	chosen = tensor.Pipe(scores, func(scores *tensor.Tensor) *tensor.Tensor {
		merits := scores.Detach()
		if m.ChoiceBias != nil {
			merits = merits.Add(m.ChoiceBias)
		}
		_, best := m.withinBestGroups(merits).TopK(-1, m.K)
		return best
	})
	weights = tensor.Pipe(scores, func(scores *tensor.Tensor) *tensor.Tensor {
		taken := scores.Gather(-1, chosen)
		if m.Normalize {
			taken = taken.Div(taken.Sum(-1).Unsqueeze(-1).Add(1e-20))
		}
		if scale := cmp.Or(m.Scale, 1); scale != 1 {
			return taken.Mul(scale)
		}
		return taken
	})
	return chosen, weights
}

// withinBestGroups puts −Inf in place of the merits of the experts in any other group.
func (m *Mixture) withinBestGroups(merits *tensor.Tensor) *tensor.Tensor {
	if m.Groups <= 1 || m.ActiveGroups == m.Groups {
		return merits
	}
	count, counted := merits.Size(-1), 1
	if m.Sigmoid {
		counted = 2
	}
	if size := count / m.Groups; count%m.Groups != 0 || size < counted || m.ActiveGroups > m.Groups || m.K > m.ActiveGroups*size {
		tensor.Fail("Mixture", "%d experts do not make %d groups of which %d hold a token's %d", count, m.Groups, m.ActiveGroups, m.K)
	}
	grouped := tensor.Call("unflatten.int", merits, -1, []int{m.Groups, -1})[0]
	best, _ := grouped.TopK(-1, counted)
	_, active := best.Sum(-1).TopK(-1, m.ActiveGroups)
	isActive := active.Unsqueeze(-1).Eq(tensor.Arange(m.Groups)).Any(-2)
	return tensor.Where(isActive.Unsqueeze(-1), grouped, math.Inf(-1)).Flatten(-2, -1)
}

package transformer

import (
	"cmp"
	"math"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Mixture is a sparse mixture of experts (Shazeer et al., 2017). A router scores the experts for each token,
// and the token goes through the best K, whose results are weighted by those scores. Its parts have transformers' names.
type Mixture struct {
	// Gate is the router, from [tokens, size] to a logit for each expert. A [nn.Linear] is given its input in its weight's dtype.
	Gate nn.Module `nn:"gate"`
	// Router, unless it is nil, takes the Gate's place under gpt-oss's name.
	Router nn.Module `nn:"router"`
	// ChoiceBias is nil, or [experts]. It is added to the scores to choose experts, and not to weight them.
	ChoiceBias *tensor.Tensor `nn:"gate.e_score_correction_bias"`
	Experts    *nn.Experts    `nn:"experts"`
	// Shared is nil, or a perceptron that every token goes through as well.
	Shared nn.Module `nn:"shared_experts"`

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
	nn.Mode
}

// NewMixture returns Mixtral's: count experts with hidden features, of which each token takes k.
func NewMixture(count, k, size, hidden int) *Mixture {
	if k < 1 || k > count {
		tensor.Fail("NewMixture", "a token can take from 1 to %d experts, not %d", count, k)
	}
	return &Mixture{Gate: newUnbiased(size, count), Experts: nn.NewExperts(count, size, hidden), K: k, Normalize: true}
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
		mixed := nn.PartFunc("experts", m.Experts, func(rows *tensor.Tensor) *tensor.Tensor { return m.Experts.Mix(rows, chosen, weights) })(rows)
		if m.Shared == nil {
			return mixed
		}
		return mixed.Add(nn.Part("shared_experts", m.Shared)(rows))
	}
	return nn.Run(m, x, func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, asRows, mix, shapedAs(x)) })
}

// Route returns the experts that each token of [..., size] takes, and their weights, each as [..., K].
func (m *Mixture) Route(x *tensor.Tensor) (chosen, weights *tensor.Tensor) {
	nn.GuardFields(m)
	return m.choose(m.logits(x))
}

func (m *Mixture) logits(x *tensor.Tensor) (logits *tensor.Tensor) {
	name, router := "gate", m.Gate
	if m.Router != nil {
		name, router = "router", m.Router
	}
	if router == nil {
		tensor.Fail("Mixture", "it has neither a Gate nor a Router")
	}
	converted := func(x *tensor.Tensor) *tensor.Tensor {
		if l, isLinear := router.(*nn.Linear); isLinear && l.Weight.DType() != x.DType() {
			return x.Cast(l.Weight.DType())
		}
		return x
	}
	tensor.In16Bits(func() { logits = tensor.Pipe(x, converted, nn.Part(name, router)) })
	return logits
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

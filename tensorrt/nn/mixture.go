package nn

import "github.com/gotpu/gotpu/tensorrt/tensor"

// Mixture is a mixture of experts with a softmax router, as in Mixtral and Qwen3-MoE.
type Mixture struct {
	// Router gives each token a logit for each expert.
	Router  *Linear  `nn:"gate"`
	Experts *Experts `nn:"experts"`
	// K is the number of experts that each token goes through.
	K int
	// Normalize divides a token's K probabilities by their sum.
	Normalize bool
}

// NewMixture returns count experts, of which each token takes k, with weights that add up to 1.
func NewMixture(count, k, size, hidden int) *Mixture {
	checkSizes("NewMixture", size, hidden)
	if k < 1 || k > count {
		tensor.Fail("NewMixture", "a token cannot take %d of %d experts", k, count)
	}
	router := &Linear{Weight: NewParameter(FanInUniform(size), count, size)}
	return &Mixture{Router: router, Experts: NewExperts(count, size, hidden), K: k, Normalize: true}
}

// Route returns each token's K likeliest experts, and their weights in Float32 or wider. Both are [..., K].
func (m *Mixture) Route(x *tensor.Tensor) (chosen, weights *tensor.Tensor) {
	GuardFields(m)
	probabilities := tensor.Pipe(x, m.Router.Forward, func(logits *tensor.Tensor) *tensor.Tensor {
		if logits.DType() != tensor.Float64 {
			logits = logits.Cast(tensor.Float32)
		}
		return logits.Softmax(-1)
	})
	weights, chosen = probabilities.TopK(-1, m.K)
	if m.Normalize {
		weights = tensor.Pipe(weights, func(w *tensor.Tensor) *tensor.Tensor { return w.Div(w.Sum(-1).Unsqueeze(-1)) })
	}
	return chosen, weights
}

// Forward takes [..., size] to [..., size].
func (m *Mixture) Forward(x *tensor.Tensor) *tensor.Tensor {
	mix := func(x *tensor.Tensor) *tensor.Tensor {
		chosen, weights := m.Route(x)
		return m.Experts.Mix(x, chosen, weights)
	}
	return Run(m, x, func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, mix) })
}

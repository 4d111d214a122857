package model

import (
	"github.com/gotpu/gotpu/tensorrt/engine"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// NewEngine starts one that generates for many requests at once. It takes at most one set of options.
// The model is in evaluation mode until the engine is closed. To serve from a mesh, spread the model first.
func (m *LanguageModel) NewEngine(options ...engine.Options) (*engine.Engine, error) {
	const op = "NewEngine"
	var described engine.Model
	var chosen engine.Options
	if err := tensor.Try(func() { described, chosen = m.forEngine(op), oneOf(op, options) }); err != nil {
		return nil, err
	}
	return engine.New(described, chosen)
}

// NewRunner returns the part of such an engine that is on the device, with which to measure or model its steps.
func (m *LanguageModel) NewRunner(options engine.Options) (*engine.Runner, error) {
	var described engine.Model
	if err := tensor.Try(func() { described = m.forEngine("NewRunner") }); err != nil {
		return nil, err
	}
	return engine.NewRunner(described, options)
}

func (m *LanguageModel) forEngine(op string) engine.Model {
	m.need(op)
	return engine.Model{
		Layers: m.cachedLayers(),
		Logits: func(ids *tensor.Tensor, s *transformer.Sequence, last func(*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
			m.measure(op, ids)
			return m.lastLogits(ids, s, last)
		},
		// Switching modes inside the compiled step would break its graph.
		Evaluate: func() func() { return evaluate(m) },
		DType:    m.dtype(), Device: m.firstWeight().Device(),
		Vocabulary: m.config.Vocabulary, Context: m.config.Context, LongAfter: m.config.parsed.LongAfter(),
	}
}

// lastLogits gives those of the vectors that last picks.
func (m *LanguageModel) lastLogits(ids *tensor.Tensor, s *transformer.Sequence, last func(*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	return m.decode(ids, s, func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, last, m.head) })
}

package model

import (
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/nn"
)

// evaluate takes the parts of a model that are in training mode out of it, until the function that it returns is called.
func evaluate(model any) (restore func()) {
	var training []*nn.Mode
	walk.Find(model, 0, func(_ string, m *nn.Mode) {
		if m.Training() {
			training = append(training, m)
		}
	})
	nn.Eval(training)
	return func() { nn.Train(training) }
}

// adaptersWithDropout finds the dropouts that a cache does not turn off, since a linear layer is not told of one.
func adaptersWithDropout(model any) (adapters []*nn.LoRA) {
	walk.Find(model, 0, func(_ string, adapter *nn.LoRA) {
		if adapter.Dropout.P > 0 {
			adapters = append(adapters, adapter)
		}
	})
	return adapters
}

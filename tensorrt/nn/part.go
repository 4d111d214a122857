package nn

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A Step is one of those that [tensor.Pipe] takes.
type Step = func(*tensor.Tensor) *tensor.Tensor

// Part returns a step that runs a part of the running module, and labels its ops with a name.
// If the part is nil, the step returns its input.
func Part(name string, m Module) Step {
	if m == nil {
		return func(x *tensor.Tensor) *tensor.Tensor { return x }
	}
	return PartFunc(name, m, m.Forward)
}

// PartFunc is [Part] for a part that is run by another method than Forward.
func PartFunc(name string, m Module, forward Step) Step {
	return func(x *tensor.Tensor) *tensor.Tensor {
		entered := dispatch.EnterPart(name, typeName(m), handle(x))
		defer entered.Leave()
		y := forward(x)
		entered.Returns(handle(y))
		return y
	}
}

// Recomputed returns a step that runs another under [tensor.Checkpoint]. That must return a new tensor, and keep neither.
func Recomputed(forward Step) Step { return RecomputedWith(tensor.Policy{}, forward) }

// RecomputedWith is [Recomputed] with a policy, as for [tensor.CheckpointWith].
func RecomputedWith(policy tensor.Policy, forward Step) Step {
	return func(x *tensor.Tensor) *tensor.Tensor {
		again := false
		return tensor.CheckpointWith(policy, func(x *tensor.Tensor) *tensor.Tensor {
			y := forward(x)
			if again { // only what the second run saves is used, and outside cells nobody else frees these
				x.Free()
				y.Free()
			}
			again = true
			return y
		}, x)
	}
}

// Named returns a step that gives its input a name, for a [tensor.Policy].
func Named(name string) Step {
	return func(x *tensor.Tensor) *tensor.Tensor { return x.Named(name) }
}

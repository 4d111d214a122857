package nn

import "github.com/gotpu/gotpu/tensorrt/tensor"

// Checkpointed runs a module under [tensor.Checkpoint]. It adds nothing to the module's names.
type Checkpointed struct {
	Module `nn:""`
}

// Forward runs the module, and saves only x for the gradient.
func (c Checkpointed) Forward(x *tensor.Tensor) *tensor.Tensor {
	if c.Module == nil {
		tensor.Fail("Checkpointed", "the module is nil")
	}
	return tensor.Checkpoint(c.Module.Forward, x)
}

package nn

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Cast changes the dtype of a model's floating-point tensors and of their gradients, in place.
// It converts the tensors that [StateDict] lists, but for any that was computed from a parameter.
//
// Tied weights stay tied, and an optimiser goes on with the same parameters. A view or a state dict that
// was taken before keeps the old values. The tensors are converted one at a time, so there need not be
// room for two models. If memory does run out, the rest keep their dtype, and another call finishes the job.
func Cast(model any, dtype tensor.DType) {
	if d := ir.DType(dtype); !d.Valid() || !d.IsFloat() {
		tensor.Fail("Cast", "a model can be cast only to a floating-point dtype, not to %v", dtype)
	}
	dispatch.Convert("Cast", stateHandles("Cast", model), ir.DType(dtype), "")
}

// To moves a model's tensors and their gradients to a device, in place: "cpu", or a TPU such as "tpu:1".
// All that [Cast] says holds for it too.
func To(model any, device string) {
	if device == "" {
		tensor.Fail("To", `the device has no name; choose "tpu" or "cpu"`)
	}
	dispatch.Convert("To", stateHandles("To", model), 0, device)
}

func stateHandles(op string, model any) (handles []*dispatch.Handle) {
	refuseHidden(op, model, findParameters, findLayerState)
	for _, entry := range stateOf(model) {
		handles = append(handles, handle(entry.tensor))
	}
	return handles
}

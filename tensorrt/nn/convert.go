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
// A quantised weight stays packed, and decodes to the new dtype.
func Cast(model any, dtype tensor.DType) {
	if d := ir.DType(dtype); !d.Valid() || !d.IsFloat() {
		tensor.Fail("Cast", "a model can be cast only to a floating-point dtype, not to %v", dtype)
	}
	convert("Cast", model, ir.DType(dtype), "")
}

// To moves a model's tensors and their gradients to a device, in place: "cpu", or a TPU such as "tpu:1".
// All that [Cast] says holds for it too.
func To(model any, device string) {
	if device == "" {
		tensor.Fail("To", `the device has no name; choose "tpu" or "cpu"`)
	}
	convert("To", model, 0, device)
}

// convert keeps the dtype if that is 0, and the device if that is "".
func convert(op string, model any, dtype ir.DType, device string) {
	refuseHidden(op, model, findParameters, findLayerState)
	var ordinary, packed []*dispatch.Handle
	for _, entry := range stateOf(model) {
		if h := handle(entry.tensor); h.IsPacked() {
			packed = append(packed, h)
		} else {
			ordinary = append(ordinary, h)
		}
	}
	dispatch.Convert(op, ordinary, dtype, device)
	dispatch.Repack(op, packed, dtype, device)
}

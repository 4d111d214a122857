package nn

import (
	"slices"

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

// largestElement has the largest size of each dtype that weights can be quantised to.
var largestElement = map[tensor.DType]float64{tensor.Int8: 127, tensor.Float8E4M3FN: 448}

// Quantize packs the weights of a model's linear layers and experts into Int8 or Float8E4M3FN, in place, and returns how many.
// Each output feature has a Float32 scale, which makes its largest weight the dtype's largest number. The weights
// keep their shape and dtype, are decoded by each op that reads them, and collect no gradient. Only an 8-bit Autocast quantises activations.
//
// Patterns choose the layers, as in [LoRAOptions]. With none, it takes all but lm_head and routers. It passes over a weight that is
// already packed, or that another layer shares. If memory runs out, the rest stay as they are, and another call finishes the job.
func Quantize(model any, dtype tensor.DType, patterns ...string) (count int) {
	const op = "Quantize"
	if largestElement[dtype] == 0 {
		tensor.Fail(op, "weights can be quantised to Int8 or Float8E4M3FN, not to %v", dtype)
	}
	return packEach(toQuantize(op, model, patterns), func(p *projection) { p.quantize(op, dtype) })
}

// QuantizeFP4 is [Quantize] for weights of 4 bits. Each chosen layer's input features must be a multiple of the format's block.
func QuantizeFP4(model any, format FP4Format, patterns ...string) (count int) {
	const op = "QuantizeFP4"
	if format != MXFP4 && format != NVFP4 {
		tensor.Fail(op, "the format is nn.MXFP4 or nn.NVFP4, not %d", format)
	}
	layers := toQuantize(op, model, patterns)
	for _, p := range layers {
		if in, _ := p.sizes(); in%format.blockSize() != 0 {
			tensor.Fail(op, "%s has %d input features, and %v needs a multiple of %d", partName(p.paths[0]), in, format, format.blockSize())
		}
	}
	return packEach(layers, func(p *projection) { p.quantizeFP4(op, format) })
}

func toQuantize(op string, model any, patterns []string) []*projection {
	layers, users := choose(op, projectionsOf(op, model), patterns), countUsers(op, model)
	layers = slices.DeleteFunc(layers, func(p *projection) bool { return users.isTied(op, p) })
	if len(layers) == 0 {
		tensor.Fail(op, "each chosen weight is tied to another layer's, and those are not quantised")
	}
	return layers
}

func packEach(layers []*projection, pack func(p *projection)) (count int) {
	for _, p := range layers {
		if weight := *p.weight; !handle(weight).IsPacked() && weight.NumElements() > 0 {
			tensor.Scope(func() { pack(p) })
			count++
		}
	}
	return count
}

func (p *projection) quantize(op string, dtype tensor.DType) {
	weight, path, largest := *p.weight, joinPath(p.paths[0], p.name), largestElement[dtype]
	packing := dispatch.Packing{Type: handle(weight).Type(op)}
	inputs := len(packing.Dims) - 1
	if p.transposed {
		inputs--
	}
	packing.Block = slices.Repeat([]int{1}, len(packing.Dims))
	packing.Block[inputs] = packing.Dims[inputs]

	// As one transaction it is one launch in every mode, which needs no room for the weight in Float32.
	var packed *tensor.Tensor
	dispatch.Load(op, func() {
		packed = tensor.Pipe(weight, func(weight *tensor.Tensor) *tensor.Tensor {
			values := weight.Detach().Cast(tensor.Float32)
			scale := values.Abs().Max(inputs).Div(largest)
			scale = tensor.Where(scale.Eq(0), 1, scale)
			elements := values.Div(scale.Unsqueeze(inputs)).Clamp(-largest, largest)
			if dtype == tensor.Int8 {
				elements = elements.Round()
			}
			return (*tensor.Tensor)(handle(elements.Cast(dtype)).Unpack(path, packing, handle(scale), nil))
		})
		handle(packed).Label(path) // so that the launch computes it
	})
	handle(weight).Become(op, handle(packed))
}

func (p *projection) quantizeFP4(op string, format FP4Format) {
	weight, path := *p.weight, joinPath(p.paths[0], p.name)
	// Blocks lie along the last dimension.
	turn := func(t *tensor.Tensor) *tensor.Tensor {
		if p.transposed {
			return t.Transpose(-1, -2)
		}
		return t
	}
	var packed *tensor.Tensor
	dispatch.Load(op, func() {
		packed = tensor.Pipe(weight, func(weight *tensor.Tensor) *tensor.Tensor {
			rows := turn(weight.Detach())
			packing := dispatch.Packing{Type: handle(rows).Type(op), Block: slices.Repeat([]int{1}, len(rows.Shape())), Unsigned: format == NVFP4}
			packing.Block[len(packing.Block)-1] = format.blockSize()
			elements, scale, global := format.encode(rows.Cast(tensor.Float32))
			return turn((*tensor.Tensor)(handle(elements).Unpack(path, packing, handle(scale), handle(global))))
		})
		handle(packed).Label(path) // so that the launch computes it
	})
	handle(weight).Become(op, handle(packed))
}

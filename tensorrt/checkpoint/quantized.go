package checkpoint

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LoadQuantized is [Load] for a checkpoint with int8, FP8, MXFP4 or NVFP4 weights. Each comes
// back as one tensor of a dtype, in place of its elements and its scales. It stays packed
// in HBM, and each op that reads it decodes it: so it can be an operand of MatMul, or an
// nn.Linear's Weight. It cannot be written, and its Clone is an ordinary tensor.
//
// Scales for activations are left out. Other tensors are loaded as they are.
func LoadQuantized(path string, dtype tensor.DType) (map[string]*tensor.Tensor, error) {
	f, err := OpenQuantized(path, dtype)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.all()
}

// OpenQuantized is [Open] for the tensors that [LoadQuantized] gives.
func OpenQuantized(path string, dtype tensor.DType) (*File, error) {
	if dtype < tensor.Float16 || dtype > tensor.Float64 {
		return nil, fmt.Errorf("weights decode to BFloat16, Float16, Float32 or Float64, not to %v", dtype)
	}
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	joined := maps.Clone(f.entries)
	for _, name := range f.Names() {
		q := f.findQuantized(name)
		if q == nil {
			continue
		}
		q.DType = ir.DType(dtype)
		refused := q.unreadablePart(f)
		if refused == nil {
			err = q.measure(f)
		}
		if err == nil {
			err = q.replaceParts(joined, refused)
		}
		if err != nil {
			_ = f.Close()
			return nil, fmt.Errorf("%s: quantised weight %.200q: %w", f.path, q.name, err)
		}
	}
	f.entries = joined
	return f, nil
}

// IsPacked reports whether a tensor is a quantised weight, as [LoadQuantized] and nn.Quantize make, or a view of one.
func IsPacked(t *tensor.Tensor) bool { return (*dispatch.Handle)(t).IsPacked() }

// IsPacked reports whether [File.Tensor] gives a quantised weight for a name.
func (f *File) IsPacked(name string) bool {
	return f.entries[name] != nil && f.entries[name].joins != nil
}

// The endings that the published formats give the names of a weight's parts.
const (
	blocksSuffix, blockScalesSuffix = "_blocks", "_scales"
	packedSuffix, scaleSuffix       = "_packed", "_scale"
	// inverseSuffix is that of a scale that multiplies, despite its name.
	inverseSuffix = "_scale_inv"
	// The global scale of ModelOpt multiplies, and that of compressed-tensors divides.
	multiplierSuffix, divisorSuffix = "_scale_2", "_global_scale"
)

// A quantized weight has a name, and is made of tensors that have their own.
type quantized struct {
	name, elements, scale, global string
	// grouped is set if the elements have a dimension for their blocks.
	grouped bool
	// largest is set if each scale is the largest size in its row, which the element 127 stands for.
	largest bool
	// extras names tensors that only describe the elements.
	extras []string
	// scaleRows is nil, or for a stack whose blocks had to be cut, the file's row of scales for each row of blocks.
	scaleRows []int
	dispatch.Packing
	// parts has the elements, the scales, and any global scale.
	parts []*entry
}

// findQuantized returns the weight whose elements have a name, if there is one. One
// file may mix schemes, so each goes by its neighbours and not by a configuration.
func (f *File) findQuantized(elements string) *quantized {
	has := func(name string) bool { return f.entries[name] != nil }
	q := &quantized{name: elements, elements: elements}
	if d := f.entries[elements].loaded; d >= ir.Float16 && d <= ir.Float64 {
		return nil
	}
	for _, joint := range []string{"_", "."} { // transformers' gpt-oss, and the original
		if name, ok := strings.CutSuffix(elements, joint+"blocks"); ok && has(name+joint+"scales") {
			q.name, q.scale, q.grouped, q.Origin = name, name+joint+"scales", true, blockScalesSuffix
			return q
		}
	}
	q.name = strings.TrimSuffix(elements, packedSuffix)
	layer, isWeight := strings.CutSuffix(q.name, "weight")
	switch {
	case has(q.name + inverseSuffix):
		q.scale, q.Origin = q.name+inverseSuffix, inverseSuffix
	case has(q.name + scaleSuffix):
		q.scale = q.name + scaleSuffix
	case isWeight && has(layer+"SCB"): // bitsandbytes
		q.scale, q.largest = layer+"SCB", true
	default:
		return nil
	}
	switch {
	case has(q.name + multiplierSuffix):
		q.global, q.Unsigned = q.name+multiplierSuffix, true
	case has(q.name + divisorSuffix):
		q.global, q.Divides = q.name+divisorSuffix, true
	}
	return q
}

// unreadablePart returns why one of the weight's parts cannot be a tensor, or nil.
func (q *quantized) unreadablePart(f *File) error {
	for _, name := range []string{q.elements, q.scale, q.global} {
		if e := f.entries[name]; name != "" && e.refused != nil {
			return fmt.Errorf("its part %.200q: %w", name, e.refused)
		}
	}
	return nil
}

// measure works out the shapes of the weight and of its blocks from the headers.
func (q *quantized) measure(f *File) error {
	typeOf := func(name string) ir.Type { return ir.Type{DType: f.entries[name].loaded, Dims: f.entries[name].dims} }
	stored, err := q.readElements(f)
	if err != nil {
		return err
	}
	q.parts = []*entry{stored}
	elements, scale := ir.Type{DType: stored.loaded, Dims: stored.dims}, typeOf(q.scale)
	fp8, fp4, rank := isFP8(elements.DType), elements.DType == ir.Uint8, len(elements.Dims)
	isInt8 := elements.DType == ir.Int8 && q.Origin == "" && q.global == "" && scale.DType.Size() > 1
	switch {
	case !fp8 && !fp4 && !isInt8, !fp4 && q.grouped, q.largest && !isInt8:
		return fmt.Errorf("its elements are %v with scales of %v, and only int8, FP8, MXFP4 and NVFP4 are supported", elements, scale)
	case !scale.DType.IsFloat() && scale.DType != ir.Uint8:
		return fmt.Errorf("its scales are %v, and must be floats, or bytes that are exponents", scale)
	case f.entries[q.name+"_zero_point"] != nil:
		return errors.New("it has a zero point, and only symmetric schemes are supported")
	case f.entries[q.name+"_g_idx"] != nil:
		return errors.New("it has a g_idx, which reorders its groups, and that is not supported")
	case q.name != q.elements && f.entries[q.name] != nil:
		return fmt.Errorf("the file has both that and %q", q.elements)
	case q.global != "" && (!isGlobalScale(typeOf(q.global).Dims, scale.Dims) || !typeOf(q.global).DType.IsFloat()):
		return fmt.Errorf("%q is %v, and must be one float for each matrix", q.global, typeOf(q.global))
	case rank < 2 || q.grouped && rank < 3 || rank > ir.MaxRank-2 || ir.Count(elements.Dims) == 0:
		return fmt.Errorf("its elements, %v, are not a matrix", elements)
	}
	q.Dims = slices.Clone(elements.Dims)
	if q.grouped {
		rank--
		q.Dims = append(q.Dims[:rank-1], q.Dims[rank-1]*q.Dims[rank])
	}
	stored.dims = slices.Clone(q.Dims)
	if fp4 {
		q.Dims[rank-1] *= 2
	}
	q.Block = blockOf(q.Dims, scale.Dims, fp8)
	if q.Block == nil {
		return fmt.Errorf("%q is %v, which is not a scale for each block of a weight of shape %v", q.scale, scale, q.Dims)
	}
	// Without these checks, integers in some other scheme would decode to plausible numbers.
	switch block := q.Block[rank-1]; {
	case !fp4:
	case block == 16 && q.global == "":
		return fmt.Errorf("NVFP4 needs %q or %q, and the file has neither", q.name+multiplierSuffix, q.name+divisorSuffix)
	case block == 16 && scale.DType == ir.Uint8:
		return fmt.Errorf("NVFP4's scales are f8e4m3fn, and these are %v", scale)
	case block != 16 && (block != 32 || f.entries[q.scale].size != 1) || ir.Count(q.Block) != block:
		return fmt.Errorf("it has a scale of %v for each block of %v, which is neither MXFP4 nor NVFP4", scale.DType, q.Block)
	}
	return nil
}

func isFP8(d ir.DType) bool { return d == ir.Float8E4M3FN || d == ir.Float8E5M2 }

// isGlobalScale reports whether a shape is that of one number, or in a stack of experts, of one
// for each expert, or for each of the matrices that are joined in an expert.
func isGlobalScale(global, scales []int) bool {
	if ir.Count(global) == 1 {
		return true
	}
	if len(scales) != 3 || len(global) > 2 || ir.Count(global) == 0 || global[0] != scales[0] {
		return false
	}
	return len(global) == 1 || scales[1]%global[1] == 0
}

// blockOf returns the shape of the blocks for which there are so many scales, or nil.
func blockOf(weight, scales []int, fp8 bool) []int {
	const usual = 128
	rank := len(weight)
	switch {
	case ir.Count(scales) == 1:
		return slices.Clone(weight)
	case slices.Equal(scales, weight[:rank-1]): // one for each row
		scales = append(slices.Clone(scales), 1)
	case len(scales) != rank || ir.Count(scales) == 0:
		return nil
	}
	block := slices.Repeat([]int{1}, rank)
	covers := func(d int) bool { return scales[d] == (weight[d]+usual-1)/usual }
	for d, size := range weight {
		switch {
		case fp8 && d >= rank-2 && covers(rank-2) && covers(rank-1):
			block[d] = usual
		case size%scales[d] == 0:
			block[d] = size / scales[d]
		default:
			return nil
		}
	}
	return block
}

// replaceParts puts an entry for the weight in place of theirs.
func (q *quantized) replaceParts(entries map[string]*entry, refused error) error {
	names := []string{q.elements, q.scale}
	if q.global != "" {
		names = append(names, q.global)
	}
	for i, name := range names {
		if entries[name] == nil || entries[name].joins != nil {
			return fmt.Errorf("%.200q is also a part of another weight", name)
		}
		if i == len(q.parts) { // the elements are there already, if they could be measured
			q.parts = append(q.parts, entries[name])
		}
		delete(entries, name)
	}
	layer := strings.TrimSuffix(q.name, "weight")
	for _, name := range append(q.extras, layer+"input_scale", layer+"input_global_scale", layer+"input_zero_point") {
		delete(entries, name)
	}
	entries[q.name] = &entry{encoding: encoding{loaded: q.DType}, dims: q.Dims, source: q.parts[0].source, joins: q, refused: refused}
	return nil
}

func (q *quantized) load() (weight *tensor.Tensor, err error) {
	var parts [3]*tensor.Tensor
	for i, e := range q.parts {
		t, err := e.load()
		if err != nil {
			return nil, err
		}
		defer t.Free()
		parts[i] = t
	}
	elements, global := (*dispatch.Handle)(parts[0]), (*dispatch.Handle)(parts[2])
	err = tensor.Try(func() {
		weight = tensor.Pipe(parts[1], func(scale *tensor.Tensor) *tensor.Tensor {
			if q.largest {
				scale = scale.Cast(tensor.Float32).Mul(1.0 / 127)
			}
			if q.scaleRows != nil {
				scale = scale.IndexSelect(1, tensor.From(q.scaleRows))
			}
			return (*tensor.Tensor)(elements.Unpack(q.name, q.Packing, (*dispatch.Handle)(scale), global))
		})
	})
	return weight, err
}

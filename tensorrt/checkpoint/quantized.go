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

// LoadQuantized is [Load] for a checkpoint with FP8, MXFP4 or NVFP4 weights. Each comes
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

// A quantized weight has a name, and is made of tensors that have their own.
type quantized struct {
	name, elements, scale, global string
	// grouped is set if the elements have a dimension for their blocks.
	grouped bool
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
			q.name, q.scale, q.grouped = name, name+joint+"scales", true
			return q
		}
	}
	q.name = strings.TrimSuffix(elements, "_packed")
	switch {
	case has(q.name + "_scale_inv"): // which multiplies, despite its name
		q.scale = q.name + "_scale_inv"
	case has(q.name + "_scale"):
		q.scale = q.name + "_scale"
	default:
		return nil
	}
	switch {
	case has(q.name + "_scale_2"): // ModelOpt
		q.global, q.Unsigned = q.name+"_scale_2", true
	case has(q.name + "_global_scale"): // compressed-tensors
		q.global, q.Divides = q.name+"_global_scale", true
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
	elements, scale := typeOf(q.elements), typeOf(q.scale)
	fp8, rank := elements.DType == ir.Float8E4M3FN || elements.DType == ir.Float8E5M2, len(elements.Dims)
	switch {
	case !fp8 && elements.DType != ir.Uint8, fp8 && q.grouped:
		return fmt.Errorf("its elements are %v, and only FP8, MXFP4 and NVFP4 are supported", elements)
	case !scale.DType.IsFloat() && scale.DType != ir.Uint8:
		return fmt.Errorf("its scales are %v, and must be floats, or bytes that are exponents", scale)
	case f.entries[q.name+"_zero_point"] != nil:
		return errors.New("it has a zero point, which FP8, MXFP4 and NVFP4 do not")
	case q.name != q.elements && f.entries[q.name] != nil:
		return fmt.Errorf("the file has both that and %q", q.elements)
	case q.global != "" && (ir.Count(typeOf(q.global).Dims) != 1 || !typeOf(q.global).DType.IsFloat()):
		return fmt.Errorf("%q is %v, and must be one float", q.global, typeOf(q.global))
	case rank < 2 || q.grouped && rank < 3 || rank > ir.MaxRank-2 || ir.Count(elements.Dims) == 0:
		return fmt.Errorf("its elements, %v, are not a matrix", elements)
	}
	q.Dims = slices.Clone(elements.Dims)
	if q.grouped {
		rank--
		q.Dims = append(q.Dims[:rank-1], q.Dims[rank-1]*q.Dims[rank])
	}
	if !fp8 {
		q.Dims[rank-1] *= 2
	}
	q.Block = blockOf(q.Dims, scale.Dims, fp8)
	if q.Block == nil {
		return fmt.Errorf("%q is %v, which is not a scale for each block of a weight of shape %v", q.scale, scale, q.Dims)
	}
	// Without these checks, integers in some other scheme would decode to plausible numbers.
	switch block := q.Block[rank-1]; {
	case fp8:
	case block == 16 && q.global == "":
		return fmt.Errorf("NVFP4 needs %q or %q, and the file has neither", q.name+"_scale_2", q.name+"_global_scale")
	case block == 16 && scale.DType == ir.Uint8:
		return fmt.Errorf("NVFP4's scales are f8e4m3fn, and these are %v", scale)
	case block != 16 && (block != 32 || f.entries[q.scale].size != 1) || ir.Count(q.Block) != block:
		return fmt.Errorf("it has a scale of %v for each block of %v, which is neither MXFP4 nor NVFP4", scale.DType, q.Block)
	}
	return nil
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
	for _, name := range names {
		if entries[name] == nil || entries[name].joins != nil {
			return fmt.Errorf("%.200q is also a part of another weight", name)
		}
		q.parts = append(q.parts, entries[name])
		delete(entries, name)
	}
	layer := strings.TrimSuffix(q.name, "weight")
	delete(entries, layer+"input_scale")
	delete(entries, layer+"input_global_scale")
	entries[q.name] = &entry{encoding: encoding{loaded: q.DType}, dims: q.Dims, source: q.parts[0].source, joins: q, refused: refused}
	return nil
}

func (q *quantized) load() (weight *tensor.Tensor, err error) {
	var parts [3]*dispatch.Handle
	for i, e := range q.parts {
		t, err := e.load()
		if err != nil {
			return nil, err
		}
		defer t.Free()
		parts[i] = (*dispatch.Handle)(t)
	}
	err = tensor.Try(func() { weight = (*tensor.Tensor)(parts[0].Unpack(q.name, q.Packing, parts[1], parts[2])) })
	return weight, err
}

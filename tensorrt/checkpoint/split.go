package checkpoint

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// SplitQuantized returns tensors with each quantised weight's elements and scales in its place, under the names that
// [LoadQuantized] joins. So they can be saved without decoding them. All share the storage of what they come from.
//
// gpt-oss's experts are saved as they are published, which is transposed. Any other view of a weight is left as it is.
func SplitQuantized(tensors map[string]*tensor.Tensor) (split map[string]*tensor.Tensor, err error) {
	split = map[string]*tensor.Tensor{}
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		var parts map[string]*tensor.Tensor
		if err == nil {
			err = tensor.Try(func() { parts = partsBySuffix(tensors[name]) })
		}
		for suffix, part := range parts {
			if suffix != "" && tensors[name+suffix] != nil {
				err = fmt.Errorf("%q is already the name of a tensor", name+suffix)
			}
			split[name+suffix] = part
		}
		if err != nil {
			freeAll(split)
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	return split, nil
}

// partsBySuffix returns new handles.
func partsBySuffix(t *tensor.Tensor) map[string]*tensor.Tensor {
	p, isPacked := (*dispatch.Handle)(t).PackedParts("SplitQuantized")
	defer dispatch.FreeAll([]*dispatch.Handle{p.Elements, p.Scale, p.Global})
	if !isPacked || p.Transposed && p.Origin != blockScalesSuffix {
		return map[string]*tensor.Tensor{"": t.Detach()}
	}
	elements, global, last := (*tensor.Tensor)(p.Elements), (*tensor.Tensor)(p.Global), len(p.Dims)-1
	scale := readableScales(p)
	switch {
	case p.Origin == blockScalesSuffix:
		grouped := append(slices.Clone(p.Dims[:last]), -1, p.Block[last]/2)
		return map[string]*tensor.Tensor{blocksSuffix: elements.Reshape(grouped...), blockScalesSuffix: scale}
	case p.Origin == inverseSuffix && global == nil:
		return map[string]*tensor.Tensor{"": elements.Detach(), inverseSuffix: scale}
	case global != nil && !p.Divides:
		return map[string]*tensor.Tensor{"": elements.Detach(), scaleSuffix: scale, multiplierSuffix: global.Detach()}
	case global != nil:
		return map[string]*tensor.Tensor{packedSuffix: elements.Detach(), scaleSuffix: scale, divisorSuffix: global.Detach()}
	case elements.DType() == tensor.Uint8:
		return map[string]*tensor.Tensor{packedSuffix: elements.Detach(), scaleSuffix: scale}
	}
	return map[string]*tensor.Tensor{"": elements.Detach(), scaleSuffix: scale}
}

// readableScales returns a weight's scales in a shape from which blockOf finds its blocks. That is the weight's
// rank, with a number for each block. If that could be misread, it cuts the blocks until they tile the weight.
func readableScales(p dispatch.PackedParts) *tensor.Tensor {
	counts := make([]int, len(p.Dims))
	for d, size := range p.Dims {
		counts[d] = (size + p.Block[d] - 1) / p.Block[d]
	}
	found := blockOf(p.Dims, counts, isFP8(p.Elements.Type("").DType))
	isReadable := found != nil
	for d, size := range p.Dims {
		isReadable = isReadable && min(found[d], size) == min(p.Block[d], size)
	}
	return tensor.Pipe((*tensor.Tensor)(p.Scale), func(scale *tensor.Tensor) *tensor.Tensor {
		if ir.Count(counts) == 1 {
			return scale.Detach()
		}
		scale = scale.Reshape(counts...)
		if isReadable {
			return scale
		}
		for d, size := range p.Dims {
			cut := 1
			if d == len(p.Dims)-1 {
				cut = gcd(size, p.Block[d])
			}
			tensor.OnDevice(scale.Device(), func() { scale = scale.IndexSelect(d, tensor.Arange(size/cut).Mul(cut).FloorDiv(p.Block[d])) })
		}
		return scale
	})
}

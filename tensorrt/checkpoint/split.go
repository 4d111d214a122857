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
// It also splits a view that is some rows of one expert, if they are whole blocks, and gpt-oss's transposed experts,
// which are saved as they are published. Any other view of a weight is left as it is.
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
	if isPacked && p.Rows > 0 {
		p, isPacked = rowsOf(p)
		defer dispatch.FreeAll([]*dispatch.Handle{p.Elements, p.Scale, p.Global})
	}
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

// rowsOf returns the parts of the rows that a stack's parts name, as new views. It reports false if those rows share a scale with others.
func rowsOf(stack dispatch.PackedParts) (rows dispatch.PackedParts, found bool) {
	counts, blockRows, end := blockCounts(stack.Packing), stack.Block[1], stack.Row+stack.Rows
	// These count rows of scales, through all the matrices.
	first, count := stack.Matrix*counts[1]+stack.Row/blockRows, (stack.Rows+blockRows-1)/blockRows
	perGlobal := counts[0] * counts[1]
	if stack.Global != nil {
		perGlobal /= ir.Count(stack.Global.Type("").Dims)
	}
	if stack.Block[0] != 1 || stack.Row%blockRows != 0 || end%blockRows != 0 && end != stack.Dims[1] || first/perGlobal != (first+count-1)/perGlobal {
		return rows, false
	}
	narrow := func(part *dispatch.Handle, start, count int, shape ...int) *dispatch.Handle {
		take := func(t *tensor.Tensor) *tensor.Tensor { return t.Reshape(shape...).Narrow(0, start, count) }
		return (*dispatch.Handle)(tensor.Pipe((*tensor.Tensor)(part), take))
	}
	rows.Packing = stack.Packing
	rows.Dims, rows.Block = []int{stack.Rows, stack.Dims[2]}, stack.Block[1:]
	rows.Elements = narrow(stack.Elements, stack.Matrix*stack.Dims[1]+stack.Row, stack.Rows, stack.Dims[0]*stack.Dims[1], -1)
	rows.Scale = narrow(stack.Scale, first, count, -1, counts[2])
	if stack.Global != nil {
		rows.Global = narrow(stack.Global, first/perGlobal, 1, -1)
	}
	return rows, true
}

// blockCounts returns the number of blocks along each dimension.
func blockCounts(p dispatch.Packing) []int {
	counts := make([]int, len(p.Dims))
	for d, size := range p.Dims {
		counts[d] = (size + p.Block[d] - 1) / p.Block[d]
	}
	return counts
}

// readableScales returns a weight's scales in a shape from which blockOf finds its blocks. That is the weight's
// rank, with a number for each block. If that could be misread, it cuts the blocks until they tile the weight.
func readableScales(p dispatch.PackedParts) *tensor.Tensor {
	counts := blockCounts(p.Packing)
	found := blockOf(p.Dims, counts, isFP8(p.Elements.Type("").DType))
	isReadable := found != nil
	for d, size := range p.Dims {
		isReadable = isReadable && min(found[d], size) == min(p.Block[d], size)
	}
	return tensor.Pipe((*tensor.Tensor)(p.Scale), func(scale *tensor.Tensor) *tensor.Tensor {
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

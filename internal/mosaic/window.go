package mosaic

// This file decides how each array and its blocks are shown to Mosaic, and applies Pallas's rules for blocks.

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A vector register has this many rows and columns of 32 bits.
const sublanes, lanes = 8, 128

// A window is an array whose blocks Mosaic moves between HBM and VMEM.
type window struct {
	ir.Blocked
	// bounds is the block's shape in the array that Mosaic is given, which has the batch.
	bounds []int
	// column is where its block's index starts in a row of the grid's Steps.
	column int
}

func (l *lowering) findWindows() {
	column := l.grid.Rank
	for i, b := range slices.Concat(l.grid.In, l.grid.Out) {
		name, list := fmt.Sprint("input ", i), &l.In
		if result := i - len(l.grid.In); result >= 0 {
			name, list = fmt.Sprint("result ", result), &l.Out
			b.DType = l.grid.ResultDType(result)
		}
		checkBlock(name, b)
		dtype := stored(b.DType)
		// A table picks a few blocks of a large input, and widening all of that would cost more than the kernel.
		if l.grid.Table != nil && i < len(l.grid.In) && elements[b.DType] != "" {
			dtype = b.DType
		}
		*list = append(*list, ir.Type{DType: dtype, Dims: slices.Concat(l.batch, atLeast2D(b.Dims))})
		l.windows = append(l.windows, window{Blocked: b, bounds: slices.Concat(ones(len(l.batch)), atLeast2D(b.Block)), column: column})
		column += len(b.Dims)
	}
}

// checkBlock has the rule of Pallas for two or more dimensions. A vector is given to Mosaic as one row.
func checkBlock(name string, b ir.Blocked) {
	if b.DType.Size() == 8 {
		refuse("%s is %v, and Mosaic has no arrays of 64 bits", name, b.Type)
	}
	if ir.Count(b.Dims) == 0 {
		refuse("%s, %v, is empty", name, b.Type)
	}
	dims, block := atLeast2D(b.Dims), atLeast2D(b.Block)
	last := len(dims) - 1
	fits := func(d, tile int) bool { return block[d] == dims[d] || block[d]%tile == 0 }
	switch {
	case !fits(last, lanes):
		refuse("%s, %v, has blocks of %v, whose last size must be %d or a multiple of %d", name, b.Type, b.Block, dims[last], lanes)
	case !fits(last-1, sublanes):
		refuse("%s, %v, has blocks of %v, whose last size but one must be %d or a multiple of %d", name, b.Type, b.Block, dims[last-1], sublanes)
	}
}

// stored returns the dtype in which VMEM holds d. Not every chip can load the other narrow ones.
func stored(d ir.DType) ir.DType {
	switch {
	case d == ir.BFloat16 || d == ir.Int8:
		return d
	case d.IsFloat():
		return ir.Float32
	}
	return ir.Int32
}

func ones(n int) []int { return slices.Repeat([]int{1}, n) }

// atLeast2D adds leading dimensions of 1, since a register has two.
func atLeast2D(dims []int) []int { return slices.Concat(ones(max(2-len(dims), 0)), dims) }

// squeezed drops the leading dimensions of 1 that are not among the last two.
func squeezed(dims []int) []int {
	for len(dims) > 2 && dims[0] == 1 {
		dims = dims[1:]
	}
	return dims
}

package ops

// This file has the ops that cut a tensor into pieces along one dimension. Each piece is a view of
// self. The ops differ only in where they cut.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
)

// maxPieces is the most results that one op gives.
const maxPieces = 1 << 20

func splitOps() []Op {
	return []Op{
		{
			Schema:  "split.Tensor(Tensor self, int split_size, int dim=0)",
			Aliases: "unsafe_split.Tensor",
			Shares:  true,
			Several: func(c *Call) []Tensor {
				dim, length := dimAndLength(c)
				size := max(c.Count("split_size", min(length, 1)), 1)
				count := max(shape.CeilDiv(length, size), 1)
				return cutAt(c.Self(), dim, count, func(i int) int { return i * size })
			},
		},
		{
			Schema:  "split_with_sizes(Tensor self, int[] split_sizes, int dim=0)",
			Shares:  true,
			Several: func(c *Call) []Tensor { return splitWithSizes(c, c.Ints("split_sizes")) },
		},
		{
			Schema:  "split.sizes(Tensor self, int[] split_size, int dim=0)",
			Shares:  true,
			Several: func(c *Call) []Tensor { return splitWithSizes(c, c.Ints("split_size")) },
		},
		{
			Schema:  "chunk(Tensor self, int chunks, int dim=0)",
			Aliases: "unsafe_chunk",
			Shares:  true,
			Several: func(c *Call) []Tensor {
				dim, length := dimAndLength(c)
				count := c.Count("chunks", 1)
				size := shape.CeilDiv(length, count)
				if size > 0 {
					count = shape.CeilDiv(length, size)
				}
				return cutAt(c.Self(), dim, count, func(i int) int { return i * size })
			},
		},
		{
			Schema: "tensor_split.sections(Tensor self, int sections, int dim=0)",
			Shares: true,
			Several: func(c *Call) []Tensor {
				dim, length := dimAndLength(c)
				count := c.Count("sections", 1)
				return cutAt(c.Self(), dim, count, func(i int) int { return i*(length/count) + min(i, length%count) })
			},
		},
		{
			Schema: "tensor_split.indices(Tensor self, int[] indices, int dim=0)",
			Shares: true,
			Several: func(c *Call) []Tensor {
				dim, length := dimAndLength(c)
				starts := slices.Concat([]int{0}, c.Ints("indices"), []int{length})
				return cutAt(c.Self(), dim, len(starts)-1, func(i int) int { return starts[i] })
			},
		},
		{
			Schema: "unbind.int(Tensor self, int dim=0)",
			Shares: true,
			Several: func(c *Call) []Tensor {
				dim, length := dimAndLength(c)
				pieces := makePieces(length)
				for i := range pieces {
					pieces[i] = c.Self().Select(dim, i)
				}
				return pieces
			},
		},
	}
}

// dimAndLength returns the argument dim, and self's size along it.
func dimAndLength(c *Call) (dim, length int) {
	layout, dim := layoutAndDim(c)
	return dim, layout.Dims[dim]
}

func makePieces(count int) []Tensor {
	if count > maxPieces {
		fault.Fail("%d pieces are more than the limit of 2^20", count)
	}
	return make([]Tensor, count)
}

// cutAt returns count slices of x. Slice i runs from start(i) up to start(i+1).
func cutAt(x Tensor, dim, count int, start func(i int) int) []Tensor {
	pieces := makePieces(count)
	for i := range pieces {
		pieces[i] = x.Slice(dim, start(i), start(i+1))
	}
	return pieces
}

func splitWithSizes(c *Call, sizes []int) []Tensor {
	dim, length := dimAndLength(c)
	starts := make([]int, len(sizes)+1)
	for i, size := range sizes {
		starts[i+1] = starts[i] + min(size, length+1) // which cannot overflow, and is still too large if size is
	}
	if !slices.IsSorted(starts) || starts[len(sizes)] != length {
		fault.Fail("the sizes %v do not add up to %d", sizes, length)
	}
	return cutAt(c.Self(), dim, len(sizes), func(i int) int { return starts[i] })
}

package ops

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
)

// maxPieces is the most results that one op gives.
const maxPieces = 1 << 20

func splitOps() []Op {
	// A cutter gives the number of pieces in a length, and the bounds of each.
	type cutter func(c *Call, length int) (pieces int, bounds func(i int) (lo, hi int))
	split := func(schema string, cut cutter) Op {
		return Op{Schema: schema, Shares: true, Several: func(c *Call) []Tensor {
			l, dim := layoutAndDim(c)
			count, bounds := cut(c, l.Dims[dim])
			if count > maxPieces {
				fault.Fail("%d pieces are more than the limit of 2^20", count)
			}
			pieces := make([]Tensor, count)
			for i := range pieces {
				if bounds == nil {
					pieces[i] = c.Self().Select(dim, i)
				} else {
					lo, hi := bounds(i)
					pieces[i] = c.Self().Slice(dim, lo, hi)
				}
			}
			return pieces
		}}
	}
	every := func(size int) func(int) (int, int) { return func(i int) (int, int) { return i * size, (i + 1) * size } }
	listed := func(c *Call, length int) (int, func(int) (int, int)) {
		sizes, ends := c.Args[1].([]int), []int{0}
		for _, size := range sizes {
			ends = append(ends, ends[len(ends)-1]+min(size, length+1))
		}
		if !slices.IsSorted(ends) || ends[len(sizes)] != length {
			fault.Fail("the sizes %v do not add up to %d", sizes, length)
		}
		return len(sizes), func(i int) (int, int) { return ends[i], ends[i+1] }
	}
	return []Op{
		withAliases(split("split.Tensor(Tensor self, int split_size, int dim=0)", func(c *Call, length int) (int, func(int) (int, int)) {
			size := max(c.Count("split_size", min(length, 1)), 1)
			return max(shape.CeilDiv(length, size), 1), every(size)
		}), "unsafe_split.Tensor"),
		split("split_with_sizes(Tensor self, int[] split_sizes, int dim=0)", listed),
		split("split.sizes(Tensor self, int[] split_size, int dim=0)", listed),
		withAliases(split("chunk(Tensor self, int chunks, int dim=0)", func(c *Call, length int) (int, func(int) (int, int)) {
			size := shape.CeilDiv(length, c.Count("chunks", 1))
			if size == 0 {
				return c.Int("chunks"), every(0)
			}
			return shape.CeilDiv(length, size), every(size)
		}), "unsafe_chunk"),
		split("tensor_split.sections(Tensor self, int sections, int dim=0)", func(c *Call, length int) (int, func(int) (int, int)) {
			n := c.Count("sections", 1)
			start := func(i int) int { return i*(length/n) + min(i, length%n) }
			return n, func(i int) (int, int) { return start(i), start(i + 1) }
		}),
		split("tensor_split.indices(Tensor self, int[] indices, int dim=0)", func(c *Call, length int) (int, func(int) (int, int)) {
			ends := slices.Concat([]int{0}, c.Ints("indices"), []int{length})
			return len(ends) - 1, func(i int) (int, int) { return ends[i], ends[i+1] }
		}),
		split("unbind.int(Tensor self, int dim=0)", func(_ *Call, length int) (int, func(int) (int, int)) { return length, nil }),
	}
}

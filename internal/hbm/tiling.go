package hbm

import (
	"math"

	"github.com/gotpu/gotpu/internal/ir"
)

// lanes is a tile's width.
const lanes = 128

// Size is what a buffer of type t takes in HBM. XLA picks the order of
// dimensions by a rule that is not published, often to avoid padding, so this is
// the most compact order. A buffer in another memory takes none.
func (c Chip) Size(t ir.Type) int64 {
	if t.Space != ir.InHBM {
		return 0
	}
	best := c.RowMajorSize(t)
	for fastest := range t.Dims {
		for second := range t.Dims {
			if second != fastest && best > t.Bytes() {
				best = min(best, c.tiled(t, fastest, second))
			}
		}
	}
	return best
}

// RowMajorSize is what a buffer would take with its dimensions in their own order.
func (c Chip) RowMajorSize(t ir.Type) int64 {
	if rank := len(t.Dims); rank >= 2 {
		return c.tiled(t, rank-1, rank-2)
	}
	return int64(roundUp(ir.Count(t.Dims), lanes*packing(t.DType.Size()))) * int64(t.DType.Size())
}

func (c Chip) tiled(t ir.Type, fastest, second int) int64 {
	size := t.DType.Size()
	return padded(t.Dims, []int{fastest, second}, []int{lanes, c.rows(size, t.Dims[second])}, size)
}

// packing is how many elements share a 32-bit word.
func packing(size int) int { return max(4/size, 1) }

// rows is the height of the tile for a second-fastest dimension of length n.
func (c Chip) rows(size, n int) int {
	tallest := 8
	if size == 2 {
		tallest = c.rows16
	}
	rows := packing(size)
	for rows < tallest && rows < n {
		rows *= 2
	}
	return rows
}

// padded is the size once dimension order[i] is a multiple of tile[i]. It
// saturates, and does not wrap.
func padded(dims, order, tile []int, size int) int64 {
	total := int64(size)
	for d, n := range dims {
		for i := range min(len(order), len(tile)) {
			if order[i] == d {
				n = roundUp(n, tile[i])
			}
		}
		if n != 0 && total > math.MaxInt64/2/int64(n) {
			total = math.MaxInt64 / 2
		} else {
			total *= int64(n)
		}
	}
	return total
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

package mosaic

// A grid with a table of steps is one loop, whose length is an operand. The table is prefetched into SMEM.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// dynamic is MLIR's mark for a size that is not known until run time.
const dynamic = math.MinInt64

func tableSchedule(grid *ir.Grid) *schedule {
	if size := ir.Count(grid.TableType().Dims); size > maxTable {
		refuse("its table of steps has %d numbers, and SMEM has room for %d; use larger blocks", size, maxTable)
	}
	return &schedule{axes: []int{dynamic}}
}

// tableColumn gives a number of the row that the step would have in the grid's Steps.
func (l *lowering) tableColumn(f *function, c int) value {
	step := f.position[len(l.batch)]
	in, out := l.grid.TableIndices()
	switch {
	case c >= l.grid.Rank:
		return l.blockIndex(f, step, slices.Concat(in, out)[c-l.grid.Rank])
	case c > 0:
		return l.tableEntry(f, step, c-1)
	}
	one := f.integer(1)
	before := f.apply("arith.maxsi", f.apply("arith.subi", step, one), f.integer(0))
	beginsRun := f.choose(f.compare(ir.Eq, step, f.integer(0)), one, f.integer(0))
	for _, index := range out {
		if index.Column != ir.NoColumn {
			beginsRun = f.choose(f.compare(ir.Eq, l.blockIndex(f, step, index), l.blockIndex(f, before, index)), beginsRun, one)
		}
	}
	return beginsRun
}

func (l *lowering) tableEntry(f *function, step value, column int) value {
	at := f.apply("arith.addi", f.apply("arith.muli", step, f.integer(l.grid.Rank-1)), f.integer(column))
	return f.loadScalar(f.table, f.emit("arith.index_cast", value{elem: index}, "", at))
}

func (l *lowering) blockIndex(f *function, step value, index ir.TableIndex) value {
	if index.Column == ir.NoColumn {
		return f.integer(0)
	}
	atLeastZero := f.apply("arith.maxsi", l.tableEntry(f, step, index.Column), f.integer(0))
	return f.apply("arith.minsi", atLeastZero, f.integer(index.Blocks-1))
}

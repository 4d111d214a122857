package custom

// This file checks a kernel whose steps are the rows of a tensor. That tensor is the call's last input.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// measureTable takes a grid that has its arrays.
func (k *kernelCall) measureTable(table ir.Type) {
	if table.DType != ir.Int32 || len(table.Dims) != 2 || ir.Count(table.Dims) == 0 {
		fault.Fail("its Table must be Int32 of the shape [steps, columns], with at least one of each, not %v", table)
	}
	if k.Grid != nil || k.Skip != nil {
		fault.Fail("a kernel with a Table has no Grid and no Skip")
	}
	k.grid.Rank, k.grid.Table = 1+table.Dims[1], &ir.StepTable{Length: table.Dims[0]}
	isOutside := func(column int) bool { return column < ir.NoColumn || column >= table.Dims[1] }
	arrays := slices.Concat(k.grid.In, k.grid.Out)
	for i, b := range k.blocks() {
		columns := b.Columns
		if columns == nil {
			columns = slices.Repeat([]int{ir.NoColumn}, len(arrays[i].Dims))
		}
		switch {
		case b.Index != nil:
			fault.Fail("with a Table, the block of %s takes its place from Columns, and has no Index", k.describe(i))
		case len(columns) != len(arrays[i].Dims) || slices.ContainsFunc(columns, isOutside):
			fault.Fail("the block of %s needs %d Columns, each from -1 to %d, not %v", k.describe(i), len(arrays[i].Dims), table.Dims[1]-1, columns)
		}
		k.grid.Table.Columns = append(k.grid.Table.Columns, columns...)
	}
}

// askCount finds how many rows this call takes, and has a compiled function ask again at each replay.
func (k *kernelCall) askCount() {
	count := k.Count
	k.count = trace.Vary(func() []float64 { return []float64{float64(min(max(count(), 0), k.grid.Table.Length))} })[0].(core.Number)
}

// LastWithTables returns the cell's newest launch that has a kernel with a table. Debug mode, which has no launch for a whole step, gives the zero value.
func LastWithTables() (last event.TableLaunch) {
	dispatch.With("", func(l *dispatch.Locked) {
		if !l.DebugMode {
			last = l.Engine.LastWithTables()
		}
	})
	return last
}

package stablehlo

// This file works on the operand that lists a kernel's steps: see ir.StepTable.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// stepRows is a grid's table. Flat has all of its rows in a vector, and count says how many are taken.
type stepRows struct {
	grid               *ir.Grid
	table, flat, count value
}

func (p *printer) stepRows(grid *ir.Grid, args []value) *stepRows {
	table, count := args[len(grid.In)], args[grid.Tensors()]
	return &stepRows{grid: grid, table: table, flat: p.reshape(table, []int{ir.Count(table.Dims)}), count: count}
}

// window returns the rows from lo up to hi of some columns of a matrix.
func (p *printer) window(x value, lo, hi, column, columns int) value {
	return p.emit("slice", ir.Type{DType: x.DType, Dims: []int{hi - lo, columns}}, attrs("start_indices = %s, limit_indices = %s, strides = %s",
		array([]int{lo, column}), array([]int{hi, column + columns}), array([]int{1, 1})), x)
}

// blockIndices returns one index for each row, as [rows, 1].
func (p *printer) blockIndices(rows *stepRows, index ir.TableIndex) value {
	t := ir.Type{DType: ir.Int32, Dims: []int{rows.grid.Table.Length, 1}}
	if index.Column == ir.NoColumn {
		return p.constant(0, t)
	}
	atLeastZero := p.binary("maximum", p.window(rows.table, 0, t.Dims[0], index.Column, 1), p.constant(0, t))
	return p.binary("minimum", atLeastZero, p.constant(ir.Number(index.Blocks-1), t))
}

// listSteps computes what ir.Grid.ListSteps gives for all the rows.
func (p *printer) listSteps(rows *stepRows) value {
	in, out := rows.grid.TableIndices()
	length := rows.grid.Table.Length
	t := ir.Type{DType: ir.Int32, Dims: []int{length, 1}}
	beginsRun := p.compare("EQ", p.emit("iota", t, attrs("iota_dimension = 0 : i64")), p.constant(0, t))
	var indices []value
	for i, index := range slices.Concat(in, out) {
		now := p.blockIndices(rows, index)
		indices = append(indices, now)
		if i >= len(in) && index.Column != ir.NoColumn {
			before := p.emit("concatenate", t, attrs("dimension = 0 : i64"), p.window(now, 0, 1, 0, 1), p.window(now, 0, length-1, 0, 1))
			beginsRun = p.binary("or", beginsRun, p.compare("NE", now, before))
		}
	}
	all := ir.Type{DType: ir.Int32, Dims: []int{length, rows.grid.Width()}}
	columns := append([]value{p.convert(beginsRun, ir.Int32), rows.table}, indices...)
	return p.reshape(p.emit("concatenate", all, attrs("dimension = 1 : i64"), columns...), []int{ir.Count(all.Dims)})
}

// visitedBy computes what ir.Grid.Visited gives.
func (p *printer) visitedBy(rows *stepRows, result int) value {
	_, indices := rows.grid.TableIndices()
	for _, earlier := range rows.grid.Out[:result] {
		indices = indices[len(earlier.Dims):]
	}
	counts := rows.grid.Out[result].Counts()
	number := p.blockIndices(rows, ir.TableIndex{Column: ir.NoColumn})
	for d, count := range counts {
		number = p.binary("add", p.binary("multiply", number, p.constant(ir.Number(count), number.Type)), p.blockIndices(rows, indices[d]))
	}
	pairs := ir.Type{DType: ir.Int32, Dims: []int{rows.grid.Table.Length, ir.Count(counts)}}
	spread := func(x value) value {
		return p.emit("broadcast_in_dim", pairs, attrs("broadcast_dimensions = %s", array(ir.Others(len(x.Dims), nil))), x)
	}
	isTaken := p.compare("LT", p.emit("iota", pairs, attrs("iota_dimension = 0 : i64")), spread(rows.count))
	hasBlock := p.compare("EQ", p.emit("iota", pairs, attrs("iota_dimension = 1 : i64")), spread(number))
	visits := p.convert(p.binary("and", isTaken, hasBlock), ir.Int32)
	most := p.node(ir.Node{Prim: ir.ReduceMax, Type: ir.Type{DType: ir.Int32, Dims: pairs.Dims[1:]}, Attr: []int{0}}, []value{visits})
	return p.compare("NE", most, p.constant(0, most.Type))
}

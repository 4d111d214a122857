package ir

import "slices"

// StepTable has a Grid take its steps from an operand, so that they can differ from launch to launch. That
// operand follows those of In. It is Int32 [Length, Rank - 1], and every slice of the batch shares it.
// An Int32 Scalar follows it, before the body's, and says how many of its rows are taken.
//
// A row is a step's position. A run begins wherever a block of Out differs from that of the row before.
type StepTable struct {
	Length int
	// Columns has, for each dimension of each of In and Out, the column that holds its block's index, or NoColumn
	// if that is 0. An index is clamped to the blocks that there are.
	Columns []int
	// Taken is how many rows a launch takes, on average. Only the executables in a log have it.
	Taken float64 `json:"-"`
}

// NoColumn stands for an index of 0.
const NoColumn = -1

// TableType is that of the operand which lists the steps.
func (g *Grid) TableType() Type { return Type{DType: Int32, Dims: []int{g.Table.Length, g.Rank - 1}} }

// Tensors counts the operands that are not scalars.
func (g *Grid) Tensors() int {
	if g.Table != nil {
		return len(g.In) + 1
	}
	return len(g.In)
}

// A TableIndex says where a table has the index of a block along one dimension.
type TableIndex struct {
	Column int
	// Blocks counts those along the dimension.
	Blocks int
}

// TableIndices has one for each dimension of each of In, and then the same for Out.
func (g *Grid) TableIndices() (in, out []TableIndex) {
	columns := g.Table.Columns
	list := func(arrays []Blocked) (indices []TableIndex) {
		for _, b := range arrays {
			for _, count := range b.Counts() {
				indices = append(indices, TableIndex{Column: columns[0], Blocks: count})
				columns = columns[1:]
			}
		}
		return indices
	}
	in = list(g.In)
	return in, list(g.Out)
}

// ListSteps returns what Steps would be for the first count rows of a table.
func (g *Grid) ListSteps(table []int32, count int) []int {
	in, out := g.TableIndices()
	indices, width, columns := slices.Concat(in, out), g.Width(), g.Rank-1
	steps := make([]int, min(max(count, 0), g.Table.Length)*width)
	var before []int
	for step := range slices.Chunk(steps, width) {
		for c, n := range table[:columns] {
			step[1+c] = int(n)
		}
		for i, index := range indices {
			if index.Column != NoColumn {
				step[g.Rank+i] = min(max(int(table[index.Column]), 0), index.Blocks-1)
			}
		}
		now := step[width-len(out):]
		if before == nil || !slices.Equal(now, before) {
			step[0] = 1
		}
		before, table = now, table[columns:]
	}
	return steps
}

// fitsTable reports whether each index has a column that the table has.
func (g *Grid) fitsTable() bool {
	isOutside := func(column int) bool { return column < NoColumn || column >= g.Rank-1 }
	return g.TableType().Check() == nil && len(g.Steps) == 0 &&
		len(g.Table.Columns) == g.Width()-g.Rank && !slices.ContainsFunc(g.Table.Columns, isOutside)
}

// StepsTaken is the number of steps that a launch takes for each slice of the batch.
func (g *Grid) StepsTaken() float64 {
	if g.Table != nil {
		return g.Table.Taken
	}
	return float64(g.Count())
}

// Moves says how often, for each slice of the batch, a block of each of In and Out is moved. That is whenever a step
// needs another block than the step before. The rows of a table are not known, so there a block is taken to
// move at every step, unless it changes only with the blocks of Out.
func (g *Grid) Moves() (moves []float64) {
	if g.Table != nil {
		return g.tableMoves()
	}
	width, column := g.Width(), g.Rank
	for _, b := range slices.Concat(g.In, g.Out) {
		count := 0.0
		for at := column; at < len(g.Steps)+column; at += width {
			if at == column || !slices.Equal(g.Steps[at:][:len(b.Dims)], g.Steps[at-width:][:len(b.Dims)]) {
				count++
			}
		}
		moves = append(moves, count)
		column += len(b.Dims)
	}
	return moves
}

func (g *Grid) tableMoves() (moves []float64) {
	in, out := g.TableIndices()
	indices := slices.Concat(in, out)
	for _, b := range slices.Concat(g.In, g.Out) {
		withRuns := true
		for _, index := range indices[:len(b.Dims)] {
			isOfOut := slices.ContainsFunc(out, func(o TableIndex) bool { return o.Column == index.Column })
			withRuns = withRuns && (index.Column == NoColumn || isOfOut)
		}
		indices = indices[len(b.Dims):]
		count := g.Table.Taken
		if withRuns {
			count = min(count, float64(Count(b.Counts())))
		}
		moves = append(moves, count)
	}
	return moves
}

// RowsTaken returns how many rows of its table a kernel takes, in a launch with these scalars.
func (l *Loop) RowsTaken(scalars []Number) int {
	return min(max(int(int64(scalars[l.CountScalar])), 0), l.Table.Length)
}

// Tabled lists the kernels that take their steps from a table.
func (x *Executable) Tabled() (kernels []int) {
	for k := range x.Kernels {
		if loop := x.Kernels[k].Stages[0].Loop; loop != nil && loop.Table != nil {
			kernels = append(kernels, k)
		}
	}
	return kernels
}

// WithTaken returns a copy in which each of the Tabled kernels has its Taken.
func (x *Executable) WithTaken(taken []float64) *Executable {
	with := *x
	with.Kernels = slices.Clone(x.Kernels)
	for i, k := range x.Tabled() {
		stage := x.Kernels[k].Stages[0]
		stage.Loop = new(*stage.Loop)
		stage.Loop.Table = new(*stage.Loop.Table)
		stage.Loop.Table.Taken = taken[i]
		with.Kernels[k].Stages = []Stage{stage}
	}
	return &with
}

package mosaic

// A grid's steps are a list, which Skip may have left gaps in. Mosaic's grid is a nest of loops. This
// file finds the loops that the list has, at its start and at its end, and makes one more of the rest.
// So a kernel that skips nothing has the grid that it would have in Pallas, and causal attention has one
// loop over the blocks of a triangle. What does not follow from the loops is looked up in SMEM.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// maxTable is how many numbers fill half of the SMEM that chips have had since v4.
const maxTable = 1 << 17

// A schedule is a grid's steps as nested loops.
type schedule struct {
	// axes has each loop's length, the outermost first. No run crosses a turn of the first parallel of them.
	axes     []int
	parallel int
	// columns has one for each number of a row of Steps.
	columns []column
	table   []int
}

// A column says how to find one number of a step.
type column struct {
	// gates lists the axes along which it is 0 after the first turn, as the flag that begins a run often is.
	gates []int
	// by lists the other axes on which it depends. If there are none it is constant.
	by       []int
	constant int
	// counts is set if it is the position along its one axis. Otherwise its values are in the table from offset on.
	counts bool
	offset int
}

func newSchedule(grid *ir.Grid) *schedule {
	columns := make([][]int, grid.Width())
	for row := range slices.Chunk(grid.Steps, len(columns)) {
		for c, n := range row {
			columns[c] = append(columns[c], n)
		}
	}
	s := &schedule{axes: findAxes(columns[1:grid.Rank], grid.Count())}
	beginsRun := columns[0]
	for s.parallel < len(s.axes) && allAtMultiples(beginsRun, ir.Count(s.axes[s.parallel+1:])) {
		s.parallel++
	}
	var tables [][]int
	for _, numbers := range columns {
		c, values := s.describe(numbers)
		if len(c.by) > 0 && !c.counts {
			known := slices.IndexFunc(tables, func(t []int) bool { return slices.Equal(t, values) })
			if known < 0 {
				known = len(tables)
				tables = append(tables, values)
			}
			for _, earlier := range tables[:known] {
				c.offset += len(earlier)
			}
		}
		s.columns = append(s.columns, c)
	}
	s.table = slices.Concat(tables...)
	if len(s.table) > maxTable {
		refuse("the places of its blocks take %d numbers, and SMEM has room for %d; use larger blocks", len(s.table), maxTable)
	}
	return s
}

// allAtMultiples reports whether a flag is set at every multiple of stride.
func allAtMultiples(flags []int, stride int) bool {
	for i := 0; i < len(flags); i += stride {
		if flags[i] == 0 {
			return false
		}
	}
	return true
}

// findAxes takes the columns of the positions, each of which has count numbers.
func findAxes(positions [][]int, count int) []int {
	var outer, inner []int
	positions = slices.Clone(positions)
	for len(positions) > 0 {
		size := slices.Max(positions[0]) + 1
		if count%size != 0 || !isLoop(positions, 0, count/size, size) {
			break
		}
		outer, count, positions = append(outer, size), count/size, positions[1:]
		for i := range positions {
			positions[i] = positions[i][:count]
		}
	}
	for last := len(positions) - 1; last >= 0; last-- {
		size := slices.Max(positions[last]) + 1
		if count%size != 0 || !isLoop(positions, last, 1, size) {
			break
		}
		inner, count, positions = slices.Insert(inner, 0, size), count/size, positions[:last]
		for i := range positions {
			positions[i] = everyNth(positions[i], size)
		}
	}
	axes := slices.DeleteFunc(slices.Concat(outer, []int{count}, inner), func(size int) bool { return size == 1 })
	if len(axes) == 0 {
		return []int{1}
	}
	return axes
}

// isLoop reports whether one column counts the turns of a loop, of stride steps each, and no other depends on it.
func isLoop(positions [][]int, which, stride, size int) bool {
	for i, numbers := range positions {
		if i != which && dependsOn(numbers, stride, size) {
			return false
		}
	}
	for step, n := range positions[which] {
		if n != step/stride%size {
			return false
		}
	}
	return true
}

// dependsOn reports whether a column changes with the turns of a loop.
func dependsOn(numbers []int, stride, size int) bool {
	for step, n := range numbers {
		if n != numbers[step-step/stride%size*stride] {
			return true
		}
	}
	return false
}

// isGate reports whether a column is 0 in all but the first turn of a loop.
func isGate(numbers []int, stride, size int) bool {
	for step, n := range numbers {
		if n != 0 && step/stride%size != 0 {
			return false
		}
	}
	return true
}

func everyNth(numbers []int, n int) (picked []int) {
	for i := 0; i < len(numbers); i += n {
		picked = append(picked, numbers[i])
	}
	return picked
}

// describe also returns the column's values along the axes that it depends on, in row-major order.
func (s *schedule) describe(numbers []int) (c column, values []int) {
	strides, steps := ir.Strides(s.axes), []int{0}
	for a, size := range s.axes {
		if !dependsOn(numbers, strides[a], size) {
			continue
		}
		if isGate(numbers, strides[a], size) {
			c.gates = append(c.gates, a)
			continue
		}
		c.by = append(c.by, a)
		var finer []int
		for _, step := range steps {
			for turn := range size {
				finer = append(finer, step+turn*strides[a])
			}
		}
		steps = finer
	}
	values = ir.Pick(numbers, steps)
	c.constant = values[0]
	c.counts = len(c.by) == 1 && slices.Equal(values, ir.Others(len(values), nil))
	return c, values
}

// read gives the column's number at a position along the axes.
func (c column) read(f *function, position []value, axes []int) value {
	n := c.ungated(f, position, axes)
	for _, a := range c.gates {
		n = f.choose(f.compare(ir.Eq, position[a], f.integer(0)), n, f.integer(0))
	}
	return n
}

func (c column) ungated(f *function, position []value, axes []int) value {
	if len(c.by) == 0 {
		return f.integer(c.constant)
	}
	at := position[c.by[0]]
	if c.counts {
		return at
	}
	for _, a := range c.by[1:] {
		at = f.apply("arith.addi", f.apply("arith.muli", at, f.integer(axes[a])), position[a])
	}
	if c.offset > 0 {
		at = f.apply("arith.addi", at, f.integer(c.offset))
	}
	return f.loadScalar(f.table, f.emit("arith.index_cast", value{elem: index}, "", at))
}

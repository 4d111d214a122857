// Package data reads training data from files, and takes it a batch at a time.
package data

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Table is named columns of equal length.
type Table struct {
	path    string
	rows    int
	columns []column
	// text is the file, which is split again for words, since it is far smaller than its cells.
	text      string
	separator rune
	// exactLabels is as in CSVOptions.
	exactLabels bool
}

// Len returns the number of rows, without the header.
func (t *Table) Len() int { return t.rows }

// Columns returns the columns' names. Without a header they are "0", "1" and so on.
func (t *Table) Columns() []string {
	names := make([]string, len(t.columns))
	for i, c := range t.columns {
		names[i] = c.name
	}
	return names
}

// String gives the file and its size.
func (t *Table) String() string {
	return fmt.Sprintf("%s: %d rows of %d columns (%s)", t.path, t.rows, len(t.columns), t.someNames())
}

func (t *Table) someNames() string {
	names := t.Columns()
	if len(names) > 8 {
		names = slices.Concat(names[:4], []string{"…"}, names[len(names)-2:])
	}
	return strings.Join(names, ", ")
}

// Tensor returns the named columns, or all the numeric ones, as Float32 [rows,
// columns]. A missing cell is NaN, and true and false are 1 and 0. It panics with a
// [*tensor.Error] if a name is unknown, if a cell is not a number, or if Float32 cannot
// tell a column's numbers apart, as with timestamps.
func (t *Table) Tensor(names ...string) *tensor.Tensor {
	columns := t.numericColumns("Tensor", names)
	for _, c := range columns {
		if err := t.checkFloat32(c); err != nil {
			dispatch.Fail("Tensor", "%v", err)
		}
	}
	return tensor.FromAs(tensor.Float32, transposed(t.rows, columns, func(c column) []float64 { return c.values }))
}

// TensorAs is [Table.Tensor] with a chosen dtype. One that is floating point rounds
// the numbers, however much. For any other, every cell must be a whole number.
func (t *Table) TensorAs(dtype tensor.DType, names ...string) *tensor.Tensor {
	columns := t.numericColumns("TensorAs", names)
	if dtype < tensor.Float16 {
		return tensor.FromAs(dtype, transposed(t.rows, columns, t.wholeNumbers))
	}
	return tensor.FromAs(dtype, transposed(t.rows, columns, func(c column) []float64 { return c.values }))
}

// Strings returns a column's cells as they are written, without the spaces around them.
// It panics with a [*tensor.Error] if the name is unknown.
func (t *Table) Strings(name string) []string { return t.strings("Strings", name) }

func (t *Table) strings(label, name string) []string {
	column, cells := t.index(label, name), make([]string, t.rows)
	records, _ := split(t.text, t.separator, -1) // as it was when it was read
	for i, r := range records[len(records)-t.rows:] {
		cells[i] = strings.Clone(r.cell(column))
	}
	return cells
}

func (t *Table) index(label, name string) int {
	i := slices.IndexFunc(t.columns, func(c column) bool { return c.name == name })
	if i < 0 {
		dispatch.Fail(label, "%s has no column %q; it has %s", t.path, name, t.someNames())
	}
	return i
}

// numericColumns returns the named columns, or without names all that are not text.
func (t *Table) numericColumns(label string, names []string) (chosen []column) {
	for _, name := range names {
		chosen = append(chosen, t.columns[t.index(label, name)])
	}
	if len(names) == 0 {
		chosen = slices.DeleteFunc(slices.Clone(t.columns), func(c column) bool { return c.text })
		if len(chosen) == 0 {
			dispatch.Fail(label, "%s has no column of numbers", t.path)
		}
	}
	for _, c := range chosen {
		if c.problem != nil {
			dispatch.Fail(label, "%v", c.problem)
		}
	}
	return chosen
}

// wholeNumbers returns a column exactly. What is too long for a float64 is read again from its text.
func (t *Table) wholeNumbers(c column) []int64 {
	var cells []string
	numbers := make([]int64, t.rows)
	for i, x := range c.values {
		if x != math.Trunc(x) {
			dispatch.Fail("TensorAs", "%s: row %d of column %q is %v, not a whole number", t.path, i+1, c.name, x)
		}
		if math.Abs(x) < maxExactFloat64 {
			numbers[i] = int64(x)
			continue
		}
		if cells == nil {
			cells = t.strings("TensorAs", c.name)
		}
		n, err := strconv.ParseInt(cells[i], 10, 64)
		if err != nil {
			dispatch.Fail("TensorAs", "%s: row %d of column %q is %.80s; a number past 2^53 must be written in plain digits, and fit in an Int64", t.path, i+1, c.name, cells[i])
		}
		numbers[i] = n
	}
	return numbers
}

// transposed returns the values of some columns as rows.
func transposed[T any](count int, columns []column, valuesOf func(column) []T) [][]T {
	values := make([][]T, len(columns))
	for j, c := range columns {
		values[j] = valuesOf(c)
	}
	all := make([]T, count*len(columns))
	rows := make([][]T, count)
	for i := range rows {
		rows[i] = all[i*len(columns):][:len(columns)]
		for j := range columns {
			rows[i][j] = values[j][i]
		}
	}
	return rows
}

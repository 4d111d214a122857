package tensorinfo

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// Window chooses a two-dimensional part of a tensor. The zero Window is all of
// the last two dimensions, at index 0 of the others.
type Window struct {
	// Axes are the dimensions that run down and across. A vector has only the
	// second, and shows as one row. Empty means the last ones.
	Axes []int `json:"axes"`
	// Index has an entry for each dimension, or none for zeros. Along an axis it is where the window starts.
	Index []int `json:"index"`
	// Rows and Columns are how many elements it covers. 0, or too many, is all the rest.
	Rows    int `json:"rows"`
	Columns int `json:"columns"`
	// MaxRows and MaxColumns, up to 1,024 and 64 by default, are how many cells the
	// answer may have. A larger window is divided into blocks.
	MaxRows    int `json:"max_rows"`
	MaxColumns int `json:"max_columns"`
}

// Slice is a window's values, as a grid of cells.
type Slice struct {
	// Window is what was asked for, with its defaults filled in.
	Window Window `json:"window"`
	// Rows and Columns count the cells. Each stands for a block of RowStep × ColumnStep
	// elements, or for fewer at the far edges.
	Rows       int `json:"rows"`
	Columns    int `json:"columns"`
	RowStep    int `json:"row_step"`
	ColumnStep int `json:"column_step"`
	// Values has each block's mean, row by row; of complex elements, their magnitudes'.
	// One NaN or infinity makes its whole block so, and so cannot hide. Of a difference from
	// the pin it has each block's largest, since those of both signs would cancel.
	Values []Number `json:"values"`
	// Min and Max are of the finite Values.
	Min float64 `json:"min"`
	Max float64 `json:"max"`
	// Text has the exact elements, if both steps are 1 and there are at most 4,096. Else it is empty.
	Text []string `json:"text"`
	// Sampled is as for Statistics.
	Sampled bool `json:"sampled"`
}

// Number is a float64 whose JSON is a number, or "NaN", "+Inf" or "-Inf".
type Number float64

// MarshalJSON implements json.Marshaler.
func (n Number) MarshalJSON() ([]byte, error) {
	text := strconv.FormatFloat(float64(n), 'g', -1, 64)
	if !n.finite() {
		text = strconv.Quote(text)
	}
	return []byte(text), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (n *Number) UnmarshalJSON(b []byte) error {
	x, err := strconv.ParseFloat(strings.Trim(string(b), `"`), 64)
	*n = Number(x)
	return err
}

func (n Number) finite() bool { return math.Abs(float64(n)) <= math.MaxFloat64 }

const (
	defaultCells = 64
	maxCells     = 1024
	maxExact     = 4096
)

// resolve fills in w's defaults, and returns the matrix that it covers.
func (e elements) resolve(w *Window) (elements, error) {
	rank := len(e.Dims)
	if len(w.Axes) == 0 {
		w.Axes = append([]int{}, ir.Others(rank, nil)[max(rank-2, 0):]...)
	}
	if len(w.Index) == 0 {
		w.Index = make([]int, rank)
	}
	outside := func(d int) bool { return d < 0 || d >= rank }
	switch {
	case len(w.Axes) != min(rank, 2) || slices.ContainsFunc(w.Axes, outside) || rank > 1 && w.Axes[0] == w.Axes[1]:
		return e, fmt.Errorf("the axes %v are not %d different dimensions of %v", w.Axes, min(rank, 2), e.Type)
	case len(w.Index) != rank:
		return e, fmt.Errorf("the index %v does not have one entry for each dimension of %v", w.Index, e.Type)
	case min(w.Rows, w.Columns, w.MaxRows, w.MaxColumns) < 0 || max(w.MaxRows, w.MaxColumns) > maxCells:
		return e, errors.New("a window's sizes cannot be negative, and it has at most 1,024 cells each way")
	}
	m := e
	m.Dims, m.Strides = []int{1, 1}, []int{0, 0}
	for d, i := range w.Index {
		if i < 0 || i >= max(e.Dims[d], 1) {
			return e, fmt.Errorf("index %d is out of bounds for dimension %d of %v", i, d, e.Type)
		}
		m.First += i * e.Strides[d]
	}
	for i, d := range w.Axes {
		side := i + 2 - len(w.Axes)
		m.Dims[side], m.Strides[side] = e.Dims[d]-w.Index[d], e.Strides[d]
	}
	if ir.Count(e.Dims) == 0 {
		m.Dims = []int{0, 0}
	}
	for side, asked := range []int{w.Rows, w.Columns} {
		if asked > 0 {
			m.Dims[side] = min(m.Dims[side], asked)
		}
	}
	w.Rows, w.Columns = m.Dims[0], m.Dims[1]
	w.MaxRows = cmp.Or(w.MaxRows, defaultCells)
	w.MaxColumns = cmp.Or(w.MaxColumns, defaultCells)
	return m, nil
}

func divideUp(a, b int) int { return (a + b - 1) / b }

func (e elements) slice(w Window) (*Slice, error) {
	m, err := e.resolve(&w)
	if err != nil {
		return nil, err
	}
	s := &Slice{Window: w, RowStep: max(divideUp(w.Rows, w.MaxRows), 1), ColumnStep: max(divideUp(w.Columns, w.MaxColumns), 1), Text: []string{}}
	s.Rows, s.Columns = divideUp(w.Rows, s.RowStep), divideUp(w.Columns, s.ColumnStep)
	if err := m.average(s); err != nil {
		return nil, err
	}
	if finite := slices.DeleteFunc(slices.Clone(s.Values), func(n Number) bool { return !n.finite() }); len(finite) > 0 {
		s.Min, s.Max = float64(slices.Min(finite)), float64(slices.Max(finite))
	}
	if len(s.Values) == w.Rows*w.Columns && len(s.Values) <= maxExact {
		for i := range s.Values {
			s.Text = append(s.Text, m.exact(m.First+i/s.Columns*m.Strides[0]+i%s.Columns*m.Strides[1]))
		}
	}
	return s, nil
}

// average fills in the Values of a matrix's blocks.
func (e elements) average(s *Slice) error {
	// Every skip[side]-th element is visited, which leaves at least one in each whole block.
	size, block, skip := e.Dims, []int{s.RowStep, s.ColumnStep}, []int{1, 1}
	for size[0]/skip[0]*(size[1]/skip[1]) > e.visitLimit() {
		s.Sampled = true
		if block[0]/skip[0] > block[1]/skip[1] {
			skip[0] *= 2
		} else {
			skip[1] *= 2
		}
	}
	s.Values = make([]Number, s.Rows*s.Columns)
	buffer, visited := make([]float64, piece), 0
	for cell := range s.Values {
		top, left := cell/s.Columns*block[0], cell%s.Columns*block[1]
		rows, columns := divideUp(min(block[0], size[0]-top), skip[0]), divideUp(min(block[1], size[1]-left), skip[1])
		mean, largest, share := 0.0, 0.0, 1/float64(rows*columns)
		for row := range rows {
			for at := 0; at < columns; at += piece {
				values := buffer[:min(columns-at, piece)]
				e.decode(values, e.First+(top+row*skip[0])*e.Strides[0]+(left+at*skip[1])*e.Strides[1], skip[1]*e.Strides[1])
				for _, x := range values {
					mean += x * share
				}
				if e.subtraction != nil {
					largest = largestOf(largest, values)
				}
				visited += len(values)
				if visited >= piece {
					if err := e.stop(); err != nil {
						return err
					}
					visited = 0
				}
			}
		}
		s.Values[cell] = Number(mean)
		if e.subtraction != nil && Number(mean).finite() {
			s.Values[cell] = Number(largest)
		}
	}
	return nil
}

// largestOf returns the number that is farthest from 0.
func largestOf(largest float64, others []float64) float64 {
	for _, x := range others {
		if math.Abs(x) > math.Abs(largest) {
			largest = x
		}
	}
	return largest
}

// exact spells an element with the digits that it takes to read it back.
func (e elements) exact(at int) string {
	var whole [1]int64
	var x [2]float64
	switch {
	case e.subtraction != nil:
		e.decode(x[:1], at, 1)
		return strconv.FormatFloat(x[0], 'g', 7, 64)
	case e.DType == ir.Bool:
		return strconv.FormatBool(e.storage[at] != 0)
	case e.DType.IsInt():
		ir.Decode(whole[:], e.DType, e.storage, at, 1)
		return strconv.FormatInt(whole[0], 10)
	case e.DType.IsComplex():
		ir.Decode(x[:], e.DType.Part(), e.storage, 2*at, 1)
		return strings.Trim(strconv.FormatComplex(complex(x[0], x[1]), 'g', -1, 8*e.DType.Size()), "()")
	}
	ir.Decode(x[:1], e.DType, e.storage, at, 1)
	return strconv.FormatFloat(x[0], 'g', -1, 8*ir.Wide(e.DType).Size())
}

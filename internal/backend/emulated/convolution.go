package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// A Conv that does not slide is, for each group, the product of two matrices that are never built: the
// kernel as output features × depth, and the input's patches as depth × columns.
// The depth runs over the kernel's elements and, faster, the input features. The
// columns run over the batch and, faster, the result's positions.

// convolve runs a Conv stage, whose DType is its operands'.
func (c registerClass[T]) convolve(pool workerPool, l *launch, s *stage) {
	w := s.Window
	groups, features, positions := w.Kernel[0], w.Kernel[1], ir.Count(s.Loops[3:])
	columns, depth := s.Loops[0]*positions, ir.Count(w.Kernel[2:])
	height, width := blockShape(groups, features, columns, min(len(pool), max(s.work/grain, 1)))
	height = min(height, maxBlockRows)
	down, across := ceilDiv(features, height), ceilDiv(columns, width)
	result := ir.As[T](l.accumulator)

	pool.each(groups*down*across, s.work*max(len(s.Precision.Passes()), 1), func(worker *worker, task int) {
		group, row, col := task/across/down, task/across%down*height, task%across*width
		rows, cols := min(height, features-row), min(width, columns-col)
		a := &filters[T]{elements: groupOf[T](l, s, 1, group), Window: w, from: -1}
		b := newPatches(groupOf[T](l, s, 0, group), s, col, cols)
		a.first += row * a.strides[1]

		bank := c.bank(worker)
		bank.block = slices.Grow(bank.block[:0], rows*cols)[:rows*cols]
		if block, ok := any(bank.block).([]float32); ok {
			worker.matmul.Pause, worker.matmul.Wanted = l.pause, nil
			worker.matmul.MatMul(block, cols, any(a).(simd.Operand), any(b).(simd.Operand), rows, cols, depth, s.Precision, nil)
		} else {
			clear(bank.block)
			left, right := make([]T, rows), make([]T, cols)
			for k := range depth {
				l.pause()
				a.Pack(left, 1, 0, k, rows, 1)
				b.Pack(right, cols, k, 0, 1, cols)
				addOuter(bank.block, cols, left, right)
			}
		}
		for j := 0; j < cols; {
			item, at := (col+j)/positions, (col+j)%positions
			run := min(positions-at, cols-j)
			for i := range rows {
				copy(result[((item*groups+group)*features+row+i)*positions+at:], bank.block[i*cols+j:][:run])
			}
			j += run
		}
	})
}

// maxBlockRows bounds the scratch that holds a block of the result.
const maxBlockRows = 129 * simd.RowUnit

// elements is one group of an operand.
type elements[T simd.Real] struct {
	data    []byte
	dtype   ir.DType
	first   int
	strides []int
}

func groupOf[T simd.Real](l *launch, s *stage, operand, group int) elements[T] {
	a := &s.Loads[operand]
	return elements[T]{data: l.buffers[a.Buffer], dtype: s.DType, first: startOf(a, l) + group*a.Strides[0], strides: a.Strides}
}

// gather fills rows of dst with the elements that are offsets past base, and past each further step
// from there. A negative offset gives a zero.
func (e *elements[T]) gather(dst []T, stride, base, step, rows int, offsets []int) {
	if floats, ok := any(&dst).(*[]float32); ok && e.dtype == ir.Float32 && len(e.data) > 0 {
		simd.Gather(*floats, stride, ir.As[float32](e.data)[e.first+base:], step, rows, offsets)
		return
	}
	for i := range rows {
		row := dst[i*stride:][:len(offsets)]
		for j, at := range offsets {
			row[j] = 0
			if at >= 0 {
				ir.Decode(row[j:j+1], e.dtype, e.data, e.first+base+i*step+at, 0)
			}
		}
	}
}

type coordinates = [ir.MaxSpatial]int

func unravel(n int, dims []int) (at coordinates) {
	for d, size := range slices.Backward(dims) {
		at[d], n = n%size, n/size
	}
	return at
}

type filters[T simd.Real] struct {
	elements[T]
	*ir.Window
	// offsets holds those of the columns that were last packed, which begin at from.
	offsets []int
	from    int
}

func (f *filters[T]) Pack(dst []T, stride, row, col, rows, cols int) {
	if f.from != col {
		f.from, f.offsets = col, f.offsets[:0]
		for k, tap := col, 0; k < col+cols; k++ {
			feature := k % f.Kernel[2]
			if k == col || feature == 0 {
				tap = f.offsetOf(k / f.Kernel[2])
			}
			f.offsets = append(f.offsets, tap+feature*f.strides[2])
		}
	}
	f.gather(dst, stride, row*f.strides[1], f.strides[1], rows, f.offsets)
}

func (f *filters[T]) offsetOf(tap int) (offset int) {
	at := unravel(tap, f.Kernel[3:])
	for d, size := range f.Kernel[3:] {
		if f.Reversed {
			at[d] = size - 1 - at[d]
		}
		offset += at[d] * f.strides[3+d]
	}
	return offset
}

type patches[T simd.Real] struct {
	elements[T]
	*ir.Window
	// items and corners give each column's offset in the batch, and where its window starts.
	items   []int
	corners []coordinates
	offsets []int
}

func newPatches[T simd.Real](input elements[T], s *stage, col, cols int) *patches[T] {
	p := &patches[T]{elements: input, Window: s.Window, items: make([]int, cols), corners: make([]coordinates, cols), offsets: make([]int, cols)}
	positions := ir.Count(s.Loops[3:])
	for j := range cols {
		p.corners[j] = unravel((col+j)%positions, s.Loops[3:])
		p.items[j] = (col + j) / positions * p.strides[1]
		for d, stride := range p.Stride {
			p.corners[j][d] = p.corners[j][d]*stride - p.Padding[d]
		}
	}
	return p
}

func (p *patches[T]) Pack(dst []T, stride, row, col, rows, cols int) {
	// If no window meets the padding, every element of the kernel has the first one's offsets, moved.
	offsets, inside := p.offsets[:cols], slices.Max(p.Spread) == 1
	for _, tap := range []int{ir.Count(p.Kernel[3:]) - 1, 0} {
		if inside {
			p.locate(offsets, tap, col)
			inside = slices.Min(offsets) >= 0
		}
	}
	for i := 0; i < rows; {
		tap, feature := (row+i)/p.Kernel[2], (row+i)%p.Kernel[2]
		base, features := feature*p.strides[2], min(p.Kernel[2]-feature, rows-i)
		if at := unravel(tap, p.Kernel[3:]); inside {
			for d, dilation := range p.Dilation {
				base += at[d] * dilation * p.strides[3+d]
			}
		} else {
			p.locate(offsets, tap, col)
		}
		p.gather(dst[i*stride:], stride, base, p.strides[2], features, offsets)
		i += features
	}
}

// locate finds where one element of the kernel meets the input, for the columns from col on.
func (p *patches[T]) locate(offsets []int, tap, col int) {
	copy(offsets, p.items[col:])
	at := unravel(tap, p.Kernel[3:])
	for d, spread := range p.Spread {
		shift, size, stride := at[d]*p.Dilation[d], p.Input[3+d], p.strides[3+d]
		for j := range offsets {
			place, whole := p.corners[col+j][d]+shift, true
			if spread > 1 {
				place, whole = place/spread, place%spread == 0
			}
			if whole && offsets[j] >= 0 && uint(place) < uint(size) {
				offsets[j] += place * stride
			} else {
				offsets[j] = -1
			}
		}
	}
}

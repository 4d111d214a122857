package emulated

import (
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// A stream is elements that a fusion reads or writes. An input's are in
// memory, or are a launch's scalar, or else are in an instruction's register.
type stream struct {
	memory                *access
	scalar                *ir.Instr
	instruction, register int
	// size is an element's, and strides are in elements.
	size    int
	strides []int
}

func (st *stream) inRegister() bool { return st.memory == nil && st.scalar == nil }

// locate returns an input's bytes, and the element at which loop position 0 would be. It may use a spare float.
func (st *stream) locate(w *worker, spare *float32) (data []byte, at int) {
	switch {
	case st.memory != nil:
		source := w.source(st.memory)
		return source.data, startOf(&st.memory.Access, w.launch) - source.first
	case st.scalar != nil:
		*spare = decode[float32](w.launch.scalars[st.scalar.Args[0]], st.scalar.DType)
		return bytesOf(unsafe.Slice(spare, 1)), 0
	}
	return bytesOf(w.f32.values[st.register]), -w.first
}

// within panics unless some rows lie in data, which machine code does not check.
func (st *stream) within(data []byte, from, rows, step, reach int) {
	end := from + (rows-1)*step
	_, _ = data[min(from, end)*st.size], data[(max(from, end)+reach+1)*st.size-1]
}

// run computes n loop positions from first, where position 0 would go to dst's element at. It returns
// the position at which it has ended, which is an earlier one if its guard has stopped it.
func (f *fusion) run(w *worker, dst []byte, at, first, n int) (end int) {
	for width := f.sizes[len(f.sizes)-1]; n > 0; {
		rows, cols := 1, min(width-first%width, n)
		if cols == width {
			rows = n / width
		}
		if done := f.rectangle(w, dst, at, first, rows, cols); done < rows*cols {
			return first + done
		}
		first, n = first+rows*cols, n-rows*cols
	}
	return first
}

// lookAhead is how many bytes before it reads its first input a loop asks for them, unless it has something better to ask for.
const lookAhead = 2048

// rectangle computes the same columns of some rows, from one loop position on. A reduction's results go to dst.
// It returns how many elements it has done.
func (f *fusion) rectangle(w *worker, dst []byte, at, first, rows, cols int) (done int) {
	last, frame := len(f.sizes)-1, w.readyFrame()
	for rows > 0 {
		var index [ir.MaxRank + 2]int
		for d, rest := last, first; rest > 0; d-- {
			index[d], rest = rest%f.sizes[d], rest/f.sizes[d]
		}
		some, ahead := min(rows, f.sizes[last-1]-index[last-1]), w.ahead
		for i := range f.streams {
			st := &f.streams[i]
			data, from, step, reach := dst, at, st.strides[last-1], (cols-1)*st.strides[last]
			if i > 0 {
				data, from = st.locate(w, &w.numbers[i])
			}
			for d, stride := range st.strides {
				from += index[d] * stride
			}
			if i == 0 && f.sink == alongRows {
				from, step, reach, dst = 0, 1, 0, dst[some*st.size:]
			} else if i == 0 && f.sink == downColumns {
				from, step = 0, 0
				frame.Point(len(f.streams), data, 0)
			}
			st.within(data, from, some, step, reach)
			frame.Point(i, data[from*st.size:], step*st.size)
			if ahead == nil && i > 0 && reach > 0 && st.size == 4 && f.sink != downColumns {
				ahead = data[min(from*st.size+lookAhead, len(data)-1):]
			}
		}
		more := f.loop.Run(frame, some, cols, ahead)
		done += more
		if more < some*cols {
			break
		}
		first, rows = first+some*f.sizes[last], rows-some
	}
	return done
}

func (w *worker) readyFrame() *simd.Frame {
	if w.frame == nil {
		w.frame, w.numbers = simd.NewFrame(), simd.Aligned[float32](simd.MaxStreams)
		w.guard = simd.Anything
	}
	if w.guard != w.tolerance {
		w.guard = w.tolerance
		simd.Tolerate(w.frame, w.guard)
	}
	return w.frame
}

// A rowPlan is a stage of a row kernel whose streams all move evenly from row to row. Their
// places are found once a task, since a call is so short that finding them would take as long.
type rowPlan struct {
	loop    *simd.Loop
	streams []evenStream
	numbers []float32
	// Each row of the kernel is so many of the loop's rows, of so many columns. With no rows, it adds columns to one.
	rows, cols int
}

// An evenStream counts in bytes.
type evenStream struct {
	data               []byte
	from, perRow, step int
}

// plan prepares for the rows of length loop positions from lo up to hi, which go some at a time. The
// worker must be ready for the first. If the stage cannot be planned, the loop is nil.
func (c *rowPlan) plan(w *worker, s *stage, length, lo, hi, some int, local bool) {
	f := &s.fused
	c.loop, c.streams, c.rows, c.cols = nil, c.streams[:0], 0, length
	switch {
	case f.sink == toRegister || len(f.sizes) != 2 || f.sink == alongRows && f.sizes[1] > span:
		return
	case length%f.sizes[1] == 0:
		c.rows, c.cols = length/f.sizes[1], f.sizes[1]
	case f.sizes[0] > 1:
		return
	}
	c.loop = f.loop
	if len(c.numbers) < len(f.streams) {
		c.numbers = simd.Aligned[float32](len(f.streams))
	}
	for i := range f.streams {
		st := &f.streams[i]
		data, at, step, stride, moves := w.out.data, -w.out.first, st.strides[0], st.strides[1], !local
		if i > 0 {
			data, at = st.locate(w, &c.numbers[i])
			moves = st.memory != nil && st.memory.Buffer >= ir.Positions
		} else if f.sink == alongRows {
			step, stride = 1, 0
		}
		perRow, rows := c.rows*step, hi-lo
		if c.rows == 0 {
			perRow = length * stride
		}
		if !moves {
			rows = min(rows, some)
		}
		at += lo * perRow
		if c.rows == 0 {
			st.within(data, at, 1, 0, (rows*length-1)*stride)
		} else {
			st.within(data, at, rows*c.rows, step, (c.cols-1)*stride)
		}
		if !moves {
			perRow = 0
		}
		c.streams = append(c.streams, evenStream{data: data, from: (at - lo*perRow) * st.size, perRow: perRow * st.size, step: step * st.size})
	}
}

// run returns how many loop positions it has done.
func (c *rowPlan) run(w *worker, lo, hi int) (done int) {
	frame := w.readyFrame()
	for i := range c.streams {
		st := &c.streams[i]
		frame.Point(i, st.data[st.from+lo*st.perRow:], st.step)
	}
	if c.rows == 0 {
		return c.loop.Run(frame, 1, (hi-lo)*c.cols, w.ahead)
	}
	return c.loop.Run(frame, (hi-lo)*c.rows, c.cols, w.ahead)
}

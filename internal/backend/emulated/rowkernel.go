package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// The stages of a row kernel take turns on about band elements, and a task is up to maxBands of those.
const band, maxBands = 4096, 16

// runRows runs all the stages of a row kernel on a few rows, and then on the next few.
// What the stages pass on stays in the worker's own scratch, and so in cache.
func (c crew) runRows(l *launch, k *ir.Kernel, stages []*stage) {
	longest, work, lengths := 0, 0, make([]int, len(stages))
	for i, s := range stages {
		lengths[i] = ir.Count(s.Loops) / k.Rows
		longest, work = max(longest, lengths[i]), work+s.work
	}
	rows := max(band/longest, 1)
	perTask := rows * min(ceilDiv(k.Rows, rows*8*len(c)), maxBands)
	streamed := l.streamed(stages, k.Rows*longest)
	c.each(ceilDiv(k.Rows, perTask), work, func(w *worker, task int) {
		for len(w.locals) < len(k.Locals) {
			w.locals = append(w.locals, window{})
		}
		for lo := task * perTask; lo < min((task+1)*perTask, k.Rows); lo += rows {
			hi, ahead := min(lo+rows, k.Rows), streamed
			for i, s := range stages {
				if s.begin(w, l); i < len(k.Locals) {
					w.locals[i].cover(k.Locals[i], k.Rows, lo, hi)
					w.out = w.locals[i]
				}
				// Memory would be idle during most stages, so each fetches the next rows of one buffer.
				if len(ahead) > 0 && lengths[i] == longest && hi < k.Rows {
					w.ahead, ahead = ahead[0][hi*longest:], ahead[1:]
				}
				if s.Prim == ir.Copy {
					s.typed.store(w, s, lo*lengths[i], hi*lengths[i])
				} else {
					s.typed.reduceRows(w, s, lo*lengths[i], hi*lengths[i])
				}
			}
		}
	})
}

// streamed lists the buffers of count f32 that some stages go through in order.
func (l *launch) streamed(stages []*stage, count int) (all [][]float32) {
	add := func(data []byte) {
		if floats := ir.As[float32](data); len(floats) == count && !slices.ContainsFunc(all, func(x []float32) bool { return &x[0] == &floats[0] }) {
			all = append(all, floats)
		}
	}
	for _, s := range stages {
		for _, a := range s.loads {
			if a.Buffer >= 0 && a.contiguous {
				add(l.buffers[a.Buffer])
			}
		}
	}
	add(l.result)
	return all
}

// A window is the part of a buffer from one element on.
type window struct {
	data  []byte
	first int
}

// cover makes room for some of the rows of a t.
func (w *window) cover(t ir.Type, rows, lo, hi int) {
	length := ir.Count(t.Dims) / rows
	size := (hi - lo) * length * t.DType.Size()
	if cap(w.data) < size {
		w.data = simd.Aligned[byte](size)
	}
	w.data, w.first = w.data[:size], lo*length
}

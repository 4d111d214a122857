package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// The stages of a row kernel take turns on about band elements, and a task is up to maxBands of those.
const band, maxBands = 4096, 64

// runRows runs all the stages of a row kernel on a few rows, and then on the next few.
// What the stages pass on stays in the worker's own scratch, and so in cache.
func (pool workerPool) runRows(l *launch, k *ir.Kernel, stages []*stage) {
	longest, work, lengths := 0, 0, make([]int, len(stages))
	for i, s := range stages {
		lengths[i] = ir.Count(s.Loops) / k.Rows
		longest, work = max(longest, lengths[i]), work+s.work
	}
	rows := min(max(band/longest, 1), k.Rows)
	perTask := pool.share(k.Rows, rows, maxBands)
	streamed := l.streamed(stages, k.Rows*longest)
	pool.each(ceilDiv(k.Rows, perTask), work, func(w *worker, task int) {
		for len(w.locals) < len(stages) {
			w.locals = append(w.locals, window{})
			w.rowPlans = append(w.rowPlans, rowPlan{})
		}
		first, end := task*perTask, min((task+1)*perTask, k.Rows)
		ready := func(i int) {
			stages[i].begin(w, l)
			if i < len(k.Locals) {
				w.out = w.locals[i]
			}
		}
		for i, s := range stages {
			if i < len(k.Locals) && lengths[i] > 0 {
				w.locals[i].cover(k.Locals[i], k.Rows, first, first+rows)
			}
			ready(i)
			w.rowPlans[i].plan(w, s, lengths[i], first, end, rows, i < len(k.Locals))
		}
		for lo := first; lo < end; lo += rows {
			l.pause()
			hi, ahead := min(lo+rows, end), streamed
			for i, s := range stages {
				if lengths[i] == 0 {
					continue
				}
				even := &w.rowPlans[i]
				w.ahead = nil
				if even.loop == nil {
					ready(i)
				}
				// Memory would be idle during most stages, so each fetches the next rows of one buffer.
				if len(ahead) > 0 && lengths[i] == longest && hi < k.Rows {
					w.ahead, ahead = ahead[0][4*hi*longest:], ahead[1:]
				}
				switch {
				case even.loop != nil:
					if end := lo*lengths[i] + even.run(w, lo, hi); end < hi*lengths[i] { // its guard has stopped it
						ready(i)
						s.typed.store(w, s, end, hi*lengths[i])
					}
				case s.Prim == ir.Copy:
					s.typed.store(w, s, lo*lengths[i], hi*lengths[i])
				default:
					s.typed.reduceRows(w, s, lo*lengths[i], hi*lengths[i])
				}
			}
			if last := stages[len(k.Locals)]; last.watched && last.Prim != ir.Copy {
				perRow := len(l.result) / last.DType.Size() / k.Rows
				w.checkResult(l, last, lo*perRow, hi*perRow)
			}
			for i := range k.Locals {
				w.locals[i].first += w.locals[i].count
			}
		}
		for i := range stages {
			clear(w.rowPlans[i].streams) // which would keep small buffers alive
		}
	})
}

// streamed lists the buffers of count f32 that some stages go through in order.
func (l *launch) streamed(stages []*stage, count int) (all [][]byte) {
	add := func(data []byte) {
		if len(data) == 4*count && !slices.ContainsFunc(all, func(x []byte) bool { return &x[0] == &data[0] }) {
			all = append(all, data)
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
	data []byte
	// count is set for a local, and is its elements.
	first, count int
}

// cover makes room for some of the rows of a t.
func (w *window) cover(t ir.Type, rows, lo, hi int) {
	length := ir.Count(t.Dims) / rows
	size := (hi - lo) * length * t.DType.Size()
	if cap(w.data) < size {
		w.data = simd.Aligned[byte](size)
	}
	w.data, w.first, w.count = w.data[:size], lo*length, (hi-lo)*length
}

package emulated

import (
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// side is that of the squares in which a transpose goes, so that it uses all of each cache line that it touches.
const side = 128

// transposes reports whether a stage only copies f32 matrices whose columns are contiguous.
func (s *stage) transposes() bool {
	if s.Prim != ir.Copy || s.DType != ir.Float32 || !s.dest.contiguous || s.Code[0].DType != ir.Float32 || len(s.loads) != 1 {
		return false
	}
	for i, in := range s.Code {
		if i == 0 && in.Prim != ir.Param || i > 0 && (in.Prim != ir.Copy || in.DType != ir.Float32) {
			return false
		}
	}
	a, rank := s.loads[0], len(s.loads[0].sizes)
	return a.Buffer >= 0 && a.Index == nil && rank >= 2 && a.strides[rank-2] == 1 && min(a.sizes[rank-2], a.sizes[rank-1]) >= 8
}

func (pool workerPool) transpose(l *launch, s *stage) {
	a, rank := s.loads[0], len(s.loads[0].sizes)
	rows, cols, dst := a.sizes[rank-2], a.sizes[rank-1], ir.As[float32](l.result)
	strips := ceilDiv(rows, side)
	pool.each(ir.Count(a.sizes[:rank-2])*strips, s.work, func(w *worker, task int) {
		item, row := task/strips, task%strips*side
		from := simd.Matrix{Data: l.buffers[a.Buffer], DType: ir.Float32, First: startOf(&a.Access, l), RowStride: 1, ColStride: a.stride()}
		for d, rest := rank-3, item; d >= 0; d, rest = d-1, rest/a.sizes[d] {
			from.First += rest % a.sizes[d] * a.strides[d]
		}
		// The rows of the result may all fall in one cache set, so a square is turned in scratch.
		if cap(w.f32.block) < side*side {
			w.f32.block = make([]float32, side*side)
		}
		square := w.f32.block[:side*side]
		for col := 0; col < cols; col += side {
			l.pause()
			height, width := min(side, rows-row), min(side, cols-col)
			from.Pack(square, side, row, col, height, width)
			for i := range height {
				line := dst[(item*rows+row+i)*cols:][col:cols]
				copy(line[:width], square[i*side:])
				simd.Prefetch(bytesOf(line[width:min(2*side, len(line))]))
			}
		}
	})
}

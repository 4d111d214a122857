package emulated

// A ragged product is an ordinary matmul for each group that is not empty. All of them are cut into
// blocks, which the workers share. So a matrix whose group has no rows is never read.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
	"github.com/gotpu/gotpu/internal/simd"
)

// A groupProduct is a × b, of m rows, n columns and depth k. Its result starts at first.
type groupProduct struct {
	a, b           simd.Matrix
	first, m, n, k int
}

// groupsOf returns the products of one item of a ragged stage's batch, without the empty ones.
func (l *launch) groupsOf(s *stage, item int) (products []groupProduct) {
	r := s.Ragged()
	if slices.Contains(s.Loops, 0) { // and then nothing says that its loads are inside their buffers
		return nil
	}
	rank, start := len(r.Batch), 0
	for group := range r.Groups {
		place := func(a *ir.Access) int { return l.placeOf(a, s.Loops[:rank+1], item*r.Groups+group) }
		operand := func(a *ir.Access, down, across int) simd.Matrix {
			return simd.Matrix{Data: l.buffers[a.Buffer], DType: s.DType, First: place(a), RowStride: a.Strides[down], ColStride: a.Strides[across]}
		}
		end := min(int(ir.As[int32](l.buffers[s.Loads[2].Buffer])[place(&s.Loads[2])]), r.Length())
		if end <= start {
			continue
		}
		p := groupProduct{a: operand(&s.Loads[0], rank+1, rank+3), b: operand(&s.Loads[1], rank+3, rank+2), m: r.M, n: r.N, k: r.K}
		if s.Prim == ir.RaggedDot {
			p.a = p.a.From(start, 0)
			p.m = end - start
			p.first = (item*r.M + start) * r.N
		} else {
			p.a, p.b = p.a.From(0, start), p.b.From(start, 0)
			p.k = end - start
			p.first = (item*r.Groups + group) * r.M * r.N
		}
		products = append(products, p)
		start = end
	}
	return products
}

// ragged runs a RaggedDot or a RaggedContract stage, whose DType is its operands'.
func (pool workerPool) ragged(l *launch, s *stage) {
	r := s.Ragged()
	var products []groupProduct
	for item := range ir.Count(r.Batch) {
		products = append(products, l.groupsOf(s, item)...)
	}

	// What no product writes is zero.
	size, written, work := ir.Wide(s.DType).Size(), 0, 0
	for _, p := range products {
		clear(l.accumulator[written*size : p.first*size])
		written = p.first + p.m*p.n
		work += max(p.m/4, 1) * p.n * p.k
	}
	clear(l.accumulator[written*size:])

	var blocks []groupProduct
	for _, p := range products {
		height, width := blockShape(len(products), p.m, p.n, min(len(pool), max(work/grain, 1)))
		for row := 0; row < p.m; row += height {
			for col := 0; col < p.n; col += width {
				blocks = append(blocks, groupProduct{
					a: p.a.From(row, 0), b: p.b.From(0, col), first: p.first + row*r.N + col,
					m: min(height, p.m-row), n: min(width, p.n-col), k: p.k,
				})
			}
		}
	}
	pool.each(len(blocks), work, func(w *worker, task int) {
		p := &blocks[task]
		if s.DType == ir.Float64 {
			plainProduct(l, ir.As[float64](l.accumulator)[p.first:], r.N, p.a, p.b, p.m, p.n, p.k, func(int, int) {})
			return
		}
		w.operands = [2]simd.Matrix{p.a, p.b}
		defer clear(w.operands[:])
		w.matmul.Pause, w.matmul.Wanted = l.pause, nil
		w.matmul.MatMul(ir.As[float32](l.accumulator)[p.first:], r.N, &w.operands[0], &w.operands[1], p.m, p.n, p.k, s.Precision, nil)
	})
}

// ragged returns the sources of an element, which are in the row and the column that its group multiplies.
func (t *tracer) ragged(s *stage, position int) (from origin.Sources) {
	r := s.Ragged()
	item := position / ir.Count(r.Result()[len(r.Batch):])
	if t.groups == nil || t.groupsItem != item {
		t.groups, t.groupsItem = t.launch.groupsOf(s, item), item
	}
	for _, p := range t.groups {
		if at := position - p.first; at >= 0 && at < p.m*p.n {
			row := line{buffer: s.Loads[0].Buffer, first: p.a.From(at/p.n, 0).First, stride: p.a.ColStride, count: p.k}
			column := line{buffer: s.Loads[1].Buffer, first: p.b.From(0, at%p.n).First, stride: p.b.RowStride, count: p.k}
			from.Merge(t.remembered(row))
			from.Merge(t.remembered(column))
		}
	}
	return from
}

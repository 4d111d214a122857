package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// pause stands in for the job's, since the body of a custom kernel has no job of its own.
func (l *launch) pause() {
	if l.outer != nil {
		l = l.outer
	}
	l.job.pause()
}

// runCustom shares a custom kernel's runs among the cores. Each takes its steps alone,
// in memory of its own that stands for VMEM.
func (pool workerPool) runCustom(l *launch, s *stage) {
	loop, width := s.Loop, s.Loop.Width()
	steps := loop.Steps
	if loop.Table != nil {
		steps = loop.ListSteps(ir.As[int32](l.buffers[s.Loads[len(loop.In)].Buffer]), loop.RowsTaken(l.scalars))
	}
	var starts []int
	for row := 0; row < len(steps); row += width {
		if row == 0 || steps[row] != 0 {
			starts = append(starts, row)
		}
	}
	clear(l.result) // for the blocks that no step visits
	cores := make([]*core, len(pool))
	pool.each(ir.Count(loop.Batch)*len(starts), s.work/max(loop.Count(), 1)*(len(steps)/width), func(w *worker, task int) {
		i, slice, run := 0, task/len(starts), task%len(starts)
		for &pool[i] != w {
			i++
		}
		if cores[i] == nil {
			cores[i] = takeCore(pool[i:i+1], l, s)
		}
		if cores[i].slice != slice {
			cores[i].slice = slice
			clear(cores[i].held)
		}
		end := len(steps)
		if run+1 < len(starts) {
			end = starts[run+1]
		}
		var indices []int
		for row := range slices.Chunk(steps[starts[run]:end], width) {
			indices = cores[i].runGridStep(row)
		}
		cores[i].store(indices)
	})
	for _, c := range cores {
		if c != nil {
			c.outer, c.workers = nil, nil
			s.idleCores.Put(c)
		}
	}
}

// A core runs a custom kernel's body, one step after another.
type core struct {
	launch
	workers workerPool
	stage   *stage
	// held gives the block that it has of each input, within one slice of the batch.
	slice int
	held  [][]int
}

// takeCore reuses the memory of an earlier launch's core if it can, since making that takes as long as a short kernel.
func takeCore(alone workerPool, outer *launch, s *stage) *core {
	c, isReused := s.idleCores.Get().(*core)
	if !isReused {
		c = newCore(s)
	}
	c.workers, c.outer, c.scalars = alone, outer, c.scalars[:0]
	clear(c.held)
	for _, i := range s.Loop.Scalars {
		c.scalars = append(c.scalars, outer.scalars[i])
	}
	return c
}

func newCore(s *stage) *core {
	x := s.Loop.Body
	c := &core{stage: s, held: make([][]int, len(s.Loads))}
	c.program = s.body
	c.accumulators = make([][]byte, len(x.Kernels))
	var spare [][]byte
	get := func(t ir.Type) (block []byte) {
		if i := slices.IndexFunc(spare, func(b []byte) bool { return int64(len(b)) == t.Bytes() }); i >= 0 {
			block = spare[i]
			spare = slices.Concat(spare[:i], spare[i+1:])
			return block
		}
		return t.NewBytes()
	}
	for _, t := range x.Buffers[:x.Params] {
		c.buffers = append(c.buffers, get(t))
	}
	for k, kernel := range x.Kernels {
		t, first := x.Buffers[x.Result(k)], kernel.Stages[0]
		result := get(t)
		c.buffers = append(c.buffers, result)
		c.accumulators[k] = result
		if kernel.Rows == 0 && first.DType != t.DType {
			c.accumulators[k] = get(ir.Type{DType: first.DType, Dims: t.Dims})
			spare = append(spare, c.accumulators[k])
		}
		for _, b := range append([]int{kernel.Reuses}, kernel.Frees...) {
			if b != ir.NoBuffer {
				spare = append(spare, c.buffers[b])
			}
		}
	}
	return c
}

// runGridStep runs the step that a row describes, and returns the indices of its blocks of the results.
func (c *core) runGridStep(row []int) []int {
	loop, x := c.stage.Loop, c.stage.Loop.Body
	for d, n := range row[:loop.Rank] {
		ir.As[int64](c.buffers[0])[d] = int64(n)
	}
	row = row[loop.Rank:]
	for i, in := range loop.In {
		index := row[:len(in.Dims)]
		row = row[len(index):]
		if c.held[i] == nil || !slices.Equal(c.held[i], index) {
			c.held[i] = index
			if overhangs(in, index) {
				clear(c.buffers[1+i])
			}
			eachLine(in, index, c.outer.buffers[c.stage.Loads[i].Buffer][int64(c.slice)*in.Bytes():], c.buffers[1+i], func(array, block []byte) { copy(block, array) })
		}
	}
	for k := range x.Kernels {
		c.runStep(c.workers, k)
	}
	for i, out := range x.Outputs {
		copy(c.buffers[1+len(loop.In)+i], c.buffers[out])
	}
	return row
}

func (c *core) store(indices []int) {
	loop := c.stage.Loop
	result := c.outer.result[int64(c.slice)*c.stage.Loop.Result().Bytes():]
	for i, out := range loop.Out {
		eachLine(out, indices[:len(out.Dims)], result, c.buffers[1+len(loop.In)+i], func(array, block []byte) { copy(array, block) })
		indices, result = indices[len(out.Dims):], result[out.Bytes():]
	}
}

// overhangs reports whether any of a block is outside its array.
func overhangs(b ir.Blocked, index []int) bool {
	for d, size := range b.Block {
		if index[d] < 0 || index[d] >= b.Dims[d]/size {
			return true
		}
	}
	return false
}

// eachLine calls f with each run of bytes that a block shares with its array. An index may be anything.
func eachLine(b ir.Blocked, index []int, array, block []byte, f func(array, block []byte)) {
	size := b.DType.Size()
	if len(b.Dims) == 0 {
		f(array[:size], block[:size])
		return
	}
	n, edge := b.Dims[0], b.Block[0]
	if index[0] < 0 || index[0] >= ceilDiv(n, edge) {
		return
	}
	first := index[0] * edge
	inner := ir.Blocked{Type: ir.Type{DType: b.DType, Dims: b.Dims[1:]}, Block: b.Block[1:]}
	count := min(edge, n-first)
	arrayStride := ir.Count(inner.Dims) * size
	blockStride := ir.Count(inner.Block) * size
	if slices.Equal(inner.Dims, inner.Block) {
		f(array[first*arrayStride:][:count*arrayStride], block[:count*arrayStride])
		return
	}
	for i := range count {
		eachLine(inner, index[1:], array[(first+i)*arrayStride:], block[i*blockStride:], f)
	}
}

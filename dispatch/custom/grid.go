package custom

// This file checks a kernel against its inputs, and works out the types of its blocks and results.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// maxGrid bounds a kernel's positions, for each of which the host works out its blocks.
const maxGrid = 1 << 20

// measure checks a kernel against its inputs, and fills in all of its grid but the steps.
func (k *kernelCall) measure(l *dispatch.Locked, inputs []*dispatch.Handle) {
	if k.Count != nil {
		k.measureArrays(l, inputs[:len(inputs)-1])
		k.measureTable(l.Tensor(inputs[len(inputs)-1]).Type)
		return
	}
	k.measureArrays(l, inputs)
	if i := slices.IndexFunc(k.blocks(), func(b Block) bool { return b.Columns != nil }); i >= 0 {
		fault.Fail("the block of %s has Columns, and the kernel has no Table", k.describe(i))
	}
}

// blocks lists those of the inputs, and then those of the results.
func (k *Kernel) blocks() []Block {
	blocks := slices.Clone(k.In)
	for _, out := range k.Out {
		blocks = append(blocks, out.Block)
	}
	return blocks
}

func (k *kernelCall) measureArrays(l *dispatch.Locked, inputs []*dispatch.Handle) {
	switch positions := (ir.Type{DType: ir.Bool, Dims: k.Grid}); {
	case l.Blocks != nil:
		fault.Fail("a kernel's body cannot call a kernel")
	case k.Body == nil || len(k.Out) == 0:
		fault.Fail("a kernel needs a Body and at least one Out")
	case len(inputs) != len(k.In):
		fault.Fail("it has blocks for %d inputs, and was given %d", len(k.In), len(inputs))
	case positions.Check() != nil || ir.Count(k.Grid) > maxGrid:
		fault.Fail("the grid %v must have sizes from 0, and at most 2^20 steps; use larger blocks", k.Grid)
	case k.Batched < 0 || k.Batched > 0 && len(inputs) == 0:
		fault.Fail("Batched must count dimensions of the inputs, and %d does not", k.Batched)
	}
	k.grid.Name, k.grid.Rank, k.grid.Batched = k.Name, 1+len(k.Grid), k.Batched
	usual := ir.Float32
	for i, h := range slices.Backward(inputs) {
		t := l.Tensor(h).Type
		if len(t.Dims) < k.Batched || i+1 < len(inputs) && !slices.Equal(t.Dims[:k.Batched], k.batch) {
			fault.Fail("the inputs must share their first %d dimensions, and input %d is %v", k.Batched, i, t)
		}
		k.batch, t.Dims = t.Dims[:k.Batched], t.Dims[k.Batched:]
		usual = t.DType
		k.grid.In = slices.Insert(k.grid.In, 0, k.In[i].over(fmt.Sprint("input ", i), t))
	}
	for _, out := range k.Out {
		k.results = append(k.results, ir.Type{DType: cmp.Or(out.DType, usual), Dims: slices.Clone(out.Dims)})
	}
	for i, t := range k.results {
		k.grid.Out = append(k.grid.Out, k.Out[i].over(fmt.Sprint("result ", i), t))
		k.grid.Out[i].DType = carrier(k.results)
		k.grid.DTypes = append(k.grid.DTypes, t.DType)
		fault.Must(ir.Stacked(k.batch, t).Check())
	}
	fault.Must(ir.Stacked(k.batch, k.grid.Result()).Check())
	for i, s := range k.Scratch {
		k.scratch = append(k.scratch, ir.Type{DType: cmp.Or(s.DType, ir.Float32), Dims: slices.Clone(s.Dims)})
		needReal(fmt.Sprint("scratch ", i), k.scratch[i])
	}
}

func needReal(name string, t ir.Type) {
	if err := t.Check(); err != nil {
		fault.Fail("%s: %v", name, err)
	}
	if t.DType.IsComplex() {
		fault.Fail("%s is %v, and a kernel takes no complex tensors; use Real and Imag", name, t)
	}
}

// carrier returns a dtype that holds every result exactly, since a kernel fills one buffer.
func carrier(results []ir.Type) ir.DType {
	has := func(f func(ir.DType) bool) bool {
		return slices.ContainsFunc(results, func(t ir.Type) bool { return f(t.DType) })
	}
	switch {
	case !has(func(d ir.DType) bool { return d != results[0].DType }):
		return results[0].DType
	case !has(ir.DType.IsFloat):
		return ir.Int64
	case has(func(d ir.DType) bool { return d == ir.Int64 }):
		fault.Fail("a kernel cannot have results of both Int64 and a floating-point dtype; use Int32")
	case has(func(d ir.DType) bool { return d == ir.Int32 || d == ir.Float64 }):
		return ir.Float64
	}
	return ir.Float32
}

// over gives the block all of a tensor's dimensions.
func (b Block) over(name string, t ir.Type) ir.Blocked {
	needReal(name, t)
	block := slices.Repeat([]int{1}, len(t.Dims))
	if b.Shape == nil {
		for d, n := range t.Dims {
			block[d] = max(n, 1)
		}
		return ir.Blocked{Type: t, Block: block}
	}
	if len(b.Shape) > len(block) || (ir.Type{DType: t.DType, Dims: b.Shape}).Check() != nil || slices.Contains(b.Shape, 0) {
		fault.Fail("%v is no shape for a block of %s, %v", b.Shape, name, t)
	}
	copy(block[len(block)-len(b.Shape):], b.Shape)
	return ir.Blocked{Type: t, Block: block}
}

// seen is the shape that the body sees.
func (b Block) seen(full ir.Blocked) []int {
	if b.Shape == nil {
		return full.Block
	}
	return full.Block[len(full.Block)-len(b.Shape):]
}

// index needs no lock. Without a function it is the position, or for a whole tensor, zeros.
func (b Block) index(at []int, rank int) []int {
	if b.Index != nil {
		return b.Index(slices.Clone(at))
	}
	index := make([]int, rank)
	if b.Shape != nil {
		copy(index, at)
	}
	return index
}

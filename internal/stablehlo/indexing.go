package stablehlo

// This file prints slices, gathers and scatters, in the forms that legalize leaves them in.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// fixedSlice takes count elements, step apart, from start along a dimension.
func (p *printer) fixedSlice(x value, dim, start, count, step int) value {
	rank := len(x.Dims)
	dims, limit := slices.Clone(x.Dims), slices.Clone(x.Dims)
	dims[dim], limit[dim] = count, start+ir.Span(count, step)
	return p.emit("slice", ir.Type{DType: x.DType, Dims: dims}, attrs("start_indices = %s, limit_indices = %s, strides = %s",
		array(only(rank, dim, start, 0)), array(limit), array(only(rank, dim, step, 1))), x)
}

// corner returns the start indices of a slice of x along a dimension.
func (p *printer) corner(x value, dim int, start value) []value {
	starts := slices.Repeat([]value{p.constant(0, start.Type)}, len(x.Dims))
	starts[dim] = start
	return starts
}

func (p *printer) dynamicSlice(x value, dim int, start value, length int) value {
	dims := slices.Clone(x.Dims)
	dims[dim] = length
	return p.emit("dynamic_slice", ir.Type{DType: x.DType, Dims: dims}, attrs("slice_sizes = %s", array(dims)),
		append([]value{x}, p.corner(x, dim, start)...)...)
}

func (p *printer) dynamicUpdate(x value, dim int, start, update value) value {
	return p.emit("dynamic_update_slice", x.Type, "", append([]value{x, update}, p.corner(x, dim, start)...)...)
}

func (p *printer) slice(n ir.Node, args []value) value {
	x, dim, step := args[0], n.Attr[0], n.Attr[1]
	count := n.Type.Dims[dim]
	if len(args) == 1 {
		return p.fixedSlice(x, dim, n.Attr[2], count, step)
	}
	span := p.dynamicSlice(x, dim, args[1], ir.Span(count, step))
	if step == 1 {
		return span
	}
	return p.fixedSlice(span, dim, 0, count, step)
}

// spread puts x's elements step apart from start along a dimension of some length, with fill around them.
func (p *printer) spread(x, fill value, dim, start, step, length int) value {
	rank, dims := len(x.Dims), slices.Clone(x.Dims)
	dims[dim] = length
	after := length - start - ir.Span(x.Dims[dim], step)
	return p.emit("pad", ir.Type{DType: x.DType, Dims: dims}, attrs("edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s",
		array(only(rank, dim, start, 0)), array(only(rank, dim, after, 0)), array(only(rank, dim, step-1, 0))), x, fill)
}

func (p *printer) updateSlice(n ir.Node, args []value) value {
	x, update, dim, step := args[0], args[len(args)-1], n.Attr[0], n.Attr[1]
	if len(x.Dims) == 0 {
		return p.spread(update, x, dim, n.Attr[2], step, n.Type.Dims[dim])
	}
	start := args[1]
	if len(args) == 2 {
		start = p.constant(ir.Number(n.Attr[2]), ir.Type{DType: positionDType(x.Dims[dim])})
	}
	if length := ir.Span(update.Dims[dim], step); step > 1 {
		spread := func(v value) value { return p.spread(v, p.constant(0, ir.Type{DType: v.DType}), dim, 0, step, length) }
		old := p.dynamicSlice(x, dim, start, length)
		update = p.emit("select", old.Type, "", spread(p.constant(1, ir.Type{DType: ir.Bool, Dims: update.Dims})), spread(update), old)
	}
	return p.dynamicUpdate(x, dim, start, update)
}

// positionDType holds any position along a dimension of some size.
func positionDType(size int) ir.DType {
	if (ir.Range{Greatest: float64(size)}).Fits(ir.Int32) {
		return ir.Int32
	}
	return ir.Int64
}

func (p *printer) clamp(x value, least, greatest int) value {
	bound := func(n int) value { return p.constant(ir.Number(n), ir.Type{DType: x.DType}) }
	return p.emit("clamp", x.Type, "", bound(least), x, bound(greatest))
}

// An indexing says what each dimension of a gather or a scatter is for, in StableHLO's terms.
type indexing struct {
	// whole lists those along which one index stands for all elements. operand and index list those that each keeps.
	whole, operand, index []int
	// dim is the one that is indexed, and the batches are those that both keep. They count among what each keeps.
	dim                      int
	operandBatch, indexBatch []int
}

func indexingOf(x, index []int, dim int) (in indexing) {
	for d := range x {
		switch {
		case d == dim:
			in.dim = len(in.operand)
			in.operand, in.index = append(in.operand, d), append(in.index, d)
		case index[d] == 1:
			in.operand, in.whole = append(in.operand, d), append(in.whole, d)
		case x[d] == 1:
			in.index = append(in.index, d)
		default:
			in.operandBatch, in.indexBatch = append(in.operandBatch, len(in.operand)), append(in.indexBatch, len(in.index))
			in.operand, in.index = append(in.operand, d), append(in.index, d)
		}
	}
	return in
}

// indices returns those of a gather or a scatter as StableHLO takes them: clamped, and each a vector of one number.
func (p *printer) indices(in indexing, index value, size int) value {
	return p.clamp(p.reshape(index, append(ir.Pick(index.Dims, in.index), 1)), 0, size-1)
}

func (p *printer) gather(n ir.Node, x, index value) value {
	dim := n.Attr[0]
	in := indexingOf(x.Dims, index.Dims, dim)
	sizes := slices.Repeat([]int{1}, len(x.Dims))
	for _, d := range in.whole {
		sizes[d] = x.Dims[d]
	}
	return p.emit("gather", n.Type, attrs("dimension_numbers = #stablehlo.gather<offset_dims = %[1]s, collapsed_slice_dims = [%[2]d], "+
		"operand_batching_dims = %[3]s, start_indices_batching_dims = %[4]s, start_index_map = [%[2]d], index_vector_dim = %[5]d>, slice_sizes = %[6]s",
		ints(in.whole), in.dim, ints(in.operandBatch), ints(in.indexBatch), len(in.index), array(ir.Pick(sizes, in.operand))),
		p.reshape(x, ir.Pick(x.Dims, in.operand)), p.indices(in, index, x.Dims[dim]))
}

func (p *printer) scatter(n ir.Node, x, index, updates value) value {
	dim := n.Attr[0]
	switch count := ir.Count(index.Dims); {
	case count == 0:
		return x
	case count == 1 && n.Prim == ir.ScatterSet:
		return p.dynamicUpdate(x, dim, p.reshape(index, nil), updates)
	}
	in := indexingOf(x.Dims, index.Dims, dim)
	return p.emit("scatter", n.Type, combiner(n.Prim.Combiner(), x.DType)+attrs("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = %[1]s, "+
		"inserted_window_dims = [%[2]d], input_batching_dims = %[3]s, scatter_indices_batching_dims = %[4]s, scatter_dims_to_operand_dims = [%[2]d], index_vector_dim = %[5]d>",
		ints(in.whole), dim, ints(in.operandBatch), ints(in.indexBatch), len(in.index)), x, p.indices(in, index, x.Dims[dim]), updates)
}

package stablehlo

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

func (p *printer) node(n ir.Node, args []value) value {
	t, name := n.Type, n.Prim.String()
	switch prim := n.Prim; {
	case prim == ir.Const || ir.Count(t.Dims) == 0: // StableHLO's gather refuses an empty operand
		return p.constant(n.Lit, t)
	case prim == ir.Copy || prim == ir.Reshard:
		return args[0]
	case prim == ir.Iota:
		return p.emit(name, t, attrs("iota_dimension = %d : i64", n.Attr[0]))
	case prim.IsCompare():
		return p.emit("compare", t, attrs("comparison_direction = #stablehlo<comparison_direction %s>", name), args...)
	case prim == ir.RandomBits:
		return p.threefry(args[0], args[1], args[2])
	case prim == ir.Broadcast:
		return p.emit(name, t, attrs("broadcast_dimensions = %s", array(n.Attr)), args...)
	case prim == ir.Transpose:
		return p.emit(name, t, attrs("permutation = %s", array(n.Attr)), args...)
	case prim == ir.Concat:
		return p.emit(name, t, attrs("dimension = %d : i64", n.Attr[0]), args...)
	case prim == ir.Slice:
		return p.slice(n, args[0], args[1])
	case prim == ir.UpdateSlice:
		return p.updateSlice(n, args[0], args[1], args[2])
	case prim == ir.Gather || prim.IsScatter():
		return p.indexed(n, args)
	case prim.IsReduce():
		start := p.constant(ir.Identity(prim, t.DType), ir.Type{DType: t.DType})
		return p.emit("reduce", t, combiner(prim.Combiner(), t.DType)+attrs("dimensions = %s", array(n.Attr)), args[0], start)
	case prim.IsScan():
		return p.scan(n, args[0])
	case prim == ir.ArgSort:
		return p.argSort(n, args[0])
	case prim == ir.FFT:
		return p.fft(n, args[0])
	case prim == ir.Custom:
		return p.custom(n, args)
	case prim == ir.Dot:
		return p.dot(n, args[0], args[1])
	case prim == ir.Conv:
		return p.convolution(n, args[0], args[1])
	case prim >= ir.Erf && prim <= ir.ErfInv:
		name = "chlo." + name
	}
	return p.emit(name, t, "", args...)
}

func (p *printer) binary(op string, x, y value) value { return p.emit(op, x.Type, "", x, y) }

// only returns a list of rank numbers that are all rest, but for n at dim.
func only(rank, dim, n, rest int) []int {
	numbers := slices.Repeat([]int{rest}, rank)
	numbers[dim] = n
	return numbers
}

// window returns the start indices of a slice of count elements, and all of x
// from its first to its last.
func (p *printer) window(n ir.Node, x, start value, count int) (starts []value, span value) {
	dim := n.Attr[0]
	starts = slices.Repeat([]value{p.constant(0, start.Type)}, len(x.Dims))
	starts[dim] = start
	dims := slices.Clone(x.Dims)
	dims[dim] = ir.Span(count, n.Attr[1])
	return starts, p.emit("dynamic_slice", ir.Type{DType: x.DType, Dims: dims}, attrs("slice_sizes = %s", array(dims)), append([]value{x}, starts...)...)
}

func (p *printer) slice(n ir.Node, x, start value) value {
	rank, dim, step := len(x.Dims), n.Attr[0], n.Attr[1]
	_, span := p.window(n, x, start, n.Type.Dims[dim])
	if step == 1 {
		return span
	}
	return p.emit("slice", n.Type, attrs("start_indices = %s, limit_indices = %s, strides = %s",
		array(make([]int, rank)), array(span.Dims), array(only(rank, dim, step, 1))), span)
}

func (p *printer) updateSlice(n ir.Node, x, start, update value) value {
	rank, dim, step := len(x.Dims), n.Attr[0], n.Attr[1]
	starts, span := p.window(n, x, start, update.Dims[dim])
	if step > 1 {
		spread := func(v value) value {
			none := array(make([]int, rank))
			return p.emit("pad", ir.Type{DType: v.DType, Dims: span.Dims},
				attrs("edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s", none, none, array(only(rank, dim, step-1, 0))),
				v, p.constant(0, ir.Type{DType: v.DType}))
		}
		mask := spread(p.constant(1, ir.Type{DType: ir.Bool, Dims: update.Dims}))
		update = p.emit("select", span.Type, "", mask, spread(update), span)
	}
	return p.emit("dynamic_update_slice", n.Type, "", append([]value{x, update}, starts...)...)
}

// indexed prints a Gather or a scatter. Every other dimension is a batch.
func (p *printer) indexed(n ir.Node, args []value) value {
	x, index, dim := args[0], args[1], n.Attr[0]
	rank, others := len(x.Dims), ints(ir.Others(len(x.Dims), n.Attr))
	index = p.emit("clamp", index.Type, "", p.constant(0, index.Type), index, p.constant(ir.Number(x.Dims[dim]-1), index.Type))
	if p.partitions > 0 && x.Dims[dim] <= math.MaxInt32 { // XLA's partitioner pads them with an s32, and aborts on any other type
		index = p.convert(index, ir.Int32)
	}
	if n.Prim == ir.Gather {
		return p.emit("gather", n.Type, attrs("dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [%[1]d], operand_batching_dims = %[2]s, "+
			"start_indices_batching_dims = %[2]s, start_index_map = [%[1]d], index_vector_dim = %[3]d>, slice_sizes = %[4]s",
			dim, others, rank, array(only(rank, dim, 1, 1))), x, index)
	}
	return p.emit("scatter", n.Type, combiner(n.Prim.Combiner(), x.DType)+attrs("scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [%[1]d], "+
		"input_batching_dims = %[2]s, scatter_indices_batching_dims = %[2]s, scatter_dims_to_operand_dims = [%[1]d], index_vector_dim = %[3]d>",
		dim, others, rank), x, index, args[2])
}

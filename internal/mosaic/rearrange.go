package mosaic

// This file has the primitives that work across elements. Each takes its operands whole, at their own shapes.

import (
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// rearrange returns a vector that has the node's elements in order.
func (t *translator) rearrange(n ir.Node) value {
	dims := atLeast2D(n.Type.Dims)
	added := len(dims) - len(n.Type.Dims)
	operand := func(i int) value { return t.wide(t.natural(n.Args[i])) }
	switch p := n.Prim; {
	case p == ir.Reshape:
		return operand(0)
	case p == ir.Transpose:
		x := operand(0)
		return t.emit("tpu.transpose", value{elem: x.elem, dims: dims}, "permutation = "+array("i64", n.Attr), x)
	case p == ir.Slice:
		dim := added + n.Attr[0]
		return t.slice(operand(0), dim, t.start(n), dims[dim])
	case p == ir.UpdateSlice:
		return t.update(operand(0), added+n.Attr[0], t.start(n), operand(2))
	case p == ir.Concat:
		var parts []value
		for i := range n.Args {
			if ir.Count(t.body.Nodes[n.Args[i]].Type.Dims) > 0 {
				parts = append(parts, operand(i))
			}
		}
		return t.concatenate(added+n.Attr[0], parts)
	case p.IsReduce():
		return t.reduce(n, operand(0))
	case p == ir.Dot:
		return t.dot(n)
	}
	return unsupported(n.Prim)
}

// start returns where the window of a Slice or an UpdateSlice begins.
func (t *translator) start(n ir.Node) int {
	start, fixed := literal(t.body.Nodes[n.Args[1]])
	if !fixed || n.Attr[1] != 1 {
		refuse("its body has a slice with a step, or from a computed start, and Mosaic slices a register with neither")
	}
	return int(start)
}

func (f *function) slice(x value, dim, start, count int) value {
	offsets, sizes := make([]int, len(x.dims)), slices.Clone(x.dims)
	offsets[dim], sizes[dim] = start, count
	return f.emit("vector.extract_strided_slice", value{elem: x.elem, dims: sizes},
		fmt.Sprintf("offsets = %s, sizes = %s, strides = %s", list(offsets), list(sizes), list(ones(len(sizes)))), x)
}

func (f *function) update(x value, dim, start int, update value) value {
	var parts []value
	if start > 0 {
		parts = append(parts, f.slice(x, dim, 0, start))
	}
	parts = append(parts, update)
	if end := start + update.dims[dim]; end < x.dims[dim] {
		parts = append(parts, f.slice(x, dim, end, x.dims[dim]-end))
	}
	return f.concatenate(dim, parts)
}

func (f *function) concatenate(dim int, parts []value) value {
	if len(parts) == 1 {
		return parts[0]
	}
	dims := slices.Clone(parts[0].dims)
	for _, part := range parts[1:] {
		dims[dim] += part.dims[dim]
	}
	return f.emit("tpu.concatenate", value{elem: parts[0].elem, dims: dims}, fmt.Sprintf("dimension = %d : i32", dim), operands(parts)...)
}

// A reduction is vector.multi_reduction's name for one, and its result over no elements.
type reduction struct {
	kind     string
	identity float64
}

var reductions = map[element]map[ir.Prim]reduction{
	f32: {ir.ReduceSum: {kind: "add"}, ir.ReduceMax: {kind: "maximumf", identity: math.Inf(-1)}, ir.ReduceMin: {kind: "minimumf", identity: math.Inf(1)}},
	i32: {ir.ReduceSum: {kind: "add"}, ir.ReduceMax: {kind: "maxsi", identity: math.MinInt32}, ir.ReduceMin: {kind: "minsi", identity: math.MaxInt32}},
}

func (t *translator) reduce(n ir.Node, x value) value {
	r, ok := reductions[x.elem][n.Prim]
	if !ok {
		return unsupported(n.Prim)
	}
	in := t.body.Nodes[n.Args[0]].Type.Dims
	if len(n.Attr) == len(x.dims) { // a result must be a vector, so one dimension must stay
		x = t.reshape(x, append([]int{1}, x.dims...))
	}
	var over []int
	for _, d := range n.Attr {
		over = append(over, len(x.dims)-len(in)+d)
	}
	if len(over) == 0 {
		return x
	}
	start := t.constant(value{elem: x.elem, dims: ir.Pick(x.dims, ir.Others(len(x.dims), over))}, r.identity)
	return t.emit("vector.multi_reduction", start, fmt.Sprintf("kind = #vector.kind<%s>, reduction_dims = %s", r.kind, array("i64", over)), x, start)
}

// A factor is an operand of a product. If it is transposed, the matrix unit swaps its last two dimensions.
type factor struct {
	value
	transposed bool
}

// factor merges the batch dimensions, since Mosaic has at most one.
func (t *translator) factor(node int) (f factor) {
	n := t.body.Nodes[node]
	rank := len(n.Type.Dims)
	if n.Prim == ir.Transpose && !t.keepsOrder(n) && slices.Equal(n.Attr, append(ir.Others(rank-2, nil), rank-1, rank-2)) {
		node, f.transposed = n.Args[0], true
	}
	dims := t.body.Nodes[node].Type.Dims
	f.value = t.full(node, squeezed([]int{ir.Count(dims[:rank-2]), dims[rank-2], dims[rank-1]}))
	return f
}

// dot has two precisions, as Pallas does: one pass over bf16, and f32. High gets the second.
func (t *translator) dot(n ir.Node) value {
	if !n.Type.DType.IsFloat() {
		refuse("its body multiplies matrices of integers, which not every chip's Mosaic does")
	}
	a, b := t.factor(n.Args[0]), t.factor(n.Args[1])
	rank, batch := len(n.Type.Dims), len(a.dims)-2
	rows, cols := n.Type.Dims[rank-2], n.Type.Dims[rank-1]

	onePass := ir.Precision(n.Attr[0]) == ir.Medium || t.body.Nodes[n.Args[0]].Type.DType == ir.BFloat16 || a.elem == bf16 && b.elem == bf16
	elem, precision := f32, ""
	if !onePass {
		precision = "precision = #tpu.contract_precision<fp32>, "
	} else if min(rows, cols) > 1 { // Pallas gives Mosaic no product of a vector in bf16
		elem = bf16
	}

	aKept, aSummed, bSummed, bKept := batch, batch+1, batch, batch+1
	if a.transposed {
		aKept, aSummed = aSummed, aKept
	}
	if b.transposed {
		bKept, bSummed = bSummed, bKept
	}
	// The result's dimensions are listed in pairs: 0 for the left operand or 1 for the right, and a dimension of that.
	batched, order := list(make([]int, batch)), append(make([]int, 2*batch), 0, aKept, 1, bKept)
	zeros := t.constant(value{elem: f32, dims: slices.Concat(a.dims[:batch], []int{rows, cols})}, 0)
	attributes := fmt.Sprintf("dimension_numbers = #tpu.dot_dimension_numbers<[%d], [%d], [%d], [%d], %s, %s, %s>, %stranspose_lhs = false, transpose_rhs = false",
		aSummed, bSummed, aKept, bKept, list(order), batched, batched, precision)
	return t.emit("tpu.matmul", zeros, attributes, t.as(elem, a.value), t.as(elem, b.value), zeros)
}

package mosaic

// This file turns a body's graph into ops on registers.
//
// A TPU lays the last two dimensions of a vector over sublanes and lanes, so a reshape that only adds a
// dimension of 1 may move every element. The graph is therefore lowered on demand: a reader asks for a node
// at the shape that it needs, and that request passes through elementwise ops, broadcasts and such
// reshapes. So Arange(n).Unsqueeze(1) is made as a column, and is never a row. The answer may be a scalar,
// or have a size of 1 where its elements repeat. It is broadcast only when it meets a larger value.

import (
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A translator prints the kernel's own function.
type translator struct {
	*lowering
	*function
	// refs has the memref of each Param node but the first, and inputs the window of each that is an input.
	refs   map[int]memref
	inputs map[int]window
	// answers has each request that has been met.
	answers map[string]value
}

// lowerBody returns the number of scratch operands.
func (l *lowering) lowerBody(f *function) (scratch int) {
	t := &translator{lowering: l, function: f, refs: map[int]memref{}, inputs: map[int]window{}, answers: map[string]value{}}
	t.restoreDTypes()
	var state []memref
	for node := 1; node < len(t.body.Nodes) && t.body.Nodes[node].Prim == ir.Param; node++ {
		param, i := t.body.Nodes[node].Type, node-1
		ref := memref{elem: elements[stored(param.DType)], dims: atLeast2D(param.Dims), space: "vmem"}
		if i < len(t.windows) {
			ref.dims = t.windows[i].bounds
		}
		if i < len(t.In) {
			ref.elem = elements[t.In[i].DType]
		}
		ref.name = t.declare(ref.String())
		t.refs[node] = ref
		if i < len(t.In) {
			t.inputs[node] = t.windows[i]
		} else {
			state = append(state, ref)
		}
	}
	values := make([]value, len(state))
	for i, ref := range state {
		values[i] = t.full(t.body.Outputs[i], squeezed(ref.dims))
	}
	for i, ref := range state {
		t.store(ref, t.reshape(t.as(ref.elem, values[i]), ref.dims))
	}
	return len(state) - len(t.Out)
}

// restoreDTypes has a copy of the body take and give each result in its own dtype. Mosaic needs no buffer that they share.
func (t *translator) restoreDTypes() {
	body := &ir.Graph{Nodes: slices.Clone(t.body.Nodes), Outputs: slices.Clone(t.body.Outputs)}
	for i := range t.Out {
		own := t.grid.ResultDType(i)
		body.Nodes[1+len(t.In)+i].Type.DType = own
		for body.Nodes[body.Outputs[i]].Type.DType != own {
			body.Outputs[i] = body.Nodes[body.Outputs[i]].Args[0]
		}
	}
	t.body = body
}

// literal returns the value of a Const, or of a Scalar that promises to have only one.
func literal(n ir.Node) (x ir.Number, ok bool) {
	if fixed, ok := n.Fixed(); ok {
		return ir.Number(fixed), true
	}
	return n.Lit, n.Prim == ir.Const
}

// significant lists the dimensions whose size is not 1.
func significant(dims []int) (which []int) {
	for d, n := range dims {
		if n != 1 {
			which = append(which, d)
		}
	}
	return which
}

// alike reports whether two shapes differ only in dimensions of 1.
func alike(a, b []int) bool {
	return slices.Equal(ir.Pick(a, significant(a)), ir.Pick(b, significant(b)))
}

// place returns the dimension of shape that stands for a significant one of dims, which is alike.
func place(dims []int, dim int, shape []int) int {
	return significant(shape)[slices.Index(significant(dims), dim)]
}

// full returns all of a node's elements, in any shape that has as many.
func (t *translator) full(node int, shape []int) value {
	dims := t.body.Nodes[node].Type.Dims
	if alike(dims, shape) {
		return t.broadcast(t.request(node, shape), shape)
	}
	return t.reshape(t.natural(node), shape)
}

// natural is full at the node's own shape.
func (t *translator) natural(node int) value {
	return t.full(node, atLeast2D(t.body.Nodes[node].Type.Dims))
}

// request returns a value that broadcasts to shape, which is alike the node's and has at least two dimensions.
func (t *translator) request(node int, shape []int) value {
	key := fmt.Sprint(node, shape)
	if _, known := t.answers[key]; !known {
		t.answers[key] = t.lower(node, shape)
	}
	return t.answers[key]
}

func (t *translator) lower(node int, shape []int) value {
	n := t.body.Nodes[node]
	switch p := n.Prim; {
	case n.Type.DType == ir.Float64:
		refuse("its body computes in f64, which Mosaic lacks")
	case ir.Count(n.Type.Dims) == 0:
		refuse("its body has an empty tensor, %v", n.Type)
	case node == 0: // the position of a kernel that has no grid
		return t.column(t.function, 0)
	case p == ir.Param:
		return t.reshape(t.loadBlock(node), shape)
	case p == ir.Const || p == ir.Scalar:
		return t.number(node)
	case p == ir.Iota:
		return t.count(n, shape)
	case p.IsElementwise():
		return t.elementwise(n, shape)
	case p == ir.Broadcast && slices.IsSorted(n.Attr):
		return t.request(n.Args[0], t.beforeBroadcast(n, shape))
	case t.keepsOrder(n):
		return t.request(n.Args[0], shape)
	case p == ir.Slice && n.Args[0] == 0:
		return t.column(t.function, t.start(n))
	}
	return t.reshape(t.rearrange(n), shape)
}

// loadBlock clears what an input's block has beyond its array's edge, where Mosaic leaves whatever VMEM held.
func (t *translator) loadBlock(node int) value {
	ref, w := t.refs[node], t.inputs[node]
	block := t.reshape(t.load(ref), squeezed(ref.dims))
	for d, size := range w.Block {
		if w.Dims[d]%size == 0 {
			continue
		}
		first := t.apply("arith.muli", t.column(t.function, w.column+d), t.integer(size))
		left := t.broadcast(t.apply("arith.subi", t.integer(w.Dims[d]), first), block.dims)
		inside := t.compare(ir.Lt, t.iota(block.dims, len(block.dims)-len(w.Block)+d), left)
		block = t.wide(block)
		block = t.choose(inside, block, t.constant(block, 0))
	}
	return block
}

// number gives a Const or a Scalar as a scalar of 32 bits.
func (t *translator) number(node int) value {
	n := t.body.Nodes[node]
	x, fixed := literal(n)
	switch d := n.Type.DType; {
	case !fixed && d.IsFloat():
		return t.loadScalar(t.floats, t.constant(value{elem: index}, float64(t.slots[node])))
	case !fixed:
		return t.loadScalar(t.integers, t.constant(value{elem: index}, float64(t.slots[node])))
	case d.IsFloat():
		return t.constant(value{elem: f32}, rounded(x.Float(d), d))
	case !FitsInteger(x):
		refuse("its body has the number %d, and Mosaic's integers have 32 bits", int64(x))
	}
	return t.integer(int(rounded(int64(x), n.Type.DType)))
}

// FitsInteger reports whether Mosaic can hold an Int64.
func FitsInteger(x ir.Number) bool { return int64(x) >= math.MinInt32 && int64(x) <= math.MaxInt32 }

// rounded returns x as a dtype holds it.
func rounded[T int64 | float64](x T, d ir.DType) T {
	data, one := ir.Type{DType: d}.NewBytes(), []T{x}
	ir.Encode(data, d, 0, 1, one)
	ir.Decode(one, d, data, 0, 1)
	return one[0]
}

func (t *translator) count(n ir.Node, shape []int) value {
	if n.Type.Dims[n.Attr[0]] == 1 {
		return t.integer(0)
	}
	dim, line := place(n.Type.Dims, n.Attr[0], shape), ones(len(shape))
	line[dim] = shape[dim]
	return t.iota(line, dim)
}

// beforeBroadcast returns the shape to ask of a Broadcast's operand: its result's, with 1 where that repeats.
func (t *translator) beforeBroadcast(n ir.Node, shape []int) []int {
	before := ones(len(shape))
	for _, d := range significant(t.body.Nodes[n.Args[0]].Type.Dims) {
		at := place(n.Type.Dims, n.Attr[d], shape)
		before[at] = shape[at]
	}
	return before
}

// keepsOrder reports whether a node only adds, drops or moves dimensions of 1.
func (t *translator) keepsOrder(n ir.Node) bool {
	switch n.Prim {
	case ir.Reshape:
		return alike(t.body.Nodes[n.Args[0]].Type.Dims, n.Type.Dims)
	case ir.Transpose:
		return slices.IsSorted(ir.Pick(n.Attr, significant(n.Type.Dims)))
	}
	return false
}

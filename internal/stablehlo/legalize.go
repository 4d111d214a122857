package stablehlo

// A graph's primitives suit the emulator: an index is an Int64, and a gather has one for each element,
// which costs nothing there if it is a broadcast. A TPU would be very slow at both. So a graph is rewritten
// before it is printed, for every target, and no result changes. The new graph differs from one that passes Verify:
//
//   - An Int64 is an Int32 wherever narrow.go proves that to be enough.
//   - A gather's operands, and a scatter's indices, have size 1 where they were only repeated: see compact.go.
//   - A slice whose start is fixed has that as its last Attr, and not as an operand. If such an UpdateSlice's
//     first operand is one number, it has rank 0.
//   - A Dot reads its operands before they are transposed or broadcast: see dot.go.
//   - A ragged product may read an operand before it is transposed: see ragged.go.
//   - An ArgSort may also move a second operand, and one with no Attr stands for the result: see sort.go.
//   - The Attr of a Reshape on a mesh is its operand in the source, which has that operand's sharding.
//   - A Convert with an Attr saturates.
//   - The Attr of a Param or a Scalar is its place among those, and a Scalar has rank 0.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A legalized graph is what is printed. Some of its nodes are dead.
type legalized struct {
	ir.Graph
	source *ir.Graph
	ranges []ir.Range
	narrow []bool
	// sortedBy gives, for an ArgSort of the source, a Gather that only puts something in that order.
	sortedBy map[int]int
	// origins gives the source's node that each of its own serves, and made is the converse.
	origins, made []int

	// varying has, for each node, the dimensions along which its elements may differ.
	varying []dimSet
	// These remember what compact, converted and saturate have made of a node.
	compacts, saturations map[int]int
	conversions           map[conversion]int

	params, scalars int
}

type conversion struct {
	node int
	to   ir.DType
}

func legalize(source *ir.Graph) *legalized {
	g := &legalized{
		source: source, ranges: source.Ranges(), sortedBy: sortedGathers(source),
		compacts: map[int]int{}, saturations: map[int]int{}, conversions: map[conversion]int{},
	}
	g.narrow = narrowNodes(source, g.ranges)
	for i, narrow := range g.narrow {
		n := source.Nodes[i]
		if narrow {
			n.Type.DType = ir.Int32
		}
		g.made = append(g.made, g.rewrite(n, narrow))
	}
	for _, out := range source.Outputs {
		first := len(g.Nodes)
		g.Outputs = append(g.Outputs, g.original(out))
		for i := first; i < len(g.Nodes); i++ {
			g.origins[i] = out
		}
	}
	return g
}

// live marks the nodes that the outputs need.
func (g *legalized) live() []bool {
	live := make([]bool, len(g.Nodes))
	for _, out := range g.Outputs {
		live[out] = true
	}
	for i, n := range slices.Backward(g.Nodes) {
		for _, arg := range n.Args {
			live[arg] = live[arg] || live[i]
		}
	}
	return live
}

// current is the node of the source that is being rewritten.
func (g *legalized) current() int { return len(g.made) }

func (g *legalized) add(n ir.Node) int {
	g.varying = append(g.varying, g.varyingDims(n))
	g.Nodes = append(g.Nodes, n)
	g.origins = append(g.origins, g.current())
	return len(g.Nodes) - 1
}

func (g *legalized) dims(node int) []int { return g.Nodes[node].Type.Dims }

// derived adds a primitive of one operand, which keeps its dtype.
func (g *legalized) derived(p ir.Prim, x int, dims, attr []int) int {
	return g.add(ir.Node{Prim: p, Type: ir.Type{DType: g.Nodes[x].Type.DType, Dims: dims}, Attr: attr, Args: []int{x}})
}

// rewrite adds what stands for a node of the source. The node has the dtype that it is to have.
func (g *legalized) rewrite(n ir.Node, narrow bool) int {
	from := n.Args
	n.Args = make([]int, len(from))
	switch p := n.Prim; {
	case p == ir.Param:
		n.Attr = []int{g.params}
		g.params++
	case p == ir.Scalar:
		return g.scalar(n)
	case p == ir.Const && narrow:
		n.Lit = ir.Number(int32(n.Lit))
	case p == ir.Convert:
		n.Attr, n.Args[0] = nil, g.made[from[0]]
	case p.IsCompare():
		n.Args = g.comparable(from[0], from[1])
	case p == ir.Reshape && n.Sharding != nil:
		n.Attr, n.Args[0] = from, g.operand(from[0], narrow)
	case p == ir.ArgSort:
		n.Args = g.sortOperands(from[0])
	case p == ir.Gather && g.sortedBy[from[1]] == g.current():
		n.Prim, n.Attr, n.Args = ir.ArgSort, nil, []int{g.made[from[1]]}
	case p == ir.Dot:
		return g.dot(n, g.operand(from[0], narrow), g.operand(from[1], narrow))
	case p.IsRagged():
		return g.ragged(n, from)
	case p == ir.Gather:
		return g.gather(n, g.operand(from[0], narrow), g.index(from[1], from[0], n.Attr[0]))
	case p.IsScatter():
		index := g.scatterIndex(g.index(from[1], from[0], n.Attr[0]), n.Attr[0])
		n.Args = []int{g.operand(from[0], narrow), index, g.operand(from[2], narrow)}
	case p == ir.Slice || p == ir.UpdateSlice:
		return g.slice(n, from, narrow)
	default:
		for i, arg := range from {
			n.Args[i] = g.operand(arg, narrow && p != ir.PoolArgMax)
		}
	}
	return g.add(n)
}

func (g *legalized) scalar(n ir.Node) int {
	place := g.scalars
	g.scalars++
	if fixed, ok := n.Fixed(); ok {
		return g.add(ir.Node{Prim: ir.Const, Type: n.Type, Lit: wrapped(fixed, n.Type.DType), Sharding: n.Sharding})
	}
	x := g.add(ir.Node{Prim: ir.Scalar, Type: ir.Type{DType: n.Type.DType}, Attr: []int{place}})
	if len(n.Type.Dims) > 0 {
		x = g.derived(ir.Broadcast, x, n.Type.Dims, nil)
	}
	if n.Sharding == nil {
		return x
	}
	return g.add(ir.Node{Prim: ir.Reshard, Type: n.Type, Args: []int{x}, Sharding: n.Sharding})
}

// wrapped returns n as an integer dtype holds it.
func wrapped(n int, d ir.DType) ir.Number {
	if d == ir.Uint8 {
		return ir.Number(uint8(n))
	}
	unused := 64 - 8*d.Size()
	return ir.Number(n << unused >> unused)
}

func (g *legalized) slice(n ir.Node, from []int, narrow bool) int {
	dim, step := n.Attr[0], n.Attr[1]
	n.Args = []int{g.operand(from[0], narrow)}
	window := n.Type.Dims
	if n.Prim == ir.UpdateSlice {
		n.Args = append(n.Args, g.operand(from[2], narrow))
		window = g.dims(n.Args[1])
	}
	start, fixed := g.source.Nodes[from[1]].Fixed()
	if !fixed {
		n.Args = slices.Insert(n.Args, 1, g.index(from[1], from[0], dim))
		return g.add(n)
	}
	n.Attr = []int{dim, step, min(max(start, 0), g.dims(n.Args[0])[dim]-ir.Span(window[dim], step))}
	if n.Prim == ir.UpdateSlice && g.varying[n.Args[0]] == 0 {
		n.Args[0] = g.derived(ir.Reshape, g.compact(n.Args[0]), nil, nil)
	}
	return g.add(n)
}

// original returns a node of the source in its own dtype.
func (g *legalized) original(source int) int {
	return g.converted(g.made[source], g.source.Nodes[source].Type.DType)
}

// operand is original, or the low half of an Int64 if the reader is narrow.
func (g *legalized) operand(source int, narrow bool) int {
	if narrow && g.source.Nodes[source].Type.DType == ir.Int64 {
		return g.converted(g.made[source], ir.Int32)
	}
	return g.original(source)
}

// narrowest is original, or an Int32 with the same values.
func (g *legalized) narrowest(source int) int {
	return g.operand(source, g.ranges[source].Fits(ir.Int32))
}

// index returns a node that is to be clamped to a dimension of another, in 32 bits if that is short enough.
func (g *legalized) index(source, into, dim int) int {
	if g.source.Nodes[into].Type.Dims[dim] > math.MaxInt32 {
		return g.original(source)
	}
	return g.saturated(source)
}

// comparable returns two nodes in one dtype. To compare an Int64 with a small number, 32 bits are enough.
func (g *legalized) comparable(a, b int) []int {
	x, y := g.ranges[a], g.ranges[b]
	inside := func(r ir.Range) bool { return r.Least > math.MinInt32 && r.Greatest < math.MaxInt32 }
	if g.source.Nodes[a].Type.DType == ir.Int64 && (inside(x) || inside(y) || x.Fits(ir.Int32) && y.Fits(ir.Int32)) {
		return []int{g.saturated(a), g.saturated(b)}
	}
	return []int{g.original(a), g.original(b)}
}

func (g *legalized) converted(x int, to ir.DType) int {
	n := g.Nodes[x]
	if n.Type.DType == to {
		return x
	}
	key := conversion{node: x, to: to}
	if _, known := g.conversions[key]; !known {
		made := ir.Node{Prim: ir.Convert, Type: ir.Type{DType: to, Dims: n.Type.Dims}, Args: []int{x}}
		if n.Prim == ir.Const && n.Type.DType.IsInt() && to.IsInt() {
			made = ir.Node{Prim: ir.Const, Type: made.Type, Lit: wrapped(int(n.Lit), to), Sharding: n.Sharding}
		}
		g.conversions[key] = g.add(made)
	}
	return g.conversions[key]
}

// saturated returns the nearest Int32 to each element of an Int64 of the source. It converts each distinct element once.
func (g *legalized) saturated(source int) int {
	if g.ranges[source].Fits(ir.Int32) {
		return g.converted(g.made[source], ir.Int32)
	}
	return g.saturate(g.made[source])
}

// saturate goes back through what only moves elements, so that an input is converted before anything else reads it.
func (g *legalized) saturate(x int) int {
	n := g.Nodes[x]
	if known, ok := g.saturations[x]; ok {
		return known
	}
	n.Type.DType, n.Args = ir.Int32, slices.Clone(n.Args)
	switch p := n.Prim; {
	case p == ir.Const:
		n.Lit = ir.Number(min(max(int64(n.Lit), math.MinInt32), math.MaxInt32))
	case p.IsLayout() || p == ir.Copy || p == ir.Concat:
		for i, arg := range n.Args {
			if i == 0 || p == ir.Concat {
				n.Args[i] = g.saturate(arg)
			}
		}
	case p == ir.UpdateSlice:
		last := len(n.Args) - 1
		n.Args[0], n.Args[last] = g.saturate(n.Args[0]), g.saturate(n.Args[last])
	case g.compact(x) != x:
		g.saturations[x] = g.expanded(g.saturate(g.compact(x)), n.Type.Dims)
		return g.saturations[x]
	default:
		n = ir.Node{Prim: ir.Convert, Type: n.Type, Attr: []int{1}, Args: []int{x}}
	}
	g.saturations[x] = g.add(n)
	return g.saturations[x]
}

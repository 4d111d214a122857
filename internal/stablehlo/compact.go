package stablehlo

// An embedding is a gather whose index is repeated along each row, from a table that is repeated for each
// sequence. This file finds such repeats, and computes a node without them. The printer then reads from the
// shapes which dimensions make whole slices, so every op that indexes has one index for each slice.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A dimSet has a bit for each of some dimensions.
type dimSet uint32

func (s dimSet) has(dim int) bool { return s>>dim&1 != 0 }

// collapsed gives size 1 to the dimensions that are not in s.
func (s dimSet) collapsed(dims []int) []int {
	dims = slices.Clone(dims)
	for d := range dims {
		if !s.has(d) {
			dims[d] = 1
		}
	}
	return dims
}

// longDims lists the dimensions whose size is not 1.
func longDims(dims []int) (long []int) {
	for d, size := range dims {
		if size != 1 {
			long = append(long, d)
		}
	}
	return long
}

// varyingDims returns the dimensions along which the elements of a node that is about to be added may differ.
func (g *legalized) varyingDims(n ir.Node) (varying dimSet) {
	var all dimSet
	long := longDims(n.Type.Dims)
	for _, d := range long {
		all |= 1 << d
	}
	carry := func(from, to int) {
		if g.varying[n.Args[0]].has(from) {
			varying |= 1 << to
		}
	}
	switch p := n.Prim; {
	case ir.Count(n.Type.Dims) == 0:
		return all
	case p == ir.Const:
	case p == ir.Iota:
		varying = 1 << n.Attr[0]
	case p.IsElementwise() || p == ir.Reshard:
		for _, arg := range n.Args {
			varying |= g.varying[arg]
		}
	case p == ir.Broadcast:
		for from, to := range n.Attr {
			carry(from, to)
		}
	case p == ir.Transpose:
		for to, from := range n.Attr {
			carry(from, to)
		}
	case p == ir.Reshape && g.varying[n.Args[0]] == 0:
	case p == ir.Reshape && slices.Equal(ir.Pick(n.Type.Dims, long), ir.Pick(g.dims(n.Args[0]), longDims(g.dims(n.Args[0])))):
		for i, from := range longDims(g.dims(n.Args[0])) {
			carry(from, long[i])
		}
	default:
		return all
	}
	return varying & all
}

// compact returns a node with size 1 along each dimension that it does not vary along.
func (g *legalized) compact(x int) int {
	n := g.Nodes[x]
	dims := g.varying[x].collapsed(n.Type.Dims)
	if slices.Equal(dims, n.Type.Dims) {
		return x
	}
	if known, ok := g.compacts[x]; ok {
		return known
	}
	small := ir.Node{Prim: n.Prim, Type: ir.Type{DType: n.Type.DType, Dims: dims}, Attr: n.Attr, Lit: n.Lit}
	for _, arg := range n.Args {
		operand := g.compact(arg)
		if n.Prim.IsElementwise() {
			operand = g.expanded(operand, dims)
		}
		small.Args = append(small.Args, operand)
	}
	switch {
	case n.Prim == ir.Reshard || n.Prim == ir.Broadcast && slices.IsSorted(n.Attr) && slices.Equal(g.dims(small.Args[0]), dims):
		g.compacts[x] = small.Args[0]
	default:
		g.compacts[x] = g.add(small)
	}
	return g.compacts[x]
}

// expanded repeats a node along its dimensions of size 1.
func (g *legalized) expanded(x int, dims []int) int {
	if slices.Equal(g.dims(x), dims) {
		return x
	}
	return g.derived(ir.Broadcast, x, dims, ir.Others(len(dims), nil))
}

// gather adds one that picks each distinct slice once, and then repeats those.
func (g *legalized) gather(n ir.Node, x, index int) int {
	n.Args = []int{x, index}
	if ir.Count(n.Type.Dims) == 0 {
		return g.add(n)
	}
	whole := n.Type.Dims
	n.Type.Dims = (g.varying[x]&^(1<<n.Attr[0]) | g.varying[index]).collapsed(whole)
	n.Args = []int{g.compact(x), g.compact(index)}
	return g.expanded(g.add(n), whole)
}

// scatterIndex is compact, except along the dimension that is indexed, where each update needs an index of its own.
func (g *legalized) scatterIndex(index, dim int) int {
	return g.expanded(g.compact(index), (g.varying[index] | 1<<dim).collapsed(g.dims(index)))
}

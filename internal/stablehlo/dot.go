package stablehlo

// A Dot multiplies the last two dimensions of operands that have one batch, so ops transpose and broadcast
// them first. XLA would copy such an operand if anything came in between, as the rounding to bf16 does.
// So a dot_general is given what was transposed or broadcast, with the place of each dimension in it.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// absent is the place of a batch dimension along which an operand is only repeated.
const absent = -1

// dot adds a Dot whose Attr goes on with the places of its first operand's dimensions, and then its second's.
func (g *legalized) dot(n ir.Node, a, b int) int {
	a, inA := g.unwrapped(a, ir.Others(len(n.Type.Dims), nil))
	b, inB := g.unwrapped(b, ir.Others(len(n.Type.Dims), nil))
	n.Args, n.Attr = []int{a, b}, slices.Concat(n.Attr[:1], inA, inB)
	return g.add(n)
}

// unwrapped takes the places of an operand's dimensions in a node. It returns what that node is a view of, and the places in that.
func (g *legalized) unwrapped(x int, places []int) (int, []int) {
	n := g.Nodes[x]
	if n.Prim == ir.Convert && n.Attr == nil {
		if from, inner := g.unwrapped(n.Args[0], places); from != n.Args[0] {
			return g.converted(from, n.Type.DType), inner
		}
	}
	if n.Prim != ir.Transpose && n.Prim != ir.Broadcast || ir.Count(n.Type.Dims) == 0 {
		return x, places
	}
	inner := slices.Clone(places)
	for d, at := range places {
		switch {
		case at == absent:
		case n.Prim == ir.Transpose:
			inner[d] = n.Attr[at]
		default:
			inner[d] = slices.Index(n.Attr, at)
			if inner[d] != absent && g.dims(n.Args[0])[inner[d]] != n.Type.Dims[at] {
				inner[d] = absent
			}
		}
	}
	if slices.Contains(inner[len(inner)-2:], absent) {
		return x, places
	}
	return g.unwrapped(n.Args[0], inner)
}

// squeezed drops the dimensions of x that are in no place, which have size 1.
func (p *printer) squeezed(x value, places []int) (value, []int) {
	kept := slices.DeleteFunc(slices.Sorted(slices.Values(places)), func(at int) bool { return at == absent })
	places = slices.Clone(places)
	for d, at := range places {
		places[d] = slices.Index(kept, at)
	}
	return p.reshape(x, ir.Pick(x.Dims, kept)), places
}

func (p *printer) dot(n ir.Node, a, b value) value {
	rank := len(n.Type.Dims)
	a, inA := p.squeezed(a, n.Attr[1:1+rank])
	b, inB := p.squeezed(b, n.Attr[1+rank:])
	// The result has the batch that both share, then what only a has, and then what only b has, each in its operand's order.
	var batch []int
	onlyA, onlyB := []int{rank - 2}, []int{rank - 1}
	for d := range rank - 2 {
		switch {
		case inA[d] != absent && inB[d] != absent:
			batch = append(batch, d)
		case inA[d] != absent:
			onlyA = append(onlyA, d)
		case inB[d] != absent:
			onlyB = append(onlyB, d)
		}
	}
	slices.SortFunc(onlyA, func(d, e int) int { return inA[d] - inA[e] })
	slices.SortFunc(onlyB, func(d, e int) int { return inB[d] - inB[e] })
	order := slices.Concat(batch, onlyA, onlyB)

	sums := p.sumDType(n.Type.DType, a.Dims[inA[rank-1]])
	product := p.inPasses(n, a, b, sums, func(a, b value, precision string) value {
		return p.emit("dot_general", ir.Type{DType: sums, Dims: ir.Pick(n.Type.Dims, order)}, attrs("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = %s, "+
			"rhs_batching_dimensions = %s, lhs_contracting_dimensions = [%d], rhs_contracting_dimensions = [%d]>%s",
			ints(ir.Pick(inA, batch)), ints(ir.Pick(inB, batch)), inA[rank-1], inB[rank-2], precision), a, b)
	})
	return p.arranged(product, order, n.Type.Dims)
}

// arranged gives x a shape in which its dimension i is dimension order[i]. It is repeated along any other.
func (p *printer) arranged(x value, order, dims []int) value {
	sorted := slices.Sorted(slices.Values(order))
	if !slices.Equal(order, sorted) {
		permutation := make([]int, len(order))
		for i, d := range sorted {
			permutation[i] = slices.Index(order, d)
		}
		x = p.emit("transpose", ir.Type{DType: x.DType, Dims: ir.Pick(dims, sorted)}, attrs("permutation = %s", array(permutation)), x)
	}
	if len(order) == len(dims) {
		return x
	}
	return p.emit("broadcast_in_dim", ir.Type{DType: x.DType, Dims: dims}, attrs("broadcast_dimensions = %s", array(sorted)), x)
}

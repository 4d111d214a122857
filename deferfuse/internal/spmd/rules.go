// Package spmd decides how each primitive is shared among the devices of a mesh, and spells
// that out for a backend that has only one. Since every op lowers to primitives, these rules
// serve all ops and their gradients.
package spmd

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Operand is what the rules know of a value.
type Operand struct {
	ir.Type
	Sharding *ir.Sharding
	// Bytes is what moving it would move, which for a broadcast is less than its size.
	Bytes int64
	// Zero is set for a constant 0, and Factor for a number that is finite and not 0.
	Zero, Factor bool
	// Addend is set for a value that may be added to one term of a partial sum, which then stays partial.
	Addend bool
}

// whole labels a dimension that a primitive cannot work on in parts.
const whole = -1

// A rule gives each dimension of each operand a label, as in an einsum. Devices can divide the
// work along any one label. It is a dimension of the result, or past those, one that is summed.
type rule struct {
	labels [][]int
	// partial is the result's placement when a summed label is divided.
	partial ir.Placement
	// linear lists the operands whose partial sums, together, give those of the result.
	linear []int
	// product is set if the operands are weights that the primitive uses, so a yielding one is gathered.
	product bool
	// indexed is the label of the first operand's dimension that indices run along, or whole. Its shards must be plain.
	indexed int
}

func upTo(n int) []int { return ir.Others(n, nil) }

func with(labels []int, dim, label int) []int {
	labels = slices.Clone(labels)
	labels[dim] = label
	return labels
}

func ruleOf(n ir.Node, in []Operand) (r rule) {
	rank := len(n.Type.Dims)
	same, summed := upTo(rank), rank
	r.partial, r.indexed = ir.PartialSum, whole
	switch p := n.Prim; {
	case p.IsElementwise():
		r.labels = slices.Repeat([][]int{same}, len(in))
		r.linear = linearIn(n, in)
	case p == ir.Broadcast:
		r.labels = [][]int{slices.Clone(n.Attr)}
		for d, to := range n.Attr {
			if in[0].Dims[d] != n.Type.Dims[to] {
				r.labels[0][d] = whole
			}
		}
	case p == ir.Reshape:
		r.labels = [][]int{reshaped(in[0].Dims, n.Type.Dims, in[0].Sharding, n.Sharding)}
		r.linear = []int{0}
	case p == ir.Transpose:
		r.labels, r.linear = [][]int{make([]int, rank)}, []int{0}
		for to, d := range n.Attr {
			r.labels[0][d] = to
		}
	case p == ir.Slice:
		r.labels = [][]int{with(same, n.Attr[0], whole), nil}
		r.linear = []int{0}
	case p == ir.UpdateSlice:
		r.labels = [][]int{with(same, n.Attr[0], whole), nil, with(same, n.Attr[0], whole)}
		r.linear = []int{0, 2}
	case p == ir.Concat:
		r.labels = slices.Repeat([][]int{with(same, n.Attr[0], whole)}, len(in))
		r.linear = upTo(len(in))
	case p == ir.Gather: // a device that lacks an element gives 0 for it
		r.product = true
		if n.Type.DType == ir.Bool {
			summed = whole
		}
		r.labels, r.indexed = [][]int{with(same, n.Attr[0], summed), same}, summed
		if ir.Count(n.Type.Dims) <= ir.Count(in[0].Dims) {
			r.linear = []int{0}
		}
	case p.IsScatter(): // a device that lacks an element ignores its updates
		r.linear = []int{0, 2}
		if p != ir.ScatterAdd {
			r.linear, summed = nil, whole
		}
		r.labels = [][]int{same, with(same, n.Attr[0], summed), with(same, n.Attr[0], summed)}
		r.indexed = n.Attr[0]
	case p.IsReduce():
		r.labels = [][]int{make([]int, len(in[0].Dims))}
		r.partial = ir.PartialOf(p)
		for to, d := range append(ir.Others(len(in[0].Dims), n.Attr), n.Attr...) {
			r.labels[0][d] = to
		}
		if p == ir.ReduceSum {
			r.linear = []int{0}
		}
	case p == ir.FFT:
		r.labels = [][]int{append(same[:rank-2], whole, whole)}
	case p.IsRowwise():
		r.labels = [][]int{with(same, rank-1, whole)}
	case p == ir.Dot:
		r.labels = [][]int{with(same, rank-1, summed), with(same, rank-2, summed)}
		r.product = true
	case p.IsRagged():
		r.labels = raggedLabels(n, in)
		r.product = true
	case p == ir.Conv:
		spatial := slices.Repeat([]int{whole}, rank-3)
		r.labels = [][]int{append([]int{1, 0, summed}, spatial...), append([]int{1, 2, summed}, spatial...)}
		r.product = true
	case p.IsPool():
		leading := ir.PoolOf(n.Attr, in[0].Dims, nil).Leading()
		r.labels = slices.Repeat([][]int{append(same[:leading], slices.Repeat([]int{whole}, rank-leading)...)}, len(in))
	default: // a custom kernel can be divided along its batch
		for i, x := range in {
			r.labels = append(r.labels, slices.Repeat([]int{whole}, len(x.Dims)))
			if p == ir.Custom {
				copy(r.labels[i], upTo(ir.GridBatched(n.Attr, i)))
			}
		}
	}
	return r
}

// raggedLabels leaves the groups whole, and the dimension that they divide, since ends count from its start.
func raggedLabels(n ir.Node, in []Operand) [][]int {
	rank := len(n.Type.Dims)
	batched := func(labels ...int) []int { return append(upTo(len(in[2].Dims)-1), labels...) }
	if n.Prim == ir.RaggedDot {
		summed := rank
		return [][]int{batched(whole, summed), batched(whole, summed, rank-1), batched(whole)}
	}
	return [][]int{batched(rank-2, whole), batched(whole, rank-1), batched(whole)}
}

// linearIn allows no tensor as a factor unless the node does, since an infinite one would make a NaN of a term that is 0.
func linearIn(n ir.Node, in []Operand) []int {
	float := n.Type.DType.IsFloat()
	switch p := n.Prim; {
	case p == ir.Copy || p == ir.Neg || p == ir.Convert && float && in[0].DType.IsFloat() && n.Type.DType.Size() > 1:
		return []int{0}
	case p == ir.Add || p == ir.Sub:
		return []int{0, 1}
	case (p == ir.Mul || p == ir.Div && float) && in[1].Factor:
		return []int{0}
	case p == ir.Mul && slices.Contains(n.Attr, ir.TermByTerm):
		return []int{0}
	case p == ir.Mul && in[0].Factor:
		return []int{1}
	}
	return nil
}

// reshaped pairs dimensions that have as many elements before them, if their shards then hold
// the same elements. Either side's sharding may be nil.
func reshaped(from, to []int, before, after *ir.Sharding) []int {
	labels := slices.Repeat([]int{whole}, len(from))
	for d := 0; d < len(from) && ir.Count(from) > 0; d++ {
		for e := range to {
			ways := max(before.Ways(d), after.Ways(e))
			if from[d] > 1 && to[e] > 1 && ir.Count(from[:d]) == ir.Count(to[:e]) && (from[d] == to[e] || from[d]%ways == 0 && to[e]%ways == 0) {
				labels[d] = e
			}
		}
	}
	return labels
}

// along gives each operand's placement when the work is divided along a label.
func (r rule) along(label int) []ir.Placement {
	needs := make([]ir.Placement, len(r.labels))
	for i, labels := range r.labels {
		needs[i] = ir.Placement(slices.Index(labels, label)) // which is Replicated if it has none
	}
	return needs
}

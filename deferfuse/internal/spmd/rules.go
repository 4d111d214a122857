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
	r.partial = ir.PartialSum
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
		r.labels = [][]int{with(same, n.Attr[0], summed), same}
	case p.IsScatter():
		r.linear = []int{0, 2}
		if p != ir.ScatterAdd {
			r.linear, summed = nil, whole
		}
		r.labels = [][]int{with(same, n.Attr[0], whole), with(same, n.Attr[0], summed), with(same, n.Attr[0], summed)}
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

// linearIn allows no tensor as a factor, since an infinite one would make a NaN of a term that is 0.
func linearIn(n ir.Node, in []Operand) []int {
	float := n.Type.DType.IsFloat()
	switch p := n.Prim; {
	case p == ir.Copy || p == ir.Neg || p == ir.Convert && float && in[0].DType.IsFloat() && n.Type.DType.Size() > 1:
		return []int{0}
	case p == ir.Add || p == ir.Sub:
		return []int{0, 1}
	case (p == ir.Mul || p == ir.Div && float) && in[1].Factor:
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

// Choose returns the sharding of a node's result, and those that its operands must have for
// each device to compute its part alone. Along each axis it moves as few bytes as it can.
func Choose(n ir.Node, in []Operand, mesh *ir.Mesh) (result *ir.Sharding, operands []*ir.Sharding) {
	r, rank := ruleOf(n, in), len(n.Type.Dims)
	result = mesh.Replicate()
	operands = make([]*ir.Sharding, len(in))
	for i := range in {
		operands[i] = mesh.Replicate()
	}
	for a, axis := range mesh.Axes {
		best := strategy{result: ir.Replicated, needs: slices.Repeat([]ir.Placement{ir.Replicated}, len(in))}
		least := 0.0
		yields := true
		for i, w := range append(r.strategies(n, in, a, rank), best) {
			if cost := w.cost(in, a, axis.Size); i == 0 || cost < least {
				best, least = w, cost
			}
		}
		for i, x := range in {
			kept := best.needs[i] >= 0 && best.needs[i] == x.Sharding.Along(a)
			operands[i].Of[a] = best.needs[i]
			if kept && x.Sharding.Yielding(a) {
				operands[i].Yields |= 1 << a
			} else if kept {
				yields = false
			}
		}
		result.Of[a] = best.result
		if yields && best.result >= 0 {
			result.Yields |= 1 << a
		}
	}
	return result, operands
}

// A strategy is a placement for the result along an axis, and what it needs of the operands.
type strategy struct {
	result ir.Placement
	needs  []ir.Placement
}

// strategies lists those that keep some operand as it is, in the order that settles a tie.
func (r rule) strategies(n ir.Node, in []Operand, axis, rank int) (ways []strategy) {
	for _, yielding := range []bool{false, true} {
		for i, x := range in {
			p := x.Sharding.Along(axis)
			if p < 0 || r.labels[i][p] == whole || x.Sharding.Yielding(axis) != yielding || yielding && r.product {
				continue
			}
			label := r.labels[i][p]
			w := strategy{result: ir.Placement(label), needs: r.along(label)}
			if label >= rank {
				w.result = r.partial
				if n.Prim == ir.ScatterAdd {
					w.needs[0] = ir.PartialSum
				}
			}
			ways = append(ways, w)
		}
	}
	partial := func(i int) bool { return in[i].Sharding.Along(axis) == ir.PartialSum }
	if slices.ContainsFunc(r.linear, partial) && !slices.ContainsFunc(r.linear, func(i int) bool { return !partial(i) && !in[i].Zero }) {
		w := strategy{result: ir.PartialSum, needs: slices.Repeat([]ir.Placement{ir.Replicated}, len(in))}
		for _, i := range r.linear {
			w.needs[i] = ir.PartialSum
		}
		ways = append(ways, w)
	}
	return ways
}

// along gives each operand's placement when the work is divided along a label.
func (r rule) along(label int) []ir.Placement {
	needs := make([]ir.Placement, len(r.labels))
	for i, labels := range r.labels {
		needs[i] = ir.Placement(slices.Index(labels, label)) // which is Replicated if it has none
	}
	return needs
}

func (w strategy) cost(in []Operand, axis, size int) (bytes float64) {
	for i, x := range in {
		switch has, needs := x.Sharding.Along(axis), w.needs[i]; {
		case has == needs || has == ir.Replicated || x.Sharding.Yielding(axis):
		case has >= 0 && needs >= 0:
			bytes += float64(x.Bytes) / float64(size)
		case has.IsPartial() && needs == ir.Replicated:
			bytes += 2 * float64(x.Bytes)
		default:
			bytes += float64(x.Bytes)
		}
	}
	return bytes
}

// Needs is the converse of Choose, for a node that already has its result's Sharding, in which
// nothing is partial. It returns nil if the primitive cannot be divided so.
func Needs(n ir.Node, in []Operand) []*ir.Sharding {
	for i := range in {
		in[i].Sharding = nil
	}
	r, operands := ruleOf(n, in), make([]*ir.Sharding, len(in))
	for i := range in {
		operands[i] = n.Sharding.Mesh.Replicate()
	}
	for a, p := range n.Sharding.Of {
		if p < 0 {
			continue
		}
		needs := r.along(int(p))
		if slices.Max(needs) < 0 && n.Prim != ir.Broadcast {
			return nil
		}
		for i := range in {
			operands[i] = operands[i].With(a, needs[i], n.Sharding.Yielding(a))
		}
	}
	return operands
}

// Route returns the shardings by which a value gets from one to another, ending with that. Each
// differs from the last along one axis. What makes shards smaller comes first.
func Route(from, to *ir.Sharding) (steps []*ir.Sharding) {
	now := from
	if now == nil {
		now = to.Mesh.Replicate()
	}
	for stage := range 4 {
		for a := range now.Of {
			has, needs := now.Of[a], to.Along(a)
			if needs.IsPartial() && stage < 3 && has != needs {
				needs = ir.Replicated
			}
			due := []bool{has == ir.Replicated && needs >= 0, has.IsPartial() || needs >= 0, true, true}[stage]
			if due && has != needs {
				now = now.With(a, needs, to.Yielding(a))
				steps = append(steps, now)
			}
		}
	}
	if len(steps) == 0 {
		return []*ir.Sharding{to}
	}
	steps[len(steps)-1] = to
	return steps
}

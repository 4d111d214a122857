package spmd

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Choose returns the sharding of a node's result, and those that its operands must have for
// each device to compute its part alone. Along each axis it moves as few bytes as it can.
func Choose(n ir.Node, in []Operand, mesh *ir.Mesh) (result *ir.Sharding, operands []*ir.Sharding) {
	r := ruleOf(n, in)
	if n.Prim == ir.Reshape && r.mixesShards(in[0].Sharding) {
		return chooseReshape(in[0], n.Type.Dims)
	}
	result, operands = r.choose(n, in, mesh, true)
	fits := result.Fits(n.Type.Dims)
	for i, s := range operands {
		fits = fits && s.Fits(in[i].Dims)
	}
	if !fits { // the choices along two axes are in each other's way
		return r.choose(n, in, mesh, false)
	}
	return result, operands
}

// mixesShards reports whether a reshape's labels cannot say where the shards go.
func (r rule) mixesShards(s *ir.Sharding) bool {
	return s.IsStriped() || slices.ContainsFunc(s.Of, func(p ir.Placement) bool { return p >= 0 && r.labels[0][p] == whole })
}

// chooseReshape gathers only along the axes whose shards are not even stripes of the result.
func chooseReshape(x Operand, dims []int) (result *ir.Sharding, operands []*ir.Sharding) {
	for s := x.Sharding; ; {
		result, blocked := s.Reshaped(x.Dims, dims)
		if result != nil {
			return result, []*ir.Sharding{s}
		}
		s = s.With(blocked, ir.Replicated, false)
	}
}

func (r rule) choose(n ir.Node, in []Operand, mesh *ir.Mesh, allowStripes bool) (result *ir.Sharding, operands []*ir.Sharding) {
	result = mesh.Replicate()
	operands = make([]*ir.Sharding, len(in))
	for i := range in {
		operands[i] = mesh.Replicate()
	}
	for a, axis := range mesh.Axes {
		ways := r.strategies(n, in, a, allowStripes)
		if len(ways) == 0 {
			continue
		}
		best := ways[0]
		for _, w := range append(ways[1:], r.replicated()) {
			if !best.forced && w.cost(in, a, axis.Size) < best.cost(in, a, axis.Size) {
				best = w
			}
		}
		yields := true
		for i, x := range in {
			kept := best.needs[i] >= 0 && best.keeps(i, x, a)
			operands[i].Of[a] = best.needs[i]
			operands[i] = operands[i].WithStripes(a, best.stripes)
			if kept && x.Sharding.Yielding(a) {
				operands[i].Yields |= 1 << a
				result.Keeps = result.Keeps || x.Sharding.Keeps
			} else if kept {
				yields = false
			}
		}
		result.Of[a] = best.result
		result = result.WithStripes(a, best.stripes)
		if yields && best.result >= 0 {
			result.Yields |= 1 << a
		}
	}
	result.Keeps = result.Keeps && result.Yields != 0
	return result, operands
}

// A strategy is a placement for the result along an axis, and what it needs of the operands.
type strategy struct {
	result ir.Placement
	needs  []ir.Placement
	// stripes is that of each of its shards.
	stripes int
	// forced is set if no other may be taken.
	forced bool
}

func (r rule) replicated() strategy {
	return strategy{result: ir.Replicated, needs: slices.Repeat([]ir.Placement{ir.Replicated}, len(r.labels))}
}

// strategies lists those that keep some operand as it is, in the order that settles a tie.
func (r rule) strategies(n ir.Node, in []Operand, axis int, allowStripes bool) (ways []strategy) {
	for _, yielding := range []bool{false, true} {
		for i, x := range in {
			p := x.Sharding.Along(axis)
			if p < 0 || r.labels[i][p] == whole || x.Sharding.Yielding(axis) != yielding || yielding && r.product {
				continue
			}
			label := r.labels[i][p]
			w := strategy{result: ir.Placement(label), needs: r.along(label), stripes: x.Sharding.StripesAlong(axis)}
			if w.stripes > 0 && (!allowStripes || label == r.indexed) {
				continue
			}
			// A table that is updated stays in its shards, since it may fit no device whole.
			w.forced = n.Prim.IsScatter() && label == r.indexed
			if label >= len(n.Type.Dims) {
				w.result = r.partial
				if n.Prim == ir.ScatterAdd {
					w.needs[0] = ir.PartialSum
				}
			}
			ways = append(ways, w)
		}
	}
	partial := func(i int) bool { return in[i].Sharding.Along(axis) == ir.PartialSum }
	isTerm := func(i int) bool {
		return partial(i) || in[i].Zero || n.Prim == ir.Add && in[i].Addend && in[i].Sharding.Along(axis) == ir.Replicated
	}
	if slices.ContainsFunc(r.linear, partial) && !slices.ContainsFunc(r.linear, func(i int) bool { return !isTerm(i) }) {
		w := r.replicated()
		w.result = ir.PartialSum
		for _, i := range r.linear {
			w.needs[i] = ir.PartialSum
		}
		ways = append(ways, w)
	}
	return ways
}

// keeps reports whether operand i, which is x, already lies along an axis as the strategy needs.
func (w strategy) keeps(i int, x Operand, axis int) bool {
	return w.needs[i] == x.Sharding.Along(axis) && (w.needs[i] < 0 || w.stripes == x.Sharding.StripesAlong(axis))
}

func (w strategy) cost(in []Operand, axis, size int) (bytes float64) {
	for i, x := range in {
		switch has, needs := x.Sharding.Along(axis), w.needs[i]; {
		case w.keeps(i, x, axis) || has == ir.Replicated || x.Sharding.Yielding(axis):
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

// SendsIndices reports whether a node, whose first operand has some sharding, gathers its other operands along an axis
// so that a table can stay where it is. That is how such a table is meant to be used, so it needs no warning.
func SendsIndices(n ir.Node, table *ir.Sharding, axis int) bool {
	return (n.Prim == ir.Gather || n.Prim.IsScatter()) && table.Along(axis) == ir.Placement(n.Attr[0])
}

// Needs is the converse of Choose, for a node that already has its result's Sharding, in which
// nothing is partial. It returns nil if the primitive cannot be divided so.
func Needs(n ir.Node, in []Operand) []*ir.Sharding {
	if n.Prim == ir.Reshape && (n.Sharding.IsStriped() || in[0].Sharding.IsStriped()) {
		return nil
	}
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
			operands[i] = operands[i].With(a, needs[i], n.Sharding.Yielding(a)).WithStripes(a, n.Sharding.StripesAlong(a))
		}
	}
	return operands
}

// Route returns the shardings by which a value gets from one to another, ending with that. Each
// differs from the last along one axis. What makes shards smaller comes first. Neither may be striped.
func Route(from, to *ir.Sharding) (steps []*ir.Sharding) {
	now := from
	if now == nil {
		now = to.Mesh.Replicate()
	}
	const slicing, scattering, reducing, gathering, makingPartial = 0, 1, 2, 3, 4
	for stage := slicing; stage <= makingPartial; stage++ {
		for a := range now.Of {
			if stage == gathering { // axes that share a dimension were cut from the first on, so they are joined from the last
				a = len(now.Of) - 1 - a
			}
			has, needs := now.Of[a], to.Along(a)
			if needs.IsPartial() && stage < makingPartial && has != needs {
				needs = ir.Replicated
			}
			due := stage >= gathering || stage == slicing && has == ir.Replicated && needs >= 0 ||
				stage == scattering && needs >= 0 || stage == reducing && has.IsPartial()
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

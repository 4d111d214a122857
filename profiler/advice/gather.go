package advice

// An op that cannot work on the shards of an operand has them gathered on every device. This file follows
// the operand back to the calls of Distribute that split it, and tries their other placements.

import (
	"cmp"
	"fmt"
	"go/ast"
	"slices"

	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

// maxSplits bounds the calls of Distribute whose placements are varied.
const maxSplits = 3

// A split is a line that shards a dimension along the axis of a gather.
type split struct {
	at        source.Pos
	axis, dim int
	rank      int
}

// A sharded is a step or an older storage that a split has made. The other index is -1.
type sharded struct {
	step, storage int
	ir.Type
}

func gatheredBytes(gathers []replay.Gather) (total int64) {
	for _, g := range gathers {
		total += g.Collective.Bytes
	}
	return total
}

func (s *study) gathers() (proposals []*proposal) {
	if len(s.base.Gathers) == 0 {
		return nil
	}
	worst := slices.MaxFunc(s.base.Gathers, func(a, b replay.Gather) int { return cmp.Compare(a.Collective.Bytes, b.Collective.Bytes) })
	splits := s.splitsBefore(worst)
	// Each call is changed alone, and then all together, as operands that are added must be.
	var choices [][]split
	for _, one := range splits.keys[:min(len(splits.keys), maxSplits)] {
		choices = append(choices, []split{one})
	}
	if len(splits.keys) > 1 {
		choices = append(choices, splits.keys)
	}
	for _, chosen := range choices {
		for dim, size := range splits.byKey[chosen[0]][0].Dims {
			fits := !slices.ContainsFunc(chosen, func(other split) bool { return dim >= other.rank })
			if fits && dim != chosen[0].dim && size >= worst.Collective.Axis.Size {
				proposals = append(proposals, s.placing(worst, chosen, splits.byKey, ir.Placement(dim)))
			}
		}
	}
	for _, chosen := range choices {
		proposals = append(proposals, s.placing(worst, chosen, splits.byKey, ir.Replicated))
	}
	return proposals
}

// splitsBefore finds those that the op of a gather depends on.
func (s *study) splitsBefore(g replay.Gather) (splits groups[split, sharded]) {
	needs := s.lastNeeds(func(i int) bool { return s.Steps[i].Kind == record.Op && s.Steps[i].At == g.Site.At })
	add := func(at source.Pos, to *ir.Sharding, made sharded) {
		if to == nil {
			return
		}
		axis := slices.IndexFunc(to.Mesh.Axes, func(a ir.Axis) bool { return a.Name == g.Collective.Axis.Name })
		if axis >= 0 && to.Of[axis] >= 0 && !to.Yielding(axis) && len(s.sources.Calls(at, "Distribute")) > 0 {
			splits.add(split{at: at, axis: axis, dim: int(to.Of[axis]), rank: len(made.Dims)}, made)
		}
	}
	for _, old := range s.Imports {
		if _, needed := needs[old.Ref]; needed {
			index := s.Tensors[old.Tensor].Storage
			add(s.Storages[index].At, s.Storages[index].Sharding, sharded{step: -1, storage: index, Type: s.Storages[index].Type})
		}
	}
	for i, step := range s.Steps {
		if step.Kind != record.Distribute || len(step.Results) == 0 {
			continue
		}
		if _, needed := needs[step.Results[0]]; needed {
			add(step.At, step.Args[1].(*ir.Sharding), sharded{step: i, storage: -1, Type: s.result(step).Type})
		}
	}
	return splits
}

func (s *study) placing(g replay.Gather, chosen []split, made map[split][]sharded, to ir.Placement) *proposal {
	title, code := fmt.Sprintf("Shard dimension %d, not %d", to, chosen[0].dim), fmt.Sprintf("dist.Shard(%d)", to)
	if to == ir.Replicated {
		title, code = fmt.Sprintf("Replicate in place of sharding dimension %d", chosen[0].dim), "dist.Replicate()"
	}
	return &proposal{
		Remedy: Remedy{
			Kind: KindGather, Title: title, Example: "x = mesh.Distribute(x, " + code + ")",
			Why: fmt.Sprintf("At %v, %s cannot work on the shards of %v. They are gathered along %q, and each device receives %s.",
				g.Site.At, g.Site.Op, g.Operand, g.Collective.Axis.Name, units.Bytes(int64(g.Collective.Sent()))),
		},
		at: chosen[0].at, measures: []Measure{Time, Peak},
		change: func(d *draft) {
			for _, one := range chosen {
				for _, m := range made[one] {
					if m.step < 0 {
						d.Storages[m.storage].Sharding = d.Storages[m.storage].Sharding.With(one.axis, to, false)
					} else {
						args := d.Steps[m.step].Args
						d.Steps[m.step].Args = []any{args[0], args[1].(*ir.Sharding).With(one.axis, to, false)}
					}
				}
			}
		},
		splices: func() (splices []rewrite.Splice) {
			for _, one := range chosen {
				own := s.placementSplices(one, code)
				if len(own) == 0 {
					return nil
				}
				splices = append(splices, own...)
			}
			return splices
		},
		accepts: func(t trial) bool { return gatheredBytes(t.Gathers) < gatheredBytes(s.base.Gathers) },
	}
}

// placementSplices replaces the argument Shard(dim) in the calls of a split.
func (s *study) placementSplices(one split, code string) (splices []rewrite.Splice) {
	for _, c := range s.sources.Calls(one.at, "Distribute") {
		if len(c.Args) <= 1+one.axis {
			continue
		}
		shard, isCall := c.Args[1+one.axis].(*ast.CallExpr)
		if !isCall || len(shard.Args) != 1 {
			continue
		}
		if dim := c.Text(shard.Args[0]); dim == fmt.Sprint(one.dim) || dim == fmt.Sprint(one.dim-one.rank) {
			splices = append(splices, c.Replace(shard, code))
		}
	}
	return splices
}

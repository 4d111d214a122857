package dist

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/ir"
)

// expertRanks has the names that nn.Experts and transformers give to stacks with a slice for each expert.
var expertRanks = map[string]int{
	"gate_up_proj": 3, "up_proj": 3, "down_proj": 3,
	"gate_up_proj_bias": 2, "up_proj_bias": 2, "down_proj_bias": 2,
}

func (w *weight) isExperts() bool {
	rank, known := expertRanks[w.names[0][strings.LastIndex(w.names[0], ".")+1:]]
	return known && rank == len(w.Shape())
}

// byExpert returns the sharding of a stack whose experts are also split along an axis, and whether that is even.
// FSDP's shards move to the next dimension, since it gathers them.
func (w *weight) byExpert(axis int) (to *ir.Sharding, even bool) {
	to = w.has.With(axis, 0, false)
	for a, p := range to.Of {
		if p == 0 && to.Yielding(a) {
			to = to.With(a, 1, true)
		}
	}
	return to, w.Size(0)%to.Ways(0) == 0
}

// ExpertParallel gives each device along an axis an equal share of a model's experts, in place. It finds them by
// the names of nn.Experts' tensors. The model's other tensors keep their placements, or else are replicated.
//
// Feed it batches that are sharded along that axis: an all-to-all then takes each token to the devices that have its
// experts, and another brings it back. A batch that is replicated takes one all-reduce instead.
// Call it after any DDP or FSDP along the same axis.
func (m *Mesh) ExpertParallel(model any, axis string) {
	const op = "ExpertParallel"
	a, all := m.axis(op, axis), m.weights(op, model)
	for i, to := range shareExperts(op, all, a) {
		sharding.Place(op, handle(all[i].Tensor), to)
	}
}

// shareExperts returns each weight's sharding once the experts are shared out along an axis.
func shareExperts(op string, all []*weight, axis int) []*ir.Sharding {
	if !slices.ContainsFunc(all, (*weight).isExperts) {
		dispatch.Fail(op, "the model has no experts: none of its tensors is a stack of matrices named gate_up_proj, up_proj or down_proj")
	}
	targets := make([]*ir.Sharding, len(all))
	for i, w := range all {
		targets[i] = w.has
		if !w.isExperts() {
			continue
		}
		to, even := w.byExpert(axis)
		if !even {
			dispatch.Fail(op, "%d devices cannot have equal shares of the %d experts of %s", to.Ways(0), w.Size(0), w.names[0])
		}
		targets[i] = to
	}
	return targets
}

// withinExperts returns the sharding of a stack whose experts are each split by hidden features along an axis.
// If those do not divide, it shares the experts out whole, and if they do not either it leaves the stack as it is.
func (w *weight) withinExperts(byName map[string]*weight, axis int) *ir.Sharding {
	at := strings.LastIndex(w.names[0], ".") + 1
	layer, name := w.names[0][:at], w.names[0][at:]
	up, down, stripes := byName[layer+"gate_up_proj"], byName[layer+"down_proj"], 2
	if up == nil {
		up, stripes = byName[layer+"up_proj"], 1
	}
	if up == nil || down == nil || !up.isExperts() || !down.isExperts() {
		return w.has
	}
	// The matrices are [out, in], or else [in, out] as in gpt-oss, whose gates and linear terms alternate.
	inUp, inDown := 1, 2
	if up.Size(1) != stripes*down.Size(2) || up.Size(2) != down.Size(1) {
		inUp, inDown, stripes = 2, 1, 1
	}
	switch {
	case down.Size(inDown)%w.has.Mesh.Axes[axis].Size != 0:
		if to, even := w.byExpert(axis); even {
			return to
		}
	case w == down:
		return w.has.With(axis, ir.Placement(inDown), false)
	case w == up:
		return w.has.With(axis, ir.Placement(inUp), false).WithStripes(axis, stripes)
	case name != "down_proj_bias":
		return w.has.With(axis, 1, false).WithStripes(axis, stripes)
	}
	return w.has
}

package dist

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A weight is a tensor of a model, under each of its names.
type weight struct {
	*tensor.Tensor
	names []string
	// has is its sharding on the mesh, which replicates it if it is not on that yet.
	has *ir.Sharding
}

// layerAndPart splits its name before the last word, such as "weight" or "bias".
func (w *weight) layerAndPart() (name, part string) {
	at := max(strings.LastIndexAny(w.names[0], "._"), 0)
	return w.names[0][:at], strings.TrimLeft(w.names[0][at:], "._")
}

func isLeftOut(name string) bool { return slices.Contains(strings.Split(name, "."), "-") }

// weights is listWeights for a model that is about to be placed. What that leaves out,
// such as a table of rotations, it replicates if the model was built on the host.
func (m *Mesh) weights(op string, model any) []*weight {
	all := m.listWeights(op, model)
	walk.FindAll(model, 0, func(name string, t *tensor.Tensor) {
		if isLeftOut(name) && t.Device() == "cpu" {
			sharding.Place(op, handle(t), m.inner.Replicate())
		}
	})
	return all
}

// listWeights lists what nn.StateDict does, in the order of the model's fields, but for the tables that ShardTables has placed.
func (m *Mesh) listWeights(op string, model any) (all []*weight) {
	mesh, byStorage, inTables := m.checked(op), map[any]*weight{}, map[any]bool{}
	walk.Find(model, 0, func(_ string, table *Table) {
		walk.Find(table.Layer, 0, func(_ string, t *tensor.Tensor) { inTables[handle(t).Storage(op)] = true })
	})
	walk.FindAll(model, 0, func(name string, t *tensor.Tensor) {
		if isLeftOut(name) {
			return
		}
		id := handle(t).Storage(op)
		if inTables[id] {
			return
		}
		if byStorage[id] == nil {
			w := &weight{Tensor: t, has: sharding.Of(op, handle(t)).Settled()}
			if w.has == nil || w.has.Mesh.ID != mesh.ID {
				w.has = mesh.Replicate()
			}
			byStorage[id], all = w, append(all, w)
		}
		byStorage[id].names = append(byStorage[id].names, name)
	})
	if len(all)+len(inTables) == 0 {
		dispatch.Fail(op, "the model, a %T, has no tensors", model)
	}
	return all
}

func byFirstName(all []*weight) map[string]*weight {
	byName := make(map[string]*weight, len(all))
	for _, w := range all {
		byName[w.names[0]] = w
	}
	return byName
}

// DDP gives each device along an axis all of a model's tensors, in place. Feed it batches that are
// sharded along that axis: each gradient is then summed over the devices as it is made.
// The model is a module, an exported program, or anything in which nn.StateDict finds tensors.
func (m *Mesh) DDP(model any, axis string) {
	a := m.axis("DDP", axis)
	for _, w := range m.weights("DDP", model) {
		sharding.Place("DDP", handle(w.Tensor), w.has.With(a, ir.Replicated, false))
	}
}

// FSDP is DDP in which each device keeps only a shard of each tensor, and so of its gradient and
// its optimiser state. An op gathers a weight for as long as it needs it.
// A model that is too large for one chip is built on "cpu", with [tensor.OnDevice].
func (m *Mesh) FSDP(model any, axis string) {
	a := m.axis("FSDP", axis)
	for _, w := range m.weights("FSDP", model) {
		// It takes the first dimension that another axis has not, and that has a part for each device; or else the longest.
		to, shape, best := w.has.With(a, ir.Replicated, false), w.Shape(), ir.Replicated
		for d, n := range shape {
			if to.Ways(d) == 1 && (best < 0 || shape[best] < min(n, m.inner.Axes[a].Size)) {
				best = ir.Placement(d)
			}
		}
		sharding.Place("FSDP", handle(w.Tensor), to.With(a, best, true))
	}
}

// Plan places a model's tensors by their names in nn.StateDict. In a pattern, * stands for any
// text, as in "*.mlp.up_proj.weight". The longest pattern that matches counts.
type Plan map[string]Placement

// TensorParallel splits a model's layers along an axis, in place, as Megatron-LM does: a layer
// that widens is split by its outputs, and the next by its inputs, so that a pair takes one
// all-reduce. With a nil plan it knows those layers by their usual names, and otherwise takes
// matrices in turn. Experts are shared out whole if they divide evenly, and otherwise each is split,
// which also takes one all-reduce. Whatever a plan leaves out is replicated. Call it before FSDP.
func (m *Mesh) TensorParallel(model any, axis string, plan Plan) {
	const op = "TensorParallel"
	a, all := m.axis(op, axis), m.weights(op, model)
	choose := plan.matcher(op, all)
	if plan == nil {
		choose = usualPlan(all, a)
	}
	targets := make([]*ir.Sharding, len(all))
	for i, w := range all {
		p := choose(w)
		targets[i] = w.has.With(a, p.of(op+" of "+w.names[0], w.Tensor), false).WithStripes(a, p.stripes)
	}
	for i, w := range all {
		sharding.Place(op, handle(w.Tensor), targets[i])
	}
}

func (p Plan) matcher(op string, all []*weight) func(*weight) Placement {
	matches := func(pattern string, w *weight) bool {
		return slices.ContainsFunc(w.names, func(name string) bool {
			matched, _ := path.Match(pattern, name)
			return matched
		})
	}
	patterns := slices.Sorted(maps.Keys(p))
	slices.SortStableFunc(patterns, func(a, b string) int { return len(b) - len(a) })
	for _, pattern := range patterns {
		if p[pattern].partial {
			dispatch.Fail(op, "%q cannot be Partial", pattern)
		} else if len(all) > 0 && !slices.ContainsFunc(all, func(w *weight) bool { return matches(pattern, w) }) {
			dispatch.Fail(op, "%q matches none of the model's names, which are such as %q", pattern, all[0].names[0])
		}
	}
	return func(w *weight) Placement {
		if i := slices.IndexFunc(patterns, func(pattern string) bool { return matches(pattern, w) }); i >= 0 {
			return p[patterns[i]]
		}
		return Replicate()
	}
}

// A layer is split by its outputs or by its inputs, along some dimension of its weight.
type layer struct {
	byOutputs bool
	dim       int
}

// usualLayers has the names in package nn and in transformers. GPT-2's matrices are [in, out].
// A layer that makes query, key and value at once, or gate and up, is split by its inputs, since its outputs are cut apart.
var usualLayers = map[layer]string{
	{true, 0}:  "q_proj k_proj v_proj query key value q_lin k_lin v_lin gate_proj up_proj linear1 fc1 lin1 intermediate.dense lm_head q_b_proj kv_b_proj",
	{false, 1}: "o_proj out_proj out_lin down_proj linear2 fc2 lin2 output.dense in_proj qkv_proj gate_up_proj",
	{true, 1}:  "c_fc",
	{false, 0}: "c_attn c_proj",
}

// usualLayersOf says how each of a model's layers is split, by its name.
func usualLayersOf(all []*weight) map[string]layer {
	named, inTurn := map[string]layer{}, map[string]layer{}
	for _, w := range all {
		name, part := w.layerAndPart()
		if part != "weight" || len(w.Shape()) != 2 {
			continue
		}
		for l, known := range usualLayers {
			if slices.ContainsFunc(strings.Fields(known), func(end string) bool { return strings.HasSuffix("."+name, "."+end) }) {
				named[name] = l
			}
		}
		inTurn[name] = layer{len(inTurn)%2 == 0, len(inTurn) % 2}
	}
	if len(named) == 0 {
		return inTurn
	}
	return named
}

func usualPlan(all []*weight, axis int) func(*weight) Placement {
	named, byName := usualLayersOf(all), byFirstName(all)
	return func(w *weight) Placement {
		name, part := w.layerAndPart()
		switch l, known := named[name]; {
		case w.isExperts():
			if _, even := w.byExpert(axis); even {
				return Shard(0)
			}
			return placementOf(w.withinExperts(byName, axis), axis)
		case known && part == "weight":
			return Shard(l.dim)
		case known && part == "bias" && l.byOutputs:
			return Shard(0)
		}
		return Replicate()
	}
}

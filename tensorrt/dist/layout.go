package dist

import (
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// A Layout says where [Mesh.Spread] puts each of a model's tensors. With one, a model's tensors can go to their
// shards as they are made, so that neither a device nor the host ever has all of them.
type Layout struct {
	byName map[string]*ir.Sharding
	// replicas has the large tensors that an axis other than "data" does not split.
	replicas []replica
}

type replica struct {
	name, axis string
	bytes      int64
}

// largeReplica is the size on one device from which a tensor that could not be split gets a warning.
const largeReplica = 64 << 20

// Layout returns that of a model, which it leaves as it is. It reads only names and shapes, so each
// tensor may be one number that is expanded.
func (m *Mesh) Layout(model any, options ...SpreadOptions) *Layout {
	return m.layout("Layout", model, oneOf("Layout", options))
}

// Distribute returns a copy of a tensor that lies as the model's tensor of some name should.
func (l *Layout) Distribute(name string, t *tensor.Tensor) *tensor.Tensor {
	return (*tensor.Tensor)(sharding.Distribute("Distribute", handle(t), l.of("Distribute", name)))
}

// Place is Distribute in place. It also takes a parameter, or a quantised weight.
func (l *Layout) Place(name string, t *tensor.Tensor) {
	sharding.Place("Place", handle(t), l.of("Place", name))
}

func (l *Layout) of(op, name string) *ir.Sharding {
	if l == nil || l.byName == nil {
		dispatch.Fail(op, "the layout is nil or a zero value; make one with Mesh.Layout")
	}
	if l.byName[name] == nil {
		dispatch.Fail(op, "the model has no tensor %q%s", name, typo.Hint(name, slices.Sorted(maps.Keys(l.byName))))
	}
	return l.byName[name]
}

func (m *Mesh) layout(op string, model any, o SpreadOptions) *Layout {
	mesh, all := m.withRoles(op), m.listWeights(op, model)
	parts := partsOf(model)
	if role(mesh, contextAxis) >= 0 && !parts.hasDecoder {
		dispatch.Fail(op, "the axis %q splits the sequences of a transformer.Decoder or GPT2Decoder, and the model has neither", contextAxis)
	}
	for _, w := range all {
		w.has = mesh.Replicate()
	}
	if a := role(mesh, expertAxis); a >= 0 {
		for i, to := range shareExperts(op, all, a) {
			all[i].has = to
		}
	}
	if a := role(mesh, tensorAxis); a >= 0 {
		splitLayers(all, parts, a)
	}
	l, chip := &Layout{byName: map[string]*ir.Sharding{}}, sharding.Chip(op)
	for _, w := range all {
		t := handle(w.Tensor).Type(op)
		for a, axis := range mesh.Axes {
			if axis.Size > 1 && axis.Name != dataAxis && axis.Name != tensorAxis && w.has.Of[a] == ir.Replicated {
				w.has = w.has.With(a, tightestDimension(chip, t, w.has, a), true)
			}
		}
		// A chunked loss uses the output layer once for each chunk, and would keep a copy for each.
		if o.KeepGathered && w.has.Yields != 0 && !slices.ContainsFunc(w.names, isOutputLayer) {
			w.has.Keeps = true
		}
		for _, name := range w.names {
			l.byName[name] = w.has
		}
		l.noteReplica(w.names[0], t, w.has)
	}
	return l
}

func isOutputLayer(name string) bool { return strings.HasSuffix("."+name, ".lm_head.weight") }

// tightestDimension returns the one along which FSDP's shards take least HBM, with a tile's padding. It leaves a
// vector replicated, since a gather would cost more than that saves.
func tightestDimension(chip hbm.Chip, t ir.Type, s *ir.Sharding, axis int) ir.Placement {
	best, least, isEven := ir.Replicated, int64(0), false
	for d := 0; d < len(t.Dims) && len(t.Dims) > 1; d++ {
		if s.Gathered().Ways(d) > 1 {
			continue
		}
		split := s.With(axis, ir.Placement(d), true)
		size, even := chip.Size(split.Local(t)), t.Dims[d]%split.Ways(d) == 0
		if best < 0 || size < least || size == least && even && !isEven {
			best, least, isEven = ir.Placement(d), size, even
		}
	}
	return best
}

func (l *Layout) noteReplica(name string, t ir.Type, s *ir.Sharding) {
	for a, axis := range s.Mesh.Axes {
		if bytes := s.Local(t).Bytes(); bytes >= largeReplica && axis.Size > 1 && axis.Name != dataAxis && s.Of[a] == ir.Replicated {
			l.replicas = append(l.replicas, replica{name: name, axis: axis.Name, bytes: bytes})
			return
		}
	}
}

func (l *Layout) warnOfReplicas() {
	if len(l.replicas) == 0 {
		return
	}
	var total int64
	for _, r := range l.replicas {
		total += r.bytes
	}
	first := l.replicas[0]
	sharding.Warn("Spread", "it has no way to split %s along %q, so that is replicated; each device has %s in %s",
		first.name, first.axis, units.Bytes(total), units.Count(len(l.replicas), "such tensor"))
}

// modelParts is what the types of a model's modules say, and its names may not.
type modelParts struct {
	hasDecoder bool
	// vocabularies has the weights of the embeddings of tokens.
	vocabularies []*tensor.Tensor
}

func partsOf(model any) (parts modelParts) {
	walk.Implementers(model, func(_ string, part nn.Module) {
		var tokens nn.Module
		switch part := part.(type) {
		case *transformer.Decoder:
			parts.hasDecoder, tokens = true, part.Tokens
		case *transformer.GPT2Decoder:
			parts.hasDecoder, tokens = true, part.Tokens
		case *nn.Embedding, *transformer.TokenEmbedding:
			tokens = part
		default:
			return
		}
		walk.Find(tokens, 0, func(_ string, t *tensor.Tensor) { parts.vocabularies = append(parts.vocabularies, t) })
	})
	return parts
}

// isVocabulary reports whether a weight has a row for each token. Tables of positions and of token types are small.
func (p modelParts) isVocabulary(w *weight) bool {
	name, _ := w.layerAndPart()
	name = name[strings.LastIndex(name, ".")+1:]
	switch name {
	case "embed_tokens", "wte", "word_embeddings":
		return true
	case "wpe", "position_embeddings", "token_type_embeddings":
		return false
	}
	return slices.Contains(p.vocabularies, w.Tensor)
}

// splitLayers places every weight along the axis of tensor parallelism.
func splitLayers(all []*weight, parts modelParts, axis int) {
	usual, byName := usualLayersOf(all), byFirstName(all)
	for _, w := range all {
		name, part := w.layerAndPart()
		l, known := usual[name]
		matrix := byName[name+w.names[0][len(name):len(w.names[0])-len(part)]+"weight"]
		switch {
		case w.isExperts():
			w.has = w.withinExperts(byName, axis)
		case len(w.Shape()) == 2 && parts.isVocabulary(w):
			w.has = w.has.With(axis, 0, false)
		case !known || part != "weight" && part != "bias":
		default:
			stripes := 0
			if dim, parts := fusedParts(name, matrix.Shape()); parts > 0 && matrix.Size(dim)%(parts*w.has.Mesh.Axes[axis].Size) == 0 {
				l, stripes = layer{byOutputs: true, dim: dim}, parts
			}
			if part == "weight" {
				w.has = w.has.With(axis, ir.Placement(l.dim), false).WithStripes(axis, stripes)
			} else if l.byOutputs {
				w.has = w.has.With(axis, 0, false).WithStripes(axis, stripes)
			}
		}
	}
}

// fusedParts takes a layer that makes query, key and value at once, or gate and up. It returns the dimension of its
// weight's outputs, and how many equal stripes those are. For any other layer that is 0.
func fusedParts(name string, shape []int) (dim, stripes int) {
	switch name[strings.LastIndex(name, ".")+1:] {
	case "c_attn":
		return 1, 3
	case "in_proj":
		return 0, 3
	case "gate_up_proj":
		return 0, 2
	case "qkv_proj": // whose query has the input's size, and is a whole number of keys
		if keys := (shape[0] - shape[1]) / 2; keys > 0 && shape[1]%keys == 0 {
			return 0, shape[1]/keys + 2
		}
	}
	return 0, 0
}

package peft

// This file knows where PEFT's names and shapes differ from package nn's. PEFT adapts a module by wrapping it,
// and a wrapper calls what it holds base_layer. That shows in names wherever one wrapper holds another.

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const (
	// prefix begins each name in the file.
	prefix  = "base_model.model."
	wrapped = "base_layer"

	nameOfA, nameOfB = "lora_A.weight", "lora_B.weight"
)

type kind int

const (
	linear kind = iota
	// attention is the joined projection of an nn.MultiheadAttention.
	attention
	// router and experts are no modules in transformers, so PEFT adapts their weights.
	router
	experts
)

// A layer is something that can have an adapter.
type layer struct {
	path string
	kind kind
	// lora is nil until it has one.
	lora       *nn.LoRA
	transposed bool
	// count is the number of experts.
	count int
}

// layersOf lists each once, under its first path.
func layersOf(net any) (layers []layer) {
	routers := map[string]bool{}
	visitEach(net, func(path string, e *nn.Experts) {
		routers[join(parent(path), "gate")], routers[join(parent(path), "router")] = true, true
		layers = append(layers,
			layer{path: join(path, "gate_up_proj"), kind: experts, lora: e.GateUpLoRA, count: e.GateUp.Size(0)},
			layer{path: join(path, "down_proj"), kind: experts, lora: e.DownLoRA, count: e.Down.Size(0)})
	})
	visitEach(net, func(path string, l *nn.Linear) {
		found := layer{path: path, kind: linear, lora: l.LoRA, transposed: l.Transposed}
		if routers[path] {
			found.kind = router
		}
		layers = append(layers, found)
	})
	visitEach(net, func(path string, a *nn.MultiheadAttention) {
		layers = append(layers, layer{path: path, kind: attention, lora: a.LoRA})
	})
	return layers
}

func visitEach[T any](net any, visit func(path string, part *T)) {
	seen := map[*T]bool{}
	walk.FindAll(net, 0, func(path string, part *T) {
		if !seen[part] && !isWithin(path, "-") {
			seen[part] = true
			visit(path, part)
		}
	})
}

func join(names ...string) string { return strings.Trim(strings.Join(names, "."), ".") }

func parent(path string) string { return path[:max(strings.LastIndex(path, "."), 0)] }

// module returns the path of the module that has the layer's weight.
func (l layer) module() string {
	if l.kind == experts {
		return parent(l.path)
	}
	return l.path
}

// weight returns the path of the layer's weight.
func (l layer) weight() string {
	if l.kind == experts {
		return l.path
	}
	return join(l.path, "weight")
}

// attentionAround returns the one of some layers whose output layer l is.
func (l layer) attentionAround(layers []layer) (around layer, found bool) {
	i := slices.IndexFunc(layers, func(other layer) bool { return other.kind == attention && join(other.path, "out_proj") == l.path })
	if i < 0 {
		return layer{}, false
	}
	return layers[i], true
}

// storedPath returns the layer's path in a file that has adapters for some layers.
func (l layer) storedPath(adapted []layer) string {
	if around, found := l.attentionAround(adapted); found {
		return join(around.path, wrapped, "out_proj")
	}
	// Of the experts' two weights, the second's wrapper holds the first's.
	second := join(l.module(), "down_proj")
	if l.kind == experts && l.path != second && slices.ContainsFunc(adapted, func(other layer) bool { return other.path == second }) {
		return join(l.module(), wrapped)
	}
	return l.module()
}

// stored returns A or B as PEFT keeps it. For experts, A is [experts × rank, in] and B is [out, rank × experts].
func (l layer) stored(name string, t *tensor.Tensor) *tensor.Tensor {
	switch {
	case l.kind != experts:
		return t
	case name == nameOfA:
		return t.Flatten(0, 1)
	}
	return t.Permute(1, 2, 0).Flatten(1, 2)
}

// restored undoes stored. It leaves a tensor of any other shape as it is, for the error to show.
func (l layer) restored(name string, t *tensor.Tensor) *tensor.Tensor {
	shape := t.Shape()
	switch {
	case l.kind != experts || len(shape) != 2:
	case name == nameOfA && shape[0]%l.count == 0:
		return t.Reshape(l.count, shape[0]/l.count, shape[1])
	case name == nameOfB && shape[1]%l.count == 0:
		return t.Reshape(shape[0], shape[1]/l.count, l.count).Permute(2, 0, 1)
	}
	return t
}

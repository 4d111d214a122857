package peft

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// classifiers are the heads that PEFT trains fully for a task of classifying, whether or not its file says so.
var classifiers = []string{"classifier", "score", "pre_classifier"}

func isClassifying(task string) bool { return task == "SEQ_CLS" || task == "TOKEN_CLS" }

// Options returns those with which nn.AttachLoRA gives a model the file's adapter. The caller's Scope frees their tensors.
func (c *Config) Options(net any, file *checkpoint.File) (nn.LoRAOptions, error) {
	o := nn.LoRAOptions{Dropout: c.Dropout, RankStabilized: c.RankStabilized, Ranks: map[string]int{}, Alphas: map[string]float64{}}
	stored, err := readTensors(file)
	if err != nil {
		return o, err
	}
	own := nn.StateDict(net)
	c.TrainedFully = c.modulesTrainedFully(own, stored)
	o.TrainFully = c.TrainedFully

	m, layers := newMatcher(), layersOf(net)
	targets := slices.DeleteFunc(slices.Clone(layers), func(l layer) bool { return !c.isTarget(m, l) })
	var adapted []layer
	for _, l := range layers {
		// An attention's output layer is adapted with it, and has its settings.
		decider, isAdapted := l.attentionAround(targets)
		if !isAdapted {
			decider, isAdapted = l, slices.Contains(targets, l)
		}
		if !isAdapted {
			continue
		}
		key := decider.path
		if c.namesWeight(decider) {
			key = decider.weight()
		}
		adapted = append(adapted, l)
		o.Ranks[l.path], o.Alphas[l.path] = c.Ranks.valueOf(m, key, c.Rank), c.Alphas.valueOf(m, key, *c.Alpha)
	}
	if m.err != nil {
		return o, fmt.Errorf("%s: %w", ConfigName, m.err)
	}
	o.Match = func(path string) bool {
		return slices.ContainsFunc(adapted, func(l layer) bool { return l.path == path })
	}
	o.State, err = c.state(stored, own, adapted)
	return o, err
}

// readTensors returns a file's tensors by their names without the prefix.
func readTensors(file *checkpoint.File) (map[string]*tensor.Tensor, error) {
	stored := map[string]*tensor.Tensor{}
	for _, name := range file.Names() {
		dtype, _ := file.Describe(name)
		short := strings.TrimPrefix(name, prefix)
		switch {
		case strings.Contains(name, ".lora_embedding_"):
			return nil, fmt.Errorf("%.200q adapts an embedding, and only linear layers are supported", name)
		case strings.Contains(name, ".lora_") && dtype != 0 && !ir.DType(dtype).IsFloat():
			return nil, fmt.Errorf("%.200q is %v, and must be floats", name, dtype)
		case stored[short] != nil:
			return nil, fmt.Errorf("the file has %.200q twice, with and without %q before it", short, prefix)
		}
		var err error
		if stored[short], err = file.Tensor(name); err != nil {
			return nil, err
		}
	}
	return stored, nil
}

// modulesTrainedFully leaves out the names that the model does not have, as PEFT does.
func (c *Config) modulesTrainedFully(own, stored map[string]*tensor.Tensor) (modules []string) {
	holds := func(tensors map[string]*tensor.Tensor, module string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(tensors)), func(name string) bool { return isWithin(parent(name), module) })
	}
	wanted := slices.Clone(c.TrainedFully)
	if isClassifying(c.Task) {
		wanted = append(wanted, slices.DeleteFunc(slices.Clone(classifiers), func(head string) bool { return !holds(stored, head) })...)
	}
	return slices.DeleteFunc(wanted, func(module string) bool { return !holds(own, module) })
}

// state gives the file's tensors package nn's names and shapes. One that it does not know keeps its name, for the error.
func (c *Config) state(stored, own map[string]*tensor.Tensor, adapted []layer) (map[string]*tensor.Tensor, error) {
	state := map[string]*tensor.Tensor{}
	for _, l := range adapted {
		for _, name := range []string{nameOfA, nameOfB} {
			if key := join(l.storedPath(adapted), name); stored[key] != nil {
				state[join(l.path, name)] = l.restored(name, stored[key])
				delete(stored, key)
			}
		}
		b := join(l.path, nameOfB)
		if _, isInAttention := l.attentionAround(adapted); isInAttention && state[b] != nil && c.doublesOutputLayers() {
			state[b] = state[b].Mul(2)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		// If the output layer is adapted, PEFT saves the model's own weight for it too.
		original := own[strings.Replace(name, "."+wrapped+".", ".", 1)]
		isTrained := slices.ContainsFunc(c.TrainedFully, func(module string) bool { return isWithin(parent(name), module) })
		switch {
		case isTrained || original == nil:
			state[name] = stored[name]
		case !isSame(stored[name], original):
			return nil, fmt.Errorf("%.200q differs from the model's, and is not among modules_to_save; the adapter is for other weights, or for a larger vocabulary", name)
		}
	}
	return state, nil
}

// isSame compares two tensors at the precision of each. The dry backend can compare only their shapes.
func isSame(stored, own *tensor.Tensor) bool {
	if !slices.Equal(stored.Shape(), own.Shape()) || dispatch.ShapesOnly() {
		return slices.Equal(stored.Shape(), own.Shape())
	}
	stored = stored.To(own.Device())
	equal := func(dtype tensor.DType) bool {
		return tensor.Call("equal", stored.Cast(dtype), own.Cast(dtype))[0].Item() != 0
	}
	return equal(own.DType()) || equal(stored.DType())
}

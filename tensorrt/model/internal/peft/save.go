package peft

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Base says what an adapter is for. Any of its fields may be empty.
type Base struct {
	// Name is the model's folder, or its name on the Hub.
	Name, Revision string
	// Task is PEFT's task_type.
	Task string
}

// formatVersion is the release of PEFT whose meaning the files have. PEFT reads those of older releases differently.
const formatVersion = "0.22.0"

// Files returns the text of a model's adapter_config.json, and the tensors for its other file. The caller's Scope frees those.
func Files(net any, base Base) (config []byte, stored map[string]*tensor.Tensor, err error) {
	state, stored := nn.LoRAState(net), map[string]*tensor.Tensor{}
	adapted := slices.DeleteFunc(layersOf(net), func(l layer) bool { return l.lora == nil })
	for _, l := range adapted {
		for name, t := range map[string]*tensor.Tensor{nameOfA: l.lora.A, nameOfB: l.lora.B} {
			stored[prefix+join(l.storedPath(adapted), name)] = l.stored(name, t.Detach())
			delete(state, join(l.path, name))
		}
	}
	settings, err := settingsOf(adapted)
	if err != nil {
		return nil, nil, err
	}

	own, modules := nn.StateDict(net), outermostModules(state, base.Task)
	for _, module := range modules {
		if module == "" || slices.ContainsFunc(adapted, func(l layer) bool { return isWithin(l.path, module) }) {
			return nil, nil, fmt.Errorf("%q has an unfrozen parameter as well as an adapter, and the format has only whole modules_to_save; freeze it, or merge the adapter", module)
		}
		for name, t := range own {
			if isWithin(parent(name), module) {
				stored[prefix+name] = t
			}
		}
	}
	settings["modules_to_save"] = modules
	settings["target_modules"], settings["target_parameters"] = targetsOf(adapted, own)
	for name, value := range map[string]string{"base_model_name_or_path": base.Name, "revision": base.Revision, "task_type": base.Task} {
		if value != "" {
			settings[name] = value
		}
	}
	config, err = json.MarshalIndent(settings, "", "  ")
	return append(config, '\n'), stored, err
}

// settingsOf takes the first layer's rank and alpha as the usual ones.
func settingsOf(adapted []layer) (map[string]any, error) {
	first, ranks, alphas := adapted[0], map[string]int{}, map[string]float64{}
	for _, l := range adapted {
		around, isInAttention := l.attentionAround(adapted)
		switch {
		case l.lora.RankStabilized != first.lora.RankStabilized || l.lora.Dropout.P != first.lora.Dropout.P:
			return nil, fmt.Errorf("the adapters of %q and %q differ in Dropout or RankStabilized, and the format has one for all", first.path, l.path)
		case isInAttention && (l.lora.Rank() != around.lora.Rank() || l.lora.Alpha != around.lora.Alpha):
			return nil, fmt.Errorf("the adapters of %q and %q differ in rank or alpha, and the format has one for both", around.path, l.path)
		case l.isByWeight() && l.lora.Dropout.P != 0:
			return nil, fmt.Errorf("%q has an adapter with dropout, which PEFT refuses for routers and experts; set each adapter's Dropout.P to 0", l.path)
		}
		pattern := "^" + regexp.QuoteMeta(l.path)
		if l.isByWeight() {
			pattern = "^" + regexp.QuoteMeta(l.weight())
		}
		if l.lora.Rank() != first.lora.Rank() {
			ranks[pattern] = l.lora.Rank()
		}
		if l.lora.Alpha != first.lora.Alpha {
			alphas[pattern] = l.lora.Alpha
		}
	}
	return map[string]any{
		"peft_type": "LORA", "peft_version": formatVersion, "inference_mode": true, "bias": "none", "fan_in_fan_out": first.transposed,
		"r": first.lora.Rank(), "lora_alpha": first.lora.Alpha, "rank_pattern": ranks, "alpha_pattern": alphas,
		"lora_dropout": first.lora.Dropout.P, "use_rslora": first.lora.RankStabilized,
	}, nil
}

func (l layer) isByWeight() bool { return l.kind == router || l.kind == experts }

// outermostModules returns the modules that hold some tensors, but for those inside another of them.
func outermostModules(state map[string]*tensor.Tensor, task string) (modules []string) {
	var holders []string
	for name := range state {
		holders = append(holders, parent(name))
		// PEFT wraps such a head whole, and fails if its parts are wrapped too.
		if head, _, _ := strings.Cut(name, "."); isClassifying(task) && slices.Contains(classifiers, head) {
			holders = append(holders, head)
		}
	}
	for _, holder := range slices.Compact(slices.Sorted(slices.Values(holders))) {
		if !slices.ContainsFunc(modules, func(outer string) bool { return strings.HasPrefix(holder, outer+".") }) {
			modules = append(modules, holder)
		}
	}
	return modules
}

// targetsOf lists whole paths. If one of them is also the end of another module's, it gives a regular expression instead.
func targetsOf(adapted []layer, own map[string]*tensor.Tensor) (modules any, weights []string) {
	paths := []string{}
	for _, l := range adapted {
		if _, isInAttention := l.attentionAround(adapted); l.isByWeight() {
			weights = append(weights, l.weight())
		} else if !isInAttention {
			paths = append(paths, l.path)
		}
	}
	names := slices.Collect(maps.Keys(own))
	isAmbiguous := func(path string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "."+path+".") })
	}
	if !slices.ContainsFunc(paths, isAmbiguous) {
		return paths, weights
	}
	for i, path := range paths {
		paths[i] = regexp.QuoteMeta(path)
	}
	return strings.Join(paths, "|"), weights
}

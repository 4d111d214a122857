package fit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A parameter has the first of its names.
type parameter struct {
	name string
	*tensor.Tensor
}

// A census is what a model's parameters were found to be.
type census struct {
	trained             []parameter
	frozen              []string
	count, trainedCount int64
	// dtypes counts the elements of each.
	dtypes map[tensor.DType]int64
}

func parametersOf(loaded any) (all []parameter) {
	seen := map[any]bool{}
	walk.Find(loaded, 0, func(path string, t *tensor.Tensor) {
		if id := (*dispatch.Handle)(t).Leaf(); id != nil && !seen[id] {
			all = append(all, parameter{name: path, Tensor: t})
			seen[id] = true
		}
	})
	return all
}

// fixedWeightsOf lists a language model's parameters that collect no gradient, since they are packed or have adapters.
func fixedWeightsOf(loaded any) (fixed []parameter) {
	lm, isBuilt := loaded.(*model.LanguageModel)
	if !isBuilt {
		return nil
	}
	seen := map[any]bool{}
	walk.Find(lm, 0, func(path string, t *tensor.Tensor) {
		h := (*dispatch.Handle)(t)
		isBuffer := slices.Contains(strings.Split(path, "."), "-") || strings.HasSuffix(path, "e_score_correction_bias")
		if id := h.Storage("fit"); h.Leaf() == nil && !isBuffer && !seen[id] {
			fixed = append(fixed, parameter{name: path, Tensor: t})
			seen[id] = true
		}
	})
	return fixed
}

// thaw has the parameters that were frozen at export collect gradients, so that they can be
// counted and matched. It returns them.
func thaw(loaded any) map[any]bool {
	thawed := map[any]bool{}
	if program, ok := loaded.(*model.Program); ok {
		for _, p := range program.Parameters() {
			if !p.RequiresGrad() && tensor.Try(func() { p.RequireGrad() }) == nil {
				thawed[(*dispatch.Handle)(p).Leaf()] = true
			}
			p.Free()
		}
	}
	return thawed
}

// takeCensus also freezes what is not to be trained.
func (t *trial) takeCensus() error {
	thawed := thaw(t.model)
	all := parametersOf(t.model)
	frozen, unknownFrozen := matcher("freeze", t.Freeze, t.model)
	only, unknownOnly := matcher("only", t.Only, t.model)
	if err := cmp.Or(unknownFrozen, unknownOnly); err != nil {
		return err
	}
	t.dtypes = map[tensor.DType]int64{}
	for _, p := range fixedWeightsOf(t.model) {
		t.dtypes[p.DType()] += int64(p.NumElements())
		t.count += int64(p.NumElements())
		t.noteFrozen(p)
	}
	for _, p := range all {
		size := int64(p.NumElements())
		t.dtypes[p.DType()] += size
		t.count += size
		switch id := (*dispatch.Handle)(p.Tensor).Leaf(); {
		case !t.Train:
		case frozen[id] || (thawed[id] || len(t.Only) > 0) && !only[id]:
			p.Freeze()
			t.noteFrozen(p)
		default:
			t.trained = append(t.trained, p)
			t.trainedCount += size
		}
	}
	if t.Train && len(t.trained) == 0 {
		return errors.New("--train: the model has no parameter that is not frozen")
	}
	return nil
}

func (c *census) noteFrozen(p parameter) {
	if name := family(p.name); !slices.Contains(c.frozen, name) {
		c.frozen = append(c.frozen, name)
	}
}

// matcher finds the parameters that have a pattern as whole parts of any of their names.
func matcher(flag string, patterns []string, loaded any) (map[any]bool, error) {
	matched := map[any]bool{}
	for _, pattern := range patterns {
		within, err := regexp.Compile(`(^|\.)` + strings.ReplaceAll(regexp.QuoteMeta(strings.Trim(pattern, ".")), `\*`, ".*") + `($|\.)`)
		if err != nil {
			return nil, fmt.Errorf("--%s %q: %w", flag, pattern, err)
		}
		found, families := false, map[string]bool{}
		walk.FindAll(loaded, 0, func(path string, t *tensor.Tensor) {
			if id := (*dispatch.Handle)(t).Leaf(); id != nil {
				families[strconv.Quote(family(path))] = true
				if within.MatchString(path) {
					matched[id], found = true, true
				}
			}
		})
		if !found {
			names := slices.Sorted(maps.Keys(families))
			return nil, fmt.Errorf("--%s %q matches no parameter; the model has such as\n  %s", flag, pattern, strings.Join(names[:min(len(names), 20)], "\n  "))
		}
	}
	return matched, nil
}

// dtypeList has the most used first.
func (c *census) dtypeList() string {
	var names []string
	for _, d := range slices.SortedFunc(maps.Keys(c.dtypes), func(a, b tensor.DType) int { return cmp.Or(cmp.Compare(c.dtypes[b], c.dtypes[a]), cmp.Compare(a, b)) }) {
		names = append(names, d.String())
	}
	return strings.Join(names, ", ")
}

func is16Bit(d tensor.DType) bool { return d == tensor.BFloat16 || d == tensor.Float16 }

// noMaster reports whether 16-bit parameters are updated themselves. State in 16 bits implies it, as in PyTorch.
func (q *Question) noMaster() bool { return q.NoMaster || is16Bit(q.OptimizerDType) }

// stateDType is the one in which package optim keeps a parameter's state, unless it is told otherwise.
func (q *Question) stateDType(p parameter) tensor.DType {
	if is16Bit(p.DType()) && !q.noMaster() {
		return tensor.Float32
	}
	return p.DType()
}

func (t *trial) newOptimizer() optim.Optimizer {
	const rate = 1e-4
	var parameters []*tensor.Tensor
	for _, p := range t.trained {
		parameters = append(parameters, p.Tensor)
	}
	switch t.Optimizer {
	case "sgd":
		o := optim.NewSGD(parameters, rate)
		t.setDTypes(&o.Base)
		return o
	case "momentum":
		o := optim.NewSGD(parameters, rate)
		o.Momentum = 0.9
		t.setDTypes(&o.Base, "momentum_buffer")
		return o
	case "adafactor":
		o := optim.NewAdafactor(parameters, rate)
		t.setDTypes(&o.Base, "row_var", "col_var", "variance")
		return o
	}
	newAdam := optim.NewAdamW
	if t.Optimizer == "adam" {
		newAdam = optim.NewAdam
	}
	o := newAdam(parameters, rate)
	t.setDTypes(&o.Base, "exp_avg", "exp_avg_sq")
	return o
}

// setDTypes gives an optimiser's states, by their names, the dtypes that were asked for.
func (t *trial) setDTypes(o *optim.Base, states ...string) {
	o.NoMaster, o.StateDTypes = t.noMaster(), map[string]tensor.DType{}
	for _, name := range states {
		dtype := cmp.Or(t.OptimizerDType, tensor.Float32)
		if name == "exp_avg_sq" {
			dtype = cmp.Or(t.SquaresDType, dtype)
		}
		if slices.ContainsFunc(t.trained, func(p parameter) bool { return t.stateDType(p) != dtype }) {
			o.StateDTypes[name] = dtype
		}
	}
}

// update takes the optimiser's step, and drops the gradients.
func (t *trial) update() {
	t.optimizer.Step()
	t.optimizer.ZeroGrad()
	labelState(t.optimizer, t.trained...)
}

// labelState names an optimiser's "state.3.exp_avg" after its parameter.
func labelState(o optim.Optimizer, parameters ...parameter) {
	walk.Find(o, 0, func(path string, t *tensor.Tensor) {
		number, name, _ := strings.Cut(strings.TrimPrefix(path, "state."), ".")
		if i, err := strconv.Atoi(number); err == nil {
			(*dispatch.Handle)(t).Label(optimizerRoot + "." + parameters[i].name + "." + name)
		}
	})
}

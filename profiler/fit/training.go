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
	for _, p := range all {
		size := int64(p.NumElements())
		t.dtypes[p.DType()] += size
		t.count += size
		switch id := (*dispatch.Handle)(p.Tensor).Leaf(); {
		case !t.Train:
		case frozen[id] || (thawed[id] || len(t.Only) > 0) && !only[id]:
			p.Freeze()
			if name := family(p.name); !slices.Contains(t.frozen, name) {
				t.frozen = append(t.frozen, name)
			}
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

// An updater has one optimiser for the parameters whose state package optim keeps in the dtype
// that was asked for. Each of the others gets a copy in that dtype, with an optimiser of its own.
// Those take turns, so that only one gradient at a time is in that dtype.
type updater struct {
	own     []parameter
	direct  optim.Optimizer
	masters []master
	// hasFloat32Masters is set if direct keeps copies of 16-bit parameters.
	hasFloat32Masters bool
}

type master struct {
	parameter
	copy      *tensor.Tensor
	optimizer optim.Optimizer
}

func newOptimizer(q *Question, parameters ...*tensor.Tensor) optim.Optimizer {
	const rate = 1e-4
	noMaster := is16Bit(q.OptimizerDType)
	if q.Optimizer == "sgd" || q.Optimizer == "momentum" {
		o := optim.NewSGD(parameters, rate)
		o.NoMaster = noMaster
		if q.Optimizer == "momentum" {
			o.Momentum = 0.9
		}
		return o
	}
	newAdam := optim.NewAdamW
	if q.Optimizer == "adam" {
		newAdam = optim.NewAdam
	}
	o := newAdam(parameters, rate)
	o.NoMaster = noMaster
	return o
}

func is16Bit(d tensor.DType) bool { return d == tensor.BFloat16 || d == tensor.Float16 }

func newUpdater(q *Question, trained []parameter) (u updater) {
	var own []*tensor.Tensor
	for _, p := range trained {
		hasMaster := is16Bit(p.DType()) && (q.OptimizerDType == 0 || q.OptimizerDType == tensor.Float32)
		if hasMaster || q.OptimizerDType == 0 || q.OptimizerDType == p.DType() {
			u.own = append(u.own, p)
			own = append(own, p.Tensor)
			u.hasFloat32Masters = u.hasFloat32Masters || hasMaster
			continue
		}
		values := p.Detach()
		wide := values.Cast(q.OptimizerDType).RequireGrad()
		values.Free()
		(*dispatch.Handle)(wide).Label(optimizerRoot + "." + p.name + ".master")
		u.masters = append(u.masters, master{parameter: p, copy: wide, optimizer: newOptimizer(q, wide)})
	}
	if len(own) > 0 {
		u.direct = newOptimizer(q, own...)
	}
	return u
}

// update takes the optimisers' step, and drops the gradients.
func (u *updater) update() {
	if u.direct != nil {
		u.direct.Step()
		u.direct.ZeroGrad()
		labelState(u.direct, u.own...)
	}
	for _, m := range u.masters {
		grad := m.Grad()
		if grad == nil {
			continue
		}
		wide := grad.Cast(m.copy.DType())
		m.copy.BackwardWith(wide)
		free(grad, wide)
		m.optimizer.Step()
		m.optimizer.ZeroGrad()
		m.ZeroGrad()
		tensor.NoGrad(func() { m.CopyInPlace(m.copy).Free() })
		labelState(m.optimizer, m.parameter)
	}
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

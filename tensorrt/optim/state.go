package optim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/statedict"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const stepsKey = "steps"

func key(parameter int, name string) string { return "state." + strconv.Itoa(parameter) + "." + name }

// StateDict returns the count of steps as "steps", and what is remembered of parameter i under the names of the
// states, as "state.i.exp_avg". Its own count is "state.i.step", and a master copy is "state.i.master". A parameter
// is left out if it has had no step, or has used none of the declared states. The tensors share the optimiser's storage.
func (b *Base) StateDict() map[string]*tensor.Tensor {
	trace.BreakGraph("it asks for an optimiser's state")
	state := map[string]*tensor.Tensor{stepsKey: tensor.Full(b.steps)}
	for i, s := range b.state {
		if s.steps == 0 || len(s.tensors) == 0 && len(b.declared) > 0 {
			continue
		}
		state[key(i, stepName)] = tensor.Full(s.steps)
		for name, t := range s.tensors {
			state[key(i, name)] = t.Detach()
		}
	}
	return state
}

// LoadStateDict undoes StateDict. If a name or a shape differs, it changes nothing.
func (b *Base) LoadStateDict(state map[string]*tensor.Tensor) error {
	var mismatch error
	err := tensor.Try(func() {
		mismatch = b.mismatch(state)
		if mismatch == nil {
			b.load(state)
		}
	})
	return cmp.Or(err, mismatch)
}

func (b *Base) load(state map[string]*tensor.Tensor) {
	steps, slots := int(state[stepsKey].Item()), make([]slot, len(b.state))
	for i := range slots {
		if count := state[key(i, stepName)]; count != nil {
			slots[i].steps = int(count.Item())
		}
	}
	dispatch.Load("LoadStateDict", func() {
		for i, p := range b.parameters() {
			s, wanted := &slots[i], b.declared
			s.follow(p, b)
			if s.hasMaster {
				wanted = append(slices.Clip(wanted), State{Name: masterName})
			}
			for _, declared := range wanted {
				if saved := state[key(i, declared.Name)]; saved != nil {
					tensor.Scope(func() { s.tensor(declared, p).CopyInPlace(saved.Detach()) })
				}
			}
		}
		b.replace(steps, slots)
	})
}

// mismatch lists how a state differs from what the parameters need.
func (b *Base) mismatch(state map[string]*tensor.Tensor) error {
	wanted, given := map[string][]int{stepsKey: {}}, map[string][]int{}
	for name, t := range state {
		given[name] = handle(t).Type(fmt.Sprintf("%q in the state", name)).Dims
	}
	for i, p := range b.checkedParameters("LoadStateDict") {
		has := func(s State) bool { return state[key(i, s.Name)] != nil }
		if !has(State{Name: stepName}) {
			continue
		}
		wanted[key(i, stepName)] = nil
		hasMaster := has(State{Name: masterName})
		if hasMaster {
			wanted[key(i, masterName)] = p.Shape()
		}
		// A count is saved only with some tensor, so if there is none, even the optional ones are missing.
		hasAny := hasMaster || slices.ContainsFunc(b.declared, has)
		for _, s := range b.declared {
			if has(s) || !s.Optional || !hasAny {
				wanted[key(i, s.Name)] = s.shapeFor(p)
			}
		}
	}
	return statedict.Mismatch(wanted, given)
}

// replace gives the optimiser another state, unless the load is undone.
func (b *Base) replace(steps int, state []slot) {
	oldSteps, oldState := b.steps, b.state
	dispatch.OnUndo(func() {
		b.steps, b.state = oldSteps, oldState
		b.loads++
	})
	b.steps, b.state = steps, state
	b.loads++
}

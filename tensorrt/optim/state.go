package optim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/statedict"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const stepsKey = "steps"

func key(parameter int, name string) string { return "state." + strconv.Itoa(parameter) + "." + name }

// StateDict returns the count of steps as "steps", and what is remembered of parameter i under
// PyTorch's names, as "state.i.exp_avg". A master copy is "state.i.master". It shares the
// optimiser's storage.
func (c *core) StateDict() map[string]*tensor.Tensor {
	dispatch.BreakGraph("it asks for an optimiser's state")
	state := map[string]*tensor.Tensor{stepsKey: tensor.Full(c.steps)}
	for i, s := range c.state {
		if s.steps == 0 || len(s.tensors) == 0 {
			continue
		}
		state[key(i, "step")] = tensor.Full(s.steps)
		for name, t := range s.tensors {
			state[key(i, name)] = t.Detach()
		}
	}
	return state
}

// load is LoadStateDict for an optimiser that remembers tensors of some names.
func (c *core) load(state map[string]*tensor.Tensor, noMaster bool, names ...string) error {
	var mismatch error
	err := tensor.Try(func() {
		if mismatch = c.mismatch(state, names); mismatch != nil {
			return
		}
		steps, slots := int(state[stepsKey].Item()), make([]slot, len(c.state))
		for i := range slots {
			if count := state[key(i, "step")]; count != nil {
				slots[i].steps = int(count.Item())
			}
		}
		dispatch.Load("LoadStateDict", func() {
			for i, p := range c.parameters() {
				dtype := stateDType(p, noMaster)
				for _, name := range slices.Concat(names, []string{masterName}) {
					if saved := state[key(i, name)]; saved != nil && (name != masterName || dtype != p.DType()) {
						tensor.Scope(func() { slots[i].tensor(name, p, dtype).CopyInPlace(saved.Detach()) })
					}
				}
			}
			c.replace(steps, slots)
		})
	})
	return cmp.Or(err, mismatch)
}

// mismatch lists how a state differs from what the parameters need.
func (c *core) mismatch(state map[string]*tensor.Tensor, names []string) error {
	wanted, given := map[string][]int{stepsKey: {}}, map[string][]int{}
	for name, t := range state {
		given[name] = (*dispatch.Handle)(t).Info(fmt.Sprintf("%q in the state", name)).Dims
	}
	for i, p := range c.all("LoadStateDict") {
		if state[key(i, "step")] == nil {
			continue
		}
		wanted[key(i, "step")] = nil
		hasMaster := state[key(i, masterName)] != nil
		if hasMaster {
			wanted[key(i, masterName)] = p.Shape()
		}
		for _, name := range names {
			// Descent without momentum remembers nothing but a master copy.
			if state[key(i, name)] != nil || name != momentumName || !hasMaster {
				wanted[key(i, name)] = p.Shape()
			}
		}
	}
	return statedict.Mismatch(wanted, given)
}

// replace gives the optimiser another state, unless the load is undone.
func (c *core) replace(steps int, state []slot) {
	oldSteps, oldState := c.steps, c.state
	dispatch.OnUndo(func() {
		c.steps, c.state = oldSteps, oldState
		c.loads++
	})
	c.steps, c.state = steps, state
	c.loads++
}

package nn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/statedict"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// StateDict returns a model's parameters and other tensors by their paths, which for
// this package's modules are PyTorch's names. They share the model's storage, and have
// no gradient. A tied weight is there under each of its names. A field with the tag
// `nn:"-"` is left out.
func StateDict(model any) map[string]*tensor.Tensor {
	refuseHidden("StateDict", model, findParameters, findLayerState)
	state := named(model)
	for name, t := range state {
		state[name] = t.Detach()
	}
	return state
}

// A stateEntry is one of a model's tensors, under one of its paths.
type stateEntry struct {
	path   string
	tensor *tensor.Tensor
}

// stateOf lists what a state dict has, in the order of the model's fields.
func stateOf(model any) (entries []stateEntry) {
	walk.FindAll(model, 0, func(path string, t *tensor.Tensor) {
		if !slices.Contains(strings.Split(path, "."), "-") {
			entries = append(entries, stateEntry{path: path, tensor: t})
		}
	})
	return entries
}

func named(model any) map[string]*tensor.Tensor {
	all := map[string]*tensor.Tensor{}
	for _, entry := range stateOf(model) {
		all[entry.path] = entry.tensor
	}
	return all
}

// LoadStateDict copies each tensor of a state into the model's of the same name, whose dtype and
// device stay. A tied weight needs only one of its names. It happens whole or not at all: if a
// name or a shape differs, or memory runs out, it changes nothing.
//
// A quantised weight cannot be written, so the state must have a quantised one for it, which takes its place.
func LoadStateDict(model any, state map[string]*tensor.Tensor) error {
	own := named(model)
	given := map[string][]int{}
	for name, t := range state {
		if err := tensor.Try(func() { given[name] = t.Shape() }); err != nil {
			return fmt.Errorf("%q in the state: %w", name, err)
		}
	}
	var mismatch error
	err := tensor.Try(func() {
		refuseHidden("LoadStateDict", model, findParameters, findLayerState)
		mismatch = statedict.Mismatch(wantedShapes(own, given), given)
		if mismatch == nil {
			tensor.Scope(func() { loadState(own, state) })
		}
	})
	return cmp.Or(err, mismatch)
}

// loadState gets the quantised weights ready first, since putting them in place cannot fail.
func loadState(own, state map[string]*tensor.Tensor) {
	const op = "LoadStateDict"
	ordinary, packed := map[string]*tensor.Tensor{}, map[string]*dispatch.Handle{}
	for _, name := range slices.Sorted(maps.Keys(state)) {
		switch t := state[name]; {
		case !handle(own[name]).IsPacked():
			ordinary[name] = t
		case !handle(t).IsPacked():
			tensor.Fail(op, "%q is quantised in the model and not in the state; load the state before Quantize", name)
		default:
			packed[name] = handle(t.Detach())
			dispatch.Repack(op, []*dispatch.Handle{packed[name]}, handle(own[name]).Type(op).DType, own[name].Device())
		}
	}
	copyState(own, ordinary)
	dispatch.Uninterrupted(func() {
		for name, h := range packed {
			handle(own[name]).Become(op, h)
		}
	})
}

// copyState copies a state into a model's tensors, whole or not at all.
func copyState(own, state map[string]*tensor.Tensor) {
	names := slices.Sorted(maps.Keys(state))
	load := func(names ...string) {
		dispatch.Load("LoadStateDict", func() {
			tensor.NoGrad(func() {
				for _, name := range names {
					own[name].CopyInPlace(state[name]).Free()
				}
			})
		})
	}
	arrives := func(name string) bool { return state[name].Device() != own[name].Device() }
	goesElsewhere := func(name string) bool { return own[name].Device() != own[names[0]].Device() }
	if !slices.ContainsFunc(names, arrives) || slices.ContainsFunc(names, goesElsewhere) {
		load(names...)
		return
	}
	// The device may have no room for a second model, so one tensor is sent at a time. The largest
	// goes first, so that memory runs out before anything has changed, if it runs out at all.
	bytes := func(name string) int64 { return handle(state[name]).Type("LoadStateDict").Bytes() }
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(bytes(b), bytes(a)) })
	dispatch.Uninterrupted(func() {
		for _, name := range names {
			load(name)
		}
	})
}

// wantedShapes gives the shape of each of a model's tensors, but leaves out a name that is not
// given if another name of the same tensor is.
func wantedShapes(own map[string]*tensor.Tensor, given map[string][]int) map[string][]int {
	covered := map[any]bool{}
	for name := range given {
		if t := own[name]; t != nil {
			covered[handle(t).Identity()] = true
		}
	}
	wanted := map[string][]int{}
	for name, t := range own {
		if _, isGiven := given[name]; isGiven || !covered[handle(t).Identity()] {
			wanted[name] = t.Shape()
		}
	}
	return wanted
}

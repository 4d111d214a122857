package nn

import (
	"iter"

	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Parameters returns each tensor that collects a gradient and that model reaches
// through fields, pointers, slices and maps: once, and in a fixed order. It is an
// error if a function in the model holds a parameter that the model does not.
func Parameters(model any) []*tensor.Tensor { return trainedParameters("Parameters", model) }

func trainedParameters(op string, model any) []*tensor.Tensor {
	refuseHidden(op, model, findParameters)
	var found []*tensor.Tensor
	seen := map[any]bool{}
	walk.Find(model, 0, func(_ string, t *tensor.Tensor) {
		if id := handle(t).Leaf(); id != nil && !seen[id] {
			found, seen[id] = append(found, t), true
		}
	})
	return found
}

// NamedParameters yields a model's parameters with their paths, in the order of its fields. They are the
// model's own tensors, and include those that have been frozen. A tied weight comes once, under its
// first path. As in [StateDict], a field with the tag `nn:"-"` is left out.
func NamedParameters(model any) iter.Seq2[string, *tensor.Tensor] {
	refuseHidden("NamedParameters", model, findParameters)
	var entries []stateEntry
	seen := map[any]bool{}
	for _, entry := range stateOf(model) {
		if id := handle(entry.tensor).Parameter(); id != nil && !seen[id] {
			entries, seen[id] = append(entries, entry), true
		}
	}
	return func(yield func(string, *tensor.Tensor) bool) {
		for _, entry := range entries {
			if !yield(entry.path, entry.tensor) {
				return
			}
		}
	}
}

// ZeroGrad drops the gradients of a model's parameters.
func ZeroGrad(model any) {
	for _, p := range trainedParameters("ZeroGrad", model) {
		p.ZeroGrad()
	}
}

// Freeze stops those of a model's parameters from collecting gradients whose paths match.
// It returns how many it has frozen.
//
//	nn.Freeze(net, func(path string) bool { return !strings.HasPrefix(path, "head.") })
func Freeze(model any, match func(path string) bool) (count int) {
	for _, entry := range stateToMatch("Freeze", model, match) {
		if handle(entry.tensor).Leaf() != nil && match(entry.path) {
			entry.tensor.Freeze()
			count++
		}
	}
	return count
}

// Unfreeze undoes [Freeze] for the parameters whose paths match, and returns how many it has unfrozen.
// An optimiser updates them only if it was made with them.
func Unfreeze(model any, match func(path string) bool) (count int) {
	for _, entry := range stateToMatch("Unfreeze", model, match) {
		if match(entry.path) && unfreeze(entry.tensor) {
			count++
		}
	}
	return count
}

// unfreeze reports whether t was a frozen parameter. One that has been quantised stays frozen.
func unfreeze(t *tensor.Tensor) bool {
	h := handle(t)
	if h.Parameter() == nil || h.Leaf() != nil || h.IsPacked() {
		return false
	}
	h.RequireGrad().Free()
	return true
}

func stateToMatch(op string, model any, match func(path string) bool) []stateEntry {
	if match == nil {
		tensor.Fail(op, "the function is nil")
	}
	refuseHidden(op, model, findParameters)
	return stateOf(model)
}

package nn

import (
	"iter"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// NamedLoRAs yields a model's adapters with the paths of their layers, in the order of its fields.
func NamedLoRAs(model any) iter.Seq2[string, *LoRA] {
	return func(yield func(string, *LoRA) bool) {
		more := true
		walk.Find(model, 0, func(path string, l *LoRA) { more = more && yield(path, l) })
	}
}

// LoRAState is the part of [StateDict] that tuning changes: the adapters' tensors, those of the
// modules that are trained fully, and any other parameter that has been unfrozen.
func LoRAState(model any) map[string]*tensor.Tensor {
	const op = "LoRAState"
	layers := adaptedLayers(op, model)
	attachments, isAdapters := attachmentsOf(layers), map[*tensor.Tensor]bool{}
	for _, p := range layers {
		isAdapters[(*p.lora).A], isAdapters[(*p.lora).B] = true, true
	}
	state, listed := map[string]*tensor.Tensor{}, map[*tensor.Tensor]bool{}
	for _, entry := range stateOf(model) {
		t := entry.tensor
		belongs := isAdapters[t] || slices.ContainsFunc(attachments, func(a *attachment) bool { return a.trainsFully(t) })
		// A parameter that was unfrozen may be tied, and then each of its modules has changed.
		if belongs && !listed[t] || !belongs && handle(t).Leaf() != nil {
			state[entry.path], listed[t] = t.Detach(), true
		}
	}
	return state
}

// adaptedLayers fails if there are none.
func adaptedLayers(op string, model any) []*projection {
	layers := slices.DeleteFunc(projectionsOf(op, model), func(p *projection) bool { return *p.lora == nil })
	if len(layers) == 0 {
		tensor.Fail(op, "the model has no adapter")
	}
	return layers
}

func attachmentsOf(layers []*projection) (all []*attachment) {
	for _, p := range layers {
		if a := (*p.lora).attachment; a != nil && !slices.Contains(all, a) {
			all = append(all, a)
		}
	}
	return all
}

// RemoveLoRA undoes [AttachLoRA]. It drops the adapters, gives the modules that were trained fully their
// old tensors back, and unfreezes what was frozen.
func RemoveLoRA(model any) {
	layers := adaptedLayers("RemoveLoRA", model)
	dispatch.Uninterrupted(func() {
		for _, a := range attachmentsOf(layers) {
			a.restore()
			a.unfreeze()
		}
		for _, p := range layers {
			*p.lora = nil
		}
	})
}

// MergeLoRA adds each adapter to its layer's weight and drops it, so the model computes the same with no extra work.
// It unfreezes what [AttachLoRA] froze. A quantised weight becomes an ordinary one, and a tied weight is untied.
//
// The layers are merged one at a time. If memory runs out, the rest keep their adapters, and another call finishes the job.
func MergeLoRA(model any) {
	const op = "MergeLoRA"
	layers := adaptedLayers(op, model)
	attachments, users := attachmentsOf(layers), countUsers(op, model)
	for _, p := range layers {
		tensor.Scope(func() { p.merge(op, users.isTied(op, p)) })
	}
	for _, a := range attachments {
		a.unfreeze()
	}
}

func (p *projection) merge(op string, isTied bool) {
	weight, l := *p.weight, *p.lora
	merged := func() (sum *tensor.Tensor) {
		tensor.Autocast(tensor.Float32, func() { sum = l.addedTo(weight, p.transposed) })
		return sum
	}
	dispatch.Uninterrupted(func() {
		switch {
		case isTied:
			var own *tensor.Tensor
			dispatch.Load(op, func() { own = merged().RequireGrad() })
			*p.weight = own.Keep()
		case handle(weight).IsPacked():
			handle(weight).Become(op, handle(merged()))
			weight.RequireGrad()
		default:
			dispatch.Load(op, func() { tensor.NoGrad(func() { weight.CopyInPlace(merged()) }) })
		}
		*p.lora = nil
	})
}

// addedTo returns weight + Scale × B × A, in the weight's dtype.
func (l *LoRA) addedTo(weight *tensor.Tensor, transposed bool) *tensor.Tensor {
	return tensor.Pipe(nil, func(*tensor.Tensor) *tensor.Tensor {
		wide := max(l.A.DType(), tensor.Float32)
		var update *tensor.Tensor
		// A TPU's usual product rounds its operands to BFloat16, and that error would stay in the weight.
		dispatch.WithPrecision("highest", func() { update = l.B.Detach().Cast(wide).MatMul(l.A.Detach().Cast(wide)) })
		if transposed {
			update = update.Transpose(-2, -1)
		}
		return weight.Detach().Add(update.Mul(l.Scale())).Cast(weight.DType())
	})
}

// storageUsers counts the paths that lead to each storage.
type storageUsers map[any]int

func countUsers(op string, model any) storageUsers {
	users := storageUsers{}
	for _, entry := range stateOf(model) {
		users[handle(entry.tensor).Storage(op)]++
	}
	return users
}

// isTied reports whether another layer has a projection's weight too.
func (users storageUsers) isTied(op string, p *projection) bool {
	return users[handle(*p.weight).Storage(op)] > len(p.paths)
}

// Package nn builds neural networks from tensors.
package nn

import (
	"reflect"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/fixedmode"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Module is a layer or a network. Its parameters need no registering:
// [Parameters] finds them in its fields.
//
// A part of a model is named by its path, as "blocks.3.mlp": field names, indices
// and keys, joined by dots. A field's `nn:"name"` tag replaces its name, and `nn:""`
// leaves it out of the path.
//
// A layer that only a function holds has no path, so it is an error to ask for the parameters or
// the state of such a model, or to switch its mode. Outside cells nothing can tell what a function
// has captured, so there a function from tensors to tensors must capture nothing. The tag `nn:"-"`
// on the function's field says that whatever it holds is not part of the model.
type Module interface {
	Forward(x *tensor.Tensor) *tensor.Tensor
}

// Parameters returns each tensor that collects a gradient and that model reaches
// through fields, pointers, slices and maps: once, and in a fixed order. It is an
// error if a function in the model holds a parameter that the model does not.
func Parameters(model any) []*tensor.Tensor { return parameters("Parameters", model) }

func parameters(op string, model any) []*tensor.Tensor {
	refuseHidden(op, model, findParameters)
	var found []*tensor.Tensor
	seen := map[any]bool{}
	walk.Find(model, 0, func(_ string, t *tensor.Tensor) {
		if id := (*dispatch.Handle)(t).Leaf(); id != nil && !seen[id] {
			found, seen[id] = append(found, t), true
		}
	})
	return found
}

// ZeroGrad drops the gradients of a model's parameters.
func ZeroGrad(model any) {
	for _, p := range parameters("ZeroGrad", model) {
		p.ZeroGrad()
	}
}

// Sequential feeds each module's result to the next.
type Sequential []Module

// Forward runs the modules in order.
func (s Sequential) Forward(x *tensor.Tensor) *tensor.Tensor {
	defer dispatch.EnterModule(s)()
	x, ours := call("Sequential", "to.dtype", x, (*dispatch.Handle)(x).Info("Sequential").DType), true
	for i, m := range s {
		if m == nil {
			dispatch.Fail("Sequential", "module %d is nil", i)
		}
		y := forwardAs(strconv.Itoa(i), m, x)
		// Someone else's module may have kept x, or may return a tensor that it keeps.
		if ours = ours && isCounted(m); ours {
			(*dispatch.Handle)(x).Release()
		}
		x, ours = y, isCounted(m)
	}
	return x
}

func forwardAs(name string, m Module, x *tensor.Tensor) *tensor.Tensor {
	defer dispatch.EnterPart(name)()
	return m.Forward(x)
}

// Checkpointed runs a module under [tensor.Checkpoint]. It adds nothing to the module's names.
type Checkpointed struct {
	Module `nn:""`
}

// Forward runs the module, and saves only x for the gradient.
func (c Checkpointed) Forward(x *tensor.Tensor) *tensor.Tensor {
	if c.Module == nil {
		dispatch.Fail("Checkpointed", "the module is nil")
	}
	return tensor.Checkpoint(c.Module.Forward, x)
}

// isCounted reports whether m takes a reference to any input that it keeps, and
// gives its caller one to its result.
func isCounted(m Module) bool {
	switch m := m.(type) {
	case Checkpointed:
		return isCounted(m.Module)
	case Sequential:
		return !slices.ContainsFunc(m, func(inner Module) bool { return !isCounted(inner) })
	}
	t := reflect.TypeOf(m)
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t != nil && t.PkgPath() == reflect.TypeFor[Linear]().PkgPath() || dispatch.CountsReferences(m)
}

// mode is part of each module that acts differently in training, which is the default.
type mode struct{ evaluating bool }

func (m *mode) training() bool {
	dispatch.GuardFields(m)
	return !m.evaluating
}

// Train puts each [Dropout] and [BatchNorm] that a model reaches in training mode, as they are when new.
// If it cannot switch one of them, that is an error, and it switches none.
func Train(model any) { switchMode("Train", model, true) }

// Eval turns off each [Dropout] that a model reaches, and has each [BatchNorm] use
// its running statistics. Gradients are still recorded, outside [tensor.NoGrad].
// If it cannot switch one of them, that is an error, and it switches none.
func Eval(model any) { switchMode("Eval", model, false) }

func switchMode(op string, model any, training bool) {
	if copies := walk.Copies[mode](model); len(copies) > 0 {
		dispatch.Fail(op, "cannot switch %s, which is held by value, so only a copy would change; "+
			"hold the layer by a pointer, or pass a pointer to the struct that has it", partName(copies[0]))
	}
	walk.Find(model, 0, func(path string, part *fixedmode.Part) {
		if part.Training != training {
			dispatch.Fail(op, "cannot switch %s: %s", partName(path), part.Reason)
		}
	})
	refuseHidden(op, model, findModes)
	walk.Find(model, 0, func(_ string, m *mode) {
		dispatch.GuardFields(m) // so that a compiled function which switches it is seen to
		m.evaluating = !training
	})
}

// findModes is the finder of whatever acts differently in training.
func findModes(root any, visit func(path string, key any)) {
	walk.Find(root, 0, func(path string, m *mode) { visit(path, m) })
	walk.Find(root, 0, func(path string, part *fixedmode.Part) { visit(path, part) })
}

// call runs an op for the function that errors name as label.
func call(label, name string, args ...any) *tensor.Tensor {
	for i, arg := range args {
		if t, ok := arg.(*tensor.Tensor); ok {
			args[i] = (*dispatch.Handle)(t)
		}
	}
	return (*tensor.Tensor)(dispatch.Call(label, name, args...)[0])
}

// then is call for a first argument that is not needed afterwards.
func then(label, name string, x *tensor.Tensor, args ...any) *tensor.Tensor {
	defer x.Free()
	return call(label, name, append([]any{x}, args...)...)
}

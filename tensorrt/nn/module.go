// Package nn builds neural networks from tensors.
package nn

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Module is a layer or a network. Its parameters need no registering:
// [Parameters] finds them in its fields.
type Module interface {
	Forward(x *tensor.Tensor) *tensor.Tensor
}

// Parameters returns each tensor that collects a gradient and that model reaches
// through fields, pointers, slices and maps: once, and in a fixed order.
func Parameters(model any) []*tensor.Tensor {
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
	for _, p := range Parameters(model) {
		p.ZeroGrad()
	}
}

// Sequential feeds each module's result to the next.
type Sequential []Module

// Forward runs the modules in order.
func (s Sequential) Forward(x *tensor.Tensor) *tensor.Tensor {
	x, ours := call("Sequential", "to.dtype", x, (*dispatch.Handle)(x).Info("Sequential").DType), true
	for i, m := range s {
		if m == nil {
			dispatch.Fail("Sequential", "module %d is nil", i)
		}
		y := m.Forward(x)
		// Someone else's module may have kept x, or may return a tensor that it keeps.
		if ours = ours && isCounted(m); ours {
			(*dispatch.Handle)(x).Release()
		}
		x, ours = y, isCounted(m)
	}
	return x
}

// isCounted reports whether m takes a reference to any input that it keeps, and
// gives its caller one to its result.
func isCounted(m Module) bool {
	switch m := m.(type) {
	case *Linear, ReLU, Tanh:
		return true
	case Sequential:
		for _, inner := range m {
			if !isCounted(inner) {
				return false
			}
		}
		return true
	}
	return dispatch.CountsReferences(m)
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

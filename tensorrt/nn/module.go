// Package nn builds neural networks from tensors.
//
// Its layers are written with public names alone, so each is an example of how to write one. A layer is a
// struct with a Forward method. It makes its parameters with [NewParameter], embeds [Mode] if it acts
// differently in training, and in compiled Go has its Forward go through [Run].
package nn

import (
	"iter"
	"reflect"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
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

// Run returns forward(x), as a call of the module m, which is the method's receiver. It calls m's hooks,
// labels the ops with m's path, and has [tensor.Compile] follow m's fields.
//
// In a cell, the interpreter does all that for a Forward method, so Run is needed only in compiled Go.
func Run(m Module, x *tensor.Tensor, forward func(x *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	if m == nil || forward == nil {
		tensor.Fail("Run", "the module or the function is nil")
	}
	entered := trace.EnterModule(m, handle(x))
	defer entered.Leave()
	var y *tensor.Tensor
	if dispatch.AnyForwardHooks() {
		y = identify(m).run(dispatch.ByModule, m, x, forward)
	} else {
		y = forward(x)
	}
	entered.Returns(handle(y))
	return y
}

// GuardFields has [tensor.Compile] follow a layer's fields, as [Run] does. In compiled Go,
// a method other than Forward calls it before it reads them.
func GuardFields(m Module) { trace.GuardFields(m) }

// TrackStatistics returns forward(), which also moves running statistics in place, as a [BatchNorm] does.
// Statistic is any one of those tensors. If memory runs out or an interrupt comes before the parameters
// have been updated, the writes are undone, so the model has the state of a whole training step.
func TrackStatistics(statistic *tensor.Tensor, forward func() *tensor.Tensor) *tensor.Tensor {
	if forward == nil {
		tensor.Fail("TrackStatistics", "the function is nil")
	}
	return (*tensor.Tensor)(dispatch.Provisionally("TrackStatistics", handle(statistic), func() *dispatch.Handle { return handle(forward()) }))
}

// NamedModules yields a model's modules with their paths, each before its parts. The model itself, if it is
// one, has the path "". A layer that is shared comes once, and of the modules that have one path, only the outermost comes.
func NamedModules(model any) iter.Seq2[string, Module] {
	return func(yield func(string, Module) bool) {
		paths, seen := map[string]bool{}, map[identity]bool{}
		for _, part := range partsOf(model) {
			id := identify(part.module)
			repeated := paths[part.path] || seen[id]
			paths[part.path], seen[id] = true, id != identity{}
			if !repeated && !yield(part.path, part.module) {
				return
			}
		}
	}
}

// A part is a module under one of its paths.
type part struct {
	path   string
	module Module
}

func partsOf(model any) (parts []part) {
	walk.Implementers(model, func(path string, m Module) { parts = append(parts, part{path: path, module: m}) })
	return parts
}

// isBuiltIn reports whether a type is this package's, or points to one that is.
func isBuiltIn(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath() == reflect.TypeFor[Mode]().PkgPath()
}

func handle(t *tensor.Tensor) *dispatch.Handle { return (*dispatch.Handle)(t) }

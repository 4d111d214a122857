package nn

// A module has nowhere to keep hooks, so the runtime keeps them by the module's identity. That is its address,
// if its Forward has a pointer receiver. A module that is a plain value, such as ReLU{}, has no address of its
// own, and is identified by its place in a Sequential.

import (
	"reflect"
	"strconv"
	"strings"
	"unsafe"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// RegisterForwardHook has a function called each time that a part of a model has run, until it is removed.
// The path is one that [NamedModules] gives, or "" for the model itself. If the hook returns a tensor, that takes
// the output's place. The hook may keep what it is given and what it makes: no [tensor.Scope] frees those.
//
// The part must be an element of a [Sequential], or have a Forward method with a pointer receiver. In compiled Go,
// a Forward that is not called by a Sequential must go through [Run].
func RegisterForwardHook(model any, path string, hook func(input, output *tensor.Tensor) *tensor.Tensor) (remove func()) {
	const op = "RegisterForwardHook"
	if hook == nil {
		tensor.Fail(op, "the function is nil")
	}
	after := func(input, output *dispatch.Handle) *dispatch.Handle {
		return handle(hook((*tensor.Tensor)(input), (*tensor.Tensor)(output)))
	}
	id := identifyPart(op, model, path)
	return dispatch.AddForwardHook(op, id.address, id.typeName, dispatch.ForwardHook{After: after})
}

// RegisterForwardPreHook is [RegisterForwardHook] for a function that is called before the part runs.
// If it returns a tensor, that takes the input's place.
func RegisterForwardPreHook(model any, path string, hook func(input *tensor.Tensor) *tensor.Tensor) (remove func()) {
	const op = "RegisterForwardPreHook"
	if hook == nil {
		tensor.Fail(op, "the function is nil")
	}
	id := identifyPart(op, model, path)
	return dispatch.AddForwardHook(op, id.address, id.typeName, dispatch.ForwardHook{Before: onHandles(hook)})
}

// An identity tells a module from all others. It is zero for one that cannot be told from its copies.
type identity struct {
	address  unsafe.Pointer
	typeName string
}

func identify(m Module) identity {
	if s, isPointer := m.(*Sequential); isPointer && s != nil {
		m = *s
	}
	if s, isSequential := m.(Sequential); isSequential && len(s) > 0 {
		return identity{address: unsafe.Pointer(&s[0]), typeName: "Sequential of " + strconv.Itoa(len(s))}
	}
	v := reflect.ValueOf(m)
	if v.Kind() != reflect.Pointer || v.IsNil() {
		return identity{}
	}
	t := v.Type().Elem()
	if t.Size() == 0 || t.Implements(reflect.TypeFor[Module]()) {
		return identity{}
	}
	name, _, _ := strings.Cut(t.Name(), "[")
	return identity{address: v.UnsafePointer(), typeName: name}
}

// identifyElement is identify for an element of a Sequential, which has an identity whatever it holds.
func identifyElement(s Sequential, i int) identity {
	if id := identify(s[i]); id != (identity{}) {
		return id
	}
	return identity{address: unsafe.Pointer(&s[i]), typeName: "element of Sequential"}
}

// identifyPart returns the identity of the module at a path, and fails if there is none.
func identifyPart(op string, model any, path string) identity {
	var found Module
	// A Sequential comes before its elements.
	for _, part := range partsOf(model) {
		s, _ := part.module.(Sequential)
		for i := range s {
			if s[i] != nil && strings.TrimPrefix(part.path+"."+strconv.Itoa(i), ".") == path {
				return identifyElement(s, i)
			}
		}
		_, isWrapper := part.module.(Checkpointed)
		if part.path == path && found == nil && !isWrapper {
			found = part.module
		}
	}
	if found == nil {
		tensor.Fail(op, "the model has no module at the path %q; NamedModules lists them", path)
	}
	id := identify(found)
	if id == (identity{}) {
		tensor.Fail(op, "%s, a %T, cannot be told from its copies; put it in a Sequential, or give it a Forward method with a pointer receiver",
			partName(path), found)
	}
	return id
}

// run returns forward(x), which is a call of m, with the hooks around it.
func (id identity) run(witness dispatch.Witness, m Module, x *tensor.Tensor, forward func(*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	key := dispatch.ModuleKey{Address: uintptr(id.address), Type: id.typeName}
	call := dispatch.ModuleCall{Key: key, SeenBy: witness, OwnsOutput: isCounted(m)}
	return (*tensor.Tensor)(call.Run(handle(x), onHandles(forward)))
}

func onHandles(f func(*tensor.Tensor) *tensor.Tensor) func(*dispatch.Handle) *dispatch.Handle {
	return func(x *dispatch.Handle) *dispatch.Handle { return handle(f((*tensor.Tensor)(x))) }
}

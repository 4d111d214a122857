package nn

// A Sequential runs modules that it knows nothing of. It frees what passes between two of them only if both
// count references, as this package's layers and those of cells do. Any other may have kept its input, or may
// return a tensor that it keeps, so its tensors are left to the collector.

import (
	"reflect"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Sequential feeds each module's result to the next.
type Sequential []Module

// Forward runs the modules in order.
func (s Sequential) Forward(x *tensor.Tensor) *tensor.Tensor { return Run(s, x, s.runAll) }

func (s Sequential) runAll(x *tensor.Tensor) *tensor.Tensor {
	const op = "Sequential"
	if x == nil {
		tensor.Fail(op, "the tensor is nil")
	}
	x = (*tensor.Tensor)(handle(x).Share(op))
	owned := true
	for i, m := range s {
		if m == nil {
			tensor.Fail(op, "module %d is nil", i)
		}
		y, counted := s.runElement(i, x), isCounted(m)
		if owned && counted {
			handle(x).Release()
		}
		x, owned = y, counted
	}
	return x
}

func (s Sequential) runElement(i int, x *tensor.Tensor) (y *tensor.Tensor) {
	entered := dispatch.EnterPart(strconv.Itoa(i), typeName(s[i]), handle(x))
	defer entered.Leave()
	if dispatch.AnyForwardHooks() {
		y = identifyElement(s, i).run(dispatch.ByContainer, s[i], x, s[i].Forward)
	} else {
		y = s[i].Forward(x)
	}
	entered.Returns(handle(y))
	return y
}

// typeName looks through Checkpointed, which adds nothing to a module's names.
func typeName(m Module) string {
	switch m := m.(type) {
	case Checkpointed:
		return typeName(m.Module)
	case *Checkpointed:
		if m != nil {
			return typeName(m.Module)
		}
	}
	return dispatch.TypeName(m)
}

// isCounted reports whether m takes a reference to any input that it keeps, and
// gives its caller one to its result.
func isCounted(m Module) bool {
	switch m := m.(type) {
	case nil:
		return false
	case Checkpointed:
		return isCounted(m.Module)
	case Sequential:
		return !slices.ContainsFunc(m, func(inner Module) bool { return !isCounted(inner) })
	case *Sequential:
		return m != nil && isCounted(*m)
	case *Checkpointed:
		return m != nil && isCounted(*m)
	}
	return isBuiltIn(reflect.TypeOf(m)) || dispatch.CountsReferences(m)
}

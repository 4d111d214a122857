package model

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A chained tensor is used up by the next step. Compiled Go has nobody to release its
// temporaries, and a Scope would hold a whole block's in HBM until it ends.
type chained struct{ t *tensor.Tensor }

func chain(t *tensor.Tensor) chained { return chained{t} }

func (c chained) end() *tensor.Tensor { return c.t }

func (c chained) then(f func(*tensor.Tensor) *tensor.Tensor) chained {
	defer c.t.Free()
	return chained{f(c.t)}
}

// op runs an ATen op, whose first argument is c.
func (c chained) op(name string, args ...any) chained {
	defer c.t.Free()
	return chained{tensor.Call(name, append([]any{c.t}, args...)...)[0]}
}

// with is op for a second argument that is used up too.
func (c chained) with(name string, other chained) chained {
	defer other.t.Free()
	return c.op(name, other.t)
}

func (c chained) cast(dtype tensor.DType) chained { return c.op("to.dtype", dtype) }

// through runs a part of the running module.
func (c chained) through(name string, m nn.Module) chained {
	defer c.t.Free()
	return runPart(name, m, c.t)
}

// runPart starts a chain with a part of the running module, and leaves x as it is.
func runPart(name string, m nn.Module, x *tensor.Tensor) chained {
	return inPart(name, dispatch.TypeName(m), x, func() chained { return chained{m.Forward(x)} })
}

// inPart runs forward as a call of a part of the running module, whose input is x.
func inPart(name, typeName string, x *tensor.Tensor, forward func() chained) chained {
	entered := dispatch.EnterPart(name, typeName, (*dispatch.Handle)(x))
	defer entered.Leave()
	y := forward()
	entered.Returns((*dispatch.Handle)(y.t))
	return y
}

// dropout records nothing where it would drop nothing.
func (c chained) dropout(rate float64) chained {
	if rate == 0 {
		return c
	}
	return c.op("dropout", rate, true)
}

func freeEach(tensors ...*tensor.Tensor) {
	for _, t := range tensors {
		t.Free()
	}
}

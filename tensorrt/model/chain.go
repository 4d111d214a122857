package model

import "github.com/gotpu/gotpu/tensorrt/tensor"

// A chained tensor is used up by the next step. Compiled Go has nobody to release its
// temporaries, and a Scope would hold a whole block's in HBM until it ends.
type chained struct{ t *tensor.Tensor }

func chain(t *tensor.Tensor) chained { return chained{t} }

func (c chained) end() *tensor.Tensor { return c.t }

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

func freeEach(tensors ...*tensor.Tensor) {
	for _, t := range tensors {
		t.Free()
	}
}

package tensor

import "github.com/gotpu/gotpu/dispatch"

// Compiled is a function from [Compile].
type Compiled struct {
	// inner is a function so that nothing that looks through a model finds the traces.
	inner func() *dispatch.Compiled
}

// Compile returns f in a form that runs it once for each signature, which is the
// arguments' shapes, dtypes and strides, and afterwards launches what it did as one
// graph. That includes any Backward, in-place op and optimiser's step inside it.
//
// Tensors that f captures, random numbers and optimisers' settings are read afresh
// at each call. Other Go state is frozen, and f's other effects happen only when it
// is traced. In a cell, reassigning a variable that it reads, or redefining a function
// that it calls, has it traced again.
//
// Reading a value inside f is a graph break: it warns once, and f is then called each
// time. So it is in Debug mode.
func Compile(f func(in []*Tensor) []*Tensor) *Compiled {
	if f == nil {
		dispatch.Fail("Compile", "the function is nil")
	}
	c := dispatch.Compile(func(in []*dispatch.Handle) []*dispatch.Handle {
		args := wrapAll(in)
		dispatch.Temporary(args)
		results := f(args)
		out := handles(results)
		dispatch.GuardResults(results, out)
		return out
	})
	return &Compiled{func() *dispatch.Compiled { return c }}
}

// Call runs the function. Gradients flow through it.
func (c *Compiled) Call(in ...*Tensor) []*Tensor { return wrapAll(c.checked("Call").Call(handles(in))) }

func (c *Compiled) checked(op string) *dispatch.Compiled {
	if c == nil || c.inner == nil {
		dispatch.Fail(op, "the compiled function is nil or a zero value; make one with tensor.Compile")
	}
	return c.inner()
}

// Bound marks a dimension whose size varies from one use to the next, up to a bound. Ops
// on the result, and on what comes of it, run at one of a few padded sizes, so that its
// lengths share executables. The padding is masked: shapes, results and gradients are
// those of the true size. A view is copied, and so is any tensor inside [Compile].
func (t *Tensor) Bound(dim, bound int) *Tensor { return (*Tensor)(t.handle().Bound(dim, bound)) }

package tensor

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
)

// Compiled is a function from [Compile].
type Compiled struct {
	// inner is a function so that nothing that looks through a model finds the traces.
	inner func() *trace.Compiled
}

// Compile returns f in a form that traces it for each signature, which is the
// arguments' shapes, dtypes and strides, and afterwards launches what it did as one
// graph. That includes any Backward, in-place op and optimiser's step inside it.
// Tensors that f captures, random numbers and optimisers' rates are read afresh.
//
// In a cell, the result is always the plain function's. If Go data that f has read
// changes, f is traced again. If f reads a tensor's value, changes Go data, prints or
// starts a goroutine, that is a graph break: it warns once, and f is called each time.
// So it is in Debug mode.
//
// In compiled Go, only the fields of gotpu's layers and optimisers are followed. A change
// to other data is found when f is next run as a check, at the 2nd, 4th and 8th calls and
// so on, and f's effects on Go data happen only then. After such a change, call Compile again.
func Compile(f func(in []*Tensor) []*Tensor) *Compiled {
	if f == nil {
		dispatch.Fail("Compile", "the function is nil")
	}
	c := trace.Compile(func(in []*dispatch.Handle) []*dispatch.Handle {
		args := wrapAll(in)
		trace.Temporary(args)
		results := f(args)
		out := handles(results)
		trace.GuardResults(results, out)
		return out
	})
	return &Compiled{func() *trace.Compiled { return c }}
}

// Call runs the function. Gradients flow through it.
func (c *Compiled) Call(in ...*Tensor) []*Tensor { return wrapAll(c.checked("Call").Call(handles(in))) }

func (c *Compiled) checked(op string) *trace.Compiled {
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

package tensor

import (
	"cmp"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/custom"
	"github.com/gotpu/gotpu/dispatch/trace"
)

// Function is an op with a gradient of your own, as PyTorch's autograd.Function is.
// It works in every mode, and inside [Compile] and [Checkpoint].
type Function struct {
	// Name is what errors and reports call it.
	Name string
	// Forward computes the results, inside [NoGrad]. It must not change in place an input that
	// a gradient flows to. A result that shares elements with an input, or with another result, is copied.
	Forward func(ctx *Context, in []*Tensor) []*Tensor
	// Backward takes each result's gradient, and returns a gradient or nil for each input.
	//
	// It is given zeros for a result that no gradient has reached, and nil for one that is not differentiable.
	// It must not change those in place. It runs with the [Autocast] that Forward had. A gradient is cast to its
	// input's dtype, and summed over any dimensions that the input was broadcast along.
	//
	// [Gradients] records its ops, so it can be differentiated in turn.
	Backward func(ctx *Context, grads []*Tensor) []*Tensor
}

// Context is what the Forward of one call of a [Function] leaves for its Backward.
type Context struct {
	// Data is for Go values. Tensors belong in [Context.Save].
	Data any
	// call is a function so that nothing that looks through the user's data finds the gradient graph.
	call func() *custom.FunctionCall
}

// Call runs the function, and returns its results. An input or a result may be nil.
func (f Function) Call(in ...*Tensor) []*Tensor {
	call := &custom.FunctionCall{Name: cmp.Or(f.Name, "Function")}
	if f.Forward == nil {
		dispatch.Fail(call.Name, "it has no Forward")
	}
	ctx := &Context{call: func() *custom.FunctionCall { return call }}
	trace.Temporary(ctx)
	call.Forward = ctx.bind(f.Forward)
	if f.Backward != nil {
		call.Backward = ctx.bind(f.Backward)
	}
	return wrapAll(call.Run(handles(in)))
}

func (c *Context) bind(f func(*Context, []*Tensor) []*Tensor) func([]*dispatch.Handle) []*dispatch.Handle {
	return func(given []*dispatch.Handle) []*dispatch.Handle {
		tensors := wrapAll(given)
		trace.Temporary(tensors)
		return handles(f(c, tensors))
	}
}

// Save keeps tensors for Backward, after any that were saved before. Changing one in place
// before the gradient is taken is an error.
//
// In a gradient of a gradient, a saved tensor that is neither an input nor a result counts as
// a constant, as in PyTorch. So save the inputs, and have Backward compute the rest from them.
func (c *Context) Save(tensors ...*Tensor) { c.checked("Save").Save(handles(tensors)) }

// Saved returns the tensors that Forward has saved, in order. Only Backward may call it.
func (c *Context) Saved() []*Tensor { return wrapAll(c.checked("Saved").Saved()) }

// NeedsGrad reports whether a gradient flows to an input. If none does, Backward may return nil for it.
func (c *Context) NeedsGrad(input int) bool { return c.checked("NeedsGrad").NeedsGrad(input) }

// MarkNonDifferentiable says that no gradient flows through some of Forward's results.
// None ever flows through integers or Bools.
func (c *Context) MarkNonDifferentiable(results ...*Tensor) {
	c.checked("MarkNonDifferentiable").MarkNonDifferentiable(handles(results))
}

func (c *Context) checked(op string) *custom.FunctionCall {
	if c == nil || c.call == nil {
		dispatch.Fail(op, "the context is nil or a zero value; use the one that Forward or Backward is given")
	}
	return c.call()
}

// RegisterHook has f called with t's gradient each time that one has been computed, before it goes on
// or is added to [Tensor.Grad]. If f returns a tensor, of the same shape and dtype, that takes the gradient's
// place. It must not change the gradient in place. Hooks are called in the order of their registration,
// until they are removed or t is frozen.
func (t *Tensor) RegisterHook(f func(grad *Tensor) *Tensor) (remove func()) {
	if f == nil {
		dispatch.Fail("RegisterHook", "the function is nil")
	}
	return t.handle().RegisterHook(func(grad *dispatch.Handle) *dispatch.Handle { return f((*Tensor)(grad)).handle() })
}

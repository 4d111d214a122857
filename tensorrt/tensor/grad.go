package tensor

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/recompute"
	"github.com/gotpu/gotpu/internal/ir"
)

// RequireGrad makes t collect a gradient in each [Tensor.Backward], and returns t.
// It changes nothing if t was computed from a tensor that does.
func (t *Tensor) RequireGrad() *Tensor { return (*Tensor)(t.handle().RequireGrad()) }

// RequiresGrad reports whether a gradient flows to or through t.
func (t *Tensor) RequiresGrad() bool { return t.handle().RequiresGrad("RequiresGrad") }

// Backward adds the gradient of t, which has one element, to that of every tensor
// that collects one and that t depends on.
func (t *Tensor) Backward() { t.handle().Backward("Backward", nil) }

// BackwardWith is [Tensor.Backward] for a t of any shape, whose own gradient is given.
func (t *Tensor) BackwardWith(gradient *Tensor) {
	gradient.handle().Type("BackwardWith")
	t.handle().Backward("BackwardWith", gradient.handle())
}

// Gradients returns the gradient of an output of one element for each input, and
// changes no [Tensor.Grad]. An input that the output does not depend on gets zeros.
// The output can be differentiated again afterwards, and so can the results,
// unless they were taken inside [NoGrad].
func Gradients(output *Tensor, inputs ...*Tensor) []*Tensor {
	return wrapAll(dispatch.Gradients(output.handle(), handles(inputs)))
}

// Freeze undoes [Tensor.RequireGrad], and drops t's gradient.
func (t *Tensor) Freeze() { t.handle().Freeze() }

// Checkpoint returns f(x), and saves nothing but x for the gradient, which calls f
// again with the same random numbers. That trades time for memory.
//
// The ops of the second call get the numbers and the captured tensors that they got in
// the first, even if a variable has been reassigned. If f would still compute something
// else, as when it takes another branch, the gradient is an error.
func Checkpoint(f func(x *Tensor) *Tensor, x *Tensor) *Tensor {
	if f == nil {
		dispatch.Fail("Checkpoint", "the function is nil")
	}
	return (*Tensor)(recompute.Checkpoint(func(h *dispatch.Handle) *dispatch.Handle { return f((*Tensor)(h)).handle() }, x.handle()))
}

// Autocast runs f with matrix products, convolutions and attention in BFloat16 or
// Float16, and with losses in Float32. Parameters and their gradients keep their
// dtypes. Float32 turns it off. Other goroutines are not affected.
func Autocast(dtype DType, f func()) { dispatch.Autocast(ir.DType(dtype), f) }

// Grad returns the gradient that t has collected, or nil if there is none.
func (t *Tensor) Grad() *Tensor { return (*Tensor)(t.handle().Grad()) }

// ZeroGrad drops t's gradient, so that [Tensor.Grad] is nil.
func (t *Tensor) ZeroGrad() { t.handle().ZeroGrad() }

// Detach returns a view of t through which no gradient flows.
func (t *Tensor) Detach() *Tensor { return call("Detach", "detach", t) }

// NoGrad runs f without recording gradients. Other goroutines are not affected.
func NoGrad(f func()) { dispatch.NoGrad(f) }

// EnableGrad records gradients in f, even inside [NoGrad] or a [Function].
func EnableGrad(f func()) { dispatch.EnableGrad(f) }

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
func Checkpoint(f func(x *Tensor) *Tensor, x *Tensor) *Tensor { return CheckpointWith(Policy{}, f, x) }

// A Policy says which tensors a checkpointed function keeps for its gradient, by the names that it gives
// them with [Tensor.Named]. The rest are recomputed. The function's argument has the name "input", and is
// saved unless it is offloaded. No policy changes a result.
type Policy struct {
	// Save names those that stay in HBM.
	Save []string
	// Offload names those that wait in the host's memory, and are copied back for the gradient.
	Offload []string
}

// IsEmpty reports whether the policy names nothing.
func (p Policy) IsEmpty() bool { return len(p.Save)+len(p.Offload) == 0 }

// CheckpointWith is [Checkpoint] with a policy. The second call of f skips the work that leads only to
// tensors which were kept. To that end its ops are launched together, in every mode.
func CheckpointWith(policy Policy, f func(x *Tensor) *Tensor, x *Tensor) *Tensor {
	if f == nil {
		dispatch.Fail("Checkpoint", "the function is nil")
	}
	onHandles := func(h *dispatch.Handle) *dispatch.Handle { return f((*Tensor)(h)).handle() }
	return (*Tensor)(recompute.Policy(policy).Checkpoint(onHandles, x.handle()))
}

// Named returns t, under a name for the [Policy] of the innermost checkpointed function that is running.
// Several tensors may share a name. A view is kept with all the elements of the tensor that it is a view of.
// A tensor that the function goes on to change in place is recomputed, whatever the policy.
func (t *Tensor) Named(name string) *Tensor { return (*Tensor)(recompute.Name(name, t.handle())) }

// Autocast runs f with matrix products, convolutions and attention in BFloat16 or
// Float16, and with losses in Float32. Parameters and their gradients keep their
// dtypes. Float32 turns it off. Other goroutines are not affected.
//
// Float8E4M3FN and Int8 are BFloat16, except that linear layers multiply in that dtype, for their gradients too.
// With Float8E4M3FN so do experts. Each row of an operand is scaled to fill the dtype's range. A quantised weight
// is multiplied as it is if it has that dtype and one scale for each output feature, and otherwise in BFloat16.
func Autocast(dtype DType, f func()) { dispatch.Autocast(ir.DType(dtype), f) }

// In16Bits runs f with any 8-bit [Autocast] as one in BFloat16. It is for layers that need the
// accuracy, such as a language model's last.
func In16Bits(f func()) { dispatch.In16Bits(f) }

// AutocastDType returns the 16-bit dtype to which [Autocast] now converts operands, or 0 while it is off.
func AutocastDType() DType { return DType(dispatch.AutocastDType()) }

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

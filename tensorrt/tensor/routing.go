package tensor

import "github.com/gotpu/gotpu/dispatch"

// GroupedMatMul multiplies groups of rows, each by its own matrix: [rows, in] × [groups, in, out] gives [rows, out].
// Ends is a vector of Int32 or Int64 that says where each group's rows end. Rows past the last end give zeros.
// Ends that fall, or are out of range, are an error by the next read. It is PyTorch's _grouped_mm, with that
// op's other forms, and JAX's ragged_dot.
func (t *Tensor) GroupedMatMul(matrices, ends *Tensor) *Tensor {
	return private("GroupedMatMul", "grouped_matmul", t, matrices, ends)[0]
}

// SwiGLU multiplies the SiLU of the first half of the last dimension by the second half. It saves only t for its gradient.
func (t *Tensor) SwiGLU() *Tensor { return private("SwiGLU", "swiglu", t)[0] }

// Routing takes tokens to the experts that they chose, and brings the results back. It runs on the device, its shapes
// do not depend on the choices, and it drops no token. If the experts are sharded along an axis of a mesh,
// they stay where they are, and the tokens travel. nn.Experts is written with it:
//
//	r := tensor.Route(chosen, up)
//	hidden := r.Linear(r.Dispatch(x), up, nil).ReLU()
//	y := r.Combine(r.Linear(hidden, down, nil), weights)
type Routing struct{ parts []*Tensor }

// Route sorts the choices of some tokens, which are integers of [..., k]. Matrices is any of the experts' stacks of
// weights, which says how many there are and where they lie. A choice out of range is an error by the next read.
func Route(chosen, matrices *Tensor) *Routing {
	return &Routing{parts: private("Route", "route_tokens", chosen, matrices, 0.0)}
}

// RouteWithin is [Route] with smaller buffers for experts that are shared out on a mesh. Each device sends each
// other at most capacity times an even share of its choices, or 128 if that is more. Choices that do not fit are
// an error by the next read. With a capacity of 0 or +Inf there is room for any, as with Route.
func RouteWithin(chosen, matrices *Tensor, capacity float64) *Routing {
	return &Routing{parts: private("Route", "route_tokens", chosen, matrices, capacity)}
}

// Dispatch takes tokens [..., size] to [rows, size], with a row for each choice, sorted by expert.
// On a mesh two more dimensions come first, which stand for its devices.
func (r *Routing) Dispatch(x *Tensor) *Tensor {
	return private("Dispatch", "dispatch_tokens", x, r.checked("Dispatch"))[0]
}

// Linear multiplies each row by its expert's matrix, from [experts, in, out]. The bias is [experts, out], or nil.
func (r *Routing) Linear(rows, matrices, bias *Tensor) *Tensor {
	return private("Linear", "expert_linear", rows, matrices, bias, r.checked("Linear"))[0]
}

// Combine gives each token the sum of its rows, times their weights, which are [..., k]. The result is [..., size].
func (r *Routing) Combine(rows, weights *Tensor) *Tensor {
	return private("Combine", "combine_rows", rows, weights, r.checked("Combine"))[0]
}

func (r *Routing) checked(label string) []*Tensor {
	if r == nil || r.parts == nil {
		Fail(label, "the Routing is nil or a zero value; make one with tensor.Route")
	}
	return r.parts
}

// private runs an op that has no ATen name.
func private(label, name string, args ...any) []*Tensor {
	return wrapAll(dispatch.CallPrivate(label, name, unwrapAll(args)...))
}

package optim

import "github.com/gotpu/gotpu/tensorrt/tensor"

// ClipNorm scales the parameters' gradients so that together their Euclidean norm is
// at most limit. It returns the norm that they had, and does not wait for it.
func ClipNorm(parameters []*tensor.Tensor, limit float64) *tensor.Tensor {
	checkLimit("ClipNorm", limit)
	return tensor.Pipe(nil, func(*tensor.Tensor) *tensor.Tensor {
		grads := gradientsOf(parameters)
		if len(grads) == 0 {
			return tensor.Zeros()
		}
		norms := make([]*tensor.Tensor, len(grads))
		for i, grad := range grads {
			norms[i] = grad.Norm(2).To(grads[0].Device())
		}
		norm := tensor.Stack(0, norms...).Norm(2)
		factor := norm.Add(1e-6).Reciprocal().Mul(limit).Minimum(1)
		for _, grad := range grads {
			grad.MulInPlace(factor.To(grad.Device()))
		}
		return norm
	})
}

// ClipValue moves each element of the parameters' gradients to within ±limit.
func ClipValue(parameters []*tensor.Tensor, limit float64) {
	checkLimit("ClipValue", limit)
	tensor.Scope(func() {
		for _, grad := range gradientsOf(parameters) {
			tensor.Call("clamp_", grad, -limit, limit)
		}
	})
}

func checkLimit(label string, limit float64) {
	if !(limit >= 0) {
		tensor.Fail(label, "the limit must not be negative, and is %v", limit)
	}
}

// gradientsOf returns those that exist, and of a sparse one its values.
func gradientsOf(parameters []*tensor.Tensor) (grads []*tensor.Tensor) {
	for _, p := range parameters {
		_, grad := p.SparseGrad()
		if grad == nil {
			grad = p.Grad()
		}
		if grad != nil {
			grads = append(grads, grad)
		}
	}
	return grads
}

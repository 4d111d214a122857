package nn

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const defaultEps = 1e-5

func scaleAndShift(label string, shape ...int) (weight, bias *tensor.Tensor) {
	return parameter(filled(label, 1, shape...)), parameter(filled(label, 0, shape...))
}

// LayerNorm gives the last dimensions a mean of 0 and a variance of 1, and then scales and shifts them.
type LayerNorm struct {
	// Weight has the shape of those dimensions.
	Weight *tensor.Tensor `nn:"weight"`
	// Bias has it too, or is nil.
	Bias *tensor.Tensor `nn:"bias"`
	// Eps is added to the variance.
	Eps float64
}

// NewLayerNorm returns a LayerNorm over last dimensions of these sizes.
func NewLayerNorm(shape ...int) *LayerNorm {
	weight, bias := scaleAndShift("NewLayerNorm", shape...)
	return &LayerNorm{weight, bias, defaultEps}
}

// Forward keeps x's shape.
func (n *LayerNorm) Forward(x *tensor.Tensor) *tensor.Tensor {
	defer dispatch.EnterModule(n)()
	return call("LayerNorm", "layer_norm", x, n.Weight.Shape(), n.Weight, n.Bias, n.Eps)
}

// RMSNorm gives the last dimensions a mean square of 1, and then scales them.
type RMSNorm struct {
	// Weight has the shape of those dimensions.
	Weight *tensor.Tensor `nn:"weight"`
	// Eps is added to the mean square.
	Eps float64
}

// NewRMSNorm returns an RMSNorm over last dimensions of these sizes. As in PyTorch, Eps is Float32's epsilon.
func NewRMSNorm(shape ...int) *RMSNorm {
	return &RMSNorm{parameter(filled("NewRMSNorm", 1, shape...)), 0x1p-23}
}

// Forward keeps x's shape.
func (n *RMSNorm) Forward(x *tensor.Tensor) *tensor.Tensor {
	defer dispatch.EnterModule(n)()
	return call("RMSNorm", "rms_norm", x, n.Weight.Shape(), n.Weight, n.Eps)
}

// GroupNorm normalises each sample's groups of channels, and then scales and shifts each channel.
type GroupNorm struct {
	Weight *tensor.Tensor `nn:"weight"`
	Bias   *tensor.Tensor `nn:"bias"`
	Groups int
	// Eps is added to the variance.
	Eps float64
}

// NewGroupNorm returns a GroupNorm of some channels, in groups of one size.
func NewGroupNorm(groups, channels int) *GroupNorm {
	if groups < 1 || channels%groups != 0 {
		dispatch.Fail("NewGroupNorm", "%d channels do not make %d groups", channels, groups)
	}
	weight, bias := scaleAndShift("NewGroupNorm", channels)
	return &GroupNorm{weight, bias, groups, defaultEps}
}

// Forward takes [batch, channels, ...].
func (n *GroupNorm) Forward(x *tensor.Tensor) *tensor.Tensor {
	defer dispatch.EnterModule(n)()
	return call("GroupNorm", "group_norm", x, n.Groups, n.Weight, n.Bias, n.Eps)
}

// BatchNorm normalises each channel: in training by the batch's statistics, which
// the running ones follow, and after [Eval] by the running ones.
type BatchNorm struct {
	Weight      *tensor.Tensor `nn:"weight"`
	Bias        *tensor.Tensor `nn:"bias"`
	RunningMean *tensor.Tensor `nn:"running_mean"`
	RunningVar  *tensor.Tensor `nn:"running_var"`
	// Batches counts those that it has been trained on.
	Batches *tensor.Tensor `nn:"num_batches_tracked"`
	// Momentum is each batch's share in the running statistics, and Eps is added to the variance.
	Momentum, Eps float64
	mode
}

// NewBatchNorm returns PyTorch's BatchNorm1d, 2d or 3d.
func NewBatchNorm(channels int) *BatchNorm {
	const label = "NewBatchNorm"
	n := &BatchNorm{RunningMean: filled(label, 0, channels), RunningVar: filled(label, 1, channels), Batches: tensor.Full(0), Momentum: 0.1, Eps: defaultEps}
	n.Weight, n.Bias = scaleAndShift(label, channels)
	return n
}

// Forward takes [batch, channels, ...].
func (n *BatchNorm) Forward(x *tensor.Tensor) *tensor.Tensor {
	const label = "BatchNorm"
	defer dispatch.EnterModule(n)()
	if t := (*dispatch.Handle)(x).Info(label).Type; n.training() && len(t.Dims) > 1 && ir.Count(t.Dims) == t.Dims[1] {
		dispatch.Fail(label, "training needs more than one number for each channel, not %v; use a larger batch, or nn.Eval", t)
	}
	return (*tensor.Tensor)(dispatch.Provisionally(label, (*dispatch.Handle)(n.RunningMean), func() *dispatch.Handle {
		y := call(label, "batch_norm", x, n.Weight, n.Bias, n.RunningMean, n.RunningVar, n.training(), n.Momentum, n.Eps, false)
		if n.training() && n.Batches != nil {
			n.Batches.AddInPlace(1).Free()
		}
		return (*dispatch.Handle)(y)
	}))
}

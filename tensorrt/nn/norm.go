package nn

import "github.com/gotpu/gotpu/tensorrt/tensor"

const defaultEps = 1e-5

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
	checkSizes("NewLayerNorm", shape...)
	return &LayerNorm{Weight: NewParameter(Constant(1), shape...), Bias: NewParameter(Constant(0), shape...), Eps: defaultEps}
}

// Forward keeps x's shape.
func (n *LayerNorm) Forward(x *tensor.Tensor) *tensor.Tensor {
	return Run(n, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.CallAs("LayerNorm", "layer_norm", x, n.Weight.Shape(), n.Weight, n.Bias, n.Eps)[0]
	})
}

// RMSNorm gives the last dimensions a mean square of 1, and then scales them.
type RMSNorm struct {
	// Weight has the shape of those dimensions.
	Weight *tensor.Tensor `nn:"weight"`
	// Eps is added to the mean square.
	Eps float64
	// Offset is added to the weight, in Float32 or wider. Gemma's is 1.
	Offset float64
}

// NewRMSNorm returns an RMSNorm over last dimensions of these sizes. As in PyTorch, Eps is Float32's epsilon.
func NewRMSNorm(shape ...int) *RMSNorm {
	checkSizes("NewRMSNorm", shape...)
	return &RMSNorm{Weight: NewParameter(Constant(1), shape...), Eps: 0x1p-23}
}

// Forward keeps x's shape.
func (n *RMSNorm) Forward(x *tensor.Tensor) *tensor.Tensor {
	return Run(n, x, func(x *tensor.Tensor) *tensor.Tensor {
		if n.Offset == 0 {
			return n.normalize(x, n.Weight)
		}
		return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
			return n.normalize(x, n.Weight.Cast(max(n.Weight.DType(), tensor.Float32)).Add(n.Offset))
		})
	})
}

func (n *RMSNorm) normalize(x, weight *tensor.Tensor) *tensor.Tensor {
	return tensor.CallAs("RMSNorm", "rms_norm", x, weight.Shape(), weight, n.Eps)[0]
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
	checkSizes("NewGroupNorm", channels)
	if groups < 1 || channels%groups != 0 {
		tensor.Fail("NewGroupNorm", "%d channels do not make %d groups", channels, groups)
	}
	return &GroupNorm{Weight: NewParameter(Constant(1), channels), Bias: NewParameter(Constant(0), channels), Groups: groups, Eps: defaultEps}
}

// Forward takes [batch, channels, ...].
func (n *GroupNorm) Forward(x *tensor.Tensor) *tensor.Tensor {
	return Run(n, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.CallAs("GroupNorm", "group_norm", x, n.Groups, n.Weight, n.Bias, n.Eps)[0]
	})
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
	Mode
}

// NewBatchNorm returns PyTorch's BatchNorm1d, 2d or 3d.
func NewBatchNorm(channels int) *BatchNorm {
	checkSizes("NewBatchNorm", channels)
	return &BatchNorm{
		RunningMean: tensor.Full(0.0, channels),
		RunningVar:  tensor.Full(1.0, channels),
		Batches:     tensor.Full(0),
		Weight:      NewParameter(Constant(1), channels),
		Bias:        NewParameter(Constant(0), channels),
		Momentum:    0.1,
		Eps:         defaultEps,
	}
}

// Forward takes [batch, channels, ...].
func (n *BatchNorm) Forward(x *tensor.Tensor) *tensor.Tensor {
	return Run(n, x, func(x *tensor.Tensor) *tensor.Tensor {
		return TrackStatistics(n.RunningMean, func() *tensor.Tensor { return n.normalize(x) })
	})
}

func (n *BatchNorm) normalize(x *tensor.Tensor) *tensor.Tensor {
	const label = "BatchNorm"
	training := n.Training()
	if shape := x.Shape(); training && len(shape) > 1 && product(shape) == shape[1] {
		tensor.Fail(label, "training needs more than one number for each channel, not %s; use a larger batch, or nn.Eval", x.Type())
	}
	y := tensor.CallAs(label, "batch_norm", x, n.Weight, n.Bias, n.RunningMean, n.RunningVar, training, n.Momentum, n.Eps, false)[0]
	if training && n.Batches != nil {
		tensor.Scope(func() { n.Batches.AddInPlace(1) })
	}
	return y
}

package nn

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// CrossEntropy is the mean negative log-likelihood of integer labels [N] under
// unnormalised scores [N, classes]. A label of -100 is left out. Both may have more
// dimensions at the end, and labels may be probabilities in the shape of scores.
func CrossEntropy(scores, labels *tensor.Tensor) *tensor.Tensor {
	return call("CrossEntropy", "cross_entropy_loss", scores, labels)
}

// MSE is the mean squared difference of two tensors of one shape.
func MSE(prediction, target *tensor.Tensor) *tensor.Tensor {
	return elementLoss("MSE", "mse_loss", prediction, target)
}

// SmoothedCrossEntropy is [CrossEntropy] with a share of each label spread over all classes.
func SmoothedCrossEntropy(scores, labels *tensor.Tensor, smoothing float64) *tensor.Tensor {
	return call("SmoothedCrossEntropy", "cross_entropy_loss", scores, labels, dispatch.Keywords{"label_smoothing": smoothing})
}

// BCE is the binary cross-entropy: the mean negative log-likelihood of targets from 0 to 1, under
// probabilities of the same shape. As in PyTorch, no logarithm counts as less than −100,
// and a number outside 0 to 1 is an error, by the next read.
// [BCEWithLogits] is more accurate than a sigmoid followed by BCE.
func BCE(probabilities, targets *tensor.Tensor) *tensor.Tensor {
	return elementLoss("BCE", "binary_cross_entropy", probabilities, targets)
}

// BCEWithLogits is [BCE] for scores that have not been through a sigmoid.
func BCEWithLogits(logits, targets *tensor.Tensor) *tensor.Tensor {
	return elementLoss("BCEWithLogits", "binary_cross_entropy_with_logits", logits, targets)
}

// L1 is the mean absolute difference of two tensors of one shape.
func L1(prediction, target *tensor.Tensor) *tensor.Tensor {
	return elementLoss("L1", "l1_loss", prediction, target)
}

// Huber is the mean of half the squared difference, which grows only linearly past delta.
// The tensors have one shape.
func Huber(prediction, target *tensor.Tensor, delta float64) *tensor.Tensor {
	return elementLoss("Huber", "huber_loss", prediction, target, dispatch.Keywords{"delta": delta})
}

// elementLoss calls a loss that compares two tensors element by element. It does not broadcast them,
// since a column of predictions and a row of targets would give the loss of every pair.
func elementLoss(label, name string, prediction, target *tensor.Tensor, rest ...any) *tensor.Tensor {
	got, want := (*dispatch.Handle)(prediction).Info(label).Type, (*dispatch.Handle)(target).Info(label).Type
	if !slices.Equal(got.Dims, want.Dims) {
		dispatch.Fail(label, "the prediction %v and the target %v differ in shape; Reshape or Expand one to match the other", got, want)
	}
	return call(label, name, append([]any{prediction, target}, rest...)...)
}

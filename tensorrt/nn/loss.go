package nn

import (
	"slices"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// CrossEntropy is the mean negative log-likelihood of integer labels [N] under
// unnormalised scores [N, classes]. A label of -100 is left out. Both may have more
// dimensions at the end, and labels may be probabilities in the shape of scores.
func CrossEntropy(scores, labels *tensor.Tensor) *tensor.Tensor {
	return tensor.CallAs("CrossEntropy", "cross_entropy_loss", scores, labels)[0]
}

// MSE is the mean squared difference of two tensors of one shape.
func MSE(prediction, target *tensor.Tensor) *tensor.Tensor {
	return elementLoss("MSE", "mse_loss", prediction, target)
}

// SmoothedCrossEntropy is [CrossEntropy] with a share of each label spread over all classes.
func SmoothedCrossEntropy(scores, labels *tensor.Tensor, smoothing float64) *tensor.Tensor {
	return tensor.CallAs("SmoothedCrossEntropy", "cross_entropy_loss", scores, labels, tensor.Kw{"label_smoothing": smoothing})[0]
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
	return elementLoss("Huber", "huber_loss", prediction, target, tensor.Kw{"delta": delta})
}

// elementLoss calls a loss that compares two tensors element by element. It does not broadcast them,
// since a column of predictions and a row of targets would give the loss of every pair.
func elementLoss(label, name string, prediction, target *tensor.Tensor, rest ...any) *tensor.Tensor {
	if prediction == nil || target == nil {
		tensor.Fail(label, "the tensor is nil")
	}
	if !slices.Equal(prediction.Shape(), target.Shape()) {
		tensor.Fail(label, "the prediction %s and the target %s differ in shape; Reshape or Expand one to match the other", prediction.Type(), target.Type())
	}
	return tensor.CallAs(label, name, append([]any{prediction, target}, rest...)...)[0]
}

package nn

import (
	"slices"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// ignoredLabel is the one that [CrossEntropy] leaves out.
const ignoredLabel = -100

// ChunkedCrossEntropy is [CrossEntropy] of the scores head(x), for x [..., size] and integer labels [...]. It is
// Float32 or wider, and keeps 16-bit scores in 16 bits.
//
// With more than one chunk it holds only that part of the scores at a time, and calls head again for each chunk's
// gradient. So head must treat each vector alone, as an output layer does. The chunks divide the labels' last dimension,
// unless that is too short. Each takes every so-manyth place along it, so that a sharded x stays sharded if they divide its shards.
func ChunkedCrossEntropy(head Step, x, labels *tensor.Tensor, chunks int) *tensor.Tensor {
	const label = "ChunkedCrossEntropy"
	if head == nil || x == nil || labels == nil {
		tensor.Fail(label, "the head or a tensor is nil")
	}
	if shape := x.Shape(); len(shape) < 2 || !slices.Equal(shape[:len(shape)-1], labels.Shape()) {
		tensor.Fail(label, "it needs vectors [..., size] and a label for each, not %s and %s", x.Type(), labels.Type())
	}
	if chunks < 0 {
		tensor.Fail(label, "the number of chunks must not be negative, and is %d", chunks)
	}
	if chunks = min(chunks, labels.NumElements()); chunks <= 1 {
		return tensor.Pipe(x, head, func(scores *tensor.Tensor) *tensor.Tensor {
			return crossEntropyOf(label, scores, labels.Reshape(-1), meanReduction)
		})
	}
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
		labels := labels
		if labels.Size(-1) < chunks {
			x, labels = x.Flatten(0, -2), labels.Reshape(-1)
		}
		turns := x.Interleaving(-2)
		if labels.Size(-1) < turns*chunks {
			turns = 1
		}
		var total *tensor.Tensor
		for i := range chunks {
			own := takeTurns(labels, -1, i, chunks, turns).Reshape(-1)
			loss := func(scores *tensor.Tensor) *tensor.Tensor { return crossEntropyOf(label, scores, own, sumReduction) }
			sum := Recomputed(func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, head, loss) })(takeTurns(x, -2, i, chunks, turns))
			if total != nil {
				sum = sum.Add(total)
			}
			total = sum
		}
		return total.Div(labels.Ne(ignoredLabel).Sum())
	})
}

// These are ATen's numbers.
const meanReduction, sumReduction = 1, 2

// crossEntropyOf takes scores [..., classes], and a label for each of their rows as a vector.
func crossEntropyOf(label string, scores, labels *tensor.Tensor, reduction int) (loss *tensor.Tensor) {
	// Under Autocast a loss is Float32, and needs no wider copy of the scores.
	tensor.Autocast(tensor.BFloat16, func() {
		loss = tensor.CallAs(label, "cross_entropy_loss", scores.Flatten(0, -2), labels, tensor.Kw{"reduction": reduction})[0]
	})
	return loss
}

// takeTurns is takeChunk for runs of so many slices. Under context parallelism a run has one slice of each device.
func takeTurns(x *tensor.Tensor, dim, i, chunks, turns int) *tensor.Tensor {
	if turns == 1 {
		return takeChunk(x, dim, i, chunks)
	}
	runs := tensor.Call("unflatten.int", x, dim, []int{-1, turns})[0]
	return takeChunk(runs, dim-1, i, chunks).Flatten(dim-1, dim)
}

// takeChunk takes every chunks-th slice along a dimension that counts from the end, beginning with slice i.
func takeChunk(x *tensor.Tensor, dim, i, chunks int) *tensor.Tensor {
	if x.Size(dim)%chunks != 0 {
		return tensor.Call("slice.Tensor", x, dim, i, nil, chunks)[0]
	}
	return tensor.Call("unflatten.int", x, dim, []int{-1, chunks})[0].Select(dim, i)
}

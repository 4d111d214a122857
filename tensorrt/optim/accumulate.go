package optim

import "github.com/gotpu/gotpu/tensorrt/tensor"

// Accumulate adds a batch's gradient to the parameters' in several passes, so that only a part's activations are in
// memory at once. It returns the batch's loss. Call it between ZeroGrad and Step, in place of Backward.
//
// The batch is tensors whose first dimensions are equal. Each pass calls loss with every passes-th row of each, so a batch that
// is sharded over a mesh stays so. The loss must be a mean over the part's rows. For any other mean, use [AccumulateWeighted].
func Accumulate(passes int, batch []*tensor.Tensor, loss func(part []*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	rows := checkBatch("Accumulate", passes, batch, loss)
	return tensor.Pipe(nil, func(*tensor.Tensor) *tensor.Tensor {
		return sumOfPasses(passes, batch, func(_ int, part []*tensor.Tensor) *tensor.Tensor {
			return loss(part).Mul(float64(part[0].Size(0)) / float64(rows))
		})
	})
}

// AccumulateWeighted is [Accumulate] for a loss that is a mean over something other than rows, such as the tokens
// that are not padding. Count returns how many of those a part has, as a tensor of one element.
func AccumulateWeighted(passes int, batch []*tensor.Tensor, count, loss func(part []*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	checkBatch("AccumulateWeighted", passes, batch, loss)
	if count == nil {
		tensor.Fail("AccumulateWeighted", "the function that counts is nil")
	}
	return tensor.Pipe(nil, func(*tensor.Tensor) *tensor.Tensor {
		counts := make([]*tensor.Tensor, passes)
		for i := range counts {
			counts[i] = count(partOf(batch, i, passes)).Detach().Reshape().Cast(tensor.Float32)
		}
		total := tensor.Stack(0, counts...).Sum()
		return sumOfPasses(passes, batch, func(i int, part []*tensor.Tensor) *tensor.Tensor {
			// The mean of a part that counts nothing is NaN.
			return tensor.Where(counts[i].Eq(0), 0, loss(part)).Mul(counts[i].Div(total))
		})
	})
}

// checkBatch returns the number of rows.
func checkBatch(label string, passes int, batch []*tensor.Tensor, loss func([]*tensor.Tensor) *tensor.Tensor) int {
	if len(batch) == 0 || loss == nil {
		tensor.Fail(label, "it needs a batch of at least one tensor, and a function that gives the loss")
	}
	for i, t := range batch {
		if t == nil || len(t.Shape()) == 0 {
			tensor.Fail(label, "tensor %d of the batch is nil, or has no rows", i)
		}
		if t.Size(0) != batch[0].Size(0) {
			tensor.Fail(label, "the batch's tensors need as many rows each, and two are %s and %s", batch[0].Type(), t.Type())
		}
	}
	rows := batch[0].Size(0)
	if passes < 1 || passes > rows {
		tensor.Fail(label, "a batch of %d rows can take from 1 to %d passes, not %d", rows, rows, passes)
	}
	return rows
}

// sumOfPasses takes the gradient of each part's term, and returns the terms' sum.
func sumOfPasses(passes int, batch []*tensor.Tensor, term func(i int, part []*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	terms := make([]*tensor.Tensor, passes)
	for i := range terms {
		terms[i] = tensor.Pipe(nil, func(*tensor.Tensor) *tensor.Tensor {
			weighted := term(i, partOf(batch, i, passes))
			weighted.Backward()
			return weighted.Detach()
		})
	}
	return tensor.Stack(0, terms...).Sum(0)
}

// partOf returns every passes-th row of each tensor, from row i.
func partOf(batch []*tensor.Tensor, i, passes int) []*tensor.Tensor {
	part := make([]*tensor.Tensor, len(batch))
	for j, t := range batch {
		if rows := t.Size(0); rows%passes != 0 {
			part[j] = t.Index(tensor.Span(i, rows).Step(passes))
			continue
		}
		// On a mesh a slice of the rows would gather them, and this does not.
		part[j] = tensor.Call("unflatten.int", t, 0, []int{-1, passes})[0].Select(1, i)
	}
	return part
}

package ops

// This file has the connectionist temporal classification loss. It sums over every alignment of a
// sequence of labels with the frames, by the forward algorithm of Graves et al. (2006). The states of an
// alignment are the labels, with a blank before, between and after them. The loss is a composition that
// is unrolled over the frames, and the lengths are read on the host.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func ctcOps() []Op {
	ctc := Op{
		Schema: "ctc_loss.IntList(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, " +
			"int blank=0, int reduction=1, bool zero_infinity=False)",
		Autocast: core.ToFloat32,
		Compose:  ctcLoss,
	}
	return []Op{ctc, variant(ctc, ".IntList", ".Tensor", "int[]", "Tensor")}
}

// logZero stands for the logarithm of 0. With −Inf in its place, the gradients would be NaNs.
const logZero = -1e30

func ctcLoss(c *Call) Tensor {
	logProbs, targets := c.Self().WideFloat(), c.Tensor("targets")
	need.Rank("log_probs", logProbs.Type, 2, 3)
	if logProbs.Rank() == 2 {
		logProbs = logProbs.Unsqueeze(1)
	}
	frames, batch, classes := logProbs.Dims[0], logProbs.Dims[1], logProbs.Dims[2]
	inputLengths := sequenceLengths(c, "input_lengths", batch, frames)
	targetLengths := sequenceLengths(c, "target_lengths", batch, ir.Count(targets.Dims))
	labels := labelsWithBlanks(c, targets, targetLengths, classes)
	losses := alignmentLosses(logProbs, labels, c.FromHost(inputLengths, batch), c.FromHost(targetLengths, batch))

	ifUnalignable := math.Inf(1)
	if c.Bool("zero_infinity") {
		ifUnalignable = 0
	}
	losses = losses.Gt(-logZero/2).Where(ifUnalignable, losses)
	if reductionOf(c) == reduceMean {
		losses = losses.Div(c.FromHost(targetLengths, batch).ClampMin(1))
	}
	if c.Self().Rank() == 2 {
		losses = losses.Reshape(nil)
	}
	return reduceLosses(c, losses, c.Self().DType)
}

// sequenceLengths returns an argument, a list or a tensor, that has a length up to limit for each of n sequences.
func sequenceLengths(c *Call, name string, n, limit int) (lengths []int64) {
	if t, isTensor := c.Get(name).(Tensor); isTensor {
		lengths = core.ToHost[int64](t)
	}
	for _, length := range c.Ints(name) {
		lengths = append(lengths, int64(length))
	}
	if len(lengths) != n || n == 0 || slices.Min(lengths) < 0 || slices.Max(lengths) > int64(limit) {
		fault.Fail("%s must be %d numbers from 0 to %d", name, n, limit)
	}
	return lengths
}

// labelsWithBlanks returns the label of each state, as [sequence, state]. The targets are either a padded
// row for each sequence, or all the sequences in one vector.
func labelsWithBlanks(c *Call, targets Tensor, lengths []int64, classes int) Tensor {
	need.Rank("targets", targets.Type, 1, 2)
	batch, longest := len(lengths), int(slices.Max(lengths))
	indices := make([]int64, 0, batch*longest)
	start := int64(0)
	for _, length := range lengths {
		for i := range int64(longest) {
			indices = append(indices, start+i)
		}
		if targets.Rank() == 2 {
			start += int64(targets.Dims[1])
		} else {
			start += length
		}
	}
	rows := targets.To(ir.Int64).Take(c.FromHost(indices, batch, longest))
	isPadding := c.Arange(longest).Stored().Ge(c.FromHost(lengths, batch, 1))
	rows = isPadding.Where(0, rows)
	checkRange(c, "targets", rows, 0, classes)
	blanks := rows.Full([]int{batch, 2*longest + 1}, c.Get("blank"))
	return blanks.ScatterEvery(1, 1, 2, rows)
}

// alignmentLosses returns, for each sequence, the negative logarithm of the probability of all its alignments.
func alignmentLosses(logProbs, labels, inputLengths, targetLengths Tensor) Tensor {
	ctx := logProbs.Context()
	frames, states := logProbs.Dims[0], labels.Dims[1]
	advanced := func(x Tensor, by int) Tensor { return x.Pad([]int{by, -by}, logZero) }

	state := ctx.Arange(states)
	emissions := logProbs.Gather(2, labels.Expand(slices.Concat([]int{frames}, labels.Dims))).ClampMin(logZero)
	// alpha has the log-probability of being in each state. Before the first frame, all is at the first blank.
	alpha := state.Eq(0).Where(logProbs.Zeros(labels.Dims), logZero)
	// An alignment may stay, go to the next state, or skip a blank that is between different labels.
	maySkip := labels.Ne(labels.Roll(2, 1))
	for t, emission := range emissions.Unbind(0) {
		moves := core.Stack(0, alpha, advanced(alpha, 1), maySkip.Where(advanced(alpha, min(2, states)), logZero))
		hasFrame := inputLengths.Unsqueeze(1).Gt(t)
		alpha = hasFrame.Where(moves.LogSumExp([]int{0}, false).Add(emission), alpha)
	}
	lastBlank := targetLengths.Unsqueeze(1).Mul(2)
	isFinal := state.Eq(lastBlank).Or(state.Eq(lastBlank.Sub(1)))
	losses := isFinal.Where(alpha, logZero).LogSumExp([]int{1}, false).Neg()

	// PyTorch's gradient is that of the scores before a log-softmax, which is greater by each frame's
	// probabilities. This term adds those to the gradient, and nothing to the loss.
	inSequence := ctx.Arange(frames).Unsqueeze(1).Lt(inputLengths)
	totalProbability := inSequence.Where(logProbs.Exp().Sum(2), 0).Sum(0)
	return losses.Add(totalProbability.Sub(totalProbability.Detach()))
}

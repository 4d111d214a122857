package ops

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

// ctcOp sums over every alignment of a sequence of labels with the frames, by
// the forward algorithm of Graves et al. (2006).
func ctcOp() Op {
	return Op{
		Schema: "ctc_loss.IntList(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, int blank=0, int reduction=1, bool zero_infinity=False)",
		Compose: func(c *Call) Tensor {
			logs, targets := c.Self().WideFloat(), c.Tensor("targets")
			if need.Rank("log_probs", logs.Type, 2, 3); logs.Rank() == 2 {
				logs = logs.Unsqueeze(1)
			}
			frames, lengths := sequenceLengths(c, "input_lengths", logs.Dims[1], logs.Dims[0]), sequenceLengths(c, "target_lengths", logs.Dims[1], ir.Count(targets.Dims))
			losses := alignments(logs, paddedLabels(c, targets, lengths, logs.Dims[2]), c.FromHost(frames, len(frames)), c.FromHost(lengths, len(lengths)))
			losses = losses.Gt(-impossible/2).Where(map[bool]float64{false: math.Inf(1)}[c.Bool("zero_infinity")], losses)
			if lossReduction(&c.Arguments) == "mean" {
				losses = losses.Div(c.FromHost(lengths, len(lengths)).ClampMin(1))
			}
			return reduceLosses(c, losses.Reshape(losses.Dims[:c.Self().Rank()-2]), c.Self().DType)
		},
	}
}

// impossible stands for the logarithm of 0, whose gradients would be NaNs.
const impossible = -1e30

// sequenceLengths returns one length, up to most, for each of n sequences.
func sequenceLengths(c *Call, name string, n, most int) (lengths []int64) {
	if t, isTensor := c.Get(name).(Tensor); isTensor {
		lengths = core.ToHost[int64](t)
	}
	for _, length := range c.Ints(name) {
		lengths = append(lengths, int64(length))
	}
	if len(lengths) != n || n == 0 || slices.Min(lengths) < 0 || slices.Max(lengths) > int64(most) {
		fault.Fail("%s must be %d numbers from 0 to %d", name, n, most)
	}
	return lengths
}

// paddedLabels returns [sequence, state]: the targets, with a blank before, between and after them.
func paddedLabels(c *Call, targets Tensor, lengths []int64, classes int) Tensor {
	need.Rank("targets", targets.Type, 1, 2)
	longest := int(slices.Max(lengths))
	places, start := make([]int64, 0, len(lengths)*longest), int64(0)
	for _, length := range lengths {
		for i := range int64(longest) {
			places = append(places, start+i)
		}
		if targets.Rank() == 2 {
			length = int64(targets.Dims[1])
		}
		start += length
	}
	rows := targets.To(ir.Int64).Take(c.FromHost(places, len(lengths), longest))
	isPadding := c.Arange(longest).Stored().Ge(c.FromHost(lengths, len(lengths), 1))
	rows = isPadding.Where(0, rows)
	checkRange(c, "targets", rows, 0, classes)
	blanks := rows.Full([]int{len(lengths), 2*longest + 1}, c.Get("blank"))
	return blanks.Call("slice_scatter", rows, 1, 1, nil, 2)
}

func alignments(logs, labels, frames, lengths Tensor) Tensor {
	shifted := func(x Tensor, by int, filling any) Tensor { return x.Pad([]int{by, -by}, filling) }
	states := labels.Context().Arange(labels.Dims[1])
	emitted := logs.Gather(2, labels.Expand(append([]int{logs.Dims[0]}, labels.Dims...))).ClampMin(impossible)
	// Before the first frame, all paths stand at the first blank.
	paths, skips := states.Eq(0).Where(logs.Zeros(labels.Dims), impossible), labels.Ne(labels.Roll(2, 1))
	for t, frame := range emitted.Unbind(0) {
		ways := core.Stack(0, paths, shifted(paths, 1, impossible), skips.Where(shifted(paths, min(2, labels.Dims[1]), impossible), impossible))
		paths = frames.Unsqueeze(1).Gt(t).Where(ways.LogSumExp([]int{0}, false).Add(frame), paths)
	}
	end := lengths.Unsqueeze(1).Mul(2)
	losses := states.Eq(end).Or(states.Eq(end.Sub(1))).Where(paths, impossible).LogSumExp([]int{1}, false).Neg()
	// PyTorch's gradient is that of the scores before a log-softmax, which adds each frame's probabilities.
	heard := logs.Context().Arange(logs.Dims[0]).Unsqueeze(1).Lt(frames).Where(logs.Exp().Sum(2), 0).Sum(0)
	return losses.Add(heard.Sub(heard.Detach()))
}

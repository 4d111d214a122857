package dispatch

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// ctcOp sums over every alignment of a sequence of labels with the frames, by
// the forward algorithm of Graves et al. (2006).
func ctcOp() op {
	return op{
		Schema: "ctc_loss.IntList(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, int blank=0, int reduction=1, bool zero_infinity=False)",
		Compose: func(c *call) *tensor {
			logs, targets := c.self().floats(), c.tensor("targets")
			if needRank("log_probs", logs.Type, 2, 3); logs.rank() == 2 {
				logs = logs.unsqueeze(1)
			}
			frames, lengths := c.lengths("input_lengths", logs.Dims[1], logs.Dims[0]), c.lengths("target_lengths", logs.Dims[1], ir.Count(targets.Dims))
			losses := alignments(logs, c.labels(targets, lengths, logs.Dims[2]), c.integers(frames, len(frames)), c.integers(lengths, len(lengths)))
			losses = losses.gt(-impossible/2).where(map[bool]float64{false: math.Inf(1)}[c.flag("zero_infinity")], losses)
			if c.reduction() == "mean" {
				losses = losses.div(c.integers(lengths, len(lengths)).do("clamp_min", 1))
			}
			return c.summarised(losses.reshape(losses.Dims[:c.self().rank()-2]), c.self().DType)
		},
	}
}

// impossible stands for the logarithm of 0, whose gradients would be NaNs.
const impossible = -1e30

// lengths returns one length, up to most, for each of n sequences.
func (c *call) lengths(name string, n, most int) (lengths []int64) {
	if t, isTensor := c.get(name).(*tensor); isTensor {
		lengths = fetch[int64](t)
	}
	for _, length := range c.ints(name) {
		lengths = append(lengths, int64(length))
	}
	if len(lengths) != n || n == 0 || slices.Min(lengths) < 0 || slices.Max(lengths) > int64(most) {
		fail("%s must be %d numbers from 0 to %d", name, n, most)
	}
	return lengths
}

// labels returns [sequence, state]: the targets, with a blank before, between and after them.
func (c *call) labels(targets *tensor, lengths []int64, classes int) *tensor {
	needRank("targets", targets.Type, 1, 2)
	longest := int(slices.Max(lengths))
	places, start := make([]int64, 0, len(lengths)*longest), int64(0)
	for _, length := range lengths {
		for i := range int64(longest) {
			places = append(places, start+i)
		}
		if targets.rank() == 2 {
			length = int64(targets.Dims[1])
		}
		start += length
	}
	rows := targets.cast(ir.Int64).do("take", c.integers(places, len(lengths), longest))
	isPadding := c.upTo(longest).tensor().ge(c.integers(lengths, len(lengths), 1))
	rows = isPadding.where(0, rows)
	c.checkRange("targets", rows, 0, classes)
	blanks := rows.full([]int{len(lengths), 2*longest + 1}, c.get("blank"))
	return blanks.do("slice_scatter", rows, 1, 1, nil, 2)
}

func alignments(logs, labels, frames, lengths *tensor) *tensor {
	shifted := func(x *tensor, by int, filling any) *tensor { return x.do("constant_pad_nd", []int{by, -by}, filling) }
	states := labels.rt.do("arange", labels.Dims[1])
	emitted := logs.do("gather", 2, labels.expand(append([]int{logs.Dims[0]}, labels.Dims...))).do("clamp_min", impossible)
	// Before the first frame, all paths stand at the first blank.
	paths, skips := states.eq(0).where(logs.zeros(labels.Dims), impossible), labels.ne(labels.do("roll", 2, 1))
	for t, frame := range emitted.all("unbind.int") {
		ways := stack(0, paths, shifted(paths, 1, impossible), skips.where(shifted(paths, min(2, labels.Dims[1]), impossible), impossible))
		paths = frames.unsqueeze(1).gt(t).where(ways.do("logsumexp", 0).add(frame), paths)
	}
	end := lengths.unsqueeze(1).mul(2)
	losses := states.eq(end).or(states.eq(end.sub(1))).where(paths, impossible).do("logsumexp", 1).neg()
	// PyTorch's gradient is that of the scores before a log-softmax, which adds each frame's probabilities.
	heard := logs.rt.do("arange", logs.Dims[0]).unsqueeze(1).lt(frames).where(logs.exp().do("sum.dim_IntList", 2), 0).do("sum.dim_IntList", 0)
	return losses.add(heard.sub(heard.detached()))
}

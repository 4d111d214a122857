package ops

// This file has the ops that look up rows of a table. An embedding is one gather, and its gradient adds
// rows into zeros. An embedding bag also reduces each run of indices to one row. It finds the bag of
// each index on the device, so no shape depends on the offsets.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func embeddingOps() []Op {
	const bagParams = "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, bool sparse=False, " +
		"Tensor? per_sample_weights=None, bool include_last_offset=False"
	return []Op{
		{
			Schema: "embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False)",
			Lower:  lowerEmbedding,
			Grads:  []Formula{{Of: "weight", Reads: []string{"indices"}, Fn: denseEmbeddingGrad, Sparse: sparseEmbeddingGrad}},
		},
		{
			Schema: "embedding_dense_backward(Tensor grad_output, Tensor indices, int num_weights, int padding_idx, " +
				"bool scale_grad_by_freq)",
			Compose: func(c *Call) Tensor {
				g, index, rows := c.Self(), indicesArgument(c, "indices"), c.Count("num_weights", 0)
				need.Rank("the gradient", g.Type, index.Rank()+1, index.Rank()+1)
				checkIndices(c, "indices", index, 0, rows)
				zeros := func(updates Tensor) Tensor { return updates.Zeros([]int{rows, updates.Dims[1]}) }
				return addToRows(c.Arguments, g, index, zeros)
			},
		},
		{
			Schema:  "embedding_bag(" + bagParams + ")",
			Several: func(c *Call) []Tensor { return embeddingBag(c, -1) },
		},
		{
			Schema:  "_embedding_bag(" + bagParams + ", int padding_idx=-1)",
			Aliases: "_embedding_bag_forward_only",
			Several: func(c *Call) []Tensor { return embeddingBag(c, c.Int("padding_idx")) },
		},
		{
			// Only in this overload does a negative padding_idx count from the end.
			Schema: "embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq, int mode, " +
				"bool sparse, Tensor? per_sample_weights, bool include_last_offset, int? padding_idx)",
			Several: func(c *Call) []Tensor {
				weight, padding := c.Self(), c.IntOr("padding_idx", -1)
				if c.Has("padding_idx") && padding < 0 && weight.Rank() > 0 {
					padding += weight.Dims[0]
				}
				return embeddingBag(c, padding)
			},
		},
	}
}

func denseEmbeddingGrad(g Tensor, s *Saved) Tensor {
	zeros := func(updates Tensor) Tensor { return s.ZerosToScatter(updates, "weight", 0) }
	return addToRows(s.Arguments, g, s.Tensor("indices"), zeros)
}

// addToRows is an embedding's gradient, for a call's padding_idx and scale_grad_by_freq. Zeros makes the table, like some updates.
func addToRows(options core.Arguments, g, index Tensor, zeros func(updates Tensor) Tensor) Tensor {
	index = index.Flatten()
	updates := g.WideFloat().Rows()
	table := zeros(updates)
	if options.Bool("scale_grad_by_freq") {
		counts := index.Zeros(table.Dims[:1]).IndexAdd(0, index, index.Full(index.Dims, 1))
		updates = updates.Div(counts.IndexSelect(0, index).Unsqueeze(1))
	}
	if padding := options.Int("padding_idx"); padding >= 0 {
		updates = index.Unsqueeze(1).Eq(padding).Where(0, updates)
	}
	return table.IndexAdd(0, index, updates).To(g.DType)
}

func sparseEmbeddingGrad(g Tensor, s *Saved) (indices, values Tensor) {
	if !s.Bool("sparse") || s.Bool("scale_grad_by_freq") || g.DType.IsComplex() || ir.Count(g.Dims) == 0 {
		return nil, nil
	}
	indices, values = s.Tensor("indices").Flatten(), g.Rows()
	if padding := s.Int("padding_idx"); padding >= 0 {
		values = indices.Unsqueeze(1).Eq(padding).Where(0, values)
	}
	return indices, values
}

// lowerEmbedding gathers along the indices' last dimension, from a table that is broadcast over their others.
func lowerEmbedding(c *Call) Tensor {
	weight, index := c.Lowered("weight"), loweredIndices(c, "indices")
	need.Rank("the weight", weight.Type, 2, 2)
	rows, width := weight.Dims[0], weight.Dims[1]
	checkIndices(c, "indices", c.Tensor("indices"), 0, rows)
	resultDims := append(slices.Clone(index.Dims), width)

	index = index.AtLeast1D()
	last := index.Rank() - 1
	index = index.BroadcastInDim(append(slices.Clone(index.Dims), width), shape.Range(0, last+1))
	return weight.Expand(shape.Resized(index.Dims, last, rows)).Gather(last, index).Reshape(resultDims)
}

// A bagging sends each of some rows to a bag. Those that are left out go to one more bag, which is then dropped.
type bagging struct {
	count int
	// of has each row's bag, from 0 to count.
	of Tensor
}

func (b bagging) sum(rows Tensor) Tensor {
	return rows.Zeros([]int{b.count + 1, rows.Dims[1]}).IndexAdd(0, b.of, rows).Narrow(0, 0, b.count)
}

// reduce combines each bag's rows, and an initial value, as scatter_reduce does.
func (b bagging) reduce(rows Tensor, initial any, reduce string) Tensor {
	bags := rows.Full(shape.Resized(rows.Dims, 0, b.count+1), initial)
	index := withTrailingDims(b.of, rows.Rank()).Expand(rows.Dims)
	return bags.ScatterReduce(0, index, rows, reduce).Narrow(0, 0, b.count)
}

// argMax gives, for each bag and column, the first of the positions whose row has the greatest element or a NaN.
func (b bagging) argMax(rows, positions Tensor) Tensor {
	x, none := rows.Detach(), rows.Dims[0]
	greatest := b.reduce(x, -greatestFloat[x.DType], "amax").Pad([]int{0, 0, 0, 1}, 0)
	wins := x.Eq(greatest.IndexSelect(0, b.of)).Or(x.IsNaN())
	return b.reduce(wins.Where(positions.Unsqueeze(1), none), none, "amin")
}

// embeddingBag returns each bag's result, each index's bag, each bag's size, and in the mode
// max the row that gave each element. It leaves out the indices that equal padding.
func embeddingBag(c *Call, padding int) []Tensor {
	weight, index, offsets := c.Self(), indicesArgument(c, "indices"), indicesArgument(c, "offsets")
	need.Rank("the weight", weight.Type, 2, 2)
	need.Rank("the offsets", offsets.Type, 1, 1)
	count := ir.Count(index.Dims)
	checkIndices(c, "indices", index, 0, weight.Dims[0])
	checkIndices(c, "offsets", offsets, 0, count+1)
	mode := c.Enum("mode", "sum", "mean", "max")

	bags := bagging{count: offsets.Dims[0]}
	if c.Bool("include_last_offset") {
		bags.count--
	}
	index = index.Flatten()
	positions := c.Arange(count).Stored()
	bagOfIndex := offsets.SearchSortedRight(positions).Sub(1)
	bags.of = index.Eq(padding).Where(bags.count, bagOfIndex)
	sizes := bags.reduce(bags.of.Full(bags.of.Dims, 1), 0, "sum")

	rows := weight.Call("embedding", index, padding, c.Bool("scale_grad_by_freq"), c.Bool("sparse")).WideFloat()
	if scales := c.Optional("per_sample_weights"); scales != nil {
		if mode != "sum" || ir.Count(scales.Dims) != count {
			fault.Fail("per_sample_weights needs the mode 0 (sum), and one number for each index")
		}
		rows = rows.Mul(scales.Flatten().Unsqueeze(1))
	}

	result, winners := bags.sum(rows), sizes
	switch {
	case mode == "mean":
		result = result.Div(sizes.ClampMin(1).Unsqueeze(1))
	case mode == "max" && count > 0:
		best := bags.argMax(rows, positions)
		filled := sizes.Unsqueeze(1).Gt(0)
		result = filled.Where(rows.Gather(0, best), 0)
		winners = filled.Where(index.Take(best), 0)
	}
	return []Tensor{result.To(weight.DType), bagOfIndex.To(index.DType), sizes.To(index.DType), winners.To(index.DType)}
}

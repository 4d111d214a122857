package ops

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func embeddingOps() []Op {
	const bag = "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, bool sparse=False, " +
		"Tensor? per_sample_weights=None, bool include_last_offset=False"
	return []Op{{
		Schema: "embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False)",
		Lower: func(c *Call) Tensor {
			table, index := c.Lowered("weight"), loweredIndices(c, "indices")
			need.Rank("the weight", table.Type, 2, 2)
			checkIndices(c, "indices", c.Tensor("indices"), 0, table.Dims[0])
			dims := append(slices.Clone(index.Dims), table.Dims[1])
			index = index.AtLeast1D()
			last := len(index.Dims) - 1
			places := index.BroadcastInDim(append(slices.Clone(index.Dims), table.Dims[1]), shape.Range(0, last+1))
			return table.Expand(shape.Resized(places.Dims, last, table.Dims[0])).Gather(last, places).Reshape(dims)
		},
		Grads: []Formula{wrt("weight", "indices", func(g Tensor, s *Saved) Tensor {
			return g.Call("embedding_dense_backward", s.Tensor("indices"), s.Type("weight").Dims[0], s.Get("padding_idx"), s.Get("scale_grad_by_freq"))
		})},
	}, {
		Schema: "embedding_dense_backward(Tensor grad_output, Tensor indices, int num_weights, int padding_idx, bool scale_grad_by_freq)",
		Compose: func(c *Call) Tensor {
			g, index, rows := c.Self(), indicesArgument(c, "indices"), c.Count("num_weights", 0)
			need.Rank("the gradient", g.Type, index.Rank()+1, index.Rank()+1)
			checkIndices(c, "indices", index, 0, rows)
			index, updates := index.Flatten(), g.WideFloat().Rows()
			if c.Bool("scale_grad_by_freq") {
				counts := index.Zeros([]int{rows}).IndexAdd(0, index, index.Full(index.Dims, 1))
				updates = updates.Div(counts.IndexSelect(0, index).Unsqueeze(1))
			}
			if c.Int("padding_idx") >= 0 {
				updates = index.Unsqueeze(1).Eq(c.Get("padding_idx")).Where(0, updates)
			}
			return updates.Zeros([]int{rows, updates.Dims[1]}).IndexAdd(0, index, updates).To(g.DType)
		},
	},
		{Schema: "embedding_bag" + bag + ")", Several: embeddingBag},
		{Schema: "_embedding_bag" + bag + ", int padding_idx=-1)", Aliases: "_embedding_bag_forward_only", Several: embeddingBag},
		variant(Op{Schema: "embedding_bag.padding_idx" + bag + ", int? padding_idx)", Several: embeddingBag}, "=False", "", "=0", "", "=None", ""),
	}
}

// embeddingBag returns each bag's result, each index's bag, each bag's size, and
// in the mode max the row that gave each element.
func embeddingBag(c *Call) []Tensor {
	table, index, offsets := c.Self(), indicesArgument(c, "indices"), indicesArgument(c, "offsets")
	need.Rank("the weight", table.Type, 2, 2)
	need.Rank("the offsets", offsets.Type, 1, 1)
	checkIndices(c, "indices", index, 0, table.Dims[0])
	checkIndices(c, "offsets", offsets, 0, ir.Count(index.Dims)+1)
	mode, bags, padding := c.Enum("mode", "sum", "mean", "max"), offsets.Dims[0], c.IntOr("padding_idx", -1)
	if c.Bool("include_last_offset") {
		bags--
	}
	if c.Op.Name == "embedding_bag.padding_idx" && c.Has("padding_idx") && padding < 0 {
		padding += table.Dims[0]
	}
	index = index.Flatten()
	positions := c.Arange(index.Dims[0]).Stored()
	bag := offsets.Call("searchsorted.Tensor", positions, core.Keywords{"right": true}).Sub(1)
	// What is left out goes to one more bag, which is then dropped.
	to := index.Eq(padding).Where(bags, bag)
	collected := func(x Tensor, start any, how string) Tensor {
		all := x.Full(shape.Resized(x.Dims, 0, bags+1), start)
		return all.ScatterReduce(0, to.Reshape(shape.Collapsed(x.Dims, shape.Range(1, x.Rank()))).Expand(x.Dims), x, how).Narrow(0, 0, bags)
	}
	sizes := collected(to.Full(to.Dims, 1), 0, "sum")
	rows := table.Call("embedding", index, padding, c.Bool("scale_grad_by_freq")).WideFloat()
	if weights := c.Optional("per_sample_weights"); weights != nil {
		if mode != "sum" || ir.Count(weights.Dims) != index.Dims[0] {
			fault.Fail("per_sample_weights needs the mode 0 (sum), and one number for each index")
		}
		rows = rows.Mul(weights.Flatten().Unsqueeze(1))
	}
	result, winners := rows.Zeros([]int{bags + 1, rows.Dims[1]}).IndexAdd(0, to, rows).Narrow(0, 0, bags), sizes
	switch {
	case mode == "mean":
		result = result.Div(sizes.ClampMin(1).Unsqueeze(1))
	case mode == "max" && index.Dims[0] > 0:
		seen := rows.Detach()
		best := seen.Eq(collected(seen, -greatestFloat[seen.DType], "amax").Pad([]int{0, 0, 0, 1}, 0).IndexSelect(0, to)).Or(seen.Ne(seen))
		first, filled := collected(best.Where(positions.Unsqueeze(1), index.Dims[0]), index.Dims[0], "amin"), sizes.Unsqueeze(1).Gt(0)
		result, winners = filled.Where(rows.Gather(0, first), 0), filled.Where(index.Take(first), 0)
	}
	return []Tensor{result.To(table.DType), bag.To(index.DType), sizes.To(index.DType), winners.To(index.DType)}
}

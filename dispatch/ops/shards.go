package ops

// This file has the ops with which a layer moves shards. Off a mesh they move nothing.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func shardOps() []Op {
	return []Op{
		{
			Schema: core.Private + "unsharded(Tensor self, int dim)",
			Compose: func(c *Call) Tensor {
				_, dim := layoutAndDim(c)
				return unsharded(c.Self(), dim)
			},
		},
		{Schema: core.Private + "repeat_heads(Tensor self, int heads, int copies)", Compose: repeatHeads},
	}
}

// placed returns x with a sharding, unless that is nil.
func placed(x Tensor, s *ir.Sharding) Tensor {
	if s == nil {
		return x
	}
	return x.Reshard(s)
}

func unsharded(x Tensor, dim int) Tensor {
	s := x.Sharding()
	for a := 0; s != nil && a < len(s.Of); a++ {
		if s.Of[a] == ir.Placement(dim) {
			s = s.With(a, ir.Replicated, false)
		}
	}
	return placed(x, s)
}

// repeatHeads gathers the heads first, since a shard may have only a part of one.
func repeatHeads(c *Call) Tensor {
	x, heads, copies := c.Self(), c.Count("heads", 1), c.Count("copies", 1)
	last := x.Rank() - 1
	if last < 0 || x.Dims[last]%heads != 0 {
		fault.Fail("the last dimension of %v does not make %d heads", x.Type, heads)
	}
	split := x.Sharding().Settled()
	for a := 0; split != nil && a < len(split.Of); a++ {
		if split.Of[a] == ir.Placement(last) {
			split = split.WithStripes(a, 0)
		}
	}
	x = unsharded(x, last).SplitDim(last, heads, 1, x.Dims[last]/heads)
	return placed(x.Expand(shape.Resized(x.Dims, last+1, copies)).MergeDims(last, last+3), split)
}

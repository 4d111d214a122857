package ops

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func attentionOps() []Op {
	const flash, operands = "_scaled_dot_product_flash_attention_for_cpu", "Tensor query, Tensor key, Tensor value, "
	const rest = "*, Tensor? attn_mask=None, float? scale=None)"
	return []Op{{
		Schema:    "scaled_dot_product_attention(" + operands + "Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False)",
		Recompute: true,
		Compose:   func(c *Call) Tensor { return attend(c, attentionScores(c), c.Bool("enable_gqa")) },
	}, {
		Schema: flash + "(" + operands + "float dropout_p=0.0, bool is_causal=False, " + rest, Recompute: true,
		Several: func(c *Call) []Tensor {
			scores := attentionScores(c)
			return []Tensor{attend(c, scores, true), scores.Detach().LogSumExp([]int{-1}, false).NanToNum(math.NaN(), math.Inf(1), 0)}
		},
	}, {
		Schema: flash + "_backward(Tensor grad_out, " + operands + "Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, " + rest,
		Several: func(c *Call) []Tensor {
			g, weights := c.Self().WideFloat(), attentionScores(c).Sub(c.Tensor("logsumexp").Unsqueeze(-1)).Exp()
			slopes := weights.Mul(g.MatMul(heads(c, "value", true).Transposed()).Sub(g.Mul(c.Tensor("out")).SumKeepDims(-1))).Mul(attentionScale(c))
			toHeads := func(name string, g Tensor) Tensor {
				return autograd.PullBack(c.Tensor(name).Detach(), g, func(x Tensor) Tensor { return repeatForGroups(c, name, x) })
			}
			return []Tensor{
				slopes.MatMul(heads(c, "key", true)).To(c.Self().DType),
				toHeads("key", slopes.Transposed().MatMul(heads(c, "query", false))), toHeads("value", weights.Transposed().MatMul(g)),
			}
		},
	}}
}

// heads returns the query, the key or the value in its Wide dtype, and if grouped, with as many heads as the query.
func heads(c *Call, name string, grouped bool) Tensor {
	x := c.Tensor(name)
	need.Rank("the "+name, x.Type, 2, ir.MaxRank)
	if need.SameDType(c.Tensor("query").Type, x.Type); grouped {
		return repeatForGroups(c, name, x)
	}
	return x.WideFloat()
}

func repeatForGroups(c *Call, name string, x Tensor) Tensor {
	q := c.Tensor("query")
	if q.Rank() < 3 || x.Rank() < 3 || q.Dims[q.Rank()-3] == x.Dims[x.Rank()-3] {
		return x.WideFloat()
	}
	many, few := q.Dims[q.Rank()-3], x.Dims[x.Rank()-3]
	if few == 0 || many%few != 0 {
		fault.Fail("the %d heads of the query do not make groups for the %d of the %s", many, few, name)
	}
	return x.WideFloat().Call("repeat_interleave.self_int", many/few, -3)
}

func attentionScale(c *Call) float64 {
	q := c.Tensor("query")
	return c.RealOr("scale", 1/math.Sqrt(float64(max(q.Dims[q.Rank()-1], 1))))
}

func attentionScores(c *Call) Tensor {
	scores := heads(c, "query", false).MatMul(heads(c, "key", c.Bool("enable_gqa") || !c.Has("enable_gqa")).Transposed()).Mul(attentionScale(c))
	if c.Bool("is_causal") {
		square := scores.Dims[scores.Rank()-2:]
		scores = c.Iota(square, 1).Le(c.Iota(square, 0)).Stored().Where(scores, math.Inf(-1))
	}
	switch mask := c.Optional("attn_mask"); {
	case mask == nil:
	case !shape.ExpandsTo(mask.Dims, scores.Dims):
		fault.Fail("the mask %v does not broadcast to the scores, %v", mask.Type, scores.Dims)
	case mask.DType == ir.Bool:
		scores = mask.Where(scores, math.Inf(-1))
	default:
		scores = scores.Add(mask.WideFloat()).To(scores.DType)
	}
	return scores
}

func attend(c *Call, scores Tensor, grouped bool) Tensor {
	weights := scores.SafeSoftmax(-1).Dropout(c.Get("dropout_p"), true)
	return weights.MatMul(heads(c, "value", grouped)).To(c.Self().DType)
}

package ops

// This file has scaled dot-product attention, as a composition in the Wide dtype. It saves only its
// arguments, and recomputes the scores during the backward pass. The flash ops are those that PyTorch
// chooses on a CPU. They compute the same, and always allow grouped queries.
//
// At a TPU's default precision, the first op keeps the scores and the weights of BFloat16 operands in that dtype.

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func attentionOps() []Op {
	return []Op{
		{
			Schema: "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, " +
				"float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False)",
			Autocast:  core.ToNarrow,
			Recompute: true,
			Compose: func(c *Call) Tensor {
				grouped := c.Bool("enable_gqa")
				if attendsIn16Bits(c) {
					return attendIn16Bits(c, grouped)
				}
				return attend(c, attentionScores(c, grouped), grouped)
			},
		},
		{
			// This is the first op as far as its softmax, with grouped queries. Its result is saved, not recomputed.
			Schema:   core.Private + "attention_weights(Tensor query, Tensor key, Tensor? attn_mask, bool is_causal, float? scale)",
			Autocast: core.ToNarrow,
			Compose: func(c *Call) Tensor {
				if attendsIn16Bits(c) {
					return scoresIn16Bits(c, true).SafeSoftmax(-1)
				}
				return attentionScores(c, true).SafeSoftmax(-1)
			},
		},
		{
			Schema: "_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, " +
				"float dropout_p=0.0, bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None)",
			Recompute: true,
			Several: func(c *Call) []Tensor {
				scores := attentionScores(c, true)
				output := attend(c, scores, true)
				logSumExp := scores.Detach().LogSumExp([]int{-1}, false)
				// A row that is all masked gets 0 in place of −Inf.
				return []Tensor{output, logSumExp.NanToNum(math.NaN(), math.Inf(1), 0)}
			},
		},
		{
			Schema: "_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, Tensor key, Tensor value, " +
				"Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, *, Tensor? attn_mask=None, float? scale=None)",
			Several: attentionBackward,
		},
	}
}

// attentionOperand returns the query, the key or the value in its Wide dtype. If grouped is set, the
// result has as many heads as the query.
func attentionOperand(c *Call, name string, grouped bool) Tensor {
	return groupedIf(grouped, c, name, checkedOperand(c, name).WideFloat())
}

func checkedOperand(c *Call, name string) Tensor {
	x := c.Tensor(name)
	need.Rank("the "+name, x.Type, 2, ir.MaxRank)
	need.SameDType(c.Tensor("query").Type, x.Type)
	return x
}

func groupedIf(grouped bool, c *Call, name string, x Tensor) Tensor {
	if grouped {
		return repeatForGroups(c, name, x)
	}
	return x
}

// repeatForGroups repeats each of x's heads for the query heads that share it.
func repeatForGroups(c *Call, name string, x Tensor) Tensor {
	query := c.Tensor("query")
	if query.Rank() < 3 || x.Rank() < 3 {
		return x
	}
	queryHeads, ownHeads := query.Dims[query.Rank()-3], x.Dims[x.Rank()-3]
	if queryHeads == ownHeads {
		return x
	}
	if ownHeads == 0 || queryHeads%ownHeads != 0 {
		fault.Fail("the %d heads of the query do not make groups for the %d of the %s", queryHeads, ownHeads, name)
	}
	return x.RepeatInterleave(queryHeads/ownHeads, -3)
}

func attentionScale(c *Call) float64 {
	query := c.Tensor("query")
	headSize := max(query.Dims[query.Rank()-1], 1)
	return c.RealOr("scale", 1/math.Sqrt(float64(headSize)))
}

// attentionScores returns the scaled products of queries and keys, with the masks applied.
func attentionScores(c *Call, grouped bool) Tensor {
	query, key := attentionOperand(c, "query", false), attentionOperand(c, "key", grouped)
	return maskScores(c, query.MatMul(key.Transposed()).Mul(attentionScale(c)))
}

func maskScores(c *Call, scores Tensor) Tensor {
	if c.Bool("is_causal") {
		matrix := scores.Dims[scores.Rank()-2:]
		visible := c.Iota(matrix, 1).Le(c.Iota(matrix, 0)).Stored()
		scores = visible.Where(scores, math.Inf(-1))
	}
	mask := c.Optional("attn_mask")
	if mask == nil {
		return scores
	}
	if !shape.ExpandsTo(mask.Dims, scores.Dims) {
		fault.Fail("the mask %v does not broadcast to the scores, %v", mask.Type, scores.Dims)
	}
	if mask.DType == ir.Bool {
		return mask.Where(scores, math.Inf(-1))
	}
	return scores.Add(mask.WideFloat()).To(scores.DType)
}

// attend weights the values by the softmax of the scores.
func attend(c *Call, scores Tensor, grouped bool) Tensor {
	weights := scores.SafeSoftmax(-1).Dropout(c.Get("dropout_p"), true)
	return weights.MatMul(attentionOperand(c, "value", grouped)).To(c.Self().DType)
}

func attendsIn16Bits(c *Call) bool {
	return c.Self().DType == ir.BFloat16 && c.Precision() == ir.Medium && ir.Count(c.Tensor("key").Dims) > 0
}

// attendIn16Bits writes nothing to HBM in Float32. The matrix unit would round the weights anyway, so only
// the rounding of the scores is new.
func attendIn16Bits(c *Call, grouped bool) Tensor {
	weights := scoresIn16Bits(c, grouped).SafeSoftmax(-1).Dropout(c.Get("dropout_p"), true)
	return weights.MatMul(groupedIf(grouped, c, "value", checkedOperand(c, "value")))
}

// scoresIn16Bits keeps their rounding small by taking each row's first score from that row,
// which changes no softmax. Some models' scores share a part that is far larger than their differences.
func scoresIn16Bits(c *Call, grouped bool) Tensor {
	query := checkedOperand(c, "query")
	key := groupedIf(grouped, c, "key", checkedOperand(c, "key"))
	products := wideMatMul(query, key.Transposed())
	first := query.Detach().Wide().Mul(key.Detach().Narrow(-2, 0, 1).Wide()).SumKeepDims(-1).NanToNum(0, 0, 0)
	return maskScores(c, products.Sub(first).Mul(attentionScale(c))).To(query.DType)
}

// attentionBackward returns the gradients of the query, the key and the value.
func attentionBackward(c *Call) []Tensor {
	g := c.Self().WideFloat()
	weights := attentionScores(c, true).Sub(c.Tensor("logsumexp").Unsqueeze(-1)).Exp()
	weightsGrad := g.MatMul(attentionOperand(c, "value", true).Transposed())
	// This is the gradient of softmax. Its sum of weights·weightsGrad along a row equals that of g·out.
	productsGrad := weights.Mul(weightsGrad.Sub(g.Mul(c.Tensor("out")).SumKeepDims(-1))).Mul(attentionScale(c))

	sumOverGroups := func(name string, grad Tensor) Tensor {
		return autograd.PullBack(c.Tensor(name).Detach(), grad, func(x Tensor) Tensor { return repeatForGroups(c, name, x.WideFloat()) })
	}
	queryGrad := productsGrad.MatMul(attentionOperand(c, "key", true)).To(c.Self().DType)
	keyGrad := sumOverGroups("key", productsGrad.Transposed().MatMul(attentionOperand(c, "query", false)))
	valueGrad := sumOverGroups("value", weights.Transposed().MatMul(g))
	return []Tensor{queryGrad, keyGrad, valueGrad}
}

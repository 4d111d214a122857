package ops

// This file has the private ops that pool over windows of one size, each of which is one primitive. The
// argument windows is the Attr of an ir.Pool, and size is the result's shape.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/internal/ir"
)

func windowOps() []Op {
	return []Op{
		{
			// This gives the Wide dtype.
			Schema: core.Private + "window_sum(Tensor self, int[] size, int[] windows)",
			Lower:  func(c *Call) Tensor { return lowerWindows(c, ir.PoolSum) },
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
				return windowSum(g, transposedPool(ir.PoolOf(s.Ints("windows"), s.Type("self").Dims, g.Dims)))
			})},
		},
		{
			Schema: core.Private + "window_max(Tensor self, int[] size, int[] windows)",
			Lower:  func(c *Call) Tensor { return lowerWindows(c, ir.PoolMax).To(c.Self().DType) },
			Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
				return g.Call(core.Private+"to_winners", s.Tensor("self").Detach(), s.Ints("windows"))
			})},
		},
		{
			// This adds each element of self to the place of its window's winner among the candidates.
			Schema: core.Private + "to_winners(Tensor self, Tensor candidates, int[] windows)",
			Lower:  lowerToWinners,
			Grads: []Formula{wrt("self", "candidates", func(g Tensor, s *Saved) Tensor {
				p := ir.PoolOf(s.Ints("windows"), g.Dims, s.Type("self").Dims)
				c := g.Context().NewCall(g.Device(), core.Arguments{})
				winners := flatPlanes(windowWinners(c.Read(s.Tensor("candidates")), p), p).To(positionDType(ir.Count(p.Input))).Stored()
				return flatPlanes(g, p).Gather(p.Leading(), winners).Reshape(p.Windows)
			})},
		},
	}
}

func windowSum(x Tensor, p *ir.Pool) Tensor {
	return x.Call(core.Private+"window_sum", p.Windows, p.Attr())
}

func windowMax(x Tensor, p *ir.Pool) Tensor {
	return x.Call(core.Private+"window_max", p.Windows, p.Attr())
}

func lowerWindows(c *Call, p ir.Prim) Tensor {
	x := c.Lowered("self")
	return c.Record(p, ir.Wide(dtype.Numeric(x.DType)), c.Ints("size"), c.Ints("windows"), x)
}

// windowWinners gives, for a lowered x, the position in its plane of each window's greatest element.
func windowWinners(x Tensor, p *ir.Pool) Tensor {
	return x.LoweredBy().Record(ir.PoolArgMax, ir.Int64, p.Windows, p.Attr(), x)
}

// flatPlanes makes one dimension of those that are pooled.
func flatPlanes(x Tensor, p *ir.Pool) Tensor { return x.MergeDims(p.Leading(), x.Rank()) }

// transposedPool returns the windows whose sums are the gradient of p's sums.
func transposedPool(p *ir.Pool) *ir.Pool {
	t := &ir.Pool{
		Input: p.Windows, Windows: p.Input,
		Size: p.Size, Stride: p.Spread, Dilation: p.Dilation, Padding: slices.Clone(p.Padding), Spread: p.Stride,
	}
	for d, padding := range p.Padding {
		t.Padding[d] = ir.Span(p.Size[d], p.Dilation[d]) - 1 - padding
	}
	return t
}

func lowerToWinners(c *Call) Tensor {
	x := c.Lowered("candidates")
	updates := c.Lowered("self").To(x.DType)
	p := ir.PoolOf(c.Ints("windows"), x.Dims, updates.Dims)
	if !p.Dilated() {
		return c.Record(ir.PoolScatter, ir.Wide(x.DType), x.Dims, p.Attr(), x, updates).To(x.DType)
	}
	// StableHLO's select_and_scatter has no dilation.
	zeros := flatPlanes(x.Constant(0), p)
	return scatter(zeros, ir.ScatterAdd, p.Leading(), flatPlanes(windowWinners(x, p), p), flatPlanes(updates, p)).Reshape(x.Dims)
}

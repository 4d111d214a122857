package ops

// This file is scatter_reduce, which combines the elements that go to one place by a sum, a product, a
// mean or an extreme. Without include_self, an element of self that receives any is first replaced by
// the reduction's identity.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

func scatterReduceOp() Op {
	return Op{
		Schema:  "scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, bool include_self=True)",
		InPlace: true,
		Lower:   lowerScatterReduce,
		Grads: []Formula{
			wrt("self", "self index src result", func(g Tensor, s *Saved) Tensor {
				selfGrad, _ := scatterReduceGrads(g, s)
				return selfGrad
			}),
			wrt("src", "self index src result", func(g Tensor, s *Saved) Tensor {
				_, srcGrad := scatterReduceGrads(g, s)
				return srcGrad
			}),
		},
	}
}

func scatterPrimitive(reduce string) ir.Prim {
	switch reduce {
	case "prod":
		return ir.ScatterMul
	case "amax":
		return ir.ScatterMax
	case "amin":
		return ir.ScatterMin
	}
	return ir.ScatterAdd
}

func scatterIdentity(p ir.Prim, d ir.DType) core.Number {
	if d.IsInt() {
		return core.Int(int(ir.Identity(p, ir.Int64)))
	}
	return core.Float(ir.Identity(p, ir.Float64).Float(ir.Float64))
}

func lowerScatterReduce(c *Call) Tensor {
	self, index, updates, dim := scatterOperands(c)
	need.SameDType(self.Type, updates.Type)
	reduce := c.Choice("reduce", "sum", "prod", "mean", "amax", "amin")
	p := scatterPrimitive(reduce)

	x := self.Wide()
	counts := c.Constant(1, ir.Int64, self.Dims)
	if !c.Bool("include_self") {
		x = scatter(x, ir.ScatterSet, dim, index, c.Literal(ir.Const, scatterIdentity(p, x.DType), x.DType, index.Dims))
		counts = scatter(counts, ir.ScatterSet, dim, index, index.Constant(0))
	}
	x = scatter(x, p, dim, index, updates.Wide())
	if reduce == "mean" {
		counts = scatter(counts, ir.ScatterAdd, dim, index, index.Constant(1)).To(x.DType)
		if x.DType.IsInt() {
			x = floorDivide(x, counts)
		} else {
			x = x.Div(counts)
		}
	}
	return x.To(self.DType).Reshape(c.Self().Dims)
}

func scatterReduceGrads(g Tensor, s *Saved) (selfGrad, srcGrad Tensor) {
	g = g.Wide()
	dim, index := s.Int("dim"), s.Tensor("index")
	self, src, result := s.Like(g, "self"), s.Like(g, "src"), s.Like(g, "result")
	// fillExcluded replaces the elements of t at which self has no part in the result.
	fillExcluded := func(t Tensor, value int) Tensor {
		if s.Bool("include_self") {
			return t
		}
		return t.ScatterValue(dim, index, value)
	}

	selfGrad, srcGrad = g, gatherToSource(g, s)
	switch s.Get("reduce") {
	case "mean":
		counts := fillExcluded(g.Full(g.Dims, 1), 0).ScatterAdd(dim, index, src.Full(src.Dims, 1))
		selfGrad = g.Div(counts)
		srcGrad = gatherToSource(selfGrad, s)
	case "prod":
		// A factor's derivative is the product of the others. That is zero if another is, and
		// otherwise the product of those that are not zero, divided by the factor.
		orOne := func(x Tensor) Tensor { return x.Eq(0).Where(1, x) }
		self = fillExcluded(self, 1)
		scaled := g.Mul(orOne(self).ScatterReduce(dim, index, orOne(src), "prod"))
		zeros := self.Eq(0).To(ir.Int64).ScatterAdd(dim, index, src.Eq(0).To(ir.Int64))
		selfGrad = zeros.Gt(self.Eq(0)).Where(0, scaled.Div(orOne(self)))
		srcGrad = gatherToSource(zeros, s).Gt(src.Eq(0)).Where(0, gatherToSource(scaled, s).Div(orOne(src)))
	case "amax", "amin":
		// The elements that equal the extreme share its cotangent evenly.
		selfWins := self.Eq(result).To(g.DType)
		srcWins := src.Eq(gatherToSource(result, s)).To(g.DType)
		share := g.Div(selfWins.ScatterAdd(dim, index, srcWins))
		selfGrad = share.Mul(selfWins)
		srcGrad = gatherToSource(share, s).Mul(srcWins)
	}
	return fillExcluded(selfGrad, 0), srcGrad
}

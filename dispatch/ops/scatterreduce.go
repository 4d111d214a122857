package ops

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

var scatterPrims = map[string]ir.Prim{"sum": ir.ScatterAdd, "mean": ir.ScatterAdd, "prod": ir.ScatterMul, "amax": ir.ScatterMax, "amin": ir.ScatterMin}

func lowerScatterReduce(c *Call) Tensor {
	self, dim, index, updates := scatterOperands(c)
	need.SameDType(self.Type, updates.Type)
	how := c.Choice("reduce", "sum", "prod", "mean", "amax", "amin")
	x, p, counts := self.Wide(), scatterPrims[how], c.Constant(1, ir.Int64, self.Dims)
	if !c.Bool("include_self") {
		identity := core.Float(ir.Identity(p, ir.Float64).Float(ir.Float64))
		if x.DType.IsInt() {
			identity = core.Int(int(ir.Identity(p, ir.Int64)))
		}
		x = scatter(x, ir.ScatterSet, dim, index, c.Literal(ir.Const, identity, x.DType, index.Dims))
		counts = scatter(counts, ir.ScatterSet, dim, index, index.Constant(0))
	}
	if x = scatter(x, p, dim, index, updates.Wide()); how == "mean" {
		if counts = scatter(counts, ir.ScatterAdd, dim, index, index.Constant(1)).To(x.DType); x.DType.IsInt() {
			x = floorDivide(x, counts)
		} else {
			x = x.Div(counts)
		}
	}
	return x.To(self.DType).Reshape(c.Self().Dims)
}

// scatterReduceGrads returns the gradients of self and of src.
func scatterReduceGrads(s *Saved, g Tensor) []Tensor {
	g = g.Wide()
	dim, index, self, src, result := s.Int("dim"), s.Tensor("index"), s.Like(g, "self"), s.Like(g, "src"), s.Like(g, "result")
	untouched := func(t Tensor, filling any) Tensor {
		if s.Bool("include_self") {
			return t
		}
		return t.ScatterValue(dim, index, filling)
	}
	toSelf, toSource := g, gatherToSource(s, g)
	switch s.Get("reduce") {
	case "mean":
		toSelf = g.Div(untouched(g.Full(g.Dims, 1), 0).ScatterAdd(dim, index, src.Full(src.Dims, 1)))
		toSource = gatherToSource(s, toSelf)
	case "prod": // the product of the others: of those that are not zero, unless one of them is
		factors := func(x Tensor) Tensor { return x.Eq(0).Where(1, x) }
		self = untouched(self, 1)
		product := g.Mul(factors(self).ScatterReduce(dim, index, factors(src), "prod"))
		zeros := self.Eq(0).To(ir.Int64).ScatterAdd(dim, index, src.Eq(0).To(ir.Int64))
		toSelf = zeros.Gt(self.Eq(0)).Where(0, product.Div(factors(self)))
		toSource = gatherToSource(s, zeros).Gt(src.Eq(0)).Where(0, gatherToSource(s, product).Div(factors(src)))
	case "amax", "amin":
		stays, wins := self.Eq(result).To(g.DType), src.Eq(gatherToSource(s, result)).To(g.DType)
		share := g.Div(stays.ScatterAdd(dim, index, wins))
		toSelf, toSource = share.Mul(stays), gatherToSource(s, share).Mul(wins)
	}
	return []Tensor{untouched(toSelf, 0), toSource}
}

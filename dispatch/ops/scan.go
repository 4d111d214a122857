package ops

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// selfAndDim returns self with at least one dimension, and the one to work along.
func selfAndDim(c *Call) (Tensor, int) {
	x := c.Lowered("self").AtLeast1D()
	return x, shape.WrapDim(c.IntOr("dim", -1), x.Type)
}

func scanAlong(x Tensor, p ir.Prim, dim int) Tensor {
	return x.Wide().AlongRows(dim, func(rows Tensor) Tensor { return rows.Unary(p) })
}

// sumOfRest gives each element the sum of itself and all that follow.
func sumOfRest(x Tensor, dim int) Tensor {
	return x.Flip(dim).CumSum(dim).Flip(dim)
}

func scanOps() []Op {
	running := func(name string, p ir.Prim, grad Formula) Op {
		return Op{
			Schema: name + "(Tensor self, int dim, *, ScalarType? dtype=None)", InPlace: true, Grads: []Formula{grad},
			Lower: func(c *Call) Tensor {
				x, dim := selfAndDim(c)
				d := c.DTypeOr(dtype.Summed(x.DType))
				return scanAlong(x.To(d), p, dim).To(d).Reshape(c.Self().Dims)
			},
		}
	}
	extreme := func(name string, p ir.Prim) Op {
		return Op{Schema: name + "(Tensor self, int dim)", Several: func(c *Call) []Tensor {
			x, dim := selfAndDim(c)
			leads := x.Wide().Eq(scanAlong(x, p, dim)).Or(x.IsNaN())
			places := c.Iota(x.Dims, dim)
			place := scanAlong(leads.Where(places, 0), ir.ScanMax, dim).Reshape(c.Self().Dims).Stored()
			return []Tensor{c.Self().Gather(dim, place), place}
		}}
	}
	return []Op{
		running("cumsum", ir.ScanSum, wrt("self", "", func(g Tensor, s *Saved) Tensor { return sumOfRest(g, s.Int("dim")) })),
		running("cumprod", ir.ScanProd, wrt("self", "self", runningProductGrad)),
		extreme("cummax", ir.ScanMax), extreme("cummin", ir.ScanMin),
		{
			Schema: "logcumsumexp(Tensor self, int dim)",
			Lower: func(c *Call) Tensor { // by doubling, since no one shift suits every partial sum
				x, dim := selfAndDim(c)
				need.Float(x.Type)
				y, places := x.Wide(), c.Arange(x.Dims[dim])
				for back := 1; back < x.Dims[dim]; back *= 2 {
					earlier := y.IndexSelect(dim, places.Sub(places.Integer(back)))
					y = c.Iota(x.Dims, dim).Lt(c.Integer(back, x.Dims)).Where(y, logAddExp(y, earlier))
				}
				return y.To(x.DType).Reshape(c.Self().Dims)
			},
			Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
				g = g.To(ir.Float64) // since large logarithms are subtracted
				x, dim := s.Like(g, "self"), s.Int("dim")
				y := x.LogCumSumExp(dim)
				part := func(g Tensor) Tensor {
					logs := g.Gt(0).Where(g.Gt(0).Where(g, 1).Log().Sub(y), -greatestFloat[g.DType])
					return logs.Flip(dim).LogCumSumExp(dim).Flip(dim).Add(x).Exp()
				}
				return x.Eq(math.Inf(-1)).Where(0, part(g).Sub(part(g.Neg())))
			})},
		},
		{Schema: "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)", Compose: func(c *Call) Tensor {
			_, dim := layoutAndDim(c)
			x, rounds := c.Self(), c.Count("n", 0)
			if before := c.Optional("prepend"); before != nil && rounds > 0 {
				x = core.Cat(dim, before, x)
			}
			if after := c.Optional("append"); after != nil && rounds > 0 {
				x = core.Cat(dim, x, after)
			}
			minus := "sub.Tensor"
			if x.DType == ir.Bool {
				minus = "logical_xor"
			}
			for range min(rounds, x.Dims[dim]) {
				x = x.Narrow(dim, 1, x.Dims[dim]-1).Call(minus, x.Narrow(dim, 0, x.Dims[dim]-1))
			}
			return x
		}},
	}
}

// runningProductGrad divides by each element that comes before the first zero. It
// puts a 1 in that zero's place for its own gradient, and those after it get none.
func runningProductGrad(g Tensor, s *Saved) Tensor {
	g = g.Wide()
	x, dim := s.Like(g, "self"), s.Int("dim")
	zero := x.Eq(0)
	zeros := zero.CumSum(dim)
	first, divisor := zero.And(zeros.Eq(1)), zero.Where(1, x)
	slope := func(x Tensor) Tensor { return sumOfRest(g.Mul(x.CumProd(dim)), dim) }
	second := zero.And(zeros.Eq(2))
	// That last product is 0, but its own gradient is not.
	late := slope(first.Or(second).Where(1, x)).Mul(first.Where(x, 0).SumKeepDims(dim))
	return first.Where(slope(first.Where(1, x)), second.Where(late, slope(x).Div(divisor)))
}

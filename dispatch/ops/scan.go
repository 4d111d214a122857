package ops

// This file has the cumulative ops, and diff. A scan primitive works along the last dimension, so an op
// moves its own dimension there and back. A tensor of no dimensions is scanned as a vector of one element.

import (
	"math"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func scanOps() []Op {
	return []Op{
		{
			Schema:  "cumsum(Tensor self, int dim, *, ScalarType? dtype=None)",
			InPlace: true,
			Lower:   lowerScan(ir.ScanSum),
			Grads:   []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor { return reverseCumSum(g, s.Int("dim")) })},
		},
		{
			Schema:  "cumprod(Tensor self, int dim, *, ScalarType? dtype=None)",
			InPlace: true,
			Lower:   lowerScan(ir.ScanProd),
			Grads:   []Formula{wrt("self", "self", cumProdGrad)},
		},
		{
			Schema:  "cummax(Tensor self, int dim)",
			Several: func(c *Call) []Tensor { return cumulativeExtreme(c, ir.ScanMax) },
		},
		{
			Schema:  "cummin(Tensor self, int dim)",
			Several: func(c *Call) []Tensor { return cumulativeExtreme(c, ir.ScanMin) },
		},
		{
			Schema: "logcumsumexp(Tensor self, int dim)",
			Lower:  lowerLogCumSumExp,
			Grads:  []Formula{wrt("self", "self", logCumSumExpGrad)},
		},
		{
			Schema:  "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)",
			Compose: differences,
		},
	}
}

// selfAndDim returns self lowered, with at least one dimension, and the dimension to work along.
func selfAndDim(c *Call) (Tensor, int) {
	x := c.Lowered("self").AtLeast1D()
	return x, shape.WrapDim(c.IntOr("dim", -1), x.Type)
}

// scanAlong records the scan p of a lowered x, in its Wide dtype.
func scanAlong(x Tensor, p ir.Prim, dim int) Tensor {
	return x.Wide().AlongRows(dim, func(rows Tensor) Tensor { return rows.Unary(p) })
}

func lowerScan(p ir.Prim) func(*Call) Tensor {
	return func(c *Call) Tensor {
		x, dim := selfAndDim(c)
		d := c.DTypeOr(dtype.Summed(x.DType))
		return scanAlong(x.To(d), p, dim).To(d).Reshape(c.Self().Dims)
	}
}

// reverseCumSum gives each element the sum of itself and all that follow.
func reverseCumSum(x Tensor, dim int) Tensor { return x.Flip(dim).CumSum(dim).Flip(dim) }

// cumProdGrad gives an element the sum of the later products, each times its cotangent, divided by the
// element. That fails at a zero, so for the first zero it puts a 1 in its place instead. The elements
// after that zero get no gradient.
func cumProdGrad(g Tensor, s *Saved) Tensor {
	g = g.Wide()
	x, dim := s.Like(g, "self"), s.Int("dim")
	laterProducts := func(x Tensor) Tensor { return reverseCumSum(g.Mul(x.CumProd(dim)), dim) }

	zero := x.Eq(0)
	zerosSoFar := zero.CumSum(dim)
	firstZero := zero.And(zerosSoFar.Eq(1))
	divisor := zero.Where(1, x)
	secondZero := zero.And(zerosSoFar.Eq(2))

	// The second zero's gradient is 0. It is written as a product with the first zero, since its own gradient is not 0.
	atSecondZero := laterProducts(firstZero.Or(secondZero).Where(1, x)).Mul(firstZero.Where(x, 0).SumKeepDims(dim))
	atFirstZero := laterProducts(firstZero.Where(1, x))
	elsewhere := laterProducts(x).Div(divisor)
	return firstZero.Where(atFirstZero, secondZero.Where(atSecondZero, elsewhere))
}

// cumulativeExtreme returns the extreme so far, and the last index that holds it. A NaN counts as an extreme.
func cumulativeExtreme(c *Call, p ir.Prim) []Tensor {
	x, dim := selfAndDim(c)
	isExtreme := x.Wide().Eq(scanAlong(x, p, dim)).Or(x.IsNaN())
	candidates := isExtreme.Where(c.Iota(x.Dims, dim), 0)
	indices := scanAlong(candidates, ir.ScanMax, dim).Reshape(c.Self().Dims).Stored()
	return []Tensor{c.Self().Gather(dim, indices), indices}
}

// lowerLogCumSumExp combines elements at distances that double. It cannot use the primitive for a
// cumulative sum, because no one shift keeps every partial sum of exponentials in range.
func lowerLogCumSumExp(c *Call) Tensor {
	x, dim := selfAndDim(c)
	need.Float(x.Type)
	y, indices := x.Wide(), c.Arange(x.Dims[dim])
	for distance := 1; distance < x.Dims[dim]; distance *= 2 {
		earlier := y.IndexSelect(dim, indices.Sub(indices.Integer(distance)))
		complete := c.Iota(x.Dims, dim).Lt(c.Integer(distance, x.Dims))
		y = complete.Where(y, logAddExp(y, earlier))
	}
	return y.To(x.DType).Reshape(c.Self().Dims)
}

// logCumSumExpGrad sums in logarithms, so it takes the positive and the negative cotangents apart.
// It works in Float64, since it subtracts large logarithms from each other.
func logCumSumExpGrad(g Tensor, s *Saved) Tensor {
	g = g.To(ir.Float64)
	x, dim := s.Like(g, "self"), s.Int("dim")
	y := x.LogCumSumExp(dim)
	fromPositive := func(g Tensor) Tensor {
		logs := g.Gt(0).Where(g.Gt(0).Where(g, 1).Log().Sub(y), -math.MaxFloat64)
		return logs.Flip(dim).LogCumSumExp(dim).Flip(dim).Add(x).Exp()
	}
	return x.Eq(math.Inf(-1)).Where(0, fromPositive(g).Sub(fromPositive(g.Neg())))
}

// differences subtracts each element from the next, n times over.
func differences(c *Call) Tensor {
	_, dim := layoutAndDim(c)
	x, n := c.Self(), c.Count("n", 0)
	if before := c.Optional("prepend"); before != nil && n > 0 {
		x = core.Cat(dim, before, x)
	}
	if after := c.Optional("append"); after != nil && n > 0 {
		x = core.Cat(dim, x, after)
	}
	for range min(n, x.Dims[dim]) {
		length := x.Dims[dim] - 1
		later, earlier := x.Narrow(dim, 1, length), x.Narrow(dim, 0, length)
		if x.DType == ir.Bool {
			x = later.Xor(earlier)
		} else {
			x = later.Sub(earlier)
		}
	}
	return x
}

// diffWithEnd subtracts each element of a vector from the next, and the last from end.
func diffWithEnd(x, end Tensor) Tensor { return x.Call("diff", 1, 0, nil, end) }

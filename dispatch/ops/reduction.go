package ops

// This file has sums, products, extremes, any and all. The overloads of a reduction share their code,
// because an argument that an overload lacks counts as not given: without dim it reduces every
// dimension, and without keepdim it drops them. Each accumulates in the Wide dtype.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func reductionOps() []Op {
	return slices.Concat(
		accumulationOps(),
		extremeOps("max", ir.ReduceMax),
		extremeOps("min", ir.ReduceMin),
		quantifierOps("any", anyTrue),
		quantifierOps("all", allTrue),
	)
}

func accumulationOps() []Op {
	sum := Op{
		Schema: "sum(Tensor self, *, ScalarType? dtype=None)",
		Lower:  lowerAccumulation(ir.ReduceSum),
		Grads:  []Formula{wrt("self", "", sumGrad)},
	}
	mean := Op{
		Schema: "mean(Tensor self, *, ScalarType? dtype=None)",
		Lower:  lowerMean,
		Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
			t := s.Type("self")
			count := countOver(t, s.ReducedDims(t))
			return sumGrad(g.Div(max(count, 1)), s)
		})},
	}
	prod := Op{
		Schema:   "prod(Tensor self, *, ScalarType? dtype=None)",
		Autocast: core.ToFloat32,
		Lower:    lowerAccumulation(ir.ReduceProd),
		Grads:    []Formula{wrt("self", "self", prodGrad)},
	}
	return []Op{
		sum,
		withSchema(sum, "sum.dim_IntList(Tensor self, int[]? dim, bool keepdim=False, *, ScalarType? dtype=None)"),
		mean,
		withSchema(mean, "mean.dim(Tensor self, int[]? dim, bool keepdim=False, *, ScalarType? dtype=None)"),
		prod,
		withSchema(prod, "prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None)"),
		{
			Schema: "nansum(Tensor self, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)",
			Compose: func(c *Call) Tensor {
				x := c.Self()
				return sumAs(x.MaskedFill(x.IsNaN(), 0), c.Ints("dim"), c.Bool("keepdim"), c.DTypeOr(dtype.Summed(x.DType)))
			},
		},
		{
			Schema: "sum_to_size(Tensor self, int[] size)",
			Shares: true,
			Compose: func(c *Call) Tensor {
				x, size := c.Self(), c.Ints("size")
				if !shape.ExpandsTo(size, x.Dims) {
					fault.Fail("%v does not broadcast to %v", size, x.Type)
				}
				if len(size) == 0 {
					return x.SumAll()
				}
				return x.SumTo(size)
			},
		},
		{
			Schema: "aminmax(Tensor self, *, int? dim=None, bool keepdim=False)",
			Several: func(c *Call) []Tensor {
				x, keepDims := c.Self(), c.Bool("keepdim")
				dims := c.ReducedDims(x.Type)
				return []Tensor{x.Amin(dims, keepDims), x.Amax(dims, keepDims)}
			},
		},
		{Schema: "count_nonzero(Tensor self, int? dim=None)", Compose: countNonzero},
		{Schema: "count_nonzero.dim_IntList(Tensor self, int[] dim)", Compose: countNonzero},
		{
			Schema:   "trace(Tensor self)",
			Autocast: core.ToFloat32,
			Compose: func(c *Call) Tensor {
				need.Rank("self", c.Self().Type, 2, 2)
				return c.Self().Diagonal(0, 0, 1).SumAll()
			},
		},
	}
}

// sumAs sums x over dims, as dtype d.
func sumAs(x Tensor, dims []int, keepDims bool, d ir.DType) Tensor {
	return x.Call("sum.dim_IntList", dims, keepDims, core.Keywords{"dtype": d})
}

func countNonzero(c *Call) Tensor {
	x := c.Self()
	return x.Ne(0).Sum(c.ReducedDims(x.Type)...)
}

// countOver returns how many elements a reduction over dims combines into each result.
func countOver(t ir.Type, dims []int) int { return ir.Count(ir.Pick(t.Dims, dims)) }

// dropReduced takes the dimensions that were reduced out of t, unless the call keeps them.
func dropReduced(c *Call, t Tensor, dims []int) Tensor {
	if c.Bool("keepdim") {
		return t
	}
	return t.Reshape(ir.Pick(t.Dims, ir.Others(t.Rank(), dims)))
}

// restoreReduced gives a reduction's result, or its cotangent, the reduced dimensions back with size 1.
func restoreReduced(s *Saved, t Tensor) Tensor {
	self := s.Type("self")
	return t.Reshape(shape.Collapsed(self.Dims, s.ReducedDims(self)))
}

// lowerAccumulation is the lowering of a sum or a product.
func lowerAccumulation(p ir.Prim) func(*Call) Tensor {
	return func(c *Call) Tensor {
		x := c.Lowered("self")
		d := c.DTypeOr(dtype.Summed(x.DType))
		return x.To(d).Reduce(p, c.ReducedDims(x.Type), c.Bool("keepdim")).To(d)
	}
}

func lowerMean(c *Call) Tensor {
	x := c.Lowered("self")
	d, dims := c.DTypeOr(x.DType), c.ReducedDims(x.Type)
	if !d.IsComplex() {
		need.Float(ir.Type{DType: d, Dims: x.Dims})
	}
	sum := x.To(d).Reduce(ir.ReduceSum, dims, c.Bool("keepdim"))
	return sum.Div(sum.Integer(countOver(x.Type, dims))).To(d)
}

func sumGrad(g Tensor, s *Saved) Tensor { return restoreReduced(s, g).Expand(s.Type("self").Dims) }

// prodGrad multiplies what comes before each element by what comes after it. Dividing the product by
// the element would fail at a zero.
func prodGrad(g Tensor, s *Saved) Tensor {
	self := s.Type("self")
	x := s.Like(g.Wide(), "self")
	dim := 0
	if s.Has("dim") && len(self.Dims) > 0 {
		dim = s.ReducedDims(self)[0]
	} else {
		x = x.Flatten()
	}
	g = restoreReduced(s, g)
	before := exclusiveCumProd(x, dim)
	after := exclusiveCumProd(x.Flip(dim), dim).Flip(dim)
	return g.Mul(before.Mul(after).Reshape(self.Dims))
}

// exclusiveCumProd gives each element the product of those that come before it along dim.
func exclusiveCumProd(x Tensor, dim int) Tensor {
	ones := x.Full(shape.Resized(x.Dims, dim, 1), 1)
	return core.Cat(dim, ones, x).Narrow(dim, 0, x.Dims[dim]).CumProd(dim)
}

// quantifierOps are the overloads of any or all.
func quantifierOps(name string, quantify func(truth Tensor, dims []int, keepDims bool) Tensor) []Op {
	lower := func(c *Call) Tensor {
		x := c.Lowered("self")
		dims := c.ReducedDims(x.Type)
		if emptyList(c.Get("dim")) { // Unlike other reductions, these take no dimensions to mean none.
			dims = nil
		}
		result := quantify(x.To(ir.Bool), dims, c.Bool("keepdim"))
		if x.DType == ir.Uint8 {
			return result.To(ir.Uint8)
		}
		return result
	}
	return []Op{
		{Schema: name + "(Tensor self)", Lower: lower},
		{Schema: name + ".dim(Tensor self, int dim, bool keepdim=False)", Lower: lower},
		{Schema: name + ".dims(Tensor self, int[]? dim=None, bool keepdim=False)", Lower: lower},
	}
}

func anyTrue(truth Tensor, dims []int, keepDims bool) Tensor {
	return truth.Reduce(ir.ReduceMax, dims, keepDims).Gt(0)
}

func allTrue(truth Tensor, dims []int, keepDims bool) Tensor {
	return anyTrue(truth.Not(), dims, keepDims).Not()
}

// extremeOps are max, amax, argmax and max.dim, or the same four of min. Equal extremes share the
// gradient, except in the overload that says which of them it took.
func extremeOps(name string, p ir.Prim) []Op {
	lower := func(c *Call) Tensor {
		x, dims := extremeCandidates(c)
		return x.Reduce(p, dims, c.Bool("keepdim")).To(x.DType)
	}
	return []Op{
		{
			Schema: name + "(Tensor self)",
			Lower:  lower,
			Grads:  []Formula{sharedAmong(func(x, extreme Tensor) Tensor { return x.Eq(extreme).Or(x.IsNaN()) })},
		},
		{
			Schema: "a" + name + "(Tensor self, int[] dim=[], bool keepdim=False)",
			Lower:  lower,
			Grads:  []Formula{sharedAmong(func(x, extreme Tensor) Tensor { return x.Eq(extreme) })},
		},
		{
			Schema: "arg" + name + "(Tensor self, int? dim=None, bool keepdim=False)",
			Lower: func(c *Call) Tensor {
				x, dims := extremeCandidates(c)
				return firstExtremeIndex(p, x, dims, c.Bool("keepdim"))
			},
		},
		{
			Schema:  name + ".dim(Tensor self, int dim, bool keepdim=False)",
			Several: func(c *Call) []Tensor { return valuesAndIndices(c, c.Self().Call("arg"+name, c.Int("dim"), true)) },
		},
	}
}

// sharedAmong is the formula that divides the cotangent evenly among the elements that were chosen.
func sharedAmong(isChosen func(x, extreme Tensor) Tensor) Formula {
	return wrt("self", "self result", func(g Tensor, s *Saved) Tensor {
		x := s.Tensor("self")
		chosen := isChosen(x, restoreReduced(s, s.Tensor("result")))
		return restoreReduced(s, g).Div(chosen.SumKeepDims(s.ReducedDims(x.Type)...)).Mul(chosen)
	})
}

// extremeCandidates returns self lowered, and the dimensions to choose along. Those must not be empty.
func extremeCandidates(c *Call) (Tensor, []int) {
	x := c.Lowered("self")
	dims := c.ReducedDims(x.Type)
	if countOver(x.Type, dims) == 0 {
		fault.Fail("%v has no elements to choose from", x.Type)
	}
	return x, dims
}

// valuesAndIndices returns self's elements at one index along dim, and that index.
func valuesAndIndices(c *Call, index Tensor) []Tensor {
	dims := c.ReducedDims(c.Self().Type)
	values := c.Self().Gather(c.Int("dim"), index)
	return []Tensor{dropReduced(c, values, dims), dropReduced(c, index, dims)}
}

// flatPositions numbers the elements of a shape along dims, in row-major order.
func flatPositions(c *Call, sizes, dims []int) Tensor {
	if len(dims) == 0 {
		return c.Constant(0, ir.Int64, sizes)
	}
	flat := c.Iota(sizes, dims[0])
	for _, d := range dims[1:] {
		flat = flat.Mul(flat.Integer(sizes[d])).Add(c.Iota(sizes, d))
	}
	return flat
}

// firstExtremeIndex finds the first element that equals the reduction p over dims. A NaN counts as an extreme.
func firstExtremeIndex(p ir.Prim, x Tensor, dims []int, keepDims bool) Tensor {
	c := x.LoweredBy()
	x = x.Wide()
	found := x.Eq(x.Reduce(p, dims, true)).Or(x.IsNaN())
	positions := flatPositions(c, x.Dims, dims)
	count := countOver(x.Type, dims)
	if len(dims) > 1 {
		positions = asPositions(positions, count)
	}
	nowhere := c.Literal(ir.Const, core.Int(int(ir.Identity(ir.ReduceMin, positionDType(count)))), ir.Int64, x.Dims)
	return found.Where(positions, nowhere).Reduce(ir.ReduceMin, dims, keepDims)
}

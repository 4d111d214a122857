package ops

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func reductionOps() []Op {
	sumGrad := []Formula{wrt("self", "", spread)}
	meanGrad := []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
		in := s.Type("self")
		return spread(g.Div(max(ir.Count(ir.Pick(in.Dims, s.ReducedDims(in))), 1)), s)
	})}
	const whole, some = "(Tensor self, *, ScalarType? dtype=None)", "(Tensor self, int[]? dim, bool keepdim=False, *, ScalarType? dtype=None)"
	prod := Op{Schema: "prod" + whole, Lower: accumulated(ir.ReduceProd), Grads: []Formula{wrt("self", "self", productGrad)}}
	return slices.Concat([]Op{
		{Schema: "sum" + whole, Lower: accumulated(ir.ReduceSum), Grads: sumGrad},
		{Schema: "sum.dim_IntList" + some, Lower: accumulated(ir.ReduceSum), Grads: sumGrad},
		{Schema: "mean" + whole, Lower: lowerMean, Grads: meanGrad},
		{Schema: "mean.dim" + some, Lower: lowerMean, Grads: meanGrad},
		prod, variant(prod, "(Tensor self,", ".dim_int(Tensor self, int dim, bool keepdim=False,"),
		{Schema: "nansum(Tensor self, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)", Compose: func(c *Call) Tensor {
			x := c.Self()
			return x.MaskedFill(x.Ne(x), 0).Call("sum.dim_IntList", c.PassedTo("sum.dim_IntList"))
		}},
		{Schema: "sum_to_size(Tensor self, int[] size)", Shares: true, Compose: func(c *Call) Tensor {
			if !shape.ExpandsTo(c.Ints("size"), c.Self().Dims) {
				fault.Fail("%v does not broadcast to %v", c.Ints("size"), c.Self().Type)
			}
			if len(c.Ints("size")) == 0 {
				return c.Self().SumAll()
			}
			return c.Self().SumTo(c.Ints("size"))
		}},
		{Schema: "aminmax(Tensor self, *, int? dim=None, bool keepdim=False)", Several: func(c *Call) []Tensor {
			x, dims := c.Self(), c.ReducedDims(c.Self().Type)
			return []Tensor{x.Amin(dims, c.Bool("keepdim")), x.Amax(dims, c.Bool("keepdim"))}
		}},
		{Schema: "count_nonzero(Tensor self, int? dim=None)", Compose: countNonzero},
		{Schema: "count_nonzero.dim_IntList(Tensor self, int[] dim)", Compose: countNonzero},
		{Schema: "trace(Tensor self)", Compose: func(c *Call) Tensor {
			need.Rank("self", c.Self().Type, 2, 2)
			return c.Self().Diagonal(0, 0, 1).SumAll()
		}},
	}, extremeOps("max", ir.ReduceMax), extremeOps("min", ir.ReduceMin), quantifier("any", true), quantifier("all", false))
}

func countNonzero(c *Call) Tensor {
	return c.Self().Ne(0).Sum(c.ReducedDims(c.Self().Type)...)
}

// dropReduced takes the dimensions that were reduced out of t, unless the op keeps them.
func dropReduced(a *core.Arguments, t Tensor, dims []int) Tensor {
	if a.Bool("keepdim") {
		return t
	}
	return t.Reshape(ir.Pick(t.Dims, ir.Others(t.Rank(), dims)))
}

// unreduced gives a reduction's result back its dimensions, with size 1.
func unreduced(s *Saved, t Tensor) Tensor {
	in := s.Type("self")
	return t.Reshape(shape.Collapsed(in.Dims, s.ReducedDims(in)))
}

func spread(g Tensor, s *Saved) Tensor { return unreduced(s, g).Expand(s.Type("self").Dims) }

func accumulated(p ir.Prim) func(*Call) Tensor {
	return func(c *Call) Tensor {
		x := c.Lowered("self")
		d := c.DTypeOr(dtype.Summed(x.DType))
		return x.To(d).Reduce(p, c.ReducedDims(x.Type), c.Bool("keepdim")).To(d)
	}
}

// productGrad multiplies what comes before each element by what comes after, since
// dividing the product by it would fail at a zero.
func productGrad(g Tensor, s *Saved) Tensor {
	in := s.Type("self")
	x, dim := s.Like(g.Wide(), "self"), 0
	if s.Has("dim") && len(in.Dims) > 0 {
		dim = s.ReducedDims(in)[0]
	} else {
		x = x.Flatten()
	}
	before := func(x Tensor) Tensor {
		return core.Cat(dim, x.Full(shape.Resized(x.Dims, dim, 1), 1), x).Narrow(dim, 0, x.Dims[dim]).CumProd(dim)
	}
	return unreduced(s, g).Mul(before(x).Mul(before(x.Flip(dim)).Flip(dim)).Reshape(in.Dims))
}

func lowerMean(c *Call) Tensor {
	x := c.Lowered("self")
	d, dims := c.DTypeOr(x.DType), c.ReducedDims(x.Type)
	if !dtype.Differentiable(d) {
		need.Float(ir.Type{DType: d, Dims: x.Dims})
	}
	sum := x.To(d).Reduce(ir.ReduceSum, dims, c.Bool("keepdim"))
	return sum.Div(sum.Integer(ir.Count(ir.Pick(x.Dims, dims)))).To(d)
}

// quantifier is any or all, which looks for an element whose truth is sought.
func quantifier(name string, sought bool) []Op {
	o := Op{Schema: name + "(Tensor self)", Lower: func(c *Call) Tensor {
		x := c.Lowered("self")
		dims, matches := c.ReducedDims(x.Type), x.To(ir.Bool)
		if emptyList(c.Get("dim")) {
			dims = nil
		}
		if !sought {
			matches = matches.Not()
		}
		found := matches.Reduce(ir.ReduceMax, dims, c.Bool("keepdim")).Gt(0)
		if !sought {
			found = found.Not()
		}
		if x.DType == ir.Uint8 {
			return found.To(ir.Uint8)
		}
		return found
	}}
	return []Op{
		o, variant(o, "(Tensor self", ".dim(Tensor self, int dim, bool keepdim=False"),
		variant(o, "(Tensor self", ".dims(Tensor self, int[]? dim=None, bool keepdim=False"),
	}
}

// extremeCandidates returns self and the dimensions in which to look for an extreme.
func extremeCandidates(c *Call) (Tensor, []int) {
	x := c.Lowered("self")
	dims := c.ReducedDims(x.Type)
	if ir.Count(ir.Pick(x.Dims, dims)) == 0 {
		fault.Fail("%v has no elements to choose from", x.Type)
	}
	return x, dims
}

// extremeOps are those of max or of min. Equal extremes share the gradient, unless
// the op says which it took.
func extremeOps(name string, p ir.Prim) []Op {
	lower := func(c *Call) Tensor {
		x, dims := extremeCandidates(c)
		return x.Reduce(p, dims, c.Bool("keepdim")).To(x.DType)
	}
	shared := []Formula{wrt("self", "self result", func(g Tensor, s *Saved) Tensor {
		x, best := s.Tensor("self"), unreduced(s, s.Tensor("result"))
		chosen := x.Eq(best)
		if s.Op.Name == name {
			chosen = chosen.Or(x.Ne(x))
		}
		return unreduced(s, g).Div(chosen.SumKeepDims(s.ReducedDims(x.Type)...)).Mul(chosen)
	})}
	return []Op{
		{Schema: name + "(Tensor self)", Lower: lower, Grads: shared},
		{Schema: "a" + name + "(Tensor self, int[] dim=[], bool keepdim=False)", Lower: lower, Grads: shared},
		{Schema: "arg" + name + "(Tensor self, int? dim=None, bool keepdim=False)", Lower: func(c *Call) Tensor {
			x, dims := extremeCandidates(c)
			return firstPlace(p, x, dims, c.Bool("keepdim"))
		}},
		{Schema: name + ".dim(Tensor self, int dim, bool keepdim=False)", Several: func(c *Call) []Tensor {
			return valuesAndIndices(c, c.Self().Call("arg"+name, c.Int("dim"), true))
		}},
	}
}

// valuesAndIndices returns self's elements at one place along dim, and that place.
func valuesAndIndices(c *Call, place Tensor) []Tensor {
	dims := c.ReducedDims(c.Self().Type)
	return []Tensor{dropReduced(&c.Arguments, c.Self().Gather(c.Int("dim"), place), dims), dropReduced(&c.Arguments, place, dims)}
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

// firstPlace finds the first extreme. A NaN counts as one.
func firstPlace(p ir.Prim, x Tensor, dims []int, keep bool) Tensor {
	x = x.Wide()
	found := x.Eq(x.Reduce(p, dims, true)).Or(x.IsNaN())
	nowhere := x.LoweredBy().Literal(ir.Const, core.Int(math.MaxInt64), ir.Int64, x.Dims)
	return found.Where(flatPositions(x.LoweredBy(), x.Dims, dims), nowhere).Reduce(ir.ReduceMin, dims, keep)
}

package ops

// This file has the ops that draw random numbers. The generator is counter-based: each draw takes a
// new key, and hashes that with each element's position. So the numbers depend on the seed and on how
// many draws came before, and not on the mode, on fusion or on sharding.

import (
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func randomOps() []Op { return slices.Concat(distributionOps(), dropoutOps()) }

func distributionOps() []Op {
	const generator = "*, Generator? generator=None)"
	return []Op{
		{Schema: "rand(int[] size, " + newKeywords, Lower: drawnBy(drawUniform)},
		{Schema: "rand_like(Tensor self, " + likeKeywords, Lower: drawnBy(drawUniform)},
		{Schema: "randn(int[] size, " + newKeywords, Lower: drawnBy(drawNormal)},
		{Schema: "randn_like(Tensor self, " + likeKeywords, Lower: drawnBy(drawNormal)},
		{
			Schema:  "uniform(Tensor self, float from=0, float to=1, " + generator,
			InPlace: true,
			Lower: drawnBy(func(c *Call, t ir.Type) Tensor {
				u := drawUniform(c, t)
				from, to := c.Real("from"), c.Real("to")
				if !(from <= to) {
					fault.Fail("from, %v, is above to, %v", from, to)
				}
				return u.Mul(u.Scalar(to - from)).Add(u.Scalar(from))
			}),
		},
		{Schema: "normal_(Tensor self, float mean=0, float std=1, " + generator, Lower: lowerNormal},
		{Schema: "normal.Tensor_float(Tensor mean, float std=1, " + generator, Lower: lowerNormal},
		{Schema: "normal.Tensor_Tensor(Tensor mean, Tensor std, " + generator, Lower: lowerNormal},
		{
			Schema: "normal.float_float(float mean, float std, int[] size, *, Generator? generator=None, " + placement + ")",
			Lower:  lowerNormal,
		},
		{Schema: "bernoulli(Tensor self, " + generator, Lower: bernoulliOf("self")},
		{Schema: "bernoulli.p(Tensor self, float p, " + generator, Lower: bernoulliOf("p")},
		{Schema: "bernoulli_.float(Tensor self, float p=0.5, " + generator, Lower: bernoulliOf("p")},
		{Schema: "bernoulli_.Tensor(Tensor self, Tensor p, " + generator, Lower: bernoulliOf("p")},
		{
			Schema:  "exponential(Tensor self, float lambd=1, " + generator,
			InPlace: true,
			Lower: drawnBy(func(c *Call, t ir.Type) Tensor {
				need.Float(t)
				if rate := c.Real("lambd"); !(rate > 0) {
					fault.Fail("lambd must be positive, not %v", rate)
				}
				x := drawExponential(c, t)
				return x.Div(x.Argument("lambd"))
			}),
		},
		{Schema: "randint(int high, int[] size, " + longKeywords, Lower: lowerRandomIntegers},
		{Schema: "randint.low(int low, int high, int[] size, " + longKeywords, Lower: lowerRandomIntegers},
		{Schema: "randint_like(Tensor self, int high, " + likeKeywords, Lower: lowerRandomIntegers},
		{
			Schema: "randperm(int n, " + longKeywords,
			Lower: func(c *Call) Tensor {
				n := c.Count("n", 0)
				return sortOrder(drawBits(c, []int{n}), 0, n, false).To(c.DTypeOr(ir.Int64))
			},
		},
		{Schema: "multinomial(Tensor self, int num_samples, bool replacement=False, " + generator, Compose: drawMultinomial},
	}
}

// drawnBy lowers an op that draws a tensor of the type that its arguments ask for.
func drawnBy(draw func(c *Call, t ir.Type) Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor {
		t := typeToMake(c, ir.Float32)
		return draw(c, t).To(t.DType)
	}
}

// drawBits gives each element 64 random bits.
func drawBits(c *Call, dims []int) Tensor {
	return c.RandomBits(flatPositions(c, dims, shape.Range(0, len(dims))))
}

var significantBits = map[ir.DType]int{ir.BFloat16: 8, ir.Float16: 11, ir.Float32: 24, ir.Float64: 53}

// drawUniform draws from the multiples of a power of two in [0, 1) that t's dtype
// holds exactly, and gives them as its Wide dtype.
func drawUniform(c *Call, t ir.Type) Tensor {
	if t.DType.IsComplex() {
		part := ir.Type{DType: t.DType.Part(), Dims: t.Dims}
		return core.Complex(drawUniform(c, part), drawUniform(c, part))
	}
	bits, ok := significantBits[t.DType]
	if !ok {
		fault.Fail("it needs a floating-point dtype, not %v", t.DType)
	}
	// The bits are a signed integer, so scaling by 2^−64 gives a number from −0.5 to 0.5.
	spacing := math.Ldexp(1, -bits)
	centred := drawBits(c, t.Dims).To(ir.Float64).Mul(0x1p-64 / spacing).Floor().Mul(spacing)
	return centred.Add(0.5).Minimum(1 - spacing).To(ir.Wide(t.DType))
}

// drawFineUniform is drawUniform with the resolution of t's Wide dtype, or of Float32 if t is of integers.
func drawFineUniform(c *Call, t ir.Type) Tensor {
	return drawUniform(c, ir.Type{DType: ir.Wide(dtype.Floating(t.DType.Part())), Dims: t.Dims})
}

// drawNormal uses the Box–Muller transform.
func drawNormal(c *Call, t ir.Type) Tensor {
	if !dtype.Differentiable(t.DType) {
		fault.Fail("it needs a floating-point dtype, not %v", t.DType)
	}
	u := drawFineUniform(c, t)
	v := drawFineUniform(c, t)
	logarithm := u.OneMinus().Log()
	angle := v.Mul(2 * math.Pi)
	if t.DType.IsComplex() {
		return core.Polar(logarithm.Neg().Sqrt(), angle)
	}
	return logarithm.Mul(-2).Sqrt().Mul(angle.Cos())
}

func drawExponential(c *Call, t ir.Type) Tensor {
	return drawFineUniform(c, t).Maximum(0x1p-64).Log().Neg()
}

func lowerNormal(c *Call) Tensor {
	t := typeToMake(c, ir.Float32)
	if !c.IsNumber("mean") || !c.IsNumber("std") {
		t = c.CommonType("mean", "std")
	}
	if !c.IsNumber("std") {
		std := c.Lowered("std")
		c.Require(std.Ge(0), "std holds a negative number or a NaN")
	} else if std := c.Real("std"); !(std >= 0) {
		fault.Fail("std must not be negative, and is %v", std)
	}
	z := drawNormal(c, t)
	return timesArgument(z, "std").Add(z.Argument("mean")).To(t.DType)
}

// probabilityArgument returns a number that must be from 0 to 1.
func probabilityArgument(c *Call, name string) float64 {
	p := c.Real(name)
	if !(p >= 0 && p <= 1) {
		fault.Fail("the probability must be from 0 to 1, not %v", p)
	}
	return p
}

// bernoulliOf lowers a draw of ones, with the probability in the argument of some name.
func bernoulliOf(name string) func(*Call) Tensor {
	return drawnBy(func(c *Call, t ir.Type) Tensor {
		u := drawFineUniform(c, t)
		if p, isTensor := c.Get(name).(Tensor); isTensor {
			need.Expands(name, p.Type, t.Dims)
			checkProbabilities(c, name, p)
		} else {
			probabilityArgument(c, name)
		}
		return u.Lt(u.Argument(name))
	})
}

func lowerRandomIntegers(c *Call) Tensor {
	t := typeToMake(c, ir.Int64)
	low, high := c.IntOr("low", 0), c.Int("high")
	if high <= low || high-low < 0 {
		fault.Fail("there must be from 1 to 2^63 − 1 integers from %d up to %d", low, high)
	}
	bits := drawBits(c, t.Dims)
	x := bits.Binary(ir.And, bits.Integer(math.MaxInt64))
	return x.Fmod(x.Integer(high - low)).Add(x.Integer(low)).To(t.DType)
}

func drawMultinomial(c *Call) Tensor {
	weights := c.Self().Detach().WideFloat()
	count, replaces := c.Count("num_samples", 1), c.Bool("replacement")
	need.Rank("self", weights.Type, 1, 2)
	last := weights.Rank() - 1
	classes := weights.Dims[last]
	if classes == 0 || !replaces && count > classes {
		fault.Fail("%v does not have %d classes to draw", c.Self().Type, count)
	}
	checkWeights(c, weights)

	// Without replacement, it takes the first to arrive of Poisson processes whose rates are the weights.
	if !replaces {
		return indicesOfGreatest(weights.Div(drawExponential(c, weights.Type).Stored()), count)
	}
	// With replacement, it inverts the cumulative distribution.
	cumulative := weights.To(ir.Float64).CumSum(last)
	u := drawFineUniform(c, ir.Type{DType: ir.Float64, Dims: shape.Resized(weights.Dims, last, count)}).Stored()
	total := cumulative.Narrow(last, -1, 1)
	return cumulative.SearchSortedRight(u.Mul(total)).ClampMax(classes - 1)
}

func indicesOfGreatest(x Tensor, count int) Tensor { return x.CallAll("topk", count)[1] }

// checkWeights checks that each row of weights is a distribution, but for its scale.
func checkWeights(c *Call, weights Tensor) {
	last := weights.Rank() - 1
	rows := c.Read(weights).Reshape([]int{ir.Count(weights.Dims[:last]), weights.Dims[last]})
	least := rows.Reduce(ir.ReduceMin, []int{1}, false)
	greatest := rows.Reduce(ir.ReduceMax, []int{1}, false)
	row := c.Arange(rows.Dims[0])
	problem := row.Constant(-1)

	// Of a row's problems, the last in this list is reported.
	problems := []string{"are all zero", "include an infinity", "include a negative number", "include a NaN"}
	conditions := []Tensor{greatest.Eq(0), greatest.Eq(math.Inf(1)), least.Lt(0), greatest.IsNaN()}
	for i, found := range conditions {
		problem = found.Where(i, problem)
	}
	// A check reports one integer, so that holds both the row and its problem.
	c.Expect(problem.Lt(0).Not(), row.Mul(len(problems)).Add(problem), func(witness int64) string {
		badRow, text := int(witness)/len(problems), problems[int(witness)%len(problems)]
		if last == 0 {
			return "it cannot sample from weights that " + text
		}
		return fmt.Sprintf("it cannot sample from row %d, whose weights %s", badRow, text)
	})
}

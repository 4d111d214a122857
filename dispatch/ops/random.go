package ops

// This file has the ops that draw from distributions. They start from the uniform numbers of randombits.go.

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
				return drawPermutation(c, c.Count("n", 0)).To(c.DTypeOr(ir.Int64))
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
	x := drawBelow(c, t.Dims, high-low)
	if low < math.MinInt32 || high-1 > math.MaxInt32 {
		x = x.To(ir.Int64)
	}
	return x.Add(x.Integer(low)).To(t.DType)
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

	// Scaling by a power of two is exact, and keeps sums and quotients from overflowing or vanishing.
	greatest := c.Read(weights).Reduce(ir.ReduceMax, []int{last}, true)
	weights = weights.Mul(greatest.Ge(1).Where(greatest.Constant(0x1p-32), 0x1p32).Stored())

	if replaces && count > 1 {
		return invertDistribution(c, weights, count)
	}
	// It takes the first to arrive of Poisson processes whose rates are the weights.
	speeds := weights.Div(drawExponential(c, weights.Type).Stored())
	if count == 1 {
		return speeds.Call("argmax", last, true)
	}
	return indicesOfGreatest(speeds, count)
}

// invertDistribution draws with replacement, by looking uniform numbers up in each row's cumulative weights.
func invertDistribution(c *Call, weights Tensor, count int) Tensor {
	last, w := weights.Rank()-1, c.Read(weights)
	// XLA rounds each partial sum in an order of its own. The running maximum keeps them
	// sorted, and leaves a weight of zero no interval.
	sums := w.Gt(0).Where(scanAlong(w, ir.ScanSum, last), 0)
	cumulative := scanAlong(sums, ir.ScanMax, last).Stored()
	u := drawFineUniform(c, ir.Type{DType: weights.DType, Dims: shape.Resized(weights.Dims, last, count)}).Stored()
	total := cumulative.Narrow(last, -1, 1)
	return cumulative.SearchSortedRight(u.Mul(total)).ClampMax(weights.Dims[last] - 1)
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

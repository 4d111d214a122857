package ops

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

var significantBits = map[ir.DType]int{ir.BFloat16: 8, ir.Float16: 11, ir.Float32: 24, ir.Float64: 53}

// randomBits gives each element 64 random bits. They depend on the seed, the number of
// earlier draws and the element's position, and so not on the mode.
func randomBits(c *Call, dims []int) Tensor {
	return c.RandomBits(flatPositions(c, dims, shape.Range(0, len(dims))))
}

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
	unit := math.Ldexp(1, -bits)
	x := randomBits(c, t.Dims).To(ir.Float64).Mul(0x1p-64 / unit).Floor().Mul(unit).Add(0.5)
	return x.Minimum(1 - unit).To(ir.Wide(t.DType))
}

// drawFineUniform is uniform with the resolution of t's Wide dtype, and of Float32 for an integer's.
func drawFineUniform(c *Call, t ir.Type) Tensor {
	return drawUniform(c, ir.Type{DType: ir.Wide(dtype.Floating(t.DType.Part())), Dims: t.Dims})
}

// drawNormal is by Box and Muller's method.
func drawNormal(c *Call, t ir.Type) Tensor {
	if !dtype.Differentiable(t.DType) {
		fault.Fail("it needs a floating-point dtype, not %v", t.DType)
	}
	u, v := drawFineUniform(c, t), drawFineUniform(c, t)
	logarithm, angle := u.Constant(1).Sub(u).Log(), v.Mul(2*math.Pi)
	if t.DType.IsComplex() {
		return core.Polar(logarithm.Neg().Sqrt(), angle)
	}
	return logarithm.Mul(-2).Sqrt().Mul(angle.Cos())
}

func drawExponential(c *Call, t ir.Type) Tensor {
	u := drawFineUniform(c, t)
	return u.Maximum(0x1p-64).Log().Neg()
}

func probability(c *Call, name string) float64 {
	p := c.RealOr(name, 0.5)
	if !(p >= 0 && p <= 1) {
		fault.Fail("the probability must be from 0 to 1, not %v", p)
	}
	return p
}

func randomOps() []Op {
	drawn := func(f func(c *Call, t ir.Type) Tensor) func(*Call) Tensor {
		return func(c *Call) Tensor {
			t := typeToMake(c, ir.Float32)
			return f(c, t).To(t.DType)
		}
	}
	const generator, long = "*, Generator? generator=None)", "*, ScalarType? dtype=long, Layout? layout=None, Device? device=None, bool? pin_memory=None)"
	uniform := Op{Schema: "uniform(Tensor self, float from=0, float to=1, " + generator, InPlace: true, Lower: drawn(func(c *Call, t ir.Type) Tensor {
		u, from, to := drawUniform(c, t), c.Real("from"), c.Real("to")
		if !(from <= to) {
			fault.Fail("from, %v, is above to, %v", from, to)
		}
		return u.Mul(u.Scalar(to - from)).Add(u.Scalar(from))
	})}
	normal := func(c *Call) Tensor {
		t := typeToMake(c, ir.Float32)
		if !c.IsNumber("mean") || !c.IsNumber("std") {
			t = c.CommonType("mean", "std")
		}
		if c.IsNumber("std") && !(c.Real("std") >= 0) {
			fault.Fail("std must not be negative, and is %v", c.Real("std"))
		}
		if std, isTensor := c.Get("std").(Tensor); isTensor {
			x := c.Read(std)
			c.Require(x.Constant(0).Le(x), "std holds a negative number or a NaN")
		}
		z := drawNormal(c, t)
		return timesArgument(z, "std").Add(z.Argument("mean")).To(t.DType)
	}
	chance := drawn(func(c *Call, t ir.Type) Tensor {
		u, name := drawFineUniform(c, t), "p"
		switch p := c.Get("p").(type) {
		case nil:
			name = "self"
		case core.Number:
			probability(c, name)
		case Tensor:
			need.Expands("p", p.Type, t.Dims)
		}
		if p, isTensor := c.Get(name).(Tensor); isTensor {
			checkProbabilities(c, name, p)
		}
		return u.Lt(u.Argument(name))
	})
	return slices.Concat(makers("rand", "", drawn(drawUniform))[:2], makers("randn", "", drawn(drawNormal))[:2], dropoutOps(), []Op{
		uniform,
		{Schema: "normal_(Tensor self, float mean=0, float std=1, " + generator, Lower: normal},
		{Schema: "normal.Tensor_float(Tensor mean, float std=1, " + generator, Lower: normal},
		{Schema: "normal.Tensor_Tensor(Tensor mean, Tensor std, " + generator, Lower: normal},
		{Schema: "normal.float_float(float mean, float std, int[] size, *, Generator? generator=None, " + placement + ")", Lower: normal},
		{Schema: "bernoulli(Tensor self, " + generator, Lower: chance},
		{Schema: "bernoulli.p(Tensor self, float p, " + generator, Lower: chance},
		{Schema: "bernoulli_.float(Tensor self, float p=0.5, " + generator, Lower: chance},
		{Schema: "bernoulli_.Tensor(Tensor self, Tensor p, " + generator, Lower: chance},
		{Schema: "exponential(Tensor self, float lambd=1, " + generator, InPlace: true, Lower: drawn(func(c *Call, t ir.Type) Tensor {
			if need.Float(t); !(c.Real("lambd") > 0) {
				fault.Fail("lambd must be positive, not %v", c.Real("lambd"))
			}
			x := drawExponential(c, t)
			return x.Div(x.Argument("lambd"))
		})},
		{Schema: "randint(int high, int[] size, " + long, Lower: lowerRandomIntegers},
		{Schema: "randint.low(int low, int high, int[] size, " + long, Lower: lowerRandomIntegers},
		{Schema: "randint_like(Tensor self, int high, *, " + placement + ", " + memoryFormat + ")", Lower: lowerRandomIntegers},
		{Schema: "randperm(int n, " + long, Lower: func(c *Call) Tensor {
			n := c.Count("n", 0)
			return sortOrder(randomBits(c, []int{n}), 0, n, false).To(c.DTypeOr(ir.Int64))
		}},
		{Schema: "multinomial(Tensor self, int num_samples, bool replacement=False, " + generator, Compose: multinomial},
	})
}

func lowerRandomIntegers(c *Call) Tensor {
	t, low, high := typeToMake(c, ir.Int64), c.IntOr("low", 0), c.Int("high")
	if high <= low || high-low < 0 {
		fault.Fail("there must be from 1 to 2^63 − 1 integers from %d up to %d", low, high)
	}
	x := randomBits(c, t.Dims)
	return x.Binary(ir.And, x.Integer(math.MaxInt64)).Fmod(x.Integer(high - low)).Add(x.Integer(low)).To(t.DType)
}

func multinomial(c *Call) Tensor {
	weights, count := c.Self().Detach().WideFloat(), c.Count("num_samples", 1)
	need.Rank("self", weights.Type, 1, 2)
	last := weights.Rank() - 1
	if weights.Dims[last] == 0 || !c.Bool("replacement") && count > weights.Dims[last] {
		fault.Fail("%v does not have %d classes to draw", c.Self().Type, count)
	}
	checkWeights(c, weights)
	if !c.Bool("replacement") { // the first to arrive, of Poisson processes at those rates
		return weights.Div(drawExponential(c, weights.Type).Stored()).CallAll("topk", count)[1]
	}
	ends := weights.To(ir.Float64).CumSum(last)
	at := drawFineUniform(c, ir.Type{DType: ir.Float64, Dims: shape.Resized(ends.Dims, last, count)}).Stored().Mul(ends.Narrow(last, -1, 1))
	return ends.Call("searchsorted.Tensor", at, core.Keywords{"right": true}).ClampMax(weights.Dims[last] - 1)
}

// checkWeights checks that each row of weights is a distribution, but for its scale.
func checkWeights(c *Call, weights Tensor) {
	problems := []string{"are all zero", "include an infinity", "include a negative number", "include a NaN"}
	rows := c.Read(weights).Reshape([]int{ir.Count(weights.Dims[:weights.Rank()-1]), weights.Dims[weights.Rank()-1]})
	least, greatest := rows.Reduce(ir.ReduceMin, []int{1}, false), rows.Reduce(ir.ReduceMax, []int{1}, false)
	row := c.Arange(least.Dims[0])
	problem := row.Constant(-1)
	for i, found := range []Tensor{greatest.Not(), greatest.Eq(math.Inf(1)), least.Lt(0), greatest.IsNaN()} {
		problem = found.Where(row.Constant(float64(i)), problem)
	}
	isVector := weights.Rank() == 1
	c.Expect(problem.Lt(0).Not(), row.Mul(float64(len(problems))).Add(problem), func(verdict int64) string {
		row, problem := int(verdict)/len(problems), problems[int(verdict)%len(problems)]
		if isVector {
			return "it cannot sample from weights that " + problem
		}
		return fmt.Sprintf("it cannot sample from row %d, whose weights %s", row, problem)
	})
}

func dropoutOps() []Op {
	// thinned zeroes elements, or whole channels, and scales the rest to keep the mean.
	thinned := func(c *Call, channels bool) []Tensor {
		x, p := c.Self(), probability(c, "p")
		dims := x.Dims
		if channels {
			need.Rank("the input", x.Type, 2, ir.MaxRank)
			dims = shape.Collapsed(dims, shape.Range(2, x.Rank()))
		}
		u := drawFineUniform(c, ir.Type{DType: dtype.OnlyFloat(x.DType), Dims: dims})
		kept, scale := u.Scalar(p).Le(u).Stored(), 1/(1-p)
		if p == 1 {
			scale = 0
		}
		return []Tensor{x.Call("native_dropout_backward", kept, scale), kept}
	}
	dropout := func(name string, channels bool) []Op {
		pure := Op{Schema: name + "(Tensor input, float p, bool train)", Shares: true, Compose: func(c *Call) Tensor {
			if probability(c, "p") == 0 || !c.Bool("train") {
				return c.Self()
			}
			return thinned(c, channels)[0]
		}}
		return []Op{pure, {Schema: name + "_(Tensor self, float p, bool train)", Shares: true, Compose: func(c *Call) Tensor {
			if x := pure.Compose(c); x != c.Self() {
				c.Self().Assign(x)
			}
			return c.Self()
		}}}
	}
	return slices.Concat(dropout("dropout", false), dropout("feature_dropout", true), []Op{{
		Schema: "native_dropout(Tensor input, float p, bool? train)",
		Several: func(c *Call) []Tensor {
			if core.Or(c, "train", true) {
				return thinned(c, false)
			}
			return []Tensor{c.Self(), c.Constant(1, ir.Bool, c.Self().Dims).Stored()}
		},
	}, {
		Schema: "native_dropout_backward(Tensor grad_output, Tensor mask, float scale)",
		Compose: func(c *Call) Tensor {
			return c.Self().Wide().Mul(c.Tensor("mask")).Mul(c.Real("scale")).To(dtype.Floating(c.Self().DType))
		},
	}})
}

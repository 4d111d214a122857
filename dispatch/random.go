package dispatch

import (
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Seed restarts the random numbers. A session starts as if seeded with 0.
func Seed(seed uint64) { SetRandom(RandomState{Seed: seed}) }

var significantBits = map[ir.DType]int{ir.BFloat16: 8, ir.Float16: 11, ir.Float32: 24, ir.Float64: 53}

// bits gives each element 64 random bits. They depend on the seed, the number of
// earlier draws and the element's position, and so not on the mode.
func (c *call) bits(dims []int) value {
	if c.rt.blocks != nil {
		fail("a kernel's body cannot draw random numbers, since every step would get the same; make them an input")
	}
	counter := c.positions(dims, span(0, len(dims)))
	key := c.rt.draw(c.rt.region)
	keys := counter.integer(int(key))
	c.rt.tracer.drew(key)
	return keys.binary(ir.RandomBits, counter)
}

// uniform draws from the multiples of a power of two in [0, 1) that t's dtype
// holds exactly, and gives them as its Wide dtype.
func (c *call) uniform(t ir.Type) value {
	if t.DType.IsComplex() {
		part := ir.Type{DType: t.DType.Part(), Dims: t.Dims}
		return pair(c.uniform(part), c.uniform(part))
	}
	bits, ok := significantBits[t.DType]
	if !ok {
		fail("it needs a floating-point dtype, not %v", t.DType)
	}
	unit := math.Ldexp(1, -bits)
	x := c.bits(t.Dims).to(ir.Float64).times(0x1p-64 / unit).floor().times(unit).plus(0.5)
	return x.min(x.like(1 - unit)).to(ir.Wide(t.DType))
}

// fine is uniform with the resolution of t's Wide dtype, and of Float32 for an integer's.
func (c *call) fine(t ir.Type) value {
	return c.uniform(ir.Type{DType: ir.Wide(floating(t.DType.Part())), Dims: t.Dims})
}

// normal is by Box and Muller's method.
func (c *call) normal(t ir.Type) value {
	if !differentiable(t.DType) {
		fail("it needs a floating-point dtype, not %v", t.DType)
	}
	u, v := c.fine(t), c.fine(t)
	logarithm, angle := u.like(1).sub(u).log(), v.times(2*math.Pi)
	if t.DType.IsComplex() {
		return polar(logarithm.neg().sqrt(), angle)
	}
	return logarithm.times(-2).sqrt().mul(angle.unary(ir.Cos))
}

func (c *call) exponential(t ir.Type) value {
	u := c.fine(t)
	return u.max(u.like(0x1p-64)).log().neg()
}

func (c *call) probability(name string) float64 {
	p := c.realOr(name, 0.5)
	if !(p >= 0 && p <= 1) {
		fail("the probability must be from 0 to 1, not %v", p)
	}
	return p
}

func randomOps() []op {
	drawn := func(f func(c *call, t ir.Type) value) func(*call) value {
		return func(c *call) value {
			t := c.made(ir.Float32)
			return f(c, t).to(t.DType)
		}
	}
	const generator, long = "*, Generator? generator=None)", "*, ScalarType? dtype=long, Layout? layout=None, Device? device=None, bool? pin_memory=None)"
	uniform := op{Schema: "uniform(Tensor self, float from=0, float to=1, " + generator, InPlace: true, Lower: drawn(func(c *call, t ir.Type) value {
		u, from, to := c.uniform(t), c.real("from"), c.real("to")
		if !(from <= to) {
			fail("from, %v, is above to, %v", from, to)
		}
		return u.mul(u.scalar(to - from)).add(u.scalar(from))
	})}
	normal := func(c *call) value {
		t := c.made(ir.Float32)
		if !c.isNumber("mean") || !c.isNumber("std") {
			t = c.common("mean", "std")
		}
		if c.isNumber("std") && !(c.real("std") >= 0) {
			fail("std must not be negative, and is %v", c.real("std"))
		}
		if std, isTensor := c.get("std").(*tensor); isTensor {
			x := c.read(std)
			c.require(x.like(0).le(x), "std holds a negative number or a NaN")
		}
		z := c.normal(t)
		return z.always("std").add(z.arg("mean")).to(t.DType)
	}
	chance := drawn(func(c *call, t ir.Type) value {
		u, name := c.fine(t), "p"
		switch p := c.get("p").(type) {
		case nil:
			name = "self"
		case number:
			c.probability(name)
		case *tensor:
			needExpands("p", p.Type, t.Dims)
		}
		if p, isTensor := c.get(name).(*tensor); isTensor {
			c.checkProbabilities(name, p)
		}
		return u.lt(u.arg(name))
	})
	return slices.Concat(makers("rand", "", drawn((*call).uniform))[:2], makers("randn", "", drawn((*call).normal))[:2], dropoutOps(), []op{
		uniform,
		{Schema: "normal_(Tensor self, float mean=0, float std=1, " + generator, Lower: normal},
		{Schema: "normal.Tensor_float(Tensor mean, float std=1, " + generator, Lower: normal},
		{Schema: "normal.Tensor_Tensor(Tensor mean, Tensor std, " + generator, Lower: normal},
		{Schema: "normal.float_float(float mean, float std, int[] size, *, Generator? generator=None, " + placement + ")", Lower: normal},
		{Schema: "bernoulli(Tensor self, " + generator, Lower: chance},
		{Schema: "bernoulli.p(Tensor self, float p, " + generator, Lower: chance},
		{Schema: "bernoulli_.float(Tensor self, float p=0.5, " + generator, Lower: chance},
		{Schema: "bernoulli_.Tensor(Tensor self, Tensor p, " + generator, Lower: chance},
		{Schema: "exponential(Tensor self, float lambd=1, " + generator, InPlace: true, Lower: drawn(func(c *call, t ir.Type) value {
			if needFloat(t); !(c.real("lambd") > 0) {
				fail("lambd must be positive, not %v", c.real("lambd"))
			}
			x := c.exponential(t)
			return x.div(x.arg("lambd"))
		})},
		{Schema: "randint(int high, int[] size, " + long, Lower: lowerRandomIntegers},
		{Schema: "randint.low(int low, int high, int[] size, " + long, Lower: lowerRandomIntegers},
		{Schema: "randint_like(Tensor self, int high, *, " + placement + ", " + memoryFormat + ")", Lower: lowerRandomIntegers},
		{Schema: "randperm(int n, " + long, Lower: func(c *call) value {
			n := c.count("n", 0)
			return c.bits([]int{n}).order(0, n, false).to(c.dtype(ir.Int64))
		}},
		{Schema: "multinomial(Tensor self, int num_samples, bool replacement=False, " + generator, Compose: multinomial},
	})
}

func lowerRandomIntegers(c *call) value {
	t, low, high := c.made(ir.Int64), c.intOr("low", 0), c.integer("high")
	if high <= low || high-low < 0 {
		fail("there must be from 1 to 2^63 − 1 integers from %d up to %d", low, high)
	}
	x := c.bits(t.Dims)
	return x.binary(ir.And, x.integer(math.MaxInt64)).binary(ir.Rem, x.integer(high-low)).add(x.integer(low)).to(t.DType)
}

func multinomial(c *call) *tensor {
	weights, count := c.self().detached().floats(), c.count("num_samples", 1)
	needRank("self", weights.Type, 1, 2)
	last := weights.rank() - 1
	if weights.Dims[last] == 0 || !c.flag("replacement") && count > weights.Dims[last] {
		fail("%v does not have %d classes to draw", c.self().Type, count)
	}
	c.checkWeights(weights)
	if !c.flag("replacement") { // the first to arrive, of Poisson processes at those rates
		return weights.div(c.exponential(weights.Type).tensor()).all("topk", count)[1]
	}
	ends := weights.cast(ir.Float64).do("cumsum", last)
	at := c.fine(ir.Type{DType: ir.Float64, Dims: resized(ends.Dims, last, count)}).tensor().mul(ends.narrow(last, -1, 1))
	return ends.do("searchsorted.Tensor", at, Keywords{"right": true}).do("clamp_max", weights.Dims[last]-1)
}

// checkWeights checks that each row of weights is a distribution, but for its scale.
func (c *call) checkWeights(weights *tensor) {
	problems := []string{"are all zero", "include an infinity", "include a negative number", "include a NaN"}
	rows := c.read(weights).reshape([]int{ir.Count(weights.Dims[:weights.rank()-1]), weights.Dims[weights.rank()-1]})
	least, greatest := rows.reduce(ir.ReduceMin, []int{1}, false), rows.reduce(ir.ReduceMax, []int{1}, false)
	row := c.upTo(least.Dims[0])
	problem := row.like(-1)
	for i, found := range []value{greatest.not(), greatest.eq(greatest.like(math.Inf(1))), least.negative(), greatest.isNaN()} {
		problem = found.choose(row.like(float64(i)), problem)
	}
	isVector := weights.rank() == 1
	c.expect(problem.negative().not(), row.times(float64(len(problems))).add(problem), func(verdict int64) string {
		row, problem := int(verdict)/len(problems), problems[int(verdict)%len(problems)]
		if isVector {
			return "it cannot sample from weights that " + problem
		}
		return fmt.Sprintf("it cannot sample from row %d, whose weights %s", row, problem)
	})
}

func dropoutOps() []op {
	// thinned zeroes elements, or whole channels, and scales the rest to keep the mean.
	thinned := func(c *call, channels bool) []*tensor {
		x, p := c.self(), c.probability("p")
		dims := x.Dims
		if channels {
			needRank("the input", x.Type, 2, ir.MaxRank)
			dims = collapsed(dims, span(2, x.rank()))
		}
		u := c.fine(ir.Type{DType: onlyFloat(x.DType), Dims: dims})
		kept, scale := u.scalar(p).le(u).tensor(), 1/(1-p)
		if p == 1 {
			scale = 0
		}
		return []*tensor{x.do("native_dropout_backward", kept, scale), kept}
	}
	dropout := func(name string, channels bool) []op {
		pure := op{Schema: name + "(Tensor input, float p, bool train)", Shares: true, Compose: func(c *call) *tensor {
			if c.probability("p") == 0 || !c.flag("train") {
				return c.self()
			}
			return thinned(c, channels)[0]
		}}
		return []op{pure, {Schema: name + "_(Tensor self, float p, bool train)", Shares: true, Compose: func(c *call) *tensor {
			if x := pure.Compose(c); x != c.self() {
				c.self().assign(x)
			}
			return c.self()
		}}}
	}
	return slices.Concat(dropout("dropout", false), dropout("feature_dropout", true), []op{{
		Schema: "native_dropout(Tensor input, float p, bool? train)",
		Several: func(c *call) []*tensor {
			if or(&c.arguments, "train", true) {
				return thinned(c, false)
			}
			return []*tensor{c.self(), c.constant(1, ir.Bool, c.self().Dims).tensor()}
		},
	}, {
		Schema: "native_dropout_backward(Tensor grad_output, Tensor mask, float scale)",
		Compose: func(c *call) *tensor {
			return c.self().wide().mul(c.tensor("mask")).mul(c.real("scale")).cast(floating(c.self().DType))
		},
	}})
}

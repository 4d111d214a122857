package dispatch

import (
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// made returns the type that an op is asked to make: of size, and otherwise like self.
func (c *call) made(otherwise ir.DType) ir.Type {
	t := ir.Type{DType: otherwise}
	if c.has("self") {
		t = c.tensor("self").Type
	}
	return ir.Type{DType: c.dtype(t.DType), Dims: or(&c.arguments, "size", t.Dims)}
}

func filledWith(n float64) func(*call) value {
	return func(c *call) value {
		t := c.made(ir.Float32)
		return c.constant(n, t.DType, t.Dims)
	}
}

// makers returns an op in its three forms: of a size, like a tensor, and new beside one.
func makers(name, arguments string, lower func(*call) value) []op {
	return []op{
		{Schema: name + "(int[] size, " + arguments + "*, " + placement + ")", Lower: lower},
		{Schema: name + "_like(Tensor self, " + arguments + "*, " + placement + ", " + memoryFormat + ")", Lower: lower},
		{Schema: "new_" + name + "(Tensor self, int[] size, " + arguments + "*, " + placement + ")", Lower: lower},
	}
}

func creationOps() []op {
	const keywords = "*, " + placement + ")"
	// An empty tensor is zeros, so that no mode shows what was in memory.
	empty := makers("empty", "", filledWith(0))
	empty[0] = empty[0].variant("(", ".memory_format(", ")", ", "+memoryFormat+")")
	strided := op{Schema: "empty_strided(int[] size, int[] stride, " + keywords, Shares: true, Compose: func(c *call) *tensor {
		t := c.made(ir.Float32)
		return c.constant(0, t.DType, []int{extent(t, c.ints("stride"))}).tensor().do("as_strided", t.Dims, c.ints("stride"))
	}}
	identity := func(c *call) value {
		dims := []int{c.integer("n"), c.intOr("m", c.integer("n"))}
		return c.iota(dims, 0).eq(c.iota(dims, 1)).to(c.dtype(ir.Float32))
	}
	return slices.Concat(
		makers("zeros", "", filledWith(0)), makers("ones", "", filledWith(1)), empty,
		makers("full", "Scalar fill_value, ", func(c *call) value {
			t := c.made(c.number("fill_value").dtype())
			return c.filling("fill_value", t.DType, t.Dims)
		}), []op{
			strided, strided.variant("empty_strided(", "new_empty_strided(Tensor self, "),
			{Schema: "scalar_tensor(Scalar s, " + keywords, Lower: func(c *call) value { return c.filling("s", c.dtype(ir.Float32), nil) }},
			{Schema: "arange(Scalar end, " + keywords, Lower: lowerArange},
			{Schema: "arange.start(Scalar start, Scalar end, " + keywords, Lower: lowerArange},
			{Schema: "arange.start_step(Scalar start, Scalar end, Scalar step=1, " + keywords, Lower: lowerArange},
			{Schema: "linspace(Scalar start, Scalar end, int steps, " + keywords, Lower: func(c *call) value { return c.evenSteps().to(c.spaced()) }},
			{Schema: "logspace(Scalar start, Scalar end, int steps, float base=10.0, " + keywords, Lower: func(c *call) value {
				x := c.evenSteps()
				return x.arg("base").binary(ir.Pow, x).to(c.spaced())
			}},
			{Schema: "eye(int n, " + keywords, Lower: identity}, {Schema: "eye.m(int n, int m, " + keywords, Lower: identity},
			triangleIndices("tril"), triangleIndices("triu"),
		})
}

// spaced is the dtype of linspace.
func (c *call) spaced() ir.DType {
	return c.dtype(floating(promote(c.number("start").dtype(), c.number("end").dtype())))
}

// evenSteps counts from the nearer end, so that both are exact.
func (c *call) evenSteps() value {
	n, d := c.count("steps", 0), promote(ir.Float64, c.spaced())
	index := c.upTo(n)
	bound := func(name string) value {
		if c.op.name == "linspace" {
			c.checkFits(name, c.number(name), c.spaced())
		}
		if c.spaced().IsInt() {
			return c.operand(name, c.spaced(), index.Dims).to(d)
		}
		return c.operand(name, d, index.Dims)
	}
	start, end, i := bound("start"), bound("end"), index.to(d)
	step := end.sub(start).div(i.integer(max(n-1, 1)))
	return index.lt(index.integer(max(n/2, 1))).choose(start.add(step.mul(i)), end.sub(step.mul(i.integer(n-1).sub(i))))
}

func triangleIndices(name string) op {
	return op{Schema: name + "_indices(int row, int col, int offset=0, *, " + strings.Replace(placement, "None", "long", 1) + ")", Compose: func(c *call) *tensor {
		rows, cols, offset := c.count("row", 0), c.count("col", 0), min(max(c.integer("offset"), -ir.MaxElements), ir.MaxElements)
		// The count of each row is known, so the host need not wait for nonzero.
		width := func(row value) value {
			edge := row.add(row.integer(offset))
			if name == "tril" {
				return edge.plus(1).within(cols + 1)
			}
			return row.integer(cols).sub(edge).within(cols + 1)
		}
		first := offset + 1 // the width of the first row of a lower triangle, if it had no bounds
		if name == "triu" {
			first = cols - rows - offset + 1
		}
		sizeProduct(rows, cols)
		empty := min(max(-first, 0), rows)
		partial := min(max(cols-first, empty), rows)
		total := (partial-empty)*(2*first+empty+partial-1)/2 + (rows-partial)*cols
		ends, at := width(c.upTo(rows)).tensor().do("cumsum", 0), c.upTo(total).tensor()
		row := ends.do("searchsorted.Tensor", at, Keywords{"right": true})
		column := at.sub(ends.pick(0, row)).add(cols)
		if name == "tril" {
			column = column.sub(cols).add(width(c.read(row)).tensor())
		}
		return stack(0, row, column).cast(c.dtype(ir.Int64))
	}}
}

func lowerArange(c *call) value {
	start, end, step := or(&c.arguments, "start", whole(0)), c.number("end"), or(&c.arguments, "step", whole(1))
	if c.dtype(0) == ir.Int64 {
		start, end, step = whole(int(start.encode(ir.Int64))), whole(int(end.encode(ir.Int64))), whole(int(step.encode(ir.Int64)))
	}
	exact := max(start.kind, end.kind, step.kind, ir.Int64)
	if exact.IsComplex() {
		refuseComplex()
	}
	count := math.Ceil((end.real - start.real) / step.real)
	if exact == ir.Int64 && math.Abs(end.real-start.real) < 1<<62 {
		count = math.Ceil(float64(end.whole-start.whole) / step.real)
	}
	if !(count >= 0 && count <= ir.MaxElements) || (end.real-start.real)*step.real < 0 {
		fail("steps of %v do not lead from %v to %v within the limit of 2^46 elements", step.real, start.real, end.real)
	}
	dims := []int{int(count)}
	if c.dtype(0).IsInt() {
		exact = ir.Int64
	}
	d := c.dtype(min(exact, ir.Float32))
	if d.IsFloat() && count > 0 {
		c.checkFits("the start", start, ir.Wide(d))
		c.checkFits("the last number", float(start.real+(count-1)*step.real), ir.Wide(d))
	}
	steps := c.iota(dims, 0).to(exact).mul(c.literal(ir.Scalar, step, exact, dims))
	return steps.add(c.literal(ir.Scalar, start, exact, dims)).to(d)
}

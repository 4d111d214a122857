package ops

import (
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// typeToMake returns the type that an op is asked to make: of size, and otherwise like self.
func typeToMake(c *Call, otherwise ir.DType) ir.Type {
	t := ir.Type{DType: otherwise}
	if c.Has("self") {
		t = c.Tensor("self").Type
	}
	return ir.Type{DType: c.DTypeOr(t.DType), Dims: core.Or(c, "size", t.Dims)}
}

func filledWith(n float64) func(*Call) Tensor {
	return func(c *Call) Tensor {
		t := typeToMake(c, ir.Float32)
		return c.Constant(n, t.DType, t.Dims)
	}
}

// makers returns an op in its three forms: of a size, like a tensor, and new beside one.
func makers(name, arguments string, lower func(*Call) Tensor) []Op {
	return []Op{
		{Schema: name + "(int[] size, " + arguments + "*, " + placement + ")", Lower: lower},
		{Schema: name + "_like(Tensor self, " + arguments + "*, " + placement + ", " + memoryFormat + ")", Lower: lower},
		{Schema: "new_" + name + "(Tensor self, int[] size, " + arguments + "*, " + placement + ")", Lower: lower},
	}
}

func creationOps() []Op {
	const keywords = "*, " + placement + ")"
	// An empty tensor is zeros, so that no mode shows what was in memory.
	empty := makers("empty", "", filledWith(0))
	empty[0] = variant(empty[0], "(", ".memory_format(", ")", ", "+memoryFormat+")")
	strided := Op{Schema: "empty_strided(int[] size, int[] stride, " + keywords, Shares: true, Compose: func(c *Call) Tensor {
		t := typeToMake(c, ir.Float32)
		return c.Constant(0, t.DType, []int{extent(t, c.Ints("stride"))}).Stored().AsStrided(t.Dims, c.Ints("stride"))
	}}
	identity := func(c *Call) Tensor {
		dims := []int{c.Int("n"), c.IntOr("m", c.Int("n"))}
		return c.Iota(dims, 0).Eq(c.Iota(dims, 1)).To(c.DTypeOr(ir.Float32))
	}
	return slices.Concat(
		makers("zeros", "", filledWith(0)), makers("ones", "", filledWith(1)), empty,
		makers("full", "Scalar fill_value, ", func(c *Call) Tensor {
			t := typeToMake(c, c.Number("fill_value").DType())
			return c.FillValue("fill_value", t.DType, t.Dims)
		}), []Op{
			strided, variant(strided, "empty_strided(", "new_empty_strided(Tensor self, "),
			{Schema: "scalar_tensor(Scalar s, " + keywords, Lower: func(c *Call) Tensor { return c.FillValue("s", c.DTypeOr(ir.Float32), nil) }},
			{Schema: "arange(Scalar end, " + keywords, Lower: lowerArange},
			{Schema: "arange.start(Scalar start, Scalar end, " + keywords, Lower: lowerArange},
			{Schema: "arange.start_step(Scalar start, Scalar end, Scalar step=1, " + keywords, Lower: lowerArange},
			{Schema: "linspace(Scalar start, Scalar end, int steps, " + keywords, Lower: func(c *Call) Tensor { return evenSteps(c).To(linspaceDType(c)) }},
			{Schema: "logspace(Scalar start, Scalar end, int steps, float base=10.0, " + keywords, Lower: func(c *Call) Tensor {
				x := evenSteps(c)
				return x.Argument("base").Pow(x).To(linspaceDType(c))
			}},
			{Schema: "eye(int n, " + keywords, Lower: identity}, {Schema: "eye.m(int n, int m, " + keywords, Lower: identity},
			triangleIndices("tril"), triangleIndices("triu"),
		})
}

// linspaceDType is the dtype of linspace.
func linspaceDType(c *Call) ir.DType {
	return c.DTypeOr(dtype.Floating(dtype.Promote(c.Number("start").DType(), c.Number("end").DType())))
}

// evenSteps counts from the nearer end, so that both are exact.
func evenSteps(c *Call) Tensor {
	n, d := c.Count("steps", 0), dtype.Promote(ir.Float64, linspaceDType(c))
	index := c.Arange(n)
	bound := func(name string) Tensor {
		if c.Op.Name == "linspace" {
			c.CheckFits(name, c.Number(name), linspaceDType(c))
		}
		if linspaceDType(c).IsInt() {
			return c.Operand(name, linspaceDType(c), index.Dims).To(d)
		}
		return c.Operand(name, d, index.Dims)
	}
	start, end, i := bound("start"), bound("end"), index.To(d)
	step := end.Sub(start).Div(i.Integer(max(n-1, 1)))
	return index.Lt(index.Integer(max(n/2, 1))).Where(start.Add(step.Mul(i)), end.Sub(step.Mul(i.Integer(n-1).Sub(i))))
}

func triangleIndices(name string) Op {
	return Op{Schema: name + "_indices(int row, int col, int offset=0, *, " + strings.Replace(placement, "None", "long", 1) + ")", Compose: func(c *Call) Tensor {
		rows, cols, offset := c.Count("row", 0), c.Count("col", 0), min(max(c.Int("offset"), -ir.MaxElements), ir.MaxElements)
		// The count of each row is known, so the host need not wait for nonzero.
		width := func(row Tensor) Tensor {
			edge := row.Add(row.Integer(offset))
			if name == "tril" {
				return clampIndex(edge.Add(1), cols+1)
			}
			return clampIndex(row.Integer(cols).Sub(edge), cols+1)
		}
		first := offset + 1 // the width of the first row of a lower triangle, if it had no bounds
		if name == "triu" {
			first = cols - rows - offset + 1
		}
		shape.Product(rows, cols)
		empty := min(max(-first, 0), rows)
		partial := min(max(cols-first, empty), rows)
		total := (partial-empty)*(2*first+empty+partial-1)/2 + (rows-partial)*cols
		ends, at := width(c.Arange(rows)).Stored().CumSum(0), c.Arange(total).Stored()
		row := ends.Call("searchsorted.Tensor", at, core.Keywords{"right": true})
		column := at.Sub(ends.IndexSelect(0, row)).Add(cols)
		if name == "tril" {
			column = column.Sub(cols).Add(width(c.Read(row)).Stored())
		}
		return core.Stack(0, row, column).To(c.DTypeOr(ir.Int64))
	}}
}

func lowerArange(c *Call) Tensor {
	start, end, step := core.Or(c, "start", core.Int(0)), c.Number("end"), core.Or(c, "step", core.Int(1))
	if c.DTypeOr(0) == ir.Int64 {
		start, end, step = core.Int(int(start.Encode(ir.Int64))), core.Int(int(end.Encode(ir.Int64))), core.Int(int(step.Encode(ir.Int64)))
	}
	exact := max(start.Kind, end.Kind, step.Kind, ir.Int64)
	if exact.IsComplex() {
		dtype.RefuseComplex()
	}
	count := math.Ceil((end.Real - start.Real) / step.Real)
	if exact == ir.Int64 && math.Abs(end.Real-start.Real) < 1<<62 {
		count = math.Ceil(float64(end.Int-start.Int) / step.Real)
	}
	if !(count >= 0 && count <= ir.MaxElements) || (end.Real-start.Real)*step.Real < 0 {
		fault.Fail("steps of %v do not lead from %v to %v within the limit of 2^46 elements", step.Real, start.Real, end.Real)
	}
	dims := []int{int(count)}
	if c.DTypeOr(0).IsInt() {
		exact = ir.Int64
	}
	d := c.DTypeOr(min(exact, ir.Float32))
	if d.IsFloat() && count > 0 {
		c.CheckFits("the start", start, ir.Wide(d))
		c.CheckFits("the last number", core.Float(start.Real+(count-1)*step.Real), ir.Wide(d))
	}
	steps := c.Iota(dims, 0).To(exact).Mul(c.Literal(ir.Scalar, step, exact, dims))
	return steps.Add(c.Literal(ir.Scalar, start, exact, dims)).To(d)
}

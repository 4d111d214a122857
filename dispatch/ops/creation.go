package ops

// This file has the ops that make a tensor from numbers: filled ones, ranges, and the indices of a
// triangle. They record literals and iotas, so nothing is sent from the host. An empty tensor is
// zeros, so that no mode shows what was in memory.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// These end the schemas of ops that make a tensor. With likeKeywords it takes after self, and with longKeywords it is Int64 by default.
const (
	newKeywords  = "*, " + placement + ")"
	likeKeywords = "*, " + placement + ", " + memoryFormat + ")"
	longKeywords = "*, ScalarType? dtype=long, Layout? layout=None, Device? device=None, bool? pin_memory=None)"
)

func creationOps() []Op { return slices.Concat(filledOps(), rangeOps()) }

func filledOps() []Op {
	return []Op{
		{Schema: "zeros(int[] size, " + newKeywords, Lower: filledWith(0)},
		{Schema: "zeros_like(Tensor self, " + likeKeywords, Lower: filledWith(0)},
		{Schema: "new_zeros(Tensor self, int[] size, " + newKeywords, Lower: filledWith(0)},
		{Schema: "ones(int[] size, " + newKeywords, Lower: filledWith(1)},
		{Schema: "ones_like(Tensor self, " + likeKeywords, Lower: filledWith(1)},
		{Schema: "new_ones(Tensor self, int[] size, " + newKeywords, Lower: filledWith(1)},
		{Schema: "empty.memory_format(int[] size, " + likeKeywords, Lower: filledWith(0)},
		{Schema: "empty_like(Tensor self, " + likeKeywords, Lower: filledWith(0)},
		{Schema: "new_empty(Tensor self, int[] size, " + newKeywords, Lower: filledWith(0)},
		{Schema: "empty_strided(int[] size, int[] stride, " + newKeywords, Shares: true, Compose: emptyStrided},
		{Schema: "new_empty_strided(Tensor self, int[] size, int[] stride, " + newKeywords, Shares: true, Compose: emptyStrided},
		{
			// Exported programs make the numbers for where with full and scalar_tensor, so those have its policy.
			Schema:       "full(int[] size, Scalar fill_value, " + newKeywords,
			Numbers:      core.MustFitWide,
			TakesVarying: true,
			Lower:        lowerFull,
		},
		{
			Schema:       "full_like(Tensor self, Scalar fill_value, " + likeKeywords,
			TakesVarying: true,
			Lower:        lowerFull,
		},
		{Schema: "new_full(Tensor self, int[] size, Scalar fill_value, " + newKeywords, Lower: lowerFull},
		{
			Schema:  "scalar_tensor(Scalar s, " + newKeywords,
			Numbers: core.MustFitWide,
			Lower:   func(c *Call) Tensor { return c.FillValue("s", c.DTypeOr(ir.Float32), nil) },
		},
		{Schema: "eye(int n, " + newKeywords, Lower: lowerEye},
		{Schema: "eye.m(int n, int m, " + newKeywords, Lower: lowerEye},
	}
}

// typeToMake returns the type that the arguments size and dtype ask for. What they leave open
// comes from self, and if there is none the dtype is otherwise.
func typeToMake(c *Call, otherwise ir.DType) ir.Type {
	like := ir.Type{DType: otherwise}
	if c.Has("self") {
		like = c.Tensor("self").Type
	}
	return ir.Type{DType: c.DTypeOr(like.DType), Dims: core.Or(c, "size", like.Dims)}
}

func filledWith(n float64) func(*Call) Tensor {
	return func(c *Call) Tensor {
		t := typeToMake(c, ir.Float32)
		return c.Constant(n, t.DType, t.Dims)
	}
}

func lowerFull(c *Call) Tensor {
	t := typeToMake(c, c.Number("fill_value").DType())
	return c.FillValue("fill_value", t.DType, t.Dims)
}

func emptyStrided(c *Call) Tensor {
	t, strides := typeToMake(c, ir.Float32), c.Ints("stride")
	storage := c.Constant(0, t.DType, []int{stridedExtent(t, strides)}).Stored()
	return storage.AsStrided(t.Dims, strides)
}

func lowerEye(c *Call) Tensor {
	n := c.Int("n")
	dims := []int{n, c.IntOr("m", n)}
	return c.Iota(dims, 0).Eq(c.Iota(dims, 1)).To(c.DTypeOr(ir.Float32))
}

func rangeOps() []Op {
	return []Op{
		{Schema: "arange(Scalar end, " + newKeywords, Lower: lowerArange},
		{Schema: "arange.start(Scalar start, Scalar end, " + newKeywords, Lower: lowerArange},
		{Schema: "arange.start_step(Scalar start, Scalar end, Scalar step=1, " + newKeywords, Lower: lowerArange},
		{
			Schema: "linspace(Scalar start, Scalar end, int steps, " + newKeywords,
			Lower: func(c *Call) Tensor {
				steps, d := c.Count("steps", 0), linspaceDType(c)
				c.CheckFits("start", c.Number("start"), d)
				c.CheckFits("end", c.Number("end"), d)
				return evenSteps(c, steps, d).To(d)
			},
		},
		{
			Schema: "logspace(Scalar start, Scalar end, int steps, float base=10.0, " + newKeywords,
			Lower: func(c *Call) Tensor {
				steps, d := c.Count("steps", 0), linspaceDType(c)
				exponents := evenSteps(c, steps, d)
				return exponents.Argument("base").Pow(exponents).To(d)
			},
		},
		{
			Schema:  "tril_indices(int row, int col, int offset=0, " + longKeywords,
			Compose: func(c *Call) Tensor { return readTriangle(c, true).indices(c) },
		},
		{
			Schema:  "triu_indices(int row, int col, int offset=0, " + longKeywords,
			Compose: func(c *Call) Tensor { return readTriangle(c, false).indices(c) },
		},
	}
}

func lowerArange(c *Call) Tensor {
	start, end, step := core.Or(c, "start", core.Int(0)), c.Number("end"), core.Or(c, "step", core.Int(1))
	if c.DTypeOr(0) == ir.Int64 {
		start, end, step = wholePart(start), wholePart(end), wholePart(step)
	}
	// The numbers are computed as Int64 if all are whole, and otherwise as Float64.
	computed := max(start.Kind, end.Kind, step.Kind, ir.Int64)
	if computed.IsComplex() {
		dtype.RefuseComplex()
	}
	span := end.Real - start.Real
	count := math.Ceil(span / step.Real)
	if computed == ir.Int64 && math.Abs(span) < 1<<62 { // the ends may be too large for a float64 to tell apart
		count = math.Ceil(float64(end.Int-start.Int) / step.Real)
	}
	if !(count >= 0 && count <= ir.MaxElements) || span*step.Real < 0 {
		fault.Fail("steps of %v do not lead from %v to %v within the limit of 2^46 elements", step.Real, start.Real, end.Real)
	}

	if c.DTypeOr(0).IsInt() {
		computed = ir.Int64
	}
	d := c.DTypeOr(min(computed, ir.Float32))
	if d.IsFloat() && count > 0 {
		c.CheckFits("the start", start, ir.Wide(d))
		c.CheckFits("the last number", core.Float(start.Real+(count-1)*step.Real), ir.Wide(d))
	}
	dims := []int{int(count)}
	if isSmallInteger(start) && isSmallInteger(step) && count <= ir.Small/math.Abs(step.Real) { // so 32 bits are enough
		distances := c.Iota(dims, 0)
		if step.Real != 1 {
			return asPositions(distances.Mul(distances.Integer(int(step.Real))).Add(distances.Integer(int(start.Real))), 2*ir.Small).To(d)
		}
		return distances.Add(distances.Integer(int(start.Real))).To(d)
	}
	distances := c.Iota(dims, 0).To(computed).Mul(c.Literal(ir.Scalar, step, computed, dims))
	return distances.Add(c.Literal(ir.Scalar, start, computed, dims)).To(d)
}

func isSmallInteger(n core.Number) bool {
	return n.Real == math.Trunc(n.Real) && math.Abs(n.Real) <= ir.Small
}

func wholePart(n core.Number) core.Number { return core.Int(int(n.Encode(ir.Int64))) }

// linspaceDType is the dtype of the result of linspace or logspace.
func linspaceDType(c *Call) ir.DType {
	return c.DTypeOr(dtype.Floating(dtype.Promote(c.Number("start").DType(), c.Number("end").DType())))
}

// evenSteps returns n numbers from the argument start to end, in 64 bits, for a result of dtype d.
// It counts each from the nearer end, so that both ends are exact.
func evenSteps(c *Call, n int, d ir.DType) Tensor {
	wide := dtype.Promote(ir.Float64, d)
	endsAs := wide
	if d.IsInt() { // PyTorch then truncates the ends first
		endsAs = d
	}
	index := c.Arange(n)
	start := c.Operand("start", endsAs, index.Dims).To(wide)
	end := c.Operand("end", endsAs, index.Dims).To(wide)
	i := index.To(wide)
	step := end.Sub(start).Div(i.Integer(max(n-1, 1)))
	inFirstHalf := index.Lt(index.Integer(max(n/2, 1)))
	fromStart := start.Add(step.Mul(i))
	fromEnd := end.Sub(step.Mul(i.Integer(n - 1).Sub(i)))
	return inFirstHalf.Where(fromStart, fromEnd)
}

// A matrixTriangle is the elements of a matrix that are on one side of a diagonal, or on it.
type matrixTriangle struct {
	rows, columns, offset int
	isLower               bool
}

func readTriangle(c *Call, isLower bool) matrixTriangle {
	t := matrixTriangle{
		rows:    c.Count("row", 0),
		columns: c.Count("col", 0),
		offset:  min(max(c.Int("offset"), -ir.MaxElements), ir.MaxElements),
		isLower: isLower,
	}
	shape.Product(t.rows, t.columns) // which refuses a matrix that is too large
	return t
}

// widths counts the elements in each of some rows, which are lowered.
func (t matrixTriangle) widths(rows Tensor) Tensor {
	diagonal := rows.Add(rows.Integer(t.offset))
	if t.isLower {
		return clampIndex(diagonal.Add(1), t.columns+1)
	}
	return clampIndex(rows.Integer(t.columns).Sub(diagonal), t.columns+1)
}

// count returns the number of elements, so that the host need not wait for it.
func (t matrixTriangle) count() int {
	// From the triangle's narrow end, the widths would be narrowest, narrowest + 1 and so on, if the matrix had no sides.
	narrowest := t.offset + 1
	if !t.isLower {
		narrowest = t.columns - t.rows - t.offset + 1
	}
	firstPartial := min(max(-narrowest, 0), t.rows)
	firstFull := min(max(t.columns-narrowest, firstPartial), t.rows)
	inPartialRows := (firstFull - firstPartial) * (2*narrowest + firstPartial + firstFull - 1) / 2
	return inPartialRows + (t.rows-firstFull)*t.columns
}

// indices returns the row and the column of each element, in row-major order.
func (t matrixTriangle) indices(c *Call) Tensor {
	rowEnds := t.widths(c.Arange(t.rows)).Stored().CumSum(0)
	positions := c.Arange(t.count()).Stored()
	rows := rowEnds.SearchSortedRight(positions)
	fromRowEnd := positions.Sub(rowEnds.IndexSelect(0, rows))
	var columns Tensor
	if t.isLower {
		columns = fromRowEnd.Add(t.widths(c.Read(rows)).Stored())
	} else {
		columns = fromRowEnd.Add(t.columns)
	}
	return core.Stack(0, rows, columns).To(c.DTypeOr(ir.Int64))
}

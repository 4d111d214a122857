package ops

// This file has unique, bincount and histc. None has a gradient. The first two give results whose
// shapes depend on the values, so they wait for those to reach the host.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func countingOps() []Op {
	return []Op{
		{
			Schema: "_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False)",
			Several: func(c *Call) []Tensor {
				sorted, origins := sortVector(c.Self().Detach().Flatten())
				return uniqueElements(c, sorted, origins)
			},
		},
		{
			Schema:  "unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? dim=None)",
			Several: uniqueConsecutive,
		},
		{
			Schema:  "bincount(Tensor self, Tensor? weights=None, int minlength=0)",
			Compose: binCount,
		},
		{
			Schema:  "histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)",
			Compose: histogram,
		},
	}
}

// equalRuns describes the runs of equal slices along the first dimension of a tensor.
type equalRuns struct {
	// isStart says of each slice whether it begins a run, and starts lists those that do.
	isStart, starts Tensor
}

func findRuns(c *Call, x Tensor) equalRuns {
	need.Rank("self", x.Type, 1, ir.MaxRank)
	differsFromPrevious := x.Ne(x.Roll(1, 0)).Any(shape.Range(1, x.Rank()), false)
	isFirst := c.Arange(x.Dims[0]).Eq(0).Stored()
	isStart := differsFromPrevious.Or(isFirst)
	return equalRuns{isStart: isStart, starts: isStart.Nonzero().Flatten()}
}

// inverse returns the number of the run that each slice is in.
func (r equalRuns) inverse() Tensor { return r.isStart.CumSum(0).Sub(1) }

// lengths returns the number of slices in each run.
func (r equalRuns) lengths() Tensor {
	end := r.starts.Full([]int{1}, r.isStart.Dims[0])
	return diffWithEnd(r.starts, end)
}

// uniqueElements returns the first element of each run in a vector, the run that each of self's elements
// is in, and the runs' lengths. The last two are empty unless the call asks for them. If the vector is
// not in self's order, origins has the index in self of each element.
func uniqueElements(c *Call, vector, origins Tensor) []Tensor {
	runs := findRuns(c, vector)
	inverse, counts := runs.starts.Zeros([]int{0}), runs.starts.Zeros([]int{0})
	if c.Bool("return_inverse") {
		inverse = runs.inverse()
		if origins != nil {
			inverse = inverse.IndexCopy(0, origins, inverse)
		}
		inverse = inverse.Reshape(c.Self().Dims)
	}
	if c.Bool("return_counts") {
		counts = runs.lengths()
	}
	return []Tensor{vector.IndexSelect(0, runs.starts), inverse, counts}
}

// uniqueConsecutive compares whole slices if it is given a dim. It then gives all three results, asked for or not, as PyTorch does.
func uniqueConsecutive(c *Call) []Tensor {
	x := c.Self().Detach()
	if !c.Has("dim") || (x.Rank() == 1 && c.Int("dim") == 0) {
		return uniqueElements(c, x.Flatten(), nil)
	}
	x = x.MoveDim(c.Int("dim"), 0)
	runs := findRuns(c, x)
	inverse, counts := runs.inverse(), runs.lengths()
	return []Tensor{x.IndexSelect(0, runs.starts).MoveDim(0, c.Int("dim")), inverse, counts}
}

func binCount(c *Call) Tensor {
	x, bins := c.Self(), c.Count("minlength", 0)
	need.Rank("self", x.Type, 1, 1)
	dtype.Integral(dtype.Numeric(x.DType)) // This refuses all but integers.
	if x.Dims[0] > 0 {
		values := core.ToHost[int64](x)
		least, greatest := slices.Min(values), slices.Max(values)
		if least < 0 || greatest >= ir.MaxElements {
			fault.Fail("it counts integers from 0 to 2^46, not from %d to %d", least, greatest)
		}
		bins = max(bins, int(greatest)+1)
	}
	x = x.To(ir.Int64)
	weights := c.Optional("weights")
	if weights == nil {
		weights = x.Full(x.Dims, 1)
	} else if weights.DType != ir.Float32 {
		weights = weights.To(ir.Float64)
	}
	return weights.Zeros([]int{bins}).IndexAdd(0, x, weights.Detach())
}

// histogram counts the elements in equal bins from min to max. If those are equal, it takes the range of the elements.
func histogram(c *Call) Tensor {
	x, bins := c.Self().Detach().Flatten(), c.Count("bins", 1)
	// PyTorch counts integers on an accelerator, and refuses them on the CPU.
	if x.DType.IsInt() {
		x = x.To(ir.Int64)
	} else {
		x = x.WideFloat()
	}
	least, greatest := c.Real("min"), c.Real("max")
	lo, hi := x.Full(nil, least), x.Full(nil, greatest)
	if !(least <= greatest) { // A NaN fails too.
		fault.Fail("min, %v, is above max, %v", least, greatest)
	}
	if least == greatest && x.Dims[0] > 0 {
		lo, hi = x.MinAll(), x.MaxAll()
	}
	// A range that is still empty grows by 1 at each end.
	lo, hi = lo.Sub(lo.Eq(hi).To(x.DType)), hi.Add(lo.Eq(hi))
	bin := x.Sub(lo).Mul(bins).DivRounding(hi.Sub(lo), "trunc").To(positionDType(bins))
	inRange := x.Ge(lo).And(x.Le(hi))
	counted := inRange.To(positionDType(x.Dims[0]))
	return counted.Zeros([]int{bins}).IndexAdd(0, bin, counted).To(c.Self().DType)
}

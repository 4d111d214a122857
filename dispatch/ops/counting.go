package ops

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
	const extras = "bool return_inverse=False, bool return_counts=False"
	return []Op{
		{Schema: "_unique2(Tensor self, bool sorted=True, " + extras + ")", Several: func(c *Call) []Tensor {
			sorted := c.Self().Detach().Flatten().CallAll("sort")
			return distinctRuns(c, sorted[0], sorted[1])
		}},
		{Schema: "unique_consecutive(Tensor self, " + extras + ", int? dim=None)", Several: func(c *Call) []Tensor {
			if c.Self().Rank() == 1 && c.Get("dim") == 0 {
				c.Args[c.Op.Index("dim")] = nil
			}
			if !c.Has("dim") {
				return distinctRuns(c, c.Self().Detach().Flatten(), nil)
			}
			results := distinctRuns(c, c.Self().Detach().MoveDim(c.Int("dim"), 0), nil)
			results[0] = results[0].MoveDim(0, c.Int("dim"))
			return results
		}},
		{Schema: "bincount(Tensor self, Tensor? weights=None, int minlength=0)", Compose: func(c *Call) Tensor {
			x, size := c.Self(), c.Count("minlength", 0)
			need.Rank("self", x.Type, 1, 1)
			if dtype.Integral(dtype.Numeric(x.DType)); x.Dims[0] > 0 {
				seen := core.ToHost[int64](x)
				if slices.Min(seen) < 0 || slices.Max(seen) >= ir.MaxElements {
					fault.Fail("it counts integers from 0 to 2^46, not from %d to %d", slices.Min(seen), slices.Max(seen))
				}
				size = max(size, int(slices.Max(seen))+1)
			}
			x, weights := x.To(ir.Int64), c.Optional("weights")
			if weights == nil {
				weights = x.Full(x.Dims, 1)
			} else if weights.DType != ir.Float32 {
				weights = weights.To(ir.Float64)
			}
			return weights.Zeros([]int{size}).IndexAdd(0, x, weights.Detach())
		}},
		{Schema: "histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)", Compose: func(c *Call) Tensor {
			x, bins := c.Self().Detach().WideFloat().Flatten(), c.Count("bins", 1)
			lo, hi := x.Full(nil, c.Real("min")), x.Full(nil, c.Real("max"))
			if !(c.Real("min") <= c.Real("max")) {
				fault.Fail("min, %v, is above max, %v", c.Real("min"), c.Real("max"))
			}
			if c.Real("min") == c.Real("max") && x.Dims[0] > 0 {
				lo, hi = x.MinAll(), x.MaxAll()
			}
			lo, hi = lo.Sub(lo.Eq(hi).To(x.DType)), hi.Add(lo.Eq(hi))
			bin, inside := x.Sub(lo).Mul(bins).Div(hi.Sub(lo)).To(ir.Int64), x.Ge(lo).And(x.Le(hi))
			return bin.Zeros([]int{bins}).IndexAdd(0, bin, inside.To(ir.Int64)).To(c.Self().DType)
		}},
	}
}

// distinctRuns returns the first of each run of equal rows, which run each of self's
// is in, and the runs' lengths. Places, if not nil, says where the rows came from.
func distinctRuns(c *Call, x, places Tensor) []Tensor {
	need.Rank("self", x.Type, 1, ir.MaxRank)
	n := x.Dims[0]
	begins := x.Ne(x.Roll(1, 0)).Call("any.dims", shape.Range(1, x.Rank())).Or(c.Arange(n).Not().Stored())
	starts := begins.Nonzero().Flatten()
	runs, lengths := starts.Zeros([]int{0}), starts.Zeros([]int{0})
	if c.Bool("return_inverse") || c.Has("dim") {
		if runs = begins.CumSum(0).Sub(1); places != nil {
			runs = runs.IndexCopy(0, places, runs)
		}
		if !c.Has("dim") {
			runs = runs.Reshape(c.Self().Dims)
		}
	}
	if c.Bool("return_counts") || c.Has("dim") {
		lengths = starts.Call("diff", 1, 0, nil, starts.Full([]int{1}, n))
	}
	return []Tensor{x.IndexSelect(0, starts), runs, lengths}
}

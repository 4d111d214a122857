package ops

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// A packed weight is a view whose first step decodes its storage. So every op takes
// one, what is saved for a gradient stays packed, and the decoded values exist only
// inside the launch that reads them. The step holds the scales, which nothing else
// may write, and which the collector frees once the last such view is gone.

// Packing says how low-precision elements become a weight. Its maker has checked the shapes.
type Packing struct {
	// Type is the weight's, of at least two dimensions.
	ir.Type
	// Block is the size of a block along each dimension. Those at the edges may be partial, unless elements are FP4.
	Block []int
	// Divides is set if the global scale divides each scale. Otherwise it multiplies them.
	Divides bool
	// Unsigned makes FP4's code for −0 stand for 0.
	Unsigned bool
}

// Unpack returns a view of stored, which is 8-bit floats or bytes of two FP4 numbers, as the weight that
// it stands for. The scale has the weight's rank, and a number for each block. As Uint8, it holds e8m0
// exponents. The global scale is nil, or one number. Reports give both the name of the weight.
func Unpack(name string, p Packing, stored, scale, global Tensor) Tensor {
	ctx := stored.Context()
	ctx.BreakGraph("it loads quantised weights")
	hold := func(t Tensor, suffix string) Tensor {
		if t == nil {
			return nil
		}
		t = t.Detach().Dense().Retain()
		t.Store.Flag(func(o *deferfuse.Owner) { o.Path = name + suffix })
		return t
	}
	d := decoder{Packing: p, scale: hold(scale, " (scales)"), global: hold(global, " (global scale)")}
	return ctx.NewTensor(p.Type, stored.Dense().Store, []core.View{{
		Layout: shape.Dense(p.Type),
		Op:     core.UnpackOp,
		Args:   []any{packings.Add(1)},
		Read:   d.decode,
		Write: func(x, _ Tensor) Tensor {
			fault.Fail("a packed weight cannot be written; Clone it first")
			return x
		},
	}})
}

// packings numbers them, which tells one weight from another in the signature of a compiled function.
var packings atomic.Int64

type decoder struct {
	Packing
	scale, global Tensor
}

// decode multiplies in Float32 and rounds once, in the order of the libraries that write these formats.
func (d decoder) decode(stored Tensor) Tensor {
	scale := d.number(stored.LoweredBy(), d.scale)
	if d.global != nil && d.Divides {
		scale = scale.Div(d.number(stored.LoweredBy(), d.global).Reshape(nil))
	} else if d.global != nil {
		scale = scale.Mul(d.number(stored.LoweredBy(), d.global).Reshape(nil))
	}
	// Blocks that tile their rows are a broadcast, which is cheaper than a gather.
	last := len(d.Dims) - 1
	scale, tiles := scale.Reshape(d.blocks()), d.Dims[last]%d.Block[last] == 0
	for dim, size := range d.Dims {
		if n := scale.Dims[dim]; n != 1 && n != size && (dim < last || !tiles) {
			index := stored.LoweredBy().Arange(size)
			scale = scale.IndexSelect(dim, index.Div(float64(d.Block[dim])))
		}
	}
	grouped := d.Dims
	if tiles {
		grouped = append(slices.Clone(d.Dims[:last]), d.Dims[last]/d.Block[last], d.Block[last])
	}
	var q Tensor
	if stored.DType.IsFloat() {
		q = stored.Reshape(grouped).To(ir.Float32)
	} else {
		q = d.fp4(stored.Reshape(shape.Resized(grouped, last+1, d.Block[last]/2)))
	}
	return q.Mul(scale.BroadcastInDim(q.Dims, shape.Range(0, last+1))).To(d.DType).Reshape(d.Dims)
}

// blocks counts them along each dimension.
func (d decoder) blocks() []int {
	counts := make([]int, len(d.Dims))
	for dim, size := range d.Dims {
		counts[dim] = (size + d.Block[dim] - 1) / d.Block[dim]
	}
	return counts
}

// number reads scales as Float32. To a trace they are constants.
func (decoder) number(c *Call, t Tensor) Tensor {
	if ctx := c.Context(); ctx.Tracing() {
		ctx.Tracer.Constant(t)
	}
	x := c.Read(t)
	if x.DType != ir.Uint8 {
		return x.To(ir.Float32)
	}
	// 2^(x − 127), a bit at a time, since Pow need not be exact.
	x = x.Wide()
	has := func(bit int) Tensor { return x.Binary(ir.And, x.Constant(float64(int(1)<<bit))).Ne(x.Constant(0)) }
	one := c.Constant(1, ir.Float32, x.Dims)
	power := one
	for bit := range 7 {
		power = power.Mul(has(bit).Where(math.Ldexp(1, 1<<bit), one))
	}
	// 2^−127 is subnormal, and XLA would take a constant of it for 0.
	power = power.Mul(has(7).Where(one.Constant(2), one.Constant(0x1p-64))).Mul(has(7).Where(one, 0x1p-63))
	return x.Eq(255).Where(one.Constant(math.NaN()), power)
}

// fp4 gives each byte's two numbers along a new last dimension, the low nibble's first.
// It computes in floats, for which the emulator has vector routines.
func (d decoder) fp4(bytes Tensor) Tensor {
	rank := len(bytes.Dims)
	both := bytes.BroadcastInDim(append(slices.Clone(bytes.Dims), 2), shape.Range(0, rank)).To(ir.Float32)
	high := both.Mul(1.0 / 16).Floor()
	low := both.Sub(high.Mul(16))
	// A row of 0 and 1 in turn is computed once, and then read in long runs.
	second := bytes.LoweredBy().Iota(both.Dims[rank-2:], 2).Gt(0)
	turns := second.Where(bytes.LoweredBy().Constant(1, ir.Float32, nil), bytes.LoweredBy().Constant(0, ir.Float32, nil))
	code := low.Add(high.Sub(low).Mul(turns))
	negative := code.Constant(7).Lt(code)
	n := negative.Where(code.Add(-8), code)
	// Codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, which lie on three lines.
	size := n.Mul(0.5).Maximum(n.Add(-2)).Maximum(n.Mul(2).Add(-8))
	if d.Unsigned {
		negative = code.Constant(8).Lt(code)
	}
	return negative.Where(size.Neg(), size)
}

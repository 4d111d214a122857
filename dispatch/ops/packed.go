package ops

// This file decodes quantised weights. A packed weight is a view whose first step decodes its storage.
// So every op takes one, what is saved for a gradient stays packed, and the decoded values exist only
// inside the launch that reads them. The step holds the scales, which nothing else may write, and which
// the collector frees once the last such view is gone.

import (
	"math"
	"slices"
	"weak"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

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
	// Origin is for the maker, to tell later in which form the weight came.
	Origin string
}

// Parts is all that a packed weight is made of.
type Parts struct {
	Packing
	// Name is the weight's, which reports give to its scales.
	Name string
	// Elements, Scale and Global are as Unpack takes them.
	Elements, Scale, Global Tensor
}

// PartsOf returns the parts of a tensor that IsPacked. Its steps after the first come on top of them.
func PartsOf(t Tensor) Parts {
	d := t.Views[0].Args[0].(weak.Pointer[weightDecoder]).Value()
	return Parts{Packing: d.Packing, Name: d.name, Elements: t.Context().Whole(t.Store), Scale: d.scale, Global: d.global}
}

// Unpack returns a view of stored as the weight that it stands for. Stored is 8-bit floats, Int8, or Uint8 with
// two FP4 numbers in each, and has the weight's rank. The scale has a number for each block, in row-major order.
// As Uint8, it holds e8m0 exponents. The global scale is nil, or has a number for each of some equal runs of
// those. Reports give both the name of the weight.
func Unpack(name string, p Packing, stored, scale, global Tensor) Tensor {
	ctx := stored.Context()
	ctx.BreakGraph("it loads quantised weights")
	d := &weightDecoder{Packing: p, name: name, scale: holdScale(scale, name+" (scales)")}
	if global != nil {
		d.global = holdScale(global, name+" (global scale)")
	}
	step := core.View{
		Layout: shape.Dense(p.Type),
		Op:     core.UnpackOp,
		// This tells one weight from another in a compiled function's signature, which must not keep the scales alive.
		Args: []any{weak.Make(d)},
		Read: d.decode,
		Write: func(x, _ Tensor) Tensor {
			fault.Fail("a packed weight cannot be written; Clone it first")
			return x
		},
	}
	return ctx.NewTensor(p.Type, stored.Dense().Store, []core.View{step})
}

// holdScale retains a tensor of scales, under the path that reports are to give it.
func holdScale(t Tensor, path string) Tensor {
	t = t.Detach().Dense().Retain()
	t.Store.Flag(func(o *deferfuse.Owner) { o.Path = path })
	return t
}

type weightDecoder struct {
	Packing
	name          string
	scale, global Tensor
}

// decode multiplies in Float32 and rounds once, in the order of the libraries that write these formats.
func (d *weightDecoder) decode(stored Tensor) Tensor {
	c, last := stored.LoweredBy(), len(d.Dims)-1
	// If blocks tile their rows, each row is split into them, and a scale is broadcast over its block.
	// Along any other dimension the scales are gathered, which costs more.
	tilesRows := d.Dims[last]%d.Block[last] == 0
	scale := d.blockScales(c)
	for dim, size := range d.Dims {
		broadcasts := scale.Dims[dim] == 1 || dim == last && tilesRows
		if !broadcasts && scale.Dims[dim] != size {
			scale = scale.IndexSelect(dim, c.Arange(size).Div(d.Block[dim]))
		}
	}
	grouped := d.Dims
	if tilesRows {
		grouped = append(slices.Clone(d.Dims[:last]), d.Dims[last]/d.Block[last], d.Block[last])
	}

	var elements Tensor
	if stored.DType != ir.Uint8 {
		elements = stored.Reshape(grouped).To(ir.Float32)
	} else {
		elements = decodeFP4(stored.Reshape(shape.Resized(grouped, last+1, d.Block[last]/2)), d.Unsigned)
	}
	return elements.Mul(scale.BroadcastInDim(elements.Dims, shape.Range(0, last+1))).To(d.DType).Reshape(d.Dims)
}

// blockScales gives the scale of each block, with the global one applied.
func (d *weightDecoder) blockScales(c *Call) Tensor {
	scale := readScale(c, d.scale)
	if d.global != nil {
		runs := ir.Count(d.global.Dims)
		scale = scale.Reshape([]int{runs, ir.Count(scale.Dims) / runs})
		global := readScale(c, d.global).Reshape([]int{runs}).BroadcastInDim(scale.Dims, []int{0})
		if d.Divides {
			scale = scale.Div(global)
		} else {
			scale = scale.Mul(global)
		}
	}
	blocks := make([]int, len(d.Dims))
	for dim, size := range d.Dims {
		blocks[dim] = shape.CeilDiv(size, d.Block[dim])
	}
	return scale.Reshape(blocks)
}

// readScale lowers scales to Float32. To a trace they are constants.
func readScale(c *Call, t Tensor) Tensor {
	if ctx := c.Context(); ctx.Tracing() && !t.IsLowered() {
		ctx.Tracer.Constant(t)
	}
	if t.DType == ir.Uint8 {
		return decodeE8M0(c.Read(t).Wide())
	}
	return c.Read(t).To(ir.Float32)
}

// decodeE8M0 gives 2^(x − 127), or a NaN for 255. It takes a bit at a time, since Pow need not be exact.
func decodeE8M0(x Tensor) Tensor {
	hasBit := func(bit int) Tensor { return x.Binary(ir.And, x.Constant(math.Ldexp(1, bit))).Ne(0) }
	one := x.LoweredBy().Constant(1, ir.Float32, x.Dims)
	power := one
	for bit := range 7 {
		power = power.Mul(hasBit(bit).Where(math.Ldexp(1, 1<<bit), one))
	}
	// The top bit leaves a factor of 2 or of 2^−127. That is subnormal, and XLA would take
	// a constant of it for 0, so it is applied in two steps.
	power = power.Mul(hasBit(7).Where(one.Constant(2), 0x1p-64))
	power = power.Mul(hasBit(7).Where(one, 0x1p-63))
	return x.Eq(255).Where(math.NaN(), power)
}

// decodeFP4 gives each byte's two numbers along a new last dimension, the low nibble's first.
// It computes in floats, for which the emulator has vector routines.
func decodeFP4(bytes Tensor, unsigned bool) Tensor {
	c, rank := bytes.LoweredBy(), bytes.Rank()
	twice := bytes.BroadcastInDim(append(slices.Clone(bytes.Dims), 2), shape.Range(0, rank)).To(ir.Float32)
	high := twice.Mul(1.0 / 16).Floor()
	low := twice.Sub(high.Mul(16))
	// A row of 0 and 1 in turn is computed once, and then read in long runs.
	isHigh := c.Iota(twice.Dims[rank-2:], 2).Gt(0).Where(c.Constant(1, ir.Float32, nil), 0)
	code := low.Add(high.Sub(low).Mul(isHigh))

	negative := code.Gt(7)
	n := negative.Where(code.Add(-8), code)
	// Codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, which lie on three lines.
	magnitude := n.Mul(0.5).Maximum(n.Add(-2)).Maximum(n.Mul(2).Add(-8))
	if unsigned {
		negative = code.Gt(8)
	}
	return negative.Where(magnitude.Neg(), magnitude)
}

package ops

// This file turns the generator's bits into uniform numbers. The generator is counter-based: each draw
// takes a new key, and hashes that with each element's position. So the numbers depend on the seed and
// on how many draws came before, and not on the mode, on fusion or on sharding. A TPU has no 64-bit
// arithmetic, so only a result that needs more than 32 bits uses any.

import (
	"math"
	"math/bits"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// drawBits gives each element 32 random bits, as an Int32.
func drawBits(c *Call, dims []int) Tensor {
	if ir.Count(dims) <= 1<<32 {
		return c.RandomBits(rowMajorPositions(c, dims, ir.Int32), nil)
	}
	positions := rowMajorPositions(c, dims, ir.Int64)
	return c.RandomBits(positions.To(ir.Int32), positions.Binary(ir.ShiftRight, positions.Constant(32)).To(ir.Int32))
}

// rowMajorPositions numbers the elements of a shape. The sizes are Scalars, so padding moves no position.
func rowMajorPositions(c *Call, dims []int, d ir.DType) Tensor {
	if len(dims) == 0 {
		return c.Constant(0, d, nil)
	}
	positions := c.Iota(dims, 0).To(d)
	for dim := 1; dim < len(dims); dim++ {
		positions = positions.Mul(positions.Integer(dims[dim])).Add(c.Iota(dims, dim).To(d))
	}
	return positions
}

// drawLongBits gives each element 64 random bits, from two draws.
func drawLongBits(c *Call, dims []int) Tensor {
	high := drawBits(c, dims).To(ir.Int64)
	low := drawBits(c, dims).To(ir.Int64)
	return high.Mul(1 << 32).Add(low)
}

// masked keeps the bits of an integer x that are set in a mask.
func masked(x Tensor, mask int) Tensor {
	return x.Binary(ir.And, x.LoweredBy().Literal(ir.Const, core.Int(mask), x.DType, x.Dims))
}

var significantBits = map[ir.DType]int{ir.BFloat16: 8, ir.Float16: 11, ir.Float32: 24, ir.Float64: 53}

// drawUniform draws from the multiples of a power of two in [0, 1) that t's dtype
// holds exactly, and gives them as its Wide dtype.
func drawUniform(c *Call, t ir.Type) Tensor {
	if t.DType.IsComplex() {
		part := ir.Type{DType: t.DType.Part(), Dims: t.Dims}
		return core.Complex(drawUniform(c, part), drawUniform(c, part))
	}
	kept, ok := significantBits[t.DType]
	if !ok {
		fault.Fail("it needs a floating-point dtype, not %v", t.DType)
	}
	draw, width := drawBits, 32
	if t.DType == ir.Float64 {
		draw, width = drawLongBits, 64
	}
	// The high bits are a signed integer, which converts exactly and scales to a number from −0.5 up to 0.5.
	high := masked(draw(c, t.Dims), -1<<(width-kept))
	return high.To(ir.Wide(t.DType)).Mul(math.Ldexp(1, -width)).Add(0.5)
}

// drawFineUniform is drawUniform with the resolution of t's Wide dtype, or of Float32 if t is of integers.
func drawFineUniform(c *Call, t ir.Type) Tensor {
	return drawUniform(c, ir.Type{DType: ir.Wide(dtype.Floating(t.DType.Part())), Dims: t.Dims})
}

// drawBelow draws integers from 0 up to count. They are Int32s if count is one.
func drawBelow(c *Call, dims []int, count int) Tensor {
	if count > math.MaxInt32 {
		x := masked(drawLongBits(c, dims), math.MaxInt64)
		return x.Fmod(x.Integer(count))
	}
	// A remainder would favour small numbers, so a draw past the last whole multiple of count is replaced by
	// the next. That happens with a chance below 2^−spare, and all the draws fail with one below 2^−24.
	spare := max(31-bits.Len(uint(count)), 1)
	lastAccepted := (1<<31)/count*count - 1
	x := masked(drawBits(c, dims), math.MaxInt32)
	for certainty := spare; certainty < 24; certainty += spare {
		x = x.Le(x.Integer(lastAccepted)).Where(x, masked(drawBits(c, dims), math.MaxInt32))
	}
	return x.Fmod(x.Integer(count))
}

// drawPermutation sorts by random keys. Elements whose keys are equal would keep their order, so it
// sorts again until the keys have three times the bits that n has, as jax.random.permutation does.
func drawPermutation(c *Call, n int) Tensor {
	shuffle := func() Tensor { return sortOrder(drawBits(c, []int{n}), 0, n, false) }
	order := shuffle()
	for drawn := 32; drawn < 3*bits.Len(uint(n)); drawn += 32 {
		order = order.IndexSelect(0, shuffle())
	}
	return order
}

package core

import (
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// RandomState is all that the next random numbers depend on.
type RandomState struct{ Seed, Draws uint64 }

// RandomStream returns the state that the caller draws from: its own, or else the runtime's.
func (ctx *Context) RandomStream() *RandomState {
	if ctx.OwnRandom != nil {
		return ctx.OwnRandom
	}
	return &ctx.Random
}

// NextKey advances the caller's stream, and returns a new key for random numbers.
func (ctx *Context) NextKey() uint64 {
	if ctx.Tracer != nil {
		ctx.Tracer.Effect("draws random numbers")
	}
	stream := ctx.RandomStream()
	stream.Draws++
	return ir.SplitMix(ir.SplitMix(stream.Seed, 1), stream.Draws)
}

// Draw is NextKey, except that code which runs again for a gradient gets the keys of its first run.
func (ctx *Context) Draw() uint64 {
	if ctx.Region != nil {
		return ctx.Region.Draw()
	}
	return ctx.NextKey()
}

// KeyWord returns word 0 or 1 of a key, as an Int32's value. Word 0 is the high one, as in JAX.
func KeyWord(key uint64, word int) int { return int(int32(key >> (32 * (1 - word)))) }

// RandomBits draws once, and gives each of a lowered Int32's counters 32 random bits. They depend on the
// seed, the number of earlier draws and the counter, and so not on the mode. Where there are more than
// 2^32 counters, high has the bits of each that do not fit. Otherwise it is nil.
func (c *Call) RandomBits(counters, high *Tensor) *Tensor {
	if c.ctx.Blocks != nil {
		fault.Fail("a kernel's body cannot draw random numbers, since every step would get the same; make them an input")
	}
	key := c.ctx.Draw()
	var words [2]*Tensor
	for word := range words {
		words[word] = c.Literal(ir.Scalar, Int(KeyWord(key, word)), ir.Int32, counters.Dims)
		if c.ctx.Tracing() {
			c.ctx.Tracer.VariesWithKey(key, word)
		}
	}
	if high != nil {
		words[0] = words[0].Add(high)
	}
	return c.Record(ir.RandomBits, ir.Int32, counters.Dims, nil, words[0], words[1], counters)
}

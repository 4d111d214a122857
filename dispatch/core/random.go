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

// RandomBits draws once, and gives each of a lowered Int64's counters 64 random bits. They depend
// on the seed, the number of earlier draws and the counter, and so not on the mode.
func (c *Call) RandomBits(counters *Tensor) *Tensor {
	if c.ctx.Blocks != nil {
		fault.Fail("a kernel's body cannot draw random numbers, since every step would get the same; make them an input")
	}
	key := c.ctx.Draw()
	keys := counters.Integer(int(key))
	if c.ctx.Tracing() {
		c.ctx.Tracer.VariesWithKey(key)
	}
	return keys.Binary(ir.RandomBits, counters)
}

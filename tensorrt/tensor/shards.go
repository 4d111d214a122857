package tensor

// This file has what a layer needs to know or do to work well on a mesh. Off one, it changes nothing.

import "github.com/gotpu/gotpu/dispatch/sharding"

// Interleaving returns how many devices take the elements of a dimension in turn, as they take a sequence's tokens
// under context parallelism. It is otherwise 1. Splitting the dimension into [size / that, that] moves nothing.
func (t *Tensor) Interleaving(dim int) int {
	size := t.Size(dim)
	if dim < 0 {
		dim += len(t.Shape())
	}
	return sharding.Of("Interleaving", t.handle()).Interleaving(dim, size)
}

// Unsharded returns a copy in which every device has all of a dimension. An op that needs that gathers it
// by itself, but with a warning. The gradient is split as t is.
func (t *Tensor) Unsharded(dim int) *Tensor { return private("Unsharded", "unsharded", t, dim)[0] }

// RepeatHeads takes [..., heads × size] to [..., heads × copies × size], with each head's copies side by side. On a mesh
// the result is split as t is, so devices that had a part of a head can each get a whole copy.
func (t *Tensor) RepeatHeads(heads, copies int) *Tensor {
	return private("RepeatHeads", "repeat_heads", t, heads, copies)[0]
}

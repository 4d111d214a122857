package nn

// Under context parallelism the devices take a sequence's tokens in turn. Each turn's queries become a slice of flash
// attention's batch, with all the keys and values. Every turn then has the same blocks to skip, and so the same work.

import (
	"slices"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// inTurns returns the geometry of a call whose queries are dealt to so many devices.
func (f flash) inTurns(turns int) flash {
	f.turns, f.rows = turns, f.rows/turns
	f.batch = append(slices.Clone(f.batch), turns)
	f.height = min(f.height, f.rows)
	return f
}

// positionsInput is the place among the kernels' inputs of each query's position, if there are turns.
func (f flash) positionsInput() int {
	if f.segmented {
		return 5
	}
	return 3
}

// dealt takes the inputs of a kernel with no turns to those of f's.
func (f flash) dealt(in []*tensor.Tensor) []*tensor.Tensor {
	turn := len(f.batch) - 1
	byRow := func(t *tensor.Tensor) *tensor.Tensor {
		shape := t.Shape()
		rows := len(shape) - 2
		return tensor.Call("movedim.int", t.Reshape(slices.Replace(shape, rows, rows+1, f.rows, f.turns)...), rows+1, turn)[0]
	}
	forEach := func(t *tensor.Tensor, keys int) *tensor.Tensor {
		return t.Unsharded(keys).Unsqueeze(turn).Expand(slices.Insert(t.Shape(), turn, f.turns)...)
	}
	dealt := []*tensor.Tensor{byRow(in[0]), forEach(in[1], -2), forEach(in[2], -2)}
	if f.segmented {
		dealt = append(dealt, byRow(in[3]), forEach(in[4], -1))
	}
	positions := tensor.Arange(f.rows).Mul(f.turns).Add(tensor.Arange(f.turns).Unsqueeze(1)).Cast(tensor.Int32)
	dealt = append(dealt, positions.Unsqueeze(-1).Expand(slices.Concat(f.batch, []int{f.rows, 1})...))
	if f.hasSinks {
		dealt = append(dealt, byRow(in[len(in)-1]))
	}
	return dealt
}

// collected takes a result of [..., turns, heads, rows, size] to [..., heads, rows, turns, size], which is the tokens' order.
func (f flash) collected(result *tensor.Tensor) *tensor.Tensor {
	return tensor.Call("movedim.int", result, len(f.batch)-1, -2)[0]
}

package ops

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
)

// A cell takes one step: from the input's and the state's contributions to its
// gates, and the state, to the next state.
type cell struct {
	name          string
	gates, states int
	step          func(input, hidden []Tensor, state []Tensor) []Tensor
}

func recurrentOps() (all []Op) {
	gate := func(input, hidden []Tensor, i int, activation string) Tensor {
		return input[i].Add(hidden[i]).Call(activation)
	}
	for _, kind := range []cell{
		{"lstm", 4, 2, func(in, h, state []Tensor) []Tensor {
			memory := gate(in, h, 1, "sigmoid").Mul(state[1]).Add(gate(in, h, 0, "sigmoid").Mul(gate(in, h, 2, "tanh")))
			return []Tensor{gate(in, h, 3, "sigmoid").Mul(memory.Tanh()), memory}
		}},
		{"gru", 3, 1, func(in, h, state []Tensor) []Tensor {
			candidate := in[2].Add(gate(in, h, 0, "sigmoid").Mul(h[2])).Tanh()
			return []Tensor{candidate.Add(gate(in, h, 1, "sigmoid").Mul(state[0].Sub(candidate)))}
		}},
	} {
		state := []string{1: "Tensor hx", "Tensor[] hx"}[kind.states]
		all = append(all, Op{
			Schema: kind.name + ".input(Tensor input, " + state +
				", Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first)",
			Several: kind.run,
		})
	}
	return all
}

func (kind cell) run(c *Call) []Tensor {
	x, params, layers := c.Self(), c.Tensors("params"), c.Count("num_layers", 1)
	first, directions, each := core.Or(c, "hx", []Tensor(nil)), 1, 2
	if kind.states == 1 {
		first = []Tensor{c.Tensor("hx")}
	}
	if c.Bool("bidirectional") {
		directions = 2
	}
	if c.Bool("has_biases") {
		each = 4
	}
	need.Rank("the input", x.Type, 3, 3)
	if len(first) != kind.states || len(params) != layers*directions*each || slices.Contains(x.Dims[:2], 0) {
		fault.Fail("it needs some steps, %d states, and %d parameters for each layer and direction; there are no projections", kind.states, each)
	}
	if c.Bool("batch_first") {
		x = x.Permute(1, 0, 2)
	}
	last := make([][]Tensor, kind.states)
	for layer := range layers {
		var outputs []Tensor
		for direction := range directions {
			at, state := layer*directions+direction, make([]Tensor, kind.states)
			for i, t := range first {
				need.Rank("the state", t.Type, 3, 3)
				state[i] = t.Select(0, at)
			}
			weights := append(slices.Clone(params[at*each:][:each]), nil, nil)
			outputs = append(outputs, kind.sweep(x, weights, state, direction == 1))
			for i, t := range state {
				last[i] = append(last[i], t)
			}
		}
		x = core.Cat(2, outputs...).Dropout(c.Get("dropout"), c.Bool("train") && layer < layers-1)
	}
	if c.Bool("batch_first") {
		x = x.Permute(1, 0, 2)
	}
	results := []Tensor{x}
	for _, states := range last {
		results = append(results, core.Stack(0, states...))
	}
	return results
}

// sweep runs one layer along the sequence, and leaves its last state in state.
func (kind cell) sweep(x Tensor, weights, state []Tensor, backwards bool) Tensor {
	gates := func(t Tensor) []Tensor {
		return t.Unflatten(-1, []int{kind.gates, -1}).Unbind(-2)
	}
	inputs := x.Linear(weights[0], weights[2]).Unbind(0)
	outputs := make([]Tensor, len(inputs))
	for step := range inputs {
		if backwards {
			step = len(inputs) - 1 - step
		}
		copy(state, kind.step(gates(inputs[step]), gates(state[0].Linear(weights[1], weights[3])), state))
		outputs[step] = state[0]
	}
	return core.Stack(0, outputs...)
}

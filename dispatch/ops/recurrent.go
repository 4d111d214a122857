package ops

// This file has the LSTM and the GRU, as compositions that are unrolled over the sequence. The input's
// share of every gate is one product for the whole sequence, and only the hidden state's is computed
// step by step. Packed sequences and the LSTM's projections are not supported.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
)

// A cell is one kind of recurrent layer.
type cell struct {
	gates int
	// states counts the tensors in its state. The first is the hidden state, which is also the output.
	states int
	// step returns the next state. It is given the input's and the hidden state's share of each gate.
	step func(input, hidden, state []Tensor) []Tensor
}

func recurrentOps() []Op {
	lstm := cell{gates: 4, states: 2, step: lstmStep}
	gru := cell{gates: 3, states: 1, step: gruStep}
	return []Op{
		{
			Schema: "lstm.input(Tensor input, Tensor[] hx, Tensor[] params, bool has_biases, int num_layers, " +
				"float dropout, bool train, bool bidirectional, bool batch_first)",
			Several: func(c *Call) []Tensor { return lstm.run(c, core.Or[[]Tensor](c, "hx", nil)) },
		},
		{
			Schema: "gru.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int num_layers, " +
				"float dropout, bool train, bool bidirectional, bool batch_first)",
			Several: func(c *Call) []Tensor { return gru.run(c, []Tensor{c.Tensor("hx")}) },
		},
	}
}

func lstmStep(input, hidden, state []Tensor) []Tensor {
	const inputGate, forgetGate, cellGate, outputGate = 0, 1, 2, 3
	gate := func(i int) Tensor { return input[i].Add(hidden[i]) }
	kept := gate(forgetGate).Sigmoid().Mul(state[1])
	added := gate(inputGate).Sigmoid().Mul(gate(cellGate).Tanh())
	memory := kept.Add(added)
	return []Tensor{gate(outputGate).Sigmoid().Mul(memory.Tanh()), memory}
}

func gruStep(input, hidden, state []Tensor) []Tensor {
	const resetGate, updateGate, newGate = 0, 1, 2
	reset := input[resetGate].Add(hidden[resetGate]).Sigmoid()
	candidate := input[newGate].Add(reset.Mul(hidden[newGate])).Tanh()
	update := input[updateGate].Add(hidden[updateGate]).Sigmoid()
	return []Tensor{candidate.Add(update.Mul(state[0].Sub(candidate)))}
}

// cellParameters are those of one layer in one direction. The biases may be nil.
type cellParameters struct {
	inputWeight, hiddenWeight Tensor
	inputBias, hiddenBias     Tensor
}

// parametersAt returns those of the ith sweep, from a list that has count of them for each.
func parametersAt(params []Tensor, i, count int) cellParameters {
	own := params[i*count : (i+1)*count]
	p := cellParameters{inputWeight: own[0], hiddenWeight: own[1]}
	if len(own) == 4 {
		p.inputBias, p.hiddenBias = own[2], own[3]
	}
	return p
}

// run returns the last layer's outputs, and then each part of the final state. Those parts, like the
// initial ones, have a row for each layer and direction.
func (kind cell) run(c *Call, initial []Tensor) []Tensor {
	x, params, layers := c.Self(), c.Tensors("params"), c.Count("num_layers", 1)
	directions := 1
	if c.Bool("bidirectional") {
		directions = 2
	}
	paramsPerSweep := 2
	if c.Bool("has_biases") {
		paramsPerSweep = 4
	}
	need.Rank("the input", x.Type, 3, 3)
	if len(initial) != kind.states || len(params) != layers*directions*paramsPerSweep || slices.Contains(x.Dims[:2], 0) {
		fault.Fail("it needs some steps, %d states, and %d parameters for each layer and direction; there are no projections",
			kind.states, paramsPerSweep)
	}
	if c.Bool("batch_first") {
		x = x.Permute(1, 0, 2)
	}
	final := make([][]Tensor, kind.states)
	for layer := range layers {
		outputs := make([]Tensor, directions)
		for direction := range directions {
			row := layer*directions + direction
			state := make([]Tensor, kind.states)
			for i, t := range initial {
				need.Rank("the state", t.Type, 3, 3)
				state[i] = t.Select(0, row)
			}
			outputs[direction], state = kind.sweep(x, parametersAt(params, row, paramsPerSweep), state, direction == 1)
			for i, t := range state {
				final[i] = append(final[i], t)
			}
		}
		isLast := layer == layers-1
		x = core.Cat(2, outputs...).Dropout(c.Get("dropout"), c.Bool("train") && !isLast)
	}
	if c.Bool("batch_first") {
		x = x.Permute(1, 0, 2)
	}
	results := []Tensor{x}
	for _, rows := range final {
		results = append(results, core.Stack(0, rows...))
	}
	return results
}

// sweep runs one layer along the sequence, in one direction. It returns the outputs and the final state.
func (kind cell) sweep(x Tensor, p cellParameters, state []Tensor, backwards bool) (Tensor, []Tensor) {
	splitGates := func(t Tensor) []Tensor { return t.Unflatten(-1, []int{kind.gates, -1}).Unbind(-2) }
	inputs := x.Linear(p.inputWeight, p.inputBias).Unbind(0)
	outputs := make([]Tensor, len(inputs))
	for step := range inputs {
		at := step
		if backwards {
			at = len(inputs) - 1 - step
		}
		input := splitGates(inputs[at])
		hidden := splitGates(state[0].Linear(p.hiddenWeight, p.hiddenBias))
		state = kind.step(input, hidden, state)
		outputs[at] = state[0]
	}
	return core.Stack(0, outputs...), state
}

package model

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A generation follows a batch of prompts, a token at a time. Each step is one compiled graph,
// from the last tokens to the next, so only those cross to the host.
type generation struct {
	GenerateOptions
	model   *LanguageModel
	prompts [][]int
	longest int
	done    []bool
}

// Lengths are rounded up, so that prompts of any length share a few executables.
const (
	promptMultiple = 32
	cacheMultiple  = 128
	// promptChunk is the most tokens that are read at once, which bounds attention's memory too.
	promptChunk = 256
)

func roundedUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

// run gives each token of each row that is not done. The callee may mark a row as done.
func (g *generation) run(emit func(row, id int)) {
	m, batch, length := g.model, len(g.prompts), roundedUp(g.longest, promptMultiple)
	if batch == 0 {
		return
	}
	defer evaluate(m)() // here, since switching inside the compiled step would break its graph
	cache := m.NewCache(batch, roundedUp(length+g.MaxTokens, cacheMultiple))
	defer cache.Free()
	// Rows are padded in front, so that they end together, and with a token that they have anyway.
	rows, padding := make([][]int, batch), make([]int, batch)
	for i, prompt := range g.prompts {
		padding[i] = length - len(prompt)
		rows[i] = append(slices.Repeat(prompt[:1], padding[i]), prompt...)
	}
	cache.pad(padding)

	var seen, ids *tensor.Tensor
	if g.RepetitionPenalty != 0 && g.RepetitionPenalty != 1 {
		m.onDevice(func() { seen = tensor.Full(false, batch, m.config.Vocabulary) })
	}
	defer func() { freeEach(seen, ids) }()
	compiled := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		if seen != nil {
			tensor.Call("scatter_.value", seen, 1, in[0], true)[0].Free()
		}
		return []*tensor.Tensor{g.choose(m.Next(in[0], cache), seen)}
	})
	step := func(in *tensor.Tensor) {
		defer freeEach(in, ids)
		ids = compiled.Call(in)[0]
	}
	for start := 0; start < length; start += promptChunk {
		chunk := make([][]int, batch)
		for i, row := range rows {
			chunk[i] = row[start:min(start+promptChunk, length)]
		}
		m.onDevice(func() { step(tensor.From(chunk)) })
	}
	for made := 1; ; made++ {
		for row, id := range ids.Int64s() {
			if !g.done[row] {
				g.done[row] = !g.IgnoreEnd && slices.Contains(m.config.generation.End, int(id))
				emit(row, int(id))
			}
		}
		if made == g.MaxTokens || !slices.Contains(g.done, false) {
			return
		}
		m.onDevice(func() { step(ids) })
	}
}

// choose uses up [batch, vocabulary] logits, and returns [batch, 1] tokens. The options apply in transformers' order.
func (g *generation) choose(logits, seen *tensor.Tensor) (ids *tensor.Tensor) {
	tensor.Scope(func() {
		scores := logits.Cast(tensor.Float32)
		if seen != nil {
			scores = tensor.Where(seen, tensor.Where(scores.Lt(0), scores.Mul(g.RepetitionPenalty), scores.Div(g.RepetitionPenalty)), scores)
		}
		if g.Temperature == 0 {
			ids = scores.ArgMax(1).Unsqueeze(1).Clone().Keep()
			return
		}
		// With the greatest at 0, no temperature is so low that a score overflows.
		scores = scores.Sub(scores.Max(1).Unsqueeze(1)).Div(max(g.Temperature, 1e-20))
		nucleus, count := g.TopP > 0 && g.TopP < 1, scores.Size(1)
		if g.TopK == 0 && !nucleus {
			ids = g.draw(scores).Keep()
			return
		}
		if g.TopK > 0 {
			count = min(count, g.TopK)
		}
		scores, order := scores.TopK(1, count)
		if nucleus {
			shares := scores.Softmax(1)
			scores = scores.MaskedFill(shares.CumSum(1).Sub(shares).Ge(max(g.TopP, 1e-20)), math.Inf(-1))
		}
		ids = order.Gather(1, g.draw(scores)).Keep()
	})
	logits.Free()
	return ids
}

// draw picks a place in each row of scores, whose greatest is 0.
func (g *generation) draw(scores *tensor.Tensor) *tensor.Tensor {
	if g.MinP > 0 {
		scores = scores.MaskedFill(scores.Lt(math.Log(g.MinP)), math.Inf(-1))
	}
	return scores.Softmax(1).Multinomial(1, true)
}

package model

// Texts run in batches of few shapes, so that similar calls share executables. They are sorted by length.
// Each batch is padded to a power of two in both dimensions, and is launched by itself.

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/model/internal/bert"
	"github.com/gotpu/gotpu/tensorrt/model/internal/tokenizer"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Embed returns a vector for each text, as [texts, size], pooled as the model's files say. As in
// sentence-transformers, long texts are truncated, nothing is dropped out, and no gradients are recorded.
func (e *Encoder) Embed(texts ...string) *tensor.Tensor {
	e.need("Embed")
	return e.embed("Embed", e.DefaultPrompt, texts)
}

// EmbedAs is [Encoder.Embed] with one of the Prompts before each text, by its name, such as "query" or "document".
func (e *Encoder) EmbedAs(prompt string, texts ...string) *tensor.Tensor {
	e.need("EmbedAs")
	return e.embed("EmbedAs", prompt, texts)
}

// Tokens returns those that [Encoder.Embed] makes of a text, before it truncates them to MaxLength.
func (e *Encoder) Tokens(text string) []int {
	const op = "Tokens"
	e.need(op)
	return e.Tokenizer.encode(op, e.prompt(op, e.DefaultPrompt)+text, true)
}

// EmbedTokens is [Encoder.Embed] for rows such as [Encoder.Tokens] returns. It truncates nothing,
// so a row of more than MaxLength tokens is an error.
func (e *Encoder) EmbedTokens(rows ...[]int) *tensor.Tensor {
	const op = "EmbedTokens"
	e.need(op)
	if len(rows) == 0 {
		dispatch.Fail(op, "there are no rows")
	}
	encodings := make([]tokenizer.Encoding, len(rows))
	for i, ids := range rows {
		if len(ids) == 0 || len(ids) > e.MaxLength {
			dispatch.Fail(op, "row %d has %d tokens, and must have from 1 to the MaxLength of %d", i, len(ids), e.MaxLength)
		}
		if low, high := slices.Min(ids), slices.Max(ids); low < 0 || high >= e.Vocabulary() {
			dispatch.Fail(op, "row %d has tokens from %d to %d, and the model's are from 0 to %d", i, low, high, e.Vocabulary()-1)
		}
		encodings[i] = tokenizer.Encoding{IDs: ids, TypeIDs: make([]int, len(ids))}
	}
	return e.embedRows(op, e.prompt(op, e.DefaultPrompt), encodings)
}

func (e *Encoder) embed(op, promptName string, texts []string) *tensor.Tensor {
	prompt := e.prompt(op, promptName)
	return e.embedRows(op, prompt, e.encode(op, prepend(prompt, texts), nil))
}

// embedRows takes rows that start with a prompt.
func (e *Encoder) embedRows(op, prompt string, rows []tokenizer.Encoding) *tensor.Tensor {
	skipped := 0
	if prompt != "" && e.settings.SkipsPrompt {
		// The token that ends the prompt alone is not there when a text follows.
		ids := e.encode(op, []string{prompt}, nil)[0].IDs
		skipped = len(ids)
		if skipped > 0 && e.Tokenizer.inner.Decode(ids[skipped-1:], false) == "" {
			skipped--
		}
	}
	return e.infer(op, rows, func(b Batch) *tensor.Tensor { return e.pooled(op, b, skipped) })
}

func (e *Encoder) prompt(op, name string) string {
	prompt, known := e.Prompts[name]
	if !known && name != "" {
		dispatch.Fail(op, "the model has no prompt named %q; its Prompts are %q", name, slices.Sorted(maps.Keys(e.Prompts)))
	}
	return prompt
}

func prepend(prompt string, texts []string) (prompted []string) {
	for _, text := range texts {
		prompted = append(prompted, prompt+text)
	}
	return prompted
}

// Prediction is the most likely class of a text.
type Prediction struct {
	Label string
	// Score is that class's probability, and Scores has every class's, in the order of [Encoder.Labels].
	Score  float64
	Scores []float64
}

// Classify labels each text, as transformers' text-classification pipeline does. The scores are the
// softmax of the logits, or their sigmoids if there is one label or a text may have several. A regression keeps its logits.
func (e *Encoder) Classify(texts ...string) []Prediction { return e.classify("Classify", texts, nil) }

// ClassifyPairs is [Encoder.Classify] for pairs of texts, such as premises and hypotheses.
func (e *Encoder) ClassifyPairs(firsts, seconds []string) []Prediction {
	return e.classify("ClassifyPairs", firsts, nonNil(seconds))
}

// nonNil keeps a missing list of second texts from meaning that there are no pairs.
func nonNil(seconds []string) []string { return append([]string{}, seconds...) }

func (e *Encoder) classify(op string, texts, seconds []string) (predictions []Prediction) {
	e.needTextHead(op)
	labels := e.config.Labels
	activation := func(logits *tensor.Tensor) *tensor.Tensor { return logits.Softmax(-1) }
	switch {
	case e.config.Problem == "regression":
		activation = (*tensor.Tensor).Clone
	case e.config.Problem == "multi_label_classification" || len(labels) == 1:
		activation = (*tensor.Tensor).Sigmoid
	}
	scores := e.scores(op, e.encode(op, texts, seconds), activation)
	defer scores.Free()
	if scores.Size(1) != len(labels) {
		dispatch.Fail(op, "the Classifier gives %d logits, and the model has %d labels", scores.Size(1), len(labels))
	}
	for row := range slices.Chunk(scores.Float64s(), len(labels)) {
		best := max(slices.Index(row, slices.Max(row)), 0) // a NaN is not found
		predictions = append(predictions, Prediction{Label: labels[best], Score: row[best], Scores: row})
	}
	return predictions
}

// Score gives pairs of texts the scores that sentence-transformers' CrossEncoder does, in Float32 at
// least. The result is [pairs], or for a model of several labels, [pairs, labels].
func (e *Encoder) Score(firsts, seconds []string) *tensor.Tensor {
	return e.score("Score", firsts, seconds)
}

func (e *Encoder) score(op string, firsts, seconds []string) *tensor.Tensor {
	e.needTextHead(op)
	rows := e.encode(op, prepend(e.prompt(op, e.DefaultPrompt), firsts), nonNil(seconds))
	scores := e.scores(op, rows, nn.Part("activation_fn", e.ScoreActivation))
	defer scores.Free()
	return scores.Squeeze(1)
}

// Ranked is a document, with its place among those that were given and its score.
type Ranked struct {
	Index int
	Score float64
	Text  string
}

// Rerank scores each document against a query, and returns them with the best first.
func (e *Encoder) Rerank(query string, documents ...string) []Ranked {
	const op = "Rerank"
	e.needTextHead(op)
	if len(e.config.Labels) != 1 {
		dispatch.Fail(op, "a reranker has one label, and this model has %d; Score and ClassifyPairs take it", len(e.config.Labels))
	}
	ranked := []Ranked{}
	if len(documents) == 0 {
		return ranked
	}
	scores := e.score(op, slices.Repeat([]string{query}, len(documents)), documents)
	defer scores.Free()
	values := scores.Float64s()
	for i, text := range documents {
		ranked = append(ranked, Ranked{Index: i, Score: values[i], Text: text})
	}
	slices.SortStableFunc(ranked, func(a, b Ranked) int { return cmp.Compare(b.Score, a.Score) })
	return ranked
}

func (e *Encoder) needTextHead(op string) {
	e.needHead(op)
	if e.config.Head == bert.TokenHead {
		dispatch.Fail(op, "the model labels each token, and not whole texts; use Logits")
	}
}

func (e *Encoder) scores(op string, rows []tokenizer.Encoding, activation nn.Step) *tensor.Tensor {
	return e.infer(op, rows, func(b Batch) *tensor.Tensor {
		logits := e.logits(op, b)
		return activation(logits.Cast(max(logits.DType(), tensor.Float32)))
	})
}

// Tokenize makes one batch of some texts, on the model's device, with no prompt before them.
// They are truncated to MaxLength, and padded to a power of two, so that batches share executables.
func (e *Encoder) Tokenize(texts ...string) Batch {
	return e.pad(e.encode("Tokenize", texts, nil))
}

// TokenizePairs is [Encoder.Tokenize] for pairs of texts. The longer of each loses tokens first.
func (e *Encoder) TokenizePairs(firsts, seconds []string) Batch {
	return e.pad(e.encode("TokenizePairs", firsts, nonNil(seconds)))
}

// encode takes pairs unless seconds is nil.
func (e *Encoder) encode(op string, texts, seconds []string) []tokenizer.Encoding {
	e.need(op)
	switch {
	case len(texts) == 0:
		dispatch.Fail(op, "there are no texts")
	case seconds != nil && len(seconds) != len(texts):
		dispatch.Fail(op, "each text needs a partner, and there are %d first texts and %d second", len(texts), len(seconds))
	case e.MaxLength < 1 || e.MaxLength > e.config.MaxLength():
		dispatch.Fail(op, "MaxLength is %d, and must be from 1 to the model's %d positions", e.MaxLength, e.config.MaxLength())
	}
	return e.Tokenizer.encodeRows(op, texts, BatchOptions{Pairs: seconds, MaxLength: e.MaxLength})
}

const shortestBatch = 16

func ceilToPowerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

// pad always pads on the right, since BERT's positions would otherwise depend on the other texts.
func (e *Encoder) pad(rows []tokenizer.Encoding) (b Batch) {
	length := min(ceilToPowerOfTwo(max(longestRow(rows), shortestBatch)), e.MaxLength)
	padID := *cmp.Or(e.config.PadID, new(0))
	tensor.OnDevice(e.firstScale().Device(), func() { b = padRows(rows, length, padID, false) })
	return b
}

// infer returns a row of forward's results for each encoding, in their order.
func (e *Encoder) infer(op string, rows []tokenizer.Encoding, forward func(Batch) *tensor.Tensor) (results *tensor.Tensor) {
	if e.BatchSize < 1 {
		dispatch.Fail(op, "BatchSize is %d, and must be at least 1", e.BatchSize)
	}
	order := make([]int, len(rows))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return len(rows[b].IDs) - len(rows[a].IDs) })
	var parts []*tensor.Tensor
	defer func() { freeEach(parts...) }()
	// places has where each encoding's result lies among all the batches' rows.
	places, done := make([]int, len(rows)), 0
	defer evaluate(e)()
	tensor.NoGrad(func() {
		for chosen := range slices.Chunk(order, e.BatchSize) {
			var batch []tokenizer.Encoding
			for i, row := range chosen {
				places[row] = done + i
				batch = append(batch, rows[row])
			}
			// The last text fills the batch up.
			for len(batch) < min(ceilToPowerOfTwo(len(chosen)), e.BatchSize) {
				batch = append(batch, batch[len(batch)-1])
			}
			parts = append(parts, e.launch(op, batch, forward))
			done += len(batch)
		}
		results = tensor.Pipe(parts[0], func(first *tensor.Tensor) *tensor.Tensor {
			return tensor.Cat(0, parts...).IndexSelect(0, tensor.From(places).To(first.Device()))
		})
	})
	return results
}

// launch keeps a batch's graph apart from the next one's, and from what the caller does with the result.
func (e *Encoder) launch(op string, rows []tokenizer.Encoding, forward func(Batch) *tensor.Tensor) *tensor.Tensor {
	b := e.pad(rows)
	defer b.Free()
	result := tensor.Pipe(b.IDs, func(*tensor.Tensor) *tensor.Tensor { return forward(b) })
	(*dispatch.Handle)(result).Launch(op, "a batch of texts")
	return result
}

package model

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/model/internal/tokenizer"
)

// GenerateOptions say how a text goes on. With none, Generate takes the likeliest token each time.
// In a chat, MaxTokens and the options for drawing tokens that are 0 come from the model's generation_config.json.
type GenerateOptions struct {
	// MaxTokens is the most that are added. If it is 0, it is 64, or in a chat the model's own limit
	// or else 1,024. The model's context is a limit too.
	MaxTokens int
	// Temperature, if above 0, has tokens drawn at random, from the logits divided by it.
	// [tensor.Seed] makes that repeatable.
	Temperature float64
	// TopK and TopP, unless they are 0, keep the draw to the K likeliest tokens, and to the fewest
	// likeliest whose probabilities add up to P. With either, a Temperature of 0 stands for 1.
	TopK int
	TopP float64
	// MinP likewise keeps it to the tokens that are at least P times as likely as the likeliest.
	MinP float64
	// Greedy takes the likeliest token each time, even in a chat with a model whose settings say to draw.
	Greedy bool
	// RepetitionPenalty, if above 1, counts against the tokens that are already in the text.
	// If it is 0, it is the one in the model's generation_config.json. With 1 there is none.
	RepetitionPenalty float64
	// Stop ends a text before the first of these that is generated.
	Stop []string
	// IgnoreEnd goes on past the tokens by which the model ends a text.
	IgnoreEnd bool
	// IgnoreConfig takes only the start and end tokens from the model's generation_config.json.
	// Without it, a setting there that is not supported, such as num_beams, is an error.
	IgnoreConfig bool
	// Chat has the tools, and the rest that is only for Chat and StreamChat.
	Chat ChatOptions
}

func (o GenerateOptions) draws() bool {
	return o.Temperature > 0 || o.TopK > 0 || o.TopP > 0 || o.MinP > 0
}

// Generate returns the text with which the model follows a prompt. It takes at most one set of options.
func (m *LanguageModel) Generate(prompt string, options ...GenerateOptions) string {
	return m.generateAll("Generate", []string{prompt}, options)[0]
}

// GenerateBatch is [LanguageModel.Generate] for several prompts of any lengths, at once.
func (m *LanguageModel) GenerateBatch(prompts []string, options ...GenerateOptions) []string {
	return m.generateAll("GenerateBatch", prompts, options)
}

// Stream gives [LanguageModel.Generate]'s text as it is made, in pieces of whole characters.
// Leaving the loop stops the model.
//
//	for piece := range lm.Stream("Once upon a time") { fmt.Print(piece) }
func (m *LanguageModel) Stream(prompt string, options ...GenerateOptions) iter.Seq[string] {
	return func(yield func(string) bool) {
		m.generateText("Stream", []string{prompt}, options, func(_ int, piece string) bool { return yield(piece) })
	}
}

// GenerateTokens is [LanguageModel.GenerateBatch] without a tokenizer. It returns the
// tokens that follow each prompt, with the one that ends the text.
func (m *LanguageModel) GenerateTokens(prompts [][]int, options ...GenerateOptions) [][]int {
	g := m.newGeneration("GenerateTokens", prompts, withoutChat("GenerateTokens", options))
	if len(g.Stop) > 0 {
		dispatch.Fail("GenerateTokens", "Stop is for text; use GenerateBatch")
	}
	rows := make([][]int, len(prompts))
	g.run(func(row, id int) { rows[row] = append(rows[row], id) })
	return rows
}

func (m *LanguageModel) generateAll(op string, prompts []string, options []GenerateOptions) []string {
	texts := make([]string, len(prompts))
	m.generateText(op, prompts, options, func(row int, piece string) bool {
		texts[row] += piece
		return true
	})
	return texts
}

func (m *LanguageModel) generateText(op string, prompts []string, options []GenerateOptions, yield func(row int, piece string) bool) {
	t := m.needTokenizer(op)
	ids := make([][]int, len(prompts))
	for row, prompt := range prompts {
		ids[row] = t.encode(op, prompt, true)
		if len(ids[row]) == 0 {
			ids[row] = m.config.generation.Start
		}
	}
	m.newGeneration(op, ids, withoutChat(op, options)).runToText(t, ids, yield)
}

func (m *LanguageModel) needTokenizer(op string) *Tokenizer {
	m.need(op)
	if m.Tokenizer == nil {
		dispatch.Fail(op, "the model came without a tokenizer.json; set its Tokenizer, or use GenerateTokens")
	}
	m.Tokenizer.need(op)
	return m.Tokenizer
}

// oneOf returns the only set of options, or the zero value if there is none.
func oneOf[Options any](op string, options []Options) (only Options) {
	if len(options) > 1 {
		dispatch.Fail(op, "it takes at most one set of options, not %d", len(options))
	}
	if len(options) == 1 {
		only = options[0]
	}
	return only
}

func withoutChat(op string, options []GenerateOptions) GenerateOptions {
	o := oneOf(op, options)
	if o.Chat.isSet() {
		dispatch.Fail(op, "the options in Chat are for Chat and StreamChat, which run the model's template")
	}
	return o
}

// runToText decodes each row's new tokens as they would read after those in before. It ends a row when yield returns false for it.
func (g *generation) runToText(t *Tokenizer, before [][]int, yield func(row int, piece string) bool) {
	streams, held, closed := make([]*tokenizer.Stream, len(before)), make([]string, len(before)), make([]bool, len(before))
	for row, ids := range before {
		streams[row] = t.inner.Stream(ids)
	}
	give := func(row int, text string, last bool) {
		ready, stopped := beforeStop(held[row]+text, g.Stop, last)
		held[row] = (held[row] + text)[len(ready):]
		closed[row] = ready != "" && !yield(row, ready) || stopped
		if closed[row] {
			g.done[row] = true
		}
	}
	g.run(func(row, id int) {
		if !g.done[row] { // as it is at the token that ends the text
			give(row, streams[row].Add(id), false)
		}
	})
	for row, s := range streams {
		if !closed[row] {
			give(row, s.Rest(), true)
		}
	}
}

// beforeStop returns a text up to its first stop. Unless nothing more will come, it holds
// back an ending that may be the start of one.
func beforeStop(text string, stops []string, last bool) (ready string, stopped bool) {
	end := len(text)
	for _, stop := range stops {
		if i := strings.Index(text, stop); i >= 0 {
			end, stopped = min(end, i), true
		}
	}
	for i := 0; i < end && !stopped && !last; i++ {
		if slices.ContainsFunc(stops, func(stop string) bool { return strings.HasPrefix(stop, text[i:]) }) {
			end = i
		}
	}
	return text[:end], stopped
}

func (m *LanguageModel) newGeneration(op string, prompts [][]int, options GenerateOptions) *generation {
	m.need(op)
	g := &generation{GenerateOptions: options, model: m, prompts: prompts, done: make([]bool, len(prompts))}
	switch {
	case g.MaxTokens < 0 || g.TopK < 0 || !(g.Temperature >= 0) || !(g.RepetitionPenalty >= 0):
		dispatch.Fail(op, "MaxTokens, Temperature, TopK and RepetitionPenalty cannot be negative")
	case !(g.TopP >= 0 && g.TopP <= 1):
		dispatch.Fail(op, "TopP must be from 0 to 1, not %v", g.TopP)
	case !(g.MinP >= 0 && g.MinP <= 1):
		dispatch.Fail(op, "MinP must be from 0 to 1, not %v", g.MinP)
	case g.Greedy && g.draws():
		dispatch.Fail(op, "Greedy draws no tokens, so Temperature, TopK, TopP and MinP must be 0")
	case slices.Contains(g.Stop, ""):
		dispatch.Fail(op, "Stop has an empty text, which would end everything at once")
	}
	if g.draws() {
		g.Temperature = cmp.Or(g.Temperature, 1)
	}
	c := &m.config
	if !g.IgnoreConfig {
		if names := c.generation.unfollowed; len(names) > 0 {
			dispatch.Fail(op, "the model's settings for generating have %s, which is not supported; to generate without, set IgnoreConfig", strings.Join(names, " and "))
		}
		g.RepetitionPenalty = cmp.Or(g.RepetitionPenalty, c.generation.Penalty)
	}
	for row, prompt := range prompts {
		if len(prompt) == 0 || len(prompt) >= c.Context {
			dispatch.Fail(op, "prompt %d has %d tokens, and the model can follow from 1 to %d", row, len(prompt), c.Context-1)
		}
		if low, high := slices.Min(prompt), slices.Max(prompt); low < 0 || high >= c.Vocabulary {
			dispatch.Fail(op, "prompt %d has tokens from %d to %d, and the model's are from 0 to %d", row, low, high, c.Vocabulary-1)
		}
		g.longest = max(g.longest, len(prompt))
	}
	g.MaxTokens = min(cmp.Or(g.MaxTokens, 64), c.Context-g.longest)
	if read := g.longest + g.MaxTokens - 1; c.cacheWindow > 0 && read > c.cacheWindow && !g.IgnoreConfig {
		dispatch.Fail(op, "config.json has a sliding_window or an attention_chunk_size of %d, which transformers applies to the cache of a %s model "+
			"and not to its prompt; that is not supported for %d tokens. To let each token see all before it, set IgnoreConfig", c.cacheWindow, c.Type, read)
	}
	return g
}

package model

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/engine"
)

// GenerateOptions say how a text goes on. With none, Generate takes the likeliest token each time.
// In a chat, MaxTokens and the options for drawing tokens that are 0 come from the model's generation_config.json.
type GenerateOptions struct {
	// MaxTokens is the most that are added. If it is 0, it is 64, or in a chat the model's own limit
	// or else 1,024. The model's context is a limit too.
	MaxTokens int
	// Temperature, if above 0, has tokens drawn at random, from the logits divided by it.
	Temperature float64
	// Seed, if not nil, decides each prompt's draws, whatever else is in its batch. Otherwise [tensor.Seed] makes them repeatable.
	Seed *uint64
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
	// PresencePenalty is taken once from the logit of each token that has been generated, and FrequencyPenalty each time that it has.
	PresencePenalty, FrequencyPenalty float64
	// LogitBias is added to some tokens' logits.
	LogitBias map[int]float64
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
	if len(g.stops) > 0 {
		dispatch.Fail("GenerateTokens", "Stop is for text; use GenerateBatch")
	}
	rows := make([][]int, len(prompts))
	g.run(func(row int, t engine.Token) bool {
		rows[row] = append(rows[row], t.ID)
		return true
	})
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

// A generation is the requests of one call.
type generation struct {
	op       string
	model    *LanguageModel
	requests []engine.Request
	stops    []string
}

func (m *LanguageModel) newGeneration(op string, prompts [][]int, o GenerateOptions) *generation {
	m.need(op)
	if slices.Contains(o.Stop, "") {
		dispatch.Fail(op, "Stop has an empty text, which would end everything at once")
	}
	g := &generation{op: op, model: m, stops: o.Stop}
	for row, prompt := range prompts {
		g.requests = append(g.requests, m.request(op, fmt.Sprint("prompt ", row), prompt, o))
	}
	if o.draws() && o.Seed == nil {
		for row, stream := range dispatch.SplitRandom(op, len(prompts)) {
			g.requests[row].Seed = &stream.Seed
		}
	}
	return g
}

// run gives yield each token of each row, and ends a row when that returns false for it.
func (g *generation) run(yield func(row int, t engine.Token) bool) {
	engine.Generate(g.op, g.model.forEngine(g.op), g.requests, yield)
}

// runToText decodes each row's new tokens as they would read after those in before. It ends a row when yield returns false for it.
func (g *generation) runToText(t *Tokenizer, before [][]int, yield func(row int, piece string) bool) {
	streams, closed := make([]*TextStream, len(before)), make([]bool, len(before))
	for row, ids := range before {
		streams[row] = t.NewTextStream(ids, g.stops...)
	}
	g.run(func(row int, token engine.Token) bool {
		if !token.End {
			text, stopped := streams[row].Add(token.ID)
			closed[row] = text != "" && !yield(row, text) || stopped
		}
		return !closed[row]
	})
	for row, s := range streams {
		if text, _ := s.End(); text != "" && !closed[row] {
			yield(row, text)
		}
	}
}

// NewRequest returns what [LanguageModel.Generate] asks of an engine for some tokens, with the model's own end tokens and
// settings. An empty prompt stands for the start token. Stop and Chat are for text, and are left to the caller.
func (m *LanguageModel) NewRequest(prompt []int, options GenerateOptions) (r engine.Request, err error) {
	const op = "NewRequest"
	err = dispatch.Try(func() {
		m.need(op)
		if len(prompt) == 0 {
			prompt = m.config.generation.Start
		}
		r = m.request(op, "the prompt", prompt, options)
	})
	return r, err
}

// NewChatRequest is [LanguageModel.NewRequest] for [LanguageModel.Chat], which takes more from the model's settings.
func (m *LanguageModel) NewChatRequest(prompt []int, options GenerateOptions) (r engine.Request, err error) {
	const op = "NewChatRequest"
	err = dispatch.Try(func() {
		m.need(op)
		r = m.request(op, "the prompt", prompt, m.config.generation.forChat(op, options, len(prompt)))
	})
	return r, err
}

// request calls the prompt by a name in its errors.
func (m *LanguageModel) request(op, name string, prompt []int, o GenerateOptions) engine.Request {
	c := &m.config
	if len(prompt) == 0 || len(prompt) >= c.Context {
		dispatch.Fail(op, "%s has %d tokens, and the model can follow from 1 to %d", name, len(prompt), c.Context-1)
	}
	if low, high := slices.Min(prompt), slices.Max(prompt); low < 0 || high >= c.Vocabulary {
		dispatch.Fail(op, "%s has tokens from %d to %d, and the model's are from 0 to %d", name, low, high, c.Vocabulary-1)
	}
	r := engine.Request{
		Prompt: prompt, MaxTokens: min(cmp.Or(o.MaxTokens, 64), c.Context-len(prompt)),
		Temperature: o.Temperature, TopK: o.TopK, TopP: o.TopP, MinP: o.MinP, Seed: o.Seed,
		LogitBias: o.LogitBias, RepetitionPenalty: o.RepetitionPenalty, PresencePenalty: o.PresencePenalty, FrequencyPenalty: o.FrequencyPenalty,
	}
	if err := r.Check(c.Vocabulary, c.Context); err != nil {
		dispatch.Fail(op, "%v", err)
	}
	if o.Greedy && o.draws() {
		dispatch.Fail(op, "Greedy draws no tokens, so Temperature, TopK, TopP and MinP must be 0")
	}
	if o.draws() {
		r.Temperature = cmp.Or(r.Temperature, 1)
	}
	if !o.IgnoreEnd {
		r.End = slices.Clone(c.generation.End)
	}
	if o.IgnoreConfig {
		return r
	}
	if names := c.generation.unfollowed; len(names) > 0 {
		dispatch.Fail(op, "the model's settings for generating have %s, which is not supported; to generate without, set IgnoreConfig", strings.Join(names, " and "))
	}
	if read := len(prompt) + r.MaxTokens - 1; c.cacheWindow > 0 && read > c.cacheWindow {
		dispatch.Fail(op, "config.json has a sliding_window or an attention_chunk_size of %d, which transformers applies to the cache of a %s model "+
			"and not to its prompt; that is not supported for %d tokens. To let each token see all before it, set IgnoreConfig", c.cacheWindow, c.Type, read)
	}
	r.RepetitionPenalty = cmp.Or(r.RepetitionPenalty, c.generation.Penalty)
	return r
}

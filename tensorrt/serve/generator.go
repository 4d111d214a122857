package serve

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/servelog"
	"github.com/gotpu/gotpu/tensorrt/engine"
	"github.com/gotpu/gotpu/tensorrt/model"
)

// A generator runs a language model's requests on its engine.
type generator struct {
	model      *model.LanguageModel
	tokenizer  *model.Tokenizer
	vocabulary int
	engine     *engine.Engine
	history    *servelog.Log
	// These have what a request gets for the sampling parameters that it leaves out.
	completionDefaults, chatDefaults engine.Request
}

// newGenerator fills in the options that the engine decides.
func newGenerator(m *model.LanguageModel, o *Options) (*generator, error) {
	g := &generator{model: m, tokenizer: m.Tokenizer, vocabulary: m.Config().Vocabulary}
	if err := g.findDefaults(o.IgnoreConfig); err != nil {
		_, cause, _ := strings.Cut(err.Error(), "Request: ")
		return nil, errors.New(cmp.Or(cause, err.Error()))
	}
	var err error
	g.engine, err = m.NewEngine(engine.Options{
		MaxSequences: o.MaxBatch, MaxQueue: o.MaxQueue, MaxLength: o.MaxLength, ChunkSize: o.ChunkSize,
		CacheTokens: o.CacheTokens, PageSize: o.PageSize, CacheDType: o.CacheDType, NoPrefixSharing: o.NoPrefixSharing,
		OnStep: g.logStep,
	})
	if err != nil {
		return nil, err
	}
	chosen, stats := g.engine.Options(), g.engine.Stats()
	o.MaxBatch, o.MaxLength = chosen.MaxSequences, chosen.MaxLength
	g.history = servelog.Open(servelog.Heading{
		Model: o.Name, MaxBatch: o.MaxBatch, MaxQueue: o.MaxQueue, Started: time.Now(),
		Pages: stats.Pages, PageSize: chosen.PageSize, CacheBytes: stats.CacheBytes,
	}, g.load)
	return g, nil
}

// findDefaults gives a chat the model's own settings, if those say to draw tokens. Otherwise the defaults are the specification's.
func (g *generator) findDefaults(ignoreConfig bool) (err error) {
	anyPrompt, options := []int{0}, model.GenerateOptions{MaxTokens: 1, IgnoreConfig: ignoreConfig}
	if g.completionDefaults, err = g.model.NewRequest(anyPrompt, options); err != nil {
		return err
	}
	if g.chatDefaults, err = g.model.NewChatRequest(anyPrompt, options); err != nil {
		return err
	}
	g.completionDefaults.Temperature = 1
	g.chatDefaults.Temperature = cmp.Or(g.chatDefaults.Temperature, 1)
	return nil
}

func (g *generator) load() servelog.Load {
	s := g.engine.Stats()
	return servelog.Load{Running: s.Running, Waiting: s.Waiting, PagesUsed: s.PagesUsed, PagesCached: s.PagesCached}
}

func (g *generator) logStep(s engine.Step) {
	// A step that reads prompts leaves out the sequences that are decoding.
	running := s.Sequences
	if s.Prefill {
		running = max(running, g.engine.Stats().Running)
	}
	step := servelog.Step{
		Number: s.Number, Start: s.Start, Duration: s.Duration, Prefill: s.Prefill,
		Load:   servelog.Load{Running: running, Waiting: s.Waiting, PagesUsed: s.PagesUsed, PagesCached: s.PagesCached},
		Cached: s.CachedTokens, Generated: s.Generated, SetAsides: s.SetAsides,
		Programs: func() []*event.Program {
			if p := s.Program(); p != nil {
				return []*event.Program{p}
			}
			return nil
		},
	}
	if s.Prefill {
		step.Read = s.Tokens
	}
	g.history.AddStep(step)
}

// needGenerator refuses a request to an encoder's server.
func (s *server) needGenerator() (*generator, error) {
	if s.generator == nil {
		return nil, invalid("model", "the model %q is an encoder, so it only makes embeddings", s.options.Name)
	}
	return s.generator, nil
}

// A length is the most tokens that a request wants in each choice.
type length struct {
	// param is the parameter that gave it. If there is none, it is a default, which is cut to fit.
	param  string
	tokens int
}

// sequencesFor returns the engine's request for each choice that follows a prompt.
func (s *server) sequencesFor(o *order, param string, prompt []int, most length) ([]engine.Request, error) {
	limit := s.options.MaxLength
	room := limit - max(len(prompt), 1)
	if most.param != "" && most.tokens > room {
		refusal := invalid(most.param, "%s is %d, and after a prompt of %d tokens the limit of %d leaves %d", most.param, most.tokens, len(prompt), limit, room)
		refusal.code = "context_length_exceeded"
		return nil, refusal
	}
	base, err := s.generator.model.NewRequest(prompt, model.GenerateOptions{
		MaxTokens: max(min(most.tokens, room), 1), IgnoreEnd: o.ignoreEnd, IgnoreConfig: s.options.IgnoreConfig,
	})
	if err != nil {
		return nil, blamed(param, "NewRequest", err)
	}
	sequences := make([]engine.Request, o.choices)
	for i := range sequences {
		r := o.sampling
		r.Prompt, r.MaxTokens, r.End, r.Seed = base.Prompt, base.MaxTokens, base.End, o.seedOf(i)
		sequences[i] = r
	}
	return sequences, nil
}

// checkCount refuses a request that even an empty queue could not take.
func (s *server) checkCount(sequences int) error {
	if sequences > s.placeCount {
		return tooLarge("too_many_choices", "", "the request asks for %d texts, and the batch and the queue together hold %d", sequences, s.placeCount)
	}
	return nil
}

package serve

import "unicode/utf8"

// defaultCompletionTokens is the specification's.
const defaultCompletionTokens = 16

func prepareCompletion(x *exchange, request *object) (job, error) {
	s := x.server
	g, err := s.needGenerator()
	if err != nil {
		return job{}, err
	}
	prompts := request.inputs("prompt", g.vocabulary)
	r := &reply{order: readOrder(request, g.completionDefaults, g.vocabulary), continues: true}
	most := length{tokens: request.integer("max_tokens", 0, maxInteger, defaultCompletionTokens)}
	if request.has("max_tokens") {
		most.param = "max_tokens"
	}
	r.empty = most.tokens == 0
	r.sampling.LogProbs, r.sampling.TopLogProbs = request.has("logprobs"), request.integer("logprobs", 0, maxTopLogProbs, 0)
	f := &completionFormat{choices: r.choices, logProbs: r.sampling.LogProbs, echo: request.flag("echo")}
	if f.echo && f.logProbs {
		request.rejectAs("unsupported_parameter", "echo", "is not supported together with logprobs, since a prompt's tokens are not scored")
	}
	if best := request.integer("best_of", 0, maxChoices, 1); best > 1 && best != r.choices {
		request.rejectAs("unsupported_parameter", "best_of", "is not supported, except as 1 or as n")
	}
	request.refuse([]unsupported{{name: "suffix", neutral: []string{`""`}}})
	if err := request.finish(); err != nil {
		return job{}, err
	}
	if err := s.checkCount(len(prompts) * r.choices); err != nil {
		return job{}, err
	}
	err = tokenize("prompt", prompts, s.options.MaxLength-1, func(param, text string) (ids []int, err error) {
		err = blame(param, "Encode", func() { ids = g.tokenizer.Encode(text) })
		return ids, err
	})
	if err != nil {
		return job{}, err
	}
	for _, p := range prompts {
		sequences, err := s.sequencesFor(&r.order, "prompt", p.tokens, most)
		if err != nil {
			return job{}, err
		}
		r.sequences = append(r.sequences, sequences...)
		if p.isTokens {
			p.text = g.tokenizer.Decode(p.tokens)
		}
		f.prompts = append(f.prompts, p.text)
	}
	r.format = f
	return r.job(x), nil
}

type completionFormat struct {
	// prompts has each one's text, and so many choices follow each.
	prompts        []string
	choices        int
	echo, logProbs bool
}

type completionChoice struct {
	Index    int                 `json:"index"`
	Text     string              `json:"text"`
	LogProbs *completionLogProbs `json:"logprobs"`
	Finish   *string             `json:"finish_reason"`
}

type completionLogProbs struct {
	Tokens   []string             `json:"tokens"`
	LogProbs []float64            `json:"token_logprobs"`
	Top      []map[string]float64 `json:"top_logprobs"`
	// Offsets count characters from the start of the prompt.
	Offsets []int `json:"text_offset"`
}

func (*completionFormat) names() (idPrefix, whole, chunk string) {
	return "cmpl-", "text_completion", "text_completion"
}

func (f *completionFormat) promptOf(choice int) string { return f.prompts[choice/f.choices] }

func (f *completionFormat) opening(choice int) any {
	if !f.echo {
		return nil
	}
	return f.chunk(piece{choice: choice, text: f.promptOf(choice)})
}

func (f *completionFormat) whole(p piece) any {
	if f.echo {
		p.text = f.promptOf(p.choice) + p.text
	}
	return f.chunk(p)
}

func (f *completionFormat) chunk(p piece) any {
	choice := completionChoice{Index: p.choice, Text: p.text, Finish: orNull(p.finish)}
	if !f.logProbs {
		return choice
	}
	const bytesPrefix = "bytes:"
	start := utf8.RuneCountInString(f.promptOf(p.choice))
	scores := &completionLogProbs{Tokens: []string{}, LogProbs: []float64{}, Top: []map[string]float64{}, Offsets: []int{}}
	for _, token := range p.tokens {
		// The generated token is always among these. Of others that are spelt alike, the likeliest is kept.
		top := map[string]float64{token.spelling(bytesPrefix): token.logProb}
		for _, c := range token.top {
			if _, taken := top[c.spelling(bytesPrefix)]; !taken {
				top[c.spelling(bytesPrefix)] = c.logProb
			}
		}
		scores.Tokens = append(scores.Tokens, token.spelling(bytesPrefix))
		scores.LogProbs = append(scores.LogProbs, token.logProb)
		scores.Top = append(scores.Top, top)
		scores.Offsets = append(scores.Offsets, start+token.offset)
	}
	choice.LogProbs = scores
	return choice
}

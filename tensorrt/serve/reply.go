package serve

import (
	"crypto/rand"
	"net/http"
	"strings"
	"time"

	"github.com/gotpu/gotpu/tensorrt/engine"
)

// A format is how a route writes its choices.
type format interface {
	// names gives what an id starts with, and the object's type, whole and in a stream.
	names() (idPrefix, whole, chunk string)
	// opening returns a choice's first chunk, or nil if it needs none.
	opening(choice int) any
	// chunk writes a piece of a choice, and whole a piece that has all of it.
	chunk(p piece) any
	whole(p piece) any
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// An envelope is a whole answer, or one event of a stream.
type envelope struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
	Choices []any  `json:"choices"`
	// Usage is a *usage. In a stream that ends with one it is null until then, and in any other it is left out.
	Usage any `json:"usage,omitempty"`
}

// A reply is the text that a request has asked for, ready to be generated.
type reply struct {
	order
	format format
	// sequences has each choice of the first prompt, and then those of the next.
	sequences []engine.Request
	// continues says that the text reads as it would after its prompt. A chat's reply is a text of its own.
	continues bool
	// empty is set if no token is wanted.
	empty bool
}

func (r *reply) job(x *exchange) job {
	send := r.sendWhole
	if r.stream {
		send = r.sendStream
	}
	return job{places: len(r.sequences), run: func() error { return send(x) }}
}

func (r *reply) envelope(x *exchange) envelope {
	prefix, object, chunk := r.format.names()
	if r.stream {
		object = chunk
	}
	return envelope{ID: prefix + rand.Text(), Object: object, Created: time.Now().Unix(), Model: x.server.options.Name}
}

func (r *reply) sendWhole(x *exchange) error {
	choices, texts := make([]piece, len(r.sequences)), make([]strings.Builder, len(r.sequences))
	u, err := x.generate(r, func() error { return nil }, func(p piece) error {
		texts[p.choice].WriteString(p.text)
		p.text, p.tokens = texts[p.choice].String(), append(choices[p.choice].tokens, p.tokens...)
		choices[p.choice] = p
		return nil
	})
	if err != nil {
		return err
	}
	e := r.envelope(x)
	e.Usage = &u
	for _, p := range choices {
		e.Choices = append(e.Choices, r.format.whole(p))
	}
	return x.answerJSON(http.StatusOK, e)
}

func (r *reply) sendStream(x *exchange) error {
	e := r.envelope(x)
	if r.streamUsage {
		e.Usage = (*usage)(nil)
	}
	send := func(choice any) error {
		e.Choices = []any{choice}
		return x.sendEvent(e)
	}
	open := func() error {
		err := x.startStream()
		for i := 0; i < len(r.sequences) && err == nil; i++ {
			if opening := r.format.opening(i); opening != nil {
				err = send(opening)
			}
		}
		return err
	}
	u, err := x.generate(r, open, func(p piece) error { return send(r.format.chunk(p)) })
	if err == nil && r.streamUsage {
		e.Choices, e.Usage = []any{}, &u
		err = x.sendEvent(e)
	}
	if err != nil {
		return err
	}
	return x.endStream()
}

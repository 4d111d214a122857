package serve

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/gotpu/gotpu/internal/servelog"
	"github.com/gotpu/gotpu/tensorrt/engine"
)

// A run is one request's sequences, each followed by a goroutine of its own.
type run struct {
	*reply
	x      *exchange
	pieces chan piece
	// ends has a result for each sequence, after its last piece.
	ends chan sequenceEnd
}

type sequenceEnd struct {
	generated, cached int
	err               error
}

// generate submits a reply's sequences, and calls started. It then calls emit with each piece of their texts.
func (x *exchange) generate(wanted *reply, started func() error, emit func(piece) error) (u usage, err error) {
	count := len(wanted.sequences)
	for i := 0; i < count; i += wanted.choices {
		u.PromptTokens += len(wanted.sequences[i].Prompt)
	}
	x.record.Queue(count, u.PromptTokens)
	r := &run{reply: wanted, x: x, pieces: make(chan piece), ends: make(chan sequenceEnd, count)}
	if err := r.start(); err != nil {
		return u, x.explain(err)
	}
	err = started()
	for left := count; left > 0 && err == nil; {
		select {
		case p := <-r.pieces:
			err = emit(p)
		case end := <-r.ends:
			left--
			err = x.explain(end.err)
			u.CompletionTokens += end.generated
			u.PromptDetails.CachedTokens += end.cached
		case <-x.ctx.Done():
			err = context.Cause(x.ctx)
		}
	}
	u.TotalTokens = u.PromptTokens + u.CompletionTokens
	return u, err
}

func (r *run) start() error {
	if r.empty {
		go func() {
			for choice := range r.sequences {
				r.ends <- sequenceEnd{err: r.send(piece{choice: choice, finish: "length"})}
			}
		}()
		return nil
	}
	generations, err := r.x.server.generator.engine.Submit(r.x.ctx, r.sequences...)
	for choice, generation := range generations {
		go func() { r.ends <- r.follow(choice, generation) }()
	}
	return err
}

// follow turns one sequence's tokens into pieces.
func (r *run) follow(choice int, generation *engine.Generation) (end sequenceEnd) {
	defer recoverInto(&end.err)
	g, request := r.x.server.generator, r.sequences[choice]
	var before []int
	if r.continues {
		before = request.Prompt
	}
	text := &transcript{choice: choice, stream: g.tokenizer.NewTextStream(before, r.stops...)}
	last, finish := piece{}, "length"
	for token := range generation.Tokens() {
		end.generated++
		r.x.noteToken()
		if token.End {
			finish = "stop"
			break
		}
		if request.LogProbs {
			text.score(g.scored(token))
		}
		last = text.add(token.ID)
		if last.finish != "" {
			break
		}
		if end.err = r.send(last); end.err != nil {
			return end
		}
	}
	record, err := generation.Wait()
	// A prompt's tokens count once, however many choices follow it.
	if choice%r.choices == 0 {
		end.cached = min(record.CachedTokens, len(request.Prompt))
	}
	r.x.noteEnd(record, end.cached)
	if last.finish == "" {
		last = text.end(finish)
	}
	end.err = err
	if err == nil {
		end.err = r.send(last)
	}
	return end
}

func (r *run) send(p piece) error {
	if p.text == "" && len(p.tokens) == 0 && p.finish == "" {
		return nil
	}
	select {
	case r.pieces <- p:
		return nil
	case <-r.x.ctx.Done():
		return r.x.ctx.Err()
	}
}

// leastLogProb is the specification's value for a token that is very unlikely. JSON has no infinity.
const leastLogProb = -9999

func (g *generator) scored(token engine.Token) scoredToken {
	of := func(id int, logProb float64) candidate {
		if math.IsInf(logProb, -1) {
			logProb = leastLogProb
		}
		return candidate{bytes: g.tokenizer.TokenBytes(id), logProb: logProb}
	}
	scored := scoredToken{candidate: of(token.ID, token.LogProb)}
	for _, top := range token.Top {
		scored.top = append(scored.top, of(top.ID, top.LogProb))
	}
	return scored
}

func (x *exchange) noteToken() {
	x.record.Update(func(s *servelog.Summary) {
		if s.Generated == 0 {
			s.FirstToken = time.Now()
		}
		s.Generated++
	})
}

func (x *exchange) noteEnd(r engine.Record, cached int) {
	x.record.Update(func(s *servelog.Summary) {
		s.SetAsides += r.SetAsides
		s.Cached += cached
		if r.Tokens > 0 && (s.FirstTokenStep == 0 || r.FirstTokenStep < s.FirstTokenStep) {
			s.FirstTokenStep = r.FirstTokenStep
		}
	})
}

// explain turns one of the engine's errors into the answer for it.
func (x *exchange) explain(err error) error {
	refusal, isRefusal := errors.AsType[*engine.RequestError](err)
	switch {
	case err == nil:
		return nil
	case x.ctx.Err() != nil:
		return context.Cause(x.ctx)
	case errors.Is(err, engine.ErrQueueFull):
		return overloaded("the queue is full")
	case errors.Is(err, engine.ErrClosed):
		return errStopping
	case isRefusal:
		return invalid("", "%v", refusal)
	}
	return err
}

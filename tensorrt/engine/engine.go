// Package engine generates tokens for many requests at once, from a paged KV cache.
//
// Requests join and leave a running batch between its steps. Prompts are read in chunks that take turns with the steps
// which decode, and prompts that begin alike share pages. Each step has one of a few shapes, which [New] compiles.
// On the emulator a greedy or seeded request gives the same tokens whatever else is running.
//
//	e, err := lm.NewEngine(engine.Options{})
//	replies, err := e.Submit(ctx, engine.Request{Prompt: ids, MaxTokens: 64})
//	for token := range replies[0].Tokens() { ... }
//
// It knows nothing of text. Package model generates text with it, and package serve puts it behind HTTP.
package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/internal/paged"
)

// An Engine runs a model on a goroutine of its own, until it is closed. Its methods are safe for concurrent use.
// The model must not be changed meanwhile, since shared pages would keep what the old weights made.
type Engine struct {
	// inner is a function so that nothing that looks through a cell's variables reads what the engine is changing.
	inner func() *server
	// cache is here so that reports name the pages after the variable that holds the engine.
	cache *paged.Cache `nn:"cache"`
}

// A server is an engine's state. Its goroutine alone has the stepper, and everyone else leaves it messages.
type server struct {
	options    Options
	vocabulary int
	cache      *paged.Cache
	// wake has a signal if there may be a message, and done is closed when the goroutine has ended.
	wake, done chan struct{}

	mu sync.Mutex
	// arrivals and endings are the messages.
	arrivals []*generation
	endings  []ending
	// live has the requests that have not finished, by their IDs.
	live   map[int]*generation
	closed bool
	stats  Stats
}

// An ending asks for a request to finish early.
type ending struct {
	*generation
	why   Finish
	cause error
}

// New takes the memory for the pages, compiles every shape of step, and starts the engine. That has the
// runtime's settings, and none of those that are open around this call, such as Autocast.
func New(m Model, o Options) (*Engine, error) {
	o, err := o.filled(&m)
	if err != nil {
		return nil, err
	}
	s := &server{options: o, vocabulary: m.Vocabulary, wake: make(chan struct{}, 1), done: make(chan struct{}), live: map[int]*generation{}}
	started := make(chan error)
	go s.serve(m, started)
	if err := <-started; err != nil {
		<-s.done
		return nil, err
	}
	return &Engine{inner: func() *server { return s }, cache: s.cache}, nil
}

func (e *Engine) server() *server {
	if e == nil || e.inner == nil {
		dispatch.Fail("Engine", "the engine is nil or a zero value; make one with a model's NewEngine")
	}
	return e.inner()
}

// String describes the engine in a line.
func (e *Engine) String() string {
	if e == nil || e.inner == nil {
		return "no engine"
	}
	s, o := e.Stats(), e.Options()
	return fmt.Sprintf("an engine with %d requests running and %d waiting, on %d of %d pages of %d tokens in %v", s.Running, s.Waiting, s.PagesUsed, s.Pages, o.PageSize, o.CacheDType)
}

// Options returns the engine's, with their defaults filled in.
func (e *Engine) Options() Options { return e.server().options }

// Stats returns them as they were after the last step. It does not wait for the one that is running.
func (e *Engine) Stats() Stats {
	s := e.server()
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.Waiting = len(s.live) - stats.Running
	return stats
}

// Submit takes all of some requests or none, and does not wait. Its error is a [*RequestError], [ErrQueueFull] or [ErrClosed].
// When the context ends, they are cancelled.
func (e *Engine) Submit(ctx context.Context, requests ...Request) ([]*Generation, error) {
	s := e.server()
	for _, r := range requests {
		if err := r.Check(s.vocabulary, s.options.MaxLength); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	if len(s.live)+len(requests) > s.options.MaxSequences+s.options.MaxQueue {
		return nil, ErrQueueFull
	}
	taken := make([]*Generation, len(requests))
	for i := range requests {
		g := &generation{server: s, sequence: newSequence(&requests[i], s.options.MaxLength), done: make(chan struct{}), arrived: make(chan struct{}, 1)}
		s.stats.Submitted++
		g.ID = s.stats.Submitted
		g.release = context.AfterFunc(ctx, func() { s.end(g, Cancelled, context.Cause(ctx)) })
		s.live[g.ID], s.arrivals = g, append(s.arrivals, g)
		taken[i] = &Generation{inner: func() *generation { return g }}
	}
	signal(s.wake)
	return taken, nil
}

// Close fails the requests that have not finished with [ErrClosed], and frees the pages. It waits for the step that is running.
func (e *Engine) Close() {
	s := e.server()
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	signal(s.wake)
	<-s.done
}

func (s *server) end(g *generation, why Finish, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live[g.ID] != nil && !slices.ContainsFunc(s.endings, func(e ending) bool { return e.generation == g }) {
		s.endings = append(s.endings, ending{generation: g, why: why, cause: cause})
		signal(s.wake)
	}
}

// attempt turns any panic into an error, since nobody else could recover it.
func attempt(f func()) (err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case error:
			err = failure
		default:
			err = fmt.Errorf("panic: %v", failure)
		}
	}()
	f()
	return nil
}

// serve is the engine's goroutine.
func (s *server) serve(m Model, started chan<- error) {
	defer close(s.done)
	var w *stepper
	defer func() {
		if w != nil {
			_ = attempt(w.runner.Close) // it fails only if the runtime has been closed, and the pages with it
		}
	}()
	err := attempt(func() {
		w = newStepper(newRunner("Engine", m, s.options))
		w.runner.warm(waitFor)
		s.cache = w.runner.cache
		s.stats.Pages, s.stats.CacheBytes = w.pool.Available(), s.cache.Bytes()
	})
	started <- err
	if err != nil {
		return
	}
	for s.readMessages(w) {
		if w.isIdle() {
			<-s.wake
		} else {
			s.step(w)
		}
	}
}

// waitFor reads a step's results, if the backend has any, since a first read may compile too.
func waitFor(made results) {
	if !dispatch.ShapesOnly() {
		made.likeliest.Int64s()
		made.logits.Float32s()
	}
}

// readMessages reports whether the engine is to go on.
func (s *server) readMessages(w *stepper) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.arrivals {
		w.add(g.sequence)
	}
	if s.closed {
		for _, g := range s.live {
			s.endings = append(s.endings, ending{generation: g, why: Failed, cause: ErrClosed})
		}
	}
	var ended []*sequence
	for _, e := range s.endings {
		if e.Finish == "" {
			w.finish(e.sequence, e.why, e.cause)
			ended = append(ended, e.sequence)
		}
	}
	s.arrivals, s.endings = nil, nil
	s.publish(w, ended)
	return !s.closed
}

func (s *server) step(w *stepper) {
	step, before := Step{Start: time.Now()}, w.totals
	p := w.next()
	var picks []pick
	if err := attempt(func() { picks = w.run(p, &step) }); err != nil {
		for _, part := range p.parts {
			w.finish(part.sequence, Failed, err)
		}
	}
	step.Duration = time.Since(step.Start)
	step.CachedTokens, step.SetAsides = w.totals.CachedTokens-before.CachedTokens, w.totals.SetAsides-before.SetAsides
	if s.options.OnStep != nil {
		s.options.OnStep(step)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pick := range picks {
		if pick.err == nil {
			s.live[pick.ID].give(pick.token)
		}
	}
	var ended []*sequence
	for _, part := range p.parts {
		if part.Finish != "" {
			ended = append(ended, part.sequence)
		}
	}
	s.publish(w, ended)
}

// publish brings the statistics up to date, and then tells those who wait that some sequences have ended. The caller holds the lock.
func (s *server) publish(w *stepper, ended []*sequence) {
	now := w.totals
	now.Submitted, now.Pages, now.CacheBytes = s.stats.Submitted, s.stats.Pages, s.stats.CacheBytes
	now.Running, now.PagesUsed, now.PagesCached = len(w.running), w.pool.Used(), w.pool.Idle()
	s.stats = now
	for _, sequence := range ended {
		g := s.live[sequence.ID]
		delete(s.live, g.ID)
		g.release()
		close(g.done)
	}
}

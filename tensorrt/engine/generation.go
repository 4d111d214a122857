package engine

import (
	"iter"
	"sync"
)

// A Generation is a request that an engine has taken. It keeps the tokens that have yet to be read, so a slow reader holds nothing up.
type Generation struct {
	// inner is a function so that nothing that looks through a cell's variables reads what the engine is changing.
	inner func() *generation
}

type generation struct {
	server *server
	// sequence belongs to the engine's goroutine until done is closed.
	*sequence
	done chan struct{}
	// release stops watching the request's context.
	release func() bool

	mu sync.Mutex
	// unread has the tokens that Tokens has yet to give, and arrived a signal if it has gained any.
	unread  []Token
	arrived chan struct{}
}

// Tokens gives the reply as it is made, to one reader. Leaving the loop stops the request.
func (g *Generation) Tokens() iter.Seq[Token] {
	inner := g.inner()
	return func(yield func(Token) bool) {
		defer g.Stop()
		for isLast := false; !isLast; {
			select {
			case <-inner.arrived:
			case <-inner.done:
				isLast = true
			}
			for _, t := range inner.take() {
				if !yield(t) {
					return
				}
			}
		}
	}
}

// Stop ends the request after the step that is running, and frees its pages.
func (g *Generation) Stop() {
	inner := g.inner()
	inner.server.end(inner, Stopped, nil)
}

// Wait returns once the request has finished. The error is its context's if it was Cancelled, and the cause if it has Failed.
func (g *Generation) Wait() (Record, error) {
	inner := g.inner()
	<-inner.done
	return inner.Record, inner.err
}

func (g *generation) give(t Token) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unread = append(g.unread, t)
	signal(g.arrived)
}

func (g *generation) take() (tokens []Token) {
	g.mu.Lock()
	defer g.mu.Unlock()
	tokens, g.unread = g.unread, nil
	return tokens
}

// signal leaves one in a channel that has room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Package serve answers OpenAI's API with a language model or an encoder.
//
//	server, err := serve.New(lm)
//	url, err := server.Listen("8000") // or mount it in a server of your own
//	defer server.Close()
//
// A request passes a guard, the limits on its size and a place in the queue, and is tokenized. Package engine
// then runs it in a batch with the others, and its tokens are turned back into text on its own goroutines.
// Every limit belongs to the handler, so it holds wherever that is mounted. docs/serving.md lists them.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/servelog"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Options are for [New]. A field that is 0 has its default.
type Options struct {
	// Name is the model's id in requests. It defaults to the name or the folder that the model was loaded from.
	Name string

	// Key is what clients must send as a bearer token. Without one, only connections on loopback
	// are answered, and only those that no proxy has forwarded and that name localhost as their host.
	Key string
	// Origins are the sites whose pages may call the server, as "https://chat.example". Others are refused.
	Origins []string
	// Unguarded turns off those checks, for a Server behind a handler of yours that decides who may call it.
	Unguarded bool

	// MaxBatch is the most sequences, or texts to embed, that run at once. It defaults to 32, or to an encoder's BatchSize.
	MaxBatch int
	// MaxQueue is the most that wait beyond those. It defaults to 256.
	MaxQueue int
	// MaxLength is the most tokens in a prompt and its reply, or in a text to embed. It defaults
	// to the model's own limit, or to CacheTokens if that is less.
	MaxLength int
	// MaxBodyBytes is the size of the largest request. It defaults to 4 MiB.
	MaxBodyBytes int64
	// ClientTimeout is how long a client may take to send its body, or to accept one write. It defaults to 30 seconds.
	ClientTimeout time.Duration

	// These are for a language model, and are as in package engine's Options.
	CacheTokens, PageSize, ChunkSize int
	CacheDType                       tensor.DType
	NoPrefixSharing                  bool
	// IgnoreConfig is as in [model.GenerateOptions].
	IgnoreConfig bool

	// Log gets each failure of the model, and at the level Debug each request. It is never
	// given a prompt, a reply or a key. It defaults to [slog.Default].
	Log *slog.Logger
}

// The defaults of some Options.
const (
	defaultMaxQueue      = 256
	defaultMaxBodyBytes  = 4 << 20
	defaultClientTimeout = 30 * time.Second
	// greatestBodyBytes keeps the sum of all the bodies that are held within an int64.
	greatestBodyBytes = 1 << 30
)

// A Server is an [http.Handler] for one model. Its methods are safe for concurrent use.
type Server struct {
	// inner is a function so that nothing that looks through a cell's variables reads what requests are changing.
	inner func() *server
}

func (s *Server) need(op string) *server {
	if s == nil || s.inner == nil {
		dispatch.Fail(op, "the server is nil or a zero value; make one with serve.New")
	}
	return s.inner()
}

type server struct {
	// options has the defaults filled in, and no Key.
	options Options
	guard   guard
	started time.Time
	// One of these is nil.
	generator *generator
	embedder  *embedder

	// places has one for each sequence that runs or waits, bodies the bytes of requests
	// that may be held, and preparing the requests that may be tokenized at once.
	places, bodies, preparing *semaphore.Weighted
	placeCount                int

	history *servelog.Log
	metrics *metrics

	mu        sync.Mutex
	draining  bool
	listening []*http.Server
	// active counts the requests that have been admitted.
	active sync.WaitGroup
	// closing ends when the requests that are left must give up.
	closing   context.Context
	giveUp    context.CancelFunc
	closeOnce sync.Once
}

// New returns a server for a *[model.LanguageModel] or a *[model.Encoder], which must have its tokenizer. It takes
// at most one set of options. It compiles the model's shapes first, so the server is ready when it returns.
// Leave the model as it is until the server has been closed.
func New(m nn.Module, options ...Options) (*Server, error) {
	if len(options) > 1 {
		return nil, errors.New("serve.New takes at most one set of options")
	}
	s := &server{started: time.Now()}
	if len(options) == 1 {
		s.options = options[0]
	}
	o := &s.options
	var err error
	if s.guard, err = newGuard(*o); err != nil {
		return nil, err
	}
	o.Key = ""
	if err := o.fillIn(); err != nil {
		return nil, err
	}
	if failed := dispatch.Try(func() { err = s.start(m) }); failed != nil || err != nil {
		return nil, cmp.Or(failed, err)
	}
	s.placeCount = o.MaxBatch + o.MaxQueue
	s.places = semaphore.NewWeighted(int64(s.placeCount))
	s.bodies = semaphore.NewWeighted(bodiesHeld * o.MaxBodyBytes)
	s.preparing = semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0), 4)))
	s.metrics = newMetrics(s.history)
	s.closing, s.giveUp = context.WithCancel(context.Background())
	return &Server{inner: func() *server { return s }}, nil
}

// fillIn checks the options, and gives them the defaults that do not depend on the model.
func (o *Options) fillIn() error {
	switch {
	case min(o.MaxBatch, o.MaxQueue, o.MaxLength) < 0 || max(o.MaxBatch, o.MaxQueue, o.MaxLength) > maxInteger:
		return fmt.Errorf("MaxBatch, MaxQueue and MaxLength must be from 0 to %d", maxInteger)
	case o.MaxBodyBytes < 0 || o.MaxBodyBytes > greatestBodyBytes:
		return fmt.Errorf("the limit on a body must be at most 1 GiB, and not %d bytes", o.MaxBodyBytes)
	case o.ClientTimeout != 0 && o.ClientTimeout < time.Millisecond:
		return fmt.Errorf("the timeout for clients must be at least a millisecond, and not %v", o.ClientTimeout)
	}
	o.MaxQueue = cmp.Or(o.MaxQueue, defaultMaxQueue)
	o.MaxBodyBytes = cmp.Or(o.MaxBodyBytes, defaultMaxBodyBytes)
	o.ClientTimeout = cmp.Or(o.ClientTimeout, defaultClientTimeout)
	o.Log = cmp.Or(o.Log, slog.Default())
	return nil
}

var errNoTokenizer = errors.New("the model has no tokenizer, and serving needs one; its folder should have a tokenizer.json")

func (s *server) start(m nn.Module) (err error) {
	if dispatch.ShapesOnly() {
		return errors.New("the backend computes no values, so it cannot serve")
	}
	o := &s.options
	switch m := m.(type) {
	case *model.LanguageModel:
		if m == nil || m.Tokenizer == nil {
			return errNoTokenizer
		}
		o.Name = cmp.Or(o.Name, m.Tokenizer.Source(), m.Config().Type)
		if s.generator, err = newGenerator(m, o); err == nil {
			s.history = s.generator.history
		}
	case *model.Encoder:
		if m == nil || m.Tokenizer == nil {
			return errNoTokenizer
		}
		o.Name = cmp.Or(o.Name, m.Tokenizer.Source())
		if s.embedder, err = newEmbedder(m, o); err == nil {
			s.history = s.embedder.history
		}
	default:
		err = fmt.Errorf("serve.New takes a *model.LanguageModel or a *model.Encoder, not %T", m)
	}
	return err
}

// String describes the server in a line.
func (s *Server) String() string {
	if s == nil || s.inner == nil {
		return "no server"
	}
	o := &s.inner().options
	return fmt.Sprintf("a server of %s, for %d sequences at once of up to %d tokens", o.Name, o.MaxBatch, o.MaxLength)
}

// admit reports whether a request may start. If so, the caller must call s.active.Done.
func (s *server) admit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.draining {
		s.active.Add(1)
	}
	return !s.draining
}

func (s *server) isDraining() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.draining
}

// drain refuses new requests, and waits for the others.
func (s *server) drain(ctx context.Context) error {
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()
	idle := make(chan struct{})
	go func() {
		s.active.Wait()
		close(idle)
	}()
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Shutdown answers new requests and /health with 503, waits for the requests that have begun, and
// closes the server. If the context ends first, those that are left get an error, and Shutdown returns the context's.
func (s *Server) Shutdown(ctx context.Context) error {
	inner := s.need("Shutdown")
	defer inner.close()
	return inner.drain(ctx)
}

// closeGrace is how long Close waits for its errors to reach their clients.
const closeGrace = 2 * time.Second

// Close ends every request with an error, stops listening, and frees the cache. The model is left as it was.
func (s *Server) Close() { s.need("Close").close() }

func (s *server) close() {
	s.closeOnce.Do(func() {
		s.giveUp()
		ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		_ = s.drain(ctx) // a stalled client is cut off below
		for _, listening := range s.listening {
			if listening.Shutdown(ctx) != nil {
				_ = listening.Close()
			}
		}
		if s.generator != nil {
			s.generator.engine.Close()
		} else {
			s.embedder.close()
		}
		s.history.Close()
	})
}

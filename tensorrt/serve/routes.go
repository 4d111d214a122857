package serve

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/gotpu/gotpu/internal/servelog"
)

type route struct {
	// path is also its name in metrics and logs, which never have a client's own text.
	path   string
	method string
	// open says that it needs no key.
	open   bool
	handle func(*exchange) error
}

const modelPath = "/v1/models/{model}"

var routes = []route{
	{path: "/v1/completions", method: http.MethodPost, handle: forModel(prepareCompletion)},
	{path: "/v1/chat/completions", method: http.MethodPost, handle: forModel(prepareChat)},
	{path: "/v1/embeddings", method: http.MethodPost, handle: forModel(prepareEmbeddings)},
	{path: "/v1/models", method: http.MethodGet, handle: listModels},
	{path: modelPath, method: http.MethodGet, handle: showModel},
	{path: "/health", method: http.MethodGet, open: true, handle: showHealth},
	{path: "/metrics", method: http.MethodGet, handle: showMetrics},
}

// findRoute does without a ServeMux, which would redirect a model whose name is a path, and word errors in its own way.
func findRoute(path string) route {
	if strings.HasPrefix(path, "/v1/models/") {
		path = modelPath
	}
	for _, r := range routes {
		if r.path == path {
			return r
		}
	}
	return route{path: "other", handle: notFound}
}

func notFound(x *exchange) error {
	var known []string
	for _, r := range routes {
		known = append(known, r.path)
	}
	message := fmt.Sprintf("there is no %.100q; the routes are %s", x.r.URL.Path, strings.Join(known, ", "))
	return &apiError{status: http.StatusNotFound, code: "unknown_url", message: message}
}

// ServeHTTP answers a request. It is safe for concurrent use.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.need("ServeHTTP").ServeHTTP(w, r)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(errClientLeft)
	defer context.AfterFunc(r.Context(), func() { cancel(errClientLeft) })()
	defer context.AfterFunc(s.closing, func() { cancel(errStopping) })()
	x := &exchange{server: s, w: w, r: r, control: http.NewResponseController(w), began: time.Now(), ctx: ctx, bodyRead: r.ContentLength == 0}
	x.limitRead(s.options.ClientTimeout)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")

	route := findRoute(r.URL.Path)
	err := x.follow(route)
	cancel(errClientLeft) // which frees its pages, however long the last write takes
	status := http.StatusOK
	if err != nil {
		failure := asAPIError(err)
		status = failure.status
		x.answerError(failure)
	}
	x.finish(route, status, err)
	if !x.bodyRead {
		x.dropBody()
	}
}

func (x *exchange) follow(route route) (err error) {
	defer recoverInto(&err)
	r, header := x.r, x.w.Header()
	if origin := r.Header.Get("Origin"); x.server.guard.allowsOrigin(origin) {
		header.Set("Access-Control-Allow-Origin", origin)
		header.Add("Vary", "Origin")
		// A browser asks first whether it may send a request, and does so without the key.
		if r.Method == http.MethodOptions {
			header.Set("Access-Control-Allow-Methods", route.method)
			header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
			return x.answer(http.StatusOK, "text/plain", nil)
		}
	}
	if err := x.server.guard.check(r, route.open); err != nil {
		return err
	}
	isHead := r.Method == http.MethodHead && route.method == http.MethodGet
	if route.method != "" && r.Method != route.method && !isHead {
		header.Set("Allow", route.method)
		return &apiError{status: http.StatusMethodNotAllowed, code: "method_not_allowed", message: route.path + " takes " + route.method}
	}
	return route.handle(x)
}

// finish gives back what the request held, and counts it.
func (x *exchange) finish(route route, status int, err error) {
	s, took := x.server, time.Since(x.began)
	s.places.Release(x.places)
	s.bodies.Release(x.bodyBytes)
	attributes := []any{"route", route.path, "status", status, "seconds", took.Round(time.Millisecond).Seconds()}
	var summary servelog.Summary
	if x.record != nil {
		summary = x.record.End(status)
		attributes = append(attributes, "request", summary.ID, "prompt_tokens", summary.PromptTokens, "completion_tokens", summary.Generated)
	}
	s.metrics.observe(route.path, status, took, summary)
	switch {
	case status == http.StatusInternalServerError:
		s.options.Log.Error("request failed", append(attributes, "error", err)...)
	case err != nil:
		s.options.Log.Log(x.ctx, requestLevel, "request", append(attributes, "code", asAPIError(err).code)...)
	default:
		s.options.Log.Log(x.ctx, requestLevel, "request", attributes...)
	}
	if x.admitted {
		s.active.Done()
	}
}

// requestLevel is below what slog's default logger prints.
const requestLevel = slog.LevelDebug

// A job is a request that has been checked and tokenized.
type job struct {
	// places is how many it needs in the queue.
	places int
	run    func() error
}

// forModel takes a request through the limits, in the order of their cost, and runs it.
func forModel(prepare func(*exchange, *object) (job, error)) func(*exchange) error {
	return func(x *exchange) error {
		s := x.server
		x.record = s.history.Begin(strings.TrimPrefix(x.r.URL.Path, "/v1/"))
		x.admitted = s.admit()
		if !x.admitted {
			return errStopping
		}
		body, err := x.readBody()
		if err != nil {
			return err
		}
		if err := x.holdPlaces(1); err != nil {
			return err
		}
		j, err := x.prepare(body, prepare)
		if err != nil {
			return err
		}
		if err := x.holdPlaces(j.places); err != nil {
			return err
		}
		return j.run()
	}
}

// prepare waits its turn, since parsing and tokenizing take cores and memory.
func (x *exchange) prepare(body []byte, read func(*exchange, *object) (job, error)) (job, error) {
	s := x.server
	if s.preparing.Acquire(x.ctx, 1) != nil {
		return job{}, context.Cause(x.ctx)
	}
	defer s.preparing.Release(1)
	request, err := parseObject(body)
	if err != nil {
		return job{}, err
	}
	if name := request.text("model"); name != "" && name != s.options.Name {
		return job{}, s.unknownModel(name)
	}
	return read(x, request)
}

// holdPlaces has the request hold so many places in all, among those of the batch and the queue.
func (x *exchange) holdPlaces(count int) error {
	if !x.server.places.TryAcquire(int64(count) - x.places) {
		return overloaded("the queue is full")
	}
	x.places = int64(count)
	return nil
}

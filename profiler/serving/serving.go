// Package serving reports what the process's servers have done: their requests, their batches, their
// pages, and their speed here and on the chip. It reads package servelog, which has no text of any request.
//
// A modelled time prices the steps that really ran, in the same order and with the same
// batches. A faster chip would also have formed other batches, and that is not modelled.
package serving

import (
	"math"
	"net/http"
	"slices"
	"sort"
	"time"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/servelog"
)

// Server is the report on one server. Every moment in it is in seconds since the server started.
type Server struct {
	Model string `json:"model"`
	// Chip is the one that the modelled figures are for.
	Chip string `json:"chip"`
	// Started is in RFC 3339.
	Started  string `json:"started"`
	Closed   bool   `json:"closed"`
	MaxBatch int    `json:"max_batch"`
	MaxQueue int    `json:"max_queue"`
	// These are 0 for an encoder.
	Pages      int   `json:"pages"`
	PageSize   int   `json:"page_size"`
	CacheBytes int64 `json:"cache_bytes"`

	// Load is the present one.
	Load

	// These are over its whole life. PromptTokens were read, and CachedTokens came from shared prefixes.
	Outcomes        map[string]int `json:"outcomes"`
	PromptTokens    int            `json:"prompt_tokens"`
	CachedTokens    int            `json:"cached_tokens"`
	GeneratedTokens int            `json:"generated_tokens"`
	SetAsides       int            `json:"set_asides"`

	// The rest is of the time from From to Until, which has the newest steps.
	From     float64 `json:"from"`
	Until    float64 `json:"until"`
	Measured Speed   `json:"measured"`
	// Modelled is left out if no step's launches are known, as for a language model in debug mode or on xla.
	Modelled *Speed `json:"modelled,omitempty"`
	// Points divide that time evenly, and each lasts PointSeconds.
	Points       []Point `json:"points"`
	PointSeconds float64 `json:"point_seconds"`
	// Requests has the newest, oldest first.
	Requests []Request `json:"requests"`
}

// Load is how busy a server is. In a Point, each is the most that any of its steps had.
type Load struct {
	Running int `json:"running"`
	Waiting int `json:"waiting"`
	// PagesUsed belong to requests, and PagesCached are kept only for their prefixes.
	PagesUsed   int `json:"pages_used"`
	PagesCached int `json:"pages_cached"`
}

// Speed has 0 for what there is nothing to tell by.
type Speed struct {
	// TokensPerSecond is the tokens that were generated, or that an encoder read, over the time that the steps took.
	TokensPerSecond float64 `json:"tokens_per_second"`
	// These are the median of the requests' times to their first tokens, and the 95th percentile.
	FirstTokenSeconds    float64 `json:"first_token_seconds"`
	FirstTokenSecondsP95 float64 `json:"first_token_seconds_p95"`
}

// Point is a short time. A step counts in each point that it overlaps, by its share.
type Point struct {
	Load
	PromptTokens float64 `json:"prompt_tokens"`
	CachedTokens float64 `json:"cached_tokens"`
	// These are as Speed's TokensPerSecond, for its steps.
	MeasuredTokensPerSecond float64 `json:"measured_tokens_per_second"`
	ModelledTokensPerSecond float64 `json:"modelled_tokens_per_second"`
}

// Request is one call of a route that runs the model.
type Request struct {
	ID    int    `json:"id"`
	Route string `json:"route"`
	// Outcome is "live", "answered", "cancelled", "refused" or "failed". Status is HTTP's, or 0 while it is live.
	Outcome string `json:"outcome"`
	Status  int    `json:"status"`
	// Sequences counts its choices, or its texts to embed.
	Sequences       int `json:"sequences"`
	PromptTokens    int `json:"prompt_tokens"`
	CachedTokens    int `json:"cached_tokens"`
	GeneratedTokens int `json:"generated_tokens"`
	SetAsides       int `json:"set_asides"`

	Arrived float64 `json:"arrived"`
	// These count from its arrival. The first is its time so far, and the others are 0 until they are known.
	// An encoder's first token is its last embedding.
	Seconds                   float64 `json:"seconds"`
	FirstTokenSeconds         float64 `json:"first_token_seconds"`
	ModelledFirstTokenSeconds float64 `json:"modelled_first_token_seconds"`
}

const (
	maxPoints   = 150
	maxRequests = 400
	// maxWindow keeps an old burst from squeezing the newest into a corner.
	maxWindow = 10 * time.Minute
)

// Now reports the process's newest servers, oldest first, for the chip that is chosen.
func Now() (servers []Server) {
	logs := servelog.Snapshots()
	if len(logs) == 0 {
		return nil
	}
	chip := dispatch.StateNow(snapshot.Query{}).Chip
	for _, log := range logs {
		servers = append(servers, Of(log, chip, time.Now()))
	}
	return servers
}

// Of reports a log as it is at some moment.
func Of(log servelog.Snapshot, chip hbm.Chip, now time.Time) Server {
	s := Server{
		Model: log.Model, Chip: chip.Name, Started: log.Started.UTC().Format(time.RFC3339Nano), Closed: log.Closed,
		MaxBatch: log.MaxBatch, MaxQueue: log.MaxQueue, Pages: log.Pages, PageSize: log.PageSize, CacheBytes: log.CacheBytes,
		Load: Load(log.Now), Outcomes: map[string]int{}, Points: []Point{}, Requests: []Request{},
		PromptTokens: log.Read, CachedTokens: log.Cached, GeneratedTokens: log.Generated, SetAsides: log.SetAsides,
	}
	for status, count := range log.Requests {
		s.Outcomes[outcomeOf(status)] += count
	}
	from, until := window(log, now)
	if until.IsZero() {
		return s
	}
	s.From, s.Until = from.Sub(log.Started).Seconds(), until.Sub(log.Started).Seconds()
	steps := price(log.Steps[sort.Search(len(log.Steps), func(i int) bool { return !log.Steps[i].Start.Before(from) }):], chip)
	s.addSteps(steps, log.Started)

	var measured, modelled []float64
	for _, summary := range log.Summaries {
		if summary.Status != 0 && summary.Ended.Before(from) {
			continue
		}
		r := requestOf(summary, log.Started, until)
		r.ModelledFirstTokenSeconds = modelledBetween(steps, summary.QueuedStep, summary.FirstTokenStep)
		measured, modelled = append(measured, r.FirstTokenSeconds), append(modelled, r.ModelledFirstTokenSeconds)
		s.Requests = append(s.Requests, r)
	}
	s.Requests = s.Requests[max(len(s.Requests)-maxRequests, 0):]
	s.Measured.addFirstTokens(measured)
	if s.Modelled != nil {
		s.Modelled.addFirstTokens(modelled)
	}
	return s
}

// window ends at the last thing that happened, so an idle server's report does not change. It is zero if nothing has.
func window(log servelog.Snapshot, now time.Time) (from, until time.Time) {
	var starts, ends []time.Time
	for _, r := range log.Summaries {
		end := r.Ended
		if r.Status == 0 {
			end = now
		}
		starts, ends = append(starts, r.Arrived), append(ends, end)
	}
	for _, step := range log.Steps {
		starts, ends = append(starts, step.Start), append(ends, step.Start.Add(step.Duration))
	}
	if len(ends) == 0 {
		return from, until
	}
	until = slices.MaxFunc(ends, time.Time.Compare)
	earliest := until.Add(-maxWindow)
	if log.DroppedSteps && log.Steps[0].Start.After(earliest) {
		earliest = log.Steps[0].Start
	}
	if starts = slices.DeleteFunc(starts, earliest.After); len(starts) > 0 {
		return slices.MinFunc(starts, time.Time.Compare), until
	}
	return earliest, until
}

func outcomeOf(status int) string {
	switch {
	case status == 0:
		return "live"
	case status == http.StatusOK:
		return "answered"
	case status == servelog.StatusClientLeft:
		return "cancelled"
	case status < http.StatusInternalServerError:
		return "refused"
	}
	return "failed"
}

func requestOf(s servelog.Summary, started, now time.Time) Request {
	r := Request{
		ID: s.ID, Route: s.Route, Outcome: outcomeOf(s.Status), Status: s.Status, Sequences: s.Sequences,
		PromptTokens: s.PromptTokens, CachedTokens: s.Cached, GeneratedTokens: s.Generated, SetAsides: s.SetAsides,
		Arrived: s.Arrived.Sub(started).Seconds(), Seconds: now.Sub(s.Arrived).Seconds(),
	}
	if s.Status != 0 {
		r.Seconds = s.Ended.Sub(s.Arrived).Seconds()
	}
	if !s.FirstToken.IsZero() {
		r.FirstTokenSeconds = s.FirstToken.Sub(s.Arrived).Seconds()
	}
	return r
}

// addFirstTokens leaves out the times that are not known. A percentile is the value at its nearest rank.
func (s *Speed) addFirstTokens(seconds []float64) {
	seconds = slices.DeleteFunc(seconds, func(x float64) bool { return x == 0 })
	if len(seconds) == 0 {
		return
	}
	slices.Sort(seconds)
	percentile := func(share float64) float64 { return seconds[int(math.Ceil(share*float64(len(seconds))))-1] }
	s.FirstTokenSeconds, s.FirstTokenSecondsP95 = percentile(0.5), percentile(0.95)
}

// A rate sums tokens and the time that they took.
type rate struct{ tokens, seconds float64 }

func (r *rate) add(tokens int, seconds, share float64) {
	if seconds > 0 {
		r.tokens += share * float64(tokens)
		r.seconds += share * seconds
	}
}

func (r rate) perSecond() float64 {
	if r.seconds == 0 {
		return 0
	}
	return r.tokens / r.seconds
}

// addSteps fills in the points and the speeds.
func (s *Server) addSteps(steps []pricedStep, started time.Time) {
	s.Points, s.PointSeconds = make([]Point, maxPoints), max(s.Until-s.From, 1e-6)/maxPoints
	var measured, modelled [maxPoints]rate
	var allMeasured, allModelled rate
	for _, step := range steps {
		tokens, took := step.Generated, max(step.Duration, time.Nanosecond).Seconds()
		if s.Pages == 0 {
			tokens = step.Read
		}
		allMeasured.add(tokens, took, 1)
		allModelled.add(tokens, step.seconds, 1)
		// These count points.
		start := (step.Start.Sub(started).Seconds() - s.From) / s.PointSeconds
		end := start + took/s.PointSeconds
		for i := int(start); float64(i) < end && i < maxPoints; i++ {
			share := (min(end, float64(i+1)) - max(start, float64(i))) / (end - start)
			measured[i].add(tokens, took, share)
			modelled[i].add(tokens, step.seconds, share)
			s.Points[i].add(step.Step, share)
		}
	}
	for i := range s.Points {
		if i > 0 && s.Points[i].Running == 0 { // An idle server keeps its prefixes.
			s.Points[i].PagesCached = s.Points[i-1].PagesCached
		}
		s.Points[i].MeasuredTokensPerSecond, s.Points[i].ModelledTokensPerSecond = measured[i].perSecond(), modelled[i].perSecond()
	}
	s.Measured.TokensPerSecond = allMeasured.perSecond()
	if allModelled.seconds > 0 {
		s.Modelled = &Speed{TokensPerSecond: allModelled.perSecond()}
	}
}

func (p *Point) add(step servelog.Step, share float64) {
	p.Running, p.Waiting = max(p.Running, step.Running), max(p.Waiting, step.Waiting)
	// The two kinds of page are taken from one step, so their sum is within the cache.
	if step.PagesUsed >= p.PagesUsed {
		p.PagesUsed, p.PagesCached = step.PagesUsed, step.PagesCached
	}
	p.PromptTokens += share * float64(step.Read)
	p.CachedTokens += share * float64(step.Cached)
}

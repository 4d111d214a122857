package serve

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gotpu/gotpu/internal/servelog"
)

// metrics has a registry of its own, so a program may have several servers, and metrics of its own.
type metrics struct {
	handler              http.Handler
	requests             *prometheus.CounterVec
	duration             *prometheus.HistogramVec
	firstToken, perToken prometheus.Histogram
}

func newMetrics(history *servelog.Log) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	counter := func(name, help string, of func(servelog.Totals) int) {
		add.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 {
			totals, _ := history.Now()
			return float64(of(totals))
		})
	}
	gauge := func(name, help string, of func(servelog.Load) int) {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			_, load := history.Now()
			return float64(of(load))
		})
	}
	// The buckets double from a millisecond to about four minutes.
	seconds := func(name, help string) prometheus.HistogramOpts {
		return prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2, 19)}
	}
	counter("gotpu_prompt_tokens_total", "Tokens of prompts that the model has read.", func(t servelog.Totals) int { return t.Read })
	counter("gotpu_cached_tokens_total", "Tokens of prompts that a shared prefix has saved it from reading.", func(t servelog.Totals) int { return t.Cached })
	counter("gotpu_generated_tokens_total", "Tokens that it has generated.", func(t servelog.Totals) int { return t.Generated })
	counter("gotpu_set_asides_total", "Times that a sequence was set aside for want of pages.", func(t servelog.Totals) int { return t.SetAsides })
	gauge("gotpu_sequences_running", "Sequences in the batch.", func(l servelog.Load) int { return l.Running })
	gauge("gotpu_sequences_waiting", "Sequences in the queue.", func(l servelog.Load) int { return l.Waiting })
	gauge("gotpu_cache_pages", "Pages in the cache of keys and values.", func(servelog.Load) int { return history.Heading().Pages })
	gauge("gotpu_cache_pages_used", "Pages that sequences hold.", func(l servelog.Load) int { return l.PagesUsed })
	gauge("gotpu_cache_pages_cached", "Pages that are kept only for their prefixes.", func(l servelog.Load) int { return l.PagesCached })
	return &metrics{
		handler:    promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests:   add.NewCounterVec(prometheus.CounterOpts{Name: "gotpu_requests_total", Help: "Requests that have ended."}, []string{"route", "status"}),
		duration:   add.NewHistogramVec(seconds("gotpu_request_duration_seconds", "Time that each successful request took."), []string{"route"}),
		firstToken: add.NewHistogram(seconds("gotpu_time_to_first_token_seconds", "Time from a request's arrival to its first token.")),
		perToken:   add.NewHistogram(seconds("gotpu_time_per_output_token_seconds", "Mean time between a request's later tokens.")),
	}
}

// observe takes the zero Summary for a request that was not for the model.
func (m *metrics) observe(route string, status int, took time.Duration, s servelog.Summary) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	if s.Generated > 0 {
		m.firstToken.Observe(s.FirstToken.Sub(s.Arrived).Seconds())
	}
	if status != http.StatusOK {
		return
	}
	m.duration.WithLabelValues(route).Observe(took.Seconds())
	if s.Generated > s.Sequences {
		later := float64(s.Generated)/float64(s.Sequences) - 1
		m.perToken.Observe(s.Ended.Sub(s.FirstToken).Seconds() / later)
	}
}

func showMetrics(x *exchange) error {
	_ = x.control.SetWriteDeadline(time.Now().Add(x.server.options.ClientTimeout))
	x.server.metrics.handler.ServeHTTP(x.w, x.r)
	return nil
}

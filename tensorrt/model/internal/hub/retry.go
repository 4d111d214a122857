package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/gotpu/gotpu/internal/display"
)

const (
	// tries is how often in a row a request may fail without getting further.
	tries = 6
	// patience bounds the time spent on those tries. The Hub's rate limits last five minutes.
	patience = 10 * time.Minute
	// briefPatience takes its place when the cache can answer instead of the Hub.
	briefPatience = 5 * time.Second
	// A longer wait than this is announced.
	silentWait = 3 * time.Second
)

// pause is the wait after the first failure, which then doubles.
var pause = 500 * time.Millisecond

// retry runs attempt until it succeeds, fails with [backoff.Permanent], or runs out of tries or time.
func (s *Source) retry(ctx context.Context, limit time.Duration, attempt func() error) error {
	waits := &backoff.ExponentialBackOff{InitialInterval: pause, Multiplier: 2, RandomizationFactor: 0.25, MaxInterval: time.Minute}
	announce := func(cause error, wait time.Duration) {
		if wait > silentWait && !s.quiet {
			text := fmt.Sprintf("%v; trying again in %v", cause, wait.Round(time.Second))
			display.Show("", display.Bundle{display.Text: text}, false)
		}
	}
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, attempt() },
		backoff.WithBackOff(waits), backoff.WithMaxTries(tries), backoff.WithMaxElapsedTime(limit), backoff.WithNotify(announce))
	return err
}

// A busyError is an answer that is worth another try.
type busyError struct {
	answer string
	// wait is how long the server asks to be left alone, or 0.
	wait time.Duration
}

func (e *busyError) Error() string {
	if e.wait == 0 {
		return e.answer
	}
	return fmt.Sprintf("%s, and asks for a wait of %v", e.answer, e.wait.Round(time.Second))
}

// Unwrap hands the wait to package backoff.
func (e *busyError) Unwrap() error {
	if e.wait == 0 {
		return nil
	}
	return &backoff.RetryAfterError{Duration: e.wait}
}

func isBusy(err error) bool { return errors.As(err, new(*busyError)) }

func isTransient(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
}

// exhaustedLimit matches the Hub's RateLimit header when no requests remain, as in `"resolvers";r=0;t=55`.
var exhaustedLimit = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

// askedWait reads Retry-After, which is seconds or a date, or else RateLimit.
func askedWait(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if match := exhaustedLimit.FindStringSubmatch(header.Get("RateLimit")); text == "" && match != nil {
		text = match[1]
	}
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 1e9) * float64(time.Second))
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	// The server's clock is the one that the date is by.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}

package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// A Request asks for the tokens that follow a prompt.
type Request struct {
	Prompt []int
	// MaxTokens is the most that are made. If it is 0, it is as many as the engine's MaxLength leaves.
	MaxTokens int
	// End lists the tokens that end the reply.
	End []int

	// Temperature, if above 0, has tokens drawn at random, from the logits divided by it. At 0 each is the likeliest.
	Temperature float64
	// TopK, TopP and MinP, unless they are 0, keep the draw to the K likeliest tokens, to the fewest likeliest
	// whose probabilities add up to P, and to those that are at least P times as likely as the likeliest.
	TopK       int
	TopP, MinP float64
	// Seed decides the draws. If it is nil, they differ each time.
	Seed *uint64

	// LogitBias is added to some tokens' logits.
	LogitBias map[int]float64
	// RepetitionPenalty, unless it is 0, divides the positive logits of the tokens in the prompt or the reply, and multiplies the others'.
	RepetitionPenalty float64
	// PresencePenalty is taken once from the logit of each token in the reply, and FrequencyPenalty each time that it has come.
	PresencePenalty, FrequencyPenalty float64

	// LogProbs gives each Token its LogProb. So does TopLogProbs, which also lists so many of the likeliest, up to [MaxTopLogProbs].
	LogProbs    bool
	TopLogProbs int
}

// MaxTopLogProbs bounds a request's TopLogProbs.
const MaxTopLogProbs = 20

// A Token is one of a reply.
type Token struct {
	ID int
	// End is set if it is one of the request's End.
	End bool
	// LogProb and Top are the model's own, before any bias, penalty or temperature.
	LogProb float64
	Top     []Candidate
}

// A Candidate is a token that could have come, and the logarithm of its probability.
type Candidate struct {
	ID      int
	LogProb float64
}

// Finish says why a request has ended. It is empty until then.
type Finish string

// The ways in which a request ends.
const (
	Ended     Finish = "end"       // at one of its End tokens
	Length    Finish = "length"    // at its MaxTokens
	Stopped   Finish = "stop"      // by its reader
	Cancelled Finish = "cancelled" // by its context
	Failed    Finish = "failed"
)

// A Record says what has become of a request. It has none of its tokens.
type Record struct {
	// ID counts an engine's requests from 1.
	ID     int
	Finish Finish
	// CachedTokens counts those of the prompt that were found in shared pages, and Tokens those that were made.
	PromptTokens, CachedTokens, Tokens int
	// SetAsides counts the times that it gave up its pages to older requests.
	SetAsides int
	// Each of these is zero until it has happened.
	Submitted, Started, FirstToken, Finished time.Time
	// These are the Numbers of steps.
	FirstStep, FirstTokenStep, LastStep int
}

// The reasons for which an engine takes no request.
var (
	ErrQueueFull = errors.New("the engine's queue is full")
	ErrClosed    = errors.New("the engine is closed")
)

// A RequestError says which of a request's fields is wrong.
type RequestError struct {
	// Field is its name in [Request], and Reason a phrase that follows that.
	Field, Reason string
	// TooLong is set if the request does not fit the engine's MaxLength.
	TooLong bool
}

func (e *RequestError) Error() string { return e.Field + " " + e.Reason }

// Check returns a [*RequestError] unless the request suits a vocabulary and a greatest length.
func (r *Request) Check(vocabulary, maxLength int) error {
	wrong := func(field, format string, args ...any) error {
		return &RequestError{Field: field, Reason: fmt.Sprintf(format, args...)}
	}
	isNumber := func(x float64) bool { return math.Abs(x) <= math.MaxFloat32 }
	switch {
	case len(r.Prompt) == 0:
		return wrong("Prompt", "has no tokens")
	case len(r.Prompt) >= maxLength:
		return &RequestError{Field: "Prompt", TooLong: true, Reason: fmt.Sprintf("has %d tokens, and at most %d leave room for a reply", len(r.Prompt), maxLength-1)}
	case r.MaxTokens > maxLength-len(r.Prompt):
		reason := fmt.Sprintf("is %d, and a prompt of %d tokens leaves room for %d", r.MaxTokens, len(r.Prompt), maxLength-len(r.Prompt))
		return &RequestError{Field: "MaxTokens", TooLong: true, Reason: reason}
	case slices.Min(r.Prompt) < 0 || slices.Max(r.Prompt) >= vocabulary:
		return wrong("Prompt", "has tokens from %d to %d, and the model's are from 0 to %d", slices.Min(r.Prompt), slices.Max(r.Prompt), vocabulary-1)
	case r.MaxTokens < 0:
		return wrong("MaxTokens", "cannot be negative, and is %d", r.MaxTokens)
	case !(r.Temperature >= 0):
		return wrong("Temperature", "cannot be negative, and is %v", r.Temperature)
	case r.TopK < 0:
		return wrong("TopK", "cannot be negative, and is %d", r.TopK)
	case !(r.TopP >= 0 && r.TopP <= 1):
		return wrong("TopP", "must be from 0 to 1, not %v", r.TopP)
	case !(r.MinP >= 0 && r.MinP <= 1):
		return wrong("MinP", "must be from 0 to 1, not %v", r.MinP)
	case r.RepetitionPenalty < 0 || !isNumber(r.RepetitionPenalty):
		return wrong("RepetitionPenalty", "cannot be negative or infinite, and is %v", r.RepetitionPenalty)
	case !isNumber(r.PresencePenalty):
		return wrong("PresencePenalty", "must be finite, not %v", r.PresencePenalty)
	case !isNumber(r.FrequencyPenalty):
		return wrong("FrequencyPenalty", "must be finite, not %v", r.FrequencyPenalty)
	case r.TopLogProbs < 0 || r.TopLogProbs > MaxTopLogProbs:
		return wrong("TopLogProbs", "must be from 0 to %d, not %d", MaxTopLogProbs, r.TopLogProbs)
	}
	for id, bias := range r.LogitBias {
		if id < 0 || id >= vocabulary {
			return wrong("LogitBias", "has the token %d, and the model's are from 0 to %d", id, vocabulary-1)
		}
		if !isNumber(bias) && !math.IsInf(bias, -1) {
			return wrong("LogitBias", "must be finite or −Inf, and is %v for the token %d", bias, id)
		}
	}
	return nil
}

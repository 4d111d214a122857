package engine

import (
	"cmp"

	"github.com/gotpu/gotpu/tensorrt/internal/paged"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const (
	// lengthMultiple rounds the pages of a call of Generate, so that similar calls share their executables.
	lengthMultiple = 128
	// mostAtOnce is how many of its requests run at once.
	mostAtOnce = 256
)

// Generate runs some requests on the calling goroutine, with pages for just those, and compiles only the steps that they take.
// It gives yield each token, with its request's index, and ends that request if yield returns false.
// Like an op, it panics with a [*tensor.Error], which op labels.
func Generate(op string, m Model, requests []Request, yield func(request int, t Token) bool) {
	if len(requests) == 0 {
		return
	}
	longest := 0
	for i, r := range requests {
		if err := r.Check(m.Vocabulary, m.Context); err != nil {
			tensor.Fail(op, "in request %d, %v", i, err)
		}
		longest = max(longest, len(r.Prompt)+cmp.Or(r.MaxTokens, m.Context-len(r.Prompt)))
	}
	room := paged.PagesFor(longest, lengthMultiple) * lengthMultiple
	sequences := min(len(requests), mostAtOnce)
	o, err := Options{MaxSequences: sequences, MaxLength: min(room, m.Context), CacheTokens: sequences * room}.filled(&m)
	if err != nil {
		tensor.Fail(op, "%v", err)
	}
	r := newRunner(op, m, o)
	defer r.Close()
	r.decodeBuckets = []int{sequences}

	w := newStepper(r)
	w.promptsFirst = true
	for i := range requests {
		s := newSequence(&requests[i], m.Context)
		s.ID = i
		w.add(s)
	}
	for !w.isIdle() {
		for _, p := range w.run(w.next(), new(Step)) {
			if p.err != nil {
				tensor.Fail(op, "%v", p.err)
			}
			if !yield(p.ID, p.token) && p.Finish == "" {
				w.finish(p.sequence, Stopped, nil)
			}
		}
	}
}

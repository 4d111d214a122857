package engine

// The scheduler decides what each step reads. Requests are served in the order in which they came. A sequence is admitted
// once there are pages for all the tokens that it has, and takes one more as it needs it. If there is none, the youngest
// sequence is set aside: it gives up its pages, and goes back to the front of the queue. It resumes by reading its
// tokens as a prompt, and usually finds most of them still in shared pages.

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gotpu/gotpu/tensorrt/engine/internal/pages"
	"github.com/gotpu/gotpu/tensorrt/engine/internal/sample"
)

// A sequence is a request on its way through the scheduler.
type sequence struct {
	Record
	settings  sample.Settings
	endTokens []int
	maxTokens int
	// topLogProbs is -1 if it has no log probabilities.
	topLogProbs int

	// tokens is the prompt and then the reply. The pages hold the first held of them.
	tokens []int
	held   int
	pages  pages.List
	// decoding is set once it has read all of its tokens since it was admitted.
	decoding bool
	// err is why it has Failed.
	err error
}

// newSequence takes a request that has been checked, and keeps none of its memory.
func newSequence(r *Request, maxLength int) *sequence {
	s := &sequence{
		Record: Record{PromptTokens: len(r.Prompt), Submitted: time.Now()},
		settings: sample.Settings{
			Bias: maps.Clone(r.LogitBias), RepetitionPenalty: r.RepetitionPenalty, PresencePenalty: r.PresencePenalty, FrequencyPenalty: r.FrequencyPenalty,
			Temperature: r.Temperature, TopK: r.TopK, TopP: r.TopP, MinP: r.MinP, Seed: rand.Uint64(),
		},
		endTokens: slices.Clone(r.End), maxTokens: cmp.Or(r.MaxTokens, maxLength-len(r.Prompt)), topLogProbs: r.TopLogProbs, tokens: slices.Clone(r.Prompt),
	}
	if r.Seed != nil {
		s.settings.Seed = *r.Seed
	}
	if !r.LogProbs && r.TopLogProbs == 0 {
		s.topLogProbs = -1
	}
	return s
}

// A scheduler belongs to one goroutine.
type scheduler struct {
	options   Options
	longAfter int
	pool      *pages.Pool
	// Each of these is in the order of IDs.
	waiting, running []*sequence
	// promptsFirst has it read all the prompts that it can before it decodes. Otherwise the two take turns.
	promptsFirst, lastWasPrefill bool
	// totals has the counts that only grow.
	totals Stats
}

func newScheduler(o Options, longAfter int) *scheduler {
	return &scheduler{options: o, longAfter: longAfter, pool: pages.NewPool(o.pagesFor(o.CacheTokens), o.PageSize, !o.NoPrefixSharing)}
}

func (c *scheduler) isIdle() bool { return len(c.waiting)+len(c.running) == 0 }

func inOrder(list []*sequence, s *sequence) []*sequence {
	i, _ := slices.BinarySearchFunc(list, s.ID, func(other *sequence, id int) int { return other.ID - id })
	return slices.Insert(list, i, s)
}

func without(list []*sequence, s *sequence) []*sequence {
	return slices.DeleteFunc(list, func(other *sequence) bool { return other == s })
}

func (c *scheduler) add(s *sequence) { c.waiting = inOrder(c.waiting, s) }

// finish ends a sequence, and frees its pages.
func (c *scheduler) finish(s *sequence, why Finish, err error) {
	c.pool.Release(&s.pages)
	c.waiting, c.running = without(c.waiting, s), without(c.running, s)
	s.Finish, s.Finished, s.err = why, time.Now(), err
	c.totals.Finished++
}

// requeue takes a running sequence's pages away.
func (c *scheduler) requeue(s *sequence) {
	c.pool.Release(&s.pages)
	s.held, s.decoding = 0, false
	c.running, c.waiting = without(c.running, s), inOrder(c.waiting, s)
}

// A plan is one step: its batch, and what that reads of each sequence.
type plan struct {
	batch
	parts []part
}

// A part is a sequence's share in a step. It reads the tokens up to end, of which the last is in lastRow.
type part struct {
	*sequence
	end, lastRow int
}

func (p *plan) read(s *sequence, count, rowLength int) {
	p.add(row{tokens: s.tokens[s.held:][:count], first: s.held, pages: s.pages.Pages, long: s.pages.Long}, rowLength)
	p.parts = append(p.parts, part{sequence: s, end: s.held + count, lastRow: len(p.rows) - 1})
}

// next returns the step to run. The scheduler must not be idle.
func (c *scheduler) next() *plan {
	kinds := []func() *plan{c.planPrefill, c.planDecode}
	if c.lastWasPrefill && !c.promptsFirst {
		slices.Reverse(kinds)
	}
	// This ends, since the pool has room for any one sequence, and a plan of no rows has set one aside or has left it to the other kind.
	for turn := 0; ; turn++ {
		if p := kinds[turn%2](); len(p.parts) > 0 {
			c.lastWasPrefill = p.prefill
			return p
		}
	}
}

func (c *scheduler) planDecode() *plan {
	p := new(plan)
	for i := 0; i < len(c.running); i++ {
		s := c.running[i]
		for s.decoding && !c.pool.Grow(&s.pages, len(s.tokens)) {
			youngest := c.running[len(c.running)-1]
			youngest.SetAsides++
			c.totals.SetAsides++
			c.requeue(youngest)
		}
		if s.decoding {
			p.read(s, 1, 1)
		}
	}
	return p
}

func (c *scheduler) planPrefill() *plan {
	p, length := &plan{batch: batch{prefill: true}}, c.options.rowLength()
	room := func() int { return (c.options.prefillRows() - len(p.rows)) * length }
	read := func(s *sequence) { p.read(s, min(len(s.tokens)-s.held, room()), length) }
	for _, s := range c.running {
		if !s.decoding && room() > 0 {
			read(s)
		}
	}
	for len(c.waiting) > 0 && len(c.running) < c.options.MaxSequences && room() > 0 {
		s := c.waiting[0]
		if c.willShare(s, p) || !c.admit(s) {
			break
		}
		read(s)
	}
	return p
}

// willShare reports whether a step completes a page that a waiting sequence could then share.
func (c *scheduler) willShare(s *sequence, p *plan) bool {
	size := c.options.PageSize
	return !c.options.NoPrefixSharing && slices.ContainsFunc(p.parts, func(other part) bool {
		end := (other.held/size + 1) * size
		return end <= other.end && end < len(s.tokens) && other.pages.Long == c.isLong(s) && slices.Equal(other.tokens[:end], s.tokens[:end])
	})
}

func (c *scheduler) isLong(s *sequence) bool { return c.longAfter > 0 && len(s.tokens) > c.longAfter }

// admit leaves a page for each running sequence that may still need one, so that the new one is not set aside at once.
func (c *scheduler) admit(s *sequence) bool {
	spare := 0
	for _, other := range c.running {
		if c.options.pagesFor(other.PromptTokens+other.maxTokens-1) > len(other.pages.Pages) {
			spare++
		}
	}
	s.pages.Long = c.isLong(s)
	held, ok := c.pool.Admit(&s.pages, s.tokens, spare)
	if !ok {
		return false
	}
	if s.Started.IsZero() {
		s.Started, s.CachedTokens = time.Now(), held
		c.totals.PromptTokens += s.PromptTokens
		c.totals.CachedTokens += held
	}
	s.held = held
	c.waiting, c.running = without(c.waiting, s), inOrder(c.running, s)
	return true
}

// advance notes that a part has been read.
func (c *scheduler) advance(p part) {
	p.held = p.end
	c.pool.Publish(&p.pages, p.tokens[:p.held])
}

// extend gives a sequence its next token.
func (c *scheduler) extend(s *sequence, t Token) {
	s.tokens, s.decoding = append(s.tokens, t.ID), true
	s.Tokens++
	c.totals.Tokens++
	switch {
	case t.End:
		c.finish(s, Ended, nil)
	case s.Tokens == s.maxTokens:
		c.finish(s, Length, nil)
	case c.isLong(s) != s.pages.Long: // Its keys have the wrong frequencies now, so it reads them again, as in transformers.
		c.requeue(s)
	}
}

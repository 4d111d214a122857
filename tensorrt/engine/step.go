package engine

// This file runs one step: it launches a plan, reads what its sequences need, and picks their tokens.

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gotpu/gotpu/dispatch/custom"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/tensorrt/engine/internal/sample"
)

// A Step is one run of the model.
type Step struct {
	// Number counts an engine's steps from 1.
	Number int
	// Prefill is set if it reads prompts. Otherwise it reads one token of each sequence.
	Prefill bool
	// Duration is measured, and includes picking the tokens.
	Start    time.Time
	Duration time.Duration
	// Requests has the IDs of its sequences, and Sequences counts them.
	Requests  []int
	Sequences int
	// Tokens counts those that it reads, PaddedTokens those that its shape has room for, and Generated those that it makes.
	Tokens, PaddedTokens, Generated int
	// CachedTokens and SetAsides are what it adds to those of [Stats].
	CachedTokens, SetAsides int
	// These are as in [Stats], when it was launched.
	PagesUsed, PagesCached, Waiting int

	launch event.TableLaunch
}

// Program returns what the step has launched, from which package profiler models its time on a chip. It is nil in
// debug mode, where a step is many launches, and on a backend that has a compiler of its own.
func (s Step) Program() *event.Program { return s.launch.Program() }

// Stats describes an engine at one moment.
type Stats struct {
	// Running counts the requests that have pages, and Waiting the others.
	Running, Waiting int
	// PagesUsed counts the pages that requests have. PagesCached counts those of the rest that hold a prefix.
	Pages, PagesUsed, PagesCached int
	CacheBytes                    int64

	// The rest are totals. PromptTokens counts those of the requests that have started, and CachedTokens
	// the ones among them that were found in shared pages. Tokens counts those that were made.
	Submitted, Finished, Steps                    int
	PromptTokens, CachedTokens, Tokens, SetAsides int
}

// A stepper has a runner carry out a scheduler's plans.
type stepper struct {
	*scheduler
	runner *Runner
	// samplers has one for each core.
	samplers []sample.Sampler
}

func newStepper(r *Runner) *stepper {
	return &stepper{scheduler: newScheduler(r.options, r.model.LongAfter), runner: r, samplers: make([]sample.Sampler, runtime.GOMAXPROCS(0))}
}

// A pick is the next token of a part that ends its sequence, or why there is none.
type pick struct {
	part
	token Token
	err   error
}

// run carries out a plan. If it panics, the plan's sequences are as they were.
func (w *stepper) run(p *plan, step *Step) (picks []pick) {
	rows, length := w.runner.shape(&p.batch)
	w.totals.Steps++
	step.Number, step.Prefill, step.Sequences, step.PaddedTokens = w.totals.Steps, p.prefill, len(p.parts), rows*length
	step.PagesUsed, step.PagesCached, step.Waiting = w.pool.Used(), w.pool.Idle(), len(w.waiting)
	for _, part := range p.parts {
		step.Requests = append(step.Requests, part.ID)
		step.Tokens += part.end - part.held
		part.FirstStep, part.LastStep = cmp.Or(part.FirstStep, step.Number), step.Number
		if part.end == len(part.tokens) {
			picks = append(picks, pick{part: part})
		}
	}

	made := w.runner.run(&p.batch)
	defer made.free()
	w.choose(picks, made)
	step.launch = custom.LastWithTables()

	for _, part := range p.parts {
		w.advance(part)
	}
	for _, pick := range picks {
		if pick.err != nil {
			w.finish(pick.sequence, Failed, pick.err)
			continue
		}
		if pick.Tokens == 0 {
			pick.FirstToken, pick.FirstTokenStep = time.Now(), step.Number
		}
		step.Generated++
		w.extend(pick.sequence, pick.token)
	}
	return picks
}

// choose waits for a step. It reads the logits only if some sequence needs more than their greatest.
func (w *stepper) choose(picks []pick, made results) {
	if !slices.ContainsFunc(picks, func(p pick) bool { return p.topLogProbs >= 0 || !p.settings.TakesGreatest() }) {
		likeliest := made.likeliest.Int64s()
		for i := range picks {
			p := &picks[i]
			p.take(int(likeliest[p.lastRow]))
			if p.token.ID < 0 {
				p.err = sample.ErrNotFinite
			}
		}
		return
	}
	logits, size := made.logits.Float32s(), made.logits.Size(1)
	workers := min(len(w.samplers), len(picks))
	work := func(worker int) {
		for i := worker; i < len(picks); i += workers {
			picks[i].sample(&w.samplers[worker], logits[picks[i].lastRow*size:][:size])
		}
	}
	var others sync.WaitGroup
	for worker := 1; worker < workers; worker++ {
		others.Go(func() { work(worker) })
	}
	work(0)
	others.Wait()
}

func (p *pick) take(id int) { p.token = Token{ID: id, End: slices.Contains(p.endTokens, id)} }

func (p *pick) sample(sampler *sample.Sampler, logits []float32) {
	id, err := sampler.Next(logits, &p.settings, p.tokens, p.PromptTokens)
	if err != nil {
		p.err = err
		return
	}
	p.take(id)
	if p.topLogProbs < 0 {
		return
	}
	total := sampler.LogTotal(logits)
	p.token.LogProb = float64(logits[id]) - total
	for _, other := range sampler.Top(logits, p.topLogProbs) {
		p.token.Top = append(p.token.Top, Candidate{ID: other, LogProb: float64(logits[other]) - total})
	}
}

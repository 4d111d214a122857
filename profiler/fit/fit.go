// Package fit answers whether a model fits a chip or a slice, and searches for the quickest ways to make it fit.
// It has no formula for memory: it runs the model on the dry backend, and reads the ledger and the time model that
// every report reads.
//
// A [Question] is what the flags say. A trial runs one question in a runtime of its own, and its stages become a
// verdict. A study is the trials of one answer: that verdict, and those of each search.
package fit

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/gotpu/gotpu/profiler"
)

// GCPercent suits a process that only answers questions, since trials keep little and make much garbage.
const GCPercent = 300

// A study is the trials that answer one Question.
type study struct {
	ctx context.Context
	// asked is settled, and capacity is that of each of its devices.
	asked    Question
	capacity int64
	// It is of either a subject or a step, and sizes is that one.
	subject subject
	step    *step
	sizes   sizer
	// commandOf writes arguments for the user to run. usualDevices is how many there are if those do not say.
	commandOf    func(args []string) string
	usualDevices string
}

// Answer runs trials, each in a runtime of its own, and leaves the caller's alone. The capture is nil unless it was asked for.
func Answer(q Question) (profiler.Fit, *profiler.Capture, error) {
	s := &study{ctx: context.Background(), commandOf: shellCommand, usualDevices: cmp.Or(os.Getenv("GOTPU_DEVICES"), "1")}
	if err := s.open(q); err != nil {
		return profiler.Fit{}, nil, err
	}
	return s.answer()
}

// open reads the model that a question names, and refuses the flags that it cannot follow.
func (s *study) open(q Question) error {
	if err := s.ask(q); err != nil {
		return err
	}
	open := openLanguageModel
	if isExported(q.Model) {
		open = openExported
	}
	found, err := open(&s.asked)
	s.useSubject(found)
	return err
}

func (s *study) useSubject(found subject) { s.subject, s.sizes = found, found }

// capacityOf gives a question about another chip that chip's own.
func (s *study) capacityOf(q *Question) int64 {
	if q.Settings["chip"] != s.asked.Settings["chip"] {
		return q.chip().Capacity
	}
	return s.capacity
}

// ask refuses a question that no model could answer.
func (s *study) ask(q Question) (err error) {
	s.asked = q.with(func(*Question) {})
	if err := s.asked.check(); err != nil {
		return err
	}
	if s.capacity, err = s.asked.settle(); err != nil {
		return err
	}
	if err := s.asked.checkMesh(); err != nil || !s.asked.XLA {
		return err
	}
	return s.openCompiler()
}

func (s *study) answer() (r profiler.Fit, capture *profiler.Capture, err error) {
	chips := verdicts{}
	if s.step != nil {
		r, err = s.step.verdict(s.asked)
	} else {
		err = s.try(s.asked, func(t *trial) {
			t.runAsked()
			r = t.report()
			if t.Capture {
				capture = profiler.CaptureAfterGC()
				capture.SetCapacity(s.capacity)
				capture.Fit = &r
			}
			if !t.VerdictOnly {
				chips.addLike(t)
			}
		})
	}
	chips[r.Chip] = r.Verdict
	if err == nil && len(s.asked.Shapes) > 0 {
		err = s.countCompiles(&r)
	}
	if err != nil {
		return r, nil, err
	}
	if !s.asked.VerdictOnly {
		s.search(&r, chips)
	}
	r.Chips = chips.sorted()
	if s.asked.XLA {
		err = s.askCompiler(&r)
	}
	return r, capture, cmp.Or(s.ctx.Err(), err)
}

// search adds all that --verdict-only leaves out.
func (s *study) search(r *profiler.Fit, chips verdicts) {
	s.addOtherChips(chips)
	s.findLargestBatch(r)
	if s.step == nil || !s.step.isSpread && s.step.Batch > 0 && (!r.Fits || s.asked.devices() > 1) {
		s.findSmallestSlice(r)
	}
	if !r.Fits {
		s.findPlans(r)
		s.advise(r)
	}
}

// advise names the flags that bear on what takes most, and that a plan leaves alone since they change the results.
func (s *study) advise(r *profiler.Fit) {
	q := s.asked
	_, built := s.subject.(*languageModel)
	share := func(kind string) float64 {
		if i := slices.IndexFunc(r.Kinds, func(u profiler.Usage) bool { return u.Kind == kind }); i >= 0 {
			return float64(r.Kinds[i].PaddedBytes) / float64(r.PeakBytes)
		}
		return 0
	}
	for _, remedy := range []struct {
		applies bool
		text    string
	}{
		{applies: built && r.Assumptions.DType == "f32", text: "--dtype bf16 halves the parameters."},
		{applies: built && !q.Train && r.Assumptions.Quantization == "" && share("parameter") > 0.1, text: "--quantize packs the weights in 8 bits or 4."},
		{applies: built && share("KV cache") > 0.1, text: "--kv-length and --kv-dtype set the size of the KV cache."},
		{applies: s.step == nil && q.usesAdam() && share("optimiser state") > 0.1, text: "--optimizer adafactor keeps far less state."},
		{applies: built && q.LoRA == 0 && share("optimiser state") > 0.1, text: "--lora, --freeze and --only leave parameters without gradients or state."},
	} {
		if remedy.applies {
			r.Notes = append(r.Notes, remedy.text)
		}
	}
}

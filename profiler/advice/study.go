package advice

// This file makes one report: it replays the cell, checks that against what the cell really took, tries
// each proposal, and ranks those that help.

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

// The replays of changes have so many ops between them, but are never fewer or more than the other two limits.
const (
	trialOps  = 36_000
	minTrials = 4
	maxTrials = 24
)

// A study is the replays of one recording.
type study struct {
	ctx       context.Context
	recording *dispatch.Recording
	sources   *rewrite.Sources
	chip      hbm.Chip
	report    Report
	// isPython is set if the cell is PyTorch's: see pytorch.go.
	isPython bool

	// excerpt is what is replayed of the cell, and flow what is known of its steps.
	excerpt
	flow
	// base is the replay without a change. ballast is the HBM of the older tensors that it leaves out.
	base    trial
	ballast int64
	// unreliable has the measures in which that replay is not like the cell.
	unreliable []Measure
	// takesAnySaving is set if memory counts as short, however much is free.
	takesAnySaving bool
}

// A proposal is a remedy that has yet to be tried.
type proposal struct {
	Remedy
	at source.Pos
	// measures has those that it is meant to lower.
	measures []Measure
	change   func(d *draft)
	// splices writes the change in Go, after it has been tried. It may be nil, or return none.
	splices func() []rewrite.Splice
	// group is shared by proposals that are alternatives, of which only the best is kept.
	group string
	// accepts, if it is set, has the last word on a trial that helps. further may give a proposal to try in its place.
	accepts func(t trial) bool
	further func(t trial) *proposal
	// batch is the size that a smaller batch is to have.
	batch int

	tried trial
}

// proposers has a function for each kind of remedy. Those that come first are the last to be left untried.
var proposers = []func(*study) []*proposal{
	(*study).oldGraphs, (*study).smallerBatch, (*study).checkpointing, (*study).flashAttention, (*study).autocast,
	(*study).noGrad, (*study).hostReads, (*study).bounds, (*study).gathers, (*study).padding,
}

func newStudy(ctx context.Context, r *dispatch.Recording, sources *rewrite.Sources) *study {
	s := &study{ctx: ctx, recording: r, sources: sources}
	_, s.isPython = replay.Host().(PyTorch)
	s.chip = hbm.Named(r.Settings["chip"])
	s.report = Report{
		Cell: r.Cell, Run: r.Run, Mode: r.Settings["mode"], Chip: s.chip.Name, Modelled: true, CapacityBytes: r.Capacity,
		OutOfMemory: r.Refused, Remedies: []Remedy{}, Sources: map[string]string{}, Notes: []string{},
	}
	return s
}

func (s *study) note(format string, args ...any) {
	s.report.Notes = append(s.report.Notes, fmt.Sprintf(format, args...))
}

func (s *study) advise() Report {
	if r := s.recording; r.Obstacle != "" {
		s.note("The cell cannot be replayed, since at %v %s.", r.ObstacleAt, r.Obstacle)
		return s.report
	}
	var err error
	if fault := contained(func() { err = s.replayAsItIs() }); fault != nil {
		err = fault
	}
	switch {
	case err == nil:
		if fault := contained(s.findRemedies); fault != nil {
			s.note("Some remedies are missing: %v.", fault)
		}
	case s.ctx.Err() != nil:
	case replay.NeedsValues(err):
		s.note("The cell cannot be replayed, since a shape in it depends on values: %v.", err)
	default:
		s.note("The cell cannot be replayed: %v.", err)
	}
	if s.ctx.Err() != nil {
		s.note("The replays were stopped after %v.", timeLimit)
	}
	return s.report
}

// contained returns f's panic. Advice guesses at the form of the user's code, and a wrong guess must not end their session.
func contained(f func()) (fault error) {
	defer func() {
		if r := recover(); r != nil {
			fault = fmt.Errorf("gotpu has a fault: %v", r)
		}
	}()
	f()
	return nil
}

func (s *study) findRemedies() {
	kept := s.rank(s.tryAll(s.propose()))
	for _, p := range kept {
		s.report.Remedies = append(s.report.Remedies, s.written(p))
	}
	if s.recording.Refused && len(kept) > 1 && !kept[0].Fits {
		s.combine(kept)
	}
}

func (s *study) replayAsItIs() error {
	whole, err := replay.Load(s.recording)
	if err != nil {
		return err
	}
	whole.Counted = s.isPython
	// What is added to an unfinished cell is a guess, which may not run.
	for _, s.excerpt = range s.excerptsOf(whole) {
		if s.base, err = s.try(); err == nil && (s.base.isSteady || !s.finishesLoop) {
			break
		}
	}
	if err != nil {
		return err
	}
	s.flow = newFlow(s.Program, s.base.Facts)
	s.report.LowerBound = s.lowerBound
	s.note("%s", s.covers)
	s.compareWithCell()
	s.report.Replayed = &s.base.Figures
	return nil
}

// propose lists what is to be tried: the first proposal of each kind, then the second, and so on.
func (s *study) propose() (all []*proposal) {
	var byKind [][]*proposal
	offered := proposers
	if s.isPython {
		offered = pyTorchProposers
		s.note(pyTorchNote)
	}
	for _, proposer := range offered {
		if fault := contained(func() { byKind = append(byKind, proposer(s)) }); fault != nil {
			s.note("One kind of remedy is missing: %v.", fault)
		}
	}
	for round, more := 0, true; more; round++ {
		more = false
		for _, proposals := range byKind {
			if round < len(proposals) {
				all, more = append(all, proposals[round]), true
			}
		}
	}
	if most := min(max(trialOps/max(s.ops, 1), minTrials), maxTrials); len(all) > most {
		s.note("To bound its work, it leaves %s untried.", units.Count(len(all)-most, "more change"))
		return all[:most]
	}
	return all
}

// tryAll returns the proposals whose replays have run.
func (s *study) tryAll(proposals []*proposal) []*proposal {
	var running sync.WaitGroup
	turns := make(chan struct{}, runtime.GOMAXPROCS(0))
	counts := make([]int, len(proposals))
	for i, p := range proposals {
		proposals[i] = nil
		running.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			for p != nil {
				var err error
				if p.tried, err = s.try(p.change); err != nil {
					return
				}
				proposals[i] = p
				counts[i]++
				if p.further == nil {
					return
				}
				p = p.further(p.tried)
			}
		})
	}
	running.Wait()
	for _, count := range counts {
		s.report.Tried += count
	}
	return slices.DeleteFunc(proposals, func(p *proposal) bool { return p == nil })
}

// A remedy is worth a user's attention if it saves a tenth of its measure, and at least this much.
const (
	leastShare    = 0.1
	leastBytes    = 1 << 20
	leastSeconds  = 100e-6
	leastCompiles = 4
)

// saves returns the share of a measure that a trial saves, or 0 if that is not worth having.
func (s *study) saves(m Measure, t trial) float64 {
	before := m.Of(s.base.Figures)
	saved := before - m.Of(t.Figures)
	least := map[Measure]float64{Peak: float64(min(leastBytes, s.recording.Capacity/100)), Time: leastSeconds, Compiles: leastCompiles}[m]
	rescues := m == Peak && s.recording.Refused && s.fits(t) && saved > 0
	if slices.Contains(s.unreliable, m) || !rescues && (saved < least || saved < leastShare*before) {
		return 0
	}
	return saved / before
}

// fits reports whether a trial has room. One that still leaks would run out later than the cell did.
func (s *study) fits(t trial) bool {
	return t.PeakBytes <= s.recording.Capacity && !s.stillLeaks(t)
}

func (s *study) stillLeaks(t trial) bool {
	wasLeak := s.recording.Unfinished && !s.finishesLoop && s.base.growth*s.steps > float64(s.recording.Capacity)/4
	return wasLeak && t.growth > s.base.growth/10
}

// isTight reports whether memory is short enough to be worth other costs.
func (s *study) isTight() bool {
	return s.takesAnySaving || s.recording.Refused || s.base.PeakBytes > s.recording.Capacity/2
}

// rank judges the proposals that have been tried, and returns those that help, best first.
func (s *study) rank(tried []*proposal) (kept []*proposal) {
	for _, p := range tried {
		p.Figures, p.Fits = p.tried.Figures, s.fits(p.tried)
		for _, m := range p.measures {
			// In a cell that has run out, memory is what matters.
			if effect := s.saves(m, p.tried); effect > p.Effect && (p.Measure != Peak || !s.recording.Refused) {
				p.Measure, p.Effect = m, effect
			}
		}
		breaks := !s.recording.Refused && !p.Fits
		if p.Effect > 0 && !breaks && (p.accepts == nil || p.accepts(p.tried)) {
			kept = append(kept, p)
		}
	}
	urgency := func(p *proposal) (rank int) {
		if s.recording.Refused && p.Measure == Peak {
			rank++
			if p.Fits {
				rank++
			}
		}
		return rank
	}
	slices.SortStableFunc(kept, func(a, b *proposal) int { return cmp.Or(urgency(b)-urgency(a), cmp.Compare(b.Effect, a.Effect)) })
	seen := map[string]bool{}
	return slices.DeleteFunc(kept, func(p *proposal) bool {
		group := p.Kind + " " + p.group
		defer func() { seen[group] = true }()
		return seen[group]
	})
}

// written completes a remedy with its edits.
func (s *study) written(p *proposal) Remedy {
	if s.isPython {
		inPython(p)
	}
	r := p.Remedy
	r.At, r.Edits = p.at.String(), []Edit{}
	s.quote(p.at)
	if p.splices != nil {
		for _, e := range s.sources.Edits(p.splices()) {
			s.quote(e.At)
			r.Edits = append(r.Edits, Edit{At: e.At.String(), Old: e.Old, New: e.New, Diff: diff(e.Old, e.New)})
		}
	}
	if len(r.Edits) > 0 {
		r.At, r.Example = r.Edits[0].At, ""
	}
	if s.stillLeaks(p.tried) {
		r.Caveat = "HBM would still grow at each step, so the loop would run out later."
	}
	return r
}

// quote adds the source that has a line to the report.
func (s *study) quote(at source.Pos) {
	if text := dispatch.SourceText(at.Unit); text != "" {
		s.report.Sources[at.Unit] = text
	}
}

// maxCombined bounds the remedies that are tried together.
const maxCombined = 3

// combine adds remedies to the best one until the cell fits.
func (s *study) combine(kept []*proposal) {
	var changes []func(*draft)
	var chosen []int
	for i, p := range kept {
		if p.Measure != Peak || len(chosen) == maxCombined {
			return
		}
		changes, chosen = append(changes, p.change), append(chosen, i)
		if len(chosen) == 1 {
			continue
		}
		t, err := s.try(changes...)
		if err != nil {
			return
		}
		s.report.Tried++
		if s.fits(t) {
			s.report.Together = &Combination{Remedies: chosen, Figures: t.Figures}
			return
		}
	}
}

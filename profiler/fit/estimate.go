package fit

// This file guesses a plan's figures from runs of one pass through a few of the model's layers. A guess only
// chooses which plans are run whole, and no report shows one.

import (
	"cmp"
	"fmt"
	"strings"
)

// An estimate is the likely peak and time of a question.
type estimate struct {
	Question
	peak    float64
	seconds float64
}

// A probe is the figures of one pass and one update, with no optimiser state to begin with.
type probe struct {
	// The bytes that are in use after each phase.
	loaded, forward, backward, updated float64
	// passTransient and updateTransient are what each has in use at its peak, beyond those.
	passTransient, updateTransient float64
	passSeconds, updateSeconds     float64
}

// An estimator keeps its probes, since questions that differ only in their passes share one.
type estimator struct {
	*study
	probes map[string]*probe
	// budget is how many probes it may run, and left how many more.
	budget, left int
	// few and more are the subject with fewer layers, and factor is how often their difference goes into the rest.
	// If the subject cannot be shortened, few is nil.
	few, more subject
	factor    float64
}

// The most probes of one search: for a subject that can be shortened, and for one that cannot.
const mostShortProbes, mostWholeProbes = 90, 20

func (s *study) newEstimator() *estimator {
	e := &estimator{study: s, probes: map[string]*probe{}, budget: mostWholeProbes, left: mostWholeProbes, more: s.subject}
	m, isBuilt := s.subject.(*languageModel)
	if !isBuilt {
		return e
	}
	e.budget, e.left = mostShortProbes, mostShortProbes
	few := s.leadingLayers(m) + 2
	if more := few + 2; m.config.Layers > 2*more {
		e.few, e.more = m.withLayers(few), m.withLayers(more)
		e.factor = float64(m.config.Layers-more) / float64(more-few)
	}
	return e
}

// leadingLayers counts the dense layers before a mixture's first experts.
func (s *study) leadingLayers(m *languageModel) (count int) {
	if m.config.Experts == 0 {
		return 0
	}
	_ = s.try(s.asked, func(t *trial) { // it has loaded before
		for _, p := range parametersOf(t.model) {
			if strings.Contains(p.name, ".experts.") {
				_, _ = fmt.Sscanf(p.name, "model.layers.%d.", &count)
				return
			}
		}
	})
	return count
}

// estimate reports false if the question cannot run, or if no more probes may.
func (e *estimator) estimate(q Question) (estimate, bool) {
	onePass := q
	if cmp.Or(onePass.checkMesh(), onePass.followGlobalBatch()) != nil {
		return estimate{}, false
	}
	passes := onePass.passes()
	onePass.GlobalBatch, onePass.Accumulate = 0, 0
	p := e.probe(onePass)
	if p == nil {
		return estimate{}, false
	}
	state, gradients := p.updated-p.loaded, p.backward-p.loaded
	inPass := max(p.forward, p.backward)
	if passes > 1 {
		inPass = p.forward + gradients
	}
	peak := state + max(inPass+p.passTransient, p.backward+p.updateTransient)
	return estimate{Question: q, peak: peak, seconds: float64(passes)*p.passSeconds + p.updateSeconds}, true
}

// probe extends the figures of the shortened subjects to all the layers. It returns nil if a run fails.
func (e *estimator) probe(q Question) *probe {
	key := strings.Join(q.Args(), " ")
	if p, known := e.probes[key]; known || e.left == 0 {
		return p
	}
	e.left--
	e.probes[key] = nil
	p, err := e.runProbe(e.more, q)
	if err != nil {
		return nil
	}
	if e.few != nil {
		few, err := e.runProbe(e.few, q)
		if err != nil {
			return nil
		}
		extend := func(more, few float64) float64 { return more + e.factor*max(more-few, 0) }
		p.loaded, p.forward = extend(p.loaded, few.loaded), extend(p.forward, few.forward)
		p.backward, p.updated = extend(p.backward, few.backward), extend(p.updated, few.updated)
		p.passSeconds, p.updateSeconds = extend(p.passSeconds, few.passSeconds), extend(p.updateSeconds, few.updateSeconds)
	}
	e.probes[key] = &p
	return &p
}

func (e *estimator) runProbe(subject subject, q Question) (p probe, err error) {
	err = e.newTrial(subject, q).do(func(t *trial) {
		t.beginCell("forward")
		loss := t.loss(t.feed(t.shape()))
		t.hold(loss)
		t.endCell(1)
		t.stage("backward", func() { loss.Backward() })
		t.stage("update", t.update)

		cells := cellsAfterGC()
		end, peak, seconds := map[string]float64{}, map[string]float64{}, map[string]float64{}
		for _, c := range cells {
			end[c.Name], peak[c.Name] = float64(c.EndBytes), float64(c.PeakBytes)
		}
		for _, stage := range t.record().stages(cells) {
			seconds[stage.Name] = stage.ModelledSeconds
		}
		p = probe{
			loaded: end["load"], forward: end["forward"], backward: end["backward"], updated: end["update"],
			passTransient:   max(peak["forward"], peak["backward"]) - max(end["forward"], end["backward"]),
			updateTransient: max(peak["update"]-end["update"]-(end["backward"]-end["load"]), 0),
			passSeconds:     seconds["forward"] + seconds["backward"], updateSeconds: seconds["update"],
		}
	})
	return p, err
}

package series

// These are the rules by which a step has a fault. Sizes are judged as ratios, of a module's output to its input, or of
// one gradient to another, so the scale of the data or of the loss does not matter. The limits are far from what sound
// models reach, since a false flag costs the user more than a late one.

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

const (
	// A module explodes if its output's RMS is maxGain times its input's, which counts as at least 1. Code between
	// modules, which often scales by the root of a width, may reach maxGlueGain. A whole model may reach maxTotalGain.
	maxGain      = 50
	maxGlueGain  = 100
	maxTotalGain = 1000
	// A module explodes at suspectGain already, if its weights are oddWeights times those of others of its type.
	suspectGain, oddWeights = 8, 20
	// Trained transformers put huge values in a few elements. So the limits are wider by spikeAllowance for a tensor
	// whose largest element is spikiness times its RMS.
	spikiness, spikeAllowance = 12, 20
	// A module also explodes if its largest output is maxJump times any earlier step's. At suspectJump a step is sampled.
	maxJump, suspectJump = 50, 8
	// A step is also sampled after one whose loss is suspectLoss times both the first and that of the last sample.
	suspectLoss = 2
	// A first loss of largeLoss or more means that the targets are large.
	largeLoss = 1000
	// An output vanishes at minGain times its input, which counts as at most 1.
	minGain = 2e-5
	// These bound the norm of a gradient, over that of the gradients after it in the model.
	minGradientGain, maxGradientGain = 1e-5, 1e4
	// Weights with an RMS under tinyWeights explain a small gradient before them.
	tinyWeights = 3e-3
	// A tensor is dead with this share of zeros, if it has minDeadCount elements. A smaller one is often all zeros
	// by chance, so it has to stay so for as many steps as add up to that count.
	deadShare, minDeadCount = 0.999, 64
	// maxRemembered bounds the modules of which anything is remembered.
	maxRemembered = 16 * MaxModules
)

// memory is what the rules know of earlier steps.
type memory struct {
	// peaks has the largest output of each module so far, and inputPeak the largest input of any model.
	peaks     map[string]float64
	inputPeak float64
	// fromZero has the modules whose weights have been seen to be all zeros.
	fromZero map[string]bool
	// masks has the modules whose outputs have had infinities in a step whose result was finite.
	masks map[string]bool
	// zeroRuns counts the elements that each module has put out since it last gave anything but zeros.
	zeroRuns map[string]float64
	// firstLoss and lastLoss are NaN until there has been one. The last is that of the latest step that has added to peaks.
	firstLoss, lastLoss float64
}

// An examination is one step as it is judged.
type examination struct {
	Step
	*memory
	loss float64
	// totals is nil unless the step was sampled.
	totals map[key]Stats
	// forward has the readings of the forward passes, up to the first that is not finite.
	forward  []Reading
	cutShort bool

	faults  []Fault
	suspect bool
	// beforeDead is the module whose output was the last before the dead one, if all its elements
	// are of one size. That is then the bias which has killed the next, and is no explosion.
	beforeDead Module
}

// examine is given the faults of earlier steps.
func (m *memory) examine(s Step, earlier []Fault) *examination {
	if m.peaks == nil {
		*m = memory{
			peaks: map[string]float64{}, fromZero: map[string]bool{}, masks: map[string]bool{}, zeroRuns: map[string]float64{},
			firstLoss: math.NaN(), lastLoss: math.NaN(),
		}
	}
	e := &examination{Step: s, memory: m, loss: math.NaN()}
	if loss, _, known := s.loss(); known {
		e.loss = loss
	}
	broken := e.findNonFinite()
	e.countZeroRuns()
	if s.Sampled {
		e.totals = s.totals()
		e.noteZeroWeights()
		e.findOverflow()
		e.findSilence()
		exploding := slices.ContainsFunc(earlier, func(f Fault) bool { return f.Kind == Explodes && !f.Over })
		// A model whose loss is falling may be growing to meet large targets.
		if learning := e.loss < m.firstLoss/2 && e.loss > 0; exploding || !learning {
			e.findExplosion()
		}
	}
	e.findJump()
	if s.Sampled && len(e.faults) == 0 && broken == nil {
		e.findInGradients()
	}
	slices.SortStableFunc(e.faults, func(a, b Fault) int { return cmp.Compare(a.reading, b.reading) })
	if broken != nil {
		e.faults = append(e.faults, *broken)
	}
	if math.IsNaN(m.firstLoss) {
		m.firstLoss = e.loss
	}
	if s.hasModules() {
		m.lastLoss = e.loss
	} else {
		e.suspect = e.loss > suspectLoss*max(math.Abs(m.firstLoss), math.Abs(m.lastLoss))
	}
	return e
}

func (e *examination) has(kind Kind) bool {
	return slices.ContainsFunc(e.faults, func(f Fault) bool { return f.Kind == kind })
}

func (e *examination) total(m Module, q Quantity) Stats {
	return e.totals[key{path: m.Path, quantity: q}]
}

// blame returns a fault of the module that has made a reading's tensor. For an input, that is the caller.
func blame(kind Kind, r Reading, format string, args ...any) Fault {
	f := Fault{Kind: kind, Module: r.Module, At: r.At, Evidence: fmt.Sprintf(format, args...)}
	if r.Quantity == Input {
		f.Module = r.Caller
	}
	if r.Quantity < Kept {
		f.Quantity = r.Quantity
	}
	return f
}

func (e *examination) flag(kind Kind, r Reading, format string, args ...any) {
	f := blame(kind, r, format, args...)
	f.reading = slices.Index(e.Readings, r)
	e.faults = append(e.faults, f)
}

// findNonFinite also fills in forward.
func (e *examination) findNonFinite() *Fault {
	first := e.readForward()
	e.cutShort = first != nil
	loss, at, _ := e.Step.loss()
	switch o := e.LossOrigin; {
	case o != nil && o.Kind == origin.Computed && o.Site.Module != "":
		return new(blameOrigin(o, loss))
	case first != nil:
		return new(e.nonFiniteValue(*first))
	case isFinite(loss):
		return e.findNonFiniteGradient()
	case o != nil && o.Kind != origin.Unknown:
		return new(blameOrigin(o, loss))
	case !e.hasModules():
		return &Fault{Kind: NonFinite, At: at, Evidence: fmt.Sprintf("it is %v", loss)}
	}
	return &Fault{Kind: NonFinite, At: at, Evidence: fmt.Sprintf("it is %v, though every module's output is finite", loss)}
}

// blameOrigin returns a fault of the module whose op has spoilt the loss. If a NaN came from an
// overflow, that is the op which overflowed, unless no module ran it.
func blameOrigin(o *origin.Origin, loss float64) Fault {
	subject := fmt.Sprint("the loss's ", loss)
	if o.Site.Module == "" {
		subject = fmt.Sprint("its ", loss)
	}
	inModule := o.Site
	if inf := o.Infinity; inf != nil && inf.Kind == origin.Computed {
		o, subject = inf, "the infinity behind "+subject
	}
	if o.Site.Module != "" {
		inModule = o.Site
	}
	f := Fault{Kind: NonFinite, Module: Module{Path: inModule.Module, Types: inModule.ModuleTypes}, At: o.Site.At, Evidence: o.Clause(subject)}
	if o.Site.Backward {
		f.Quantity = Gradient
	}
	return f
}

// endsFinite reports whether the step's result is finite. That is its loss, or without one its last output.
func (e *examination) endsFinite() bool {
	if loss, _, known := e.Step.loss(); known {
		return isFinite(loss)
	}
	for _, r := range slices.Backward(e.Readings) {
		if r.Quantity == Activation {
			return r.NonFinite == 0
		}
	}
	return true
}

// readForward fills in forward, and returns the value that has spoilt the step's result, or nil. Infinities that
// leave the result finite are taken for a mask. A module that has made one is blamed only if no other can be.
func (e *examination) readForward() (spoiler *Reading) {
	sound := e.endsFinite()
	var firstMask *Reading
	e.forward = make([]Reading, 0, len(e.Readings))
	for i, r := range e.Readings {
		isValue := r.Quantity == Activation || r.Quantity == Input || r.Quantity == ModelInput
		switch {
		case r.Quantity == NormInput || r.Quantity == RootOperand || isValue && r.NonFinite == 0:
			e.forward = append(e.forward, r)
		case !isValue:
		case sound:
			if len(e.masks) < maxRemembered {
				e.masks[r.Module.Path] = true
			}
		case !e.masks[r.Module.Path]:
			return &e.Readings[i]
		case firstMask == nil:
			firstMask = &e.Readings[i]
		}
	}
	return firstMask
}

func (e *examination) findNonFiniteGradient() *Fault {
	var after *Reading
	for i, r := range e.Readings {
		switch {
		case r.NonFinite == 0 && r.Quantity == Gradient:
			after = &e.Readings[i]
		case r.NonFinite == 0:
		case r.Quantity == Gradient && after != nil:
			return new(blame(NonFinite, *after, "the gradient is finite at its output, and has %s at the output of %v before it", nonFinite(r), r.Module))
		case r.Quantity == Gradient:
			return new(blame(NonFinite, r, "the loss is finite, but its gradient at this output has %s", nonFinite(r)))
		case r.Quantity == WeightGradient:
			return new(blame(NonFinite, r, "the gradient of its weights has %s, though that of every output is finite", nonFinite(r)))
		case r.Quantity == Update:
			return new(blame(NonFinite, r, "the update of its weights has %s, though every gradient is finite", nonFinite(r)))
		}
	}
	return nil
}

func (e *examination) nonFiniteValue(r Reading) Fault {
	badWeight := func(w Reading) bool { return w.Quantity == Weight && w.Module == r.Module && w.NonFinite > 0 }
	switch {
	case r.Quantity == ModelInput:
		return blame(NonFinite, r, "its input already has %s", nonFinite(r))
	case r.Quantity == Input:
		return blame(NonFinite, r, "its own ops give %v an input that has %s", r.Module, nonFinite(r))
	case slices.ContainsFunc(e.Readings, badWeight):
		return blame(NonFinite, r, "its weights are not all finite, and its output has %s", nonFinite(r))
	}
	return blame(NonFinite, r, "its output is the first to have %s", nonFinite(r))
}

func nonFinite(r Reading) string {
	switch {
	case r.Partial:
		return "a NaN or an infinity"
	case r.NonFinite == r.Count:
		return "only NaNs and infinities"
	}
	return fmt.Sprintf("NaNs or infinities in %.0f of %.0f elements", r.NonFinite, r.Count)
}

// values yields the forward readings that are whole inputs and outputs. For an output it also gives the RMS of that
// call's input, which is NaN if it was not measured, as integers are not.
func (e *examination) values(yield func(r Reading, input float64) bool) {
	inputs := map[string]float64{}
	for _, r := range e.forward {
		input, known := inputs[r.Module.Path]
		switch {
		case r.Partial || r.Quantity == NormInput || r.Quantity == RootOperand:
			continue
		case r.Quantity == Activation:
			delete(inputs, r.Module.Path)
		default:
			inputs[r.Module.Path] = r.RMS()
		}
		if !known {
			input = math.NaN()
		}
		if !yield(r, input) {
			return
		}
	}
}

// isFinal reports whether a reading is of the tensor that the last module gives, whose size is the task's.
func (e *examination) isFinal(r Reading) bool {
	last := e.forward[len(e.forward)-1]
	return !e.cutShort && last.Quantity == Activation && last.Stats == r.Stats
}

// targetScale is the size to which outputs may grow in order to meet their targets. It is 1 unless the
// first loss was large, and again once the loss has risen. The loss is taken to be a mean of squares.
func (e *examination) targetScale() float64 {
	if e.firstLoss >= largeLoss && e.loss < suspectLoss*e.firstLoss {
		return math.Sqrt(e.firstLoss)
	}
	return 1
}

func (e *examination) findExplosion() {
	data, highest := e.targetScale(), 1.0
	for r, input := range e.values {
		rms, allowance := r.RMS(), 1.0
		if r.Largest >= spikiness*rms {
			allowance = spikeAllowance
		}
		gain := rms / max(input, 1)
		switch isOutput := r.Quantity == Activation; {
		case isOutput && r.Module == e.beforeDead:
		case r.Quantity == ModelInput:
			if rms > highest { // so no earlier model has made it
				data = max(rms, e.targetScale())
			}
		case isOutput && gain >= maxGain*allowance && !e.isFinal(r), isOutput && gain >= suspectGain && e.hasOddWeights(r.Module):
			e.flag(Explodes, r, "its output has an RMS of %.3g, from %.3g at its input", rms, input)
			return
		case !isOutput && rms >= maxGlueGain*allowance*highest:
			e.flag(Explodes, r, "its own ops give %v an input with an RMS of %.3g, where none before is over %.3g", r.Module, rms, highest)
			return
		case isOutput && rms >= maxTotalGain*allowance*data:
			e.flag(Explodes, r, "its output has an RMS of %.3g, and is the first over %.3g", rms, maxTotalGain*allowance*data)
			return
		}
		highest = max(highest, rms)
	}
}

// mainWeights returns each module's largest parameter. A bias may be large, or zero, in a sound model.
func (e *examination) mainWeights() map[Module]Stats {
	main := map[Module]Stats{}
	for _, r := range e.Readings {
		if r.Quantity == Weight && r.Count > main[r.Module].Count {
			main[r.Module] = r.Stats
		}
	}
	return main
}

func (e *examination) hasOddWeights(m Module) bool {
	main, typeName := e.mainWeights(), event.ModuleType(m.Path, m.Types)
	var others []float64
	for other, weights := range main {
		if other != m && weights.Largest > 0 && event.ModuleType(other.Path, other.Types) == typeName {
			others = append(others, weights.RMS())
		}
	}
	return len(others) >= 2 && main[m].RMS() >= oddWeights*median(others)
}

func median(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }

// findJump needs only the largest elements, so it serves steps that were only checked. It also keeps the peaks.
func (e *examination) findJump() {
	excused := e.has(Explodes) || e.loss < e.lastLoss/2
	for _, r := range e.forward {
		if r.Quantity == ModelInput {
			excused = excused || r.Largest >= suspectJump*max(e.inputPeak, 1)
			e.inputPeak = max(e.inputPeak, r.Largest)
		}
		peak, known := e.peaks[r.Module.Path]
		if r.Quantity != Activation || !known || excused || r.Module == e.beforeDead {
			continue
		}
		jump := r.Largest / max(peak, e.targetScale())
		e.suspect = e.suspect || jump >= suspectJump || peak > 0 && e.zeroRuns[r.Module.Path] >= minDeadCount
		if jump >= maxJump {
			e.flag(Explodes, r, "its largest output is %.3g, and had never been over %.3g", r.Largest, peak)
			excused = true
		}
	}
	for _, r := range e.forward {
		if peak, known := e.peaks[r.Module.Path]; r.Quantity == Activation && (known || len(e.peaks) < maxRemembered) {
			e.peaks[r.Module.Path] = max(peak, r.Largest)
		}
	}
}

func (e *examination) findOverflow() {
	for _, r := range e.forward {
		switch sum := max(r.Largest*r.Largest, r.RMS()*r.RMS()*float64(r.Terms)); {
		case r.Quantity == NormInput && sum > math.MaxFloat32:
			e.flag(Overflows, r, "a norm in it is given values up to %.3g, whose squares overflow %v, so it divides by infinity", r.Largest, ir.Float32)
			return
		case r.Quantity == RootOperand && r.NonFinite > 0:
			e.flag(Overflows, r, "%.0f of the %.0f sums under its square root have overflowed to infinity, in %v or before, so it divides by that",
				r.NonFinite, r.Count, r.DType)
			return
		}
	}
}

func (e *examination) noteZeroWeights() {
	for m, weights := range e.mainWeights() {
		if weights.Largest == 0 && len(e.fromZero) < MaxModules {
			e.fromZero[m.Path] = true
		}
	}
}

// isWaking reports whether a module's weights began at zero, as an adapter's do, and are being trained.
func (e *examination) isWaking(m Module) bool {
	return e.fromZero[m.Path] && e.total(m, WeightGradient).Largest > 0
}

// isGated reports whether a module is inside one whose own weights are tiny and are being trained. Such
// weights scale a residual branch, as LayerScale's do, and keep its gradients small at first.
func (e *examination) isGated(m Module) bool {
	for path := m.Path; strings.Contains(path, "."); {
		path = path[:strings.LastIndexByte(path, '.')]
		outer := Module{Path: path}
		if e.total(outer, WeightGradient).Largest > 0 && e.total(outer, Weight).RMS() < tinyWeights {
			return true
		}
	}
	return false
}

func (e *examination) countZeroRuns() {
	for _, r := range e.forward {
		switch {
		case r.Quantity != Activation:
		case r.Largest > 0:
			delete(e.zeroRuns, r.Module.Path)
		case len(e.zeroRuns) < maxRemembered:
			e.zeroRuns[r.Module.Path] += r.Count
		}
	}
}

// isDead judges a value by all of its module's calls in the step.
func (e *examination) isDead(r Reading) bool {
	total := e.total(r.Module, r.Quantity)
	seen := total.Count
	if r.Quantity == Activation {
		seen = max(seen, e.zeroRuns[r.Module.Path])
	}
	return seen >= minDeadCount && total.Zeros >= deadShare*total.Count
}

// findSilence finds the first value that is dead, and the first that vanishes.
func (e *examination) findSilence() {
	data := 1.0
	// excused is set while the values are as small as they are through no fault of their own module.
	excused := false
	var previous Reading
	for r, input := range e.values {
		total, scale := e.total(r.Module, r.Quantity), data
		if r.Quantity == Activation && input > data {
			scale = min(input, 1)
		}
		dead, faint := e.isDead(r), total.RMS() <= minGain*scale && !e.isFinal(r)
		switch {
		case r.Quantity == ModelInput:
			excused = dead || total.Largest == 0
			if !excused {
				data = min(data, r.RMS())
			}
		case !dead && !faint:
			excused = false
		case excused || e.has(Overflows) || r.Quantity == Activation && e.isWaking(r.Module):
			excused = true
		case dead && !e.has(Dead):
			e.flagSilence(Dead, r, previous, zeros(total))
			if previous.Subject != nil && previous.Largest < math.Sqrt(2)*previous.RMS() {
				e.beforeDead = previous.Module
			}
			excused = true
		case !dead && total.Largest > 0 && !e.has(Vanishes):
			e.flagSilence(Vanishes, r, previous, fmt.Sprintf("down to an RMS of %.3g", total.RMS()))
			excused = true
		}
		if r.Quantity == Activation && !excused && r.RMS() > minGain*scale {
			previous = r
		}
	}
}

func zeros(s Stats) string {
	if s.Zeros == s.Count {
		return "all zeros"
	}
	return fmt.Sprintf("%.2f%% zeros", math.Floor(1e4*s.Zeros/s.Count)/100)
}

// flagSilence blames an input on the layer that came before it, since an activation function is seldom a module.
func (e *examination) flagSilence(kind Kind, r, previous Reading, state string) {
	if r.Quantity == Activation {
		e.flag(kind, r, "its output is %s", state)
		return
	}
	for _, layer := range slices.Backward(e.forward) {
		isSource := layer.Quantity == Activation && layer.Stats == previous.Stats && within(layer.Module.Path, r.Caller.Path)
		if isSource && e.total(layer.Module, Weight).Count > 0 {
			e.flag(kind, layer, "its output is %s by the time it reaches %v", state, r.Module)
			return
		}
	}
	e.flag(kind, r, "its own ops give %v an input that is %s", r.Module, state)
}

// findInGradients follows the backward pass of a step whose forward pass is sound.
func (e *examination) findInGradients() {
	// A value that is all zeros, and is not dead, may well stop the gradient. So do weights that have yet to wake.
	excused := slices.ContainsFunc(e.forward, func(r Reading) bool {
		return (r.Quantity == Activation || r.Quantity == Input) && r.Largest == 0
	})
	for path := range e.fromZero {
		m := Module{Path: path}
		excused = excused || e.isWaking(m) && e.total(m, Weight).RMS() < tinyWeights
	}
	var first, highest float64
	var after Reading
	for _, r := range e.Readings {
		if r.Quantity != Gradient || r.Partial || r.Count == 1 {
			continue
		}
		total := e.total(r.Module, Gradient)
		norm := math.Sqrt(total.Squares)
		switch {
		case first == 0:
			first = norm
		case norm >= maxGradientGain*first:
			e.flag(Explodes, after, "the gradient grows through it to a norm of %.3g, from %.3g at the model's output", norm, first)
			return
		case excused || e.isGated(r.Module):
		case norm == 0:
			e.flag(Dead, r, "no gradient reaches its output, though one reaches that of %v after it", after.Module)
			return
		case norm <= minGradientGain*highest:
			e.flag(Vanishes, r, "the gradient at its output has a norm of %.3g, from %.3g later in the model", norm, highest)
			return
		}
		highest, after = max(highest, norm), r
	}
}
